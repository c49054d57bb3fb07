//! Copies names, which are mostly so short that calling `strlen` or `memcpy` would cost more.

/// A string is short if it takes no more than this with its zero.
pub const SHORT_BYTES: usize = 64;

/// # Safety
///
/// `to` must have room for `from`.
#[inline(always)]
pub unsafe fn slice(from: &[u8], to: *mut u8) {
    /// The first and the last `N` bytes, which between them cover up to twice as many.
    ///
    /// # Safety
    ///
    /// `from` must have at least `N` bytes, and `to` must be writable for as many as it has.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: &[u8], to: *mut u8) {
        for offset in [0, from.len() - N] {
            // SAFETY: `from` is at least `N` long, and `to` as long as `from`.
            unsafe { to.add(offset).copy_from_nonoverlapping(from.as_ptr().add(offset), N) };
        }
    }
    // SAFETY: this function's conditions.
    unsafe {
        match from.len() {
            0 => {}
            4..8 => ends::<4>(from, to),
            8..=16 => ends::<8>(from, to),
            length => to.copy_from_nonoverlapping(from.as_ptr(), length),
        }
    }
}

/// Returns the string's length, or declines. Either way it may write all of [`SHORT_BYTES`].
///
/// # Safety
///
/// `text` must end in a zero, and `to` have room for [`SHORT_BYTES`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn short_string(text: *const u8, to: *mut u8) -> Option<usize> {
    use std::arch::x86_64::*;
    const MIN_PAGE: usize = 4096;
    if text.addr() % MIN_PAGE > MIN_PAGE - SHORT_BYTES {
        return None;
    }
    (0..SHORT_BYTES).step_by(16).find_map(|offset| {
        // SAFETY: the load may pass the string's end but stays in its page, as those of `strlen`
        // do. It is assembly because Rust's own loads must stay inside the object.
        let zeros = unsafe {
            let chunk: __m128i;
            std::arch::asm!(
                "movdqu {}, [{}]", out(xmm_reg) chunk, in(reg) text.add(offset),
                options(nostack, readonly, preserves_flags)
            );
            _mm_storeu_si128(to.add(offset).cast(), chunk);
            _mm_movemask_epi8(_mm_cmpeq_epi8(chunk, _mm_setzero_si128()))
        };
        (zeros != 0).then(|| offset + zeros.trailing_zeros() as usize)
    })
}

/// Memory tagging would catch a wider load here.
///
/// # Safety
///
/// `text` must end in a zero, and `to` have room for [`SHORT_BYTES`].
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub unsafe fn short_string(text: *const u8, to: *mut u8) -> Option<usize> {
    // SAFETY: no byte after the zero is read.
    (0..SHORT_BYTES).find(|&index| unsafe {
        to.add(index).write(text.add(index).read());
        text.add(index).read() == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_of_any_length_at_any_place_is_copied_whole_or_declined() {
        let mut copied = 0;
        for (start, length) in (0..4096).flat_map(|start| (0..70).map(move |n| (start, n))) {
            let mut memory = [b'x'; 4096 + 128];
            for (byte, n) in memory[start..start + length].iter_mut().zip(1..) {
                *byte = n;
            }
            memory[start + length] = 0;
            let mut to = [0; SHORT_BYTES];
            // SAFETY: the string ends in a zero, and `to` has the room.
            if let Some(found) = unsafe { short_string(memory[start..].as_ptr(), to.as_mut_ptr()) }
            {
                assert_eq!(to[..found], memory[start..start + length]);
                copied += 1;
            }
        }
        assert!(copied >= (4096 - SHORT_BYTES) * SHORT_BYTES);
    }
}
