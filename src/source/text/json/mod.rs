//! JSON: one object on each line, one array of objects, or objects one after another.

mod keys;
mod template;
mod value;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use self::keys::{Keys, Slot};
use self::template::Template;
use self::value::{Read, read_value};
pub(super) use self::value::{elements, members};
use super::cells::{Cell, Cells, Kind};
use super::chunks::Chunk;
use crate::source::scan::FileScan;
use crate::value::{JsonNesting, check_json_depth};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Here alone a broken record can be told from its neighbours, and set aside.
    Lines,
    Array,
    Sequence,
}

pub(super) fn sniff(head: &[u8]) -> Result<Layout> {
    let mut lines = head
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    let is_object = |line: &[u8]| {
        let mut parser = Jiter::new(line).with_allow_inf_nan();
        line.starts_with(b"{") && parser.next_skip().and_then(|()| parser.finish()).is_ok()
    };
    Ok(match lines.next() {
        Some(first) if first.iter().take(2).any(|byte| *byte == 0) => {
            return Err(super::chunks::wrong_encoding(
                &String::from_utf8_lossy(&first[..first.len().min(12)]),
                false,
            ));
        }
        Some([b'[', ..]) => Layout::Array,
        Some(first @ [b'{', ..])
            if !is_object(first)
                && (first.ends_with(b"[") || !lines.next().is_some_and(is_object)) =>
        {
            Layout::Sequence
        }
        _ => Layout::Lines,
    })
}

/// Why a record gave no row.
enum Trouble {
    Syntax(JiterError),
    /// The rest of the file is unaffected.
    Record(Error),
    Fatal(Error),
}

impl From<JiterError> for Trouble {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Layout {
    /// The end of the last whole record in `bytes`, which start at the top of the file or after a
    /// record.
    pub(super) fn last_record_end(self, bytes: &[u8], is_first: bool) -> Option<usize> {
        if self == Self::Lines {
            return memchr::memrchr(b'\n', bytes).map(|at| at + 1);
        }
        let (mut nesting, mut end) = (JsonNesting::default(), None);
        let between_records = usize::from(self == Self::Array);
        nesting.depth = if is_first { 0 } else { between_records };
        for (at, byte) in bytes.iter().enumerate() {
            if nesting.step(*byte) && nesting.depth == between_records {
                end = Some(at + 1);
            }
        }
        end
    }

    /// Splits a chunk into the scan's wanted columns. `late` makes the error for a key that the
    /// table lacks.
    pub(super) fn split<'a>(
        self,
        text: &'a str,
        chunk: &Chunk,
        scan: &FileScan,
        late: &dyn Fn(&str) -> Error,
    ) -> Cells<'a> {
        let mut splitter = Splitter {
            cells: Cells::new(text, scan.wanted.len(), 1024),
            text,
            keys: Keys::of(scan, late),
            template: Template::default(),
        };
        splitter.split(self, chunk);
        splitter.cells
    }

    /// Splits a chunk into all the keys that it has.
    pub(super) fn survey<'a>(self, text: &'a str, chunk: &Chunk) -> (Vec<String>, Cells<'a>) {
        let mut splitter = Splitter {
            cells: Cells::new(text, 0, 0),
            text,
            keys: Keys::open(),
            template: Template::default(),
        };
        splitter.split(self, chunk);
        let names = splitter.keys.into_names();
        splitter.cells.columns.resize(names.len(), Vec::new());
        (names, splitter.cells)
    }
}

struct Splitter<'a, 'k> {
    text: &'a str,
    cells: Cells<'a>,
    keys: Keys<'k>,
    template: Template<'a>,
}

impl Splitter<'_, '_> {
    fn split(&mut self, layout: Layout, chunk: &Chunk) {
        let bytes = self.text.as_bytes();
        let skip_space = |at: usize| bytes.len() - bytes[at..].trim_ascii_start().len();
        let mut at = skip_space(0);
        let mut is_open = layout == Layout::Array && !chunk.is_first;
        while at < bytes.len() {
            if layout == Layout::Array {
                let next = skip_space(at + usize::from(bytes[at].is_ascii()));
                match (bytes[at], is_open, bytes.get(next)) {
                    (b'[', false, Some(b']')) => (at, is_open) = (next, true),
                    (b'[', false, _) | (b',', true, _) => {
                        is_open = true;
                        let Some(end) = self.record(next, bytes.len(), layout) else {
                            return;
                        };
                        at = skip_space(end);
                    }
                    (b']', true, _) => (at, is_open) = (next, false),
                    _ => {
                        return self.cells.flaw(
                            at,
                            at..at,
                            Error::invalid(
                                "this is not JSON: expected `,` or `]` between the objects of an \
                                 array",
                            ),
                            true,
                        );
                    }
                }
            } else {
                let limit = if layout == Layout::Lines {
                    memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length)
                } else {
                    bytes.len()
                };
                let Some(end) = self.record(at, limit, layout) else {
                    return;
                };
                at = skip_space(end);
            }
        }
        if is_open && chunk.is_last {
            self.cells.flaw(
                at,
                at..at,
                Error::invalid("the file ends before its array is closed"),
                true,
            );
        }
    }

    /// Reads the record at `start`, and says where it ends; nothing if reading cannot go on.
    fn record(&mut self, start: usize, limit: usize, layout: Layout) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let is_whole = |end: &usize| {
            *end <= limit && (layout != Layout::Lines || matches!(bytes[*end..limit], [] | [b'\r']))
        };
        if let Some(end) = self
            .template
            .read(bytes, start, &mut self.cells)
            .filter(is_whole)
        {
            let end = if layout == Layout::Lines { limit } else { end };
            self.cells.records.push(start..end);
            return Some(end);
        }
        self.cells.drop_row();
        let mut parser = Jiter::new(&bytes[start..limit]).with_allow_inf_nan();
        let mut read = self.object(&mut parser, start);
        if layout == Layout::Lines {
            read = read.and_then(|()| Ok(parser.finish()?));
        }
        let whole = |parser: &Jiter| {
            if layout == Layout::Lines {
                limit
            } else {
                start + parser.current_index()
            }
        };
        let (at, error, end) = match read {
            Ok(()) => {
                self.cells.records.push(start..whole(&parser));
                return Some(whole(&parser));
            }
            Err(Trouble::Fatal(error)) => (start, error, None),
            Err(Trouble::Record(error)) => {
                let mut again =
                    Jiter::new(&self.text.as_bytes()[start..limit]).with_allow_inf_nan();
                (
                    start,
                    error,
                    (layout == Layout::Lines || again.next_skip().is_ok()).then(|| whole(&again)),
                )
            }
            Err(Trouble::Syntax(error)) => {
                let at = self.text.floor_char_boundary(start + error.index);
                let near = &self.text[self
                    .text
                    .floor_char_boundary(at.saturating_sub(30))
                    .max(start)
                    ..self.text.floor_char_boundary(at + 10).min(limit).max(start)];
                let message = match error.error_type {
                    JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                        format!(
                            "the record is nested more than {} levels deep",
                            crate::value::DEEPEST_JSON
                        )
                    }
                    other => format!(
                        "this is not JSON: {other}, near {}",
                        pramen_core::error::shown(near)
                    ),
                };
                (
                    at.min(limit),
                    Error::invalid(message),
                    (layout == Layout::Lines).then_some(limit),
                )
            }
        };
        self.cells
            .flaw(at, start..end.unwrap_or(start), error, end.is_none());
        end
    }

    fn object(&mut self, parser: &mut Jiter, start: usize) -> Result<(), Trouble> {
        if parser.peek()? != Peek::Object {
            parser.next_skip()?;
            return Err(Trouble::Record(Error::invalid(format!(
                "{} is not an object, as a record must be",
                pramen_core::error::shown(&String::from_utf8_lossy(parser.slice_to_current(0)))
            ))));
        }
        let row = self.cells.records.len();
        self.keys.start_record();
        self.template.start(start);
        let mut key = parser.next_object_bytes()?;
        while let Some(name) = key {
            let slot = self.keys.slot(name).map_err(Trouble::Fatal)?;
            let is_raw = slot.is_none_or(|slot| slot.is_raw);
            parser.peek()?;
            let value_start = start + parser.current_index();
            let value = read_value(parser, is_raw)?;
            self.template.learn(
                self.text.as_bytes(),
                value_start..start + parser.current_index(),
                slot,
            );
            let cell = match value {
                Read::Null => Cell::NULL,
                Read::Written(Kind::Json, span) => {
                    let span = start + span.start..start + span.end;
                    check_json_depth(self.text.get(span.clone()).unwrap_or_default()).map_err(
                        |misfit| {
                            Trouble::Record(Error::invalid(format!("the record {}", misfit.why())))
                        },
                    )?;
                    Cell::new(Kind::Json, span)
                }
                Read::Written(kind, span) => Cell::new(kind, start + span.start..start + span.end),
                Read::Unescaped(text) => self.cells.keep(Kind::String, &text),
            };
            if let Some(Slot { index, .. }) = slot {
                if index >= self.cells.columns.len() {
                    self.cells.columns.resize(index + 1, Vec::new());
                }
                let column = &mut self.cells.columns[index];
                if column.len() > row {
                    return Err(Trouble::Record(Error::invalid(format!(
                        "the record has the key {} twice",
                        pramen_core::error::shown(self.keys.name(index))
                    ))));
                }
                column.resize(row, Cell::NULL);
                column.push(cell);
            }
            key = parser.next_key_bytes()?;
        }
        self.template
            .finish(self.text.as_bytes(), start + parser.current_index());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each record's `a`, up to the first fatal flaw.
    fn values(layout: Layout, text: &str, is_first: bool, is_last: bool) -> Vec<String> {
        let (names, cells) = layout.survey(
            text,
            &Chunk {
                bytes: Vec::new(),
                first_line: 1,
                is_first,
                is_last,
                is_decoded: false,
            },
        );
        let column = names.iter().position(|name| name == "a");
        let rows = (0..cells.records.len()).map(|row| {
            format!(
                "{:?}",
                column.map_or(super::super::Value::Null, |column| cells.value(column, row))
            )
        });
        rows.chain(
            cells
                .flaws
                .iter()
                .filter(|flaw| flaw.is_fatal)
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

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn reading_in_chunks_equals_reading_in_one_pass(records in prop::collection::vec(record(), 1..8), form in 0..4, size in 1..60_usize) {
            let text = match form {
                0 => records.iter().map(|record| format!("{record}\r\n")).collect(),
                1 => records.iter().map(|record| format!("{record:#}")).collect(),
                2 => format!("{:#}", serde_json::json!(records)),
                _ => serde_json::json!(records).to_string(),
            };
            let (layout, mut rest, mut chunked) = (sniff(text.as_bytes()).unwrap(), text.as_str(), Vec::new());
            loop {
                let is_first = rest.len() == text.len();
                let end = (size..rest.len()).find_map(|size| layout.last_record_end(&rest.as_bytes()[..size], is_first));
                chunked.extend(values(layout, &rest[..end.unwrap_or(rest.len())], is_first, end.is_none()));
                let Some(end) = end else { break };
                rest = &rest[end..];
            }
            prop_assert_eq!(chunked.len(), records.len());
            prop_assert_eq!(chunked, values(layout, &text, true, true));
        }

        #[test]
        fn a_record_like_the_last_reads_as_it_would_alone(value in r#"[-0-9.e]{1,5}|"[aé "\\\t]{0,18}"|(true|false|null)[a }]?"#) {
            let record = format!("{{\"a\": {value}, \"b\": 1000000}}\n");
            let after = values(Layout::Lines, &format!("{{\"a\": 1, \"b\": 2}}\n{record}"), true, true);
            prop_assert_eq!(&after[1..], values(Layout::Lines, &record, true, true));
        }

        #[test]
        fn no_text_panics(text in r#"[\]\[{}",:\\\n a1é]{0,40}"#, is_first: bool) {
            for layout in [Layout::Lines, Layout::Array, Layout::Sequence] {
                prop_assert!(values(layout, &text, is_first, true).len() <= text.len() + 1);
            }
        }
    }
}
