//! Reading a CSV file whose layout is known: matching its header to the table's columns, and
//! splitting its records into cells.

use std::ops::Range;

use pramen_core::error::shown;

use super::dialect::{Dialect, End, Field, Fields};
use super::options::EmptyRows;
use crate::source::convert::{DecimalMark, Kind};
use crate::source::headings::bind_headings;
use crate::source::task::FileScanTask;
use crate::source::text::{BadRecord, Cell, Cells, Chunk, Layout};
use crate::{Error, Result};

/// More malformed lines than this at the end of a file are not taken for a footer.
const MAX_FOOTER_LINES: usize = 20;

const ESCAPE_HELP: &str = r"if a backslash escapes a quote in this file, add the option escape '\'";

/// How one CSV file is written.
#[derive(Debug)]
pub(super) struct CsvLayout {
    pub(super) dialect: Dialect,
    /// The name of each field of a record. An empty file has none.
    pub(super) names: Vec<String>,
    /// The number of the header's line, counting from 1.
    pub(super) header_line: usize,
    /// What sniffing has assumed that the user should know of.
    pub(super) remarks: Vec<String>,
    /// A later line that would fit the rows better as their header.
    pub(super) other_header_line: Option<usize>,
    pub(super) footer_lines: usize,
    pub(super) empty_rows: Option<EmptyRows>,
    pub(super) decimal_mark: DecimalMark,
    /// An unquoted field with this text is NULL.
    pub(super) null: Option<String>,
}

impl Layout for CsvLayout {
    /// For each field of a record, the index of its column among the wanted ones.
    type Binding = Vec<Option<usize>>;

    fn line_end(&self) -> u8 {
        self.dialect.line_end
    }

    fn decimal_mark(&self) -> DecimalMark {
        self.decimal_mark
    }

    fn footer_lines(&self) -> usize {
        self.footer_lines
    }

    fn header(&self) -> &[String] {
        &self.names
    }

    fn last_record_end(&self, bytes: &[u8], _is_first: bool) -> Option<usize> {
        self.dialect.last_record_end(bytes)
    }

    fn split_all<'a>(&self, text: &'a str, _: &Chunk) -> (Vec<String>, Cells<'a>) {
        let slots: Vec<Option<usize>> = (0..self.names.len()).map(Some).collect();
        (
            self.names.clone(),
            self.split_into(text, &slots, slots.len()),
        )
    }

    fn bind(&self, task: &FileScanTask) -> Result<Self::Binding> {
        for remark in &self.remarks {
            (task.run.events).notice(format!("{}: {remark}", task.file.shown()));
        }
        bind_headings(task, &self.names, "`header`, `skip` and `delimiter`")
            .map_err(|error| error.at(format!("{}, line {}", task.file.shown(), self.header_line)))
    }

    fn split<'a>(
        &self,
        text: &'a str,
        chunk: &Chunk,
        slots: &Self::Binding,
        task: &FileScanTask,
    ) -> Cells<'a> {
        let mut cells = self.split_into(text, slots, task.spec.wanted.len());
        if chunk.is_last {
            // Empty rows at the end of a file are no rows to anyone.
            cells.empty_rows -= cells.trailing_empty_rows;
            self.suggest_footer(&mut cells);
        }
        cells
    }
}

impl CsvLayout {
    /// Splits whole records. `slots` says which of the `columns` each field goes to. A record may
    /// have blank fields beyond the header's.
    fn split_into<'a>(&self, text: &'a str, slots: &[Option<usize>], columns: usize) -> Cells<'a> {
        let lines = memchr::memchr_iter(self.dialect.line_end, text.as_bytes()).count();
        let expected_rows = lines.min(text.len() / columns.max(1)) + 1;
        let mut cells = Cells::new(text, columns, expected_rows);
        let mut fields = Fields::new(&self.dialect, text.as_bytes());
        while !fields.is_done() {
            if fields.skip_comment() {
                continue;
            }
            let start = fields.position();
            let mut count = 0;
            // The number of fields, up to the last that is quoted or not empty.
            let mut filled = 0;
            // The offset of the first closing quote that text follows.
            let mut stray = None;
            let end = loop {
                let field = fields.next_field();
                count += 1;
                let is_blank_extra =
                    || count > slots.len() && text[field.span.clone()].trim().is_empty();
                if field.is_quoted || !(field.span.is_empty() || is_blank_extra()) {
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
                        let record = start..text.len();
                        cells.add_bad_record(field.span.start, record, unclosed_quote(), true);
                        return cells;
                    }
                }
            };
            if let Some(quote) = stray {
                // If the record spans lines, its first quote may be one that was never closed, and
                // other rows are inside it.
                let is_fatal = text.as_bytes()[start..end].contains(&self.dialect.line_end);
                let offset = if is_fatal { start } else { quote };
                cells.add_bad_record(offset, start..end, stray_text(&text[start..end]), is_fatal);
            } else if filled == 0
                || (count == 1 && slots.len() > 1 && text[start..end].trim().is_empty())
            {
                self.add_empty_row(&mut cells, start..end);
            } else if count < slots.len() || filled > slots.len() {
                let error = self.wrong_field_count(&text[start..end], count, slots.len());
                cells.add_bad_record(start, start..end, error, false);
            } else {
                cells.records.push(start..end);
                cells.trailing_empty_rows = 0;
            }
        }
        cells
    }

    /// Ends the row in progress, whose `record` has no value.
    fn add_empty_row(&self, cells: &mut Cells, record: Range<usize>) {
        cells.drop_row();
        match self.empty_rows {
            Some(EmptyRows::Keep) => {
                for column in &mut cells.columns {
                    column.push(Cell::NULL);
                }
                cells.records.push(record);
            }
            Some(EmptyRows::Skip) => {}
            None => {
                cells.empty_rows += 1;
                cells.trailing_empty_rows += 1;
            }
        }
    }

    /// Has the errors of the malformed records that end a file name the option that drops them.
    fn suggest_footer(&self, cells: &mut Cells) {
        let Some(last_row) = cells.records.last() else {
            return;
        };
        let is_before = |bad: &BadRecord| {
            let has_broken_quotes = bad.is_fatal || bad.offset != bad.record.start;
            has_broken_quotes || bad.record.start < last_row.end
        };
        let first = cells.bad_records.iter().rposition(is_before);
        let footer = &mut cells.bad_records[first.map_or(0, |index| index + 1)..];
        let lines = footer.len() + self.footer_lines;
        for bad in footer.iter_mut().filter(|_| lines <= MAX_FOOTER_LINES) {
            let help = format!("if it is a footer, add the option skip_footer {lines}");
            bad.error = bad.error.clone().with_more_help(help);
        }
    }

    /// The cell for `field` of `text`. Only an unquoted field can be NULL.
    #[inline]
    fn cell(&self, text: &str, field: &Field, cells: &mut Cells) -> Cell {
        let is_null_text = |null: &String| text.get(field.span.clone()) == Some(null);
        if field.has_escapes {
            let escaped = text.get(field.span.clone()).unwrap_or_default();
            cells.store(Kind::Field, self.dialect.pieces(escaped, field))
        } else if !field.is_quoted
            && (field.span.is_empty() || self.null.as_ref().is_some_and(is_null_text))
        {
            Cell::NULL
        } else {
            Cell::new(Kind::Field, field.span.clone())
        }
    }

    fn wrong_field_count(&self, record: &str, count: usize, expected: usize) -> Error {
        let error = Error::invalid(format!(
            "{} has {count} fields, where there should be {expected}",
            shown(record)
        ))
        .with_help(format!(
            "the delimiter is taken to be {:?}; a value that holds it must be quoted",
            char::from(self.dialect.delimiter)
        ));
        match self.other_header_line {
            _ if record.starts_with('#') => {
                error.with_more_help("if it is a comment, add the option comment '#'")
            }
            _ if count == expected + 1 && record.starts_with('"') => error.with_more_help(
                "if the header lacks a name, declare the columns, with header false and skip 1",
            ),
            Some(line) => error.with_more_help(format!(
                "if the header is on line {line}, add the option skip {}",
                line - 1
            )),
            None if record.contains("\\\"") => error.with_more_help(ESCAPE_HELP),
            None => error,
        }
    }
}

fn unclosed_quote() -> Error {
    Error::invalid("a quote opens here and is never closed")
        .with_help("close it; or, if quotes are plain text in this file, add the option quote ''")
}

fn stray_text(record: &str) -> Error {
    let help = if record.contains("\\\"") {
        ESCAPE_HELP
    } else {
        "write a quote inside quotes twice; or, if quotes are plain text in this file, add the \
         option quote ''"
    };
    Error::invalid(format!("text follows a closing quote in {}", shown(record))).with_help(help)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::convert::Value;

    fn layout(is_padded: bool) -> CsvLayout {
        let dialect = Dialect {
            delimiter: b',',
            quote: Some(b'"'),
            escape: None,
            comment: None,
            line_end: b'\n',
            is_padded,
        };
        CsvLayout {
            dialect,
            names: vec!["a".into(), "b".into()],
            header_line: 1,
            remarks: Vec::new(),
            other_header_line: None,
            footer_lines: 0,
            empty_rows: None,
            decimal_mark: DecimalMark::Unknown,
            null: None,
        }
    }

    /// Each record's values, or its error.
    fn records(layout: &CsvLayout, text: &str) -> Vec<String> {
        let cells = layout.split_into(text, &[Some(0), Some(1)], 2);
        let rows = cells.records.iter().enumerate().map(|(row, record)| {
            (
                record.start,
                format!("{:?} {:?}", cells.value(0, row), cells.value(1, row)),
            )
        });
        let mut all: Vec<_> = rows
            .chain(
                cells
                    .bad_records
                    .iter()
                    .map(|bad| (bad.record.start, bad.error.to_string())),
            )
            .collect();
        all.sort();
        all.into_iter().map(|(_, record)| record).collect()
    }

    fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 3000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    /// Rows of two values, of which the second may be NULL.
    fn rows() -> impl Strategy<Value = Vec<(String, Option<String>)>> {
        let row = ("[a,\" \n\ré\\\\]{0,70}", prop::option::of("[a,\"\n]{0,5}"));
        prop::collection::vec(row, 0..8)
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn reading_in_chunks_equals_reading_in_one_pass(
            text in "[a,,\"\" \n\ré#\\\\]{0,200}",
            size in 1..40_usize,
            is_padded: bool,
            escape in prop::option::of(Just(b'\\')),
            comment in prop::option::of(Just(b'#')),
        ) {
            let mut layout = layout(is_padded);
            layout.dialect = Dialect { escape, comment, ..layout.dialect };
            let mut rest = text.as_str();
            let mut chunked = Vec::new();
            while !rest.is_empty() {
                let end = (size..rest.len())
                    .find_map(|size| layout.dialect.last_record_end(&rest.as_bytes()[..size]))
                    .unwrap_or(rest.len());
                chunked.extend(records(&layout, &rest[..end]));
                rest = &rest[end..];
            }
            prop_assert_eq!(chunked, records(&layout, &text));
        }

        #[test]
        fn what_is_written_is_read(rows in rows(), line_end in "\r?\n", escapes: bool) {
            let mut layout = layout(false);
            layout.dialect.escape = escapes.then_some(b'\\');
            let quoted = |value: &str| match escapes {
                true => format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"")),
                false => format!("\"{}\"", value.replace('"', "\"\"")),
            };
            let mut text = String::new();
            let mut expected = Vec::new();
            for (a, b) in &rows {
                let b = b.as_deref();
                text += &format!("{},{}{line_end}", quoted(a), b.map(quoted).unwrap_or_default());
                let b = b.map_or(Value::Null, Value::Field);
                expected.push(format!("{:?} {b:?}", Value::Field(a)));
            }
            prop_assert_eq!(records(&layout, &text), expected);
        }
    }
}
