//! Logic that the Python package would otherwise have to repeat. None of it needs profiling to be on.

use crate::counters::l2_flush::{L2Buffer, L2Flusher};
use crate::os::thread::STACK_BYTES;
use cupti_sys::DriverError;
use cupti_sys::driver::Driver;
use kerntally_collector::base::kernel_names;
use kerntally_collector::base::secrets::Masker;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, OnceLock};

/// One thing that the package asks for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HelperRequest {
    /// A command line, with its secrets masked.
    Mask(Vec<String>),
    /// The short and the full name of each mangled one.
    KernelNames(Vec<String>),
    /// Empties the L2 cache. That context must be current and idle. The answer is an error, or null.
    EmptyCache(usize),
    /// Frees what that took in this context, which must be current.
    FreeCacheBuffer(usize),
}

/// By context.
static L2_FLUSHERS: Mutex<BTreeMap<usize, (L2Flusher, L2Buffer)>> = Mutex::new(BTreeMap::new());

/// `None` after an internal error.
pub fn serve(request: HelperRequest) -> Option<Value> {
    Some(match request {
        HelperRequest::Mask(words) => json!(Masker::default().command(&words)),
        HelperRequest::KernelNames(mangled) => {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let names = thread.spawn(move || kernel_names::readable(&mangled)).ok()?.join().ok()?;
            names.into_iter().map(|name| json!([name.short, name.full])).collect()
        }
        HelperRequest::EmptyCache(context) => {
            let error = empty_cache(L2_FLUSHERS.lock().ok()?.entry(context)).err();
            json!(error.map(|error| error.to_string()))
        }
        HelperRequest::FreeCacheBuffer(context) => {
            if let Some((flusher, buffer)) = L2_FLUSHERS.lock().ok()?.remove(&context) {
                drop(buffer);
                flusher.unload();
            }
            Value::Null
        }
    })
}

fn empty_cache(entry: Entry<usize, (L2Flusher, L2Buffer)>) -> Result<(), DriverError> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    let (_, buffer) = match entry {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let opened = Driver::open()?;
            let flusher = L2Flusher::load(DRIVER.get_or_init(|| opened))?;
            match flusher.buffer() {
                Ok(buffer) => entry.insert((flusher, buffer)),
                Err(error) => {
                    flusher.unload();
                    return Err(error);
                }
            }
        }
    };
    buffer.empty_cache()
}
