//! What the library needs of the operating system. Nothing here knows about profiling.

pub mod clock;
pub mod hints;
pub mod loader;
pub mod original;
pub mod own_path;
pub mod panics;
pub mod procfs;
pub mod rebind;
pub mod requests;
pub mod stderr;
pub mod thread;
pub mod variables;
pub mod wait;

/// Keeps `value` until the process ends. Hooks and signal handlers can run at any moment, so what
/// they use is never freed.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
