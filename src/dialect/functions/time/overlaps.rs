//! `(a, b) OVERLAPS (c, d)`. A period includes its start but not its end, unless they are equal.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::span::Span;
use crate::Result;
use crate::dialect::registry::kernel::{Bool, Interval, Time};
use crate::dialect::registry::{Registry, scalar};

pub(super) fn register(registry: &mut Registry) {
    let function = registry.function(
        "overlaps",
        "`(a, b) OVERLAPS (c, d)`: whether two periods share a moment.",
    );

    /// Adds the overloads for periods of `$point`s. `$add` gives the end that an interval makes.
    macro_rules! overloads {
        ($point:ty, $add:expr) => {{
            overloads!($point, $add, $point, $point);
            overloads!($point, $add, $point, Interval);
            overloads!($point, $add, Interval, $point);
            overloads!($point, $add, Interval, Interval);
        }};
        ($point:ty, $add:expr, $first_end:ty, $second_end:ty) => {
            function.add(scalar!(|a: Option<$point>,
                                  b: Option<$first_end>,
                                  c: Option<$point>,
                                  d: Option<$second_end>|
             -> Option<Bool> {
                overlaps(
                    Period::of(a, End::after(b, a, $add)?),
                    Period::of(c, End::after(d, c, $add)?),
                )
            }))
        };
    }
    for_both_timestamps!(Stamp => overloads!(Stamp, Span::after));
    overloads!(Time, |span: Span, time| Ok(span.after_time(time)));
}

/// Gives the point that is an interval after another.
type Add = fn(Span, i64) -> Result<i64>;

/// The second value of a period: its end, or its length.
trait End: Sized {
    /// The end of the period that starts at `start`.
    fn after(end: Option<Self>, start: Option<i64>, add: Add) -> Result<Option<i64>>;
}

impl End for i64 {
    fn after(end: Option<Self>, _: Option<i64>, _: Add) -> Result<Option<i64>> {
        Ok(end)
    }
}

impl End for IntervalMonthDayNano {
    fn after(length: Option<Self>, start: Option<i64>, add: Add) -> Result<Option<i64>> {
        length
            .zip(start)
            .map(|(length, start)| add(Span::of(length), start))
            .transpose()
    }
}

struct Period {
    start: i64,
    end: Option<i64>,
}

impl Period {
    /// The period between two points in either order. If only one is known, it is the start.
    fn of(a: Option<i64>, b: Option<i64>) -> Option<Self> {
        Some(match (a, b) {
            (Some(a), Some(b)) => Self {
                start: a.min(b),
                end: Some(a.max(b)),
            },
            _ => Self {
                start: a.or(b)?,
                end: None,
            },
        })
    }
}

fn overlaps(first: Option<Period>, second: Option<Period>) -> Option<bool> {
    let first = first?;
    let second = second?;
    let (earlier, later) = match first.start.cmp(&second.start) {
        Ordering::Equal => return first.end.and(second.end).map(|_| true),
        Ordering::Less => (first, second),
        Ordering::Greater => (second, first),
    };
    if later.start < earlier.end? {
        return Some(true);
    }
    // The unknown point may be the earlier of its two.
    later.end.map(|_| false)
}
