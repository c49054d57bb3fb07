//! The ways to end a process that run no `atexit` handler. These take effect only when the library
//! is preloaded.
//!
//! Each is a trampoline that saves the results and then jumps to the real function with the
//! arguments untouched, which also serves the variadic ones. glibc's `exec` functions do not call
//! one another through their public names, so all are here. They may run after `vfork` or in a
//! signal handler, and so neither lock nor allocate.

use crate::{guard, recorder};
use std::arch::naked_asm;
use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

struct Original {
    name: &'static str,
    /// Found in the constructor, since `dlsym` is not safe where these are called.
    address: AtomicPtr<c_void>,
}

impl Original {
    fn address(&self) -> *mut c_void {
        // Another library's constructor can call us before ours has run.
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name ends in a zero.
            self.address
                .store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) }, Relaxed);
        }
        self.address.load(Relaxed)
    }
}

/// Stands in for a function that this libc does not have.
extern "C" fn missing() -> libc::c_int {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

/// Returns where the trampoline goes on.
extern "C" fn prepare(original: &Original) -> *const c_void {
    guard::entry((), || {
        if original.name.contains("exec") {
            // It may fail, and `execvp` in Python does so once for each folder on the path.
            recorder::of_this_process().into_iter().for_each(recorder::Recorder::checkpoint);
        } else {
            recorder::finish_current();
        }
    });
    let address = original.address();
    if address.is_null() { missing as *const c_void } else { address }
}

#[cfg(target_arch = "x86_64")]
macro_rules! trampoline {
    ($original:path) => {
        // Seven pushes leave the stack aligned for the call.
        naked_asm!(
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
            "lea rdi, [rip + {original}]",
            "call {prepare}",
            "mov r11, rax",
            "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            "jmp r11",
            original = sym $original,
            prepare = sym prepare,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! trampoline {
    ($original:path) => {
        naked_asm!(
            "stp x29, x30, [sp, #-80]!",
            "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
            "adrp x0, {original}; add x0, x0, :lo12:{original}",
            "bl {prepare}",
            "mov x16, x0",
            "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
            "ldp x29, x30, [sp], #80",
            "br x16",
            original = sym $original,
            prepare = sym prepare,
        )
    };
}

macro_rules! interpose {
    ($($name:literal as $module:ident)*) => {
        $(mod $module {
            use super::*;

            pub static ORIGINAL: Original = Original { name: concat!($name, "\0"), address: AtomicPtr::new(std::ptr::null_mut()) };

            // SAFETY: it keeps every argument register and the stack as they were, so it has the
            // signature of whatever it jumps to.
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn entry() {
                trampoline!(ORIGINAL)
            }
        })*

        pub fn find_originals() {
            $($module::ORIGINAL.address();)*
        }
    };
}

interpose! {
    "_exit" as posix_exit "_Exit" as c_exit "quick_exit" as quick_exit
    "execl" as execl "execle" as execle "execlp" as execlp "execv" as execv "execve" as execve
    "execveat" as execveat "execvp" as execvp "execvpe" as execvpe "fexecve" as fexecve
}
