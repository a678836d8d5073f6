//! A record from the top of a file, and what its fields look like.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::source::convert::evident_mark;
use crate::value::name::folded;
use crate::value::number::Digits;
use crate::value::time::ParsedDateTime;

/// A sampled record that is not empty.
pub(super) struct Record<'a> {
    pub(super) start: usize,
    /// Where the next one starts.
    pub(super) end: usize,
    /// Its first field is quoted.
    pub(super) starts_with_quote: bool,
    /// Some field of it is neither quoted nor empty.
    pub(super) has_bare_field: bool,
    pub(super) cells: Vec<Cow<'a, str>>,
}

impl Record<'_> {
    /// The number of its fields, without blank ones at the end.
    pub(super) fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    /// How many of its fields are numbers.
    pub(super) fn numbers(&self) -> usize {
        self.cells.iter().filter(|cell| is_number(cell)).count()
    }

    /// How many of its fields are among the folded `names`.
    pub(super) fn count_among(&self, names: &HashSet<String>) -> usize {
        self.cells
            .iter()
            .filter(|cell| names.contains(&folded(cell)))
            .count()
    }

    /// Whether a space follows every delimiter, as in `id, name`.
    pub(super) fn is_padded(&self) -> bool {
        self.cells.len() > 1 && self.cells[1..].iter().all(|cell| cell.starts_with(' '))
    }
}

fn is_number(cell: &str) -> bool {
    Digits::parse(cell).is_ok() || evident_mark(cell).is_some()
}

/// What a field looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    Number,
    Date,
    Boolean,
    Text,
}

impl Look {
    /// `None` for a field that is blank, or a usual spelling of NULL.
    pub(super) fn of(cell: &str) -> Option<Self> {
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
