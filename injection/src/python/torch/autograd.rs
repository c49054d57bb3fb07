//! Asks PyTorch's autograd what the calling thread is doing.
//!
//! Each thread numbers the nodes that it makes. A node keeps that number, and the thread's id.

use crate::python::interpreter::checked_word;
use serde::Deserialize;
use std::mem::transmute;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::{AtomicU32, AtomicU64};

const WORD: usize = size_of::<usize>();
/// Where a node's number is looked for.
const MAX_OFFSET: usize = 16 * WORD;
/// From the number to the thread's id, past the node's depth and a flag.
const TO_THREAD: usize = 3 * WORD;
/// The number of each node that adds up a parameter's gradient.
const ACCUMULATES: u64 = u64::MAX;

/// The addresses of `at::sequence_number::peek`, `at::RecordFunction::currentThreadId` and
/// `torch::autograd::get_current_node`.
#[derive(Deserialize)]
pub struct Functions {
    next_number: usize,
    thread_id: usize,
    current_node: usize,
}

/// How this PyTorch lays out a node.
struct NodeLayout {
    number: usize,
    /// It counts its own references, and is not in a `std::shared_ptr`.
    is_intrusive: bool,
}

#[unsafe(link_section = ".data.hot")]
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
#[unsafe(link_section = ".data.hot")]
static LAYOUT: OnceLock<NodeLayout> = OnceLock::new();

/// # Safety
///
/// They must be right, and stay loaded.
pub unsafe fn accept(functions: Functions) {
    FUNCTIONS.get_or_init(|| functions);
}

#[inline]
fn call(function: usize) -> u64 {
    // SAFETY: see `accept`. Both of the first two take nothing and return a number.
    unsafe { transmute::<*const (), extern "C" fn() -> u64>(with_exposed_provenance(function))() }
}

/// That of the next node that this thread will make.
#[inline]
pub fn next_number() -> u64 {
    FUNCTIONS.get().map_or(0, |functions| call(functions.next_number))
}

pub fn thread_id() -> u64 {
    FUNCTIONS.get().map_or(0, |functions| call(functions.thread_id))
}

/// Takes a reference to the running node. Only a `std::shared_ptr` has a second word, which points
/// to its counts.
#[inline]
fn take_reference(functions: &Functions) -> [usize; 2] {
    let mut words = [0; 2];
    let function = with_exposed_provenance::<()>(functions.current_node);
    // SAFETY: see `accept`. C++ returns a smart pointer through an address that its caller gives.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        transmute::<*const (), extern "C" fn(*mut [usize; 2])>(function)(&mut words);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("blr {}", in(reg) function, in("x8") &raw mut words, clobber_abi("C"));
    }
    words
}

impl NodeLayout {
    /// The count follows a pointer to virtual functions. Its low half counts strong references.
    fn count_of(&self, [node, counts]: [usize; 2]) -> usize {
        WORD + if self.is_intrusive { node } else { counts }
    }

    /// # Safety
    ///
    /// `reference` must be to the running node, which the engine has others to, and be of this
    /// layout.
    #[inline]
    unsafe fn release(&self, reference: [usize; 2]) {
        let count = with_exposed_provenance_mut::<u64>(self.count_of(reference));
        // SAFETY: this function's conditions.
        unsafe {
            match self.is_intrusive {
                true => _ = AtomicU64::from_ptr(count).fetch_sub(1, AcqRel),
                false => _ = AtomicU32::from_ptr(count.cast()).fetch_sub(1, AcqRel),
            }
        }
    }
}

/// Works out the layout from the running node, which Python has given that `number`. It is accepted
/// only if a new reference shows in the count, and `is_thread` knows the node's thread.
pub fn learn_layout(number: u64, is_thread: impl Fn(u64) -> bool) -> Option<()> {
    let functions = FUNCTIONS.get()?;
    let reference = Some(take_reference(functions)).filter(|it| it[0] != 0)?;
    let mut layout = NodeLayout { number: 0, is_intrusive: reference[1] == 0 };
    let count = || checked_word(layout.count_of(reference)).map(|word| word as u32);
    let before = count()?;
    if take_reference(functions) != reference || count()? != before + 1 {
        return None;
    }
    for _ in 0..2 {
        // SAFETY: that is the count, as has just been seen.
        unsafe { layout.release(reference) };
    }
    let field = |offset| checked_word(reference[0] + offset).map(|word| word as u64);
    layout.number = (0..MAX_OFFSET).step_by(WORD).find(|&offset| field(offset) == Some(number))?;
    is_thread(field(layout.number + TO_THREAD)?).then(|| _ = LAYOUT.set(layout))
}

/// The node of a backward pass that a thread is running.
#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    /// It runs straight after the last node that feeds it.
    Accumulates,
    Made {
        thread: u64,
        number: u64,
    },
}

#[inline]
pub fn running_node() -> Option<Node> {
    let (layout, functions) = (LAYOUT.get()?, FUNCTIONS.get()?);
    let reference = Some(take_reference(functions)).filter(|it| it[0] != 0)?;
    // SAFETY: the layout has been checked, and the node lives while it runs.
    let (number, thread) = unsafe {
        let field = |offset| with_exposed_provenance::<u64>(reference[0] + offset).read();
        layout.release(reference);
        (field(layout.number), field(layout.number + TO_THREAD))
    };
    Some(if number == ACCUMULATES { Node::Accumulates } else { Node::Made { thread, number } })
}
