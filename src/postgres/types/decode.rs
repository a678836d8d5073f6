//! From binary `COPY` to Arrow. Rows are gathered first, and then converted a column at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, ListArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringArray, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::*;

use super::encode::{HEADER, TRAILER};
use super::numeric::Numeric;
use super::pg_type::{EPOCH_DAYS, EPOCH_MICROS, PgType};
use crate::value::number::POWERS;
use crate::{Error, Fault, Result};

/// The rows of a batch are few enough for their bytes to stay in the processor's cache while each
/// column passes over them.
const BATCH_ROWS: usize = 2048;

/// Why a value cannot be read.
enum Unreadable {
    /// It is not in the form that its type promises.
    Malformed,
    /// It is a good value that Arrow cannot hold, for this reason.
    Unsupported(String),
}

/// Turns the messages of one `COPY ... TO STDOUT` into batches.
pub(crate) struct Decoder {
    /// The table's name, for messages.
    table: String,
    schema: SchemaRef,
    /// The binary form of each column of `schema`.
    types: Vec<PgType>,
    /// The values of the rows since the last batch, each with its length.
    bytes: Vec<u8>,
    rows: usize,
    /// The first message, which starts with the format's header, is still to come.
    expects_header: bool,
}

/// Takes a length and that many bytes from the front of `bytes`. A length of -1 is NULL.
#[inline]
fn take_value<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Unreadable> {
    let Ok(length) = usize::try_from(take_word(bytes)?) else {
        return Ok(None);
    };
    Ok(Some(
        bytes.split_off(..length).ok_or(Unreadable::Malformed)?,
    ))
}

#[inline]
fn take_word(bytes: &mut &[u8]) -> Result<i32, Unreadable> {
    let (word, rest) = bytes.split_first_chunk().ok_or(Unreadable::Malformed)?;
    *bytes = rest;
    Ok(i32::from_be_bytes(*word))
}

impl Decoder {
    /// A decoder for rows of `table` whose columns arrive as `types`, and are to have `schema`.
    pub(crate) fn new(table: String, schema: SchemaRef, types: Vec<PgType>) -> Self {
        Self {
            table,
            schema,
            types,
            bytes: Vec::new(),
            rows: 0,
            expects_header: true,
        }
    }

    /// Takes one message, which the server fills with one row. Returns whether a batch is full.
    pub(crate) fn push(&mut self, message: &[u8]) -> bool {
        let row = if std::mem::take(&mut self.expects_header) {
            message.get(HEADER.len()..).unwrap_or_default()
        } else {
            message
        };
        if row != TRAILER {
            self.bytes
                .extend_from_slice(row.get(2..).unwrap_or_default());
            self.rows += 1;
        }
        self.rows >= BATCH_ROWS || self.bytes.len() >= crate::run::scan::BATCH_BYTES
    }

    /// The rows since the last batch, if there are any.
    pub(crate) fn flush(&mut self) -> Result<Option<RecordBatch>> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(None);
        }
        let unreadable = |name: &str, why: Unreadable| match why {
            Unreadable::Unsupported(why) => Error::invalid(why)
                .at(format!("{}, column `{name}`", self.table))
                .with_help("read it through a view that casts it to text"),
            Unreadable::Malformed => Error::external(
                Fault::Protocol,
                format!(
                    "the rows of {} are not in the form that its catalog promised",
                    self.table
                ),
            ),
        };
        let mut cells: Vec<Vec<_>> = self
            .types
            .iter()
            .map(|_| Vec::with_capacity(rows))
            .collect();
        let mut rest = &self.bytes[..];
        for _ in 0..rows {
            for column in &mut cells {
                column.push(take_value(&mut rest).map_err(|why| unreadable("", why))?);
            }
        }
        let columns = self.schema.fields().iter().zip(&self.types).zip(&cells);
        let columns = columns
            .map(|((field, pg_type), cells)| {
                column(pg_type, field.data_type(), cells)
                    .map_err(|why| unreadable(field.name(), why))
            })
            .collect::<Result<_>>()?;
        self.bytes.clear();
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?))
    }
}

/// The values of one column, each in its binary form; `None` is NULL.
type Cells<'a> = [Option<&'a [u8]>];

fn nulls(cells: &Cells) -> Option<NullBuffer> {
    cells
        .iter()
        .any(Option::is_none)
        .then(|| cells.iter().map(Option::is_some).collect())
}

/// A column of values of fixed width, each made by `read`.
fn primitive<T: ArrowPrimitiveType>(
    data_type: &DataType,
    cells: &Cells,
    read: impl Fn(&[u8]) -> Result<T::Native, Unreadable>,
) -> Result<ArrayRef, Unreadable> {
    let mut values = Vec::with_capacity(cells.len());
    for cell in cells {
        values.push(cell.map_or(Ok(T::Native::default()), &read)?);
    }
    Ok(Arc::new(
        PrimitiveArray::<T>::new(values.into(), nulls(cells)).with_data_type(data_type.clone()),
    ))
}

/// A column of texts, each added by `append`, which returns `None` for a malformed value.
fn text(
    cells: &Cells,
    mut append: impl FnMut(&[u8], &mut StringViewBuilder) -> Option<()>,
) -> Result<ArrayRef, Unreadable> {
    let mut texts = StringViewBuilder::with_capacity(cells.len());
    for cell in cells {
        match cell {
            Some(bytes) => append(bytes, &mut texts).ok_or(Unreadable::Malformed)?,
            None => texts.append_null(),
        }
    }
    Ok(Arc::new(texts.finish()))
}

#[inline]
fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Unreadable> {
    bytes.try_into().map_err(|_| Unreadable::Malformed)
}

/// Converts `cells` from the binary form of `pg_type` to `data_type`.
fn column(pg_type: &PgType, data_type: &DataType, cells: &Cells) -> Result<ArrayRef, Unreadable> {
    let too_large = |what: &str| Unreadable::Unsupported(format!("{what} is too large to read"));
    let misfit = |number: &Numeric| {
        Unreadable::Unsupported(format!(
            "{} cannot be read as a decimal of a fixed scale",
            pramen_core::error::shown(&number.text())
        ))
    };
    match (pg_type, data_type) {
        (PgType::Bool, _) => Ok(Arc::new(
            cells
                .iter()
                .map(|cell| cell.map(|byte| byte == [1]))
                .collect::<BooleanArray>(),
        )),
        (PgType::Int2, _) => primitive::<Int16Type>(data_type, cells, |bytes| {
            exactly(bytes).map(i16::from_be_bytes)
        }),
        (PgType::Int4, _) => primitive::<Int32Type>(data_type, cells, |bytes| {
            exactly(bytes).map(i32::from_be_bytes)
        }),
        (PgType::Int8, _) => primitive::<Int64Type>(data_type, cells, |bytes| {
            exactly(bytes).map(i64::from_be_bytes)
        }),
        (PgType::Float4, _) => primitive::<Float32Type>(data_type, cells, |bytes| {
            exactly(bytes).map(f32::from_be_bytes)
        }),
        (PgType::Float8, _) => primitive::<Float64Type>(data_type, cells, |bytes| {
            exactly(bytes).map(f64::from_be_bytes)
        }),
        (PgType::Time, _) => primitive::<Time64MicrosecondType>(data_type, cells, |bytes| {
            exactly(bytes).map(i64::from_be_bytes)
        }),
        (PgType::Date, _) => primitive::<Date32Type>(data_type, cells, |bytes| {
            match i32::from_be_bytes(exactly(bytes)?) {
                infinite @ (i32::MIN | i32::MAX) => Ok(infinite),
                days => Ok(days.saturating_add(EPOCH_DAYS)),
            }
        }),
        (PgType::Timestamp { .. }, _) => primitive::<TimestampMicrosecondType>(
            data_type,
            cells,
            |bytes| match i64::from_be_bytes(exactly(bytes)?) {
                infinite @ (i64::MIN | i64::MAX) => Ok(infinite),
                micros => micros
                    .checked_add(EPOCH_MICROS)
                    .ok_or_else(|| too_large("a timestamp after the year 294246")),
            },
        ),
        (PgType::Interval, _) => primitive::<IntervalMonthDayNanoType>(data_type, cells, |bytes| {
            let all = u128::from_be_bytes(exactly(bytes)?);
            let nanos = ((all >> 64) as i64)
                .checked_mul(1000)
                .ok_or_else(|| too_large("an interval of more than 2.5 million hours"))?;
            Ok(IntervalMonthDayNano::new(
                all as i32,
                (all >> 32) as i32,
                nanos,
            ))
        }),
        (PgType::Numeric(_), DataType::Decimal128(precision, scale)) => {
            primitive::<Decimal128Type>(data_type, cells, |bytes| {
                let number = Numeric::read(bytes).ok_or(Unreadable::Malformed)?;
                number
                    .scaled(*scale)
                    .filter(|value| value.unsigned_abs() < POWERS[usize::from(*precision)] as u128)
                    .ok_or_else(|| misfit(&number))
            })
        }
        (PgType::Numeric(_), DataType::Decimal256(precision, scale)) => {
            primitive::<Decimal256Type>(data_type, cells, |bytes| {
                let number = Numeric::read(bytes).ok_or(Unreadable::Malformed)?;
                let text = number.text();
                let fits = text.split_once('.').is_none_or(|(_, fraction)| {
                    fraction.trim_end_matches('0').len() <= *scale as usize
                });
                match parse_decimal::<Decimal256Type>(&text, *precision, *scale) {
                    Ok(value) if fits => Ok(value),
                    _ => Err(misfit(&number)),
                }
            })
        }
        (PgType::Numeric(_), _) => text(cells, |bytes, texts| {
            texts.try_append_value(Numeric::read(bytes)?.text()).ok()
        }),
        (PgType::Uuid, _) => text(cells, |bytes, texts| {
            texts
                .try_append_value(
                    uuid::Uuid::from_slice(bytes)
                        .ok()?
                        .hyphenated()
                        .encode_lower(&mut uuid::Uuid::encode_buffer()),
                )
                .ok()
        }),
        (PgType::Json { is_binary: true }, _) => text(cells, |bytes, texts| {
            texts
                .try_append_value(simdutf8::basic::from_utf8(bytes.strip_prefix(&[1])?).ok()?)
                .ok()
        }),
        (PgType::Bytea, _) => Ok(Arc::new(cells.iter().copied().collect::<BinaryViewArray>())),
        (PgType::Array(_, element), DataType::List(field)) => {
            list(element, field, cells, array_elements)
        }
        (PgType::Vector(_), DataType::List(field)) => {
            list(&PgType::Float4, field, cells, |bytes, elements| {
                elements.extend(bytes.chunks(4).skip(1).map(Some));
                Ok(())
            })
        }
        _ => plain_text(cells).ok_or(Unreadable::Malformed),
    }
}

/// Adds the values of the array in `bytes` to `elements`.
#[inline]
fn array_elements<'a>(
    mut bytes: &'a [u8],
    elements: &mut Vec<Option<&'a [u8]>>,
) -> Result<(), Unreadable> {
    let dimensions = take_word(&mut bytes)?;
    if dimensions > 1 {
        return Err(Unreadable::Unsupported(format!(
            "an array of {dimensions} dimensions cannot be read as a list"
        )));
    }
    // Next come the flags and the elements' type, and then each dimension's length and lower bound.
    if dimensions == 1 && bytes.get(12..16) != Some(&1_i32.to_be_bytes()) {
        return Err(Unreadable::Unsupported(
            "an array that does not start at 1 cannot be read as a list".to_owned(),
        ));
    }
    let mut rest = bytes
        .get(8 + 8 * dimensions as usize..)
        .ok_or(Unreadable::Malformed)?;
    while !rest.is_empty() {
        elements.push(take_value(&mut rest)?);
    }
    Ok(())
}

/// All the values in one buffer, which is checked to be UTF-8 in one pass.
fn plain_text(cells: &Cells) -> Option<ArrayRef> {
    let length = |cell: &Option<&[u8]>| cell.map_or(0, <[u8]>::len);
    let total: usize = cells.iter().map(length).sum();
    let mut bytes = Vec::with_capacity(usize::try_from(i32::try_from(total).ok()?).ok()?);
    for cell in cells.iter().flatten() {
        bytes.extend_from_slice(cell);
    }
    let texts = StringArray::try_new(
        OffsetBuffer::from_lengths(cells.iter().map(length)),
        bytes.into(),
        nulls(cells),
    );
    Some(Arc::new(StringViewArray::from(&texts.ok()?)))
}

/// A column of lists. `split` adds the elements of one cell to those of all.
fn list<'a>(
    element: &PgType,
    field: &FieldRef,
    cells: &Cells<'a>,
    split: impl Fn(&'a [u8], &mut Vec<Option<&'a [u8]>>) -> Result<(), Unreadable>,
) -> Result<ArrayRef, Unreadable> {
    let mut elements = Vec::new();
    let mut lengths = Vec::with_capacity(cells.len());
    for cell in cells {
        let before = elements.len();
        if let Some(bytes) = cell {
            split(bytes, &mut elements)?;
        }
        lengths.push(elements.len() - before);
    }
    let lists = ListArray::try_new(
        Arc::clone(field),
        OffsetBuffer::from_lengths(lengths),
        column(element, field.data_type(), &elements)?,
        nulls(cells),
    );
    Ok(Arc::new(lists.map_err(|error| {
        Unreadable::Unsupported(error.to_string())
    })?))
}
