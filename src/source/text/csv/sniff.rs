//! Working out from the top of a file how it is written: its delimiter, its header and its numbers.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use pramen_core::error::shown;

use super::Layout;
use super::dialect::{Dialect, End, Fields};
use crate::source::Source;
use crate::source::text::chunks::wrong_encoding;
use crate::source::text::marks::{Marks, evident};
use crate::value::name::folded;
use crate::value::number::Digits;
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLED_RECORDS: usize = 40;
const MOST_COLUMNS: usize = 16_384;

/// A record that is not empty.
struct Record<'a> {
    start: usize,
    /// Where the next one starts.
    end: usize,
    cells: Vec<Cow<'a, str>>,
}

impl Record<'_> {
    /// Its fields, without empty ones at the end.
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    fn numbers(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| Digits::parse(cell).is_ok() || evident(cell).is_some())
            .count()
    }
}

fn records<'a>(dialect: &Dialect, head: &'a [u8], is_all: bool) -> Vec<Record<'a>> {
    let (mut fields, mut records) = (Fields::new(dialect, head), Vec::new());
    while !fields.is_done() && records.len() < SAMPLED_RECORDS {
        let (start, mut cells) = (fields.position(), Vec::new());
        let end = loop {
            let field = fields.next_field();
            if cells.len() <= MOST_COLUMNS {
                cells.push(dialect.unescaped(head, &field).into());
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
        if end != End::Unclosed && (is_all || !fields.is_done()) && record.filled() > 0 {
            records.push(record);
        }
    }
    records
}

/// One way of reading the file.
struct Reading<'a> {
    dialect: Dialect,
    records: Vec<Record<'a>>,
    /// Which of them is the header.
    header: usize,
}

impl<'a> Reading<'a> {
    fn new(
        dialect: Dialect,
        head: &'a [u8],
        is_all: bool,
        may_have_title: bool,
        known: &HashSet<String>,
    ) -> Self {
        let records = records(&dialect, head, is_all);
        let header = if may_have_title {
            find_header(&records, known)
        } else {
            0
        };
        Self {
            dialect,
            records,
            header,
        }
    }

    /// Higher is likelier: known names in the header, then more than one column, rows as wide as
    /// the header, few lines above it, and many columns.
    fn score(&self, known: &HashSet<String>) -> impl Ord + use<> {
        let (header, rows) = self.records[self.header.min(self.records.len())..].split_first()?;
        let names = header
            .cells
            .iter()
            .filter(|cell| known.contains(&folded(cell)))
            .count();
        let alike = rows
            .iter()
            .filter(|row| row.cells.len() >= header.filled() && row.filled() <= header.cells.len())
            .count();
        Some((
            names,
            header.cells.len() > 1,
            (alike + 1) * 10 / (rows.len() + 1),
            std::cmp::Reverse(self.header),
            header.cells.len(),
        ))
    }
}

/// The header is the first record, unless that looks like a title: narrower than the table beneath,
/// whose own first record has no numbers.
fn find_header(records: &[Record], known: &HashSet<String>) -> usize {
    let mut widths = HashMap::<usize, usize>::new();
    records
        .iter()
        .for_each(|record| *widths.entry(record.cells.len()).or_default() += 1);
    let width = widths
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map_or(0, |(width, _)| width);
    let widest = records
        .iter()
        .filter(|record| record.cells.len() == width)
        .map(Record::filled)
        .max()
        .unwrap_or(0);
    let has_numbers_from_row_three =
        matches!(records, [_, second, third, ..] if second.numbers() == 0 && third.numbers() > 0);
    let is_title = |record: &Record| {
        let is_known = record
            .cells
            .iter()
            .filter(|cell| known.contains(&folded(cell)))
            .count()
            >= known.len().clamp(1, 2);
        let named = record
            .cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count();
        // Merged cells above the real header leave gaps; its rows then show by their numbers.
        let spans =
            record.filled() >= named + 2 && named * 2 <= widest && has_numbers_from_row_three;
        !is_known
            && (spans
                || ((record.filled() == 1 || record.filled() * 2 <= widest)
                    && record.filled() < widest))
    };
    let header = records.iter().take_while(|record| is_title(record)).count();
    // A header names every column, and has rows beneath it.
    if records.get(header).is_some_and(|record| {
        record.numbers() < record.filled().div_ceil(2) && record.filled() == widest
    }) && header + 1 < records.len()
    {
        header
    } else {
        0
    }
}

/// The file's layout, and where its rows start; nothing if `head` is too short to tell.
pub(in crate::source::text) fn sniff(
    head: &[u8],
    is_all: bool,
    source: &Source,
    known: &[&str],
) -> Result<Option<(Layout, usize)>> {
    let options = &source.text;
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PAR1") {
        return Err(Error::invalid(
            "this is not a CSV file, but a workbook, an archive or Parquet",
        )
        .with_help("save or unpack it as CSV"));
    } else if head.iter().take(4).any(|byte| *byte == 0) && options.header != Some(false) {
        return Err(
            wrong_encoding(&String::from_utf8_lossy(&head[..head.len().min(12)]), false).with_help(
                "if it is UTF-16 with no byte order mark, add the option encoding 'utf-16le'",
            ),
        );
    }
    let first_break = memchr::memchr2(b'\n', b'\r', head);
    let is_old_mac = first_break
        .is_some_and(|at| head[at] == b'\r' && head.get(at + 1) != Some(&b'\n'))
        && memchr::memchr_iter(b'\r', head).count() > 2 * memchr::memchr_iter(b'\n', head).count();
    let line_end = if is_old_mac { b'\r' } else { b'\n' };
    let skipped = match options
        .skip
        .unwrap_or(0)
        .checked_sub(1)
        .map(|last| memchr::memchr_iter(line_end, head).nth(last))
    {
        None => 0,
        Some(Some(at)) => at + 1,
        Some(None) if is_all => head.len(),
        Some(None) => return Ok(None),
    };
    let (rest, has_header) = (&head[skipped..], options.header != Some(false));
    let known: HashSet<String> = known
        .iter()
        .filter(|_| has_header)
        .map(|name| folded(name))
        .collect();
    let read = |delimiter, is_padded| {
        Reading::new(
            Dialect {
                delimiter,
                quote: options.quote.unwrap_or(Some(b'"')),
                line_end,
                is_padded,
            },
            rest,
            is_all,
            has_header && options.skip.is_none(),
            &known,
        )
    };
    let is_there =
        |delimiter: &u8| *delimiter == b',' || rest[..rest.len().min(64 << 10)].contains(delimiter);
    let candidates = options.delimiter.map_or_else(
        || DELIMITERS.into_iter().rev().filter(is_there).collect(),
        |delimiter| vec![delimiter],
    );
    let Some(mut best) = candidates
        .into_iter()
        .map(|delimiter| read(delimiter, false))
        .max_by_key(|reading| reading.score(&known))
    else {
        return Ok(None);
    };
    let is_padded = |record: &Record| {
        record.cells.len() > 1 && record.cells[1..].iter().all(|cell| cell.starts_with(' '))
    };
    if has_header
        && best.dialect.delimiter != b' '
        && best.records.get(best.header).is_some_and(is_padded)
    {
        best = read(best.dialect.delimiter, true);
    }

    let Reading {
        dialect,
        records,
        header,
    } = best;
    let mut layout = Layout {
        dialect,
        names: Vec::new(),
        header_line: 1,
        title: None,
        marks: marks(&dialect, &records),
        null: options.null.clone(),
    };
    let Some(first) = records.get(header) else {
        return Ok(is_all.then_some((layout, skipped)));
    };
    layout.header_line += memchr::memchr_iter(line_end, &head[..skipped + first.start]).count();
    layout.title = records[..header]
        .first()
        .map(|title| title.cells[..title.filled()].join(" "))
        .filter(|title| !title.starts_with("sep="));
    if first.cells.len() > MOST_COLUMNS {
        return Err(Error::invalid(format!(
            "the file has more than {MOST_COLUMNS} columns"
        )));
    }
    if !has_header {
        layout.names = if source.declared.is_empty() {
            (1..=first.cells.len())
                .map(|number| format!("column_{number}"))
                .collect()
        } else {
            stored_names(source)
        };
        return Ok(Some((layout, skipped)));
    }
    if std::str::from_utf8(&rest[first.start..first.end]).is_err() {
        return Err(wrong_encoding(&first.cells.join(" "), false));
    }
    if options.header.is_none()
        && first.numbers() == first.filled()
        && !first.cells.iter().any(|cell| known.contains(&folded(cell)))
    {
        let error = Error::invalid(format!(
            "line {} holds only numbers, so it may not be a header",
            layout.header_line
        ));
        return Err(error.with_help("say which with the option header false or header true"));
    }
    // A column with no name is kept if it has values.
    let width = records[header..]
        .iter()
        .filter(|record| record.cells.len() == first.cells.len())
        .map(Record::filled)
        .max()
        .unwrap_or(0);
    layout.names = first.cells[..width]
        .iter()
        .zip(1..)
        .map(|(name, number)| {
            if name.trim().is_empty() {
                format!("column_{number}")
            } else {
                name.trim().to_owned()
            }
        })
        .collect();
    let mut seen = HashSet::new();
    match layout
        .names
        .iter()
        .find(|name| !seen.insert(*name))
        .cloned()
    {
        Some(name) => Err(Error::invalid(format!(
            "the header has two columns named {}",
            shown(&name)
        ))
        .with_help("declare the columns yourself, with the options header false and skip 1")),
        None => Ok(Some((layout, skipped + first.end))),
    }
}

/// The declared columns that a file without a header holds, in order.
fn stored_names(source: &Source) -> Vec<String> {
    source
        .declared
        .iter()
        .map(|field| field.name().clone())
        .filter(|name| Some(name) != source.file_column.as_ref())
        .collect()
}

fn marks(dialect: &Dialect, records: &[Record]) -> Marks {
    if dialect.delimiter == b',' {
        return Marks::Unknown;
    }
    let seen: HashSet<u8> = records
        .iter()
        .flat_map(|record| &record.cells)
        .filter_map(|cell| evident(cell))
        .collect();
    match (seen.contains(&b','), seen.contains(&b'.')) {
        (true, false) => Marks::Comma,
        (true, true) => Marks::MaybeComma,
        (false, false) if dialect.delimiter == b';' => Marks::MaybeComma,
        (false, _) => Marks::Unknown,
    }
}
