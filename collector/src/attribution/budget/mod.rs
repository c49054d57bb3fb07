//! What a budget changes: which launches are timed, and how the others are counted.

pub mod repeats;
pub mod script;
pub mod switching;
pub mod unsampled_graphs;
pub mod wanted;
