//! `generate_series` over timestamps.

use super::calendar::is_finite;
use super::span::Span;
use crate::dialect::registry::kernel::{ArrayOf, Interval};
use crate::dialect::registry::{FunctionKind, Registry, scalar};
use crate::{Error, Result};

/// The most timestamps in the series of one batch of rows, which are all held at once.
const MAX_TIMESTAMPS: usize = 50_000_000;

pub(super) fn register(registry: &mut Registry) {
    let function = registry
        .function("generate_series", "")
        .with_kind(FunctionKind::SetReturning { column: None });
    for_both_timestamps!(Stamp => function.add(scalar!(
        room = |_| MAX_TIMESTAMPS,
        |start: Stamp, stop: Stamp, step: Interval| -> ArrayOf<Stamp> {
            let values = series(start, stop, Span::of(step), room)?;
            room -= values.len();
            values.into_iter().map(Some)
        }
    )));
}

/// From `start` up to or down to `stop`, if that makes no more than `room` values. Each is one
/// `step` after the last, so a series of months that starts on a 31st drifts to the 28th.
fn series(start: i64, stop: i64, step: Span, room: usize) -> Result<Vec<i64>> {
    let length = step.length();
    if length == 0 {
        return Err(Error::invalid("the step of generate_series is zero")
            .with_help("give one such as interval '1 day'"));
    }
    let is_within = |value| {
        if length > 0 {
            value <= stop
        } else {
            value >= stop
        }
    };
    let estimate = (i128::from(stop) - i128::from(start)) / length;
    let is_endless = !is_finite(start) || !is_finite(stop);
    let mut values = Vec::new();
    let mut value = start;
    while is_within(value) {
        if is_endless || estimate > room as i128 || values.len() == room {
            let message =
                format!("generate_series would give more than {MAX_TIMESTAMPS} timestamps at once");
            return Err(Error::invalid(message).with_help("give a nearer end or a longer step"));
        }
        values.push(value);
        value = step.after(value)?;
    }
    Ok(values)
}
