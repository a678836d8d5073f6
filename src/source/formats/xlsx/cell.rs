//! The cells of a sheet, in a form that is the same for every kind of workbook.

use std::ops::RangeInclusive;

use calamine::{DataRef, Dimensions, ExcelDateTime};
use chrono::{NaiveDateTime, NaiveTime};

use crate::source::convert::Value;

/// The most columns and rows that a sheet can have.
pub(super) const MAX_COLUMNS: u32 = 1 << 14;
pub(super) const MAX_ROWS: u32 = 1 << 20;
/// Excel's number for 10000-01-01, which it cannot show.
const END_OF_CALENDAR: f64 = 2_958_466.0;
const MILLISECONDS_PER_DAY: f64 = 86_400_000.0;

/// A cell that is not empty. Rows and columns count from 0.
#[derive(Debug, Clone)]
pub(super) struct Cell {
    pub(super) row: u32,
    pub(super) column: u32,
    pub(super) content: Content,
    /// Its formula is a total, an average or the like of the cells above it.
    pub(super) is_total: bool,
}

/// A cell's value, as text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Content {
    Text(String),
    /// A number or a boolean, as JSON writes it.
    Literal(String),
    /// A date or a time in ISO's form, or a length of time as `36:00:00`.
    Time(String),
    /// An error such as `#DIV/0!`.
    Error(String),
    /// A formula whose value is not in the file.
    NotComputed,
}

impl Content {
    /// What calamine has read; `None` for an empty cell.
    pub(super) fn of(data: DataRef) -> Option<Self> {
        match data {
            DataRef::Empty => None,
            DataRef::Int(number) => Some(Self::Literal(number.to_string())),
            DataRef::Float(number) => Some(Self::Literal(number.to_string())),
            DataRef::Bool(truth) => Some(Self::Literal(truth.to_string())),
            DataRef::String(text) => Self::of_text(text),
            DataRef::SharedString(text) => Self::of_text(text.to_owned()),
            DataRef::DateTime(serial) => Some(Self::of_serial(serial)),
            DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Some(Self::of_iso(text)),
            DataRef::Error(error) => Some(Self::Error(error.to_string())),
        }
    }

    pub(super) fn of_text(text: String) -> Option<Self> {
        (!text.is_empty()).then_some(Self::Text(text))
    }

    /// A date or a time that the file has in ISO's form.
    pub(super) fn of_iso(text: String) -> Self {
        text.parse().map_or(Self::Time(text), Self::of_moment)
    }

    /// A number of days that is formatted as a date or a time.
    fn of_serial(serial: ExcelDateTime) -> Self {
        let days = serial.as_f64();
        if serial.is_duration() || (0.0..1.0).contains(&days) {
            return Self::of_duration((days * MILLISECONDS_PER_DAY).round() as i64);
        }
        // Excel's calendar has this day, which there never was.
        let is_leap_day_of_1900 = matches!(serial.to_ymd_hms_milli(), (1900, 2, 29, ..));
        let is_date = (1.0..END_OF_CALENDAR).contains(&days) && !is_leap_day_of_1900;
        match is_date.then(|| serial.as_datetime()).flatten() {
            Some(moment) => Self::of_moment(moment),
            None => Self::Error(format!("day {days}, which is no date")),
        }
    }

    /// A workbook does not tell a date from its midnight.
    fn of_moment(moment: NaiveDateTime) -> Self {
        Self::Time(match moment.time() == NaiveTime::MIN {
            true => moment.date().to_string(),
            false => moment.to_string(),
        })
    }

    /// A time of day, or a length of time.
    pub(super) fn of_duration(milliseconds: i64) -> Self {
        let sign = if milliseconds < 0 { "-" } else { "" };
        let seconds = milliseconds.unsigned_abs() / 1000;
        let hours = seconds / 3600;
        let mut text = format!(
            "{sign}{hours:02}:{:02}:{:02}",
            seconds / 60 % 60,
            seconds % 60
        );
        if milliseconds % 1000 != 0 {
            text += &format!(".{:03}", milliseconds.unsigned_abs() % 1000);
        }
        Self::Time(text)
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Literal(text) | Self::Time(text) | Self::Error(text) => text,
            Self::NotComputed => "",
        }
    }

    /// Whether it is text that shows nothing.
    pub(super) fn is_blank(&self) -> bool {
        matches!(self, Self::Text(text) if text.trim().is_empty())
    }

    /// The value to convert. An error has none.
    pub(super) fn value(&self) -> Value<'_> {
        match self {
            // A stray space does not make a column text.
            Self::Text(text) if self.is_blank() => Value::Field(text),
            Self::Text(text) => Value::String(text),
            Self::Literal(text) => Value::Json(text),
            Self::Time(text) => Value::Field(text),
            Self::Error(_) | Self::NotComputed => Value::Null,
        }
    }
}

/// The cells of one row that are not empty, from left to right.
#[derive(Debug, Clone)]
pub(super) struct Row {
    pub(super) index: u32,
    pub(super) cells: Vec<Cell>,
}

impl Row {
    pub(super) fn get(&self, column: u32) -> Option<&Content> {
        let found = self.cells.binary_search_by_key(&column, |cell| cell.column);
        found.ok().map(|index| &self.cells[index].content)
    }

    /// Gives the cell in `column` this `content`, unless it has some.
    pub(super) fn fill(&mut self, column: u32, content: Content) {
        if let Err(index) = self.cells.binary_search_by_key(&column, |cell| cell.column) {
            let cell = Cell {
                row: self.index,
                column,
                content,
                is_total: false,
            };
            self.cells.insert(index, cell);
        }
    }
}

/// A rectangle of cells.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Area {
    pub(super) rows: RangeInclusive<u32>,
    pub(super) columns: RangeInclusive<u32>,
}

impl Area {
    pub(super) const ALL: Self = Self {
        rows: 0..=u32::MAX,
        columns: 0..=u32::MAX,
    };

    /// Reads `B3:F100`. Any part may be left out, as in `B3:F`, `B:F`, `3:100` or `B3`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.replace('$', "");
        let (first, last) = text.split_once(':').unwrap_or((&text, ""));
        let (left, top) = parse_corner(first)?;
        let (right, bottom) = parse_corner(last)?;
        let area = Self {
            rows: top.unwrap_or(0)..=bottom.unwrap_or(u32::MAX),
            columns: left.unwrap_or(0)..=right.unwrap_or(u32::MAX),
        };
        (!first.is_empty() && !area.rows.is_empty() && !area.columns.is_empty()).then_some(area)
    }

    pub(super) fn top(&self) -> u32 {
        *self.rows.start()
    }

    pub(super) fn bottom(&self) -> u32 {
        *self.rows.end()
    }

    pub(super) fn left(&self) -> u32 {
        *self.columns.start()
    }

    pub(super) fn right(&self) -> u32 {
        *self.columns.end()
    }
}

impl From<Dimensions> for Area {
    fn from(Dimensions { start, end }: Dimensions) -> Self {
        Self {
            rows: start.0..=end.0,
            columns: start.1..=end.1,
        }
    }
}

/// The column and the row that `text` names, as far as it does.
fn parse_corner(text: &str) -> Option<(Option<u32>, Option<u32>)> {
    let digits = text.trim_start_matches(|own: char| own.is_ascii_alphabetic());
    let letters = text[..text.len() - digits.len()].to_ascii_uppercase();
    let number = letters.bytes().try_fold(0, |number: u32, letter| {
        Some(number * 26 + u32::from(letter - b'A') + 1).filter(|own| *own <= MAX_COLUMNS)
    })?;
    let row = match digits {
        "" => None,
        _ => Some(digits.parse::<u32>().ok()?.checked_sub(1)?),
    };
    Some((number.checked_sub(1), row))
}

/// The name of a cell, such as `B3`.
pub(super) fn cell_name(row: u32, column: u32) -> String {
    format!("{}{}", column_name(column), u64::from(row) + 1)
}

fn column_name(column: u32) -> String {
    let before = (column / 26).checked_sub(1).map(column_name);
    format!(
        "{}{}",
        before.unwrap_or_default(),
        char::from(b'A' + (column % 26) as u8)
    )
}

/// Whether `formula`, which is in the cell at `row` and `column`, is computed from several of the
/// cells above that, and from no others.
pub(super) fn is_total(formula: &str, row: u32, column: u32) -> bool {
    // The total row of one of Excel's tables names its column, as in `SUBTOTAL(109,[price])`.
    if formula.starts_with("SUBTOTAL(") && formula.ends_with("])") {
        return !formula.contains(['@', '#']);
    }
    let mut cells = 0;
    for piece in formula.split_inclusive(['(', ')', ',', '+', '-', '*', '/']) {
        let word = piece
            .trim_end_matches([')', ',', '+', '-', '*', '/'])
            .trim();
        if word.is_empty() || word.ends_with('(') || word.parse::<f64>().is_ok() {
            continue;
        }
        let is_range = word.contains(':');
        let area = Area::parse(&if is_range {
            word.to_owned()
        } else {
            format!("{word}:{word}")
        });
        if !area.is_some_and(|area| area.columns == (column..=column) && area.bottom() < row) {
            return false;
        }
        cells += if is_range { 2 } else { 1 };
    }
    cells > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_is_computed_from_the_cells_above_it_alone() {
        let in_b4 = |formula| is_total(formula, 3, 1);
        for total in [
            "SUM(B2:B3)",
            "ROUND(AVERAGE($B$2:B3),2)",
            "B2+B3",
            "SUBTOTAL(101,T[n])",
        ] {
            assert!(in_b4(total), "{total}");
        }
        for other in [
            "B3+1",
            "B3+A4",
            "SUM(A2:A3)",
            "SUM(Other!B2:B3)",
            "SUM(B2:B9)",
            "1+2",
        ] {
            assert!(!in_b4(other), "{other}");
        }
    }

    #[test]
    fn every_cell_is_found_by_its_name() {
        for column in 0..MAX_COLUMNS {
            let name = cell_name(6, column);
            let area = Area::parse(&format!("{name}:{}", name.to_lowercase())).unwrap();
            assert_eq!((area.rows, area.columns), (6..=6, column..=column));
        }
        assert_eq!(cell_name(0, MAX_COLUMNS - 1), "XFD1");
        for wrong in ["", "A0", "XFE1", "B2:A1", "A1:B2:C3", "é1"] {
            assert_eq!(Area::parse(wrong), None, "{wrong}");
        }
    }
}
