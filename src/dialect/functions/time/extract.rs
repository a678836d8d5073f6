//! `extract`, which gives a field as an exact `numeric`, and `date_part`, which gives a float.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Date32Array, Decimal128Array};
use datafusion::arrow::datatypes::{Decimal128Type, DecimalType};
use pramen_core::error::shown;

use super::arguments::operands;
use super::cache::Cache;
use super::calendar::{
    Civil, Clock, IsoWeek, JULIAN_1970, MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    day_of, is_finite, is_finite_date, iso_weekday, period_of, signed_year, time_of, weekday,
};
use super::span::Span;
use super::unit::{Unit, wrong_unit};
use crate::dialect::registry::kernel::{
    Date, Decimal, Float8, Interval, Numeric, Reader, Text, Time, downcast,
};
use crate::dialect::registry::{Call, Overload, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// `extract` with a constant field, so that all its results have one scale.
const FIXED_FIELD: &str = "extract_field";

/// `extract` with a field that may differ from row to row.
const ANY_FIELD: &str = "extract_any_field";

/// The decimals of a Julian day with a time of day, which is a quotient.
const JULIAN_SCALE: u8 = 20;

pub(super) fn register(registry: &mut Registry) {
    let extract_function = registry.function(
        "extract",
        "`extract(field FROM x)`: a field, such as the year or the hour, as a `numeric`.",
    );
    for ty in [
        Type::Timestamptz,
        Type::Timestamp,
        Type::Date,
        Type::Time,
        Type::Interval,
    ] {
        extract_function.add(Overload::rewrite([Type::Text, ty], extract));
    }

    /// Adds the kernels that take any field of a `$marker`, which `$source` makes a [`Source`] of.
    macro_rules! any_field {
        ($marker:ty, $source:expr) => {{
            registry.internal(ANY_FIELD).add(scalar!(
                state = |call| (Cache::new(Unit::parse), call.type_of(1)?),
                |name: Text, value: $marker| -> Option<Numeric> {
                    let (units, ty) = &mut state;
                    let unit = *units.get(name)?;
                    let scale = scale(unit, ty) as i8;
                    let number = $source(value).exact(unit, name)?;
                    number.map(|number| Decimal128Type::format_decimal(number, 38, scale))
                }
            ));
            let date_part = scalar!(
                units = |_| Cache::new(Unit::parse),
                |name: Text, value: $marker| -> Option<Float8> {
                    $source(value).float(*units.get(name)?, name)?
                }
            );
            registry
                .function("date_part", "A field, such as the year, as a float.")
                .add(date_part.clone());
            registry
                .function("datepart", "The same as `date_part`.")
                .add(date_part);
        }};
    }
    /// Adds those kernels, and the one for a constant field.
    macro_rules! kernels {
        ($marker:ty, $source:expr) => {{
            any_field!($marker, $source);
            let kernel = scalar!(
                unit = |call| Unit::parse(field_name(call)?)?,
                |name: Text, value: $marker| -> Option<Decimal> {
                    $source(value).exact(unit, name)?
                }
            );
            registry
                .internal(FIXED_FIELD)
                .add(kernel.returning(decimal_type));
        }};
    }
    for_both_timestamps!(Stamp => kernels!(Stamp, Source::of_timestamp));
    kernels!(Time, Source::Time);
    kernels!(Interval, |value| Source::Interval(Span::of(value)));
    any_field!(Date, Source::of_date);
    registry.internal(FIXED_FIELD).add(Overload::kernel(
        [Type::Text, Type::Date],
        Returns::From(decimal_type),
        field_of_dates,
    ));
}

fn extract(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let [field, value] = operands(args)?;
    let kernel = if field.constant_text().is_some() {
        FIXED_FIELD
    } else {
        ANY_FIELD
    };
    resolver.call(kernel, [field, value])
}

/// How many decimals PostgreSQL gives the field `unit` of a `ty`.
fn scale(unit: Unit, ty: &Type) -> u8 {
    match unit {
        Unit::Epoch | Unit::Julian if *ty == Type::Date => 0,
        Unit::Julian => JULIAN_SCALE,
        Unit::Second | Unit::Epoch => 6,
        Unit::Millisecond => 3,
        _ => 0,
    }
}

fn decimal_type(args: &[Typed]) -> Result<Type> {
    let [field, value] = args else {
        return Err(Error::internal("extract lost an argument"));
    };
    let unit = Unit::parse(field.constant_text().unwrap_or_default())?;
    let whole_digits = match unit {
        Unit::Epoch => 17,
        Unit::Nanosecond => 11,
        _ => 10,
    };
    let scale = i64::from(scale(unit, &value.ty));
    Ok(Type::decimal(whole_digits + scale, scale))
}

fn field_name<'a>(call: &'a Call) -> Result<&'a str> {
    let names = Reader::<Text>::try_new(call.args.first())?;
    Ok(names.get(0).unwrap_or_default())
}

/// A constant field of dates. The commonest fields of finite dates have a loop without branches.
fn field_of_dates(call: &Call) -> Result<ArrayRef> {
    let name = field_name(call)?;
    let unit = Unit::parse(name)?;
    let dates = call.column(1)?;
    let dates: &Date32Array = downcast(&dates)?;
    let are_finite = dates.values().iter().all(|date| is_finite_date(*date));
    let civil = |date: i32| Civil::of(date.into());
    let fields: Decimal128Array = match unit {
        Unit::Year if are_finite => dates.unary(|date| signed_year(civil(date).year).into()),
        Unit::Month if are_finite => dates.unary(|date| civil(date).month.into()),
        _ => {
            let mut fields = Decimal128Array::builder(dates.len());
            for date in dates {
                let field = date.map(|date| Source::of_date(date).exact(unit, name));
                fields.append_option(field.transpose()?.flatten());
            }
            fields.finish()
        }
    };
    Ok(Arc::new(fields.with_data_type(call.result.data_type())))
}

/// A value that has fields.
#[derive(Debug, Clone, Copy)]
enum Source {
    Infinite {
        is_positive: bool,
    },
    /// Days since 1970.
    Date(i64),
    Timestamp(i64),
    Time(i64),
    Interval(Span),
}

impl Source {
    fn of_date(date: i32) -> Self {
        if is_finite_date(date) {
            Self::Date(date.into())
        } else {
            Self::Infinite {
                is_positive: date > 0,
            }
        }
    }

    fn of_timestamp(timestamp: i64) -> Self {
        if is_finite(timestamp) {
            Self::Timestamp(timestamp)
        } else {
            Self::Infinite {
                is_positive: timestamp > 0,
            }
        }
    }

    /// The field `unit`, which is called `name`, without the point of its [`scale`].
    #[inline]
    fn exact(self, unit: Unit, name: &str) -> Result<Option<i128>> {
        let field = match (self, unit) {
            (Self::Infinite { .. }, _) if !is_monotonic(unit) => return Ok(None),
            (Self::Infinite { .. }, _) => return Err(infinite_field(name)),
            (Self::Date(days), Unit::Epoch) => Some((days * 86_400).into()),
            (Self::Timestamp(micros) | Self::Time(micros), Unit::Epoch) => Some(micros.into()),
            (Self::Interval(span), Unit::Epoch) => {
                // A whole year has 365.25 days.
                let extra = i128::from(span.months / 12) * i128::from(MICROS_PER_DAY) * 21 / 4;
                Some(span.length() + extra)
            }
            (Self::Timestamp(micros), Unit::Julian) => {
                let one = 10_i128.pow(JULIAN_SCALE.into());
                let day = i128::from(MICROS_PER_DAY);
                let fraction = (i128::from(time_of(micros)) * one + day / 2) / day;
                Some(i128::from(day_of(micros) + JULIAN_1970) * one + fraction)
            }
            _ => self.count(unit).map(i128::from),
        };
        field.map(Some).ok_or_else(|| self.lacks(name))
    }

    /// The field `unit`, which is called `name`. The steps are in PostgreSQL's order, so that the
    /// last digit is the same.
    #[inline]
    fn float(self, unit: Unit, name: &str) -> Result<Option<f64>> {
        let seconds = |micros: i64| (micros / MICROS_PER_SECOND) as f64;
        let fraction = |micros: i64| (micros % MICROS_PER_SECOND) as f64;
        let field = match (self, unit) {
            (Self::Infinite { .. }, _) if !is_monotonic(unit) => return Ok(None),
            (Self::Infinite { is_positive: true }, _) => Some(f64::INFINITY),
            (Self::Infinite { .. }, _) => Some(f64::NEG_INFINITY),
            (Self::Date(days), Unit::Epoch) => Some(days as f64 * 86_400.0),
            (Self::Timestamp(micros) | Self::Time(micros), Unit::Epoch) => {
                Some(micros as f64 / 1e6)
            }
            (Self::Interval(span), Unit::Epoch) => Some(
                span.micros as f64 / 1e6
                    + 365.25 * 86_400.0 * (span.months / 12) as f64
                    + 30.0 * 86_400.0 * (span.months % 12) as f64
                    + 86_400.0 * span.days as f64,
            ),
            (Self::Timestamp(micros), Unit::Julian) => {
                let time = seconds(time_of(micros)) + fraction(time_of(micros)) / 1e6;
                Some((day_of(micros) + JULIAN_1970) as f64 + time / 86_400.0)
            }
            (_, Unit::Second) => self
                .count(unit)
                .map(|own| seconds(own) + fraction(own) / 1e6),
            (_, Unit::Millisecond) => self
                .count(unit)
                .map(|own| seconds(own) * 1e3 + fraction(own) / 1e3),
            _ => self.count(unit).map(|count| count as f64),
        };
        field.map(Some).ok_or_else(|| self.lacks(name))
    }

    /// The field `unit` as an integer, which for seconds and milliseconds counts microseconds.
    #[inline]
    fn count(self, unit: Unit) -> Option<i64> {
        match self {
            Self::Infinite { .. } => None,
            Self::Date(days) => date_field(days, unit).or_else(|| clock_field(0, unit)),
            Self::Timestamp(_) if unit == Unit::Offset => Some(0),
            Self::Timestamp(micros) => {
                clock_field(time_of(micros), unit).or_else(|| date_field(day_of(micros), unit))
            }
            Self::Time(micros) => clock_field(micros, unit),
            Self::Interval(span) => {
                clock_field(span.micros, unit).or_else(|| interval_field(span, unit))
            }
        }
    }

    #[cold]
    fn lacks(self, name: &str) -> Error {
        let what = match self {
            Self::Time(_) => "a time of day",
            Self::Interval(_) => "an interval",
            _ => "a date",
        };
        wrong_unit(name, what)
    }
}

/// Whether the field only grows with time, so that it is infinite for an infinity. The others are
/// NULL.
fn is_monotonic(unit: Unit) -> bool {
    use Unit::*;
    matches!(
        unit,
        Year | Decade | Century | Millennium | Julian | IsoYear | Epoch
    )
}

#[cold]
fn infinite_field(name: &str) -> Error {
    let message = format!(
        "the field {} of an infinity is infinite, which a decimal cannot hold",
        shown(name)
    );
    Error::invalid(message)
        .with_help("write date_part('field', x), which gives a float, or test isfinite(x) first")
}

#[inline]
fn clock_field(micros: i64, unit: Unit) -> Option<i64> {
    Some(match unit {
        Unit::Nanosecond => micros % MICROS_PER_MINUTE * 1000,
        Unit::Microsecond | Unit::Millisecond | Unit::Second => micros % MICROS_PER_MINUTE,
        Unit::Minute => Clock::of(micros).minute,
        Unit::Hour => Clock::of(micros).hour,
        _ => return None,
    })
}

#[inline]
fn date_field(days: i64, unit: Unit) -> Option<i64> {
    let civil = || Civil::of(days);
    Some(match unit {
        Unit::Day => civil().day,
        Unit::Week => IsoWeek::of(days).week,
        Unit::Month => civil().month,
        Unit::Quarter => (civil().month + 2) / 3,
        Unit::Year => signed_year(civil().year),
        Unit::Decade => civil().year.div_euclid(10),
        Unit::Century => period_of(civil().year, 100),
        Unit::Millennium => period_of(civil().year, 1000),
        Unit::DayOfWeek => weekday(days),
        Unit::IsoDayOfWeek => iso_weekday(days),
        Unit::DayOfYear => civil().day_of_year(),
        Unit::IsoYear => signed_year(IsoWeek::of(days).year),
        Unit::Julian => days + JULIAN_1970,
        _ => return None,
    })
}

fn interval_field(span: Span, unit: Unit) -> Option<i64> {
    Some(match unit {
        Unit::Day => span.days,
        Unit::Month => span.months % 12,
        Unit::Quarter => span.months % 12 / 3 + 1,
        Unit::Year | Unit::Decade | Unit::Century | Unit::Millennium => {
            span.months / unit.months()?
        }
        _ => return None,
    })
}
