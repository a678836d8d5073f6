//! Dates, times, timestamps and intervals.
//!
//! | Module | Owns |
//! |---|---|
//! | [`calendar`], [`span`], [`unit`](mod@unit) | days and clocks, intervals, and units |
//! | [`zone`], [`abbreviations`] | time zones, and `AT TIME ZONE` |
//! | [`parse`], [`print`](mod@print), [`cast`] | text, casts and type modifiers |
//! | [`arithmetic`] | the operators, `age` and `justify_*` |
//! | [`now`] | the present |
//! | [`extract`], [`truncate`], [`make`] | taking apart, rounding down and building |
//! | [`pattern`] | `to_char`, `to_date` and `to_timestamp` |
//! | [`overlaps`], [`series`], [`sum`] | `OVERLAPS`, `generate_series`, and `sum` and `avg` |
//! | [`arguments`], [`cache`] | checking arguments, and reading each zone or pattern once |

/// Runs `$code` twice, with `$marker` as the marker of `timestamptz` and then of `timestamp`. The
/// two compute alike, because the session's zone is UTC. Text that could be either becomes the
/// first, which heeds an offset.
macro_rules! for_both_timestamps {
    ($marker:ident => $code:expr) => {{
        {
            type $marker = $crate::dialect::registry::kernel::Timestamptz;
            $code;
        }
        {
            type $marker = $crate::dialect::registry::kernel::Timestamp;
            $code;
        }
    }};
}

mod abbreviations;
mod arguments;
mod arithmetic;
mod cache;
mod calendar;
mod cast;
mod extract;
mod make;
mod now;
mod overlaps;
mod parse;
mod pattern;
mod print;
mod series;
mod span;
mod sum;
mod truncate;
mod unit;
mod zone;

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use crate::dialect::registry::Registry;

/// Reads an interval in any of PostgreSQL's forms.
pub(crate) fn parse_interval(text: &str) -> crate::Result<IntervalMonthDayNano> {
    parse::read_interval(text, parse::IntervalFields::ALL)?.stored()
}

pub(super) fn register(registry: &mut Registry) {
    cast::register(registry);
    arithmetic::register(registry);
    now::register(registry);
    zone::register(registry);
    extract::register(registry);
    truncate::register(registry);
    make::register(registry);
    overlaps::register(registry);
    pattern::register(registry);
    series::register(registry);
    sum::register(registry);
}
