//! Reads back the hardware samples and gauges that our library kept while Nsight Systems ran.

use kerntally_collector::Collector;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::hardware::SamplerEvent;
use kerntally_collector::event::{Action, Event, ThreadId};
use kerntally_collector::files::profile_file::ReadError;
use kerntally_collector::files::timeline::TimelineEntry;
use kerntally_collector::files::timeline_file::Reader;
use std::collections::VecDeque;
use std::path::Path;

/// One stored hardware event or gauge.
enum Item {
    Hardware(SamplerEvent),
    Gauge { thread: u32, name: String, value: f64 },
}

/// A process's samples file, read in step with the export.
#[derive(Default)]
pub struct StoredSamples {
    reader: Option<Reader>,
    texts: Vec<String>,
    /// A report is on the wall clock.
    wall_offset_ns: i64,
    /// With the moment that each waits for.
    items: VecDeque<(Nanos, Item)>,
    /// The report covers the whole process, so what follows its last event belongs to it too.
    pub is_covered: bool,
    pub damage: Option<ReadError>,
}

impl StoredSamples {
    pub fn open(path: &Path, is_covered: bool) -> Self {
        match path.exists().then(|| Reader::open(path)).transpose() {
            Ok(reader) => Self { reader, is_covered, ..Self::default() },
            Err(error) => Self { damage: Some(error), ..Self::default() },
        }
    }

    #[inline]
    pub fn play_until(&mut self, until: Nanos, collector: &mut Collector) {
        while self.reader.is_some() {
            match self.items.front() {
                None => self.read_section(),
                Some((at, _)) if *at > until => return,
                Some(&(at, ref item)) => {
                    collector.handle(match *item {
                        Item::Hardware(signal) => Event::Hardware(signal),
                        Item::Gauge { thread, ref name, value } => {
                            let action = Action::Gauge { name: name.as_bytes(), value };
                            Event::Host { at, thread: ThreadId(thread), action }
                        }
                    });
                    self.items.pop_front();
                }
            }
        }
    }

    fn read_section(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        let entries = match reader.next_section() {
            Ok(Some((entries, _))) => entries,
            end => return (self.damage, self.reader) = (end.err(), None),
        };
        for entry in entries {
            let offset_ns = self.wall_offset_ns;
            let wall = |at: Nanos| Nanos(at.0.saturating_add_signed(offset_ns));
            match entry {
                TimelineEntry::Text(text) => self.texts.push(text.into()),
                TimelineEntry::ForgetTexts => self.texts.clear(),
                TimelineEntry::WallOffset(offset_ns) => self.wall_offset_ns = offset_ns,
                TimelineEntry::Hardware(mut signal) => {
                    let at = signal.moment().map(|at| {
                        *at = wall(*at);
                        *at
                    });
                    self.items.push_back((at.unwrap_or_default(), Item::Hardware(signal)));
                }
                TimelineEntry::Gauge { thread, at, name, value } => {
                    let name = self.texts.get(name.0 as usize).cloned().unwrap_or_default();
                    self.items.push_back((wall(at), Item::Gauge { thread, name, value }));
                }
                _ => {}
            }
        }
    }
}
