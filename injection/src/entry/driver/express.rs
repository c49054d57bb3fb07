//! The first stage of the frequent wrappers on x86-64, for the calls that need no record: those of
//! a pause, a repeat and exact mode.
//!
//! It does what [`DriverCalls::try_enter`] and [`DriverCalls::leave`] do, and hands every other
//! call on untouched. It is assembly because the compiler moves twelve arguments through saved
//! registers. That takes two to three times the cache lines.
//!
//! [`DriverCalls::try_enter`]: crate::cupti::driver_calls::DriverCalls::try_enter
//! [`DriverCalls::leave`]: crate::cupti::driver_calls::DriverCalls::leave

use super::shared::{leave, own_seat, wake_switcher};
use crate::repeats;
use cupti_sys::driver::CUresult;

#[cold]
pub extern "C" fn wake_and_return(status: CUresult) -> CUresult {
    wake_switcher();
    status
}

#[cold]
pub extern "C" fn take_back_and_return(status: CUresult) -> CUresult {
    repeats::take_back_launch();
    leave(own_seat());
    status
}

/// Defines a wrapper of the function at `$functions[INDEX]`, which has so many words of arguments
/// on the stack. Their number must be even, to keep the stack aligned.
///
/// `$choose` runs first, and may jump to another wrapper. `$before` runs inside the gate, with the
/// thread's shortcut in `r11`, and declines by a jump to `3f`. Both may use only `rax` and `r10`.
/// `$after` has the shortcut in `rcx` and the status in `eax`.
macro_rules! express_wrapper {
    (
        $name:ident[$functions:ident], $words:expr, else $other:ident,
        choose: [$($choose:literal),*], before: [$($before:expr),*], after: [$($after:literal),*],
        $($operands:tt)*
    ) => {
        /// # Safety
        ///
        /// As for the driver's function that it stands for.
        // SAFETY: it keeps the C ABI, and writes only to atomics: its thread's seat and the open
        // unit. A thread that is cancelled unwinds through it, by the `.cfi` lines.
        #[unsafe(naked)]
        #[unsafe(link_section = ".text.hot")]
        #[rustfmt::skip]
        pub unsafe extern "C-unwind" fn $name<const INDEX: usize>(
            _: usize, _: usize, _: usize, _: usize, _: usize, _: usize,
            _: usize, _: usize, _: usize, _: usize, _: usize, _: usize,
        ) -> CUresult {
            std::arch::naked_asm!(
                ".cfi_startproc",
                $($choose,)*
                // The thread's own shortcut.
                "mov r10, fs:0",
                "movabs rax, {hash_factor}",
                "imul rax, r10",
                "shr rax, 64 - {hash_bits}",
                "shl eax, {shortcut_size_bits}",
                "lea r11, [rip + {shortcuts}]",
                "add rax, r11",
                "lea r11, [rip + {first}]",
                "cmp r10, [r11 + {thread}]",
                "cmovne r11, rax",
                "cmp r10, [r11 + {thread}]",
                "jne 4f",
                // Through the gate.
                "cmp dword ptr [r11 + {calls}], 0",
                "jne 4f",
                "inc dword ptr [r11 + {calls}]",
                "cmp byte ptr [rip + {driver_calls} + {gate_flags}], {unfenced}",
                "jne 3f",
                $($before,)*
                "push r11",
                ".cfi_adjust_cfa_offset 8",
                ".rept {words}",
                "push qword ptr [rsp + 8 + 8 * {words}]",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call qword ptr [rip + {functions} + 8 * {index}]",
                ".if {words}",
                "add rsp, 8 * {words}",
                ".cfi_adjust_cfa_offset -8 * {words}",
                ".endif",
                "pop rcx",
                ".cfi_adjust_cfa_offset -8",
                $($after,)*
                // A fork inside the call has emptied the seat already.
                "mov dword ptr [rcx + {calls}], 0",
                "test byte ptr [rip + {driver_calls} + {gate_flags}], {closing}",
                "jnz 5f",
                "ret",
                "3: dec dword ptr [r11 + {calls}]",
                "4: jmp {other}",
                "5: mov edi, eax",
                "jmp {wake}",
                ".cfi_endproc",
                // The next one then begins a cache line.
                ".p2align 6",
                index = const INDEX,
                words = const $words,
                functions = sym $functions,
                other = sym $other::<INDEX>,
                wake = sym crate::entry::driver::express::wake_and_return,
                first = sym crate::thread_state::layout::FIRST,
                shortcuts = sym crate::thread_state::layout::SHORTCUTS,
                hash_factor = const crate::thread_state::layout::HASH_FACTOR,
                hash_bits = const crate::thread_state::layout::SHORTCUT_BITS,
                shortcut_size_bits = const size_of::<crate::thread_state::layout::Shortcut>().ilog2(),
                thread = const crate::thread_state::layout::Shortcut::THREAD_AT,
                calls = const crate::thread_state::layout::Shortcut::OUTER_CALLS_AT,
                driver_calls = sym crate::cupti::driver_calls::DRIVER_CALLS,
                gate_flags = const crate::cupti::driver_calls::DriverCalls::GATE_FLAGS_AT,
                unfenced = const crate::cupti::launch_gate::LaunchGate::UNFENCED_FLAG,
                closing = const crate::cupti::launch_gate::LaunchGate::CLOSING_FLAG,
                $($operands)*
            )
        }
    };
}

/// For a launch outside a repeat. It counts that as skipped if CUPTI is detached.
macro_rules! express_launch {
    ($name:ident[$functions:ident], $words:expr, else $other:ident) => {
        crate::entry::driver::express::express_wrapper! {
            $name[$functions], $words, else $other,
            choose: [
                "movzx eax, byte ptr [rip + {driver_calls} + {is_counting}]",
                "or al, [rip + {python_features}]",
                "jnz {other}"
            ],
            before: [],
            after: [
                "test eax, eax",
                "jnz 2f",
                "movzx edx, byte ptr [rip + {driver_calls} + {is_detached}]",
                "add [rcx + {skipped}], rdx",
                "2:"
            ],
            is_counting = const std::mem::offset_of!(crate::cupti::driver_calls::DriverCalls, is_counting),
            is_detached = const std::mem::offset_of!(crate::cupti::driver_calls::DriverCalls, is_detached),
            python_features = sym crate::python::FEATURES,
            skipped = const crate::thread_state::layout::Shortcut::SKIPPED_AT,
        }
    };
}

/// For a launch in a repeat, which it adds as `repeats::add_launch` does. `$check` declines if the
/// kernel and the dimensions cannot be read.
macro_rules! express_repeat {
    (
        $name:ident[$functions:ident], $words:expr, outside $outside:ident, else $other:ident,
        check: [$($check:literal),*], kernel: $kernel:literal,
        dimensions: [$first:literal $(, $dimension:literal)*]
    ) => {
        crate::entry::driver::express::express_wrapper! {
            $name[$functions], $words, else $other,
            choose: ["cmp byte ptr [rip + {unit} + {is_repeat}], 0", "je {outside}"],
            before: [
                "lea rax, [r11 + {seat}]",
                "cmp rax, [rip + {unit} + {owner}]",
                "sete al",
                "or al, [r11 + {is_helper}]",
                "jz 3f",
                $($check,)*
                concat!("imul eax, ", $first, ", {factor}"),
                $(concat!("add eax, ", $dimension, "; imul eax, eax, {factor}"),)*
                "add eax, [rip + {driver_calls} + {unloads}]",
                "shl rax, 32",
                concat!("xor rax, ", $kernel),
                "lea r10, [rip + {unit}]",
                "inc qword ptr [r10 + {launches}]",
                "xor rax, [r10 + {checksum}]",
                "push qword ptr [r10 + {checksum}]",
                ".cfi_adjust_cfa_offset 8",
                "pop qword ptr [r10 + {checksum_before}]",
                ".cfi_adjust_cfa_offset -8",
                "imul rax, rax, {factor}",
                "rol rax, {rotation}",
                "mov [r10 + {checksum}], rax"
            ],
            after: ["mov edi, eax", "test eax, eax", "jnz {take_back}"],
            outside = sym $outside::<INDEX>,
            take_back = sym crate::entry::driver::express::take_back_and_return,
            unit = sym crate::repeats::SHARED,
            is_repeat = const crate::repeats::Shared::IS_REPEAT_AT,
            owner = const crate::repeats::Shared::OWNER_AT,
            launches = const crate::repeats::Shared::LAUNCHES_AT,
            checksum = const crate::repeats::Shared::CHECKSUM_AT,
            checksum_before = const crate::repeats::Shared::CHECKSUM_BEFORE_AT,
            factor = const crate::repeats::CHECKSUM_FACTOR,
            rotation = const crate::repeats::CHECKSUM_ROTATION,
            unloads = const crate::cupti::driver_calls::DriverCalls::UNLOADS_AT,
            seat = const crate::thread_state::layout::Shortcut::SEAT_AT,
            is_helper = const crate::thread_state::layout::Shortcut::IS_HELPER_AT,
        }
    };
}

/// For a query with at most six arguments. While CUPTI is attached, it may have to be timed.
macro_rules! express_query {
    ($name:ident[$functions:ident], else $other:ident) => {
        crate::entry::driver::express::express_wrapper! {
            $name[$functions], 0, else $other,
            choose: ["cmp byte ptr [rip + {driver_calls} + {is_detached}], 0", "je {other}"],
            before: [],
            after: [],
            is_detached = const std::mem::offset_of!(crate::cupti::driver_calls::DriverCalls, is_detached),
        }
    };
}

pub(super) use {express_launch, express_query, express_repeat, express_wrapper};
