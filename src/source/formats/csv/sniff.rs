//! Working out from the top of a file how it is written: its line ends, its delimiter, its header
//! and its decimal mark. An option that is given always wins over a guess.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use pramen_core::error::shown;

use super::dialect::{Dialect, End, Fields};
use super::options::CsvOptions;
use super::read::CsvLayout;
use crate::source::convert::{DecimalMark, evident_mark};
use crate::source::declaration::Declaration;
use crate::source::text::{Head, Sniffed, wrong_encoding};
use crate::value::name::folded;
use crate::value::number::Digits;
use crate::{Error, Result};

/// The delimiters that are tried. Of two that fit equally well, the earlier wins.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// A delimiter other than the comma is tried only if it is within this much of the top.
const DELIMITER_SEARCH_BYTES: usize = 64 << 10;
const SAMPLED_RECORDS: usize = 40;
const MAX_COLUMNS: usize = 16_384;

/// The file's layout, and where its rows start; `None` if `head` is too short to tell.
pub(super) fn sniff(head: &Head, options: &CsvOptions) -> Result<Option<Sniffed<CsvLayout>>> {
    let has_header = options.header != Some(false);
    check_is_text(head.bytes, has_header)?;
    let line_end = line_end(head.bytes);
    let Some(skipped) = skipped_bytes(head, line_end, options.skip.unwrap_or(0)) else {
        return Ok(None);
    };
    let mut sample = Sample {
        bytes: &head.bytes[skipped..],
        is_whole_file: head.is_whole_file,
        line_end,
        options,
        expected_names: HashSet::new(),
    };
    if has_header {
        sample.expected_names = head
            .expected_names
            .iter()
            .map(|name| folded(name))
            .collect();
    }
    let Some(Candidate {
        dialect,
        records,
        header,
    }) = sample.best_candidate()
    else {
        return Ok(None);
    };

    let mut layout = CsvLayout {
        dialect,
        names: Vec::new(),
        header_line: 1,
        title: None,
        decimal_mark: decimal_mark(&dialect, &records),
        null: options.null.clone(),
    };
    let mut records_start = skipped;
    let Some(first) = records.get(header) else {
        return Ok(head.is_whole_file.then_some(Sniffed {
            layout,
            records_start,
        }));
    };
    if first.cells.len() > MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "the file has more than {MAX_COLUMNS} columns"
        )));
    }
    layout.header_line +=
        memchr::memchr_iter(line_end, &head.bytes[..skipped + first.start]).count();
    // A line such as `sep=;` is a spreadsheet's hint, and needs no notice.
    layout.title = records[..header]
        .first()
        .map(|title| title.cells[..title.filled()].join(" "))
        .filter(|title| !title.starts_with("sep="));
    if has_header {
        sample.check_header(first, layout.header_line)?;
        layout.names = header_names(first, &records[header..])?;
        records_start += first.end;
    } else {
        layout.names = positional_names(head.declaration, first.cells.len());
    }
    Ok(Some(Sniffed {
        layout,
        records_start,
    }))
}

/// Fails for the files that are most often mistaken for CSV.
fn check_is_text(head: &[u8], has_header: bool) -> Result<()> {
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PAR1") {
        return Err(Error::invalid(
            "this is not a CSV file, but a workbook, an archive or Parquet",
        )
        .with_help("save or unpack it as CSV"));
    }
    if has_header && head.iter().take(4).any(|byte| *byte == 0) {
        let start = String::from_utf8_lossy(&head[..head.len().min(12)]);
        return Err(wrong_encoding(&start, false).with_help(
            "if it is UTF-16 with no byte order mark, add the option encoding 'utf-16le'",
        ));
    }
    Ok(())
}

/// `\r` if the first line ends in that alone and most others do too; otherwise `\n`.
fn line_end(head: &[u8]) -> u8 {
    let count = |byte| memchr::memchr_iter(byte, head).count();
    let first_is_bare_return = memchr::memchr2(b'\n', b'\r', head)
        .is_some_and(|at| head[at] == b'\r' && head.get(at + 1) != Some(&b'\n'));
    if first_is_bare_return && count(b'\r') > 2 * count(b'\n') {
        b'\r'
    } else {
        b'\n'
    }
}

/// The length of the first `lines` lines; `None` if they go on beyond `head`.
fn skipped_bytes(head: &Head, line_end: u8, lines: usize) -> Option<usize> {
    if lines == 0 {
        return Some(0);
    }
    match memchr::memchr_iter(line_end, head.bytes).nth(lines - 1) {
        Some(at) => Some(at + 1),
        None => head.is_whole_file.then_some(head.bytes.len()),
    }
}

/// A sampled record that is not empty.
struct Record<'a> {
    start: usize,
    /// Where the next one starts.
    end: usize,
    cells: Vec<Cow<'a, str>>,
}

impl Record<'_> {
    /// The number of its fields, without blank ones at the end.
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    /// How many of its fields are numbers.
    fn numbers(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| Digits::parse(cell).is_ok() || evident_mark(cell).is_some())
            .count()
    }

    /// How many of its fields are among the folded `names`.
    fn count_among(&self, names: &HashSet<String>) -> usize {
        self.cells
            .iter()
            .filter(|cell| names.contains(&folded(cell)))
            .count()
    }

    /// Whether a space follows every delimiter, as in `id, name`.
    fn is_padded(&self) -> bool {
        self.cells.len() > 1 && self.cells[1..].iter().all(|cell| cell.starts_with(' '))
    }
}

/// The top of a file, after the lines that the option `skip` drops.
struct Sample<'a> {
    bytes: &'a [u8],
    is_whole_file: bool,
    line_end: u8,
    options: &'a CsvOptions,
    /// The folded names that the header is expected to have.
    expected_names: HashSet<String>,
}

/// One way of reading the sample.
struct Candidate<'a> {
    dialect: Dialect,
    records: Vec<Record<'a>>,
    /// The index in `records` of the header, or of the first row if there is none.
    header: usize,
}

/// How well a candidate fits. Higher is likelier, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    expected_names: usize,
    has_several_columns: bool,
    /// The share of rows that are as wide as the header, in tenths.
    regular_rows: usize,
    records_above_header: Reverse<usize>,
    columns: usize,
}

impl<'a> Sample<'a> {
    /// Tries each delimiter, and returns the reading that fits best.
    fn best_candidate(&self) -> Option<Candidate<'a>> {
        let top = &self.bytes[..self.bytes.len().min(DELIMITER_SEARCH_BYTES)];
        let delimiters = match self.options.delimiter {
            Some(delimiter) => vec![delimiter],
            // In reverse, as the last of equal scores wins.
            None => DELIMITERS
                .into_iter()
                .rev()
                .filter(|delimiter| *delimiter == b',' || top.contains(delimiter))
                .collect(),
        };
        let best = delimiters
            .into_iter()
            .map(|delimiter| self.candidate(delimiter, false))
            .max_by_key(|candidate| self.score(candidate))?;
        let delimiter = best.dialect.delimiter;
        let is_padded = self.options.header != Some(false)
            && delimiter != b' '
            && best.records.get(best.header).is_some_and(Record::is_padded);
        Some(if is_padded {
            self.candidate(delimiter, true)
        } else {
            best
        })
    }

    fn candidate(&self, delimiter: u8, is_padded: bool) -> Candidate<'a> {
        let dialect = Dialect {
            delimiter,
            quote: self.options.quote,
            line_end: self.line_end,
            is_padded,
        };
        let records = self.records(&dialect);
        let may_have_title = self.options.header != Some(false) && self.options.skip.is_none();
        let header = if may_have_title {
            find_header(&records, &self.expected_names)
        } else {
            0
        };
        Candidate {
            dialect,
            records,
            header,
        }
    }

    /// The first whole records that are not empty, as `dialect` reads them.
    fn records(&self, dialect: &Dialect) -> Vec<Record<'a>> {
        let mut fields = Fields::new(dialect, self.bytes);
        let mut records = Vec::new();
        while !fields.is_done() && records.len() < SAMPLED_RECORDS {
            let start = fields.position();
            let mut cells = Vec::new();
            let end = loop {
                let field = fields.next_field();
                if cells.len() <= MAX_COLUMNS {
                    cells.push(dialect.unescaped(self.bytes, &field).into());
                }
                if field.end != End::Delimiter {
                    break field.end;
                }
            };
            let record = Record {
                start,
                end: fields.position(),
                cells,
            };
            let is_whole = end != End::Unclosed && (self.is_whole_file || !fields.is_done());
            if is_whole && record.filled() > 0 {
                records.push(record);
            }
        }
        records
    }

    /// `None`, the lowest score, for a candidate that has no records.
    fn score(&self, candidate: &Candidate) -> Option<Score> {
        let (header, rows) = candidate.records.get(candidate.header..)?.split_first()?;
        let regular = rows
            .iter()
            .filter(|row| row.cells.len() >= header.filled() && row.filled() <= header.cells.len())
            .count();
        Some(Score {
            expected_names: header.count_among(&self.expected_names),
            has_several_columns: header.cells.len() > 1,
            regular_rows: (regular + 1) * 10 / (rows.len() + 1),
            records_above_header: Reverse(candidate.header),
            columns: header.cells.len(),
        })
    }

    /// Fails if `header`, which is on `line`, is not UTF-8, or may just as well be a row.
    fn check_header(&self, header: &Record, line: usize) -> Result<()> {
        if std::str::from_utf8(&self.bytes[header.start..header.end]).is_err() {
            return Err(wrong_encoding(&header.cells.join(" "), false));
        }
        if self.options.header.is_none()
            && header.numbers() == header.filled()
            && header.count_among(&self.expected_names) == 0
        {
            return Err(Error::invalid(format!(
                "line {line} holds only numbers, so it may not be a header"
            ))
            .with_help("say which with the option header false or header true"));
        }
        Ok(())
    }
}

/// The index of the header. It is the first record, unless that looks like a title: narrower than
/// the table beneath, whose own first record is mostly not numbers.
fn find_header(records: &[Record], expected_names: &HashSet<String>) -> usize {
    let mut counts_by_width = HashMap::<usize, usize>::new();
    for record in records {
        *counts_by_width.entry(record.cells.len()).or_default() += 1;
    }
    let usual_width = counts_by_width
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map_or(0, |(width, _)| width);
    let widest = max_filled(records, usual_width);
    let has_numbers_from_row_three =
        matches!(records, [_, second, third, ..] if second.numbers() == 0 && third.numbers() > 0);
    let is_title = |record: &Record| {
        let filled = record.filled();
        let named = record
            .cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count();
        let is_expected = record.count_among(expected_names) >= expected_names.len().clamp(1, 2);
        // Merged cells above the real header leave gaps; its rows then show by their numbers.
        let has_gaps = filled >= named + 2 && named * 2 <= widest && has_numbers_from_row_three;
        let is_narrow = (filled == 1 || filled * 2 <= widest) && filled < widest;
        !is_expected && (has_gaps || is_narrow)
    };
    let titles = records.iter().take_while(|record| is_title(record)).count();
    // A header names every column, and has rows beneath it.
    match &records[titles..] {
        [header, _, ..]
            if header.numbers() < header.filled().div_ceil(2) && header.filled() == widest =>
        {
            titles
        }
        _ => 0,
    }
}

/// The most fields that are filled in any of those `records` that have `width` fields.
fn max_filled(records: &[Record], width: usize) -> usize {
    records
        .iter()
        .filter(|record| record.cells.len() == width)
        .map(Record::filled)
        .max()
        .unwrap_or(0)
}

/// The names in `header`, which is the first of `table`. A blank one becomes `column_N`, or is
/// dropped if it is at the end and no row has a value there.
fn header_names(header: &Record, table: &[Record]) -> Result<Vec<String>> {
    let names: Vec<String> = header.cells[..max_filled(table, header.cells.len())]
        .iter()
        .zip(1..)
        .map(|(name, number)| match name.trim() {
            "" => format!("column_{number}"),
            name => name.to_owned(),
        })
        .collect();
    let mut seen = HashSet::new();
    for name in &names {
        if !seen.insert(name) {
            return Err(Error::invalid(format!(
                "the header has two columns named {}",
                shown(name)
            ))
            .with_help("declare the columns yourself, with the options header false and skip 1"));
        }
    }
    Ok(names)
}

/// The names for a file with no header: the declared columns in order, or else `column_N` for each
/// of the `width` fields of its first row.
fn positional_names(declaration: &Declaration, width: usize) -> Vec<String> {
    if declaration.columns.is_empty() {
        return (1..=width)
            .map(|number| format!("column_{number}"))
            .collect();
    }
    declaration
        .columns
        .iter()
        .map(|field| field.name().clone())
        .filter(|name| Some(name) != declaration.file_column.as_ref())
        .collect()
}

/// What the delimiter and the sampled numbers suggest about the decimal mark.
fn decimal_mark(dialect: &Dialect, records: &[Record]) -> DecimalMark {
    if dialect.delimiter == b',' {
        return DecimalMark::Unknown;
    }
    let seen: HashSet<u8> = records
        .iter()
        .flat_map(|record| &record.cells)
        .filter_map(|cell| evident_mark(cell))
        .collect();
    match (seen.contains(&b','), seen.contains(&b'.')) {
        (true, false) => DecimalMark::Comma,
        (true, true) => DecimalMark::MaybeComma,
        (false, false) if dialect.delimiter == b';' => DecimalMark::MaybeComma,
        (false, _) => DecimalMark::Unknown,
    }
}
