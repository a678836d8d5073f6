//! CSV: finding out how a file is written, and splitting it.

mod dialect;
mod sniff;

use self::dialect::{Dialect, End, Field, Fields};
pub(super) use self::sniff::sniff;
use super::cells::{Cell, Cells, Kind};
use super::marks::Marks;
use crate::Error;

#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) dialect: Dialect,
    /// None at all in an empty file.
    pub(super) names: Vec<String>,
    pub(super) header_line: usize,
    /// What stood above the header, if we decided that for ourselves.
    pub(super) title: Option<String>,
    pub(super) marks: Marks,
    null: Option<String>,
}

impl Layout {
    /// Splits whole records. `slots` says which of `columns` each field goes to.
    pub(super) fn split<'a>(
        &self,
        text: &'a str,
        slots: &[Option<usize>],
        columns: usize,
    ) -> Cells<'a> {
        let mut cells = Cells::new(
            text,
            columns,
            memchr::memchr_iter(self.dialect.line_end, text.as_bytes())
                .count()
                .min(text.len() / columns.max(1))
                + 1,
        );
        let mut fields = Fields::new(&self.dialect, text.as_bytes());
        while !fields.is_done() {
            let start = fields.position();
            // A row's filled fields, and the end of the last of them; a flaw's place.
            let (mut count, mut filled, mut stray) = (0, 0, None);
            let end = loop {
                let field = fields.next_field();
                count += 1;
                if field.is_quoted || !field.span.is_empty() {
                    filled = count;
                }
                if field.has_stray_text {
                    stray.get_or_insert(field.span.end);
                }
                if let Some(Some(slot)) = slots.get(count - 1) {
                    let cell = self.cell(text, &field, &mut cells);
                    cells.columns[*slot].push(cell);
                }
                match field.end {
                    End::Delimiter => {}
                    End::Record(end) => break end,
                    End::Unclosed => {
                        let error = Error::invalid("a quote opens here and is never closed")
                            .with_help(
                                "close it; or, if quotes are plain text in this file, add the \
                                 option quote ''",
                            );
                        cells.flaw(field.span.start, start..text.len(), error, true);
                        return cells;
                    }
                }
            };
            if let Some(at) = stray {
                // If the record spans lines, its first quote may be the one that was never closed,
                // and rows are inside it.
                let is_fatal = text.as_bytes()[start..end].contains(&self.dialect.line_end);
                let error = Error::invalid(format!(
                    "text follows a closing quote in {}",
                    pramen_core::error::shown(&text[start..end])
                ));
                cells.flaw(
                    if is_fatal { start } else { at },
                    start..end,
                    error.with_help(
                        "write a quote inside quotes twice; or, if quotes are plain text in this \
                         file, add the option quote ''",
                    ),
                    is_fatal,
                );
            } else if filled == 0
                || (count == 1 && slots.len() > 1 && text[start..end].trim().is_empty())
            {
                cells.drop_row();
            } else if count < slots.len() || filled > slots.len() {
                let error = Error::invalid(format!(
                    "{} has {count} fields, where there should be {}",
                    pramen_core::error::shown(&text[start..end]),
                    slots.len()
                ));
                cells.flaw(
                    start,
                    start..end,
                    error.with_help(format!(
                        "the delimiter is taken to be {:?}; a value that holds it must be quoted",
                        char::from(self.dialect.delimiter)
                    )),
                    false,
                );
            } else {
                cells.records.push(start..end);
            }
        }
        cells
    }

    #[inline]
    fn cell(&self, text: &str, field: &Field, cells: &mut Cells) -> Cell {
        if field.has_escapes {
            cells.keep_all(
                Kind::Field,
                self.dialect
                    .pieces(text.get(field.span.clone()).unwrap_or_default(), field),
            )
        } else if !field.is_quoted
            && (field.span.is_empty()
                || self
                    .null
                    .as_ref()
                    .is_some_and(|null| text.get(field.span.clone()) == Some(null)))
        {
            Cell::NULL
        } else {
            Cell::new(Kind::Field, field.span.clone())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn layout(is_padded: bool) -> Layout {
        let dialect = Dialect {
            delimiter: b',',
            quote: Some(b'"'),
            line_end: b'\n',
            is_padded,
        };
        Layout {
            dialect,
            names: vec!["a".into(), "b".into()],
            header_line: 1,
            title: None,
            marks: Marks::Unknown,
            null: None,
        }
    }

    /// Each record's values, or its flaw.
    fn records(layout: &Layout, text: &str) -> Vec<String> {
        let cells = layout.split(text, &[Some(0), Some(1)], 2);
        let rows = cells.records.iter().enumerate().map(|(row, record)| {
            (
                record.start,
                format!("{:?} {:?}", cells.value(0, row), cells.value(1, row)),
            )
        });
        let mut all: Vec<_> = rows
            .chain(
                cells
                    .flaws
                    .iter()
                    .map(|flaw| (flaw.record.start, flaw.error.to_string())),
            )
            .collect();
        all.sort();
        all.into_iter().map(|(_, record)| record).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn reading_in_chunks_equals_reading_in_one_pass(text in "[a,,\"\" \n\ré]{0,200}", size in 1..40_usize, is_padded: bool) {
            let (layout, mut rest, mut chunked) = (layout(is_padded), text.as_str(), Vec::new());
            while !rest.is_empty() {
                let end = (size..rest.len()).find_map(|size| layout.dialect.last_record_end(&rest.as_bytes()[..size])).unwrap_or(rest.len());
                chunked.extend(records(&layout, &rest[..end]));
                rest = &rest[end..];
            }
            prop_assert_eq!(chunked, records(&layout, &text));
        }

        #[test]
        fn what_is_written_is_read(rows in prop::collection::vec(("[a,\" \n\ré]{0,70}", prop::option::of("[a,\"\n]{0,5}")), 0..8), line_end in "\r?\n") {
            let quoted = |value: &String| format!("\"{}\"", value.replace('"', "\"\""));
            let text: String = rows.iter().map(|(a, b)| format!("{},{}{line_end}", quoted(a), b.as_ref().map(quoted).unwrap_or_default())).collect();
            use super::super::cells::Value;
            let expected: Vec<String> = rows.iter().map(|(a, b)| format!("{:?} {:?}", Value::Field(a), b.as_deref().map_or(Value::Null, Value::Field))).collect();
            prop_assert_eq!(records(&layout(false), &text), expected);
        }
    }
}
