//! Spares a gap the recording of launches that only repeat earlier ones.
//!
//! A *unit* is a call of a program's recurring range, or a pass through a model. In a gap, the
//! launches of its thread and of helpers are added to a checksum. Once a name's checksums are all
//! known, its next unit is a *repeat*, which records nothing else. The collector counts that by a
//! recorded unit with the same checksum.

use crate::os::wait::wait_until;
use crate::process;
use crate::queue::host_queues::HostQueues;
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::thread_state::{self, Seat, ThreadState};
use foldhash::HashMap;
use kerntally_collector::budget::{MIN_LAUNCHES_IN_UNIT, Units};
use kerntally_collector::event::{Timing, Unit};
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// So many calls of a name in a row must have had a known checksum.
const STREAK: u32 = 4;
/// Of each so many units that could be repeats, the first few are recorded. That keeps paces and
/// host times fresh.
const CYCLE: u32 = 251;
const RECORDED_IN_CYCLE: u32 = 4;
/// Past this many names or checksums, all are forgotten.
const MAX_KNOWN: usize = 4096;
/// How long a request from outside lets a unit go on.
const PATIENCE: Duration = Duration::from_millis(200);
const NO_LEVEL: u32 = u32::MAX;
/// The factor fits in an instruction, which keeps the assembly short.
pub const CHECKSUM_FACTOR: u32 = 0x61c8_8647;
pub const CHECKSUM_ROTATION: u32 = 26;

/// All that a launch or a range reads.
#[repr(align(64))]
pub struct Shared {
    is_open: AtomicBool,
    is_repeat: AtomicBool,
    /// The address of the seat of the last unit's thread.
    owner: AtomicUsize,
    /// Helpers that launch at once may lose each other's additions to these. Their checksums then
    /// differ each time, so their units are all recorded.
    launches: AtomicU64,
    checksum: AtomicU64,
    checksum_before: AtomicU64,
    /// The repeat is a pass, which only counts its transfers.
    counts_transfers: AtomicBool,
    /// Of all such repeats, so that one which ends during a transfer leaves that to the next.
    transfers: AtomicU64,
    transfers_told: AtomicU64,
    /// The depth of the ranges that are units.
    level: AtomicU32,
    are_passes_units: AtomicBool,
    may_repeat: AtomicBool,
}

#[cfg(target_arch = "x86_64")]
impl Shared {
    pub const IS_REPEAT_AT: usize = std::mem::offset_of!(Self, is_repeat);
    pub const OWNER_AT: usize = std::mem::offset_of!(Self, owner);
    pub const LAUNCHES_AT: usize = std::mem::offset_of!(Self, launches);
    pub const CHECKSUM_AT: usize = std::mem::offset_of!(Self, checksum);
    pub const CHECKSUM_BEFORE_AT: usize = std::mem::offset_of!(Self, checksum_before);
}

#[unsafe(link_section = ".data.hot")]
pub static SHARED: Shared = Shared {
    is_open: AtomicBool::new(false),
    is_repeat: AtomicBool::new(false),
    owner: AtomicUsize::new(0),
    launches: AtomicU64::new(0),
    checksum: AtomicU64::new(0),
    checksum_before: AtomicU64::new(0),
    counts_transfers: AtomicBool::new(false),
    transfers: AtomicU64::new(0),
    transfers_told: AtomicU64::new(0),
    level: AtomicU32::new(NO_LEVEL),
    are_passes_units: AtomicBool::new(false),
    may_repeat: AtomicBool::new(false),
};

/// It is only tried, for a few microseconds. A fork may leave it locked, and the child then has no
/// units.
static HISTORY: Mutex<Option<History>> = Mutex::new(None);

/// The unit that is open, and what the earlier ones have shown.
#[derive(Default)]
struct History {
    open: Option<Open>,
    /// By the hash of a name.
    streaks: HashMap<u64, u32>,
    /// By checksum, what the unit's thread launched last, which the next launch's shape needs.
    last_forms: HashMap<u64, u64>,
    turn: u32,
}

/// A unit that has not ended.
struct Open {
    name: u64,
    is_repeat: bool,
    began: Instant,
}

/// What a unit is to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    Recorded,
    Repeat,
    /// A repeat, if its name has proved steady.
    Either,
}

fn with_history<R>(body: impl FnOnce(&mut History) -> Option<R>) -> Option<R> {
    let attempt = |_| HISTORY.try_lock().inspect_err(|_| std::hint::spin_loop()).ok();
    body((0..100).find_map(attempt)?.get_or_insert_default())
}

#[inline(always)]
pub fn level() -> u32 {
    SHARED.level.load(Relaxed)
}

#[inline(always)]
fn is_owner(seat: &Seat) -> bool {
    SHARED.owner.load(Relaxed) == std::ptr::from_ref(seat).addr()
}

/// Whether a launch from that seat needs [`add_launch`].
#[inline(always)]
pub fn is_in_unit(seat: &Seat) -> bool {
    SHARED.is_open.load(Relaxed) & (is_owner(seat) | seat.is_helper())
}

/// Whether it needs nothing else.
#[inline(always)]
pub fn is_in_repeat(seat: &Seat) -> bool {
    is_repeating() & (is_owner(seat) | seat.is_helper())
}

#[inline(always)]
pub fn is_repeating() -> bool {
    SHARED.is_repeat.load(Relaxed)
}

/// After one of the `unloads`, a handle may be another kernel's. `entry/driver/express.rs` makes the
/// same checksum in assembly, so the two must change together.
#[inline(always)]
pub fn add_launch(kernel: usize, dimensions: [u32; 7], unloads: u32) {
    let add = |sum: u32, dimension| sum.wrapping_add(dimension).wrapping_mul(CHECKSUM_FACTOR);
    let rest = dimensions.into_iter().fold(0, add).wrapping_add(unloads);
    let before = SHARED.checksum.load(Relaxed);
    let mixed =
        (before ^ kernel as u64 ^ u64::from(rest) << 32).wrapping_mul(CHECKSUM_FACTOR.into());
    SHARED.launches.store(SHARED.launches.load(Relaxed).wrapping_add(1), Relaxed);
    SHARED.checksum_before.store(before, Relaxed);
    SHARED.checksum.store(mixed.rotate_left(CHECKSUM_ROTATION), Relaxed);
}

/// Whether a transfer from that seat needs nothing but [`add_transfer`].
#[inline(always)]
pub fn counts_transfers(seat: &Seat) -> bool {
    is_in_repeat(seat) & SHARED.counts_transfers.load(Relaxed)
}

#[inline(always)]
pub fn add_transfer() {
    SHARED.transfers.store(SHARED.transfers.load(Relaxed).wrapping_add(1), Relaxed);
}

/// Those that the collector has not been told of.
fn take_transfers() -> u64 {
    let total = SHARED.transfers.load(Relaxed);
    total.saturating_sub(SHARED.transfers_told.fetch_max(total, Relaxed))
}

/// For a launch that was added and has then failed.
#[cold]
#[inline(never)]
pub fn take_back_launch() {
    let _ = SHARED.launches.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    SHARED.checksum.store(SHARED.checksum_before.load(Relaxed), Relaxed);
}

/// For a range that has just opened at [`level`]. `id` is that of its name, if that is registered.
#[cold]
pub fn begin_range(state: &mut ThreadState, name: &[u8], id: u32) {
    let without_digits = name.iter().filter(|byte| !byte.is_ascii_digit());
    let hasher = foldhash::fast::FixedState::default();
    let name = without_digits.fold(id.into(), |hash: u64, byte| hasher.hash_one((hash, byte)));
    begin(state, name, Wish::Either, false);
}

/// For a pass whose ranges have just opened. Returns whether it is a repeat, if it is a unit.
pub fn begin_pass(state: &mut ThreadState, name: u64, wish: Wish) -> Option<bool> {
    SHARED.are_passes_units.load(Relaxed).then(|| begin(state, name, wish, true))?
}

fn begin(state: &mut ThreadState, name: u64, wish: Wish, is_pass: bool) -> Option<bool> {
    let seat = thread_state::own_seat()?;
    with_history(|history| {
        // A switch may have come in between.
        let is_unit =
            if is_pass { SHARED.are_passes_units.load(SeqCst) } else { level() != NO_LEVEL };
        (is_unit && history.open.is_none()).then_some(())?;
        let is_repeat = wish == Wish::Repeat || (wish == Wish::Either && history.is_steady(name));
        let begin = Timing::Unit(Unit::Begin { is_repeat, is_pass });
        state.write_value(RecordKind::Timing, &begin, IfFull::OverflowIfRoom).then_some(())?;
        history.open = Some(Open { name, is_repeat, began: Instant::now() });
        SHARED.owner.store(std::ptr::from_ref(seat).addr(), Relaxed);
        SHARED.launches.store(0, Relaxed);
        SHARED.checksum.store(name, Relaxed);
        let keeps_transfers = || process::current().is_some_and(|it| !it.settings.no_memory);
        SHARED.counts_transfers.store(is_repeat && is_pass && keeps_transfers(), Relaxed);
        SHARED.is_open.store(true, Relaxed);
        SHARED.is_repeat.store(is_repeat, Relaxed);
        Some(is_repeat)
    })
}

/// For a unit whose ranges have just closed. If the lock is taken, it is left stopped for [`cut`].
#[cold]
pub fn end(state: &mut ThreadState) -> Option<()> {
    thread_state::own_seat().filter(|seat| is_owner(seat))?;
    let (launches, checksum) = stop();
    with_history(|history| {
        let open = history.open.take()?;
        history.learn(&open, checksum, launches >= MIN_LAUNCHES_IN_UNIT, state);
        let end = Timing::Unit(Unit::End { launches, transfers: take_transfers(), checksum });
        state.write_value(RecordKind::Timing, &end, IfFull::Overflow).then_some(())
    })
}

/// From now on the open unit's launches are recorded like any others. Returns how many it has had,
/// and their checksum unless it had been stopped before.
pub fn stop() -> (u64, Option<u64>) {
    SHARED.is_repeat.store(false, Relaxed);
    let was_open = SHARED.is_open.swap(false, SeqCst);
    (SHARED.launches.load(Relaxed), was_open.then(|| SHARED.checksum.load(Relaxed)))
}

/// Ends the open unit from any thread, if it is at least that old. A repeat's count can then be off
/// by the one launch that a thread is just adding, since that takes no locked instruction.
pub fn cut(queues: &HostQueues, age: Duration) {
    with_history(|history| {
        let open = history.open.take_if(|open| open.began.elapsed() >= age)?;
        let end = Unit::End { launches: stop().0, transfers: take_transfers(), checksum: None };
        queues.emit_timing_event(Timing::Unit(end));
        history.streaks.remove(&open.name)
    });
}

/// For a thread of ours that needs the open repeat's launches in the totals. A pass that is cut
/// loses its modules, so this lets it end by itself if it can.
pub fn finish(queues: &HostQueues) {
    let asked = Instant::now();
    let is_old = |open: &Open| open.is_repeat && open.began < asked;
    let has_ended = || with_history(|it| Some(!it.open.as_ref().is_some_and(is_old))) == Some(true);
    if is_repeating() && !wait_until(PATIENCE, has_ended) {
        cut(queues, PATIENCE);
    }
}

/// Stops the open unit, and allows no other until the next [`steer`]. It takes no lock.
pub fn halt() {
    steer(Units::None, false);
    stop();
}

/// The same before a switch or the program's end, when the collector must hear of it at once.
pub fn suspend(queues: &HostQueues) {
    halt();
    cut(queues, Duration::ZERO);
    // A unit that was just beginning may have kept the lock, and then ends by itself.
    stop();
}

/// Says what the units are from now on, and whether they may be repeats.
pub fn steer(units: Units, may_repeat: bool) {
    let level = if let Units::Ranges { level } = units { level } else { NO_LEVEL };
    SHARED.level.store(level, Relaxed);
    SHARED.are_passes_units.store(units == Units::Passes, Relaxed);
    SHARED.may_repeat.store(may_repeat, SeqCst);
}

pub fn after_fork() {
    halt();
    take_transfers();
    with_history(|history| Some(std::mem::take(history)));
}

impl History {
    fn is_steady(&mut self, name: u64) -> bool {
        let could_be = SHARED.may_repeat.load(SeqCst)
            && self.streaks.get(&name).is_some_and(|&streak| streak >= STREAK);
        self.turn = (self.turn + u32::from(could_be)) % CYCLE;
        could_be && self.turn >= RECORDED_IN_CYCLE
    }

    /// A unit with no `checksum` was cut short.
    fn learn(
        &mut self,
        unit: &Open,
        checksum: Option<u64>,
        is_large: bool,
        state: &mut ThreadState,
    ) {
        if self.streaks.len().max(self.last_forms.len()) >= MAX_KNOWN {
            *self = Self::default();
        }
        let known = checksum.and_then(|checksum| self.last_forms.get(&checksum).copied());
        let streak = self.streaks.entry(unit.name).or_default();
        *streak = if known.is_some() && is_large { streak.saturating_add(1) } else { 0 };
        match (unit.is_repeat, known) {
            (true, Some(form)) => state.call.last_form = form,
            // The collector hears of it only later.
            (true, None) => self.streaks.clear(),
            (false, _) => self.last_forms.extend(checksum.map(|it| (it, state.call.last_form))),
        }
    }
}
