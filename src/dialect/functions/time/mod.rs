//! Dates, times, timestamps and intervals.
//!
//! | Module | Owns |
//! |---|---|
//! | [`calendar`], [`span`], [`unit`](mod@unit) | days and clocks, intervals, and the names of units |
//! | [`zone`], [`abbreviations`] | time zones, and `AT TIME ZONE` |
//! | [`parse`], [`print`](mod@print), [`cast`] | text, casts and type modifiers |
//! | [`arithmetic`] | the operators, `age` and `justify_*` |
//! | [`now`] | the present |
//! | [`cache`] | reading each zone or pattern of a batch once |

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
mod now;
mod parse;
mod print;
mod span;
mod unit;
mod zone;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    cast::register(registry);
    arithmetic::register(registry);
    now::register(registry);
    zone::register(registry);
}
