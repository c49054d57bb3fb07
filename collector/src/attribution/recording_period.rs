//! The part of the run that is recorded: `--skip`, `--delay`, `--duration`, `--capture-range` and
//! pauses. Recording is on while all of them allow it.

use super::naming::is_called;
use crate::base::time::Nanos;
use crate::settings::Settings;

/// The conditions that turn recording on and off.
pub struct RecordingPeriod {
    /// The range to wait for, and how many more times it must end.
    skip: Option<(String, u64)>,
    /// The end of the delay, until it has passed.
    opens: Option<Nanos>,
    duration_ns: Option<u64>,
    /// Known once recording has begun.
    closes: Option<Nanos>,
    obeys_profiler_calls: bool,
    profiler_is_on: bool,
    is_paused: bool,
    has_opened: bool,
    is_over: bool,
}

impl RecordingPeriod {
    pub fn new(settings: &Settings, start: Nanos) -> Self {
        let mut window = Self {
            skip: settings.skip.clone().filter(|(_, count)| *count > 0),
            opens: (!settings.delay.is_zero())
                .then(|| Nanos(start.0 + settings.delay.as_nanos() as u64)),
            duration_ns: settings.duration.map(|duration| duration.as_nanos() as u64),
            closes: None,
            obeys_profiler_calls: settings.obeys_profiler_calls,
            profiler_is_on: !settings.obeys_profiler_calls,
            is_paused: settings.start_paused,
            has_opened: false,
            is_over: false,
        };
        window.changed(start);
        window
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.skip.is_none()
            && self.opens.is_none()
            && self.profiler_is_on
            && !self.is_paused
            && !self.is_over
    }

    fn changed(&mut self, at: Nanos) {
        if self.is_open() && !self.has_opened {
            self.has_opened = true;
            self.closes = self.duration_ns.map(|duration| Nanos(at.0 + duration));
        }
    }

    /// Returns the next moment up to `now` at which the time alone changed something.
    #[inline]
    pub fn advance(&mut self, now: Nanos) -> Option<Nanos> {
        if let Some(at) = self.opens.take_if(|at| *at <= now) {
            self.changed(at);
            return Some(at);
        }
        let at = self.closes.take_if(|at| *at <= now)?;
        self.is_over = true;
        Some(at)
    }

    #[inline]
    pub fn is_skipping(&self) -> bool {
        self.skip.is_some()
    }

    pub fn range_ended(&mut self, domain: &str, name: &str, at: Nanos) {
        let Some((wanted, left)) = &mut self.skip else { return };
        *left -= u64::from(is_called(wanted, domain, name));
        if *left == 0 {
            self.skip = None;
            self.changed(at);
        }
    }

    pub fn profiler_call(&mut self, is_start: bool, at: Nanos) {
        if self.obeys_profiler_calls {
            self.profiler_is_on = is_start;
            self.changed(at);
        }
    }

    pub fn pause(&mut self, is_paused: bool, at: Nanos) {
        self.is_paused = is_paused;
        self.changed(at);
    }

    pub fn end(&mut self) {
        (self.is_over, self.opens) = (true, self.opens.map(|_| Nanos(u64::MAX)));
    }

    /// Why recording never began, if it did not.
    pub fn warning(&self) -> Option<String> {
        let reason = match &self.skip {
            _ if self.has_opened => return None,
            Some((name, left)) => {
                format!("--skip was still waiting for {name:?} to end {left} more times")
            }
            None if self.is_paused => "it was paused throughout".into(),
            None if self.opens.is_some() => "--delay had not passed".into(),
            None => "--capture-range saw no cuProfilerStart in time".into(),
        };
        Some(format!("a process recorded nothing: {reason}"))
    }
}
