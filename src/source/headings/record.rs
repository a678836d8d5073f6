//! A record from the top of a file, and what its fields look like.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::source::convert::evident_mark;
use crate::value::name::folded;
use crate::value::number::Digits;
use crate::value::time::ParsedDateTime;

/// A sampled record that is not empty.
pub(in crate::source) struct Record<'a> {
    pub(in crate::source) start: usize,
    /// Where the next one starts.
    pub(in crate::source) end: usize,
    /// Its first field is quoted.
    pub(in crate::source) starts_with_quote: bool,
    /// Some field of it is neither quoted nor empty.
    pub(in crate::source) has_bare_field: bool,
    pub(in crate::source) cells: Vec<Cow<'a, str>>,
}

#[cfg(feature = "workbooks")]
impl<'a> Record<'a> {
    /// The record for a row of a sheet, which has no place in any text.
    pub(in crate::source) fn of_cells(cells: Vec<Cow<'a, str>>) -> Self {
        Self {
            start: 0,
            end: 0,
            starts_with_quote: false,
            has_bare_field: true,
            cells,
        }
    }
}

impl Record<'_> {
    /// The number of its fields that are not blank.
    pub(in crate::source) fn filled_count(&self) -> usize {
        let cells = self.cells.iter();
        cells.filter(|cell| !cell.trim().is_empty()).count()
    }

    /// The number of its fields, without blank ones at the end.
    pub(in crate::source) fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    /// How many of its fields are numbers.
    pub(in crate::source) fn numbers(&self) -> usize {
        self.cells.iter().filter(|cell| is_number(cell)).count()
    }

    /// How many of its fields are among the folded `names`.
    pub(in crate::source) fn count_among(&self, names: &HashSet<String>) -> usize {
        self.cells
            .iter()
            .filter(|cell| names.contains(&folded(cell)))
            .count()
    }

    /// Whether a space follows every delimiter, as in `id, name`.
    pub(in crate::source) fn is_padded(&self) -> bool {
        self.cells.len() > 1 && self.cells[1..].iter().all(|cell| cell.starts_with(' '))
    }
}

fn is_number(cell: &str) -> bool {
    Digits::parse(cell).is_ok() || evident_mark(cell).is_some()
}

/// What a field looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Look {
    Number,
    Date,
    Boolean,
    Text,
}

impl Look {
    /// `None` for a field that is blank, or a usual spelling of NULL.
    pub(in crate::source) fn of(cell: &str) -> Option<Self> {
        let cell = cell.trim();
        let has_three_numbers = |separator| {
            let parts = || {
                cell.split(' ')
                    .take(1)
                    .flat_map(move |day| day.split(separator))
            };
            parts().count() == 3 && parts().all(|part| part.parse::<u16>().is_ok())
        };
        let is_null = |word: &str| word.eq_ignore_ascii_case(cell);
        let is_grouped = |mark| cell.split(mark).all(is_number);
        Some(
            if ["", "\\N", "NA", "N/A", "NULL", "None", "-"]
                .into_iter()
                .any(is_null)
            {
                return None;
            } else if ParsedDateTime::parse(cell).is_ok() && !is_number(cell)
                || ['/', '.'].into_iter().any(has_three_numbers)
            {
                Self::Date
            } else if is_number(cell) || is_grouped(',') {
                Self::Number
            } else if cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false") {
                Self::Boolean
            } else {
                Self::Text
            },
        )
    }
}
