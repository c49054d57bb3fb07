//! What Python's annotations call. They set things up through JSON, and get two built-in functions
//! to enter and leave a scope, since a call through `ctypes` takes ten times as long.

use super::nvtx::handles;
use super::python_api::for_python;
use super::python_modules;
use crate::os::panics;
use crate::profiler::{self, Profiler};
use crate::python::files::{self, Folders};
use crate::python::interpreter::{self, ContextLayout, Layout};
use crate::python::torch::objects::{self, Role};
use crate::python::torch::{self, autograd, ledger, ranges};
use crate::python::{self, Feature, tasks};
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::queue::strings;
use crate::{start, thread_state};
use kerntally_collector::event::{HostCall, Spent};
use kerntally_collector::settings::Inherit;
use serde::Deserialize;
use serde_json::{Value, json};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::time::Instant;

/// One thing that the package asks for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// The stack, and the value of the context variable, as a layout that is not trusted gives them.
    DescribeStack(Layout),
    DescribeContext(ContextLayout),
    /// Python has compared those with the truth.
    AcceptStack(Layout, Folders),
    AcceptContext(ContextLayout),
    /// What is done at each launch.
    FollowFunctions(()),
    FollowTorch(bool),
    /// The interpreter is about to exit.
    Stop(()),
    /// The definitions of `enter` and `leave`. It gives the address of `PyLong_FromSize_t`.
    Methods(usize),
    /// The address of the function that is to run for each call of a module.
    ModuleCall(python_modules::Interpreter),
    /// With whether that tool is kerntally.
    Connect(ranges::Tool, bool),
    Autograd(autograd::Functions),
    /// The running node has been given that number, so that its layout can be found.
    LearnNode(u64),
    /// Whether the end of a pass is enough to end the ranges of the threads that ran it.
    EndsHelpers(()),
    Add(usize, Role),
    ForgetOutermost(()),
}

/// Python's `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: extern "C" fn(usize, usize) -> usize,
    flags: c_int,
    documentation: *const c_char,
}

static NEW_INTEGER: OnceLock<extern "C" fn(usize) -> usize> = OnceLock::new();

fn integer(value: usize) -> usize {
    NEW_INTEGER.get().map_or(0, |new| new(value))
}

/// Gives Python 0, or the caller's address plus 1 if it must first name the object.
extern "C" fn enter(_: usize, object: usize) -> usize {
    integer(panics::catch_panic(Ok(()), || torch::enter(object)).map_or_else(|it| it + 1, |()| 0))
}

extern "C" fn leave(_: usize, object: usize) -> usize {
    panics::catch_panic((), || torch::leave(object));
    integer(0)
}

fn method(name: &'static CStr, function: extern "C" fn(usize, usize) -> usize) -> usize {
    const TAKES_ONE_OBJECT: c_int = 8;
    let (name, documentation) = (name.as_ptr(), std::ptr::null());
    let method = Method { name, function, flags: TAKES_ONE_OBJECT, documentation };
    Box::into_raw(Box::new(method)).expose_provenance()
}

/// # Safety
///
/// The addresses in `request` must be right, and so must a layout that it accepts.
unsafe fn serve(request: Request) -> Value {
    // SAFETY: this function's conditions.
    unsafe {
        match request {
            Request::DescribeStack(layout) => return json!(interpreter::describe_stack(&layout)),
            Request::DescribeContext(it) => return json!(interpreter::describe_context(&it)),
            Request::AcceptStack(layout, folders) => {
                files::set_folders(folders);
                interpreter::accept(layout);
            }
            Request::AcceptContext(context) => {
                tasks::accept(context);
                Feature::Tasks.turn_on();
            }
            Request::FollowFunctions(()) => Feature::Functions.turn_on(),
            Request::FollowTorch(true) => Feature::Torch.turn_on(),
            Request::FollowTorch(false) => Feature::Torch.turn_off(),
            Request::Stop(()) => python::stop(),
            Request::Methods(new_integer) => {
                let function = std::ptr::with_exposed_provenance::<()>(new_integer);
                NEW_INTEGER.get_or_init(|| std::mem::transmute(function));
                return json!([method(c"enter", enter), method(c"leave", leave)]);
            }
            Request::ModuleCall(it) => return json!(python_modules::accept(it)),
            Request::Connect(tool, is_ours) => {
                let domain = if is_ours && !handles::is_shared() { tool.domain } else { 0 };
                ranges::connect(tool, strings::domain_id(domain));
            }
            Request::Autograd(functions) => autograd::accept(functions),
            Request::LearnNode(number) => {
                return json!(autograd::learn_layout(number, ledger::has_thread).is_some());
            }
            Request::EndsHelpers(()) => {
                let inherits = |it: &Profiler| it.context.settings.inherit != Inherit::None;
                return json!(!handles::is_shared() && profiler::current().is_some_and(inherits));
            }
            Request::Add(address, role) => objects::lock().add(address, role),
            Request::ForgetOutermost(()) => objects::lock().forget_outermost(),
        }
    }
    Value::Null
}

/// The request and the response, which is for the caller to `free`, are JSON. This starts nothing.
///
/// # Safety
///
/// As for [`serve`], and `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_annotate(request: *const c_char) -> *mut c_char {
    // SAFETY: this function's conditions.
    for_python(|| unsafe {
        Some(serve(serde_json::from_slice(CStr::from_ptr(request).to_bytes()).ok()?).to_string())
    })
}

/// See [`objects::Objects::name_module`].
///
/// # Safety
///
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_name_module(
    module: usize,
    caller: usize,
    name: *const c_char,
) {
    // SAFETY: this function's conditions.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
    panics::catch_panic((), || objects::lock().name_module(module, caller, name.as_deref()));
}

/// For an object that has died.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_forget(object: usize) {
    panics::catch_panic((), || objects::lock().forget(object));
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_end_backward() {
    panics::catch_panic((), torch::end_backward);
}

/// One of `gc.callbacks`. It starts no profiler, as in a forked child that has none.
///
/// # Safety
///
/// `phase` must be `start` or `stop`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_collect(phase: *const libc::wchar_t, _about: usize) {
    /// A shorter one is left in the time of the work around it.
    const MIN_NS: u64 = 100_000;
    thread_local!(static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) });
    // SAFETY: the condition above. The two words differ in their third letter.
    let is_start = unsafe { phase.add(2).read() } == libc::wchar_t::from(b'a');
    panics::catch_panic(None, || {
        let duration_ns = BEGAN.replace(is_start.then(Instant::now))?.elapsed().as_nanos() as u64;
        profiler::current()?.cupti.get().filter(|_| !is_start && duration_ns >= MIN_NS)?;
        let spent = Spent { on: HostCall::Collection, duration_ns, is_over: true };
        thread_state::with(start::connect_thread, |state| {
            state.write_value(RecordKind::Spent, &spent, IfFull::Drop)
        })
    });
}

/// See [`tasks::expect`].
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_follow(token: tasks::Token, code: usize) {
    panics::catch_panic((), || tasks::expect(token, code));
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_unfollow(token: tasks::Token) {
    panics::catch_panic((), || tasks::end(token));
}
