//! Memory for code that runs between `vfork` and `exec`, where the heap is the parent's.

use std::ffi::CStr;

/// Calls `body` with at least `length` copies of `fill`, unless that is over 16,384. They take less
/// than twice the stack that they must, since a thread or a signal handler may have little.
pub fn on_stack<T: Copy, R>(
    fill: T,
    length: usize,
    body: &mut dyn FnMut(&mut [T]) -> R,
) -> Option<R> {
    #[inline(never)]
    fn with<const N: usize, T: Copy, R>(fill: T, body: &mut dyn FnMut(&mut [T]) -> R) -> R {
        body(&mut [fill; N])
    }
    macro_rules! smallest_of {
        ($($size:literal)*) => {
            $(if length <= $size {
                return Some(with::<$size, T, R>(fill, body));
            })*
        };
    }
    smallest_of!(64 128 256 512 1024 2048 4096 8192 16_384);
    None
}

/// The parts and a zero, if they fit in `buffer`.
pub fn join<'a>(buffer: &'a mut [u8], parts: &[&[u8]]) -> Option<&'a CStr> {
    let mut length = 0;
    for part in parts.iter().chain([&&b"\0"[..]]) {
        buffer.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
    }
    CStr::from_bytes_until_nul(buffer).ok()
}
