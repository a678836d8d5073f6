//! Telling which record of a CSV file or a sheet is the header, and the names of the columns.

mod bind;
mod record;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

pub(super) use self::bind::bind_headings;
use self::record::Look;
pub(super) use self::record::Record;
use crate::source::declaration::Declaration;

/// The numbers that a heading may have for being a year.
const YEARS: std::ops::RangeInclusive<u32> = 1800..=2200;

/// The index of the header. It is the first record, unless that looks like a title: narrower than
/// the table beneath, whose own first record is mostly not numbers.
pub(super) fn find_header(records: &[Record], expected_names: &HashSet<String>) -> usize {
    let widest = max_filled(records, usual_width(records));
    let has_numbers_from_row_three =
        matches!(records, [_, second, third, ..] if second.numbers() == 0 && third.numbers() > 0);
    let is_title = |record: &Record| {
        let filled = record.filled();
        let named = record.filled_count();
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

/// The number of fields that most of `records` have.
pub(super) fn usual_width(records: &[Record]) -> usize {
    let mut counts_by_width = HashMap::<usize, usize>::new();
    for record in records {
        *counts_by_width.entry(record.cells.len()).or_default() += 1;
    }
    counts_by_width
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map_or(0, |(width, _)| width)
}

/// The fields of `rows` in the column at `index`.
fn column<'a>(rows: &'a [Record], index: usize) -> impl Iterator<Item = &'a str> {
    rows.iter()
        .filter_map(move |row| Some(&**row.cells.get(index)?))
}

/// Whether a field of `record` is text, above `rows` that have only numbers or the like there.
pub(super) fn stands_out(record: &Record, rows: &[Record]) -> bool {
    record.cells.iter().enumerate().any(|(index, cell)| {
        let mut beneath = column(rows, index).filter_map(Look::of).peekable();
        Look::of(cell) == Some(Look::Text)
            && beneath.peek().is_some()
            && beneath.all(|look| look != Look::Text)
    })
}

/// Whether `record` may be one more of the `rows` beneath it: it has numbers, dates or booleans,
/// and has them just where those do; or it has their kind of text.
pub(super) fn may_be_row(record: &Record, rows: &[Record]) -> bool {
    if record.numbers() == record.filled() {
        return true;
    }
    let mut values = Vec::new();
    for (index, cell) in record.cells.iter().enumerate() {
        let Some(look) = Look::of(cell).filter(|look| *look != Look::Text) else {
            continue;
        };
        // As with a day for a heading, above amounts. Text may be any code, such as `10001`.
        let mut beneath = column(rows, index).filter_map(Look::of).peekable();
        if beneath.peek().is_some() && beneath.all(|own| own != look && own != Look::Text) {
            return false;
        }
        values.push(index);
    }
    let is_year = |cell: &str| cell.trim().parse().is_ok_and(|year| YEARS.contains(&year));
    let heads_year =
        |index: &usize| is_year(&record.cells[*index]) && !column(rows, *index).any(is_year);
    // As in `country,2029,2030`.
    let is_by_years =
        values.iter().all(heads_year) && values.windows(2).any(|pair| pair[0] + 1 == pair[1]);
    // As pandas writes a frame whose columns have no names.
    let is_numbered =
        matches!(&record.cells[..], [index, first, ..] if index.is_empty() && first == "0");
    let has_values =
        (!values.is_empty() && !is_by_years && !is_numbered) || has_text_values(record, rows);
    has_values && !stands_out(record, rows)
}

/// Whether `record` has text that no heading would: an email address or a URL above others, or a
/// value that one of the `rows` has in the same column.
fn has_text_values(record: &Record, rows: &[Record]) -> bool {
    let is_address = |cell: &str| {
        cell.contains("://")
            || cell
                .split_once('@')
                .is_some_and(|(_, host)| host.contains('.'))
    };
    // Files that were joined repeat their whole header.
    let others = || rows.iter().filter(|row| row.cells != record.cells);
    record.cells.iter().enumerate().any(|(index, cell)| {
        let is_like = |own: &Cow<str>| own == cell || (is_address(cell) && is_address(own));
        Look::of(cell) == Some(Look::Text)
            && others().filter_map(|row| row.cells.get(index)).any(is_like)
    })
}

/// Whether each of `rows` starts with its number in quotes, which `header` has no heading for. That
/// is how R writes a table.
pub(super) fn has_row_names(header: &Record, rows: &[Record]) -> bool {
    let has_number = |(row, number): (&Record, usize)| {
        row.starts_with_quote
            && row.cells.len() == header.cells.len() + 1
            && row.cells[0] == number.to_string()
    };
    // Where all fields are quoted, the first may just as well be an id.
    let is_as_in_r = |row: &Record| row.has_bare_field && row.filled() == row.cells.len();
    !header.has_bare_field && rows.iter().zip(1..).all(has_number) && rows.iter().any(is_as_in_r)
}

/// The names in the header, which is the first of `table`. A blank one becomes `column_N`, or is
/// dropped if it is at the end and no row has a value there. A repeated one gets `_2`, `_3`, ...
pub(super) fn header_names(header: &Record, table: &[Record], has_row_names: bool) -> Vec<String> {
    let headings = &header.cells[..max_filled(table, header.cells.len())];
    let headings = has_row_names
        .then_some("")
        .into_iter()
        .chain(headings.iter().map(|heading| heading.trim()));
    let name = |(heading, number): (&str, usize)| match heading {
        "" => format!("column_{number}"),
        heading => heading.to_owned(),
    };
    let mut names: Vec<String> = headings.zip(1..).map(name).collect();
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut counts = HashMap::<String, usize>::new();
    for name in &mut names {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        while *count > 1 {
            let numbered = format!("{name}_{count}");
            if taken.insert(numbered.clone()) {
                *name = numbered;
                break;
            }
            *count += 1;
        }
    }
    names
}

/// The names for a file with no header: the declared columns in order, or else `column_N` for each
/// of the `width` fields of its first row.
pub(super) fn positional_names(declaration: &Declaration, width: usize) -> Vec<String> {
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
