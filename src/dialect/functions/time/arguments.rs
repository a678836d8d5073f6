//! Checks of the arguments of several functions.

use crate::dialect::typed::Typed;
use crate::{Error, Result};

/// The arguments of a rewrite that has `COUNT` parameters.
pub(super) fn operands<const COUNT: usize>(args: Vec<Typed>) -> Result<[Typed; COUNT]> {
    args.try_into()
        .map_err(|_| Error::internal("a call has the wrong number of arguments"))
}

/// A count of days, months or years that is not held as an integer, as `extract` gives them.
pub(super) fn whole_number(number: f64) -> Result<i64> {
    if number.fract() == 0.0 {
        return Ok(number as i64);
    }
    Err(Error::invalid(format!(
        "{number} is not a whole number, as a field of a date or a time must be"
    ))
    .with_help("cast it to integer, or multiply an interval by it, as in x * interval '1 day'"))
}
