//! The names of ranges, and the paths of modules that are made of them. Both last for good, so any
//! thread can read them with no lock.

use crate::queue::losses::OVER_LIMIT;
use crate::queue::record::LastingName;
use foldhash::HashMap;
use kerntally_collector::base::limits;
use kerntally_collector::base::text::cut_at_character;
use kerntally_collector::profile::OTHER;
use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

const MAX_NAME_BYTES: usize = 8 << 20;
const MAX_PLACE_BYTES: usize = 32 << 20;
/// What an entry of either table costs besides its contents.
const ENTRY_BYTES: usize = 128;

/// Equal names have one address.
pub type Name = LastingName;

pub static FORWARD: &CStr = c"forward";
pub static BACKWARD: &CStr = c"backward";
pub static RECOMPUTE: &CStr = c"recompute";

/// A module as it is called from one place.
pub struct Place {
    pub parent: Option<&'static Place>,
    /// Its name and those of the modules that called it, outermost first.
    pub path: Vec<Name>,
}

/// Outside any module.
pub static TOP: Place = Place { parent: None, path: Vec::new() };

impl Place {
    /// Whether it is `other`, or inside that.
    pub fn is_in(&self, other: &Self) -> bool {
        self.path.starts_with(&other.path)
    }
}

/// All names and places so far.
#[derive(Default)]
pub struct Places {
    names: HashMap<&'static [u8], Name>,
    name_bytes: usize,
    /// By the addresses of the parent and the name.
    children: HashMap<(usize, usize), &'static Place>,
    place_bytes: usize,
}

impl Places {
    pub fn name(&mut self, text: &str) -> Name {
        let spelled = text.replace('\0', "\\0");
        let bytes = cut_at_character(spelled.as_bytes(), limits::NAME_BYTES);
        if let Some(&name) = self.names.get(bytes) {
            return name;
        }
        if self.name_bytes > MAX_NAME_BYTES && text != OTHER {
            OVER_LIMIT.fetch_add(1, Relaxed);
            return self.name(OTHER);
        }
        self.name_bytes += bytes.len() + ENTRY_BYTES;
        let text = &*Box::leak(CString::new(bytes).unwrap_or_default().into_boxed_c_str());
        *self.names.entry(text.to_bytes()).or_insert(Name::new(text))
    }

    /// Past the limits it is `parent` itself.
    pub fn child(&mut self, parent: &'static Place, name: Name) -> &'static Place {
        let key = (std::ptr::from_ref(parent).addr(), name.as_ptr().addr());
        if let Some(child) = self.children.get(&key) {
            return child;
        }
        if self.place_bytes > MAX_PLACE_BYTES || parent.path.len() >= limits::DEPTH {
            OVER_LIMIT.fetch_add(1, Relaxed);
            return parent;
        }
        let path = [&parent.path[..], &[name]].concat();
        self.place_bytes += size_of_val(&path[..]) + ENTRY_BYTES;
        self.children
            .entry(key)
            .or_insert(Box::leak(Box::new(Place { parent: Some(parent), path })))
    }
}
