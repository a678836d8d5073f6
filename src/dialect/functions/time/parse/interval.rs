//! Reading an interval: `1 day 02:00`, `1-6`, `3 weeks ago`, or ISO 8601's `P1DT2H`.

use super::tokens::{self, Kind, integer, split_fraction};
use crate::Result;
use crate::dialect::functions::time::calendar::MICROS_PER_DAY;
use crate::dialect::functions::time::span::{DAYS_PER_MONTH, Span};
use crate::dialect::functions::time::unit::Unit;
use crate::value::ValueError;

/// What the fields of a type such as `interval day to hour` say about how its text is read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IntervalFields {
    /// The unit of a last number that has none.
    last: Unit,
    /// Whether `1:30` is minutes and seconds.
    is_minute_to_second: bool,
}

impl IntervalFields {
    /// Those of a plain `interval`.
    pub(crate) const ALL: Self = Self {
        last: Unit::Second,
        is_minute_to_second: false,
    };

    /// The fields from the one named `first` to the one named `last`.
    pub(crate) fn between(first: &str, last: &str) -> Result<Self> {
        let last = Unit::parse(last)?;
        Ok(Self {
            last,
            is_minute_to_second: Unit::parse(first)? == Unit::Minute && last == Unit::Second,
        })
    }
}

pub(in crate::dialect::functions::time) fn read_interval(
    text: &str,
    fields: IntervalFields,
) -> Result<Span> {
    let span = match text.strip_prefix('P') {
        Some(iso) => read_iso_8601(iso),
        None => read_words(&text.to_ascii_lowercase(), fields),
    };
    span.ok_or_else(|| {
        ValueError::new("is not an interval, or is too long a one")
            .with_help("write it as in '1 year 2 months 3 days 04:05:06' or 'P1Y2M3DT4H5M6S'")
            .error(text)
    })
}

/// A number of some unit. Both parts have its sign.
#[derive(Debug, Clone, Copy)]
struct Amount {
    whole: i64,
    fraction: f64,
}

impl Amount {
    fn whole(whole: i64) -> Self {
        Self {
            whole,
            fraction: 0.0,
        }
    }
}

/// Adds `amount` of `unit` to `span`. A fraction of a year is rounded to months; any other
/// fraction goes on to the smaller units.
fn add(span: &mut Span, amount: Amount, unit: Unit) -> Option<()> {
    let Span {
        months,
        days,
        micros,
    } = span;
    let (part, size) = match unit {
        Unit::Day => (days, 1),
        Unit::Week => (days, 7),
        _ if let Some(size) = unit.micros() => (micros, size),
        _ => (months, unit.months()?),
    };
    *part = part.checked_add(amount.whole.checked_mul(size)?)?;

    let of_days = |days: f64| {
        Span::new(
            0,
            days as i64,
            rounded(days.fract() * MICROS_PER_DAY as f64),
        )
    };
    let spilled = match unit {
        Unit::Year | Unit::Decade | Unit::Century | Unit::Millennium => {
            let years = amount.fraction * (size / 12) as f64;
            Span::new((years * 12.0).round_ties_even() as i64, 0, 0)
        }
        Unit::Quarter | Unit::Month => of_days(amount.fraction * (size * DAYS_PER_MONTH) as f64),
        Unit::Week | Unit::Day => of_days(amount.fraction * size as f64),
        _ => Span::new(0, 0, rounded(amount.fraction * size as f64)),
    };
    span.months = span.months.checked_add(spilled.months)?;
    span.days = span.days.checked_add(spilled.days)?;
    span.micros = span.micros.checked_add(spilled.micros)?;
    Some(())
}

/// The nearest integer. A half goes towards zero.
fn rounded(number: f64) -> i64 {
    let nearest = if number.fract().abs() > 0.5 {
        number.round()
    } else {
        number
    };
    nearest as i64
}

/// Reads PostgreSQL's own form. It goes from the end, as a unit follows its number.
fn read_words(text: &str, fields: IntervalFields) -> Option<Span> {
    let mut span = Span::default();
    let mut given: Vec<Unit> = Vec::new();
    let mut give = |unit| (!given.contains(&unit)).then(|| given.push(unit));
    let mut unit = Some(fields.last);
    let mut is_ago = false;
    for token in tokens::split(text, |_| true)?.into_iter().rev() {
        let sign = if token.kind == (Kind::Signed { is_negative: true }) {
            -1
        } else {
            1
        };
        if token.kind == Kind::Word && token.text == "ago" {
            is_ago = true;
            unit = None;
        } else if token.kind == Kind::Word {
            unit = Some(Unit::named(token.text)?);
        } else if token.text.contains(':') {
            // PostgreSQL would drop a fraction of a day that is written after the time.
            if span.micros != 0 {
                return None;
            }
            span.micros = sign * tokens::clock(token.text, fields.is_minute_to_second)?.micros()?;
            for own in [Unit::Hour, Unit::Minute, Unit::Second] {
                give(own)?;
            }
            unit = Some(Unit::Day);
        } else if let Some((years, months)) = token.text.split_once('-') {
            let months = integer(months).filter(|months| *months < 12)?;
            let months = integer(years)?.checked_mul(12)?.checked_add(months)?;
            add(&mut span, Amount::whole(sign * months), Unit::Month)?;
            give(Unit::Month)?;
            unit = Some(Unit::Month);
        } else {
            let (digits, fraction) = split_fraction(token.text)?;
            let amount = Amount {
                whole: if digits.is_empty() {
                    0
                } else {
                    sign * integer(digits)?
                },
                fraction: sign as f64 * fraction.unwrap_or(0.0),
            };
            add(&mut span, amount, unit?)?;
            give(unit?)?;
            if unit == Some(Unit::Hour) {
                unit = Some(Unit::Day);
            }
        }
    }
    if given.is_empty() {
        return None;
    }
    Some(if is_ago { span.negated() } else { span })
}

/// How the half of an ISO 8601 duration before or after the `T` is written.
struct IsoHalf {
    /// The unit of each letter, as in `1Y2M`.
    letters: &'static [(char, Unit)],
    /// Stands between the numbers of the form without letters, as in `0001-02-03`.
    separator: char,
    /// How many digits that form has if it has no separators.
    packed_digits: usize,
}

const ISO_DATE: IsoHalf = IsoHalf {
    letters: &[
        ('Y', Unit::Year),
        ('M', Unit::Month),
        ('D', Unit::Day),
        ('W', Unit::Week),
    ],
    separator: '-',
    packed_digits: 8,
};

const ISO_TIME: IsoHalf = IsoHalf {
    letters: &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)],
    separator: ':',
    packed_digits: 6,
};

/// Reads what follows the `P`.
fn read_iso_8601(text: &str) -> Option<Span> {
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut span = Span::default();
    ISO_DATE.add_to(&mut span, date)?;
    ISO_TIME.add_to(&mut span, time)?;
    (!text.is_empty()).then_some(span)
}

impl IsoHalf {
    fn add_to(&self, span: &mut Span, text: &str) -> Option<()> {
        let unit_of = |letter| {
            self.letters
                .iter()
                .find(|(own, _)| *own == letter)
                .map(|(_, unit)| *unit)
        };
        let in_order = self.letters.iter().map(|(_, unit)| *unit).take(3);
        if text.is_empty() || text.ends_with(|c| unit_of(c).is_some()) {
            for part in text.split_inclusive(|c| unit_of(c).is_some()) {
                let mut number = part.chars();
                let unit = unit_of(number.next_back()?)?;
                add(span, iso_amount(number.as_str())?, unit)?;
            }
            return Some(());
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if unsigned.bytes().take_while(u8::is_ascii_digit).count() == self.packed_digits
            && !unsigned.contains(self.separator)
        {
            let packed = integer(text)?;
            for (count, unit) in [packed / 10_000, packed / 100 % 100, packed % 100]
                .into_iter()
                .zip(in_order)
            {
                add(span, Amount::whole(count), unit)?;
            }
            return Some(());
        }
        let mut numbers = text.split(self.separator);
        for (unit, number) in in_order.zip(&mut numbers) {
            add(span, iso_amount(number)?, unit)?;
        }
        numbers.next().is_none().then_some(())
    }
}

fn iso_amount(text: &str) -> Option<Amount> {
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|number| number.abs() <= 1e15)?;
    Some(Amount {
        whole: number as i64,
        fraction: number.fract(),
    })
}
