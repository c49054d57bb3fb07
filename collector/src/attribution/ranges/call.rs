//! One run of a range, for the figures that are per call.
//!
//! A call lives as long as its range is open or one of its launches may still get an operation.
//! Reference counts track exactly that, so a call adds its sample to its row when it is dropped.

use super::start::RangeStart;
use crate::attribution::busy::Busy;
use crate::attribution::timeline_writer::{TimelineProjection, TimelineRange};
use crate::attribution::tree::Path;
use crate::base::limits;
use crate::base::stats::{Merge, total};
use crate::base::time::Interval;
use crate::profile::{CallKey, SlowCall, Style, Totals};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;

/// When a kernel ran, and the part of that which [`super::overlap`] has charged to it.
#[derive(Clone, Copy)]
pub struct KernelTime {
    pub raw: Interval,
    pub charged: Interval,
}

/// What a call has run so far.
#[derive(Default)]
struct CallTotals {
    /// The intervals of its kernels.
    devices: SmallVec<[(u32, Busy); 1]>,
    gpu_ns: u64,
    /// Ascending.
    kernels: SmallVec<[CallKey; 2]>,
    /// These two include copies and memsets.
    operations: u64,
    projection: Option<Interval>,
    /// Only for the timeline.
    on_timeline: Option<Box<TimelineProjection>>,
    /// When and where it began, and its host time once that is known.
    call: SlowCall,
    /// A kernel of this call is missing from `gpu_ns`.
    is_partial: bool,
    /// That is by design, so none of its GPU figures stands for the call.
    is_unsampled: bool,
    /// The time that replaying its kernels took, which is no part of its host time.
    held_ns: u64,
    /// It has added a node to a graph, or changed one.
    is_building: bool,
}

impl CallTotals {
    fn add_operation(&mut self, device: u32, time: Interval) {
        if let Some(on_timeline) = &mut self.on_timeline {
            on_timeline.add(device, time);
        }
        self.operations += 1;
        self.projection = Some(self.projection.map_or(time, |hull| hull.hull(time)));
    }

    /// Returns false as [`Busy::add`] does.
    fn add_kernel(&mut self, kernel: CallKey, device: u32, ran: KernelTime, floor: u64) -> bool {
        let KernelTime { raw, charged: time } = ran;
        self.add_operation(device, raw);
        self.gpu_ns.merge(&time.length());
        if let Err(index) = self.kernels.binary_search(&kernel)
            && self.kernels.len() < limits::NAMES_IN_ROW
        {
            self.kernels.insert(index, kernel);
        }
        match self.devices.iter_mut().find(|entry| entry.0 == device) {
            Some((_, busy)) => busy.add(time, floor),
            None => {
                self.devices.push((device, Busy::new(time)));
                true
            }
        }
    }

    /// Adds this call's samples to its row.
    fn record(&mut self, totals: &mut Totals) {
        totals
            .slowest
            .add(SlowCall { gpu_ns: (!self.is_partial).then_some(self.gpu_ns), ..self.call });
        if self.is_unsampled {
            return;
        }
        let calls = &mut totals.calls;
        if !self.is_partial {
            calls.gpu.add(self.gpu_ns);
        }
        calls.span.add(total(self.devices.iter().map(|(_, busy)| busy.hull.length())));
        calls.busy_ns.merge(&total(self.devices.iter_mut().map(|(_, busy)| busy.length())));
        if let Some(hull) = self.projection {
            calls.projection.span.add(hull.length());
            calls.projection.host_ns += self.call.host_ns.unwrap_or(0);
            calls.projection.operations += self.operations;
        }
        let counts = &mut totals.calls_with_kernel;
        for kernel in &self.kernels {
            if counts.len() < limits::NAMES_IN_ROW || counts.contains_key(kernel) {
                *counts.entry(*kernel).or_default() += 1;
            }
        }
    }
}

/// One run of a range, from its opening until its last operation has come.
pub struct RangeCall {
    /// The row where the range opened.
    pub opened_in: Path,
    /// Orders the openings of all ranges.
    pub serial: u64,
    pub style: Style,
    pub payload: Option<f64>,
    /// `None` outside the recorded time, where a call only labels the graph nodes captured in it.
    figures: Option<RefCell<CallTotals>>,
}

impl RangeCall {
    pub fn new(
        opened_in: Path,
        style: Style,
        start: RangeStart,
        timeline: Option<Rc<TimelineRange>>,
    ) -> Rc<Self> {
        let figures = start.as_call().map(|call| {
            RefCell::new(CallTotals {
                call,
                on_timeline: timeline.map(TimelineProjection::new),
                ..CallTotals::default()
            })
        });
        Rc::new(Self { opened_in, serial: start.serial, style, payload: start.payload, figures })
    }

    fn with_figures<R>(&self, change: impl FnOnce(&mut CallTotals) -> R) -> Option<R> {
        self.figures.as_ref().map(|figures| change(&mut figures.borrow_mut()))
    }

    pub fn mark_partial(&self) {
        self.with_figures(|figures| figures.is_partial = true);
    }

    pub fn mark_unsampled(&self) {
        self.with_figures(|figures| (figures.is_partial, figures.is_unsampled) = (true, true));
    }

    pub fn held_ns(&self) -> u64 {
        self.with_figures(|figures| figures.held_ns).unwrap_or(0)
    }

    pub fn set_host_ns(&self, host_ns: u64) {
        self.with_figures(|figures| figures.call.host_ns = Some(host_ns));
    }

    /// Adds the samples that this call would give if it ended now.
    pub fn preview(&self, totals: &mut Totals) {
        self.with_figures(|figures| figures.record(totals));
    }
}

impl Drop for RangeCall {
    fn drop(&mut self) {
        let has_only_built = |figures: &mut CallTotals| {
            figures.is_building && figures.operations == 0 && !figures.is_partial
        };
        if self.with_figures(has_only_built) == Some(true)
            && self.opened_in.set_aside_building_call()
        {
            self.with_figures(|figures| {
                self.opened_in.totals().slowest.add(SlowCall { gpu_ns: Some(0), ..figures.call })
            });
            return;
        }
        self.preview(&mut self.opened_in.totals());
        self.with_figures(|figures| {
            if let Some(on_timeline) = &figures.on_timeline {
                on_timeline.finish(&self.opened_in);
            }
        });
    }
}

/// The calls that enclose a launch, innermost first. Launches in one range share the list.
pub struct Frame {
    call: Rc<RangeCall>,
    outer: Option<Rc<Frame>>,
}

/// Where work goes: a row for its totals, and the calls that it is part of.
#[derive(Clone)]
pub struct RangeContext {
    pub path: Path,
    frame: Option<Rc<Frame>>,
    /// The launching thread took ranges from another one.
    pub is_inferred: bool,
}

impl RangeContext {
    /// A row, outside every call.
    pub fn bare(path: Path) -> Self {
        Self { path, frame: None, is_inferred: false }
    }

    /// One level further in.
    pub fn enter(&self, path: Path, call: Rc<RangeCall>) -> Self {
        let frame = Some(Rc::new(Frame { call, outer: self.frame.clone() }));
        Self { path, frame, is_inferred: self.is_inferred }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Rc<RangeCall>> {
        let frames = std::iter::successors(self.frame.as_deref(), |frame| frame.outer.as_deref());
        frames.map(|frame| &frame.call)
    }

    /// Returns how many of the calls' busy times may have become inexact.
    pub fn add_kernel(&self, kernel: CallKey, device: u32, time: KernelTime, floor: u64) -> u64 {
        let add = |call: &Rc<RangeCall>| {
            call.with_figures(|figures| figures.add_kernel(kernel, device, time, floor))
        };
        self.calls().filter(|call| add(call) == Some(false)).count() as u64
    }

    pub fn add_transfer(&self, device: u32, time: Interval) {
        for call in self.calls() {
            call.with_figures(|figures| figures.add_operation(device, time));
        }
    }

    pub fn hold(&self, ns: u64) {
        for call in self.calls() {
            call.with_figures(|figures| figures.held_ns.merge(&ns));
        }
    }

    pub fn mark_building(&self) {
        for call in self.calls() {
            call.with_figures(|figures| figures.is_building = true);
        }
    }

    pub fn mark_unsampled(&self) {
        for call in self.calls() {
            call.mark_unsampled();
        }
    }

    pub fn mark_partial(&self) {
        for call in self.calls() {
            call.mark_partial();
        }
    }
}
