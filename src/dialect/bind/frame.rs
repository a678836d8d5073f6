//! The frame of a window: which rows around the current one a function sees.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};

use crate::dialect::registry::{Resolver, SortItem};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DECIMAL_DIGITS, Type};
use crate::{Error, Result};

/// More rows than a partition has, and yet safe to add to a row's number.
const MAX_ROWS: u64 = 1 << 60;

/// The longest offset from a time, in each of its fields: about 10,000 years.
const MAX_MONTHS: i32 = 120_000;
const MAX_DAYS: i32 = 3_650_000;

/// One end of a frame.
pub(super) enum Bound {
    UnboundedPreceding,
    Preceding(Typed),
    CurrentRow,
    Following(Typed),
    UnboundedFollowing,
}

impl Bound {
    /// A frame cannot end at a kind of bound that comes before the kind that it starts at.
    fn rank(&self) -> u8 {
        match self {
            Self::UnboundedPreceding => 0,
            Self::Preceding(_) => 1,
            Self::CurrentRow => 2,
            Self::Following(_) => 3,
            Self::UnboundedFollowing => 4,
        }
    }

    fn offset(&self) -> Option<&Typed> {
        match self {
            Self::Preceding(offset) | Self::Following(offset) => Some(offset),
            _ => None,
        }
    }

    /// The bound as DataFusion has it, with the offset that `convert` gives.
    fn convert(&self, convert: impl Fn(&Typed) -> Result<ScalarValue>) -> Result<WindowFrameBound> {
        Ok(match self {
            Self::UnboundedPreceding => WindowFrameBound::Preceding(ScalarValue::UInt64(None)),
            Self::Preceding(offset) => WindowFrameBound::Preceding(convert(offset)?),
            Self::CurrentRow => WindowFrameBound::CurrentRow,
            Self::Following(offset) => WindowFrameBound::Following(convert(offset)?),
            Self::UnboundedFollowing => WindowFrameBound::Following(ScalarValue::UInt64(None)),
        })
    }
}

/// A frame as it is written.
pub(super) struct Frame {
    pub(super) units: WindowFrameUnits,
    pub(super) start: Bound,
    pub(super) end: Bound,
}

/// A window's order, and the frame that goes with it.
pub(super) struct OrderedFrame {
    pub(super) order_by: Vec<SortExpr>,
    pub(super) frame: WindowFrame,
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            units: WindowFrameUnits::Range,
            start: Bound::UnboundedPreceding,
            end: Bound::CurrentRow,
        }
    }
}

impl Frame {
    /// The frame over rows that are in the order of `items`.
    pub(super) fn plan(&self, resolver: &Resolver, items: &[SortItem]) -> Result<OrderedFrame> {
        if self.start.rank() > self.end.rank()
            || matches!(self.start, Bound::UnboundedFollowing)
            || matches!(self.end, Bound::UnboundedPreceding)
        {
            return Err(backwards());
        }
        let has_offset = self.offsets().next().is_some();
        let frame = match self.units {
            WindowFrameUnits::Range if has_offset => return self.measured(resolver, items),
            WindowFrameUnits::Rows => self.counted(resolver, WindowFrameUnits::Rows)?,
            WindowFrameUnits::Groups if items.is_empty() => {
                return Err(Error::invalid("a GROUPS frame needs an ORDER BY")
                    .with_help("add one to the window"));
            }
            // All the rows are peers.
            WindowFrameUnits::Range if items.is_empty() => WindowFrame::new(None),
            // Without offsets `RANGE` is `GROUPS`, which DataFusion has for keys of every type.
            _ => self.counted(resolver, WindowFrameUnits::Groups)?,
        };
        let order_by = items.iter().map(|item| item.sort.clone()).collect();
        Ok(OrderedFrame { order_by, frame })
    }

    fn offsets(&self) -> impl Iterator<Item = &Typed> {
        self.start.offset().into_iter().chain(self.end.offset())
    }

    /// A frame whose offsets count rows or groups.
    fn counted(&self, resolver: &Resolver, units: WindowFrameUnits) -> Result<WindowFrame> {
        let count = |offset: &Typed| {
            let count = resolver.cast(offset.clone(), &Type::Int8)?;
            match count.constant_integer().map(u64::try_from) {
                Some(Ok(count)) => Ok(ScalarValue::UInt64(Some(count.min(MAX_ROWS)))),
                _ => Err(bad_offset()),
            }
        };
        let start = self.start.convert(count)?;
        let end = self.end.convert(count)?;
        if is_backwards(&start, &end) {
            // DataFusion refuses such a frame, so it gets another that is always empty.
            let nowhere = WindowFrameBound::Following(ScalarValue::UInt64(Some(MAX_ROWS)));
            let units = WindowFrameUnits::Rows;
            return Ok(WindowFrame::new_bounds(units, nowhere.clone(), nowhere));
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// A `RANGE` frame whose offsets are distances from the value that the rows are ordered by.
    fn measured(&self, resolver: &Resolver, items: &[SortItem]) -> Result<OrderedFrame> {
        let [item] = items else {
            let message = "a RANGE frame with an offset needs one expression to order by";
            return Err(Error::invalid(message).with_help("or use a ROWS or a GROUPS frame"));
        };
        let value = resolver.known(item.value.clone())?;
        let measure = self.measure(resolver, &value.ty)?;
        let distance = |offset: &Typed| measure.distance(resolver, offset.clone());
        let start = self.start.convert(distance)?;
        let end = self.end.convert(distance)?;
        if is_backwards(&start, &end) {
            return Err(backwards());
        }
        // A frame that is made to end before the current row is computed without waiting for later
        // rows. But the frame of a row whose value is NULL holds all its peers.
        let unbounded = WindowFrameBound::Following(ScalarValue::UInt64(None));
        let mut frame = WindowFrame::new_bounds(WindowFrameUnits::Range, start, unbounded);
        frame.end_bound = end;
        let order_by = vec![item.sort.with_expr(measure.position(resolver, value)?)];
        Ok(OrderedFrame { order_by, frame })
    }

    fn measure(&self, resolver: &Resolver, ty: &Type) -> Result<Measure> {
        match ty {
            Type::Float4 | Type::Float8 => return Ok(Measure::Float),
            Type::Date | Type::Timestamp | Type::Timestamptz => return Ok(Measure::Timestamp),
            Type::Time => return Ok(Measure::Time),
            Type::Interval => return Ok(Measure::Interval),
            _ if ty.is_number() => {}
            _ => {
                let message = format!("a RANGE frame cannot measure an offset in {ty}");
                return Err(Error::invalid(message).with_help("use a ROWS or a GROUPS frame"));
            }
        }
        let mut types = vec![ty.clone()];
        for offset in self.offsets() {
            types.push(resolver.as_numeric(offset.clone())?.ty);
        }
        let mut whole_digits = 0;
        let mut scale = 0;
        for ty in types {
            let Some((own_precision, own_scale)) = ty.digits() else {
                return Ok(Measure::Numeric);
            };
            whole_digits = whole_digits.max(own_precision - own_scale);
            scale = scale.max(own_scale);
        }
        if whole_digits + scale >= MAX_DECIMAL_DIGITS {
            return Ok(Measure::Numeric);
        }
        Ok(Measure::Decimal(Type::decimal(
            MAX_DECIMAL_DIGITS.into(),
            scale.into(),
        )))
    }
}

/// How a `RANGE` frame holds its values and offsets, so that their sums are exact.
enum Measure {
    /// As a decimal of this type.
    Decimal(Type),
    Numeric,
    Float,
    Timestamp,
    Time,
    Interval,
}

impl Measure {
    /// What `value` is ordered by, and offsets are added to.
    fn position(&self, resolver: &Resolver, value: Typed) -> Result<Expr> {
        let ty = match self {
            Self::Decimal(ty) => return Ok(resolver.cast(value, ty)?.expr),
            Self::Float => {
                return Ok(resolver
                    .sort_key(resolver.cast(value, &Type::Float8)?)?
                    .expr);
            }
            Self::Numeric => Type::Numeric,
            Self::Timestamp => Type::Timestamp,
            Self::Time => Type::Time,
            Self::Interval => Type::Interval,
        };
        let value = resolver.cast(value, &ty)?;
        Ok(resolver.call("range_position", [value])?.expr)
    }

    /// `offset` as it is added to a position.
    fn distance(&self, resolver: &Resolver, offset: Typed) -> Result<ScalarValue> {
        let distance = match self {
            Self::Timestamp | Self::Time => resolver.cast(offset, &Type::Interval)?.expr,
            _ => self.position(resolver, offset)?,
        };
        match (self, distance.as_literal().ok_or_else(bad_offset)?) {
            // A time of day has no use for months or days.
            (Self::Time, ScalarValue::IntervalMonthDayNano(Some(interval)))
                if interval.nanoseconds >= 0 =>
            {
                Ok(ScalarValue::Int64(Some(interval.nanoseconds / 1000)))
            }
            (Self::Timestamp, distance @ ScalarValue::IntervalMonthDayNano(Some(interval)))
                if (0..=MAX_MONTHS).contains(&interval.months)
                    && (0..=MAX_DAYS).contains(&interval.days)
                    && interval.nanoseconds >= 0 =>
            {
                Ok(distance.clone())
            }
            (Self::Timestamp | Self::Time, _) => Err(bad_offset()),
            (_, ScalarValue::Float64(Some(number))) if !number.is_finite() => Err(bad_offset()),
            (_, distance) if *distance >= ScalarValue::new_zero(&distance.data_type())? => {
                Ok(distance.clone())
            }
            _ => Err(bad_offset()),
        }
    }
}

/// Whether a frame between two offsets on one side of the row may end before it starts.
fn is_backwards(start: &WindowFrameBound, end: &WindowFrameBound) -> bool {
    use WindowFrameBound::{Following, Preceding};
    let ((Preceding(far), Preceding(near)) | (Following(near), Following(far))) = (start, end)
    else {
        return false;
    };
    match (near, far) {
        _ if near.is_null() || far.is_null() => false,
        (
            ScalarValue::IntervalMonthDayNano(Some(near)),
            ScalarValue::IntervalMonthDayNano(Some(far)),
        ) => may_be_longer(near, far),
        _ => near.partial_cmp(far) == Some(Ordering::Greater),
    }
}

/// Whether `a` is longer than `b` from any day of the calendar.
fn may_be_longer(a: &IntervalMonthDayNano, b: &IntervalMonthDayNano) -> bool {
    let months = i128::from(a.months) - i128::from(b.months);
    let month_days = if months > 0 { 31 } else { 28 };
    let days = months * month_days + i128::from(a.days) - i128::from(b.days);
    days * 86_400_000_000_000 + i128::from(a.nanoseconds) > i128::from(b.nanoseconds)
}

fn backwards() -> Error {
    Error::invalid("the window's frame ends before it starts")
        .with_help("write the earlier bound first: BETWEEN 2 PRECEDING AND 1 PRECEDING")
}

fn bad_offset() -> Error {
    Error::invalid("the offset of a frame must be a constant, and not NULL, negative or vast")
        .with_help("write a number or an interval, or UNBOUNDED")
}
