//! Hints to the processor. They never fault, whatever the address.

#[inline(always)]
pub fn for_writing<T>(address: *const T) {
    // SAFETY: it only loads a cache.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn for_reading<T>(address: *const T) {
    // SAFETY: the same.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
