//! What the library's hooks cost the calling thread: `cargo bench --bench hooks`. It needs no GPU.
//!
//! It plays NVTX and CUPTI to the real library, so their own costs are left out. The library's
//! variables apply: try `KERNTALLY_BUDGET=1%`. No kernel runs, so it warns of missing records.

use anyhow::{Context, Result, ensure};
use criterion::{Bencher, Criterion};
use cupti_sys::cupti::*;
use cupti_sys::nvtx::*;
use libloading::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A loop of nothing but hooks would outrun the drain thread, and dropping a record is cheaper.
const BURST: u64 = 20_000;
const PAUSE: Duration = Duration::from_millis(20);

const SLOTS: usize = NVTX_CBID_CORE_SIZE as usize;
static HOOKS: [AtomicPtr<c_void>; SLOTS] = [const { AtomicPtr::new(null_mut()) }; SLOTS];

/// # Safety
///
/// `table` and `last_id` must be writable.
unsafe extern "C" fn module_table(
    module: NvtxCallbackModule,
    table: *mut NvtxFunctionTable,
    last_id: *mut c_uint,
) -> c_int {
    let slots = Box::leak(Box::new(HOOKS.each_ref().map(|hook| hook.as_ptr().cast())));
    // SAFETY: the library passes two places to write to.
    unsafe { (*table, *last_id) = (slots.as_mut_ptr(), SLOTS as c_uint - 1) };
    (module == NVTX_CB_MODULE_CORE).into()
}

extern "C" fn export_table(_: u32) -> *const c_void {
    static CALLBACKS: NvtxExportTableCallbacks = NvtxExportTableCallbacks {
        struct_size: size_of::<NvtxExportTableCallbacks>(),
        GetModuleFunctionTable: Some(module_table),
    };
    (&raw const CALLBACKS).cast()
}

/// # Safety
///
/// `F` must be the type of that hook.
unsafe fn hook<F>(id: NvtxCallbackIdCore) -> F {
    let address = HOOKS[id as usize].load(Relaxed);
    assert!(!address.is_null());
    // SAFETY: this function's conditions.
    unsafe { std::mem::transmute_copy(&address) }
}

fn in_bursts(bencher: &mut Bencher, mut operation: impl FnMut()) {
    bencher.iter_custom(|count| {
        let burst = |done| {
            let began = Instant::now();
            (done..count.min(done + BURST)).for_each(|_| operation());
            let spent = began.elapsed();
            std::thread::sleep(PAUSE);
            spent
        };
        (0..count).step_by(BURST as usize).map(burst).sum()
    });
}

fn ranges(criterion: &mut Criterion) {
    type Named<R> = extern "C" fn(*const c_char) -> R;
    // SAFETY: these are NVTX's signatures.
    let (push, pop, start, end, mark) = unsafe {
        (
            hook::<Named<c_int>>(NVTX_CBID_CORE_RangePushA),
            hook::<extern "C" fn() -> c_int>(NVTX_CBID_CORE_RangePop),
            hook::<Named<u64>>(NVTX_CBID_CORE_RangeStartA),
            hook::<extern "C" fn(u64)>(NVTX_CBID_CORE_RangeEnd),
            hook::<Named<()>>(NVTX_CBID_CORE_MarkA),
        )
    };
    let short = c"step".as_ptr();
    let long = c"model.decoder.layers.17.self_attention.query_key_value.forward.fused".as_ptr();
    criterion
        .bench_function("push and pop", |b| in_bursts(b, || _ = (push(short), pop())))
        .bench_function("push and pop, long name", |b| in_bursts(b, || _ = (push(long), pop())))
        .bench_function("start and end", |b| in_bursts(b, || end(start(short))))
        .bench_function("mark", |b| in_bursts(b, || mark(short)));
}

fn launches(criterion: &mut Criterion, cupti: &Library) -> Result<()> {
    // SAFETY: those are the two variables' types, and zeros are valid for both structs.
    let (callback, data, parameters, mut call) = unsafe {
        (
            **cupti.get::<*const CUpti_CallbackFunc>("idle_callback")?,
            **cupti.get::<*const *mut c_void>("idle_callback_data")?,
            std::mem::zeroed::<cuLaunchKernel_params>(),
            std::mem::zeroed::<CUpti_CallbackData>(),
        )
    };
    let callback = callback.context("the library did not subscribe")?;
    let mut kept = 0;
    call.functionParams = (&raw const parameters).cast();
    call.correlationData = &raw mut kept;
    call.symbolName = c"_Z6kernelv".as_ptr();
    let mut launch = || {
        call.correlationId += 1;
        for site in [CUPTI_API_ENTER, CUPTI_API_EXIT] {
            call.callbackSite = site;
            // SAFETY: this is what CUPTI passes for a launch.
            unsafe { callback(data, CUPTI_CB_DOMAIN_DRIVER_API, 1, (&raw const call).cast()) };
        }
    };
    criterion.bench_function("launch", |bencher| in_bursts(bencher, &mut launch));
    Ok(())
}

fn main() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (cupti, results) = (folder.join("idle_cupti.so"), folder.join("hooks"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes/idle_cupti.c");
    let compiled = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&cupti).status();
    ensure!(compiled?.success(), "cannot compile {source}");
    let _ = std::fs::remove_dir_all(&results);
    let found =
        Command::new(env!("CARGO_BIN_EXE_kerntally")).args(["env", "--library"]).output()?;

    // SAFETY: there is no other thread yet, and those are the signatures of the two entry points.
    let cupti = unsafe {
        std::env::set_var("KERNTALLY_CUPTI", &cupti);
        std::env::set_var("KERNTALLY_OUTPUT", &results);
        let library = Library::new(String::from_utf8(found.stdout)?.trim_end())?;
        library.get::<extern "C" fn() -> c_int>("InitializeInjection")?();
        library
            .get::<extern "C" fn(NvtxGetExportTableFunc_t) -> c_int>("InitializeInjectionNvtx2")?(
            Some(export_table),
        );
        Library::new(&cupti)?
    };
    let mut criterion = Criterion::default().configure_from_args();
    ranges(&mut criterion);
    launches(&mut criterion, &cupti)?;
    criterion.final_summary();
    Ok(())
}
