//! The first stage of the frequent wrappers on x86-64, for calls that need nothing but the gate:
//! all of a pause, a gap's queries, and exact mode's launches.
//!
//! It does what [`DriverCalls::try_enter`] and [`DriverCalls::leave`] do, and hands every other
//! call on untouched. It is assembly because the compiler moves twelve arguments through saved
//! registers. That takes two to three times the cache lines, which are most of the cost.
//!
//! [`DriverCalls::try_enter`]: crate::cupti::driver_calls::DriverCalls::try_enter
//! [`DriverCalls::leave`]: crate::cupti::driver_calls::DriverCalls::leave

use super::shared::wake_switcher;
use cupti_sys::driver::CUresult;

#[cold]
pub extern "C" fn wake_and_return(status: CUresult) -> CUresult {
    wake_switcher();
    status
}

/// Defines a wrapper of the function at `$functions[INDEX]`, which has so many words of arguments
/// on the stack. Their number must be even, to keep the stack aligned.
///
/// `$choose` may jump to `{other}` or an operand of its own, and `$after` has the seat's shortcut
/// in `rcx` and the status in `eax`. Before the call, only `rax`, `r10` and `r11` hold no argument.
macro_rules! express_wrapper {
    (
        $name:ident[$functions:ident], $words:expr, else $other:ident,
        choose: [$($choose:literal),*], after: [$($after:literal),*], $($operands:tt)*
    ) => {
        /// # Safety
        ///
        /// As for the driver's function that it stands for.
        // SAFETY: it keeps the C ABI, and touches only its thread's seat. A thread that is cancelled
        // unwinds through it, by the `.cfi` lines.
        #[unsafe(naked)]
        #[unsafe(link_section = ".text.hot")]
        #[rustfmt::skip]
        unsafe extern "C-unwind" fn $name<const INDEX: usize>(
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
                wake = sym super::express::wake_and_return,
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
                is_detached = const std::mem::offset_of!(crate::cupti::driver_calls::DriverCalls, is_detached),
                $($operands)*
            )
        }
    };
}

/// For a launch, which it counts as skipped if CUPTI is detached.
macro_rules! express_launch {
    ($name:ident[$functions:ident], $words:expr, in_repeat $repeated:ident, else $other:ident) => {
        super::express::express_wrapper! {
            $name[$functions], $words, else $other,
            choose: [
                "cmp byte ptr [rip + {units} + {is_repeat}], 0",
                "jne {repeated}",
                "movzx eax, byte ptr [rip + {driver_calls} + {is_counting}]",
                "or al, [rip + {python_features}]",
                "jnz {other}"
            ],
            after: [
                "test eax, eax",
                "jnz 2f",
                "movzx edx, byte ptr [rip + {driver_calls} + {is_detached}]",
                "add [rcx + {skipped}], rdx",
                "2:"
            ],
            repeated = sym $repeated::<INDEX>,
            units = sym crate::repeats::SHARED,
            is_repeat = const crate::repeats::Shared::IS_REPEAT_AT,
            is_counting = const std::mem::offset_of!(crate::cupti::driver_calls::DriverCalls, is_counting),
            python_features = sym crate::python::FEATURES,
            skipped = const crate::thread_state::layout::Shortcut::SKIPPED_AT,
        }
    };
}

/// For a query with at most six arguments. While CUPTI is attached, it may have to be timed.
macro_rules! express_query {
    ($name:ident[$functions:ident], else $other:ident) => {
        super::express::express_wrapper! {
            $name[$functions], 0, else $other,
            choose: ["cmp byte ptr [rip + {driver_calls} + {is_detached}], 0", "je {other}"],
            after: [],
        }
    };
}

pub(super) use {express_launch, express_query, express_wrapper};
