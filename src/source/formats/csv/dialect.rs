//! The grammar of CSV. A quote opens a field only at its start; anywhere else it is text, as in
//! `5" pipe`. Cutting a file into chunks and splitting a chunk into fields must agree on that.

use std::ops::Range;

/// The characters that give a file its structure.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// `None` if quoting is turned off.
    pub(super) quote: Option<u8>,
    /// Within quotes, it makes text of a quote or of itself. Doubling a quote always does that.
    pub(super) escape: Option<u8>,
    /// A line that starts with it, outside quotes, is no record.
    pub(super) comment: Option<u8>,
    /// `\n`, with or without `\r` before it; or `\r` alone.
    pub(super) line_end: u8,
    /// Spaces at the start of a field are not part of its value, as in `id, name`.
    pub(super) is_padded: bool,
}

impl Dialect {
    /// The end of the last whole record in `bytes`, which start with a record. It goes from
    /// quote to quote, and so is much faster than splitting the fields.
    pub(super) fn last_record_end(&self, bytes: &[u8]) -> Option<usize> {
        let line_end_in = |range: Range<usize>| {
            memchr::memrchr(self.line_end, &bytes[range.clone()]).map(|at| range.start + at + 1)
        };
        let Some(quote) = self.quote else {
            return line_end_in(0..bytes.len());
        };
        let mut quotes = memchr::memchr_iter(quote, bytes).peekable();
        // Where the current stretch outside quotes starts.
        let mut outside = 0;
        // The end of the last record in any earlier such stretch.
        let mut end = None;
        while let Some(at) = quotes.next() {
            let before = bytes[..at]
                .iter()
                .rfind(|byte| !(self.is_padded && **byte == b' '));
            // A quote that is not at the start of a field is text.
            if before.is_some_and(|byte| *byte != self.delimiter && *byte != self.line_end) {
                continue;
            }
            let line_start = line_end_in(outside..at);
            end = line_start.or(end);
            let line_start = line_start.or((outside == 0).then_some(0));
            if line_start.is_some_and(|start| self.starts_comment(bytes, start)) {
                // The rest of the line need not be searched again for each of its quotes.
                let Some(length) = memchr::memchr(self.line_end, &bytes[at..]) else {
                    return end;
                };
                outside = at + length;
                while quotes.next_if(|next| *next < outside).is_some() {}
                continue;
            }
            outside = loop {
                let Some(closing) = quotes.next() else {
                    return end;
                };
                if !self.is_escaped(bytes, closing) && quotes.next_if_eq(&(closing + 1)).is_none() {
                    break closing + 1;
                }
            };
        }
        line_end_in(outside..bytes.len()).or(end)
    }

    /// Whether the line that starts at `start` is a comment.
    #[inline]
    fn starts_comment(&self, bytes: &[u8], start: usize) -> bool {
        self.comment.is_some() && bytes.get(start) == self.comment.as_ref()
    }

    /// Whether the quote at `at`, which is within quotes, follows an odd number of escapes.
    #[inline]
    fn is_escaped(&self, bytes: &[u8], at: usize) -> bool {
        self.escape.is_some_and(|escape| {
            let before = bytes[..at].iter().rev();
            before.take_while(|byte| **byte == escape).count() % 2 == 1
        })
    }

    /// The pieces that make up the value of `field`, whose span has `text`. They are what lies
    /// around each character that only escapes the next.
    pub(super) fn pieces<'a>(&self, text: &'a str, field: &Field) -> impl Iterator<Item = &'a str> {
        let bytes = text.as_bytes();
        let quote = self.quote.filter(|_| field.has_escapes);
        let escape = self.escape;
        let marks = quote.map(|quote| memchr::memchr2_iter(quote, escape.unwrap_or(quote), bytes));
        let mut escaped = None;
        let escapes = marks.into_iter().flatten().filter(move |at| {
            let next = bytes.get(at + 1).copied();
            let escapes_next = escaped != Some(*at)
                && (next == quote || (next == escape && next == Some(bytes[*at])));
            if escapes_next {
                escaped = Some(at + 1);
            }
            escapes_next
        });
        let mut start = 0;
        escapes.chain([text.len()]).map(move |end| {
            text.get(std::mem::replace(&mut start, end + 1)..end)
                .unwrap_or_default()
        })
    }

    /// The value of `field` of `bytes`, with U+FFFD for what is not UTF-8.
    pub(super) fn unescaped(&self, bytes: &[u8], field: &Field) -> String {
        self.pieces(&String::from_utf8_lossy(&bytes[field.span.clone()]), field)
            .collect()
    }
}

/// What ends a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Delimiter,
    /// The end of a line or of the text. It has the offset at which the record ends, before any
    /// line break.
    Record(usize),
    /// The end of the text, inside quotes.
    Unclosed,
}

/// One field of a record.
#[derive(Debug)]
pub(super) struct Field {
    /// Where its text is, inside any quotes.
    pub(super) span: Range<usize>,
    pub(super) is_quoted: bool,
    /// It has doubled quotes, each pair of which stands for one, or the escape character.
    pub(super) has_escapes: bool,
    /// Something other than spaces follows its closing quote.
    pub(super) has_stray_text: bool,
    pub(super) end: End,
}

/// The fields of some text. Its special bytes, which are delimiters, quotes and line ends, are
/// found in blocks of 64 bytes.
pub(super) struct Fields<'a> {
    dialect: Dialect,
    /// The quote, or the delimiter again if there is none.
    quote: u8,
    bytes: &'a [u8],
    /// Where the next field starts. It may be one past the end.
    position: usize,
    /// Where the current block ends.
    block_end: usize,
    /// A bit for each special byte of the current block that has not been passed yet.
    specials: u64,
}

impl<'a> Fields<'a> {
    /// The fields of `bytes`, which start with a record.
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

    /// The offset at which the next field starts.
    pub(super) fn position(&self) -> usize {
        self.position.min(self.bytes.len())
    }

    /// Whether all the text has been read.
    pub(super) fn is_done(&self) -> bool {
        self.position >= self.bytes.len()
    }

    /// Moves on to the next block, and finds its special bytes.
    #[inline(never)]
    fn load_block(&mut self) {
        let rest = &self.bytes[self.block_end..];
        let mut flags = [0_u8; 64];
        let delimiter = self.dialect.delimiter;
        let line_end = self.dialect.line_end;
        let quote = self.quote;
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

    /// Passes the next special byte and returns its offset, or else that of the end.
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

    /// Moves past the next delimiter or line end. Returns where the text from `start` ends, and
    /// what ends it.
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

    /// Moves past the line that starts here, if it is a comment, and returns whether it was.
    #[inline]
    pub(super) fn skip_comment(&mut self) -> bool {
        if !self.dialect.starts_comment(self.bytes, self.position) {
            return false;
        }
        let mut at = self.next_special();
        while (self.bytes.get(at)).is_some_and(|byte| *byte != self.dialect.line_end) {
            at = self.next_special();
        }
        self.position = at + 1;
        true
    }

    /// Reads one field, and moves past what ends it.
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

    /// Reads a field whose opening quote is just before `start`.
    fn quoted(&mut self, start: usize) -> Field {
        let mut has_escapes = false;
        // This passes the opening quote.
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
            }
            if !self.is_quote(at) || self.dialect.is_escaped(self.bytes, at) {
                continue;
            }
            if !self.is_quote(at + 1) {
                break at;
            }
            has_escapes = true;
            self.next_special();
        };
        if let Some(escape) = self.dialect.escape {
            has_escapes |= self.bytes[start..closing].contains(&escape);
        }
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
