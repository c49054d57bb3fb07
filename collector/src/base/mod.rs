//! Plain values and helpers that know nothing of profiles.

pub mod kernel_names;
pub mod limits;
pub mod patterns;
pub mod scratch;
pub mod secrets;
pub mod stats;
pub mod text;
pub mod time;
pub mod unique;
