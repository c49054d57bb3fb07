//! Domains and registered strings. A handle is an index here, plus one.
//!
//! The program keeps its handles across a fork, so these tables outlive the profiler, and reading
//! them takes no lock.

use super::floods::{Choice, Floods};
use super::losses::CUT_NAMES;
use foldhash::HashMap;
use kerntally_collector::base::limits;
use kerntally_collector::event::DomainId;
use kerntally_collector::profile::OTHER;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

/// Python's `nvtx` registers every name, also `step 1`, `step 2` and so on, and a handle is valid
/// for good. Past this many bytes, a name that is part of a flood is not stored as it is.
const FREE_BYTES: usize = 8 << 20;
/// Past this many, no name is.
const MAX_BYTES: usize = 16 << 20;
/// What an entry costs besides its text.
const ENTRY_BYTES: usize = 80;

static DOMAINS: boxcar::Vec<String> = boxcar::Vec::new();
static STRINGS: boxcar::Vec<Box<[u8]>> = boxcar::Vec::new();
static BYTES_USED: AtomicUsize = AtomicUsize::new(0);
/// Finds a string that was registered before. It is only ever tried, since a fork can leave it
/// held; without it a string is merely stored twice.
static HANDLES: Mutex<Option<HashMap<&'static [u8], usize>>> = Mutex::new(None);
/// It too is only ever tried.
static FLOODS: Mutex<Option<Floods>> = Mutex::new(None);

/// Null and unknown handles are the default domain.
#[inline(always)]
pub fn domain_id(handle: usize) -> u16 {
    if handle != 0 && DOMAINS.get(handle - 1).is_some() { handle as u16 } else { 0 }
}

/// Libraries that create a domain of one name share it.
pub fn create_domain(name: &[u8]) -> usize {
    let mut name = String::from_utf8_lossy(name);
    let find = |name: &str| DOMAINS.iter().find(|entry| entry.1 == name).map(|entry| entry.0 + 1);
    if find(&name).is_none() && DOMAINS.count() >= limits::DOMAINS {
        CUT_NAMES.fetch_add(1, Relaxed);
        name = OTHER.into();
    }
    if name.is_empty() {
        return 0;
    }
    // Looking again lets threads that race agree on the first entry.
    find(&name).unwrap_or_else(|| {
        let ours = DOMAINS.push(name.to_string()) + 1;
        find(&name).unwrap_or(ours)
    })
}

pub fn domain_count() -> usize {
    DOMAINS.count()
}

pub fn domains() -> impl Iterator<Item = (DomainId, &'static str)> {
    DOMAINS.iter().map(|(index, name)| (DomainId(index as u16 + 1), name.as_str()))
}

pub fn register(text: &[u8]) -> usize {
    if let Some(handle) = store(text, FREE_BYTES) {
        return handle;
    }
    let room = MAX_BYTES.saturating_sub(BYTES_USED.load(Relaxed));
    let choose = |mut floods: MutexGuard<Option<Floods>>| {
        floods.get_or_insert_default().choose(text, text.len() + ENTRY_BYTES, room)
    };
    let choice = FLOODS.try_lock().map_or(Choice::Name, choose);
    let handle = match &choice {
        Choice::Name => store(text, MAX_BYTES),
        Choice::Pattern(pattern) => store(pattern.as_bytes(), MAX_BYTES),
        Choice::Other => None,
    };
    CUT_NAMES.fetch_add((handle.is_none() || choice != Choice::Name).into(), Relaxed);
    handle.or_else(|| store(OTHER.as_bytes(), 2 * MAX_BYTES)).unwrap_or(0)
}

fn store(text: &[u8], budget: usize) -> Option<usize> {
    let mut guard = HANDLES.try_lock().ok();
    let handles = guard.as_mut().map(|handles| handles.get_or_insert_default());
    if let Some(&handle) = handles.as_ref().and_then(|handles| handles.get(text)) {
        return Some(handle);
    }
    let within = |used| Some(used + text.len() + ENTRY_BYTES).filter(|&used| used <= budget);
    BYTES_USED.fetch_update(Relaxed, Relaxed, within).ok()?;
    let index = STRINGS.push(text.into());
    if let Some(handles) = handles {
        handles.insert(&STRINGS[index], index + 1);
    }
    Some(index + 1)
}

/// Empty for a handle that we did not give out.
pub fn registered(handle: u32) -> &'static [u8] {
    let text = (handle as usize).checked_sub(1).and_then(|index| STRINGS.get(index));
    text.map_or(&[], |text| text)
}
