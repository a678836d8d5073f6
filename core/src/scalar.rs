//! The text of Arrow values that hold no other values. Both [`crate::text`] and [`crate::json`]
//! print them this way.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Prints an array that is neither nested nor a dictionary, in forms that PostgreSQL reads back.
pub(crate) struct ScalarPrinter<'a> {
    formatter: ArrayFormatter<'a>,
    form: Form,
}

/// How the text differs from Arrow's own.
enum Form {
    Plain,
    /// Hexadecimal digits follow `\x`.
    Bytes,
    /// Times of day, among which the microseconds of a whole day are `24:00:00`.
    Times(ArrayRef),
    /// Dates and timestamps, whose greatest and least `numbers` stand for the infinities.
    Instants {
        numbers: ArrayRef,
        infinity: i64,
    },
}

impl<'a> ScalarPrinter<'a> {
    pub(crate) fn try_new(array: &'a dyn Array) -> Result<Self> {
        const OPTIONS: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
        let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
        let form = match array.data_type() {
            DataType::Date32 => Form::Instants {
                numbers: cast(array, &DataType::Int64)?,
                infinity: i32::MAX.into(),
            },
            DataType::Timestamp(..) => Form::Instants {
                numbers: cast(array, &DataType::Int64)?,
                infinity: i64::MAX,
            },
            DataType::Time64(TimeUnit::Microsecond) => Form::Times(cast(array, &DataType::Int64)?),
            other if other.is_binary() => Form::Bytes,
            _ => Form::Plain,
        };
        Ok(Self { formatter, form })
    }

    /// Appends the value in `row`, which is not NULL.
    pub(crate) fn write(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.form {
            Form::Plain => self.formatter.value(row).write(out)?,
            Form::Bytes => {
                out.push_str("\\x");
                self.formatter.value(row).write(out)?;
            }
            Form::Times(micros) => match micros.as_primitive::<Int64Type>().value(row) {
                MICROS_PER_DAY => out.push_str("24:00:00"),
                _ => self.formatter.value(row).write(out)?,
            },
            Form::Instants { numbers, infinity } => {
                match numbers.as_primitive::<Int64Type>().value(row) {
                    number if number == *infinity => out.push_str("infinity"),
                    number if number == -infinity - 1 => out.push_str("-infinity"),
                    _ => self.formatter.value(row).write(out)?,
                }
            }
        }
        Ok(())
    }

    /// The value in `row`, which is not NULL. For one that cannot be printed, such as a date past
    /// any calendar, it is the reason.
    pub(crate) fn text(&self, row: usize) -> String {
        let mut text = String::new();
        match self.write(row, &mut text) {
            Ok(()) => text,
            Err(error) => error.message().to_owned(),
        }
    }
}
