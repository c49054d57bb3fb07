//! libc's own functions, where this library exports ones of the same names.

use libc::{FILE, c_char, c_int, c_void, pid_t, sighandler_t};
use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// A C string.
pub type CText = *const c_char;
/// An array that ends in null, such as `argv` or `envp`.
pub type CTexts = *const CText;

/// The signature of `_exit`.
pub type Exit = unsafe extern "C" fn(c_int) -> !;
/// The signature of `execve`.
pub type Exec = unsafe extern "C" fn(CText, CTexts, CTexts) -> c_int;
/// The signature of `signal`.
pub type SetSignal = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
/// The signature of `posix_spawn`.
pub type Spawn =
    unsafe extern "C" fn(*mut pid_t, CText, *const c_void, *const c_void, CTexts, CTexts) -> c_int;

/// The next function of some name, whose type is `F`.
pub struct Original<F> {
    name: &'static str,
    /// Found in the constructor, since `dlsym` is not safe where these are called.
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F> Original<F> {
    /// `None` if this libc does not have it.
    pub fn get(&self) -> Option<F> {
        // Another library's constructor can call us before ours has run.
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name ends in a zero.
            let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
            self.address.store(address, Relaxed);
        }
        // SAFETY: in the list below, each `F` is a pointer to a function with libc's signature.
        unsafe { std::mem::transmute_copy(&self.address.load(Relaxed)) }
    }
}

macro_rules! originals {
    ($($constant:ident = $name:literal: $signature:ty;)*) => {
        $(pub static $constant: Original<$signature> = Original {
            name: concat!($name, "\0"),
            address: AtomicPtr::new(std::ptr::null_mut()),
            signature: PhantomData,
        };)*

        pub fn find_all() {
            $($constant.get();)*
        }
    };
}

originals! {
    POSIX_EXIT = "_exit": Exit;
    QUICK_EXIT = "quick_exit": Exit;
    EXECVE = "execve": Exec;
    EXECVPE = "execvpe": Exec;
    EXECVEAT = "execveat": unsafe extern "C" fn(c_int, CText, CTexts, CTexts, c_int) -> c_int;
    FEXECVE = "fexecve": unsafe extern "C" fn(c_int, CTexts, CTexts) -> c_int;
    POSIX_SPAWN = "posix_spawn": Spawn;
    POSIX_SPAWNP = "posix_spawnp": Spawn;
    SYSTEM = "system": unsafe extern "C-unwind" fn(CText) -> c_int;
    POPEN = "popen": unsafe extern "C-unwind" fn(CText, CText) -> *mut FILE;
    SIGACTION = "sigaction": unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    SIGNAL = "signal": SetSignal;
    SYSV_SIGNAL = "__sysv_signal": SetSignal;
    SIGSET = "sigset": SetSignal;
}

/// What a function that libc lacks gives.
pub fn missing() -> c_int {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}
