//! Finds an event's name in its extended payloads, without allocating.

pub mod schema;

use super::handles;
use super::message::{Message, NameBuffer, to_utf8};
use crate::queue::record::{CUT, REGISTERED, RecordHeader};
use cupti_sys::nvtx::*;
use kerntally_collector::base::limits::NAME_BYTES;
use kerntally_collector::base::text::cut_at_character;
use schema::{Count, Element, MAX_LENGTHS, Schema, SchemaEntry, Storage};

/// The `payloadType` of attributes that point to extended payloads.
pub const EXTENDED: nvtxPayloadType_t = 0xdfbd_0009;

/// The extended payloads of one event.
#[derive(Clone, Copy)]
pub struct Payloads {
    pub data: *const nvtxPayloadData_t,
    pub count: usize,
}

/// A string in a payload, or one that a payload points to.
#[derive(Clone, Copy)]
pub enum Text {
    /// It ends at a zero, or after `max_units` code units of `unit` bytes.
    Units { start: *const u8, unit: usize, max_units: usize },
    /// With the program's handle.
    Registered(usize),
}

impl Payloads {
    /// # Safety
    ///
    /// `attributes` must be whole, and of the type [`EXTENDED`].
    pub unsafe fn of(attributes: *const nvtxEventAttributes_t) -> Self {
        // SAFETY: this function's conditions.
        let (address, count) = unsafe { ((*attributes).payload.ullValue, (*attributes).reserved0) };
        let data = std::ptr::with_exposed_provenance(address as usize);
        Self { data, count: count.try_into().unwrap_or(0) }
    }

    /// # Safety
    ///
    /// `self` must be valid as NVTX documents it, for as long as the result is used.
    unsafe fn all<'a>(self) -> &'a [nvtxPayloadData_t] {
        if self.data.is_null() {
            return &[];
        }
        // SAFETY: `self` is valid, so it points to that many.
        unsafe { std::slice::from_raw_parts(self.data, self.count) }
    }

    /// The last entry that a schema marks as the event's message, as NVTX has it.
    ///
    /// # Safety
    ///
    /// As for [`Self::all`].
    #[inline(never)]
    pub unsafe fn message(self, domain: u16) -> Option<Text> {
        // SAFETY: this function's conditions.
        let all = unsafe { self.all() };
        all.iter().rev().find_map(|payload| {
            let schema = schema::find(domain, payload.schemaId).filter(|it| it.has_message)?;
            // SAFETY: this function's conditions.
            let bytes = unsafe { bytes_of(payload, schema.size) }?;
            let mut reader = PayloadReader { all, bytes, message: None };
            reader.read(schema, 0);
            reader.message
        })
    }

    /// For an event with no message: a payload that is only a string, or the name of a schema.
    ///
    /// # Safety
    ///
    /// As for [`Self::all`].
    unsafe fn description(self, domain: u16) -> Option<Text> {
        // SAFETY: this function's conditions.
        let all = unsafe { self.all() };
        all.iter().find_map(|payload| match Element::of(domain, payload.schemaId) {
            Element::Text(unit) => Some(Text::Units {
                start: payload.payload.cast(),
                unit,
                max_units: payload.size / unit,
            }),
            Element::Nested(Schema { name, .. }) if !name.is_empty() => {
                Some(Text::Units { start: name.as_ptr(), unit: 1, max_units: name.len() })
            }
            _ => None,
        })
    }
}

/// `usual_size` is for a payload that leaves its size to the tool.
///
/// # Safety
///
/// `payload` must be valid as NVTX documents it.
unsafe fn bytes_of(payload: &nvtxPayloadData_t, usual_size: Option<usize>) -> Option<&[u8]> {
    let size = if payload.size == usize::MAX { usual_size? } else { payload.size };
    let is_valid = !payload.payload.is_null() && isize::try_from(size).is_ok();
    // SAFETY: this function's conditions.
    is_valid.then(|| unsafe { std::slice::from_raw_parts(payload.payload.cast(), size) })
}

/// An unsigned integer of up to eight bytes, on a little-endian machine.
fn number(bytes: &[u8]) -> Option<usize> {
    let mut word = [0; size_of::<usize>()];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(usize::from_le_bytes(word))
}

/// Steps through one payload by its schema, and reads nothing outside it.
struct PayloadReader<'a> {
    /// They are valid as NVTX documents them.
    all: &'a [nvtxPayloadData_t],
    bytes: &'a [u8],
    message: Option<Text>,
}

impl PayloadReader<'_> {
    /// Reads the struct at `base`, and returns its size if that can be known.
    fn read(&mut self, schema: &Schema, base: usize) -> Option<usize> {
        let (mut cursor, mut lengths) = (Some(0), [None; MAX_LENGTHS]);
        for entry in &schema.entries {
            let start = entry.start(cursor);
            let size = start.and_then(|it| self.entry(entry, base.checked_add(it)?, &mut lengths));
            cursor = start.zip(size).and_then(|(start, size)| start.checked_add(size));
        }
        schema.size.or(cursor)
    }

    /// Reads the entry at `at`, and returns its size if that can be known.
    fn entry(
        &mut self,
        entry: &SchemaEntry,
        at: usize,
        lengths: &mut [Option<usize>],
    ) -> Option<usize> {
        if let Some(nested) = entry.nested().filter(|it| it.has_message || it.size.is_none()) {
            return self.read(nested, at);
        }
        let (rest, unit) = (self.bytes.get(at..)?, entry.element.size());
        let count = match entry.count {
            Count::Fixed(count) => Some(count),
            Count::InSlot(slot) => lengths[slot],
            // SAFETY: the field's comment.
            Count::InPayload(index) => unsafe { number(bytes_of(self.all.get(index)?, None)?) },
            Count::UntilZero if entry.storage == Storage::Inline => {
                let mut elements = rest.chunks_exact(unit.filter(|&unit| unit != 0)?);
                elements.position(|element| element.iter().all(|&byte| byte == 0)).map(|it| it + 1)
            }
            Count::UntilZero => Some(usize::MAX),
            Count::Unknown => None,
        };
        let size = match entry.storage {
            Storage::Inline => count?.checked_mul(unit?)?,
            _ => size_of::<usize>(),
        };
        let own = rest.get(..size)?;
        if let Some(slot) = entry.length_slot {
            // The lengths of several dimensions multiply.
            let mut dimensions = own.chunks_exact(unit.filter(|&unit| unit != 0)?);
            lengths[slot] = dimensions.try_fold(1usize, |all, it| all.checked_mul(number(it)?));
        }
        if entry.is_message {
            self.message = self.text(entry, at, own, count).or(self.message);
        }
        Some(size)
    }

    /// `own` are the bytes of the entry itself.
    fn text(
        &self,
        entry: &SchemaEntry,
        at: usize,
        own: &[u8],
        count: Option<usize>,
    ) -> Option<Text> {
        let Element::Text(unit) = entry.element else {
            return number(own).filter(|_| entry.storage == Storage::Inline).map(Text::Registered);
        };
        let within = match entry.storage {
            Storage::Inline => own,
            Storage::OffsetFromBase => self.bytes.get(number(own)?..)?,
            Storage::OffsetFromHere => {
                self.bytes.get(number(own)?.checked_add(at + own.len())?..)?
            }
            Storage::Pointer => {
                let start = std::ptr::with_exposed_provenance(number(own).filter(|&it| it != 0)?);
                return Some(Text::Units { start, unit, max_units: count? });
            }
        };
        Some(Text::Units {
            start: within.as_ptr(),
            unit,
            max_units: count?.min(within.len() / unit),
        })
    }
}

impl Message for Text {
    unsafe fn read_name(
        self,
        mut header: RecordHeader,
        buffer: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]) {
        let (start, unit, max_units) = match self {
            Self::Units { start, .. } if start.is_null() => return (header, &[]),
            Self::Units { start, unit, max_units } => (start, unit, max_units),
            Self::Registered(handle) => {
                header.flags |= REGISTERED;
                header.extra = u32::try_from(handles::our_string(handle)).unwrap_or(0);
                return (header, &[]);
            }
        };
        // SAFETY: this function's conditions, and reading stops at the string's end.
        let bytes =
            |from: usize, count| unsafe { std::slice::from_raw_parts(start.add(from), count) };
        let units = (0..max_units).map_while(|index| number(bytes(index * unit, unit)));
        let units = units.take_while(|&unit| unit != 0);
        let (name, is_cut) = match unit {
            1 => {
                let name = bytes(0, units.take(NAME_BYTES + 1).count());
                (cut_at_character(name, NAME_BYTES), name.len() > NAME_BYTES)
            }
            2 => {
                let characters = char::decode_utf16(units.map(|unit| unit as u16));
                to_utf8(
                    characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER).into()),
                    buffer,
                )
            }
            _ => to_utf8(units.map(|unit| unit as u32), buffer),
        };
        header.flags |= if is_cut { CUT } else { 0 };
        (header, name)
    }
}

impl Message for Payloads {
    unsafe fn read_name(
        self,
        header: RecordHeader,
        buffer: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]) {
        // SAFETY: this function's conditions.
        unsafe {
            match self.message(header.domain).or_else(|| self.description(header.domain)) {
                Some(text) => text.read_name(header, buffer),
                None => (header, &[]),
            }
        }
    }
}
