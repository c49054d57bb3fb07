//! Keeps our panics away from the program.

use super::stderr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[unsafe(link_section = ".data.hot")]
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Runs the body of a function that C calls. After any panic, profiling is off for good and every
/// entry point returns `fallback`.
#[inline(always)]
pub fn catch_panic<R>(fallback: R, body: impl FnOnce() -> R) -> R {
    if has_panicked() {
        return fallback;
    }
    catch_panic_always(body).unwrap_or(fallback)
}

/// Like [`catch_panic`], for what the program or another tool still needs once profiling is off: it
/// runs after an earlier panic too.
#[inline(always)]
pub fn catch_panic_always<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| HAS_PANICKED.store(true, Relaxed)).ok()
}

#[inline(always)]
pub fn has_panicked() -> bool {
    HAS_PANICKED.load(Relaxed)
}

/// The hook belongs to our own copy of the standard library, so a Rust program keeps its own.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        stderr::eprint_line(&format!(
            "internal error, so profiling is off and the program goes on: {panic}"
        ));
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_stays_inside_and_turns_every_entry_point_off() {
        assert_eq!(catch_panic(-1, || 5), 5);
        assert_eq!(catch_panic(-1, || panic!("a bug")), -1);
        assert_eq!(catch_panic(-1, || 5), -1);
    }
}
