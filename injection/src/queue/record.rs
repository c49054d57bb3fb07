//! What a hook writes into its ring.
//!
//! ```text
//! ticks:u64  length:u32 domain:u16 kind:u8 flags:u8  [wide:u64  word:u32 extra:u32]  body
//! ```
//!
//! The bracketed part is there only if it is not all zero, which the top bit of `kind` says. So a
//! pop takes 16 bytes, and a plain push 16 and its name.
//!
//! | Kind | `wide` | `word` | `extra` | `flags` | Body |
//! |---|---|---|---|---|---|
//! | `Push`, `Mark`, `Start` | payload, or name | range id | registered string, or recursion | see below | name |
//! | `Gauge` | value | | | see below | name |
//! | `End` | | range id | | | |
//! | `Launch` | stream | correlation id | context | kind of launch | instance handle or function, shape |
//! | `DetachedLaunch` | stream | | context | the same | the same |
//! | `Function` | function | | | | kernel's name |
//! | `Timing`, `Graph`, `Prefetch`, `Wait`, `Spent` | | | | | the value, by postcard |
//! | `DeviceCall` | | which call | | | kernel's name |
//! | `LaunchFailed` | | correlation id | | | |
//! | `Api` | ticks spent | | | | function name |
//! | `Profiler` | | 1 for start | | | |
//! | `Gap` | | | | | domain, lowest, depth: three `u32` per stack |
//! | `Line` | key | line number | length of the file | | file, function |
//! | `Functions` | key | | | | names, with a zero between two |
//! | `Source` | | | | | keys of the user's line, the library's and the functions |
//! | `Running` | | how many are inherited | | | range ids |
//! | `Began`, `Named` | | system thread id | | | name |

use super::strings;
use kerntally_collector::base::text::function_name;
use kerntally_collector::event::source::{Code, LineKey, Source};
use kerntally_collector::event::{
    Action, Annotation, Correlation, DeviceCall, DomainId, InstanceHandle, Launch, LaunchKind,
    Shape, StackAfterGap, StartId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::{CStr, c_char};

/// The name is the registered string `extra`.
pub const REGISTERED: u8 = 1;
/// The name was too long.
pub const CUT: u8 = 2;
/// `wide` holds an `f64`.
pub const PAYLOAD: u8 = 4;
/// The range follows a task or a generator.
pub const FOLLOWED: u8 = 8;
/// `wide` holds a [`LastingName`].
const LASTING: u8 = 16;

const IS_LONG: u8 = 0x80;
/// Stands for an absent stream.
const NONE: u64 = u64::MAX;

macro_rules! kinds {
    ($($kind:ident)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum RecordKind { $($kind),* }
        const KINDS: &[RecordKind] = &[$(RecordKind::$kind),*];
    };
}

kinds!(Push Pop Start End Mark Launch LaunchFailed Graph Api Profiler Gap Began Named Exited Function Timing Gauge Prefetch Wait DeviceCall DetachedLaunch Line Functions Source Running Spent);

/// A name that is never freed, so a record needs only its address. Copies are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LastingName(usize);

impl LastingName {
    pub fn new(text: &'static CStr) -> Self {
        Self(text.as_ptr().expose_provenance())
    }

    pub fn as_ptr(self) -> *const c_char {
        std::ptr::with_exposed_provenance(self.0)
    }

    fn bytes(self) -> &'static [u8] {
        // SAFETY: it is the address of a `&'static CStr`.
        unsafe { CStr::from_ptr(self.as_ptr()) }.to_bytes()
    }
}

/// The fixed part of a record in a ring.
#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub ticks: u64,
    pub kind: RecordKind,
    pub flags: u8,
    pub domain: u16,
    pub wide: u64,
    pub word: u32,
    pub extra: u32,
}

/// A record as it is written. It is made of whole words, so that it stays in registers: a header
/// that is built field by field and then copied stalls the processor for longer than all the rest.
#[derive(Clone, Copy)]
pub struct Encoded<'a> {
    /// The first is the ticks.
    pub words: [u64; 4],
    pub body: &'a [u8],
}

impl Encoded<'_> {
    /// How many of the words are written.
    #[inline(always)]
    pub fn word_count(&self) -> usize {
        if self.words[2] | self.words[3] != 0 { 4 } else { 2 }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        8 * self.word_count() + self.body.len()
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let head = self.words[..self.word_count()].iter().flat_map(|word| word.to_ne_bytes());
        head.chain(self.body.iter().copied()).collect()
    }
}

impl RecordHeader {
    #[inline(always)]
    pub fn new(kind: RecordKind) -> Self {
        Self { ticks: 0, kind, flags: 0, domain: 0, wide: 0, word: 0, extra: 0 }
    }

    pub fn with_word(kind: RecordKind, word: u32) -> Self {
        Self { word, ..Self::new(kind) }
    }

    #[inline(always)]
    pub fn lasting_push(name: LastingName) -> Self {
        Self { flags: LASTING, wide: name.0 as u64, ..Self::new(RecordKind::Push) }
    }

    #[inline(always)]
    pub fn encode(self, body: &[u8]) -> Encoded<'_> {
        let halves = u64::from(self.word) | u64::from(self.extra) << 32;
        let kind = self.kind as u8 | if self.wide | halves != 0 { IS_LONG } else { 0 };
        let fields = body.len() as u64
            | u64::from(self.domain) << 32
            | u64::from(kind) << 48
            | u64::from(self.flags) << 56;
        Encoded { words: [self.ticks, fields, self.wide, halves], body }
    }

    /// Takes the first record off `bytes`.
    #[inline(always)]
    pub fn parse<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let [ticks, fields] = take_words(bytes)?;
        let kind = (fields >> 48) as u8;
        let [wide, halves] = if kind & IS_LONG != 0 { take_words(bytes)? } else { [0; 2] };
        let header = Self {
            ticks,
            kind: KINDS[usize::from(kind & !IS_LONG)],
            flags: (fields >> 56) as u8,
            domain: (fields >> 32) as u16,
            wide,
            word: halves as u32,
            extra: (halves >> 32) as u32,
        };
        Some((header, bytes.split_off(..fields as u32 as usize)?))
    }

    /// Hands `act` what this record says. `ns_per_tick` converts the durations in it.
    #[inline(always)]
    pub fn decode(self, body: &[u8], ns_per_tick: f64, mut act: impl FnMut(Action)) {
        let domain = DomainId(self.domain);
        let annotation = || {
            let (name, recursion) = match self.flags & (REGISTERED | LASTING) {
                0 => (body, self.extra as u16),
                LASTING => (LastingName(self.wide as usize).bytes(), 0),
                _ => (strings::registered(self.extra), 0),
            };
            let payload = (self.flags & PAYLOAD != 0).then(|| f64::from_bits(self.wide));
            let is_followed = self.flags & FOLLOWED != 0;
            Annotation { recursion, is_followed, ..Annotation::new(domain, name, payload) }
        };
        let start = StartId(self.word.into());
        let (gap, running): (_, Vec<_>);
        let action = match self.kind {
            RecordKind::Push => Action::Push(annotation()),
            RecordKind::Pop => Action::Pop(domain),
            RecordKind::Start => Action::Start(start, annotation()),
            RecordKind::End => Action::End(start),
            RecordKind::Mark => Action::Mark(annotation()),
            RecordKind::Gauge => Action::Gauge { name: body, value: f64::from_bits(self.wide) },
            RecordKind::Launch => Action::Launch(self.decode_launch(body)),
            RecordKind::DetachedLaunch => Action::DetachedLaunch(self.decode_launch(body)),
            RecordKind::LaunchFailed => Action::LaunchFailed(Correlation(self.word)),
            RecordKind::Graph => Action::Graph(decode_value(body)),
            RecordKind::Prefetch => Action::Prefetch(decode_value(body)),
            RecordKind::Wait => Action::Waited(decode_value(body)),
            RecordKind::Spent => Action::Spent(decode_value(body)),
            RecordKind::DeviceCall => {
                Action::CallsFromDevice { kernel: body, call: DeviceCall::ALL[self.word as usize] }
            }
            RecordKind::Api => Action::Api {
                name: function_name(std::str::from_utf8(body).unwrap_or_default()),
                duration_ns: (self.wide as f64 * ns_per_tick) as u64,
            },
            RecordKind::Profiler => Action::Profiler(self.word == 1),
            RecordKind::Gap => {
                gap = decode_gap(body);
                Action::Gap(&gap)
            }
            RecordKind::Began => Action::Began { os_id: self.word, name: body },
            RecordKind::Named => Action::Named { os_id: self.word, name: body },
            RecordKind::Exited => Action::Exited,
            RecordKind::Function => Action::Function { key: self.wide, name: body },
            RecordKind::Timing => Action::Timing(decode_value(body)),
            RecordKind::Line => {
                let (file, function) = body.split_at(self.extra as usize);
                Action::Code(Code::Line {
                    key: LineKey(self.wide),
                    file,
                    number: self.word,
                    function,
                })
            }
            RecordKind::Functions => Action::Code(Code::Functions { key: self.wide, names: body }),
            RecordKind::Source => {
                let [user, library, functions] = take_words(&mut { body }).unwrap_or_default();
                let source = Source { user: LineKey(user), library: LineKey(library) };
                Action::Code(Code::Launching { source, functions })
            }
            RecordKind::Running => {
                let ids = body.as_chunks().0.iter().map(|&id| u32::from_ne_bytes(id));
                running = ids.map(|id| StartId(id.into())).collect();
                let (inherited, held) = running.split_at(self.word as usize);
                Action::Running { inherited, held }
            }
        };
        act(action);
    }

    /// Without its shape. The body is to be left out where it is `None`.
    #[inline(always)]
    pub fn launch(launch: Launch) -> (Self, Option<[u8; 8]>) {
        let function = (launch.function != 0).then_some(launch.function.to_ne_bytes());
        let (flags, handle) = match launch.kind {
            LaunchKind::Kernel => (0, function),
            LaunchKind::Kernels => (1, function),
            LaunchKind::Transfer => (2, None),
            LaunchKind::Graph(handle) => (3, Some(handle.0.to_ne_bytes())),
        };
        let (wide, extra) = (launch.stream.unwrap_or(NONE), launch.context);
        (
            Self {
                flags,
                wide,
                extra,
                ..Self::with_word(RecordKind::Launch, launch.correlation.0)
            },
            handle,
        )
    }

    /// The same with its shape.
    #[inline(always)]
    pub fn shaped_launch(launch: Launch) -> (Self, [u8; 16]) {
        let (header, handle) = Self::launch(launch);
        let words = [handle.unwrap_or_default(), u64::from(launch.shape.0).to_ne_bytes()];
        (header, std::array::from_fn(|index| words.as_flattened()[index]))
    }

    fn decode_launch(self, mut body: &[u8]) -> Launch {
        let [handle] = take_words(&mut body).unwrap_or_default();
        let [shape] = take_words(&mut body).unwrap_or_default();
        let kind = match self.flags {
            0 => LaunchKind::Kernel,
            1 => LaunchKind::Kernels,
            2 => LaunchKind::Transfer,
            _ => LaunchKind::Graph(InstanceHandle(handle)),
        };
        Launch {
            correlation: Correlation(self.word),
            kind,
            context: self.extra,
            stream: present(self.wide),
            function: handle,
            shape: Shape(shape as u32),
        }
    }

    pub fn name_was_cut(&self) -> bool {
        self.flags & CUT != 0
            && !matches!(self.kind, RecordKind::Launch | RecordKind::DetachedLaunch)
    }
}

fn present(value: u64) -> Option<u64> {
    (value != NONE).then_some(value)
}

#[inline(always)]
fn take_words<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let (words, _) = bytes.split_off(..8 * N)?.as_chunks();
    Some(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
}

/// For the values of a few words that cold paths write.
pub fn encode_value<'a>(value: &impl Serialize, buffer: &'a mut [u8; 64]) -> &'a [u8] {
    postcard::to_slice(value, buffer).expect("it has at most five numbers")
}

fn decode_value<T: DeserializeOwned>(body: &[u8]) -> T {
    postcard::from_bytes(body).expect("this library wrote it")
}

pub fn encode_gap(stacks: &[StackAfterGap]) -> Vec<u8> {
    let words = stacks.iter().flat_map(|stack| [stack.domain.0.into(), stack.lowest, stack.depth]);
    words.flat_map(u32::to_ne_bytes).collect()
}

fn decode_gap(body: &[u8]) -> Vec<StackAfterGap> {
    let stack = |words: &[[u8; 4]; 3]| {
        let [domain, lowest, depth] = words.map(u32::from_ne_bytes);
        StackAfterGap { domain: DomainId(domain as u16), lowest, depth }
    };
    body.as_chunks().0.as_chunks().0.iter().map(stack).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_records_are_small() {
        assert_eq!(RecordHeader::new(RecordKind::Pop).encode(b"").size(), 16);
        assert_eq!(RecordHeader::new(RecordKind::Push).encode(b"name").size(), 20);
        assert_eq!(RecordHeader::with_word(RecordKind::Launch, 1).encode(b"").size(), 32);
    }
}
