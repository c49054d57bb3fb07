//! One run of a range, for the figures that are per call.
//!
//! A call lives as long as its range is open or one of its launches may still get an operation.
//! Reference counts track exactly that, so a call adds its sample to its row when it is dropped.

use super::busy::Busy;
use super::tree::Path;
use crate::event::Interval;
use crate::profile::Calls;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;

/// Kernel time and busy intervals, per device.
#[derive(Clone, Default)]
pub struct Load {
    devices: SmallVec<[(u32, Busy); 1]>,
    gpu_ns: u64,
    /// A kernel of this call is missing from `gpu_ns`.
    is_partial: bool,
}

impl Load {
    /// Returns false as [`Busy::add`] does.
    fn add(&mut self, device: u32, time: Interval, floor: u64) -> bool {
        self.gpu_ns += time.length();
        match self.devices.iter_mut().find(|entry| entry.0 == device) {
            Some((_, busy)) => busy.add(time, floor),
            None => {
                self.devices.push((device, Busy::new(time)));
                true
            }
        }
    }

    fn record(&mut self, calls: &mut Calls) {
        if !self.is_partial {
            calls.gpu.add(self.gpu_ns);
        }
        calls.span.add(self.devices.iter().map(|(_, busy)| busy.hull.length()).sum());
        calls.busy_ns += self.devices.iter_mut().map(|(_, busy)| busy.length()).sum::<u64>();
    }
}

pub struct Call {
    /// The row where the range opened.
    home: Path,
    load: RefCell<Load>,
}

impl Call {
    pub fn new(home: Path) -> Rc<Self> {
        Rc::new(Self { home, load: RefCell::default() })
    }

    pub fn mark_partial(&self) {
        self.load.borrow_mut().is_partial = true;
    }

    /// Adds the sample that this call would give if it ended now.
    pub fn preview(&self, calls: &mut Calls) {
        self.load.borrow_mut().record(calls);
    }

    /// Adds the sample of a call that has launched nothing.
    pub fn preview_idle(calls: &mut Calls) {
        Load::default().record(calls);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.load.get_mut().record(&mut self.home.totals().calls);
    }
}

/// The calls that enclose a launch, innermost first. Launches in one range share the list.
pub struct Frame {
    pub call: Rc<Call>,
    pub outer: Option<Rc<Frame>>,
}

/// Where work goes: a row for its totals, and the calls that it is part of.
#[derive(Clone)]
pub struct Place {
    pub path: Path,
    pub frame: Option<Rc<Frame>>,
}

impl Place {
    /// A row, outside every call.
    pub fn bare(path: Path) -> Self {
        Self { path, frame: None }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Rc<Call>> {
        let frames = std::iter::successors(self.frame.as_deref(), |frame| frame.outer.as_deref());
        frames.map(|frame| &frame.call)
    }

    /// Returns how many of the calls' busy times may have become inexact.
    pub fn add_kernel(&self, device: u32, time: Interval, floor: u64) -> u64 {
        let inexact = |call: &&Rc<Call>| !call.load.borrow_mut().add(device, time, floor);
        self.calls().filter(inexact).count() as u64
    }

    pub fn mark_partial(&self) {
        self.calls().for_each(|call| call.mark_partial());
    }
}
