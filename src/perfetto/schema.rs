//! The few messages of Perfetto's trace format that we write, with its field numbers.

use prost::Message;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
pub const EXPLICIT_ORDER: i32 = 3;

/// Perfetto's `TrackEvent.Type`.
#[derive(Clone, Copy)]
pub enum EventType {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// Perfetto's `Trace`. Two of these in a row are one with both packets, so a file can be written a
/// packet at a time.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = "1")]
    pub packet: Option<Packet>,
}

/// Perfetto's `TracePacket`.
#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    #[prost(message, optional, boxed, tag = "60")]
    pub track: Option<Box<TrackDescriptor>>,
}

/// A slice's beginning or end, an instant, or a counter's value.
#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    pub categories: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub event_type: i32,
    #[prost(uint64, tag = "10")]
    pub name: u64,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(double, optional, tag = "44")]
    pub counter_value: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub flows: Vec<u64>,
}

/// Perfetto's `DebugAnnotation`.
#[derive(Message)]
pub struct Annotation {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, optional, tag = "3")]
    pub number: Option<u64>,
    #[prost(uint64, optional, tag = "17")]
    pub text: Option<u64>,
}

/// Texts that later packets refer to by number.
#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Interned>,
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<Interned>,
    #[prost(message, repeated, tag = "3")]
    pub annotation_names: Vec<Interned>,
    #[prost(message, repeated, tag = "29")]
    pub annotation_texts: Vec<Interned>,
}

/// One such text.
#[derive(Message)]
pub struct Interned {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}

/// A track's name and its place among the others.
#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
    #[prost(int32, tag = "11")]
    pub child_order: i32,
    #[prost(int32, tag = "12")]
    pub rank: i32,
}

/// Its presence makes a track one of values.
#[derive(Message)]
pub struct CounterDescriptor {}

/// What makes a track a process's.
#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "6")]
    pub name: String,
}

/// What makes a track a thread's.
#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}
