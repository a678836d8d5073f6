//! Reading a CSV file whose layout is known: matching its header to the table's columns, and
//! splitting its records into cells.

use pramen_core::error::shown;

use super::dialect::{Dialect, End, Field, Fields};
use crate::source::convert::{DecimalMark, Kind};
use crate::source::task::FileScanTask;
use crate::source::text::{Cell, Cells, Chunk, Layout, unsampled_column};
use crate::value::name::{bind, listed};
use crate::{Error, Result};

/// How one CSV file is written.
#[derive(Debug)]
pub(super) struct CsvLayout {
    pub(super) dialect: Dialect,
    /// The name of each field of a record. An empty file has none.
    pub(super) names: Vec<String>,
    /// The number of the header's line, counting from 1.
    pub(super) header_line: usize,
    /// The first line above the header, if sniffing skipped it without being told to.
    pub(super) title: Option<String>,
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
        if let Some(title) = &self.title {
            task.run.events.notice(format!(
                "{}: {} is taken for a title, and line {} for the header",
                task.file.shown(),
                shown(title),
                self.header_line
            ));
        }
        self.slots(task)
            .map_err(|error| error.at(format!("{}, line {}", task.file.shown(), self.header_line)))
    }

    fn split<'a>(
        &self,
        text: &'a str,
        _: &Chunk,
        slots: &Self::Binding,
        task: &FileScanTask,
    ) -> Cells<'a> {
        self.split_into(text, slots, task.spec.wanted.len())
    }
}

impl CsvLayout {
    /// Matches the header to the scan's columns. It fails if the file lacks a wanted column, or has
    /// one that `*` would lose.
    fn slots(&self, task: &FileScanTask) -> Result<Vec<Option<usize>>> {
        let columns = task.spec.column_names();
        let fields = bind(&columns, &self.names)?;
        let mut slots = vec![None; self.names.len()];
        for (slot, column) in task.spec.wanted.iter().enumerate() {
            match fields[*column] {
                Some(field) => slots[field] = Some(slot),
                None if self.names.is_empty() || task.declaration.allows_missing_columns => {}
                None => {
                    let help = if fields.iter().all(Option::is_none) {
                        "if that line is not its header, see the options `header`, `skip` and \
                         `delimiter`"
                    } else {
                        "if it was not renamed, add the option missing_columns 'null'"
                    };
                    return Err(Error::invalid(format!(
                        "the file has no column {}; it has {}",
                        shown(columns[*column]),
                        listed(&self.names)
                    ))
                    .with_help(help));
                }
            }
        }
        if task.spec.wants_all {
            for (field, name) in self.names.iter().enumerate() {
                if !fields.contains(&Some(field)) && task.spec.would_lose(name) {
                    return Err(unsampled_column(task, name));
                }
            }
        }
        Ok(slots)
    }

    /// Splits whole records. `slots` says which of the `columns` each field goes to. Empty lines
    /// are skipped, and a record may have empty fields beyond the header's.
    fn split_into<'a>(&self, text: &'a str, slots: &[Option<usize>], columns: usize) -> Cells<'a> {
        let lines = memchr::memchr_iter(self.dialect.line_end, text.as_bytes()).count();
        let expected_rows = lines.min(text.len() / columns.max(1)) + 1;
        let mut cells = Cells::new(text, columns, expected_rows);
        let mut fields = Fields::new(&self.dialect, text.as_bytes());
        while !fields.is_done() {
            let start = fields.position();
            let mut count = 0;
            // The number of fields, up to the last that is quoted or not empty.
            let mut filled = 0;
            // The offset of the first closing quote that text follows.
            let mut stray = None;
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
                cells.drop_row();
            } else if count < slots.len() || filled > slots.len() {
                let error = self.wrong_field_count(&text[start..end], count, slots.len());
                cells.add_bad_record(start, start..end, error, false);
            } else {
                cells.records.push(start..end);
            }
        }
        cells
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
        Error::invalid(format!(
            "{} has {count} fields, where there should be {expected}",
            shown(record)
        ))
        .with_help(format!(
            "the delimiter is taken to be {:?}; a value that holds it must be quoted",
            char::from(self.dialect.delimiter)
        ))
    }
}

fn unclosed_quote() -> Error {
    Error::invalid("a quote opens here and is never closed")
        .with_help("close it; or, if quotes are plain text in this file, add the option quote ''")
}

fn stray_text(record: &str) -> Error {
    Error::invalid(format!("text follows a closing quote in {}", shown(record))).with_help(
        "write a quote inside quotes twice; or, if quotes are plain text in this file, add the \
         option quote ''",
    )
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
            line_end: b'\n',
            is_padded,
        };
        CsvLayout {
            dialect,
            names: vec!["a".into(), "b".into()],
            header_line: 1,
            title: None,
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
        let row = ("[a,\" \n\ré]{0,70}", prop::option::of("[a,\"\n]{0,5}"));
        prop::collection::vec(row, 0..8)
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn reading_in_chunks_equals_reading_in_one_pass(
            text in "[a,,\"\" \n\ré]{0,200}",
            size in 1..40_usize,
            is_padded: bool,
        ) {
            let layout = layout(is_padded);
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
        fn what_is_written_is_read(rows in rows(), line_end in "\r?\n") {
            let quoted = |value: &str| format!("\"{}\"", value.replace('"', "\"\""));
            let mut text = String::new();
            let mut expected = Vec::new();
            for (a, b) in &rows {
                let b = b.as_deref();
                text += &format!("{},{}{line_end}", quoted(a), b.map(quoted).unwrap_or_default());
                let b = b.map_or(Value::Null, Value::Field);
                expected.push(format!("{:?} {b:?}", Value::Field(a)));
            }
            prop_assert_eq!(records(&layout(false), &text), expected);
        }
    }
}
