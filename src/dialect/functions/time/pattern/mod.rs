//! `to_char`, `to_date` and `to_timestamp`.
//!
//! A pattern is PostgreSQL's, as in `YYYY-MM-DD`, unless it has a directive such as `%Y`. Then it
//! is strftime's.

mod read;
mod scanner;
mod strftime;
mod template;
mod write;

use datafusion::arrow::array::ArrayRef;

use self::strftime::Strftime;
use self::template::Template;
use self::write::Subject;
use super::cache::Cache;
use super::calendar::{
    MICROS_AT_2000, MICROS_PER_SECOND, checked_date, checked_timestamp, date_of, is_finite,
    midnight,
};
use super::parse::{read_date, read_timestamp};
use super::span::Span;
use crate::dialect::registry::kernel::{
    Date, Float8, Int8, Interval, Push, Reader, Text, Time, Timestamp, Timestamptz,
};
use crate::dialect::registry::{Call, Function, Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::value::number::parse_float;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    add_to_char(registry.function("to_char", "A value as text, laid out by a pattern."));
    add_to_char(registry.function("date_format", "The same as `to_char`, for dates and times."));

    let by_any_pattern = |result, kernel| {
        Overload::kernel(
            [Type::Text, Type::Text, Type::Text],
            Returns::Is(result),
            kernel,
        )
        .variadic()
        .extension()
    };
    let to_date = registry.function("to_date", "The date that a text gives, read by a pattern.");
    to_date
        .add(scalar!(
            patterns = |_| Cache::new(Pattern::parse),
            |text: Text, pattern: Text| -> Date { patterns.get(pattern)?.read_date(text)? }
        ))
        .add(by_any_pattern(Type::Date, |call| {
            read_by_any::<Date, _>(call, Pattern::read_date)
        }))
        .add(scalar!(|text: Text| -> Date { read_date(text)? }).extension())
        .add(scalar!(|days: Int8| -> Date { checked_date(days)? }).extension())
        .add(scalar!(|date: Date| -> Date { date }).extension())
        .add(scalar!(|value: Timestamptz| -> Date { date_of(value) }).extension());

    registry
        .function(
            "to_timestamp",
            "The instant that a text gives, read by a pattern; or that is some seconds after 1970.",
        )
        .add(scalar!(|seconds: Float8| -> Timestamptz {
            from_epoch(seconds)?
        }))
        .add(scalar!(
            patterns = |_| Cache::new(Pattern::parse),
            |text: Text, pattern: Text| -> Timestamptz {
                patterns.get(pattern)?.read_timestamp(text)?
            }
        ))
        .add(by_any_pattern(Type::Timestamptz, |call| {
            read_by_any::<Timestamptz, _>(call, Pattern::read_timestamp)
        }))
        // A quoted literal chooses this one, so it must take a number too, as PostgreSQL does.
        .add(scalar!(|text: Text| -> Timestamptz {
            match parse_float::<f64>(text) {
                Ok(seconds) => from_epoch(seconds)?,
                Err(_) => read_timestamp(text, true)?,
            }
        }))
        .add(scalar!(|date: Date| -> Timestamptz { midnight(date)? }).extension())
        .add(scalar!(|value: Timestamptz| -> Timestamptz { value }).extension());
}

fn add_to_char(function: &mut Function) {
    /// An overload for a `$marker`, which `$subject` makes a [`Subject`] of.
    macro_rules! writer {
        ($marker:ty, |$value:ident| $subject:expr) => {
            scalar!(writer = |_| Writer::new(), |$value: $marker,
                                                 pattern: Text|
             -> Option<Text> {
                writer.write($subject, pattern)?
            })
        };
    }
    function
        .add(writer!(Timestamptz, |micros| Subject::Timestamp {
            micros,
            has_zone: true
        }))
        .add(writer!(Timestamp, |micros| Subject::Timestamp {
            micros,
            has_zone: false
        }))
        .add(writer!(Interval, |span| Subject::Interval(Span::of(span))))
        .add(writer!(Time, |time| Subject::Time(time)));
}

enum Pattern {
    Template(Template),
    Strftime(Strftime),
}

impl Pattern {
    fn parse(text: &str) -> Result<Self> {
        Ok(if strftime::has_directive(text) {
            Self::Strftime(Strftime::parse(text)?)
        } else {
            Self::Template(Template::parse(text))
        })
    }

    fn read_date(&self, text: &str) -> Result<i32> {
        match self {
            Self::Template(template) => checked_date(read::read(template, text)?.days),
            Self::Strftime(format) => Ok(date_of(format.read(text)?)),
        }
    }

    fn read_timestamp(&self, text: &str) -> Result<i64> {
        match self {
            Self::Template(template) => read::read(template, text)?.instant(),
            Self::Strftime(format) => format.read(text),
        }
    }
}

/// Writes one value after another into the same buffer.
struct Writer {
    patterns: Cache<Pattern>,
    text: String,
}

impl Writer {
    fn new() -> Self {
        Self {
            patterns: Cache::new(Pattern::parse),
            text: String::new(),
        }
    }

    /// There is no text for an infinity or for an empty pattern.
    fn write(&mut self, subject: Subject, pattern: &str) -> Result<Option<&str>> {
        if pattern.is_empty()
            || matches!(subject, Subject::Timestamp { micros, .. } if !is_finite(micros))
        {
            return Ok(None);
        }
        self.text.clear();
        match self.patterns.get(pattern)? {
            Pattern::Template(template) => write::write(template, subject, &mut self.text)?,
            Pattern::Strftime(format) => format.write(subject, &mut self.text)?,
        }
        Ok(Some(&self.text))
    }
}

/// Reads the first argument by the first of the others that fits it.
fn read_by_any<T: Push<Value>, Value>(
    call: &Call,
    read: fn(&Pattern, &str) -> Result<Value>,
) -> Result<ArrayRef> {
    let texts = Reader::<Text>::try_new(call.args.first())?;
    let mut choices = Vec::new();
    for patterns in call.args.iter().skip(1) {
        choices.push((
            Reader::<Text>::try_new(Some(patterns))?,
            Cache::new(Pattern::parse),
        ));
    }
    let mut out = T::builder(call.result, call.rows);
    for row in 0..call.rows {
        let mut outcome = None;
        for (patterns, cache) in &mut choices {
            if let (Some(text), Some(pattern)) = (texts.get(row), patterns.get(row))
                && outcome.insert(read(cache.get(pattern)?, text)).is_ok()
            {
                break;
            }
        }
        match outcome {
            Some(value) => T::push(&mut out, value?)?,
            None => T::push_null(&mut out),
        }
    }
    T::finish(out)
}

/// The instant that is `seconds` after 1970.
fn from_epoch(seconds: f64) -> Result<i64> {
    if seconds.is_nan() {
        return Err(Error::invalid("NaN is not a number of seconds")
            .with_help("write nullif(x, 'NaN') to get NULL"));
    }
    if seconds.is_infinite() {
        return Ok(if seconds > 0.0 { i64::MAX } else { i64::MIN });
    }
    let since_2000 = seconds - (MICROS_AT_2000 / MICROS_PER_SECOND) as f64;
    let micros = (since_2000 * MICROS_PER_SECOND as f64).round_ties_even() as i128;
    checked_timestamp(micros.saturating_add(MICROS_AT_2000.into())).map_err(|_| {
        Error::invalid(format!(
            "{seconds:e} seconds after 1970 is out of range for a timestamp"
        ))
        .with_help("if it counts a smaller unit, divide it first, as in to_timestamp(x / 1e6)")
    })
}
