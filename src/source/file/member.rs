//! Reading one member of an archive as a stream. The `zip` crate's readers borrow their archive and
//! seek in it, where ours must move between threads and read from a bucket.

use std::io;
use std::io::{BufReader, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{File, Storage};
use crate::{Error, Result};

/// A member's own header has this size, and ends with the lengths of two fields that follow it.
const HEADER_BYTES: usize = 30;
const HEADER_MAGIC: &[u8] = b"PK\x03\x04";
const BUFFER_BYTES: usize = 64 << 10;

/// What an archive's directory says of one member.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::source) struct Entry {
    pub(in crate::source) name: String,
    pub(in crate::source) size: u64,
    pub(in crate::source) checksum: u32,
    pub(in crate::source) encoding: Encoding,
    /// Where its own header starts in the archive. Its data follows that.
    pub(in crate::source) start: u64,
    /// Where the next member starts. No member is read beyond it, so none can share another's data.
    pub(in crate::source) end: u64,
    pub(in crate::source) compressed_size: u64,
}

/// How a member's data is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::source) enum Encoding {
    Stored,
    Deflate,
    /// What Windows uses for large files.
    Deflate64,
    Encrypted,
    /// Another compression, by its name.
    Other(String),
}

/// Where a file is within an archive.
#[derive(Debug)]
pub(in crate::source) struct Member {
    pub(in crate::source) archive: Arc<File>,
    pub(in crate::source) entry: Entry,
    /// The location names members, so the listing has this one in place of its archive.
    pub(in crate::source) is_listed: bool,
}

impl Member {
    /// The member as a file, whose path is the archive's followed by its own.
    pub(in crate::source) fn file(archive: &Arc<File>, entry: Entry) -> File {
        File {
            relative: format!("{}/{}", archive.relative, entry.name),
            size: entry.size,
            storage: Storage::Member(Arc::new(Self {
                archive: Arc::clone(archive),
                entry,
                is_listed: false,
            })),
            ..File::clone(archive)
        }
    }

    /// A reader of its bytes, which fails unless they are those that the directory describes.
    pub(in crate::source) fn open(&self) -> Result<Box<dyn Read + Send>> {
        let Entry { start, end, .. } = self.entry;
        let mut stored = self.archive.open_range(start.min(end)..end)?;
        skip_header(&mut stored).map_err(|error| self.archive.read_error(&error))?;
        let stored = stored.take(self.entry.compressed_size);
        let stored = BufReader::with_capacity(BUFFER_BYTES, stored);
        let refusal = |message: String| {
            Error::invalid(message)
                .at(format!("{}/{}", self.archive.shown(), self.entry.name))
                .with_help("unpack the archive first")
        };
        let bytes: Box<dyn Read + Send> = match &self.entry.encoding {
            Encoding::Stored => Box::new(stored),
            Encoding::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Encoding::Deflate64 => Box::new(deflate64::Deflate64Decoder::with_buffer(stored)),
            Encoding::Encrypted => return Err(refusal("the file is encrypted".to_owned())),
            Encoding::Other(name) => {
                let message = format!("the file is compressed with {name}, and not with deflate");
                return Err(refusal(message));
            }
        };
        Ok(Box::new(CheckedReader {
            bytes,
            hasher: crc32fast::Hasher::new(),
            checksum: self.entry.checksum,
            remaining: self.entry.size,
        }))
    }
}

fn skip_header(stored: &mut dyn Read) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    stored.read_exact(&mut header)?;
    if !header.starts_with(HEADER_MAGIC) {
        return Err(io::Error::other("a member is not where it is said to be"));
    }
    let [.., name_low, name_high, extra_low, extra_high] = header;
    let name = u16::from_le_bytes([name_low, name_high]);
    let extra = u16::from_le_bytes([extra_low, extra_high]);
    let mut fields = stored.take(u64::from(name) + u64::from(extra));
    io::copy(&mut fields, &mut io::sink()).map(drop)
}

/// Passes bytes on, and checks their number and their checksum.
struct CheckedReader {
    bytes: Box<dyn Read + Send>,
    hasher: crc32fast::Hasher,
    checksum: u32,
    remaining: u64,
}

impl Read for CheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let ends_early = count == 0 && !buffer.is_empty() && self.remaining > 0;
        if ends_early || count as u64 > self.remaining {
            return Err(io::Error::other(
                "its size is not that in the archive's list",
            ));
        }
        self.remaining -= count as u64;
        if self.remaining == 0 && self.hasher.clone().finalize() != self.checksum {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(count)
    }
}
