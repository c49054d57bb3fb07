//! Hints to the compiler and the processor, for the code that runs at each launch and range.
//!
//! Between two such calls a program runs enough of its own code to push ours out of the nearest
//! caches and the branch predictor. So a hook costs about as much as the lines and pages that it
//! touches and the jumps that it takes. Its statics therefore share the section `.data.hot`.

/// Has the compiler lay out the other branch as the straight path.
#[cold]
#[inline]
pub fn unlikely() {}

/// `condition`, where the code for false is to be the straight path.
#[inline(always)]
pub fn rarely(condition: bool) -> bool {
    if condition {
        unlikely();
    }
    condition
}

/// Hides where `condition` came from, or the compiler would jump on each of its parts.
#[inline(always)]
pub fn as_one(condition: bool) -> bool {
    let mut word = usize::from(condition);
    // SAFETY: it has no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags));
    }
    word != 0
}

/// It never faults, whatever the address.
#[inline(always)]
pub fn prefetch_for_writing<T>(address: *const T) {
    // SAFETY: it only loads a cache.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch_for_reading<T>(address: *const T) {
    // SAFETY: the same.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
