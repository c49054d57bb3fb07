//! Turns a process's timeline into tracks and slices of a Perfetto trace, on the wall clock.

mod lanes;
mod schema;
mod tracks;
mod writer;

pub use writer::PacketWriter;

use foldhash::HashMap;
use kerntally_collector::base::kernel_names::{KernelName, readable};
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::hardware::{HardwareMetric, SamplerEvent};
use kerntally_collector::files::timeline::{
    OnDevice, StoredLaunch, StoredWork, TextId, TimelineEntry,
};
use kerntally_collector::profile::Process;
use schema::EventType;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::rc::Rc;
use tracks::{Shelf, Tracks};
use writer::{SliceLabel, Track, Value};

/// Short names, by mangled name. It starts with those of the profile, so that slices are named as
/// its rows are.
pub type KernelNames = HashMap<String, KernelName>;

/// A range whose end has not been read yet.
enum OpenSlice {
    /// Its slice has begun.
    OnStack(Track),
    /// Its slice waits for its end, which decides its lane.
    StartEnd { thread: u32, start: u64, name: Rc<str> },
}

/// Turns one process's timeline into packets.
pub struct Converter<'a, W> {
    tracks: Tracks<'a, W>,
    process: &'a Process,
    kernels: &'a mut KernelNames,
    texts: Vec<Rc<str>>,
    wall_offset: i64,
    /// The latest moment at which a range began or ended. Holding to it keeps a stack nested even
    /// if the clock is set back.
    now: u64,
    /// By serial.
    open: BTreeMap<u64, OpenSlice>,
    /// When each was last read.
    readings: HashMap<(Option<u32>, HardwareMetric), u64>,
}

/// Whether a file that begins so is a trace of ours. Each starts with the track of a process, which
/// is named by its host and pid.
pub fn is_trace(head: &[u8]) -> bool {
    use prost::Message;
    let packet =
        head.strip_prefix(b"\n").and_then(|it| schema::Packet::decode_length_delimited(it).ok());
    let track = packet.filter(|packet| packet.sequence == 1).and_then(|packet| packet.track);
    let process = track.filter(|track| track.uuid == 1).and_then(|track| track.process);
    process.is_some_and(|it| it.name.contains(&format!(":{} ", it.pid)))
}

fn interval(on: OnDevice) -> Interval {
    Interval { start: on.start, end: on.start.saturating_add(on.length) }
}

impl<'a, W: Write> Converter<'a, W> {
    pub fn new(
        writer: &'a mut PacketWriter<W>,
        process: &'a Process,
        kernels: &'a mut KernelNames,
    ) -> io::Result<Self> {
        let tracks = Tracks::new(writer, process)?;
        Ok(Self {
            tracks,
            process,
            kernels,
            texts: Vec::new(),
            wall_offset: 0,
            now: 0,
            open: BTreeMap::new(),
            readings: HashMap::default(),
        })
    }

    fn text(&self, id: TextId) -> Rc<str> {
        self.texts.get(id.0 as usize).cloned().unwrap_or_default()
    }

    fn wall(&self, at: Nanos) -> u64 {
        at.0.saturating_add_signed(self.wall_offset)
    }

    fn advance(&mut self, at: Option<Nanos>) -> u64 {
        self.now = self.now.max(at.map_or(0, |at| self.wall(at)));
        self.now
    }

    pub fn add(&mut self, entry: TimelineEntry) -> io::Result<()> {
        match entry {
            TimelineEntry::Text(text) => self.texts.push(text.into()),
            TimelineEntry::ForgetTexts => self.texts.clear(),
            TimelineEntry::WallOffset(offset) => self.wall_offset = offset,
            TimelineEntry::Thread { thread, name } => {
                self.tracks.name_thread(thread, &self.text(name))?
            }
            TimelineEntry::Begin { serial, thread, at, name, stack } => {
                let (start, name) = (self.advance(Some(at)), self.text(name));
                let open = match stack {
                    None => OpenSlice::StartEnd { thread, start, name },
                    Some(domain) => {
                        let track = self.tracks.stack(thread, &self.text(domain))?;
                        self.tracks.writer.event(
                            EventType::Begin,
                            track,
                            start,
                            &label("range", &name),
                        )?;
                        OpenSlice::OnStack(track)
                    }
                };
                self.open.insert(serial, open);
            }
            TimelineEntry::End { serial, at } => {
                self.advance(at);
                self.open.remove(&serial).map(|open| self.close(open)).transpose()?;
            }
            TimelineEntry::Mark { thread, at, name } => {
                self.instant(thread, at, &label("mark", &self.text(name)))?
            }
            TimelineEntry::Operation { work, path, stream, on, launch } => {
                self.operation(work, &self.text(path), stream, on, launch)?
            }
            TimelineEntry::Projection { name, depth, on } => {
                let name = self.text(name);
                let (lanes, writer) =
                    self.tracks.lanes(Shelf::Ranges { device: on.device, depth })?;
                lanes.slice(writer, interval(on), &label("projection", &name))?;
            }
            TimelineEntry::Idle { cause, path, on } => {
                let (cause, path) = (self.text(cause), self.text(path));
                let details = &[("range", Value::Text(&path))];
                let (lanes, writer) = self.tracks.lanes(Shelf::Idle { device: on.device })?;
                lanes.slice(
                    writer,
                    interval(on),
                    &SliceLabel { details, ..label("idle", &cause) },
                )?;
            }
            TimelineEntry::Step { series, number, on } => {
                if let Some(steps) = self.process.steps.as_ref().filter(|it| it.series == series) {
                    let name = if number > steps.warmup { "step" } else { "warm-up" };
                    let details = &[("number", Value::Number(number))];
                    let (lanes, writer) = self.tracks.lanes(Shelf::Steps { device: on.device })?;
                    lanes.slice(
                        writer,
                        interval(on),
                        &SliceLabel { details, ..label("step", name) },
                    )?;
                }
            }
            TimelineEntry::Hardware(SamplerEvent::Reading { device, metric, at, value }) => {
                // A reading is of the time before it, and a counter holds for the time after.
                let at = self.wall(at);
                let last = self.readings.insert((device, metric), at).unwrap_or(at);
                let track = self.tracks.counter(device, metric.column().0.into())?;
                let from = if metric == HardwareMetric::Energy { at } else { last.min(at) };
                self.tracks.writer.value(track, from, metric.scaled(value as f64))?
            }
            TimelineEntry::Hardware(SamplerEvent::Stopped) => self.readings.clear(),
            TimelineEntry::Hardware(_) => {}
            TimelineEntry::Gauge { at, name, value, .. } => {
                let track = self.tracks.counter(None, format!("gauge {}", self.text(name)))?;
                self.tracks.writer.value(track, self.wall(at), value)?
            }
        }
        Ok(())
    }

    fn close(&mut self, open: OpenSlice) -> io::Result<()> {
        match open {
            OpenSlice::OnStack(track) => self.tracks.writer.end(track, self.now),
            OpenSlice::StartEnd { thread, start, name } => {
                let (lanes, writer) = self.tracks.lanes(Shelf::StartEnd { thread })?;
                lanes.slice(writer, Interval { start, end: self.now }, &label("range", &name))
            }
        }
    }

    fn instant(&mut self, thread: u32, at: Nanos, label: &SliceLabel) -> io::Result<()> {
        let (track, at) = (self.tracks.thread(thread)?, self.wall(at));
        self.tracks.writer.event(EventType::Instant, track, at, label)
    }

    fn operation(
        &mut self,
        work: StoredWork,
        path: &str,
        stream: u32,
        on: OnDevice,
        launch: Option<StoredLaunch>,
    ) -> io::Result<()> {
        let flow = launch.map(|launch| {
            foldhash::quality::FixedState::default().hash_one((
                &self.process.id,
                launch.thread,
                launch.at.0,
            ))
        });
        if let Some(StoredLaunch { thread, at, is_first: true }) = launch {
            // An arrow follows time, and the GPU's is only mapped onto the host's.
            let at = at.min(Nanos(
                on.start.saturating_sub(1).saturating_add_signed(self.wall_offset.saturating_neg()),
            ));
            self.instant(thread, at, &SliceLabel { flow, ..label("launch", "launch") })?;
        }
        let transfer;
        let (category, name, detail) = match work {
            StoredWork::Kernel(id) => {
                let mangled = self.text(id);
                // A killed process's timeline can be ahead of its profile.
                if !self.kernels.contains_key(&*mangled) {
                    let names = [mangled.to_string()];
                    self.kernels.extend(names.clone().into_iter().zip(readable(&names)));
                }
                let name = &self.kernels[&*mangled];
                ("kernel", &name.short, ("full name", Value::Text(&name.full)))
            }
            StoredWork::Transfer(kind, bytes) => {
                transfer = kind.to_string();
                ("memory", &transfer, ("bytes", Value::Number(bytes)))
            }
        };
        let details = &[("range", Value::Text(path)), detail];
        let (lanes, writer) = self.tracks.lanes(Shelf::Stream { device: on.device, stream })?;
        lanes.slice(writer, interval(on), &SliceLabel { category, name, details, flow })
    }

    /// Ends the ranges that are still open. Only a process that ended by `exec` is known to have
    /// kept them open until its end; otherwise the timeline itself was cut.
    pub fn finish(mut self) -> io::Result<()> {
        let is_whole = self.process.finished && self.process.counts.unwritten_slices == 0;
        self.advance(is_whole.then_some(self.process.end));
        std::mem::take(&mut self.open).into_values().try_for_each(|open| self.close(open))
    }
}

fn label<'a>(category: &'static str, name: &'a str) -> SliceLabel<'a> {
    SliceLabel { category, name, ..SliceLabel::default() }
}
