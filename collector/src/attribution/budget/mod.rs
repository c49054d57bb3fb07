//! What a budget changes: which launches are timed, and how the others are counted.

pub mod scripts;
pub mod switching;
pub mod unsampled_graphs;
pub mod wanted;
