//! The files that the command carries inside itself, so that one installed file is enough.

pub mod annotate;
pub mod library;
mod unpack;
