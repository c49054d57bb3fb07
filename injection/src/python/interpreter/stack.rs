//! One thread's frames, and what their code objects say.

use super::line_table;
use super::memory::{Checked, Memory};
use foldhash::quality::FixedState;
use serde::Deserialize;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, Hasher};

/// Deeper ones are not looked at.
const MAX_FRAMES: usize = 4096;
/// Of a long table of lines, only so much at each end is hashed.
const TABLE_END_BYTES: usize = 2048;
const WORD: usize = size_of::<usize>();
const INSTRUCTION_BYTES: usize = 2;
/// From Python 3.14 on, a frame keeps flags in the low bits of its pointer to its code.
const TAG_BITS: usize = 7;

/// Where one version of CPython keeps things. Most are offsets in bytes.
/// `python/kerntally/_stacks/layout.py` finds them.
#[derive(Deserialize)]
pub struct Layout {
    /// The address of `PyGILState_GetThisThreadState`.
    pub this_thread: usize,
    /// The size of any object's header. Its type is the last word of that, and a length follows it.
    pub(super) header: usize,
    /// The pointers that lead from a thread's state to its innermost frame.
    to_frame: SmallVec<[usize; 2]>,
    /// In a frame.
    previous: usize,
    code: usize,
    instruction: usize,
    /// With free threading from 3.14 on: which of the copies of its bytecode it runs.
    copy_index: Option<usize>,
    /// The address of the type of code objects.
    code_type: usize,
    /// In a code object. Python 3.10 has no bytecode there, and its frames have an index in place
    /// of a pointer. The pointer to the copies is the word before it.
    file: usize,
    function: usize,
    first_line: usize,
    line_table: usize,
    bytecode: Option<usize>,
    /// From 3.12 on: a number that no other code object of its interpreter has, or 0.
    version: Option<usize>,
    /// In `bytes`.
    bytes_data: usize,
    /// In `str`. Its flags have the width of a character at that bit, then "compact", then "ASCII".
    text_flags: usize,
    width_bit: u32,
    ascii_data: usize,
    other_data: usize,
}

/// A frame that is running on this thread.
#[derive(Clone, Copy)]
pub struct Frame {
    pub address: usize,
    pub code: usize,
}

/// The characters of a `str`.
pub struct Text<'a> {
    pub bytes: Cow<'a, [u8]>,
    width: usize,
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for character in self.bytes.chunks(self.width) {
            let number = character.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
            out.write_char(char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER))?;
        }
        Ok(())
    }
}

/// The calling thread's stack.
pub struct Stack<'a, M> {
    pub(super) layout: &'a Layout,
    pub(super) memory: M,
    pub(super) thread: usize,
}

impl<'a, M: Memory> Stack<'a, M> {
    /// # Safety
    ///
    /// [`Layout::this_thread`] must be right.
    #[inline]
    pub(super) unsafe fn of_this_thread(layout: &'a Layout, memory: M) -> Option<Self> {
        let function = std::ptr::with_exposed_provenance::<()>(layout.this_thread);
        // SAFETY: this function's conditions. It needs no GIL, and only reads a thread-local.
        let thread =
            unsafe { std::mem::transmute::<*const (), extern "C" fn() -> usize>(function) }();
        (thread != 0).then_some(Self { layout, memory, thread })
    }

    /// Innermost first, without those that have no code.
    #[inline]
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        let Self { layout, memory, thread } = self;
        let follow = |address: usize, offset: &usize| memory.pointer(address.wrapping_add(*offset));
        let innermost = layout.to_frame.iter().try_fold(*thread, follow);
        let all = std::iter::successors(innermost, move |&frame| follow(frame, &layout.previous));
        all.take(MAX_FRAMES).filter_map(move |address| {
            let code = Some(follow(address, &layout.code)? & !TAG_BITS).filter(|&it| it != 0)?;
            (self.type_of(code)? == layout.code_type).then_some(Frame { address, code })
        })
    }

    #[inline(always)]
    pub(super) fn type_of(&self, object: usize) -> Option<usize> {
        self.memory.word(object.wrapping_add(self.layout.header - WORD))
    }

    #[inline(always)]
    fn length(&self, object: usize) -> Option<usize> {
        self.memory.word(object.wrapping_add(self.layout.header))
    }

    #[inline]
    pub(super) fn bytes(&self, object: usize) -> Option<Cow<'_, [u8]>> {
        self.memory.bytes(object + self.layout.bytes_data, self.length(object)?)
    }

    /// `None` for an instance of a subclass, which keeps its characters elsewhere.
    #[inline]
    fn text(&self, object: usize) -> Option<Text<'_>> {
        let layout = self.layout;
        let flags = self.memory.int(object.checked_add(layout.text_flags)?)? >> layout.width_bit;
        let (width, is_compact, is_ascii) = ((flags & 7) as usize, flags & 8 != 0, flags & 16 != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let data = object + if is_ascii { layout.ascii_data } else { layout.other_data };
        Some(Text {
            bytes: self.memory.bytes(data, self.length(object)?.checked_mul(width)?)?,
            width,
        })
    }

    /// The address of the name of the frame's file.
    #[inline(always)]
    pub fn file_object(&self, frame: Frame) -> Option<usize> {
        self.memory.pointer(frame.code + self.layout.file)
    }

    #[inline]
    pub fn file(&self, frame: Frame) -> Option<Text<'_>> {
        self.text(self.file_object(frame)?)
    }

    /// Its qualified name, from Python 3.11 on.
    #[inline]
    pub fn function(&self, frame: Frame) -> Option<Text<'_>> {
        self.text(self.memory.pointer(frame.code + self.layout.function)?)
    }

    #[inline]
    fn first_line(&self, frame: Frame) -> Option<i32> {
        self.memory.int(frame.code + self.layout.first_line)
    }

    #[inline]
    fn line_table(&self, frame: Frame) -> Option<Cow<'_, [u8]>> {
        self.bytes(self.memory.pointer(frame.code + self.layout.line_table)?)
    }

    /// The index of the instruction that the frame is running.
    #[inline]
    fn instruction(&self, frame: Frame) -> Option<usize> {
        let Self { layout, memory, .. } = self;
        let Some(bytecode) = layout.bytecode else {
            return Some(memory.int(frame.address + layout.instruction)?.max(0) as usize);
        };
        let mut start = frame.code + bytecode;
        let copy = layout.copy_index.and_then(|offset| memory.int(frame.address + offset));
        if let Some(index) = copy.filter(|&index| index > 0) {
            // Another thread may be replacing the list, which begins with its length.
            let copies = memory.pointer(start - WORD)?;
            start = Checked.pointer(copies.checked_add(WORD * (1 + index as usize))?)?;
        }
        // A frame that has not begun points just before its first.
        let offset = memory.word(frame.address + layout.instruction)?.saturating_sub(start);
        let count = self.length(frame.code)?;
        Some(offset / INSTRUCTION_BYTES).filter(|&index| index < count)
    }

    pub fn line(&self, frame: Frame) -> Option<u32> {
        let (table, instruction) = (self.line_table(frame)?, self.instruction(frame)?);
        let after = match self.layout.bytecode {
            Some(_) => line_table::in_entries(&table, instruction),
            None => line_table::in_pairs(&table, instruction),
        };
        Some(self.first_line(frame)?.saturating_add(after).max(0).cast_unsigned())
    }

    /// A hash of all that decides the frame's file, function and line. Its code's address alone would
    /// not do, since the next code object may get it. Code that is known to be alive has an `identity`,
    /// which spares reading it.
    #[inline]
    pub fn position(&self, frame: Frame, identity: Option<u64>) -> Option<u64> {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write_usize(self.instruction(frame)?);
        let version = self.layout.version.and_then(|offset| self.memory.int(frame.code + offset));
        if let Some(identity) = identity.or(version.filter(|&it| it != 0).map(|it| it as u64)) {
            (frame.code, identity).hash(&mut hasher);
        } else {
            let (file, function) = (self.file(frame)?, self.function(frame)?);
            (self.first_line(frame)?, &file.bytes, &function.bytes).hash(&mut hasher);
            let table = self.line_table(frame)?;
            let end = table.len().min(TABLE_END_BYTES);
            (table.len(), &table[..end], &table[end.max(table.len() - end)..]).hash(&mut hasher);
        }
        Some(hasher.finish())
    }
}
