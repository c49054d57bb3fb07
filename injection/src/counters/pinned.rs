//! The program's pinned host memory, which a restore covers while its threads may be writing it.

use super::memory_reader::MemoryReader;
use cupti_sys::driver::*;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// One allocation or registration.
pub struct PinnedBlock {
    pub bytes: usize,
    pub context: usize,
    /// It was registered or found, and so may be unmapped with no call that says so.
    pub may_vanish: bool,
}

impl PinnedBlock {
    fn read(&self, reader: &mut MemoryReader, address: usize, to: &mut [u8]) -> io::Result<()> {
        if self.may_vanish {
            return reader.read(address, to);
        }
        let from = std::ptr::with_exposed_provenance(address);
        // SAFETY: the driver's own memory is there for as long as it is listed.
        unsafe { libc::memcpy(to.as_mut_ptr().cast(), from, to.len()) };
        Ok(())
    }

    /// The one at `address` and its start, if the driver knows of one.
    fn at(driver: &Driver, address: usize) -> Option<(usize, Self)> {
        let attribute = |which| {
            let mut value = 0_usize;
            // SAFETY: none of these attributes is larger than `value`.
            let status = unsafe {
                driver.cuPointerGetAttribute((&raw mut value).cast(), which, address as u64)
            };
            (status == CUDA_SUCCESS).then_some(value)
        };
        attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            .filter(|&it| it == CU_MEMORYTYPE_HOST as usize)?;
        let bytes = attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE)?;
        let context = attribute(CU_POINTER_ATTRIBUTE_CONTEXT)?;
        let start = attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
        Some((start, Self { bytes, context, may_vanish: true }))
    }
}

/// All the pinned memory that is known.
#[derive(Default)]
pub struct PinnedMemory {
    /// By their starts.
    blocks: Mutex<BTreeMap<usize, PinnedBlock>>,
    has_searched: AtomicBool,
}

impl PinnedMemory {
    pub fn add(&self, start: usize, block: PinnedBlock) {
        self.blocks().insert(start, block);
    }

    pub fn remove(&self, start: usize) {
        self.blocks().remove(&start);
    }

    pub fn is_empty(&self) -> bool {
        self.blocks().is_empty()
    }

    /// A context takes its pinned memory with it.
    pub fn forget(&self, context: usize) {
        self.blocks().retain(|_, block| block.context != context);
    }

    /// Looks, once, for what was allocated before the calls were followed. The driver cuts that out
    /// of shared mappings, in chunks and at multiples of these sizes.
    pub fn find_earlier(&self, driver: &Driver) -> Result<(), String> {
        const CHUNK_BYTES: usize = 2 << 20;
        const STEP_BYTES: usize = 512;
        let shared = |line: &str| {
            let (start, end) = line.split_once(" rw-s ")?.0.split_once('-')?;
            let is_drivers = line.contains("/dev/zero") || line.contains("/dev/nvidia");
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
            start.zip(end).filter(|_| is_drivers)
        };
        if !self.has_searched.load(SeqCst) {
            // The `procfs` crate gives no mapping at all if one has a name that it cannot parse.
            let maps = std::fs::read("/proc/self/maps").map_err(|error| {
                format!("pinned host memory cannot be found without /proc/self/maps: {error}")
            })?;
            for (mut known, end) in String::from_utf8_lossy(&maps).lines().filter_map(shared) {
                let next = |from: usize| {
                    let mut addresses = (from..end.min(from + CHUNK_BYTES)).step_by(STEP_BYTES);
                    let (start, block) =
                        addresses.find_map(|address| PinnedBlock::at(driver, address))?;
                    (start >= from && start + block.bytes <= end).then_some((start, block))
                };
                while let Some((start, block)) = next(known) {
                    known = (start + block.bytes.max(1)).next_multiple_of(STEP_BYTES);
                    self.blocks().entry(start).or_insert(block);
                }
            }
            self.has_searched.store(true, SeqCst);
        }
        Ok(())
    }

    /// It changes with their content.
    pub fn fingerprint(&self) -> Result<u64, String> {
        const CHUNK_BYTES: usize = 1 << 17;
        let (blocks, mut chunk) = (self.blocks(), vec![0; CHUNK_BYTES]);
        let mut reader = MemoryReader::default();
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        for (&start, block) in blocks.iter() {
            for offset in (0..block.bytes).step_by(CHUNK_BYTES) {
                let chunk = &mut chunk[..CHUNK_BYTES.min(block.bytes - offset)];
                block.read(&mut reader, start + offset, chunk).map_err(|error| {
                    format!("pinned host memory cannot be read, so a replay might undo writes to it: {error}")
                })?;
                hasher.write(chunk);
            }
        }
        Ok(hasher.finish())
    }

    fn blocks(&self) -> MutexGuard<'_, BTreeMap<usize, PinnedBlock>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
