//! Finds the NVTX ranges that never ended, where Nsight Systems 2026.1 gives them wrong times.
//!
//! It writes those last, on the system's clock and not on the report's axis. A start/end range has
//! the right start, and the report's stop as its end. A pushed range has both times on that clock,
//! and all such ranges have one end: some process's last NVTX event, which may precede their start.

use super::export::{Export, NVTX};
use super::table::{ReportTime, RowFilter};
use anyhow::Result;

const PUSH_POP: i64 = 59;
const START_END: i64 = 60;

/// The rows of the ranges that never ended.
pub struct Unended {
    /// With their starts on the report's axis.
    pub rows: RowFilter,
    /// The report's end, where other versions end them.
    pub end: ReportTime,
}

impl Unended {
    /// `None` for an export whose times are all on one axis.
    pub fn find(export: &Export) -> Result<Option<Self>> {
        let zero = export.first::<ReportTime>("TARGET_INFO_SESSION_START_TIME", "systemClockNs")?;
        let start = export.first::<ReportTime>("ANALYSIS_DETAILS", "startTime")?;
        let stop = export.first::<ReportTime>("ANALYSIS_DETAILS", "stopTime")?;
        let (Some(zero), Some(start), Some(stop)) = (zero, start, stop) else { return Ok(None) };
        // A report of an older version has its start on another clock.
        if zero <= 0 || start < zero || stop < start || !export.has(NVTX) {
            return Ok(None);
        }
        let end = stop - zero;

        let is_pushed = if start > end {
            format!("start >= {start}")
        } else {
            // The run lasted longer than the machine had been up, so a time could be on either.
            let last = format!("SELECT end FROM {NVTX} WHERE eventType = {PUSH_POP}");
            let shared = export.number(&format!("{last} ORDER BY rowid DESC LIMIT 1"))?;
            match shared.filter(|&shared| shared >= start) {
                Some(shared) if shared > end || is_an_event(export, shared, zero)? => {
                    format!("start >= {start} AND end = {shared}")
                }
                _ => "FALSE".into(),
            }
        };
        let is_pushed = format!("eventType = {PUSH_POP} AND {is_pushed}");
        let rows = RowFilter {
            condition: format!("({is_pushed} OR eventType = {START_END} AND end = {stop}) IS TRUE"),
            start: format!("start - iif(eventType = {PUSH_POP}, {zero}, 0)"),
            is_sorted: false,
        };
        Ok(Some(Self { rows, end }))
    }

    /// All other rows.
    pub fn others(&self) -> RowFilter {
        RowFilter { condition: format!("NOT ({})", self.rows.condition), ..RowFilter::all() }
    }
}

/// Whether `time`, read on the system's clock, is to the nanosecond that of an NVTX event.
fn is_an_event(export: &Export, time: ReportTime, zero: ReportTime) -> Result<bool> {
    let on_axis = time - zero;
    let is_it = format!("{on_axis} IN (start, end) OR eventType = {PUSH_POP} AND start = {time}");
    Ok(export.number(&format!("SELECT 1 FROM {NVTX} WHERE {is_it} LIMIT 1"))?.is_some())
}
