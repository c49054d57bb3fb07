//! Names that no other process has.

/// Twelve random hexadecimal digits. The time and the pid go in as well, because a forked child
/// inherits its parent's random keys.
pub fn unique_suffix() -> String {
    use std::hash::BuildHasher;
    let seed = (std::process::id(), std::time::SystemTime::now());
    format!("{:012x}", std::hash::RandomState::new().hash_one(seed) >> 16)
}
