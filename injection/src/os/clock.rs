//! Raw ticks for the hooks, turned into time on the drain thread.
//!
//! Each drain reads both clocks, and ticks between two readings are interpolated. So there is no
//! calibration to wait for at start, and none to drift.

use kerntally_collector::base::time::Nanos;
use nix::time::ClockId;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

#[unsafe(link_section = ".data.hot")]
static HAS_COUNTER: AtomicBool = AtomicBool::new(false);

/// The process's clock: cheap ticks for the hooks, and the way from those to nanoseconds.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    origin_unix_ns: u64,
}

/// One moment in ticks and in nanoseconds.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub ticks: u64,
    pub time: Nanos,
}

impl Clock {
    pub fn new() -> Self {
        // An interruption between the two readings would look like a change of the wall clock.
        let tries = [(); 3].map(|()| {
            let (origin, unix_ns) = (Instant::now(), wall_ns());
            (origin.elapsed(), origin, unix_ns)
        });
        let (_, origin, origin_unix_ns) = tries.into_iter().fold(tries[0], Ord::min);
        HAS_COUNTER.fetch_or(counter::is_steady(), Relaxed);
        Self { origin, origin_unix_ns }
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        counter().unwrap_or_else(|| self.ticks_without_counter())
    }

    #[cold]
    #[inline(never)]
    fn ticks_without_counter(&self) -> u64 {
        self.now().0
    }

    /// The wall clock at start plus the monotonic time since, so it never steps.
    pub fn now(&self) -> Nanos {
        Nanos(self.origin_unix_ns + self.origin.elapsed().as_nanos() as u64)
    }

    /// How far the wall clock has been set ahead since the start, or `None` if the thread was
    /// interrupted while it looked.
    pub fn wall_offset_ns(&self) -> Option<i64> {
        let (before, wall, after) = (self.now(), wall_ns(), self.now());
        (after.since(before) < 10_000).then(|| wall.wrapping_sub(before.0).cast_signed())
    }

    /// Both clocks at one moment. Of a few tries, it keeps the one that was least interrupted.
    pub fn read(&self) -> ClockReading {
        let tries = [(); 3].map(|()| {
            let (before, time, after) = (self.ticks(), self.now(), self.ticks());
            let width = after.saturating_sub(before);
            (width, ClockReading { ticks: before + width / 2, time })
        });
        let [first, ..] = tries;
        tries.into_iter().min_by_key(|(width, _)| *width).unwrap_or(first).1
    }
}

/// The ticks, where they can be had without a call and a [`Clock`] has been made.
#[inline(always)]
pub fn counter() -> Option<u64> {
    if HAS_COUNTER.load(Relaxed) { Some(counter::read()) } else { None }
}

pub fn wall_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// Also returns the CPU time that `work` took on this thread.
pub fn with_cpu_time<R>(work: impl FnOnce() -> R) -> (R, Duration) {
    let now = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
    let (before, result) = (now(), work());
    (result, now().saturating_sub(before))
}

/// Converts ticks that fall between two readings.
pub struct TickConverter {
    from: ClockReading,
    to: Nanos,
    pub ns_per_tick: f64,
}

impl TickConverter {
    pub fn new(from: ClockReading, to: ClockReading) -> Self {
        let ticks = to.ticks.saturating_sub(from.ticks).max(1);
        Self { from, to: to.time, ns_per_tick: to.time.since(from.time) as f64 / ticks as f64 }
    }

    /// Earlier ticks, from a thread that was interrupted inside a hook, get the first reading's
    /// time. Time therefore never runs backwards, which settling relies on.
    #[inline]
    pub fn time(&self, ticks: u64) -> Nanos {
        let elapsed = ticks.saturating_sub(self.from.ticks) as i64 as f64 * self.ns_per_tick;
        Nanos(self.from.time.0 + elapsed as i64 as u64).min(self.to)
    }
}

#[cfg(target_arch = "x86_64")]
mod counter {
    /// The kernel lists the TSC only while it runs at one rate and agrees across processors.
    pub fn is_steady() -> bool {
        let path = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
        let sources = std::fs::read_to_string(path).unwrap_or_default();
        sources.split_whitespace().any(|source| source == "tsc")
    }

    #[inline(always)]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
}

#[cfg(target_arch = "aarch64")]
mod counter {
    pub fn is_steady() -> bool {
        true
    }

    #[inline(always)]
    pub fn read() -> u64 {
        let ticks: u64;
        // SAFETY: Linux lets programs read the virtual counter, and that touches no memory. The
        // barrier keeps the read from moving ahead of what the thread did before.
        unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
        // The counter can be slower than the hooks, which each take a tick of their own.
        ticks << 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_interpolated_and_kept_between_the_readings() {
        let from = ClockReading { ticks: 1000, time: Nanos(50) };
        let converter = TickConverter::new(from, ClockReading { ticks: 1300, time: Nanos(150) });
        assert_eq!([900, 1150, 1400].map(|ticks| converter.time(ticks).0), [50, 100, 150]);
    }
}
