//! The grammar of CSV. A quote opens a field only at its start; anywhere else it is text, as in
//! `5" pipe`. Cutting a file into chunks and splitting a chunk into fields must agree on that.

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quote: Option<u8>,
    /// `\n`, with or without `\r` before it; or `\r` alone.
    pub(crate) line_end: u8,
    /// Spaces after a delimiter are layout, as in `id, name`.
    pub(super) is_padded: bool,
}

impl Dialect {
    /// The end of the last whole record in `bytes`, which start with a record. Only quotes are
    /// looked at.
    pub(crate) fn last_record_end(&self, bytes: &[u8]) -> Option<usize> {
        let line_end_in = |range: Range<usize>| {
            memchr::memrchr(self.line_end, &bytes[range.clone()]).map(|at| range.start + at + 1)
        };
        let Some(quote) = self.quote else {
            return line_end_in(0..bytes.len());
        };
        let mut quotes = memchr::memchr_iter(quote, bytes).peekable();
        // The stretches outside quotes: where the current one starts, and the last record that any
        // ended.
        let (mut outside, mut end) = (0, None);
        while let Some(at) = quotes.next() {
            let before = bytes[..at]
                .iter()
                .rfind(|byte| !(self.is_padded && **byte == b' '));
            if before.is_some_and(|byte| *byte != self.delimiter && *byte != self.line_end) {
                continue;
            }
            end = line_end_in(outside..at).or(end);
            outside = loop {
                let Some(closing) = quotes.next() else {
                    return end;
                };
                if quotes.next_if_eq(&(closing + 1)).is_none() {
                    break closing + 1;
                }
            };
        }
        line_end_in(outside..bytes.len()).or(end)
    }

    /// The pieces of a field's value, which lacks the second of each two quotes.
    pub(super) fn pieces<'a>(&self, text: &'a str, field: &Field) -> impl Iterator<Item = &'a str> {
        let quotes = self
            .quote
            .filter(|_| field.has_escapes)
            .map(|quote| memchr::memchr_iter(quote, text.as_bytes()));
        let (ends, mut start) = (
            quotes
                .into_iter()
                .flatten()
                .skip(1)
                .step_by(2)
                .chain([text.len()]),
            0,
        );
        ends.map(move |end| {
            text.get(std::mem::replace(&mut start, end + 1)..end)
                .unwrap_or_default()
        })
    }

    pub(super) fn unescaped(&self, bytes: &[u8], field: &Field) -> String {
        self.pieces(&String::from_utf8_lossy(&bytes[field.span.clone()]), field)
            .collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Delimiter,
    /// With the end of the record, before its line break.
    Record(usize),
    Unclosed,
}

#[derive(Debug)]
pub(super) struct Field {
    /// Inside any quotes.
    pub(super) span: Range<usize>,
    pub(super) is_quoted: bool,
    pub(super) has_escapes: bool,
    pub(super) has_stray_text: bool,
    pub(super) end: End,
}

/// The fields of some text. Delimiters, quotes and line ends are found 64 bytes at a time.
pub(super) struct Fields<'a> {
    dialect: Dialect,
    /// The quote, or the delimiter again if there is none.
    quote: u8,
    bytes: &'a [u8],
    position: usize,
    /// Where the current block ends, and a bit for each special byte in it that is not taken yet.
    block_end: usize,
    specials: u64,
}

impl<'a> Fields<'a> {
    pub(super) fn new(dialect: &Dialect, bytes: &'a [u8]) -> Self {
        Self {
            dialect: *dialect,
            quote: dialect.quote.unwrap_or(dialect.delimiter),
            bytes,
            position: 0,
            block_end: 0,
            specials: 0,
        }
    }

    pub(super) fn position(&self) -> usize {
        self.position.min(self.bytes.len())
    }

    pub(super) fn is_done(&self) -> bool {
        self.position >= self.bytes.len()
    }

    #[inline(never)]
    fn load_block(&mut self) {
        let rest = &self.bytes[self.block_end..];
        let mut flags = [0_u8; 64];
        let (delimiter, line_end, quote) =
            (self.dialect.delimiter, self.dialect.line_end, self.quote);
        let flag = |(flag, byte): (&mut u8, &u8)| {
            *flag = u8::from((*byte == delimiter) | (*byte == line_end) | (*byte == quote))
        };
        // With its length known, the compiler makes a few vector instructions of the first arm.
        match rest.first_chunk::<64>() {
            Some(block) => flags.iter_mut().zip(block).for_each(flag),
            None => flags.iter_mut().zip(rest).for_each(flag),
        }
        // The product gathers the lowest bits of eight bytes in its highest byte.
        let words = flags
            .as_chunks::<8>()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56);
        self.specials = words
            .enumerate()
            .fold(0, |all, (index, bits)| all | bits << (index * 8));
        self.block_end += 64;
    }

    /// The position of the next special byte, or else of the end.
    #[inline(always)]
    fn next_special(&mut self) -> usize {
        while self.specials == 0 {
            if self.block_end >= self.bytes.len() {
                return self.bytes.len();
            }
            self.load_block();
        }
        let at = self.block_end - 64 + self.specials.trailing_zeros() as usize;
        self.specials &= self.specials - 1;
        at
    }

    #[inline]
    fn is_quote(&self, at: usize) -> bool {
        self.bytes
            .get(at)
            .is_some_and(|byte| Some(*byte) == self.dialect.quote)
    }

    /// Moves past the next delimiter or line end, and gives where the text from `start` ends.
    #[inline(always)]
    fn finish(&mut self, start: usize) -> (usize, End) {
        let mut at = self.next_special();
        while self.is_quote(at) {
            at = self.next_special();
        }
        self.position = at + 1;
        if self.bytes.get(at) == Some(&self.dialect.delimiter) {
            return (at, End::Delimiter);
        }
        let end = if at > start && self.bytes[at - 1] == b'\r' {
            at - 1
        } else {
            at
        };
        (end, End::Record(end))
    }

    #[inline(always)]
    pub(super) fn next_field(&mut self) -> Field {
        let mut start = self.position();
        while self.dialect.is_padded && self.bytes.get(start) == Some(&b' ') {
            start += 1;
        }
        if self.is_quote(start) {
            return self.quoted(start + 1);
        }
        let (end_of_text, end) = self.finish(start);
        Field {
            span: start..end_of_text,
            is_quoted: false,
            has_escapes: false,
            has_stray_text: false,
            end,
        }
    }

    fn quoted(&mut self, start: usize) -> Field {
        let mut has_escapes = false;
        self.next_special();
        let closing = loop {
            let at = self.next_special();
            if at == self.bytes.len() {
                self.position = at;
                return Field {
                    span: start..at,
                    is_quoted: true,
                    has_escapes,
                    has_stray_text: false,
                    end: End::Unclosed,
                };
            } else if self.is_quote(at) && self.is_quote(at + 1) {
                has_escapes = true;
                self.next_special();
            } else if self.is_quote(at) {
                break at;
            }
        };
        let (end_of_text, end) = self.finish(closing + 1);
        let has_stray_text = self.bytes[closing + 1..end_of_text]
            .iter()
            .any(|byte| *byte != b' ');
        Field {
            span: start..closing,
            is_quoted: true,
            has_escapes,
            has_stray_text,
            end,
        }
    }
}
