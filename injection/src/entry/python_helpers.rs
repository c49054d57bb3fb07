//! Logic that the Python package would otherwise have to repeat. None of it needs profiling to be
//! on.

use crate::counters::l2_flush::{L2Buffer, L2Flusher};
use crate::os::thread::{STACK_BYTES, with_signals_blocked};
use cupti_sys::DriverError;
use cupti_sys::driver::Driver;
use kerntally_collector::base::secrets::Masker;
use kerntally_collector::base::stats::{Merge, student_95};
use kerntally_collector::base::{kernel_names, text};
use kerntally_collector::files::replace::Destination;
use kerntally_collector::metrics::{NOT_COUNTERS, roofline};
use kerntally_collector::output::FORMULA_STARTS;
use kerntally_collector::output::hardware::rank_in_name;
use kerntally_collector::profile::Counts;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

/// One thing that the package asks for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HelperRequest {
    /// A command line, with its secrets masked.
    Mask(Vec<String>),
    /// The short and the full name of each mangled one.
    KernelNames(Vec<String>),
    /// Text with its control characters spelled out.
    Printable(String),
    /// Nanoseconds, as a report shows them.
    Duration(f64),
    /// The half-width of a 95% interval in standard errors, for so many degrees of freedom.
    StudentT(f64),
    /// What those processes' counts say is missing from the totals, in words.
    Losses(Vec<Counts>),
    /// What a file's name says of a rank, given the number of ranks. It may be null.
    RankInName(Option<u32>, Option<u32>),
    /// One of the lists that both sides go by.
    List(SharedList),
    /// Copies the open file `source` to `path`, if what is there matches `our_head`. The answer is
    /// null, or the system's number for the error, if it has one, and a message.
    Replace { path: Vec<u8>, source: u32, our_head: String },
    /// Empties the L2 cache. That context must be current and idle. The answer is an error, or
    /// null.
    EmptyCache(usize),
    /// Frees what that took in this context, which must be current.
    FreeCacheBuffer(usize),
    /// For a context that is gone, and has taken its buffer with it.
    ForgetCacheBuffer(usize),
}

/// A list of names or of parts of names.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedList {
    Communication,
    FormulaStarts,
    NotCounters,
    Roofline,
    /// The metrics of the roofline that kerntally works out itself.
    WorkedOut,
}

/// By context.
static L2_FLUSHERS: Mutex<BTreeMap<usize, (L2Flusher, L2Buffer)>> = Mutex::new(BTreeMap::new());

/// `None` after an internal error.
pub fn serve(request: HelperRequest) -> Option<Value> {
    Some(match request {
        HelperRequest::Mask(words) => json!(Masker::default().command(&words)),
        HelperRequest::KernelNames(mangled) => {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let names =
                with_signals_blocked(|| thread.spawn(move || kernel_names::readable(&mangled)))
                    .ok()?
                    .join()
                    .ok()?;
            names.into_iter().map(|name| json!([name.short, name.full])).collect()
        }
        HelperRequest::Printable(shown) => json!(text::printable(&shown)),
        HelperRequest::Duration(ns) => json!(text::duration(ns)),
        HelperRequest::StudentT(freedom) => json!(student_95(freedom)),
        HelperRequest::Losses(all) => {
            let mut sum = Counts::default();
            for counts in &all {
                sum.merge(counts);
            }
            json!(sum.losses())
        }
        HelperRequest::RankInName(rank, ranks) => json!(rank_in_name(rank, ranks)),
        HelperRequest::List(SharedList::Communication) => json!(kernel_names::COMMUNICATION),
        HelperRequest::List(SharedList::FormulaStarts) => json!(FORMULA_STARTS),
        HelperRequest::List(SharedList::NotCounters) => json!(NOT_COUNTERS),
        HelperRequest::List(SharedList::Roofline) => json!(roofline::METRICS),
        HelperRequest::List(SharedList::WorkedOut) => {
            json!([roofline::OPERATIONS, roofline::INTENSITY])
        }
        HelperRequest::Replace { path, source, our_head } => {
            let path = Path::new(OsStr::from_bytes(&path));
            let error = replace(path, source, &Regex::new(&our_head).ok()?).err();
            json!(error.map(|error| (error.raw_os_error(), error.to_string())))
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
        HelperRequest::ForgetCacheBuffer(context) => {
            std::mem::forget(L2_FLUSHERS.lock().ok()?.remove(&context));
            Value::Null
        }
    })
}

fn replace(path: &Path, source: u32, our_head: &Regex) -> io::Result<()> {
    let is_ours = |head: &[u8]| our_head.is_match(&String::from_utf8_lossy(head));
    let mut source = File::open(format!("/proc/self/fd/{source}"))?;
    Destination::check_file(path, &is_ours)?.write(|out| io::copy(&mut source, out).map(drop))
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
