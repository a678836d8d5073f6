//! Reading a file in any order, for the libraries that seek.

use std::io;
use std::io::{Read, Seek, SeekFrom};

use bytes::Bytes;

use super::File;

/// How much is read at once.
const BLOCK_BYTES: u64 = 256 << 10;

/// A reader with a position of its own. It blocks.
#[derive(Clone)]
pub(in crate::source) struct Seekable {
    file: File,
    position: u64,
    /// The latest bytes that were read, which start at `block_start`.
    block: Bytes,
    block_start: u64,
}

impl Seekable {
    /// Starts at the top of `file`, which must not be a member of an archive. Each block of a
    /// remote file takes a request, so one that is to be read whole should be [copied](File::local)
    /// first.
    pub(in crate::source) fn new(file: &File) -> Self {
        Self {
            file: file.clone(),
            position: 0,
            block: Bytes::new(),
            block_start: 0,
        }
    }
}

impl Read for Seekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.file.size {
            return Ok(0);
        }
        let offset = (self.position % BLOCK_BYTES) as usize;
        let start = self.position - offset as u64;
        if self.block.is_empty() || self.block_start != start {
            let range = start..self.file.size.min(start + BLOCK_BYTES);
            self.block = self.file.read_range(range).map_err(io::Error::other)?;
            self.block_start = start;
        }
        let count = self.block.get(offset..).unwrap_or_default().read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.file.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
