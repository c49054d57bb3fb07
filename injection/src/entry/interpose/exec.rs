//! The `exec` and `posix_spawn` functions. Each gives the new program an environment in which it is
//! profiled, and an `exec` saves the results first.
//!
//! glibc's do not call one another through their public names, so all are here. The arguments of
//! each must be valid as libc documents them, which is what makes the functions of this file
//! unsafe.

use super::environment::{self, with_ours};
use crate::os::original::*;
use crate::os::panics;
use crate::process;
use crate::shutdown::exit;
use kerntally_collector::environment::loader::Loader;
use libc::{c_int, c_void, pid_t};
use std::arch::naked_asm;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;

/// How a call names its program.
#[derive(Clone, Copy)]
enum Program {
    /// A path, which if relative starts from this folder. An empty one means that file itself.
    At(c_int, CText),
    /// A name to look for in `PATH`.
    Searched(CText),
}

impl Program {
    /// # Safety
    ///
    /// Its text must be null or end in a zero.
    unsafe fn loader(self) -> Loader {
        let (Self::At(_, name) | Self::Searched(name)) = self;
        if name.is_null() || matches!(self, Self::At(-1, _)) {
            return Loader::Unknown;
        }
        // SAFETY: the texts end in zeros. The descriptor is only read, and a closed one gives
        // errors.
        unsafe {
            let name = CStr::from_ptr(name);
            match self {
                Self::At(file, _) if name.is_empty() => {
                    Loader::of_file(BorrowedFd::borrow_raw(file))
                }
                Self::At(folder, _) => Loader::at(BorrowedFd::borrow_raw(folder), name),
                Self::Searched(_) => {
                    let path = libc::getenv(c"PATH".as_ptr()).as_ref();
                    Loader::by_search(name, path.map(|path| CStr::from_ptr(path).to_bytes()))
                }
            }
        }
    }

    /// File actions may change the folder, and a relative path then names a file that we cannot
    /// find.
    ///
    /// # Safety
    ///
    /// As for [`Self::loader`].
    unsafe fn loader_after(self, actions: *const c_void) -> Loader {
        let (Self::At(_, name) | Self::Searched(name)) = self;
        // SAFETY: the text ends in a zero.
        unsafe {
            let loader = self.loader();
            if loader != Loader::Unknown || actions.is_null() || name.is_null() {
                return loader;
            }
            let path = CStr::from_ptr(name);
            let is_searched = matches!(self, Self::Searched(_)) && !path.to_bytes().contains(&b'/');
            let is_there = rustix::fs::access(path, rustix::fs::Access::EXISTS).is_ok();
            if is_searched || is_there { Loader::Unknown } else { Loader::Foreign }
        }
    }
}

/// `call` is the original function, given the environment to use.
///
/// # Safety
///
/// `variables` must be null or an array of C strings that ends in null.
unsafe fn exec(
    program: Program,
    variables: CTexts,
    call: &dyn Fn(CTexts) -> Option<c_int>,
) -> c_int {
    // It may fail, and `execvp` in Python does so once for each folder on the path. So nothing
    // ends.
    panics::catch_panic(None, || process::of_this_process().map(exit::checkpoint));
    // SAFETY: these are the arguments of the call.
    unsafe { with_ours(variables, &|| program.loader(), call) }.unwrap_or_else(missing)
}

/// # Safety
///
/// As for the C library's `execve`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: CText, words: CTexts, variables: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_path(path, words, variables) }
}

/// # Safety
///
/// As for the C library's `execvpe`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: CText, words: CTexts, variables: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_searched(name, words, variables) }
}

/// # Safety
///
/// As for the C library's `execv`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: CText, words: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_path_inheriting(path, words) }
}

/// # Safety
///
/// As for the C library's `execvp`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: CText, words: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_searched_inheriting(name, words) }
}

/// # Safety
///
/// As for the C library's `fexecve`.
#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, words: CTexts, variables: CTexts) -> c_int {
    let program = Program::At(file, c"".as_ptr());
    // SAFETY: the arguments are passed on.
    unsafe { exec(program, variables, &|ours| Some(FEXECVE.get()?(file, words, ours))) }
}

/// # Safety
///
/// As for the C library's `execveat`.
#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: CText,
    words: CTexts,
    variables: CTexts,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe {
        let call = |ours| Some(EXECVEAT.get()?(folder, path, words, ours, flags));
        exec(Program::At(folder, path), variables, &call)
    }
}

// The functions above must not call one another: another preloaded library may have taken their
// names, and would be called twice.

/// # Safety
///
/// As for the C library's `execve`.
unsafe fn exec_path(path: CText, words: CTexts, variables: CTexts) -> c_int {
    let program = Program::At(libc::AT_FDCWD, path);
    // SAFETY: the arguments are passed on.
    unsafe { exec(program, variables, &|ours| Some(EXECVE.get()?(path, words, ours))) }
}

/// # Safety
///
/// As for the C library's `execvpe`.
unsafe fn exec_searched(name: CText, words: CTexts, variables: CTexts) -> c_int {
    let program = Program::Searched(name);
    // SAFETY: the arguments are passed on.
    unsafe { exec(program, variables, &|ours| Some(EXECVPE.get()?(name, words, ours))) }
}

/// # Safety
///
/// As for the C library's `execv`.
unsafe extern "C" fn exec_path_inheriting(path: CText, words: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_path(path, words, environment::current()) }
}

/// # Safety
///
/// As for the C library's `execvp`.
unsafe extern "C" fn exec_searched_inheriting(name: CText, words: CTexts) -> c_int {
    // SAFETY: the arguments are passed on.
    unsafe { exec_searched(name, words, environment::current()) }
}

/// # Safety
///
/// As for the C library's `execle`, with its words in an array.
unsafe extern "C" fn exec_path_with_trailing_environment(path: CText, words: CTexts) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the words.
    unsafe {
        exec_path(path, words, words.add(environment::entries(words).len() + 1).read().cast())
    }
}

/// Defines a function whose arguments after the first are a list. Those that came in registers are
/// stored right below those on the stack, which makes them all one array for `$target`.
macro_rules! with_list {
    ($name:ident => $target:path) => {
        // SAFETY: it follows the calling convention, and leaves the stack as it found it.
        /// # Safety
        ///
        /// As for the C library's function of this name.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop r11",
                "push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {target}",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                target = sym $target,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "str x1, [sp, #24]",
                "stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {target}",
                "ldp x29, x30, [sp], #80",
                "ret",
                target = sym $target,
            );
        }
    };
}

with_list!(execl => exec_path_inheriting);
with_list!(execlp => exec_searched_inheriting);
with_list!(execle => exec_path_with_trailing_environment);

macro_rules! spawn {
    ($name:ident, $original:ident, $program:expr) => {
        /// # Safety
        ///
        /// As for the C library's function of this name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut pid_t,
            name: CText,
            actions: *const c_void,
            attributes: *const c_void,
            words: CTexts,
            variables: CTexts,
        ) -> c_int {
            // SAFETY: the arguments are passed on.
            unsafe {
                let call =
                    |ours| Some($original.get()?(pid, name, actions, attributes, words, ours));
                with_ours(variables, &|| $program(name).loader_after(actions), &call)
                    .unwrap_or(libc::ENOSYS)
            }
        }
    };
}

spawn!(posix_spawn, POSIX_SPAWN, |path| Program::At(libc::AT_FDCWD, path));
spawn!(posix_spawnp, POSIX_SPAWNP, Program::Searched);
