//! The framing of kerntally's binary files. Its integers are little-endian.
//!
//! ```text
//! section  tag:[u8;4]  stored:u32  plain:u32  crc:u32  LZ4 block of `stored` bytes
//! ```
//!
//! The CRC-32 covers the three fields before it and the block.

use std::io;

/// The four letters that say what a section holds.
pub type Tag = [u8; 4];
pub const HEADER_BYTES: usize = 16;

pub fn write(file: &mut Vec<u8>, tag: Tag, plain: &[u8]) -> io::Result<()> {
    let block = lz4_flex::block::compress(plain);
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).map_err(io::Error::other);
    let fields = [tag, length(&block)?.to_le_bytes(), length(plain)?.to_le_bytes()];
    file.extend(fields.as_flattened());
    file.extend(checksum(fields.as_flattened(), &block).to_le_bytes());
    file.extend(block);
    Ok(())
}

fn checksum(fields: &[u8], block: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(fields);
    hasher.update(block);
    hasher.finalize()
}

/// The fields before a section's block.
pub struct Header(pub [u8; HEADER_BYTES]);

impl Header {
    fn field(&self, index: usize) -> [u8; 4] {
        self.0.as_chunks().0[index]
    }

    pub fn tag(&self) -> Tag {
        self.field(0)
    }

    pub fn stored_bytes(&self) -> usize {
        u32::from_le_bytes(self.field(1)) as usize
    }

    pub fn plain_bytes(&self) -> usize {
        u32::from_le_bytes(self.field(2)) as usize
    }

    pub fn matches(&self, block: &[u8]) -> bool {
        self.field(3) == checksum(&self.0[..12], block).to_le_bytes()
    }

    /// Takes as much memory as the header asks for, so check [`Self::plain_bytes`] first.
    pub fn expand(&self, block: &[u8]) -> Option<Vec<u8>> {
        lz4_flex::block::decompress(block, self.plain_bytes()).ok()
    }
}
