//! Values that do not fit their column's type. Conversion collects them and goes on, so that the
//! reader can reject each of their rows with its location.

use super::value::Value;
use crate::value::ValueError;

/// A value that does not fit its column's type.
#[derive(Debug)]
pub(crate) struct BadValue {
    /// Its index among the values that were converted together.
    pub(crate) row: usize,
    pub(crate) reason: ValueError,
}

impl BadValue {
    pub(crate) fn new(row: usize, reason: ValueError) -> Self {
        Self { row, reason }
    }

    /// The bad value that the list at `row` is, for having this one as an element.
    pub(crate) fn in_list(&self, row: usize) -> Self {
        let reason = format!("has an element that {}", self.reason.why());
        Self::new(row, ValueError::because(reason))
    }
}

/// The bad values of several columns of one batch.
#[derive(Debug, Default)]
pub(crate) struct BadRows(Vec<BadCell>);

/// A bad value, and the column that it is in.
#[derive(Debug)]
pub(crate) struct BadCell {
    pub(crate) row: usize,
    /// The index that was given to [`BadRows::add`].
    pub(crate) column: usize,
    pub(crate) reason: ValueError,
}

impl BadRows {
    /// Adds the bad values of the column with this index.
    pub(crate) fn add(&mut self, column: usize, values: Vec<BadValue>) {
        for BadValue { row, reason } in values {
            self.0.push(BadCell {
                row,
                column,
                reason,
            });
        }
    }

    /// For each bad row in order, the first of its bad values that was added.
    pub(crate) fn first_of_each_row(self) -> Vec<BadCell> {
        let Self(mut cells) = self;
        cells.sort_by_key(|cell| cell.row);
        cells.dedup_by_key(|cell| cell.row);
        cells
    }
}

/// Reads the `value` at `row` with `parse`, which gets the value and its text. It gives `None` for
/// NULL, for a blank field that `parse` refuses, and for a bad value, which joins `bad_values`.
#[inline(always)]
pub(super) fn parse_or_record<'a, T>(
    row: usize,
    value: Value<'a>,
    bad_values: &mut Vec<BadValue>,
    parse: impl FnOnce(Value<'a>, &'a str) -> Result<T, ValueError>,
) -> Option<T> {
    let text = value.text()?;
    match parse(value, text) {
        Ok(parsed) => Some(parsed),
        Err(_) if matches!(value, Value::Field(_)) && text.trim_ascii().is_empty() => None,
        Err(misfit) => {
            bad_values.push(BadValue::new(row, with_null_help(misfit, text)));
            None
        }
    }
}

/// Points to the option `null`, if `text` is a usual way of writing a missing value.
#[cold]
fn with_null_help(misfit: ValueError, text: &str) -> ValueError {
    const NULL_WORDS: [&str; 9] = ["NA", "N/A", "#N/A", "NULL", "\\N", "None", "nil", "-", "?"];
    if NULL_WORDS
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text.trim()))
    {
        misfit.with_help(
            "if it stands for a missing value, name it in the source's options, as in null 'NA'",
        )
    } else {
        misfit
    }
}
