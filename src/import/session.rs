//! What an export says about its machine, processes and threads.

use super::export::{CALLS, COPIES, Export, FIRST_MIGRATION, KERNELS, ProcessId, integer, text};
use super::table::ReportTime;
use anyhow::Result;
use foldhash::HashMap;
use kerntally_collector::base::stats::total;
use kerntally_collector::base::text::file_name_part;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::profile::{Counts, Device, NsysReport, Process, Tracing};
use std::path::Path;
use std::rc::Rc;

/// Words of Nsight Systems' diagnostics: for a process that it did not see end, and for lost
/// records.
const CUT_OFF: [&str; 2] = ["Not all NVTX events", "Not all CUDA events"];
const DROPPED: &str = "CUPTI events dropped:";
const LAUNCHED: &str = "Process was launched by the profiler";

pub fn is_cut_off(diagnostic: &str) -> bool {
    CUT_OFF.iter().any(|words| diagnostic.contains(words))
}

/// What an export says of the recording as a whole.
pub struct Session {
    pub report: NsysReport,
    pub end: Nanos,
    /// When Nsight Systems started the program, on the report's axis.
    pub launch: Option<ReportTime>,
    /// What an event's time counts from: the report's zero, or the epoch after `--ts-normalize`.
    origin: Nanos,
    pub host: Option<String>,
    pub has_cuda: bool,
    pub has_migrations: bool,
    pub thread_names: HashMap<i64, Rc<str>>,
    process_names: HashMap<ProcessId, String>,
    /// With the pid.
    devices: Vec<(u32, Device)>,
    losses: Vec<(ProcessId, String)>,
}

impl Session {
    /// `file` is what the user knows the report by.
    pub fn read(export: &mut Export, file: &Path) -> Result<Self> {
        let id = |row: &rusqlite::Row, column| integer(row, column).unwrap_or(0);
        let utc: Option<i64> = export.first("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")?;
        // Without a start, the events before the report's zero still need times after the epoch.
        let start = Nanos(utc.unwrap_or(0).max(1_000_000_000_000).cast_unsigned());
        let duration: Option<i64> = export.first("ANALYSIS_DETAILS", "duration")?;

        let threads = export.rows("ThreadNames", "globalTid nameId", |r| (id(r, 0), id(r, 1)))?;
        let named = |(thread, name)| Ok((thread, export.string(name)?));
        let thread_names = threads.into_iter().map(named).collect::<Result<_>>()?;

        let gpu = |row: &rusqlite::Row| (id(row, 0), (text(row, 1), text(row, 2)));
        let gpus: HashMap<_, _> =
            export.rows("TARGET_INFO_GPU", "id name uuid", gpu)?.into_iter().collect();
        let devices = export.rows("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId", |row| {
            let gpu = gpus.get(&id(row, 2));
            let name = gpu.map(|gpu| gpu.0.clone()).filter(|name| !name.is_empty());
            let uuid = gpu.filter(|gpu| !gpu.1.is_empty()).map(|gpu| format!("GPU-{}", gpu.1));
            (id(row, 0) as u32, Device { id: id(row, 1) as u32, name, uuid, ..Device::default() })
        })?;

        let of_process = |row: &rusqlite::Row| (ProcessId::of(id(row, 0)), text(row, 1));
        let mut losses = export.rows("DIAGNOSTIC_EVENT", "globalPid text", of_process)?;
        losses.retain(|(_, text)| text.contains(DROPPED) || is_cut_off(text));
        let launches = export.rows("DIAGNOSTIC_EVENT", "timestamp text", |row| {
            integer(row, 0).filter(|_| text(row, 1).starts_with(LAUNCHED))
        })?;
        let traced = export.values("META_DATA_CAPTURE", "CAPTURE_EVENT_TYPE")?;
        let first_time: Option<i64> = export.first("ANALYSIS_DETAILS", "startTime")?;
        let is_normalized = utc.zip(first_time).is_some_and(|(utc, first)| 0 < utc && utc <= first);
        let kinds = export.columns(COPIES, "copyKind");
        let migration =
            kinds.map(|kind| format!("SELECT 1 FROM {COPIES} WHERE {kind} >= {FIRST_MIGRATION}"));
        Ok(Self {
            has_migrations: migration
                .map(|query| export.number(&query))
                .transpose()?
                .flatten()
                .is_some(),
            report: NsysReport {
                file: std::path::absolute(file)?.display().to_string(),
                start_unix_ns: start,
            },
            end: Nanos(
                duration.map_or(u64::MAX, |duration| start.0.saturating_add_signed(duration)),
            ),
            launch: launches.into_iter().flatten().min(),
            origin: if is_normalized { Nanos(0) } else { start },
            host: export.values("TARGET_INFO_SYSTEM_ENV", "Hostname")?.into_iter().next(),
            has_cuda: export.has(CALLS)
                || export.has(KERNELS)
                || traced.iter().any(|kind| kind == "Cuda"),
            thread_names,
            process_names: export
                .rows("PROCESSES", "globalPid name", of_process)?
                .into_iter()
                .collect(),
            devices,
            losses,
        })
    }

    pub fn wall(&self, time: ReportTime) -> Nanos {
        Nanos(self.origin.0.saturating_add_signed(time))
    }

    /// Its id is the same each time, so a report that is imported twice counts once.
    pub fn describe(&self, id: ProcessId, first_event: ReportTime) -> Process {
        let (host, pid) = (self.host.clone().unwrap_or_else(|| "unknown".into()), id.pid());
        let devices = self.devices.iter().filter(|device| device.0 == pid);
        let losses = self.losses.iter().filter(|loss| loss.0 == id);
        let says = |(_, text): &(_, String)| {
            format!("Nsight Systems says: {}", text.trim_end_matches('.'))
        };
        let no_cuda = "the report has no CUDA trace, so ranges have host times only".to_owned();
        let dropped = |(_, text): &(_, String)| {
            let (_, rest) = text.split_once(DROPPED)?;
            rest.split('.').next()?.trim().parse().ok()
        };
        let dropped_records = total(losses.clone().filter_map(dropped));
        let start = self.wall(first_event);
        Process {
            id: format!("{:.100}-{pid}-{:012x}", file_name_part(&host), start.0 & 0xffff_ffff_ffff),
            host,
            pid,
            command: self.process_names.get(&id).cloned().into_iter().collect(),
            start,
            end: start,
            finished: !losses.clone().any(|(_, text)| is_cut_off(text)),
            counts: Counts { dropped_records, ..Counts::default() },
            tracing: if self.has_cuda { Tracing::Unused } else { Tracing::Unavailable },
            devices: devices.map(|device| device.1.clone()).collect(),
            warnings: losses.map(says).chain((!self.has_cuda).then_some(no_cuda)).collect(),
            nsys_report: Some(self.report.clone()),
            ..Process::default()
        }
    }
}
