//! The files that kerntally reads back, and how any file is replaced.

mod atomic;
pub mod control;
pub mod profile_file;
pub mod replace;
mod section;
pub mod timeline;
pub mod timeline_file;
pub mod unsaved;

pub use atomic::Staged;
