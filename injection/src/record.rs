//! What a hook writes into its ring: a [`Header`], then `length` bytes of body.
//!
//! | Kind | `word` | `extra` | `flags` | Body |
//! |---|---|---|---|---|
//! | `Push`, `Mark` | | registered string | `REGISTERED`, `CUT` | name |
//! | `Start` | range id | registered string | `REGISTERED`, `CUT` | name |
//! | `End` | range id | | | |
//! | `Launch` | correlation id | | index in [`LAUNCH_KINDS`] | |
//! | `LaunchFailed`, `Captured` | correlation id | | | |
//! | `Gap` | | | | domain, lowest, depth: three `u32` per stack |
//! | `Began`, `Named` | system thread id | | | name |

use crate::nvtx::strings;
use bytemuck::{Pod, Zeroable};
use kerntally_collector::event::{
    Action, Annotation, Correlation, DomainId, Launch, LaunchKind, StackAfterGap, StartId,
};

/// The name is the registered string `extra`.
pub const REGISTERED: u8 = 1;
/// The name was too long.
pub const CUT: u8 = 2;

const LAUNCH_KINDS: [LaunchKind; 3] = [LaunchKind::Kernel, LaunchKind::Kernels, LaunchKind::Graph];

macro_rules! kinds {
    ($($kind:ident)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Kind { $($kind),* }
        const KINDS: &[Kind] = &[$(Kind::$kind),*];
    };
}

kinds!(Push Pop Start End Mark Launch LaunchFailed Captured Gap Began Named Exited);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub ticks: u64,
    pub wide: u64,
    pub word: u32,
    pub extra: u32,
    pub length: u32,
    pub domain: u16,
    kind: u8,
    pub flags: u8,
}

pub const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 32);

impl Header {
    #[inline(always)]
    pub fn new(kind: Kind) -> Self {
        Self { kind: kind as u8, ..Self::default() }
    }

    pub fn with_word(kind: Kind, word: u32) -> Self {
        Self { word, ..Self::new(kind) }
    }

    pub fn launch(launch: Launch) -> Self {
        Self { flags: launch.kind as u8, ..Self::with_word(Kind::Launch, launch.correlation.0) }
    }

    /// The first record of `bytes`, unless only part of it is there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let header: Self = bytemuck::pod_read_unaligned(header);
        Some((header, rest.get(..header.length as usize)?))
    }

    /// Hands `act` what this record says.
    #[inline]
    pub fn decode(self, body: &[u8], mut act: impl FnMut(Action)) {
        let domain = DomainId(self.domain);
        let annotation = || {
            let name =
                if self.flags & REGISTERED != 0 { strings::registered(self.extra) } else { body };
            Annotation { domain, name: if name.is_empty() { b"(unnamed)" } else { name } }
        };
        let (correlation, start) = (Correlation(self.word), StartId(self.word.into()));
        let action = match KINDS[usize::from(self.kind)] {
            Kind::Push => Action::Push(annotation()),
            Kind::Pop => Action::Pop(domain),
            Kind::Start => Action::Start(start, annotation()),
            Kind::End => Action::End(start),
            Kind::Mark => Action::Mark(annotation()),
            Kind::Launch => {
                Action::Launch(Launch { correlation, kind: LAUNCH_KINDS[usize::from(self.flags)] })
            }
            Kind::LaunchFailed => Action::LaunchFailed(correlation),
            Kind::Captured => Action::Captured(correlation),
            Kind::Gap => return act(Action::Gap(&decode_gap(body))),
            Kind::Began => {
                act(Action::Began { os_id: self.word });
                Action::Named { os_id: self.word, name: body }
            }
            Kind::Named => Action::Named { os_id: self.word, name: body },
            Kind::Exited => Action::Exited,
        };
        act(action);
    }

    pub fn name_was_cut(&self) -> bool {
        self.flags & CUT != 0 && self.kind != Kind::Launch as u8
    }
}

pub fn encode_gap(stacks: impl Iterator<Item = StackAfterGap>) -> Vec<u8> {
    let words = stacks.flat_map(|stack| [stack.domain.0.into(), stack.lowest, stack.depth]);
    words.flat_map(u32::to_ne_bytes).collect()
}

fn decode_gap(body: &[u8]) -> Vec<StackAfterGap> {
    let stacks = body.chunks_exact(12).map(bytemuck::pod_read_unaligned::<[u32; 3]>);
    let stack = |[domain, lowest, depth]: [u32; 3]| StackAfterGap {
        domain: DomainId(domain as u16),
        lowest,
        depth,
    };
    stacks.map(stack).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launch_kinds_are_listed_in_their_own_order() {
        assert!(LAUNCH_KINDS.iter().enumerate().all(|(index, &kind)| kind as usize == index));
    }
}
