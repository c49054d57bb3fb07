//! Hooks that call the other tool's function `ID` and ours. Our range opens last and closes first,
//! so its host time leaves out the other tool's cost. All are unsafe as our own hooks are.
//!
//! The other tool is still served after a panic of ours, so a hook is not guarded as a whole. What
//! can panic is our own hooks and the tables of handles, and both catch that.

use super::{CORE, DOMAINS, theirs};
use crate::entry::nvtx::attributes::{Attributes, message_type};
use crate::entry::nvtx::handles::{self, Handles, Pair};
use crate::entry::nvtx::hooks as ours;
use crate::entry::nvtx::message::{Message, Narrow, Wide};
use crate::queue::losses;
use cupti_sys::nvtx::*;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

/// Calls the other tool's function, if it has one, and gives what that returns, or 0.
macro_rules! forward {
    ($functions:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        // SAFETY: the hook that this stands in has the signature of slot `ID`, and passes on what
        // NVTX gave it.
        unsafe {
            let function = theirs::<unsafe extern "C" fn($($type),*) $(-> $result)?>(&$functions, ID);
            function.map(|function| function($($argument),*)).unwrap_or_default()
        }
    }};
}
pub(super) use forward;

/// A name in a form that can be passed on to the other tool.
pub trait ChainedMessage: Message {
    /// Calls `use_both` with the message as the other tool must see it, and as we must.
    ///
    /// # Safety
    ///
    /// As for [`Message::read_name`].
    unsafe fn split<R>(self, use_both: impl FnOnce(Self, Self) -> R) -> R {
        use_both(self, self)
    }
}

impl ChainedMessage for Narrow {}
impl ChainedMessage for Wide {}

impl ChainedMessage for Attributes {
    unsafe fn split<R>(self, use_both: impl FnOnce(Self, Self) -> R) -> R {
        // SAFETY: a struct that has a message is whole, since that is its last field.
        let (attributes, handle) = unsafe {
            if message_type(self) != Some(NVTX_MESSAGE_TYPE_REGISTERED) {
                return use_both(self, self);
            }
            (self.read(), (*self).message.registered.addr())
        };
        let pair = handles::STRINGS.get(handle);
        let [for_them, for_us] = [pair.theirs, pair.ours].map(|handle| {
            let registered = std::ptr::with_exposed_provenance_mut(handle);
            let size = size_of_val(&attributes) as u16;
            nvtxEventAttributes_t { size, message: nvtxMessageValue_t { registered }, ..attributes }
        });
        use_both(if pair.theirs == handle { self } else { &for_them }, &for_us)
    }
}

fn add_name(table: &Handles, pair: Pair) -> usize {
    table.add(pair).unwrap_or_else(|| {
        losses::CUT_NAMES.fetch_add(1, Relaxed);
        pair.theirs
    })
}

pub(super) fn add_range(theirs: u64, our_id: u64) -> u64 {
    let added = handles::RANGES.add(Pair { theirs: theirs as usize, ours: our_id as usize });
    added.map_or(theirs, |handle| handle as u64)
}

/// Returns the other tool's id.
pub(super) fn end_ours(id: u64) -> u64 {
    let pair = handles::RANGES.remove(id as usize);
    ours::end(pair.ours as u64);
    pair.theirs as u64
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn mark<const ID: u32, M: ChainedMessage>(message: M) {
    let both = |for_them, for_us| {
        forward!(CORE(for_them => M));
        // SAFETY: this function's conditions.
        unsafe { ours::mark(for_us) }
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn push<const ID: u32, M: ChainedMessage>(message: M) -> c_int {
    let both = |for_them, for_us| {
        forward!(CORE(for_them => M) -> c_int);
        // SAFETY: this function's conditions.
        unsafe { ours::push(for_us) }
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn pop<const ID: u32>() -> c_int {
    let depth = ours::domain_pop(0);
    forward!(CORE() -> c_int);
    depth
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn start<const ID: u32, M: ChainedMessage>(message: M) -> u64 {
    let both = |for_them, for_us| {
        // SAFETY: this function's conditions.
        add_range(forward!(CORE(for_them => M) -> u64), unsafe { ours::start(for_us) })
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn end<const ID: u32>(id: u64) {
    let id = end_ours(id);
    forward!(CORE(id => u64));
}

/// # Safety `name` must meet the conditions of [`Message::read_name`]. The arguments must be valid
/// for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn name_thread<const ID: u32, M: Message>(os_id: u32, name: M) {
    forward!(CORE(os_id => u32, name => M));
    // SAFETY: this function's conditions.
    unsafe { ours::name_thread(os_id, name) }
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn domain_mark<const ID: u32>(domain: usize, message: Attributes) {
    let domain = handles::DOMAINS.get(domain);
    let both = |for_them, for_us| {
        forward!(DOMAINS(domain.theirs => usize, for_them => Attributes));
        // SAFETY: this function's conditions.
        unsafe { ours::domain_mark(domain.ours, for_us) }
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn domain_push<const ID: u32>(domain: usize, message: Attributes) -> c_int {
    let domain = handles::DOMAINS.get(domain);
    let both = |for_them, for_us| {
        forward!(DOMAINS(domain.theirs => usize, for_them => Attributes) -> c_int);
        // SAFETY: this function's conditions.
        unsafe { ours::domain_push(domain.ours, for_us) }
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn domain_pop<const ID: u32>(domain: usize) -> c_int {
    let domain = handles::DOMAINS.get(domain);
    let depth = ours::domain_pop(domain.ours);
    forward!(DOMAINS(domain.theirs => usize) -> c_int);
    depth
}

/// # Safety `message` must meet the conditions of [`Message::read_name`]. The arguments must be
/// valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn domain_start<const ID: u32>(domain: usize, message: Attributes) -> u64 {
    let domain = handles::DOMAINS.get(domain);
    let both = |for_them, for_us| {
        let id = forward!(DOMAINS(domain.theirs => usize, for_them => Attributes) -> u64);
        // SAFETY: this function's conditions.
        add_range(id, unsafe { ours::domain_start(domain.ours, for_us) })
    };
    // SAFETY: this function's conditions.
    unsafe { message.split(both) }
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn domain_end<const ID: u32>(domain: usize, id: u64) {
    let (id, domain) = (end_ours(id), handles::DOMAINS.get(domain));
    forward!(DOMAINS(domain.theirs => usize, id => u64));
}

/// # Safety `text` must meet the conditions of [`Message::read_name`]. The arguments must be valid
/// for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn register_string<const ID: u32, M: Message>(
    domain: usize,
    text: M,
) -> usize {
    let domain = handles::DOMAINS.get(domain);
    let theirs = forward!(DOMAINS(domain.theirs => usize, text => M) -> usize);
    // SAFETY: this function's conditions.
    let ours = unsafe { ours::register_string(domain.ours, text) };
    add_name(&handles::STRINGS, Pair { theirs, ours })
}

/// # Safety `name` must meet the conditions of [`Message::read_name`]. The arguments must be valid
/// for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn create_domain<const ID: u32, M: Message>(name: M) -> usize {
    let theirs = forward!(DOMAINS(name => M) -> usize);
    // SAFETY: this function's conditions.
    add_name(&handles::DOMAINS, Pair { theirs, ours: unsafe { ours::create_domain(name) } })
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn destroy_domain<const ID: u32>(domain: usize) {
    let domain = handles::DOMAINS.destroy(domain);
    forward!(DOMAINS(domain.theirs => usize));
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn name_category<const ID: u32>(domain: usize, id: u32, name: *const c_void) {
    let domain = handles::DOMAINS.get(domain);
    forward!(DOMAINS(domain.theirs => usize, id => u32, name => *const c_void));
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
pub unsafe extern "C" fn create_resource<const ID: u32>(
    domain: usize,
    what: *const c_void,
) -> usize {
    let domain = handles::DOMAINS.get(domain);
    forward!(DOMAINS(domain.theirs => usize, what => *const c_void) -> usize)
}
