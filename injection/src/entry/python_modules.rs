//! What Python runs for each call of a PyTorch module.
//!
//! `Module.__call__` stays a Python function, since `torch.compile` reads its bytecode. But Python
//! calls a function through a pointer in it, and that is set to [`call`].

use crate::os::panics;
use crate::python::torch;
use serde::Deserialize;
use std::mem::transmute;
use std::ptr::with_exposed_provenance;
use std::sync::OnceLock;

/// The address of one of Python's objects. It is 0 after an exception.
type Object = usize;

/// The callable or the method's name, the arguments, their number, and the names of the last ones.
/// Python ends a daemon thread by unwinding it.
type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

/// A flag in the number of arguments. It lends the callee the word before them.
const MAY_PREPEND: usize = 1 << (usize::BITS - 1);

/// Addresses in the interpreter. `python/kerntally/_torch/calls.py` says what each is.
#[derive(Deserialize)]
pub struct Interpreter {
    run_bytecode: usize,
    call_method: usize,
    get_attribute: usize,
    release: usize,
    none: Object,
    plain_call: Object,
    compiled_call: Object,
}

#[unsafe(link_section = ".data.hot")]
static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Returns the address of [`call`].
///
/// # Safety
///
/// `interpreter` must be right, and its objects last for good.
pub unsafe fn accept(interpreter: Interpreter) -> usize {
    INTERPRETER.get_or_init(|| interpreter);
    (call as *const ()).expose_provenance()
}

/// Does what the function's bytecode would for a module that is known and not compiled, and leaves
/// the rest to that.
///
/// # Safety
///
/// Only Python may call it, for that function.
#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn call(
    function: Object,
    arguments: *const Object,
    flagged_count: usize,
    names: Object,
) -> Object {
    type Get = unsafe extern "C-unwind" fn(Object, Object) -> Object;
    let (code, count) = (with_exposed_provenance::<()>, flagged_count & !MAY_PREPEND);
    // SAFETY: see `accept`, which has handed this out.
    unsafe {
        let python = INTERPRETER.get().unwrap_unchecked();
        if count > 0 {
            let module = arguments.read();
            let get = transmute::<*const (), Get>(code(python.get_attribute));
            let compiled = get(module, python.compiled_call);
            if compiled == 0 {
                return 0;
            }
            transmute::<*const (), unsafe extern "C-unwind" fn(Object)>(code(python.release))(
                compiled,
            );
            let call_method = transmute::<*const (), Vectorcall>(code(python.call_method));
            if torch::passes::skips_modules() {
                if compiled == python.none {
                    return call_method(python.plain_call, arguments, count, names);
                }
            } else if compiled == python.none
                && panics::catch_panic(
                    false,
                    #[inline(always)]
                    || torch::enter_again(module),
                )
            {
                let result = call_method(python.plain_call, arguments, count, names);
                panics::catch_panic(
                    (),
                    #[inline(always)]
                    || torch::leave(module),
                );
                return result;
            }
        }
        let run_bytecode = transmute::<*const (), Vectorcall>(code(python.run_bytecode));
        run_bytecode(function, arguments, flagged_count, names)
    }
}
