//! Turns an export's NVTX rows, one for each range, back into openings and closings.

use super::export::{self, Export, NVTX, ProcessId, integer, thread_of};
use super::process::Processes;
use super::table::{ExportTable, Pass, ReportTime};
use super::unended::Unended;
use anyhow::Result;
use kerntally_collector::base::limits::NAME_BYTES;
use kerntally_collector::base::text::cut_at_character;
use kerntally_collector::environment::python;
use kerntally_collector::event::{Action, Annotation, DomainId, StartId};
use rusqlite::Row;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// What an NVTX row is.
#[derive(Clone, Copy)]
enum Kind {
    PushPop,
    StartEnd,
    Mark,
    ThreadName,
    DomainName,
}

/// An NVTX row's name, as the export stores it.
enum Name {
    Text(Box<[u8]>),
    Registered(i64),
}

/// One row of the table of NVTX events.
struct RangeRow {
    kind: Kind,
    end: Option<ReportTime>,
    thread: i64,
    domain: i64,
    name: Name,
    payload: Option<f64>,
    recursion: u16,
}

impl RangeRow {
    const COLUMNS: &str = "end eventType globalTid domainId text textId uint64Value int64Value \
        doubleValue uint32Value int32Value floatValue category";

    fn read(row: &Row) -> Option<Self> {
        let kind = match integer(row, 2)? {
            34 => Kind::Mark,
            35 | 59 => Kind::PushPop,
            37 | 60 => Kind::StartEnd,
            39 => Kind::ThreadName,
            75 => Kind::DomainName,
            _ => return None,
        };
        let name = match export::bytes(row, 5) {
            Some(text) => Name::Text(text[..text.len().min(NAME_BYTES + 1)].into()),
            None => Name::Registered(integer(row, 6).unwrap_or(-1)),
        };
        let unsigned = integer(row, 7).map(|value| value.cast_unsigned() as f64);
        let payload = unsigned.or_else(|| (8..=12).find_map(|column| row.get(column).ok()?));
        let (thread, domain) = (integer(row, 3)?, integer(row, 4).unwrap_or(0));
        let recursion = python::recursion(integer(row, 13).unwrap_or(0) as u32);
        Some(Self { kind, end: integer(row, 1), thread, domain, name, payload, recursion })
    }
}

/// The end of a range that is still to be reported. Of ranges that end together, the one that
/// opened last comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Closing {
    at: Reverse<ReportTime>,
    serial: u64,
    thread: i64,
    /// The domain to pop, or `None` for a start/end range.
    stack: Option<u16>,
}

/// The export's NVTX events, in time order.
pub struct Ranges {
    /// Each is in order of time.
    tables: Vec<ExportTable<RangeRow>>,
    closings: BinaryHeap<Closing>,
    opened: u64,
}

impl Ranges {
    pub fn open(pass: &Pass) -> Result<Self> {
        let tables = match Unended::find(pass.export)? {
            None => vec![pass.table(NVTX, RangeRow::COLUMNS, RangeRow::read)?],
            Some(unended) => {
                let end = Some(unended.end);
                let with_end = move |row: &Row| Some(RangeRow { end, ..RangeRow::read(row)? });
                vec![
                    pass.part_of_table(NVTX, &unended.rows, RangeRow::COLUMNS, with_end)?,
                    pass.part_of_table(NVTX, &unended.others(), RangeRow::COLUMNS, RangeRow::read)?,
                ]
            }
        };
        Ok(Self { tables, closings: BinaryHeap::new(), opened: 0 })
    }

    fn next_closing(&self) -> Option<ReportTime> {
        self.closings.peek().map(|closing| closing.at.0)
    }

    pub fn next_time(&self) -> Option<ReportTime> {
        self.next_closing()
            .into_iter()
            .chain(self.tables.iter().filter_map(ExportTable::next_time))
            .min()
    }

    fn next_row(&mut self) -> Result<Option<(ReportTime, RangeRow)>> {
        let unfinished = self.tables.iter_mut().filter(|table| table.next_time().is_some());
        unfinished.min_by_key(|table| table.next_time()).map_or(Ok(None), ExportTable::next)
    }

    pub fn step(&mut self, export: &mut Export, processes: &mut Processes) -> Result<()> {
        if self.next_closing() == self.next_time()
            && let Some(Closing { at, serial, thread, stack }) = self.closings.pop()
        {
            let action = stack.map_or(Action::End(StartId(serial)), |id| Action::Pop(DomainId(id)));
            processes.get(ProcessId::of(thread), at.0).act(at.0, thread, action);
        } else if let Some((at, record)) = self.next_row()? {
            let registered;
            let name = match &record.name {
                Name::Text(text) => text,
                Name::Registered(id) => {
                    registered = export.string(*id)?;
                    registered.as_bytes()
                }
            };
            self.begin(at, &record, name, processes);
        }
        Ok(())
    }

    fn begin(
        &mut self,
        at: ReportTime,
        record: &RangeRow,
        whole_name: &[u8],
        processes: &mut Processes,
    ) {
        let RangeRow { kind, thread, payload, recursion, .. } = *record;
        let process = processes.get(ProcessId::of(thread), at);
        let name = cut_at_character(whole_name, NAME_BYTES);
        process.cut_names += u64::from(name.len() < whole_name.len());
        let own_name = matches!(kind, Kind::DomainName).then_some(name);
        let domain = process.domain(record.domain, own_name);
        let annotation = Annotation { recursion, ..Annotation::new(domain, name, payload) };

        self.opened += 1;
        let (action, stack) = match kind {
            Kind::PushPop => (Action::Push(annotation), Some(domain.0)),
            Kind::StartEnd => (Action::Start(StartId(self.opened), annotation), None),
            Kind::Mark => return process.act(at, thread, Action::Mark(annotation)),
            Kind::ThreadName => {
                return process.act(at, thread, Action::Named { os_id: thread_of(thread), name });
            }
            Kind::DomainName => return,
        };
        process.act(at, thread, action);
        let closing = |end: ReportTime| Closing {
            at: Reverse(end.max(at)),
            serial: self.opened,
            thread,
            stack,
        };
        self.closings.extend(record.end.map(closing));
    }
}
