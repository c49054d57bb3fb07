//! The tracks of one process, each made when it is first needed.
//!
//! ```text
//! process ─┬─ thread: push/pop ranges, marks and launches ─┬─ each other domain
//!          │                                               └─ start/end ranges
//!          ├─ GPU ─┬─ steps
//!          │       ├─ idle time
//!          │       ├─ ranges, a track for each depth
//!          │       ├─ each stream
//!          │       └─ each hardware reading
//!          └─ each of the host's readings, and each gauge
//! ```

use super::lanes::Lanes;
use super::schema::{
    CounterDescriptor, EXPLICIT_ORDER, ProcessDescriptor, ThreadDescriptor, TrackDescriptor,
};
use super::writer::{PacketWriter, Track};
use foldhash::HashMap;
use kerntally_collector::profile::Process;
use std::io::{self, Write};

/// Which group of tracks a slice goes in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shelf {
    StartEnd { thread: u32 },
    Steps { device: u32 },
    Idle { device: u32 },
    Ranges { device: u32, depth: u32 },
    Stream { device: u32, stream: u32 },
}

/// One process's tracks, each made at its first use.
pub struct Tracks<'a, W> {
    pub writer: &'a mut PacketWriter<W>,
    process: &'a Process,
    pid: u32,
    own: Track,
    threads: HashMap<u32, Track>,
    thread_names: HashMap<u32, String>,
    domains: HashMap<(u32, String), Track>,
    devices: HashMap<u32, Track>,
    shelves: HashMap<Shelf, Lanes>,
    counters: HashMap<(Option<u32>, String), Track>,
}

impl<'a, W: Write> Tracks<'a, W> {
    pub fn new(writer: &'a mut PacketWriter<W>, process: &'a Process) -> io::Result<Self> {
        let pid = writer.distinct_pid(process.pid);
        let rank = process.rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
        let name =
            format!("{rank}{}:{} {:.100}", process.host, process.pid, process.command.join(" "));
        let described = Some(ProcessDescriptor { pid, name });
        let own =
            writer.track(TrackDescriptor { process: described, ..TrackDescriptor::default() })?;
        let (threads, thread_names, domains, devices, shelves, counters) = Default::default();
        Ok(Self {
            writer,
            process,
            pid,
            own,
            threads,
            thread_names,
            domains,
            devices,
            shelves,
            counters,
        })
    }

    /// A program may name a thread that does not exist, so a name alone makes no track.
    pub fn name_thread(&mut self, tid: u32, name: &str) -> io::Result<()> {
        self.thread_names.insert(tid, name.into());
        if let Some(&track) = self.threads.get(&tid) {
            self.describe_thread(tid, track.0)?;
        }
        Ok(())
    }

    pub fn thread(&mut self, tid: u32) -> io::Result<Track> {
        self.threads.get(&tid).copied().map_or_else(|| self.describe_thread(tid, 0), Ok)
    }

    fn describe_thread(&mut self, tid: u32, uuid: u64) -> io::Result<Track> {
        let name = self.thread_names.remove(&tid).unwrap_or_default();
        let thread = Some(ThreadDescriptor { pid: self.pid, tid, name });
        let track =
            self.writer.track(TrackDescriptor { uuid, thread, ..TrackDescriptor::default() })?;
        Ok(*self.threads.entry(tid).or_insert(track))
    }

    /// Where a thread's push/pop ranges of one domain nest.
    pub fn stack(&mut self, thread: u32, domain: &str) -> io::Result<Track> {
        let parent = self.thread(thread)?;
        if domain.is_empty() {
            return Ok(parent);
        }
        let key = (thread, domain.to_owned());
        if let Some(&track) = self.domains.get(&key) {
            return Ok(track);
        }
        let (parent, name) = (parent.0, format!("domain {domain}"));
        let track =
            self.writer.track(TrackDescriptor { parent, name, ..TrackDescriptor::default() })?;
        Ok(*self.domains.entry(key).or_insert(track))
    }

    fn device(&mut self, id: u32) -> io::Result<Track> {
        if let Some(&track) = self.devices.get(&id) {
            return Ok(track);
        }
        let model = self.process.devices.iter().find(|device| device.id == id);
        let model = model.and_then(|device| device.name.as_ref()).map(|name| format!(" ({name})"));
        let track = self.writer.track(TrackDescriptor {
            parent: self.own.0,
            name: format!("GPU {id}{}", model.unwrap_or_default()),
            child_order: EXPLICIT_ORDER,
            ..TrackDescriptor::default()
        })?;
        Ok(*self.devices.entry(id).or_insert(track))
    }

    pub fn counter(&mut self, device: Option<u32>, name: String) -> io::Result<Track> {
        let key = (device, name);
        if let Some(&track) = self.counters.get(&key) {
            return Ok(track);
        }
        let track = TrackDescriptor {
            parent: device.map_or(Ok(self.own), |device| self.device(device))?.0,
            name: key.1.clone(),
            counter: Some(CounterDescriptor {}),
            rank: i32::MAX,
            ..TrackDescriptor::default()
        };
        let track = self.writer.track(track)?;
        Ok(*self.counters.entry(key).or_insert(track))
    }

    /// For slices that may overlap.
    pub fn lanes(&mut self, shelf: Shelf) -> io::Result<(&mut Lanes, &mut PacketWriter<W>)> {
        /// Ranks streams after the deepest range.
        const FIRST_STREAM: u32 = 1000;
        if !self.shelves.contains_key(&shelf) {
            let (parent, name, rank) = match shelf {
                Shelf::StartEnd { thread } => (self.thread(thread)?, "start/end ranges".into(), 0),
                Shelf::Steps { device } => (self.device(device)?, "steps".into(), 0),
                Shelf::Idle { device } => (self.device(device)?, "idle".into(), 1),
                Shelf::Ranges { device, depth } => (
                    self.device(device)?,
                    format!("ranges at depth {depth}"),
                    depth.saturating_add(2),
                ),
                Shelf::Stream { device, stream } => (
                    self.device(device)?,
                    format!("stream {stream}"),
                    stream.saturating_add(FIRST_STREAM),
                ),
            };
            self.shelves
                .insert(shelf, Lanes::new(parent, name, rank.try_into().unwrap_or(i32::MAX)));
        }
        let lanes = self.shelves.get_mut(&shelf).ok_or(io::ErrorKind::NotFound)?;
        Ok((lanes, self.writer))
    }
}
