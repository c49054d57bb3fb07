//! Merges an export's tables into the events that live capture would have given.

use super::calls::CudaCalls;
use super::export::Export;
use super::operations::{OperationKind, Operations};
use super::process::{Identify, Imported, Processes};
use super::ranges::Ranges;
use super::session::Session;
use super::table::{Pass, ReportTime, Unsorted};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use std::path::Path;
use std::rc::Rc;

/// The GPU's times are only mapped onto the host's, so an operation can seem to start before its
/// launch. It waits this long, and longer still if no call with so high an id has been seen.
const USUAL_SKEW: ReportTime = 1_000_000;
const MAX_SKEW: ReportTime = 1_000_000_000;
const STEPS_PER_TIDY: u32 = 1 << 14;

/// Reads a whole export into a collector for each process.
pub struct ExportReader<'a> {
    pub session: &'a Session,
    pub identify: Identify<'a>,
    /// Whether any process splits kernels by their launch configuration.
    pub with_configs: bool,
    /// Where timelines are written.
    pub scratch: &'a Path,
}

impl ExportReader<'_> {
    pub fn run(&self, export: &mut Export) -> Result<Vec<Imported>> {
        match self.pass(export, false) {
            Err(error) if error.is::<Unsorted>() => self.pass(export, true),
            outcome => outcome,
        }
    }

    fn pass(&self, export: &mut Export, should_sort: bool) -> Result<Vec<Imported>> {
        // It is drawn only on a terminal.
        let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
        let pass = Pass { export, should_sort, bar: &bar };
        let (mut ranges, mut calls) = (Ranges::open(&pass)?, CudaCalls::open(&pass)?);
        let mut operations = Operations::open(&pass, self.with_configs)?;
        let mut processes = Processes::new(self.session, self.identify, self.scratch);
        let no_name: Rc<str> = "".into();

        for step in (0..STEPS_PER_TIDY).cycle() {
            let host = ranges.next_time().into_iter().chain(calls.next_time()).min();
            let gpu = operations.peek();
            if step == 0 {
                processes.tidy(gpu.map_or(ReportTime::MIN, |next| next.0));
            }
            let is_gpu_due = gpu.is_some_and(|(start, record)| {
                let waited = host.map_or(ReportTime::MAX, |now| now.saturating_sub(*start));
                waited > MAX_SKEW
                    || (waited > USUAL_SKEW
                        && record.correlation.0
                            <= processes.get(record.process, *start).correlation)
            });
            if is_gpu_due && let Some((start, record, is_last)) = operations.next()? {
                let name = match record.what {
                    OperationKind::Kernel { name, .. } => export.string(name)?,
                    _ => no_name.clone(),
                };
                processes.get(record.process, start).operation(start, record, &name, is_last);
            } else if host.is_none() {
                break;
            } else if ranges.next_time() == host {
                ranges.step(export, &mut processes)?;
            } else {
                calls.step(export, &mut operations, &mut processes)?;
            }
        }
        Ok(processes.finish())
    }
}
