//! Splitting the records of a JSON file into cells. A record that is written like the one before it
//! is read by a [`Template`], and any other by the parser.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use pramen_core::error::shown;

use super::keys::{Keys, Slot};
use super::template::Template;
use crate::source::convert::{JsonToken, Kind, read_token};
use crate::source::task::FileScanTask;
use crate::source::text::{Cell, Cells, Chunk, Layout};
use crate::value::{JsonNesting, MAX_JSON_DEPTH, check_json_depth};
use crate::{Error, Result};

/// How the records of a JSON file are arranged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JsonLayout {
    /// One on each line. Only here can a record with broken syntax be told from its neighbours, and
    /// set aside.
    Lines,
    /// As the elements of an array.
    Array,
    /// One after another, each on any number of lines.
    Sequence,
}

impl Layout for JsonLayout {
    /// There is no header to bind: keys are matched to columns as they turn up.
    type Binding = ();

    fn last_record_end(&self, bytes: &[u8], is_first: bool) -> Option<usize> {
        if *self == Self::Lines {
            return memchr::memrchr(b'\n', bytes).map(|at| at + 1);
        }
        let depth_between_records = usize::from(*self == Self::Array);
        let mut nesting = JsonNesting::default();
        nesting.depth = if is_first { 0 } else { depth_between_records };
        let mut end = None;
        for (at, byte) in bytes.iter().enumerate() {
            if nesting.step(*byte) && nesting.depth == depth_between_records {
                end = Some(at + 1);
            }
        }
        end
    }

    fn length_for(&self, bytes: &[u8], records: usize) -> usize {
        let mut starts = memchr::memchr_iter(b'{', bytes);
        // Counting is much quicker than finding each.
        match starts.clone().count() > records {
            true => starts.nth(records).unwrap_or(bytes.len()),
            false => bytes.len(),
        }
    }

    fn split_all<'a>(&self, text: &'a str, chunk: &Chunk) -> (Vec<String>, Cells<'a>) {
        let mut splitter = Splitter::new(*self, text, Cells::new(text, 0, 0), Keys::all());
        splitter.split(chunk);
        let names = splitter.keys.into_names();
        splitter.cells.columns.resize(names.len(), Vec::new());
        (names, splitter.cells)
    }

    fn bind(&self, _: &FileScanTask) -> Result<()> {
        Ok(())
    }

    fn split<'a>(&self, text: &'a str, chunk: &Chunk, _: &(), task: &FileScanTask) -> Cells<'a> {
        let cells = Cells::new(text, task.spec.wanted.len(), 1024);
        let mut splitter = Splitter::new(*self, text, cells, Keys::wanted_by(task));
        splitter.split(chunk);
        splitter.cells
    }
}

/// Why a record gave no row.
enum RecordError {
    /// It is not JSON.
    Syntax(JiterError),
    /// It cannot be a row, but the rest of the file is unaffected.
    Invalid(Error),
    /// The file cannot be read any further.
    Fatal(Error),
}

impl From<JiterError> for RecordError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Splits one chunk. All offsets are into `text`.
struct Splitter<'a, 'k> {
    layout: JsonLayout,
    text: &'a str,
    cells: Cells<'a>,
    keys: Keys<'k>,
    template: Template<'a>,
}

impl<'a, 'k> Splitter<'a, 'k> {
    fn new(layout: JsonLayout, text: &'a str, cells: Cells<'a>, keys: Keys<'k>) -> Self {
        Self {
            layout,
            text,
            cells,
            keys,
            template: Template::default(),
        }
    }

    /// Reads every record, or as far as the first fatal error.
    fn split(&mut self, chunk: &Chunk) {
        match self.layout {
            JsonLayout::Array => self.split_array(chunk),
            JsonLayout::Lines | JsonLayout::Sequence => self.split_sequence(),
        }
    }

    /// The first offset from `at` on that is not white space.
    fn skip_space(&self, at: usize) -> usize {
        let bytes = self.text.as_bytes();
        bytes.len() - bytes[at..].trim_ascii_start().len()
    }

    fn split_sequence(&mut self) {
        let bytes = self.text.as_bytes();
        let mut at = self.skip_space(0);
        while at < bytes.len() {
            let limit = if self.layout == JsonLayout::Lines {
                memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length)
            } else {
                bytes.len()
            };
            let Some(end) = self.record(at, limit) else {
                return;
            };
            at = self.skip_space(end);
        }
    }

    fn split_array(&mut self, chunk: &Chunk) {
        let bytes = self.text.as_bytes();
        let mut at = self.skip_space(0);
        let mut is_open = !chunk.is_first;
        while at < bytes.len() {
            let next = self.skip_space(at + usize::from(bytes[at].is_ascii()));
            match (bytes[at], is_open, bytes.get(next)) {
                (b'[', false, Some(b']')) => {
                    is_open = true;
                    at = next;
                }
                (b'[', false, _) | (b',', true, _) => {
                    is_open = true;
                    let Some(end) = self.record(next, bytes.len()) else {
                        return;
                    };
                    at = self.skip_space(end);
                }
                (b']', true, _) => {
                    is_open = false;
                    at = next;
                }
                _ => {
                    let error = Error::invalid(
                        "this is not JSON: expected `,` or `]` between the objects of an array",
                    );
                    self.cells.add_bad_record(at, at..at, error, true);
                    return;
                }
            }
        }
        if is_open && chunk.is_last {
            let error = Error::invalid("the file ends before its array is closed");
            self.cells.add_bad_record(at, at..at, error, true);
        }
    }

    /// Reads the record at `start`, which may reach as far as `limit`. Returns where it ends, or
    /// `None` if reading cannot go on.
    fn record(&mut self, start: usize, limit: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let is_line = self.layout == JsonLayout::Lines;
        if let Some(end) = self.template.read(bytes, start, &mut self.cells)
            && end <= limit
            && (!is_line || matches!(bytes[end..limit], [] | [b'\r']))
        {
            let end = if is_line { limit } else { end };
            self.cells.records.push(start..end);
            return Some(end);
        }
        self.cells.drop_row();
        let mut parser = Jiter::new(&bytes[start..limit]).with_allow_inf_nan();
        let mut read = self.object(&mut parser, start);
        if is_line {
            read = read.and_then(|()| Ok(parser.finish()?));
        }
        match read {
            Ok(()) => {
                let end = if is_line {
                    limit
                } else {
                    start + parser.current_index()
                };
                self.cells.records.push(start..end);
                Some(end)
            }
            Err(error) => self.bad_record(start..limit, error),
        }
    }

    /// Notes the bad record that starts `span`. Returns where it ends, if that can be told and
    /// reading may go on from there.
    fn bad_record(&mut self, span: Range<usize>, error: RecordError) -> Option<usize> {
        let line_end = (self.layout == JsonLayout::Lines).then_some(span.end);
        let value_end = || {
            let mut parser = Jiter::new(&self.text.as_bytes()[span.clone()]).with_allow_inf_nan();
            parser.next_skip().ok()?;
            Some(span.start + parser.current_index())
        };
        let mut offset = span.start;
        let (error, end) = match error {
            RecordError::Fatal(error) => (error, None),
            RecordError::Invalid(error) => (error, line_end.or_else(value_end)),
            RecordError::Syntax(error) => {
                let at = self.text.floor_char_boundary(span.start + error.index);
                offset = at.min(span.end);
                (self.syntax_error(error, at, &span), line_end)
            }
        };
        let record = span.start..end.unwrap_or(span.start);
        self.cells
            .add_bad_record(offset, record, error, end.is_none());
        end
    }

    /// Our error for the parser's at the offset `at`. It quotes some of the text of `span`.
    fn syntax_error(&self, error: JiterError, at: usize, span: &Range<usize>) -> Error {
        let start = self
            .text
            .floor_char_boundary(at.saturating_sub(30))
            .max(span.start);
        let end = self
            .text
            .floor_char_boundary(at + 10)
            .min(span.end)
            .max(span.start);
        Error::invalid(match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                format!("the record is nested more than {MAX_JSON_DEPTH} levels deep")
            }
            other => format!(
                "this is not JSON: {other}, near {}",
                shown(&self.text[start..end])
            ),
        })
    }

    /// Adds the cells of the object that `parser` is at, and teaches the template its form. The
    /// parser's text begins at `start`.
    fn object(&mut self, parser: &mut Jiter, start: usize) -> Result<(), RecordError> {
        if parser.peek()? != Peek::Object {
            parser.next_skip()?;
            return Err(RecordError::Invalid(Error::invalid(format!(
                "{} is not an object, as a record must be",
                shown(&String::from_utf8_lossy(parser.slice_to_current(0)))
            ))));
        }
        let bytes = self.text.as_bytes();
        let row = self.cells.records.len();
        self.keys.start_record();
        self.template.start(start);
        let mut key = parser.next_object_bytes()?;
        while let Some(name) = key {
            let slot = self.keys.slot(name).map_err(RecordError::Fatal)?;
            // A value that is not wanted is only skipped, which is what reading it raw does.
            let is_raw = slot.is_none_or(|slot| slot.is_raw);
            // This moves the parser past any space before the value.
            parser.peek()?;
            let value_start = start + parser.current_index();
            let token = read_token(parser, is_raw)?;
            self.template
                .learn(bytes, value_start..start + parser.current_index(), slot);
            let cell = match token {
                JsonToken::Null => Cell::NULL,
                JsonToken::Span(Kind::Json, span) => {
                    let span = start + span.start..start + span.end;
                    if let Err(misfit) =
                        check_json_depth(self.text.get(span.clone()).unwrap_or_default())
                    {
                        let error = Error::invalid(format!("the record {}", misfit.why()));
                        return Err(RecordError::Invalid(error));
                    }
                    Cell::new(Kind::Json, span)
                }
                JsonToken::Span(kind, span) => {
                    Cell::new(kind, start + span.start..start + span.end)
                }
                JsonToken::Unescaped(text) => self.cells.store(Kind::String, [text.as_str()]),
            };
            if let Some(Slot { index, .. }) = slot {
                if index >= self.cells.columns.len() {
                    self.cells.columns.resize(index + 1, Vec::new());
                }
                let column = &mut self.cells.columns[index];
                if column.len() > row {
                    return Err(RecordError::Invalid(Error::invalid(format!(
                        "the record has the key {} twice",
                        shown(self.keys.name(index))
                    ))));
                }
                column.resize(row, Cell::NULL);
                column.push(cell);
            }
            key = parser.next_key_bytes()?;
        }
        self.template.finish(bytes, start + parser.current_index());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::convert::Value;
    use crate::source::formats::json::sniff::sniff;

    /// Each record's `a`, up to the first fatal error.
    fn values(layout: JsonLayout, text: &str, is_first: bool, is_last: bool) -> Vec<String> {
        let mut chunk = Chunk::empty(false);
        chunk.is_first = is_first;
        chunk.is_last = is_last;
        let (names, cells) = layout.split_all(text, &chunk);
        let column = names.iter().position(|name| name == "a");
        let rows = (0..cells.records.len()).map(|row| {
            format!(
                "{:?}",
                column.map_or(Value::Null, |column| cells.value(column, row))
            )
        });
        rows.chain(
            cells
                .bad_records
                .iter()
                .filter(|bad| bad.is_fatal)
                .map(|_| "fatal".to_owned()),
        )
        .collect()
    }

    fn record() -> impl Strategy<Value = serde_json::Value> {
        let leaf = prop_oneof![
            Just(serde_json::Value::Null),
            any::<i32>().prop_map(Into::into),
            r#"[a\]\[{}",\\\né]{0,6}"#.prop_map(Into::into)
        ];
        let value = leaf.prop_recursive(3, 8, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Into::into),
                inner.prop_map(|inner| serde_json::json!({"a": inner}))
            ]
        });
        (value.clone(), value).prop_map(|(a, b)| serde_json::json!({"b": b, "a": a}))
    }

    fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 500,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn reading_in_chunks_equals_reading_in_one_pass(
            records in prop::collection::vec(record(), 1..8),
            form in 0..4,
            size in 1..60_usize,
        ) {
            let text = match form {
                0 => records.iter().map(|record| format!("{record}\r\n")).collect(),
                1 => records.iter().map(|record| format!("{record:#}")).collect(),
                2 => format!("{:#}", serde_json::json!(records)),
                _ => serde_json::json!(records).to_string(),
            };
            let layout = sniff(text.as_bytes()).unwrap();
            let mut rest = text.as_str();
            let mut chunked = Vec::new();
            loop {
                let is_first = rest.len() == text.len();
                let end = (size..rest.len())
                    .find_map(|size| layout.last_record_end(&rest.as_bytes()[..size], is_first));
                let chunk = &rest[..end.unwrap_or(rest.len())];
                chunked.extend(values(layout, chunk, is_first, end.is_none()));
                let Some(end) = end else { break };
                rest = &rest[end..];
            }
            prop_assert_eq!(chunked.len(), records.len());
            prop_assert_eq!(chunked, values(layout, &text, true, true));
        }

        #[test]
        fn a_record_like_the_last_reads_as_it_would_alone(
            value in r#"[-0-9.e]{1,5}|"[aé "\\\t]{0,18}"|(true|false|null)[a }]?"#,
        ) {
            let record = format!("{{\"a\": {value}, \"b\": 1000000}}\n");
            let both = format!("{{\"a\": 1, \"b\": 2}}\n{record}");
            let after = values(JsonLayout::Lines, &both, true, true);
            prop_assert_eq!(&after[1..], values(JsonLayout::Lines, &record, true, true));
        }

        #[test]
        fn no_text_panics(text in r#"[\]\[{}",:\\\n a1é]{0,40}"#, is_first: bool) {
            for layout in [JsonLayout::Lines, JsonLayout::Array, JsonLayout::Sequence] {
                prop_assert!(values(layout, &text, is_first, true).len() <= text.len() + 1);
            }
        }
    }
}
