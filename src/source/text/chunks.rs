//! From a file's bytes to chunks of whole records.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::convert::Style;
use super::marks::Marks;
use super::{TextOptions, csv, json};
use crate::source::{File, Format, Source};
use crate::{Error, Result};

pub(super) const CHUNK_BYTES: usize = 512 << 10;
const LARGEST_RECORD: usize = 64 << 20;

/// How one file is written.
#[derive(Debug)]
pub(super) enum Layout {
    Csv(csv::Layout),
    Json(json::Layout),
}

impl Layout {
    fn line_end(&self) -> u8 {
        match self {
            Self::Csv(csv) => csv.dialect.line_end,
            Self::Json(_) => b'\n',
        }
    }

    pub(super) fn style<'a>(&self, options: &'a TextOptions) -> Style<'a> {
        let guess = match self {
            Self::Csv(csv) => csv.marks,
            Self::Json(_) => Marks::Unknown,
        };
        Style {
            marks: options.decimal.map_or(guess, Marks::Stated),
            date_format: options.date_format.as_deref(),
            timestamp_format: options.timestamp_format.as_deref(),
        }
    }
}

/// Whole records.
#[derive(Debug)]
pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    pub(super) first_line: usize,
    pub(super) is_first: bool,
    pub(super) is_last: bool,
    /// The file is in another encoding, whose decoder marks bad bytes with U+FFFD.
    pub(super) is_decoded: bool,
}

impl Chunk {
    pub(super) fn text(&self, file: &File, layout: &Layout) -> Result<&str> {
        let at = match simdutf8::compat::from_utf8(&self.bytes) {
            Ok(text) => match self
                .is_decoded
                .then(|| text.find(char::REPLACEMENT_CHARACTER))
                .flatten()
            {
                Some(at) => at,
                None => return Ok(text),
            },
            Err(error) => error.valid_up_to(),
        };
        let around = String::from_utf8_lossy(
            &self.bytes[at.saturating_sub(12)..(at + 12).min(self.bytes.len())],
        );
        Err(wrong_encoding(&around, self.is_decoded).at(self.place(file, layout, at)))
    }

    /// The file and line of the byte at `offset`.
    pub(super) fn place(&self, file: &File, layout: &Layout, offset: usize) -> String {
        let before = &self.bytes[..offset.min(self.bytes.len())];
        format!(
            "{}, line {}",
            file.shown(),
            self.first_line + memchr::memchr_iter(layout.line_end(), before).count()
        )
    }
}

pub(super) fn wrong_encoding(around: &str, is_decoded: bool) -> Error {
    let error = Error::invalid(format!(
        "the bytes at {} are not {}",
        pramen_core::error::shown(around),
        if is_decoded {
            "of the file's encoding"
        } else {
            "UTF-8"
        }
    ));
    error.with_help(
        "name the file's encoding in the source's options, as in encoding 'windows-1252'",
    )
}

pub(in crate::source) fn looks_compressed(file: &File) -> bool {
    file.relative
        .rsplit_once('.')
        .is_some_and(|(_, extension)| crate::source::is_compression(extension))
}

/// The file's text as UTF-8, and whether it had to be decoded.
fn open(file: &File, options: &TextOptions) -> std::io::Result<(Box<dyn Read + Send>, bool)> {
    let capacity = (file.size as usize).clamp(16, 32 << 10);
    let mut raw = BufReader::with_capacity(capacity, file.open().map_err(std::io::Error::other)?);
    let mut plain: Box<dyn BufRead + Send> = match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(raw))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(BufReader::new(zstd::Decoder::with_buffer(raw)?))
        }
        _ => Box::new(raw),
    };
    let marked = encoding_rs::Encoding::for_bom(plain.fill_buf()?);
    plain.consume(marked.map_or(0, |(_, length)| length));
    Ok(
        match marked
            .map(|(encoding, _)| encoding)
            .or(options.encoding)
            .filter(|encoding| *encoding != encoding_rs::UTF_8)
        {
            Some(encoding) => (
                Box::new(
                    DecodeReaderBytesBuilder::new()
                        .encoding(Some(encoding))
                        .bom_sniffing(false)
                        .build(plain),
                ),
                true,
            ),
            None => (plain, false),
        },
    )
}

pub(super) struct Chunks {
    file: File,
    reader: Box<dyn Read + Send>,
    pub(super) layout: Arc<Layout>,
    /// What has been read and not handed on yet, from the start of a record.
    next: Chunk,
    is_done: bool,
}

impl Chunks {
    /// `known` are the names of columns that the file is expected to have.
    pub(super) fn open(source: &Source, file: &File, known: &[&str]) -> Result<Self> {
        let (reader, is_decoded) =
            open(file, &source.text).map_err(|error| file.failure(&error))?;
        let next = Chunk {
            bytes: Vec::new(),
            first_line: 1,
            is_first: true,
            is_last: false,
            is_decoded,
        };
        let mut this = Self {
            file: file.clone(),
            reader,
            layout: Arc::new(Layout::Json(json::Layout::Lines)),
            next,
            is_done: false,
        };
        this.fill(CHUNK_BYTES)?;
        let layout = loop {
            let (head, is_all) = (&this.next.bytes[..], this.next.is_last);
            let sniffed = match source.format {
                Format::Csv => csv::sniff(head, is_all, source, known)
                    .map(|found| found.map(|(layout, start)| (Layout::Csv(layout), start))),
                _ => json::sniff(head).map(|layout| Some((Layout::Json(layout), 0))),
            };
            match sniffed.map_err(|error| error.at(file.shown()))? {
                Some(found) => break found,
                None => this.fill_more()?,
            }
        };
        this.layout = Arc::new(layout.0);
        if layout.1 > 0 {
            this.cut(layout.1);
        }
        Ok(this)
    }

    fn fill(&mut self, size: usize) -> Result<()> {
        let wanted = size.saturating_sub(self.next.bytes.len());
        self.next
            .bytes
            .reserve(wanted.min((self.file.size as usize).saturating_add(1)));
        let read = self
            .reader
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut self.next.bytes)
            .map_err(|error| self.file.failure(&error))?;
        self.next.is_last |= read < wanted;
        Ok(())
    }

    /// Doubles what is held, in search of the end of its first record.
    fn fill_more(&mut self) -> Result<()> {
        if self.next.bytes.len() > LARGEST_RECORD {
            let error = Error::invalid("the record that starts here is larger than 64 MiB")
                .with_help("look for a quote or a bracket that is never closed");
            return Err(error.at(self.next.place(&self.file, &self.layout, 0)));
        }
        self.fill((self.next.bytes.len() * 2).min(LARGEST_RECORD + 1))
    }

    /// Hands on the first `end` bytes.
    fn cut(&mut self, end: usize) -> Chunk {
        let first_line = self.next.first_line
            + memchr::memchr_iter(self.layout.line_end(), &self.next.bytes[..end]).count();
        let rest = Chunk {
            bytes: self.next.bytes.split_off(end),
            first_line,
            is_first: false,
            ..self.next
        };
        Chunk {
            is_last: false,
            ..std::mem::replace(&mut self.next, rest)
        }
    }

    fn read(&mut self) -> Result<Chunk> {
        self.fill(CHUNK_BYTES)?;
        while !self.next.is_last {
            let end = match &*self.layout {
                Layout::Csv(csv) => csv.dialect.last_record_end(&self.next.bytes),
                Layout::Json(json) => json.last_record_end(&self.next.bytes, self.next.is_first),
            };
            match end {
                Some(end) => return Ok(self.cut(end)),
                None => self.fill_more()?,
            }
        }
        self.is_done = true;
        Ok(Chunk {
            bytes: std::mem::take(&mut self.next.bytes),
            ..self.next
        })
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        (!self.is_done).then(|| self.read().inspect_err(|_| self.is_done = true))
    }
}
