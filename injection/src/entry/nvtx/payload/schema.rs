//! The payload schemas that the program has registered, reduced to what it takes to find a message.
//!
//! Like registered strings, they outlive a fork, and reading them takes no lock.

use crate::queue::losses::CUT_NAMES;
use cupti_sys::nvtx::*;
use kerntally_collector::base::limits::NAME_BYTES;
use kerntally_collector::base::text::cut_at_character;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// For all schemas together, with one more for each schema.
const MAX_ENTRIES: usize = 64 << 10;
/// How many entries of one schema can be the length of another.
pub const MAX_LENGTHS: usize = 16;
/// Reading a payload recurses this deep at most.
const MAX_NESTING: u8 = 16;
/// Above the ids that a program may choose, and those that another tool gives out.
const FIRST_OWN_ID: u64 = 1 << 48;

static SCHEMAS: boxcar::Vec<Schema> = boxcar::Vec::new();
static ENTRIES_USED: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(FIRST_OWN_ID);

/// The layout of one kind of payload, or of an enumeration inside one.
#[derive(Default)]
pub struct Schema {
    domain: u16,
    id: u64,
    pub name: Box<[u8]>,
    /// Empty for a union or an enumeration, which is only stepped over.
    pub entries: Vec<SchemaEntry>,
    /// `None` if it differs between payloads.
    pub size: Option<usize>,
    pub align: usize,
    pub has_message: bool,
    nesting: u8,
}

/// One field of a schema.
pub struct SchemaEntry {
    /// `None` if it follows the entry before it.
    pub offset: Option<usize>,
    pub align: usize,
    pub storage: Storage,
    pub element: Element,
    pub count: Count,
    pub is_message: bool,
    /// Where its value is to be kept, if it is the length of a later entry.
    pub length_slot: Option<usize>,
}

/// Where an entry's elements are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Inline,
    /// In these three, the entry itself is one word.
    Pointer,
    OffsetFromBase,
    OffsetFromHere,
}

/// What one entry of a schema holds.
#[derive(Clone, Copy)]
pub enum Element {
    /// A number of that many bytes.
    Scalar(usize),
    /// A string's code unit of that many bytes.
    Text(usize),
    RegisteredString,
    Nested(&'static Schema),
    Unknown,
}

/// How many elements an entry has.
#[derive(Clone, Copy)]
pub enum Count {
    Fixed(usize),
    UntilZero,
    /// The value of the entry with that [`SchemaEntry::length_slot`].
    InSlot(usize),
    /// The value of the event's payload with that index.
    InPayload(usize),
    Unknown,
}

impl Element {
    /// The program runs in our process, so its types have our sizes.
    pub fn of(domain: u16, id: u64) -> Self {
        let Ok(predefined @ ..=NVTX_PAYLOAD_ENTRY_TYPE_UNION_SELECTOR) = u32::try_from(id) else {
            return find(domain, id).map_or(Self::Unknown, Self::Nested);
        };
        macro_rules! by_type {
            ($($($type:ident)* => $element:expr,)*) => {
                match predefined { $($($type)|* => $element,)* _ => Self::Unknown }
            };
        }
        by_type! {
            NVTX_PAYLOAD_ENTRY_TYPE_CHAR NVTX_PAYLOAD_ENTRY_TYPE_UCHAR NVTX_PAYLOAD_ENTRY_TYPE_INT8
            NVTX_PAYLOAD_ENTRY_TYPE_UINT8 NVTX_PAYLOAD_ENTRY_TYPE_CHAR8 NVTX_PAYLOAD_ENTRY_TYPE_BYTE
                => Self::Scalar(1),
            NVTX_PAYLOAD_ENTRY_TYPE_SHORT NVTX_PAYLOAD_ENTRY_TYPE_USHORT NVTX_PAYLOAD_ENTRY_TYPE_INT16
            NVTX_PAYLOAD_ENTRY_TYPE_UINT16 NVTX_PAYLOAD_ENTRY_TYPE_CHAR16
            NVTX_PAYLOAD_ENTRY_TYPE_FLOAT16 NVTX_PAYLOAD_ENTRY_TYPE_BF16 => Self::Scalar(2),
            NVTX_PAYLOAD_ENTRY_TYPE_INT NVTX_PAYLOAD_ENTRY_TYPE_UINT NVTX_PAYLOAD_ENTRY_TYPE_INT32
            NVTX_PAYLOAD_ENTRY_TYPE_UINT32 NVTX_PAYLOAD_ENTRY_TYPE_FLOAT NVTX_PAYLOAD_ENTRY_TYPE_WCHAR
            NVTX_PAYLOAD_ENTRY_TYPE_CHAR32 NVTX_PAYLOAD_ENTRY_TYPE_FLOAT32 NVTX_PAYLOAD_ENTRY_TYPE_TF32
            NVTX_PAYLOAD_ENTRY_TYPE_CATEGORY NVTX_PAYLOAD_ENTRY_TYPE_COLOR_ARGB
            NVTX_PAYLOAD_ENTRY_TYPE_PID_UINT32 NVTX_PAYLOAD_ENTRY_TYPE_TID_UINT32 => Self::Scalar(4),
            NVTX_PAYLOAD_ENTRY_TYPE_LONG NVTX_PAYLOAD_ENTRY_TYPE_ULONG NVTX_PAYLOAD_ENTRY_TYPE_LONGLONG
            NVTX_PAYLOAD_ENTRY_TYPE_ULONGLONG NVTX_PAYLOAD_ENTRY_TYPE_INT64
            NVTX_PAYLOAD_ENTRY_TYPE_UINT64 NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE NVTX_PAYLOAD_ENTRY_TYPE_SIZE
            NVTX_PAYLOAD_ENTRY_TYPE_ADDRESS NVTX_PAYLOAD_ENTRY_TYPE_FLOAT64
            NVTX_PAYLOAD_ENTRY_TYPE_RANGE_ID NVTX_PAYLOAD_ENTRY_TYPE_SCOPE_ID
            NVTX_PAYLOAD_ENTRY_TYPE_PID_UINT64 NVTX_PAYLOAD_ENTRY_TYPE_TID_UINT64 => Self::Scalar(8),
            NVTX_PAYLOAD_ENTRY_TYPE_LONGDOUBLE NVTX_PAYLOAD_ENTRY_TYPE_INT128
            NVTX_PAYLOAD_ENTRY_TYPE_UINT128 NVTX_PAYLOAD_ENTRY_TYPE_FLOAT128 => Self::Scalar(16),
            NVTX_PAYLOAD_ENTRY_TYPE_CSTRING NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8 => Self::Text(1),
            NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF16 => Self::Text(2),
            NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF32 => Self::Text(4),
            NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE => Self::RegisteredString,
        }
    }

    /// `None` if it is unknown, or differs between payloads.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Scalar(bytes) | Self::Text(bytes) => Some(bytes),
            Self::RegisteredString => Some(size_of::<usize>()),
            Self::Nested(schema) => schema.size,
            Self::Unknown => None,
        }
    }
}

impl SchemaEntry {
    /// `earlier` are the entries before it, one of which may become its length.
    fn new(raw: &nvtxPayloadSchemaEntry_t, domain: u16, pack: usize, earlier: &mut [Self]) -> Self {
        let has = |flag: u32| raw.flags & u64::from(flag) != 0;
        let element = match Element::of(domain, raw.type_) {
            Element::Nested(schema) if schema.nesting >= MAX_NESTING => Element::Unknown,
            element => element,
        };
        let (is_text, detail) =
            (matches!(element, Element::Text(_)), raw.arrayOrUnionDetail as usize);
        let array = raw.flags as u32 & NVTX_PAYLOAD_ENTRY_FLAG_IS_ARRAY;
        let count = match array {
            0 if is_text && detail == 0 => Count::UntilZero,
            0 if !is_text => Count::Fixed(1),
            0 | NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE => Count::Fixed(detail),
            NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED => Count::UntilZero,
            NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_LENGTH_INDEX => {
                length_slot(earlier, detail).map_or(Count::Unknown, Count::InSlot)
            }
            NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_LENGTH_PAYLOAD_INDEX => Count::InPayload(detail),
            _ => Count::Unknown,
        };
        let storage = if has(NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_BASE) {
            Storage::OffsetFromBase
        } else if has(NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_HERE) {
            Storage::OffsetFromHere
        } else if has(NVTX_PAYLOAD_ENTRY_FLAG_POINTER) || (is_text && array == 0 && detail == 0) {
            Storage::Pointer
        } else {
            Storage::Inline
        };
        let align = match element {
            _ if storage != Storage::Inline => align_of::<usize>(),
            Element::Nested(schema) => schema.align,
            _ => element.size().unwrap_or(1),
        };
        let is_string = is_text || matches!(element, Element::RegisteredString);
        Self {
            offset: (raw.offset != 0 || earlier.is_empty()).then_some(raw.offset as usize),
            align: if pack == 0 { align } else { align.min(pack) },
            storage,
            element,
            count,
            is_message: is_string && has(NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE),
            length_slot: None,
        }
    }

    /// `None` if it is unknown, or differs between payloads.
    fn size(&self) -> Option<usize> {
        match (self.storage, self.count) {
            (Storage::Inline, Count::Fixed(count)) => self.element.size()?.checked_mul(count),
            (Storage::Inline, _) => None,
            _ => Some(size_of::<usize>()),
        }
    }

    pub fn nested(&self) -> Option<&'static Schema> {
        match (self.storage, self.element, self.count) {
            (Storage::Inline, Element::Nested(schema), Count::Fixed(1)) => Some(schema),
            _ => None,
        }
    }

    /// Where it is, if the entry before it ends at `cursor`.
    pub fn start(&self, cursor: Option<usize>) -> Option<usize> {
        self.offset.or_else(|| cursor?.checked_next_multiple_of(self.align))
    }
}

fn length_slot(entries: &mut [SchemaEntry], index: usize) -> Option<usize> {
    let taken = entries.iter().filter(|entry| entry.length_slot.is_some()).count();
    let entry = entries.get_mut(index)?;
    if entry.length_slot.is_none() && taken < MAX_LENGTHS {
        entry.length_slot = Some(taken);
    }
    entry.length_slot
}

pub fn find(domain: u16, id: u64) -> Option<&'static Schema> {
    // Unless threads have raced, one of our own ids says where its schema is.
    let guess = id.checked_sub(FIRST_OWN_ID).and_then(|index| SCHEMAS.get(index as usize));
    let all = SCHEMAS.iter().map(|(_, schema)| schema);
    guess.into_iter().chain(all).find(|schema| (schema.domain, schema.id) == (domain, id))
}

fn has_room_for(entries: usize) -> bool {
    let within = |used: usize| entries.checked_add(used + 1).filter(|&used| used <= MAX_ENTRIES);
    let has_room = ENTRIES_USED.fetch_update(Relaxed, Relaxed, within).is_ok();
    CUT_NAMES.fetch_add((!has_room).into(), Relaxed);
    has_room
}

/// The first that is not 0 of the other tool's id, the program's own choice, and a new one.
fn choose_id(theirs: u64, chosen: u64) -> u64 {
    [theirs, chosen]
        .into_iter()
        .find(|&id| id != 0)
        .unwrap_or_else(|| NEXT_ID.fetch_add(1, Relaxed))
}

/// Returns the schema's id, or `theirs` for one that is not valid. `theirs` is the id that another
/// tool has given it, or 0.
///
/// # Safety
///
/// `schema` must be null or valid as NVTX documents it.
pub unsafe fn register(domain: u16, schema: *const nvtxPayloadSchemaAttr_t, theirs: u64) -> u64 {
    // A field is read only if its bit is set, and older structs are shorter.
    macro_rules! field {
        ($name:ident if $bit:ident) => {
            // SAFETY: this function's conditions, and the bit.
            unsafe {
                (!schema.is_null() && (*schema).fieldMask & u64::from($bit) != 0)
                    .then(|| (*schema).$name)
            }
        };
    }
    let (Some(kind), Some(first), Some(count)) = (
        field!(type_ if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE),
        field!(entries if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES).filter(|first| !first.is_null()),
        field!(numEntries if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES),
    ) else {
        return theirs;
    };
    let id = choose_id(
        theirs,
        field!(schemaId if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID).unwrap_or(0),
    );
    if !has_room_for(count) {
        return id;
    }
    let pack = field!(packAlign if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ALIGNMENT).unwrap_or(0);
    let mut entries = Vec::with_capacity(count);
    // SAFETY: this function's conditions.
    for raw in unsafe { std::slice::from_raw_parts(first, count) } {
        let entry = SchemaEntry::new(raw, domain, pack, &mut entries);
        entries.push(entry);
    }

    let align = entries.iter().map(|entry| entry.align).max().unwrap_or(1);
    let stated = field!(payloadStaticSize if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE);
    let stated = stated.filter(|&size| size != 0);
    let padded = |size: Option<usize>| size?.checked_next_multiple_of(align);
    let size = match kind as u32 {
        NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC => None,
        NVTX_PAYLOAD_SCHEMA_TYPE_STATIC => stated.or_else(|| {
            let end =
                |cursor, entry: &SchemaEntry| entry.start(Some(cursor))?.checked_add(entry.size()?);
            padded(entries.iter().try_fold(0, end))
        }),
        _ => {
            let members = std::mem::take(&mut entries);
            stated.or_else(|| padded(members.iter().filter_map(SchemaEntry::size).max()))
        }
    };
    let name = field!(name if NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME).filter(|name| !name.is_null());
    // SAFETY: this function's conditions.
    let name = name.map_or(&[][..], |name| unsafe { CStr::from_ptr(name) }.to_bytes());
    let nested = || entries.iter().filter_map(SchemaEntry::nested);
    SCHEMAS.push(Schema {
        domain,
        id,
        name: cut_at_character(name, NAME_BYTES).into(),
        size,
        align,
        has_message: entries.iter().any(|entry| entry.is_message)
            || nested().any(|schema| schema.has_message),
        nesting: nested().map(|schema| schema.nesting + 1).max().unwrap_or(0),
        entries,
    });
    id
}

/// As [`register`]. Only its size matters, for the offsets of the entries after it.
///
/// # Safety
///
/// `values` must be null or valid as NVTX documents it.
pub unsafe fn register_enum(domain: u16, values: *const nvtxPayloadEnumAttr_t, theirs: u64) -> u64 {
    if values.is_null() {
        return theirs;
    }
    // SAFETY: this function's conditions. A field is read only if its bit is set.
    let (size, chosen) = unsafe {
        let has = |bit: u32| (*values).fieldMask & u64::from(bit) != 0;
        (
            has(NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE).then(|| (*values).sizeOfEnum),
            if has(NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID) { (*values).schemaId } else { 0 },
        )
    };
    let (id, size) = (choose_id(theirs, chosen), size.filter(|&size| size != 0));
    if has_room_for(0) {
        SCHEMAS.push(Schema { domain, id, size, align: size.unwrap_or(1), ..Schema::default() });
    }
    id
}
