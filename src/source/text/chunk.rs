//! A run of whole records from a text file, which any thread can read without the rest.

use pramen_core::error::shown;

use crate::source::file::File;
use crate::{Error, Result};

/// How many bytes on each side of an undecodable one its error shows.
const CONTEXT_BYTES: usize = 12;

/// Whole records, with what it takes to say where in the file they are.
#[derive(Debug)]
pub(in crate::source) struct Chunk {
    /// Not yet checked to be UTF-8; [`text`](Self::text) does that.
    pub(super) bytes: Vec<u8>,
    /// The number of the line on which it starts, counting from 1.
    pub(super) first_line: usize,
    /// The byte by which lines are counted.
    pub(super) line_end: u8,
    /// Whether it starts at the top of the file.
    pub(in crate::source) is_first: bool,
    /// Whether it reaches the end of the file.
    pub(in crate::source) is_last: bool,
    /// The file is in another encoding than UTF-8, whose decoder marks bad bytes with U+FFFD.
    pub(super) is_decoded: bool,
}

impl Chunk {
    /// The chunk at the top of a file, before any byte is read.
    pub(in crate::source) fn empty(is_decoded: bool) -> Self {
        Self {
            bytes: Vec::new(),
            first_line: 1,
            line_end: b'\n',
            is_first: true,
            is_last: false,
            is_decoded,
        }
    }

    /// Its text, or an error at the first byte that is not of the encoding of `file`.
    pub(super) fn text(&self, file: &File) -> Result<&str> {
        let offset = match simdutf8::compat::from_utf8(&self.bytes) {
            Ok(text) if !self.is_decoded => return Ok(text),
            Ok(text) => match text.find(char::REPLACEMENT_CHARACTER) {
                Some(offset) => offset,
                None => return Ok(text),
            },
            Err(error) => error.valid_up_to(),
        };
        let start = offset.saturating_sub(CONTEXT_BYTES);
        let end = (offset + CONTEXT_BYTES).min(self.bytes.len());
        let around = String::from_utf8_lossy(&self.bytes[start..end]);
        Err(wrong_encoding(&around, self.is_decoded).at(self.location(file, offset)))
    }

    /// The number of the line that has the byte at `offset`.
    pub(super) fn line_at(&self, offset: usize) -> usize {
        let before = &self.bytes[..offset.min(self.bytes.len())];
        self.first_line + memchr::memchr_iter(self.line_end, before).count()
    }

    /// The [line](Self::line_at) of each of `offsets`, which must ascend.
    pub(super) fn lines_at(&self, offsets: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut line_ends = memchr::memchr_iter(self.line_end, &self.bytes).peekable();
        let mut line = self.first_line;
        let line_at = |offset| {
            while line_ends.next_if(|end| *end < offset).is_some() {
                line += 1;
            }
            line
        };
        offsets.map(line_at).collect()
    }

    /// The file and the line of the byte at `offset`, for an error.
    pub(super) fn location(&self, file: &File, offset: usize) -> String {
        format!("{}, line {}", file.shown(), self.line_at(offset))
    }
}

/// The error for undecodable bytes, which are in the text `around`. `is_decoded` means that the
/// file was read in another encoding than UTF-8.
pub(in crate::source) fn wrong_encoding(around: &str, is_decoded: bool) -> Error {
    let expected = if is_decoded {
        "of the file's encoding"
    } else {
        "UTF-8"
    };
    Error::invalid(format!("the bytes at {} are not {expected}", shown(around))).with_help(
        "name the file's encoding in the source's options, as in encoding 'windows-1252'",
    )
}
