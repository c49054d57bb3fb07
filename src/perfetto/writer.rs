//! Writes tracks and events as they come, storing each text once.

use super::schema::*;
use foldhash::{HashMap, HashSet};
use prost::Message;
use std::io::{self, Write};

/// Past this many bytes, texts are forgotten and stored again as they are needed.
const INTERNED_BYTES: usize = 32 << 20;

/// A track's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Track(pub u64);

/// The value of one of a slice's arguments.
pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
}

/// What a slice or an instant says.
#[derive(Default)]
pub struct SliceLabel<'a> {
    pub category: &'static str,
    pub name: &'a str,
    pub details: &'a [(&'static str, Value<'a>)],
    /// Perfetto draws arrows between the events that share one, in order of time.
    pub flow: Option<u64>,
}

/// The texts that have been interned so far.
#[derive(Default)]
struct Texts {
    /// Categories, event names, and the names and texts of details.
    tables: [HashMap<String, u64>; 4],
    bytes: usize,
}

impl Texts {
    fn id(&mut self, table: usize, text: &str, fresh: &mut Vec<Interned>) -> u64 {
        let table = &mut self.tables[table];
        table.get(text).copied().unwrap_or_else(|| {
            let id = table.len() as u64 + 1;
            table.insert(text.into(), id);
            self.bytes += text.len() + 64;
            fresh.push(Interned { id, text: text.into() });
            id
        })
    }
}

/// Writes a trace a packet at a time.
pub struct PacketWriter<W> {
    out: W,
    buffer: Vec<u8>,
    tracks: u64,
    pids: HashSet<u32>,
    /// `None` when the next packet must say that there are none.
    texts: Option<Texts>,
    pub slices: u64,
}

impl<W: Write> PacketWriter<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            buffer: Vec::new(),
            tracks: 0,
            pids: HashSet::default(),
            texts: None,
            slices: 0,
        }
    }

    fn write(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    /// `pid`, or one above Linux's if a process of another host has taken that.
    pub fn distinct_pid(&mut self, pid: u32) -> u32 {
        let others = (1 << 23) + self.pids.len() as u32..;
        [pid].into_iter().chain(others).find(|&pid| pid > 0 && self.pids.insert(pid)).unwrap_or(pid)
    }

    /// A descriptor that has its `uuid` already describes that track anew.
    pub fn track(&mut self, mut descriptor: TrackDescriptor) -> io::Result<Track> {
        if descriptor.uuid == 0 {
            self.tracks += 1;
            descriptor.uuid = self.tracks;
        }
        let track = Track(descriptor.uuid);
        self.write(Packet { track: Some(Box::new(descriptor)), ..Packet::default() })?;
        Ok(track)
    }

    pub fn event(
        &mut self,
        kind: EventType,
        track: Track,
        at: u64,
        label: &SliceLabel,
    ) -> io::Result<()> {
        self.texts.take_if(|texts| texts.bytes > INTERNED_BYTES);
        let flags = if self.texts.is_none() { STATE_CLEARED | NEEDS_STATE } else { NEEDS_STATE };
        let (texts, mut fresh) = (self.texts.get_or_insert_default(), InternedData::default());
        let before = texts.bytes;
        let annotation = |(name, value): &(&str, Value)| {
            let name = texts.id(2, name, &mut fresh.annotation_names);
            match *value {
                Value::Number(number) => Annotation { name, number: Some(number), text: None },
                Value::Text(text) => {
                    let text = Some(texts.id(3, text, &mut fresh.annotation_texts));
                    Annotation { name, number: None, text }
                }
            }
        };
        let event = TrackEvent {
            annotations: label.details.iter().map(annotation).collect(),
            categories: vec![texts.id(0, label.category, &mut fresh.categories)],
            name: texts.id(1, label.name, &mut fresh.event_names),
            event_type: kind as i32,
            track: track.0,
            counter_value: None,
            flows: label.flow.into_iter().collect(),
        };
        let interned = (texts.bytes > before).then_some(fresh);
        self.slices += 1;
        self.write(Packet {
            timestamp: Some(at),
            event: Some(event),
            interned,
            flags,
            ..Packet::default()
        })
    }

    /// It holds until the track's next one.
    pub fn value(&mut self, track: Track, at: u64, value: f64) -> io::Result<()> {
        let event = TrackEvent {
            event_type: EventType::Counter as i32,
            track: track.0,
            counter_value: Some(value),
            ..TrackEvent::default()
        };
        self.write(Packet { timestamp: Some(at), event: Some(event), ..Packet::default() })
    }

    /// Ends the newest slice of the track.
    pub fn end(&mut self, track: Track, at: u64) -> io::Result<()> {
        let event = TrackEvent {
            event_type: EventType::End as i32,
            track: track.0,
            ..TrackEvent::default()
        };
        self.write(Packet { timestamp: Some(at), event: Some(event), ..Packet::default() })
    }
}
