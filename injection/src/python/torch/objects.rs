//! What Python has said about the objects that it enters, by their addresses. It says so when one
//! dies.

use super::compiled::{Description, Graph};
use super::places::{Name, Place, Places};
use foldhash::HashMap;
use serde::Deserialize;
use smallvec::SmallVec;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

/// Beyond this many, a module forgets its callers. Some models make those anew in each call.
const MAX_CALLERS: usize = 1024;

const MAX_PLACES: usize = 128;

/// A module that is running. Unlike its address, its serial is never another's.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ModuleId {
    pub address: usize,
    pub serial: u64,
}

/// What a module is to one caller.
#[derive(Clone, Copy)]
pub enum Naming {
    Named(Name),
    /// It is what the caller wraps, and shares that one's range.
    Wrapped,
    /// It gets no range, and is not taken for the caller of those that it calls.
    Ignored,
}

/// One module as one caller calls it.
struct Call {
    caller: u64,
    naming: Naming,
    /// Each place that the caller has had, with its own there.
    places: SmallVec<[(&'static Place, &'static Place); 1]>,
}

/// A module, with what it is to each of its callers.
pub struct Module {
    pub serial: u64,
    /// A thread remembers a call only from the second on. Some modules are made for one, and the
    /// threads then need not hear of their deaths.
    pub calls_made: u8,
    calls: SmallVec<[Call; 1]>,
}

impl Module {
    /// Its place, and the name that this adds, when the module with that serial calls it from
    /// `outer`. The inner `None` is for one that is ignored.
    #[inline]
    pub fn place(
        &mut self,
        caller: u64,
        outer: &'static Place,
        places: &mut Places,
    ) -> Option<Option<(&'static Place, Option<Name>)>> {
        let call = self.calls.iter_mut().find(|call| call.caller == caller)?;
        let name = match call.naming {
            Naming::Named(name) => Some(name),
            Naming::Wrapped => None,
            Naming::Ignored => return Some(None),
        };
        let known = call.places.iter().find(|it| std::ptr::eq(it.0, outer)).map(|it| it.1);
        let place = known.unwrap_or_else(|| name.map_or(outer, |name| places.child(outer, name)));
        if known.is_none() && call.places.len() < MAX_PLACES {
            call.places.push((outer, place));
        }
        Some(Some((place, name)))
    }

    /// Where it was first called, if a checkpoint calls it again for a node of `near`.
    pub fn first_place(&self, near: &Place) -> Option<&'static Place> {
        let closeness =
            |place: &&Place| place.path.iter().zip(&near.path).take_while(|(a, b)| a == b).count();
        self.calls.iter().flat_map(|call| &call.places).map(|it| it.1).max_by_key(closeness)
    }
}

/// Something that Python enters.
pub enum Object {
    Module(Module),
    Range(Name),
    /// A range inside which nothing else gets one.
    Opaque(Name),
    BackwardPass,
    Graph(Arc<Graph>),
}

/// Anything but a module, as Python describes it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Range(String),
    Opaque(String),
    BackwardPass,
    Graph(Description),
}

/// All of them, with the names and places that they use.
#[derive(Default)]
pub struct Objects {
    pub by_address: HashMap<usize, Object>,
    pub places: Places,
    modules_seen: u64,
}

#[unsafe(link_section = ".data.hot")]
static DEATHS: AtomicU64 = AtomicU64::new(0);

/// What a thread remembers of an address holds for as long as this stays the same.
#[inline(always)]
pub fn deaths() -> u64 {
    DEATHS.load(Relaxed)
}

/// Only calls from Python take the lock, and Python does not fork during one.
pub fn lock() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Objects {
    pub fn forget(&mut self, address: usize) {
        if let Some(Object::Module(Module { calls_made: 2.., .. })) =
            self.by_address.remove(&address)
        {
            DEATHS.fetch_add(1, Relaxed);
        }
    }

    pub fn add(&mut self, address: usize, role: Role) {
        let object = match role {
            Role::Range(name) => Object::Range(self.places.name(&name)),
            Role::Opaque(name) => Object::Opaque(self.places.name(&name)),
            Role::BackwardPass => Object::BackwardPass,
            Role::Graph(it) => Object::Graph(Arc::new(Graph::new(it, &mut self.places))),
        };
        self.by_address.insert(address, object);
    }

    /// `caller` is the address of a module, or 0. With no name the module is ignored, and with an
    /// empty one wrapped.
    pub fn name_module(&mut self, address: usize, caller: usize, name: Option<&str>) {
        let naming = match name {
            None => Naming::Ignored,
            Some("") => Naming::Wrapped,
            Some(name) => Naming::Named(self.places.name(name)),
        };
        let caller = match self.by_address.get(&caller) {
            Some(Object::Module(caller)) => caller.serial,
            _ => 0,
        };
        self.modules_seen += 1;
        let new = Module { serial: self.modules_seen, calls_made: 0, calls: SmallVec::new() };
        if let Object::Module(module) =
            self.by_address.entry(address).or_insert(Object::Module(new))
        {
            if module.calls.len() >= MAX_CALLERS {
                module.calls.clear();
            }
            module.calls.push(Call { caller, naming, places: SmallVec::new() });
        }
    }

    /// For when Python has chosen other models. It will be asked about each again.
    pub fn forget_outermost(&mut self) {
        for object in self.by_address.values_mut() {
            if let Object::Module(module) = object {
                module.calls.retain(|call| call.caller != 0);
            }
        }
    }
}
