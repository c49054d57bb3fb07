//! Thread-local variables that each launch uses. The thread's shortcut keeps their addresses, which
//! spares the call into the loader.

use super::lookup::OwnShortcut;
use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::LocalKey;

/// The slot of each such variable.
pub const TORCH_SCOPES: usize = 0;
pub const KNOWN_LINES: usize = 1;

/// Put it in `thread_local!`. The value is on the heap, because a thread that ends without its
/// destructors leaves its shortcut to the next one.
#[derive(Default)]
pub struct Local<T, const SLOT: usize>(Box<RefCell<T>>);

impl<T, const SLOT: usize> Local<T, SLOT> {
    /// It declines if the value is in use, or has been dropped.
    ///
    /// # Safety
    ///
    /// `key` must be the only one with this slot.
    #[inline(always)]
    pub unsafe fn with<R>(
        key: &'static LocalKey<Self>,
        body: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let kept = OwnShortcut::get().map(|own| own.local(SLOT).load(Relaxed));
        let address = kept.filter(|it| !it.is_null()).or_else(|| Self::look_up(key))?;
        // SAFETY: it is a value of `key` that no other living thread has, and which empties the slot
        // when it is dropped.
        let local = unsafe { &*address.cast::<RefCell<T>>() };
        Some(body(&mut *local.try_borrow_mut().ok()?))
    }

    #[cold]
    #[inline(never)]
    fn look_up(key: &'static LocalKey<Self>) -> Option<*mut ()> {
        let address = key.try_with(|it| &raw const *it.0).ok()?.cast_mut().cast();
        OwnShortcut::get().inspect(|own| own.local(SLOT).store(address, Relaxed));
        Some(address)
    }
}

impl<T, const SLOT: usize> Drop for Local<T, SLOT> {
    fn drop(&mut self) {
        OwnShortcut::get().inspect(|own| own.local(SLOT).store(std::ptr::null_mut(), Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::thread_state;
    use std::sync::mpsc::{Sender, channel};

    thread_local!(static COUNT: Local<u32, KNOWN_LINES> = Local::default());

    fn count() -> Option<u32> {
        // SAFETY: these threads use no other key.
        unsafe { Local::with(&COUNT, |count| std::mem::replace(count, *count + 1)) }
    }

    struct CountAtExit(Sender<Option<u32>>);

    impl Drop for CountAtExit {
        fn drop(&mut self) {
            self.0.send(count()).unwrap();
        }
    }

    #[test]
    fn each_thread_has_its_own_value_until_that_is_dropped() {
        thread_local!(static LAST: RefCell<Option<CountAtExit>> = const { RefCell::new(None) });
        let (counts, received) = channel();
        for _ in 0..3 {
            let counts = counts.clone();
            let body = move || {
                // The later a variable is first used, the sooner it is dropped.
                LAST.set(Some(CountAtExit(counts.clone())));
                thread_state::with(|| unreachable!("nothing is written"), |_| ());
                (0..2).for_each(|_| counts.send(count()).unwrap());
            };
            std::thread::spawn(body).join().unwrap();
        }

        assert_eq!(received.try_iter().collect::<Vec<_>>(), [Some(0), Some(1), None].repeat(3));
    }
}
