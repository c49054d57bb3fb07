//! Keeps overlapping slices apart. Those of one Perfetto track must nest, so a stream has as many
//! tracks as it needs. They share a name, and the viewer stacks them as one.

use super::schema::{EventType, TrackDescriptor};
use super::writer::{PacketWriter, SliceLabel, Track};
use kerntally_collector::base::time::Interval;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Older slices of a lane count as one long one. A slice that comes later than that takes a new
/// lane.
const REMEMBERED: usize = 8192;

/// One track, and the time that its slices take.
struct Lane {
    track: Track,
    /// From each slice's start to its end.
    taken: BTreeMap<u64, u64>,
}

impl Lane {
    /// It may start where another ends, but not end where one starts: Perfetto takes events of one
    /// moment in the order of the file.
    fn has_room(&self, time: Interval) -> bool {
        self.taken.range(..=time.end).next_back().is_none_or(|(_, &end)| end <= time.start)
    }

    fn take(&mut self, time: Interval) {
        self.taken.insert(time.start, time.end);
        if self.taken.len() > REMEMBERED
            && let (Some((start, _)), Some((_, end))) =
                (self.taken.pop_first(), self.taken.pop_first())
        {
            self.taken.insert(start, end);
        }
    }
}

/// As many tracks of one name as overlapping slices need.
pub struct Lanes {
    parent: Track,
    name: String,
    rank: i32,
    lanes: Vec<Lane>,
}

impl Lanes {
    pub fn new(parent: Track, name: String, rank: i32) -> Self {
        Self { parent, name, rank, lanes: Vec::new() }
    }

    pub fn slice(
        &mut self,
        writer: &mut PacketWriter<impl Write>,
        time: Interval,
        label: &SliceLabel,
    ) -> io::Result<()> {
        let index =
            self.lanes.iter().position(|lane| lane.has_room(time)).unwrap_or(self.lanes.len());
        if index == self.lanes.len() {
            let (parent, name, rank) = (self.parent.0, self.name.clone(), self.rank);
            let track = writer.track(TrackDescriptor {
                parent,
                name,
                rank,
                ..TrackDescriptor::default()
            })?;
            self.lanes.push(Lane { track, taken: BTreeMap::new() });
        }
        let lane = &mut self.lanes[index];
        lane.take(time);
        writer.event(EventType::Begin, lane.track, time.start, label)?;
        writer.end(lane.track, time.end)
    }
}
