//! From a file's bytes to chunks of whole records: decompressing, decoding to UTF-8, having the
//! format sniff the start, and cutting where records end.

use std::io;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::chunk::Chunk;
use super::layout::{Head, Layout, Mask, Sniffed, TextFormat};
use crate::run::Digest;
use crate::source::compression::decompress;
use crate::source::declaration::Declaration;
use crate::source::digest::DigestBuilder;
use crate::source::error::file_changed;
use crate::source::file::File;
use crate::{Error, Result};

/// The size of a chunk, unless one record is larger.
const CHUNK_BYTES: usize = 512 << 10;
/// A chunk has no more values than about so many, NULLs included.
const MAX_CHUNK_CELLS: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// The chunks of one file, in order. It ends after an error, and blocks.
pub(super) struct Chunker<L> {
    input: Input,
    pub(super) layout: Arc<L>,
    max_records: usize,
    is_done: bool,
}

impl<L: Layout> Chunker<L> {
    /// Opens `file`, and reads as far as `format` needs to tell its layout. Its chunks will be
    /// split into so many `columns`.
    pub(super) fn open(
        format: &impl TextFormat<Layout = L>,
        file: &File,
        declaration: &Declaration,
        expected_names: &[&str],
        columns: usize,
    ) -> Result<Self> {
        let mut input = Input::open(file, format.text_options().encoding)
            .map_err(|error| file.read_error(&error))?;
        input.mask = format.mask();
        input.fill(CHUNK_BYTES)?;
        check_is_no_web_page(&input.pending.bytes).map_err(|error| error.at(file.shown()))?;
        if file.size == 0 && file.looks_compressed() {
            let message = "the file is damaged: even an empty text is some bytes when compressed";
            return Err(Error::invalid(message).at(file.shown()));
        }
        let Sniffed {
            layout,
            records_start,
        } = loop {
            let head = Head {
                bytes: &input.pending.bytes,
                is_whole_file: input.pending.is_last,
                declaration,
                expected_names,
            };
            match format
                .sniff(&head)
                .map_err(|error| error.at(file.shown()))?
            {
                Some(sniffed) => break sniffed,
                None => input.fill_more()?,
            }
        };
        input.pending.line_end = layout.line_end();
        if records_start > 0 {
            input.cut(records_start);
        }
        input.skip(file.span.start.saturating_sub(records_start as u64))?;
        Ok(Self {
            input,
            layout: Arc::new(layout),
            max_records: (MAX_CHUNK_CELLS / columns.max(1)).max(1),
            is_done: false,
        })
    }

    /// The digest of the file's content, if it wants one and has been read to its end.
    pub(super) fn digest(&self) -> Option<Digest> {
        let Input {
            digest, pending, ..
        } = &self.input;
        let digest = digest.as_ref().filter(|_| pending.is_last)?;
        Some(digest.digest(Some(pending.line_end)))
    }

    fn read(&mut self) -> Result<Chunk> {
        let input = &mut self.input;
        input.fill(CHUNK_BYTES)?;
        // Any line may be the last, so as many as the footer has are always held back.
        let footer_lines = self.layout.footer_lines();
        loop {
            let Chunk {
                bytes,
                is_first,
                is_last,
                ..
            } = &mut input.pending;
            let body = start_of_footer(bytes, self.layout.line_end(), footer_lines);
            let length = self.layout.length_for(&bytes[..body], self.max_records);
            if length < body
                && let Some(end) = self.layout.last_record_end(&bytes[..length], *is_first)
            {
                return Ok(input.cut(end));
            }
            if *is_last {
                bytes.truncate(body);
                break;
            }
            match self.layout.last_record_end(&bytes[..body], *is_first) {
                Some(end) => return Ok(input.cut(end)),
                None => input.fill_more()?,
            }
        }
        self.is_done = true;
        Ok(Chunk {
            bytes: std::mem::take(&mut input.pending.bytes),
            ..input.pending
        })
    }
}

/// Where the last `lines` lines of `bytes` start that have more than blanks and delimiters.
pub(in crate::source) fn start_of_footer(bytes: &[u8], line_end: u8, lines: usize) -> usize {
    let mut start = bytes.len();
    for _ in 0..lines {
        // Ctrl-Z ends a file from DOS.
        let is_text = |byte: &u8| !byte.is_ascii_whitespace() && !b",;|\x1a".contains(byte);
        let last = bytes[..start].iter().rposition(is_text).unwrap_or(0);
        match memchr::memrchr(line_end, &bytes[..last]) {
            Some(at) => start = at + 1,
            None => return 0,
        }
    }
    start
}

/// Fails if the text that starts with `head` is a web page, as that of a failed download is.
fn check_is_no_web_page(head: &[u8]) -> Result<()> {
    let head = head.trim_ascii_start();
    let starts_with = |tag: &str| {
        let start = head.get(..tag.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()))
    };
    if ["<!doctype html", "<html", "<?xml", "<!--"]
        .into_iter()
        .any(starts_with)
    {
        return Err(Error::invalid("this file is HTML or XML")
            .with_help("it may be a server's error page, saved in place of the data"));
    }
    Ok(())
}

impl<L: Layout> Iterator for Chunker<L> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        if self.is_done {
            return None;
        }
        let chunk = self.read();
        self.is_done |= chunk.is_err();
        Some(chunk)
    }
}

/// A file's text as UTF-8, with a buffer that can grow to hold any one record.
struct Input {
    file: File,
    reader: Box<dyn Read + Send>,
    /// What has been read and not handed on. It starts with a record, and may end within one.
    pending: Chunk,
    /// Takes all that is read, if the file wants a digest.
    digest: Option<DigestBuilder>,
    mask: Option<Box<dyn Mask>>,
}

/// The text of `file` as UTF-8, and whether it is decoded from another encoding. A byte order mark
/// overrides `encoding`. With neither, the file is taken for UTF-8.
fn open_text(
    file: &File,
    encoding: Option<&'static Encoding>,
) -> io::Result<(Box<dyn BufRead + Send>, bool)> {
    let capacity = (file.size as usize).clamp(16, 32 << 10);
    let raw = BufReader::with_capacity(capacity, file.open().map_err(io::Error::other)?);
    let mut plain = decompress(raw)?;
    let encoding = match Encoding::for_bom(plain.fill_buf()?) {
        Some((marked, mark_length)) => {
            plain.consume(mark_length);
            marked
        }
        None => encoding.unwrap_or(encoding_rs::UTF_8),
    };
    if encoding == encoding_rs::UTF_8 {
        return Ok((plain, false));
    }
    let mut builder = DecodeReaderBytesBuilder::new();
    let decoded = builder
        .encoding(Some(encoding))
        .bom_sniffing(false)
        .build(plain);
    Ok((Box::new(BufReader::new(decoded)), true))
}

/// The bytes by which a checkpoint knows a text `file`: its text as UTF-8.
pub(in crate::source) fn content(
    format: &impl TextFormat,
    file: &File,
) -> Result<Box<dyn BufRead + Send>> {
    match open_text(file, format.text_options().encoding) {
        Ok((text, _)) => Ok(text),
        Err(error) => Err(file.read_error(&error)),
    }
}

impl Input {
    fn open(file: &File, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let (text, is_decoded) = open_text(file, encoding)?;
        Ok(Self {
            file: file.clone(),
            reader: Box::new(text.take(file.span.end)),
            pending: Chunk::empty(is_decoded),
            digest: file.wants_digest.then(DigestBuilder::default),
            mask: None,
        })
    }

    /// Leaves out the next `length` bytes. Their lines are still counted.
    fn skip(&mut self, mut length: u64) -> Result<()> {
        while length > 0 {
            self.fill(CHUNK_BYTES)?;
            let end = length.min(self.pending.bytes.len() as u64);
            if end == 0 {
                return Err(file_changed().at(self.file.shown()));
            }
            self.cut(end as usize);
            length -= end;
        }
        Ok(())
    }

    /// Reads until `size` bytes are pending, or the file ends.
    fn fill(&mut self, size: usize) -> Result<()> {
        let bytes = &mut self.pending.bytes;
        let wanted = size.saturating_sub(bytes.len());
        if self.pending.is_last {
            return Ok(());
        }
        bytes.reserve(wanted.min((self.file.size as usize).saturating_add(1)));
        let read = self
            .reader
            .by_ref()
            .take(wanted as u64)
            .read_to_end(bytes)
            .map_err(|error| self.file.read_error(&error))?;
        let start = bytes.len() - read;
        if let Some(digest) = &mut self.digest {
            digest.update(&bytes[start..]);
        }
        self.pending.is_last |= read < wanted;
        if let Some(mask) = &mut self.mask {
            mask.apply(&mut bytes[start..], self.pending.is_last)
                .map_err(|error| error.at(self.file.shown()))?;
        }
        Ok(())
    }

    /// Doubles what is pending, in search of the end of its first record.
    fn fill_more(&mut self) -> Result<()> {
        let length = self.pending.bytes.len();
        if length > MAX_RECORD_BYTES {
            return Err(
                Error::invalid("the record that starts here is larger than 64 MiB")
                    .with_help("look for a quote or a bracket that is never closed")
                    .at(self.pending.location(&self.file, 0)),
            );
        }
        self.fill((length * 2).min(MAX_RECORD_BYTES + 1))
    }

    /// Takes the first `end` pending bytes as a chunk.
    fn cut(&mut self, end: usize) -> Chunk {
        let first_line = self.pending.line_at(end);
        let rest = Chunk {
            bytes: self.pending.bytes.split_off(end),
            first_line,
            is_first: false,
            ..self.pending
        };
        Chunk {
            is_last: false,
            ..std::mem::replace(&mut self.pending, rest)
        }
    }
}
