//! Working out from the top of a file how it is written: its line ends, its delimiter, its header
//! and its decimal mark. An option that is given always wins over a guess.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;

use pramen_core::error::shown;

use super::dialect::{Dialect, End, Fields};
use super::options::CsvOptions;
use super::read::CsvLayout;
use crate::source::convert::{DecimalMark, evident_mark};
use crate::source::headings::{
    Record, find_header, has_row_names, header_names, may_be_row, positional_names, stands_out,
    usual_width,
};
use crate::source::text::{Head, Sniffed, start_of_footer, wrong_encoding};
use crate::value::name::folded;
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
    let mut bytes = &head.bytes[skipped..];
    if head.is_whole_file {
        bytes = &bytes[..start_of_footer(bytes, line_end, options.skip_footer)];
    }
    let mut sample = Sample {
        bytes,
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
        remarks: Vec::new(),
        other_header_line: None,
        footer_lines: options.skip_footer,
        empty_rows: options.empty_rows,
        decimal_mark: decimal_mark(&dialect, &records),
        null: options.null.clone(),
    };
    if dialect.escape.is_some() && options.escape.is_none() {
        let remark = r"`\` is taken to escape quotes; the option escape '\' says so for all files";
        layout.remarks.push(remark.to_owned());
    }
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
    let line_of = |record: &Record| {
        1 + memchr::memchr_iter(line_end, &head.bytes[..skipped + record.start]).count()
    };
    layout.header_line = line_of(first);
    if has_header {
        let rows = &records[header + 1..];
        // A line such as `sep=;` is a spreadsheet's hint, and needs no notice.
        let title = records[..header].first();
        if let Some(title) = title.filter(|title| !title.cells[0].starts_with("sep=")) {
            let text = title.cells[..title.filled()].join(" ");
            let names_target = first.count_among(&head.declaration.target_columns) > 0;
            if header == 1 && layout.header_line == line_of(title) + 1 && !names_target {
                sample.check_title(title, line_of(title), first, rows)?;
            }
            layout.remarks.push(format!(
                "{} is taken for a title, and line {} for the header",
                shown(&text),
                layout.header_line
            ));
        }
        sample.check_header(first, layout.header_line, rows)?;
        let has_row_names = has_row_names(first, rows);
        if has_row_names {
            let remark = "the header is one field short, so `column_1` has the names of the rows";
            layout.remarks.push(remark.to_owned());
        }
        layout.names = header_names(first, &records[header..], has_row_names);
        let is_repeated = |(name, heading): &(&String, &Cow<str>)| {
            !has_row_names && !heading.trim().is_empty() && *name != heading.trim()
        };
        if let Some((name, heading)) = layout.names.iter().zip(&first.cells).find(is_repeated) {
            let remark = format!(
                "a repeated heading {} is named {}",
                shown(heading),
                shown(name)
            );
            layout.remarks.push(remark);
        }
        let width = usual_width(rows);
        let mut wider = rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.cells.len() == width);
        layout.other_header_line = wider
            .next()
            .filter(|(index, row)| {
                width > layout.names.len() && !may_be_row(row, &rows[index + 1..])
            })
            .map(|(_, row)| line_of(row));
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
        let mut dialect = Dialect {
            delimiter,
            quote: self.options.quote,
            // A quote always escapes a quote.
            escape: (self.options.escape).filter(|own| Some(*own) != self.options.quote),
            comment: self.options.comment,
            line_end: self.line_end,
            is_padded,
        };
        if self.options.escape.is_none() && self.needs_backslashes(&dialect) {
            dialect.escape = Some(b'\\');
        }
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

    /// Whether the quotes make sense with `\` as the escape, and do not with `dialect`. Nothing
    /// else may depend on it: neither what `\\` means, nor where a record ends.
    fn needs_backslashes(&self, dialect: &Dialect) -> bool {
        let Some(quote) = dialect.quote else {
            return false;
        };
        let is_malformed = |escape| {
            let mut fields = Fields::new(&Dialect { escape, ..*dialect }, self.bytes);
            while !fields.is_done() {
                let field = fields.next_field();
                let may_join_records =
                    field.has_escapes && self.bytes[field.span.clone()].contains(&self.line_end);
                if field.has_stray_text
                    || (escape.is_some() && may_join_records)
                    || (field.end == End::Unclosed && self.is_whole_file)
                {
                    return true;
                }
            }
            false
        };
        memchr::memmem::find(self.bytes, &[b'\\', quote]).is_some()
            && memchr::memmem::find(self.bytes, br"\\").is_none()
            && is_malformed(None)
            && !is_malformed(Some(b'\\'))
    }

    /// The first whole records that are not empty, as `dialect` reads them.
    fn records(&self, dialect: &Dialect) -> Vec<Record<'a>> {
        let mut fields = Fields::new(dialect, self.bytes);
        let mut records = Vec::new();
        while !fields.is_done() && records.len() < SAMPLED_RECORDS {
            if fields.skip_comment() {
                continue;
            }
            let start = fields.position();
            let mut cells = Vec::new();
            let mut has_bare_field = false;
            let end = loop {
                let field = fields.next_field();
                has_bare_field |= !field.is_quoted && !field.span.is_empty();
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
                has_bare_field,
                starts_with_quote: self.bytes.get(start) == dialect.quote.as_ref(),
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

    /// Fails if `title`, which is on `line` and right above `header`, may just as well be the
    /// heading of a single column.
    fn check_title(
        &self,
        title: &Record,
        line: usize,
        header: &Record,
        rows: &[Record],
    ) -> Result<()> {
        let [word] = &title.cells[..] else {
            return Ok(());
        };
        let is_title = word.trim().contains(' ')
            || self.options.delimiter.is_some()
            || header.count_among(&self.expected_names) > 0
            || stands_out(header, rows);
        let mut others = DELIMITERS.iter().chain(b"~^`");
        match others.find(|delimiter| !self.bytes.contains(delimiter)) {
            Some(unused) if !is_title => Err(Error::invalid(format!(
                "{} may be a title, or the heading of a single column",
                shown(word)
            ))
            .with_help(format!(
                "for a title add the option skip {line}; for a single column, delimiter '{}'",
                unused.escape_ascii()
            ))),
            _ => Ok(()),
        }
    }

    /// Fails if `header`, which is on `line`, is not UTF-8, or may just as well be a comment or one
    /// of the `rows`.
    fn check_header(&self, header: &Record, line: usize, rows: &[Record]) -> Result<()> {
        if std::str::from_utf8(&self.bytes[header.start..header.end]).is_err() {
            return Err(wrong_encoding(&header.cells.join(" "), false));
        }
        if self.options.header.is_some() || header.count_among(&self.expected_names) > 0 {
            return Ok(());
        }
        let is_remark = |record: &Record| record.cells[0].starts_with('#');
        if let [next, rest @ ..] = rows
            && is_remark(header)
            && (header.cells[0].starts_with("# ") || is_remark(next) || stands_out(next, rest))
            && !stands_out(header, rows)
        {
            return Err(Error::invalid(format!(
                "line {line} may be a comment, and not the header"
            ))
            .with_help("say which with the option comment '#' or header true"));
        }
        if may_be_row(header, rows) {
            return Err(Error::invalid(format!(
                "line {line} holds values such as a row would, so it may not be a header"
            ))
            .with_help("say which with the option header false or header true"));
        }
        Ok(())
    }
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
