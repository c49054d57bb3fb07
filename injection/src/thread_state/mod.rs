//! What the hooks keep for each of the program's threads.

mod call;
pub mod local;
mod lookup;
mod seat;
mod sent_names;

pub use call::Instantiation;
pub use lookup::{
    OwnShortcut, after_fork, is_launching, own_seat, seats, with, with_either_shortcut,
    with_shortcut,
};
pub use seat::{GateKind, Seat};

/// What assembly needs to find a seat.
#[cfg(target_arch = "x86_64")]
pub mod layout {
    pub use super::lookup::{FIRST, HASH_FACTOR, SHORTCUT_BITS, SHORTCUTS, Shortcut};
}

use crate::queue::producer::{EventProducer, IfFull};
use crate::queue::record::{LastingName, RecordHeader, RecordKind, encode_value};
use call::CallState;
use kerntally_collector::event::{DomainId, HELPER_PREFIX, Launch, StackAfterGap};
use serde::Serialize;
use std::ffi::{CStr, c_char};

/// One push/pop stack.
#[derive(Clone, Copy, Default)]
struct Depth {
    now: u32,
    /// Levels that were opened before a fork. They are the parent's calls, not this process's.
    inherited: u32,
    /// The least depth in the current gap, if the gap touched this stack.
    lowest: Option<u32>,
}

/// A stack for each domain. The default one is apart, to spare its hooks a pointer and a check.
#[derive(Default)]
struct Depths {
    default: Depth,
    others: Vec<Depth>,
}

impl Depths {
    #[inline(always)]
    fn of(&mut self, domain: u16) -> &mut Depth {
        let Some(index) = usize::from(domain).checked_sub(1) else { return &mut self.default };
        if index >= self.others.len() {
            self.add_domains(index);
        }
        &mut self.others[index]
    }

    #[cold]
    fn add_domains(&mut self, up_to: usize) {
        self.others.resize(up_to + 1, Depth::default());
    }

    /// In the order of their domains' ids.
    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Depth> {
        std::iter::once(&mut self.default).chain(&mut self.others)
    }
}

/// A function that makes a thread's producer, and starts profiling if that is the process's first.
pub type Connect = fn() -> EventProducer;

/// One thread's range depths, its way to the drain thread, and the CUDA call that it is in. What a
/// range needs comes first.
#[repr(C)]
pub struct ThreadState {
    depths: Depths,
    /// Made at the first record, and again after a fork.
    producer: Option<EventProducer>,
    /// The launch call that the thread is in.
    launch: Option<Launch>,
    pub call: CallState,
    connect: Connect,
}

#[cold]
fn begin_producing(slot: &mut Option<EventProducer>, connect: Connect) -> &mut EventProducer {
    let producer = slot.insert(connect());
    // SAFETY: a producer goes only with its thread's ring. After a fork it is leaked.
    unsafe { lookup::publish(producer.status()) };
    let mut name = [0u8; 17];
    // SAFETY: the kernel writes at most 16 bytes of name, and `gettid` takes nothing.
    let os_id = unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        libc::syscall(libc::SYS_gettid)
    };
    let mut header = RecordHeader::with_word(RecordKind::Began, os_id as u32);
    header.ticks = producer.stamp();
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    own_seat()
        .inspect(|seat| seat.set_helper(name.to_bytes().starts_with(HELPER_PREFIX.as_bytes())));
    producer.write_cold(header.encode(name.to_bytes()), IfFull::Overflow, Vec::new);
    producer
}

impl ThreadState {
    fn new(connect: Connect) -> Self {
        Self {
            producer: None,
            depths: Depths::default(),
            launch: None,
            call: CallState::default(),
            connect,
        }
    }

    fn close(mut self) {
        if self.producer.is_some() {
            self.write(RecordHeader::new(RecordKind::Exited), &[], IfFull::Overflow);
        }
    }

    /// In a forked child. The ring belongs to the parent's drain thread, so it is abandoned.
    fn leave_parent(&mut self) {
        std::mem::forget(self.producer.take());
        self.call.sent.forget();
        for depth in self.depths.iter_mut() {
            (depth.inherited, depth.lowest) = (depth.now, None);
        }
    }

    /// [`Self::push`] for the commonest case, a short name in the default domain. It calls nothing
    /// and cannot panic; whatever would need either, it declines. So it does at the level `except`.
    /// `is_first` says whether this thread has the first shortcut.
    ///
    /// # Safety
    ///
    /// `name` must be null or a C string.
    #[inline(always)]
    pub unsafe fn try_push_fast(
        &mut self,
        name: *const c_char,
        except: u32,
        is_first: bool,
    ) -> Option<u32> {
        let level = self.depths.default.now;
        if level >= i32::MAX as u32 || level == except || name.is_null() {
            return None;
        }
        // SAFETY: this function's conditions.
        unsafe { self.producer.as_mut()?.try_write_fast(RecordKind::Push, Some(name), is_first) }?;
        self.depths.default.now = level + 1;
        Some(level)
    }

    /// [`Self::pop`] in the same way.
    #[inline(always)]
    pub fn try_pop_fast(&mut self, except: u32, is_first: bool) -> Option<u32> {
        let Depth { now, inherited, .. } = self.depths.default;
        if now <= inherited || now - 1 == except {
            return None;
        }
        // SAFETY: there is no name.
        unsafe { self.producer.as_mut()?.try_write_fast(RecordKind::Pop, None, is_first) }?;
        self.depths.default.now = now - 1;
        Some(now - 1)
    }

    /// So many pops and then some pushes in the same way, in a domain that is not the default.
    #[inline(always)]
    pub fn try_move_fast(&mut self, domain: u16, pops: u32, names: &[LastingName]) -> Option<()> {
        let depth = self.depths.others.get_mut(usize::from(domain).wrapping_sub(1))?;
        let kept = depth.now.checked_sub(pops).filter(|&kept| kept >= depth.inherited)?;
        let level = i32::try_from(kept as usize + names.len()).ok()?;
        self.producer.as_mut()?.try_write_move(domain, pops, names)?;
        depth.now = level.cast_unsigned();
        Some(())
    }

    #[inline(always)]
    fn producer(&mut self) -> &mut EventProducer {
        Self::connected(&mut self.producer, self.connect)
    }

    #[inline(always)]
    fn connected(producer: &mut Option<EventProducer>, connect: Connect) -> &mut EventProducer {
        match producer {
            Some(producer) => producer,
            None => begin_producing(producer, connect),
        }
    }

    pub fn ticks(&mut self) -> u64 {
        self.producer().stamp()
    }

    /// Returns false if the record was dropped.
    #[inline(always)]
    pub fn write(&mut self, mut header: RecordHeader, body: &[u8], if_full: IfFull) -> bool {
        header.ticks = self.producer().stamp();
        self.write_stamped(header, body, if_full)
    }

    /// Writes a record whose body is `value`.
    pub fn write_value(
        &mut self,
        kind: RecordKind,
        value: &impl Serialize,
        if_full: IfFull,
    ) -> bool {
        self.write(RecordHeader::new(kind), encode_value(value, &mut [0; _]), if_full)
    }

    #[inline(always)]
    fn write_stamped(&mut self, header: RecordHeader, body: &[u8], if_full: IfFull) -> bool {
        let (producer, depths) =
            (Self::connected(&mut self.producer, self.connect), &mut self.depths);
        producer.try_write(header.encode(body))
            || producer.write_cold(header.encode(body), if_full, || end_gap(depths))
    }

    /// Returns the new range's depth, counted from 0.
    #[inline(always)]
    pub fn push(&mut self, header: RecordHeader, name: &[u8]) -> u32 {
        let was_written = self.write(header, name, IfFull::Drop);
        let depth = self.depths.of(header.domain);
        let level = depth.now;
        if !was_written {
            depth.lowest.get_or_insert(level);
        }
        depth.now = level.saturating_add(1).min(i32::MAX as u32);
        level
    }

    /// Returns the depth of the range that ended, if there was one.
    #[inline(always)]
    pub fn pop(&mut self, domain: u16) -> Option<u32> {
        let depth = self.depths.of(domain);
        let level = depth.now.checked_sub(1);
        if let Some(level) = level.filter(|&level| level < depth.inherited) {
            (depth.now, depth.inherited) = (level, level);
            return Some(level);
        }
        let was_written = self.write(
            RecordHeader { domain, ..RecordHeader::new(RecordKind::Pop) },
            &[],
            IfFull::Drop,
        );
        let (depth, level) = (self.depths.of(domain), level?);
        depth.now = level;
        if !was_written {
            depth.lowest = Some(depth.lowest.map_or(level, |lowest| lowest.min(level)));
        }
        Some(level)
    }

    #[inline]
    pub fn enter_launch(&mut self, launch: Launch) {
        self.launch = Some(launch);
        let (mut header, body) = RecordHeader::shaped_launch(launch);
        let producer = self.producer();
        header.ticks = producer.stamp();
        // Before the record, so that the drain thread never sees the launch without the flag.
        producer.set_in_launch(header.ticks);
        self.write_stamped(header, &body, IfFull::Drop);
    }

    /// For a launch that has succeeded while CUPTI is detached.
    #[inline]
    pub fn write_detached_launch(&mut self, began: u64, launch: Launch) {
        let (header, body) = RecordHeader::shaped_launch(launch);
        let (kind, ticks) = (RecordKind::DetachedLaunch, self.producer().stamp_at(began));
        self.write_stamped(RecordHeader { kind, ticks, ..header }, &body, IfFull::Drop);
    }

    /// The same as [`Self::try_push_fast`] is.
    #[inline(always)]
    pub fn try_write_detached_launch_fast(&mut self, began: u64, launch: Launch) -> Option<()> {
        let (producer, (header, body)) =
            (self.producer.as_mut()?, RecordHeader::shaped_launch(launch));
        let (kind, ticks) = (RecordKind::DetachedLaunch, producer.stamp_at(began));
        producer.try_write(RecordHeader { kind, ticks, ..header }.encode(&body)).then_some(())
    }

    /// The same, for a record that only says something of the thread's next one.
    #[inline(always)]
    pub fn try_write_untimed_fast(&mut self, kind: RecordKind, body: &[u8]) -> Option<()> {
        self.producer.as_mut()?.try_write_untimed(kind, body)
    }

    /// [`Self::enter_launch`] as [`Self::try_push_fast`] is.
    #[inline(always)]
    pub fn try_enter_launch_fast(&mut self, launch: Launch) -> Option<()> {
        let producer = self.producer.as_mut()?;
        match RecordHeader::launch(launch) {
            (header, None) => producer.try_write_launch_fast(header, &[])?,
            (header, Some(function)) => producer.try_write_launch_fast(header, &function)?,
        }
        self.launch = Some(launch);
        Some(())
    }

    /// For a launch that has not failed.
    #[inline(always)]
    pub fn try_leave_launch_fast(&mut self) -> Option<()> {
        self.producer.as_mut()?.set_in_launch(0);
        self.launch = None;
        Some(())
    }

    #[inline]
    pub fn leave_launch(&mut self, has_failed: bool) {
        if let Some(launch) = self.launch {
            if has_failed {
                self.write(
                    RecordHeader::with_word(RecordKind::LaunchFailed, launch.correlation.0),
                    &[],
                    IfFull::Overflow,
                );
            }
            self.producer().set_in_launch(0);
            self.launch = None;
        }
    }

    pub fn current_launch(&self) -> Option<Launch> {
        self.launch
    }
}

fn end_gap(depths: &mut Depths) -> Vec<StackAfterGap> {
    let touched = (0..).zip(depths.iter_mut()).filter_map(|(domain, depth)| {
        Some(StackAfterGap {
            domain: DomainId(domain),
            lowest: depth.lowest.take()?.saturating_sub(depth.inherited),
            depth: depth.now - depth.inherited,
        })
    });
    touched.collect()
}
