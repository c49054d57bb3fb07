//! A range that has not closed yet.

use super::call::{Call, Load};
use super::tree::Path;
use crate::event::{DomainId, Nanos};
use crate::profile::{Calls, Style, Totals};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct Opening {
    /// `None` outside the recorded time. Recording that starts later moves it there.
    pub at: Option<Nanos>,
    /// Orders the ranges of all threads, even within one nanosecond.
    pub serial: u64,
    pub payload: Option<f64>,
}

pub struct Open {
    pub opening: Opening,
    /// The stack that pops it, or `None` for a start/end range.
    pub stack: Option<DomainId>,
    /// The row where it opened, which keeps its call whatever closes around it.
    pub home: Path,
    /// Made at the first launch.
    pub call: Option<Rc<Call>>,
    /// For a start/end range, the older ones of its name that it hides, by serial.
    pub hidden: BTreeMap<u64, Open>,
}

impl Open {
    pub fn is_start_end(&self) -> bool {
        self.stack.is_none()
    }

    fn style(&self) -> Style {
        if self.is_start_end() { Style::StartEnd } else { Style::PushPop }
    }

    pub fn call(&mut self) -> &Rc<Call> {
        let (style, Opening { at, serial, .. }) = (self.style(), self.opening);
        self.call.get_or_insert_with(|| Call::new(self.home.clone(), serial, style, at.is_some()))
    }

    /// Counts the call. `end` is `None` when the moment was lost. Afterwards the range is outside
    /// the recorded time, in case it stays open.
    pub fn finish(&mut self, end: Option<Nanos>) {
        if self.count(&mut self.home.totals().calls, end) && self.call.is_none() {
            self.home.add_idle_calls(1);
        }
        (self.opening.at, self.call) = (None, None);
    }

    /// Starts a call of a range that opened outside the recorded time.
    pub fn resume(&mut self, at: Nanos) {
        (self.opening.at, self.call) = (Some(at), None);
    }

    fn count(&self, calls: &mut Calls, end: Option<Nanos>) -> bool {
        let Some(opened) = self.opening.at else { return false };
        calls.add(self.style(), opened);
        calls.payload.add(self.opening.payload);
        if let Some(host_ns) = end.map(|end| end.since(opened)) {
            calls.host.add(host_ns);
            self.call.iter().for_each(|call| call.set_host_ns(host_ns));
        }
        true
    }

    /// Adds the call that this range would make if it ended `at`.
    pub fn preview(&self, at: Nanos, totals: &mut Totals) {
        if self.count(&mut totals.calls, Some(at)) {
            match &self.call {
                Some(call) => call.preview(totals),
                None => Load::default().record(totals),
            }
        }
    }
}
