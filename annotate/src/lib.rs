//! NVTX ranges and marks, for kerntally, Nsight Systems or any other NVTX tool.
//!
//! Without the feature `observability` the macros compile to nothing and evaluate nothing, and this
//! crate has no dependency.
//!
//! ```
//! use kerntally_annotate::{profile_mark, profile_scope};
//!
//! for step in 0..3 {
//!     profile_scope!("step");
//!     profile_mark!(format!("loaded batch {step}"));
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

/// Holds a start/end range until the enclosing scope ends, by a panic too. The name is anything
/// that is `AsRef<str>`. The range may be held across `.await`, and end on another thread.
#[macro_export]
macro_rules! profile_scope {
    ($name:expr $(,)?) => {
        $crate::__scope!($name);
    };
}

/// Marks a moment. The name is anything that is `AsRef<str>`.
#[macro_export]
macro_rules! profile_mark {
    ($name:expr $(,)?) => {
        $crate::__mark!($name)
    };
}

#[cfg(feature = "observability")]
#[doc(hidden)]
pub mod on {
    extern crate alloc;
    use alloc::ffi::CString;

    /// NVTX would end a name at its first zero.
    fn message(name: &str) -> CString {
        CString::new(name).or_else(|_| CString::new(name.replace('\0', "\\0"))).unwrap_or_default()
    }

    pub fn start(name: &(impl AsRef<str> + ?Sized)) -> nvtx::Range {
        nvtx::Range::new(message(name.as_ref()))
    }

    pub fn mark(name: &(impl AsRef<str> + ?Sized)) {
        nvtx::mark(message(name.as_ref()));
    }

    #[macro_export]
    #[doc(hidden)]
    macro_rules! __scope {
        ($name:expr) => {
            let _range = $crate::on::start(&$name);
        };
    }

    #[macro_export]
    #[doc(hidden)]
    macro_rules! __mark {
        ($name:expr) => {
            $crate::on::mark(&$name)
        };
    }
}

/// The name is still checked, so that code builds and warns alike with the feature and without.
#[cfg(not(feature = "observability"))]
mod off {
    #[macro_export]
    #[doc(hidden)]
    macro_rules! __scope {
        ($name:expr) => {
            $crate::__mark!($name);
        };
    }

    #[macro_export]
    #[doc(hidden)]
    macro_rules! __mark {
        ($name:expr) => {
            if false {
                let _: &str = ::core::convert::AsRef::as_ref(&$name);
            }
        };
    }
}
