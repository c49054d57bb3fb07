//! Writes the profile and the timeline, each on a thread of its own.

pub mod profile;
pub mod timeline;
