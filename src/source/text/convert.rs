//! From a column's values as text to its type. A value that does not fit is reported, never
//! changed.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryViewBuilder, BooleanArray, BooleanBufferBuilder, ListArray,
    NullBufferBuilder, PrimitiveArray, StringViewArray, StringViewBuilder, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::*;
use pramen_core::text::ExtensionType;

use super::cells::Value;
use super::evidence::{boolean, is_code};
use super::json;
use super::marks::Marks;
use crate::Result;
use crate::source::columns::{Column, Origin};
use crate::value::name::folded;
use crate::value::number::{
    Digits, parse_decimal, parse_float, parse_integer, parse_short, round_trips,
};
use crate::value::time::{Moment, parse_time};
use crate::value::{Misfit, check_json, parse_bool, parse_uuid};

/// The rows whose values do not fit, and why.
pub(in crate::source) type Misfits = Vec<(usize, Misfit)>;

const LOSES_DIGITS: Misfit = Misfit::new("has more digits than the column's type keeps");

/// How one file writes numbers and dates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Style<'a> {
    pub(super) marks: Marks,
    pub(super) date_format: Option<&'a str>,
    pub(super) timestamp_format: Option<&'a str>,
}

impl Style<'_> {
    pub(in crate::source) const PLAIN: Self = Self {
        marks: Marks::Stated(b'.'),
        date_format: None,
        timestamp_format: None,
    };

    /// `text` by the source's formats, if it has any.
    pub(super) fn formatted(&self, text: &str) -> Option<Result<Moment, Misfit>> {
        let by = |format: Option<&str>| format.map(|format| Moment::parse_by(text, format));
        [by(self.timestamp_format), by(self.date_format)]
            .into_iter()
            .flatten()
            .reduce(|first, second| first.or(second))
    }

    #[inline(always)]
    pub(super) fn moment(&self, text: &str) -> Result<Moment, Misfit> {
        if self.date_format.is_none() && self.timestamp_format.is_none() {
            return Moment::parse(text);
        }
        match self.formatted(text) {
            // A format for some columns leaves the others free to be ISO.
            Some(formatted) => formatted.or_else(|misfit| Moment::parse(text).map_err(|_| misfit)),
            None => Moment::parse(text),
        }
    }

    /// Reads a number with `parse`, once its marks are the usual ones.
    #[inline(always)]
    fn number<T>(
        &self,
        value: Value,
        origin: Origin,
        parse: impl Fn(&str) -> Result<T, Misfit>,
    ) -> Result<T, Misfit> {
        let text = value.text().unwrap_or_default();
        if origin == Origin::Inferred && is_code(text) {
            return Err(Misfit::new(
                "would lose its leading zero or sign as a number",
            ));
        }
        match parse(text) {
            Ok(number)
                if self.marks.trusts_points()
                    || matches!(value, Value::Json(_))
                    || !text.contains('.') =>
            {
                Ok(number)
            }
            _ => parse(&self.marks.plain(text)?),
        }
    }
}

#[cold]
fn explained(misfit: Misfit, text: &str) -> Misfit {
    const NOTHINGS: [&str; 9] = ["NA", "N/A", "#N/A", "NULL", "\\N", "None", "nil", "-", "?"];
    if NOTHINGS
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text.trim()))
    {
        misfit.with_help(
            "if it stands for a missing value, name it in the source's options, as in null 'NA'",
        )
    } else {
        misfit
    }
}

/// `parse` for each value, where a blank CSV field is NULL too.
#[inline(always)]
fn parsed<'a, T>(
    row: usize,
    value: Value<'a>,
    misfits: &mut Misfits,
    parse: impl FnOnce(Value<'a>, &'a str) -> Result<T, Misfit>,
) -> Option<T> {
    let text = value.text()?;
    match parse(value, text) {
        Ok(parsed) => Some(parsed),
        Err(_) if matches!(value, Value::Field(_)) && text.trim_ascii().is_empty() => None,
        Err(misfit) => {
            misfits.push((row, explained(misfit, text)));
            None
        }
    }
}

#[inline]
fn primitive<'a, T: ArrowPrimitiveType>(
    data_type: &DataType,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    misfits: &mut Misfits,
    parse: impl Fn(Value<'a>, &'a str) -> Result<T::Native, Misfit>,
) -> ArrayRef {
    let mut numbers = vec![T::Native::default(); values.len()];
    let mut nulls: Option<BooleanBufferBuilder> = None;
    let rows = numbers.len();
    for (row, (value, number)) in values.zip(&mut numbers).enumerate() {
        match parsed(row, value, misfits, &parse) {
            Some(parsed) => *number = parsed,
            None => nulls
                .get_or_insert_with(|| all_valid(rows))
                .set_bit(row, false),
        }
    }
    let nulls = nulls.map(|mut nulls| nulls.finish().into());
    Arc::new(PrimitiveArray::<T>::new(numbers.into(), nulls).with_data_type(data_type.clone()))
}

fn all_valid(rows: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(rows);
    bits.append_n(rows, true);
    bits
}

fn integers<'a, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
    column: &Column,
    style: &Style,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    misfits: &mut Misfits,
) -> ArrayRef {
    // In a column of integers, `1.000` may well be a thousand.
    let wary = Style {
        marks: if style.marks == Marks::Unknown {
            Marks::MaybeComma
        } else {
            style.marks
        },
        ..*style
    };
    primitive::<T>(
        column.field.data_type(),
        values,
        misfits,
        |value, text| match parse_short(text) {
            Some((integer, 0)) if column.origin == Origin::Given || !is_code(text) => {
                i128::from(integer)
                    .try_into()
                    .map_err(|_| Misfit::OUT_OF_RANGE)
            }
            _ => wary.number(value, column.origin, parse_integer),
        },
    )
}

/// Text that `tidy` checks, and perhaps rewrites.
fn tidied<'a>(
    values: impl Iterator<Item = Value<'a>>,
    misfits: &mut Misfits,
    tidy: impl Fn(Value<'a>, &'a str) -> Result<std::borrow::Cow<'a, str>, Misfit>,
) -> ArrayRef {
    Arc::new(
        values
            .enumerate()
            .map(|(row, value)| parsed(row, value, misfits, &tidy))
            .collect::<StringViewArray>(),
    )
}

pub(in crate::source) fn convert<'a>(
    column: &Column,
    style: &Style,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    misfits: &mut Misfits,
) -> Result<ArrayRef> {
    let array = typed(column, style, values, misfits)?;
    if !column.field.is_nullable() {
        misfits.extend(
            (0..array.len())
                .filter(|row| array.is_null(*row))
                .map(|row| {
                    (
                        row,
                        Misfit::new("is not allowed: the column is declared NOT NULL"),
                    )
                }),
        );
    }
    Ok(array)
}

fn typed<'a>(
    column: &Column,
    style: &Style,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    misfits: &mut Misfits,
) -> Result<ArrayRef> {
    let (data_type, origin) = (column.field.data_type(), column.origin);
    let exact = |is_exact: bool| {
        if is_exact || origin == Origin::Given {
            Ok(())
        } else {
            Err(LOSES_DIGITS)
        }
    };
    let timestamp = |text: &str, has_zone: bool| {
        style
            .moment(text)
            .and_then(|moment| exact(!moment.is_rounded).and_then(|()| moment.timestamp(has_zone)))
    };
    Ok(match (data_type, ExtensionType::of(&column.field)) {
        (_, Some(ExtensionType::Json)) => tidied(values, misfits, |value, text| match value {
            Value::Json(_) => Ok(text.into()),
            _ => check_json(text).map(|()| text.into()),
        }),
        (_, Some(ExtensionType::Uuid)) => tidied(values, misfits, |_, text| {
            let is_usual = text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase());
            parse_uuid(text).map(|uuid| {
                if is_usual {
                    text.into()
                } else {
                    uuid.to_string().into()
                }
            })
        }),
        (_, Some(ExtensionType::Numeric)) => tidied(values, misfits, |value, text| {
            let is_number = |plain: &str| {
                Digits::parse(plain)
                    .map(drop)
                    .or_else(|_| parse_float::<f64>(plain).map(drop))
            };
            style.number(value, origin, |plain| {
                is_number(plain).map(|()| {
                    if plain == text {
                        text.into()
                    } else {
                        plain.to_owned().into()
                    }
                })
            })
        }),
        (DataType::Utf8View, _) => {
            let mut texts = StringViewBuilder::with_capacity(values.len());
            values.for_each(|value| texts.append_option(value.text()));
            Arc::new(texts.finish())
        }
        (DataType::BinaryView, _) => {
            let mut bytes = BinaryViewBuilder::with_capacity(values.len());
            for text in values.map(Value::text) {
                let decoded = text.and_then(|text| hex::decode(text.strip_prefix("\\x")?).ok());
                bytes.append_option(decoded.as_deref().or(text.map(str::as_bytes)));
            }
            Arc::new(bytes.finish())
        }
        (DataType::Boolean, _) => {
            let parse = |_, text: &str| {
                if origin == Origin::Given {
                    parse_bool(text)
                } else {
                    boolean(text).ok_or(Misfit::new("is neither true nor false"))
                }
            };
            Arc::new(
                values
                    .enumerate()
                    .map(|(row, value)| parsed(row, value, misfits, parse))
                    .collect::<BooleanArray>(),
            )
        }
        (DataType::Int16, _) => integers::<Int16Type>(column, style, values, misfits),
        (DataType::Int32, _) => integers::<Int32Type>(column, style, values, misfits),
        (DataType::Int64, _) => integers::<Int64Type>(column, style, values, misfits),
        (DataType::Float32, _) => {
            primitive::<Float32Type>(data_type, values, misfits, |value, _| {
                style.number(value, origin, parse_float)
            })
        }
        (DataType::Float64, _) => {
            primitive::<Float64Type>(data_type, values, misfits, |value, _| {
                style.number(value, origin, |text| {
                    parse_float(text).and_then(|number: f64| {
                        exact(
                            origin == Origin::Given
                                || !number.is_finite()
                                || round_trips(text, number),
                        )
                        .map(|()| number)
                    })
                })
            })
        }
        (DataType::Decimal128(precision, scale), _) => {
            primitive::<Decimal128Type>(data_type, values, misfits, |value, _| {
                style.number(value, origin, |text| {
                    parse_decimal(text, *precision, *scale)
                        .and_then(|(number, is_exact)| exact(is_exact).map(|()| number))
                })
            })
        }
        (DataType::Date32, _) => primitive::<Date32Type>(data_type, values, misfits, |_, text| {
            style.moment(text)?.date()
        }),
        (DataType::Time64(TimeUnit::Microsecond), _) => {
            primitive::<Time64MicrosecondType>(data_type, values, misfits, |_, text| {
                parse_time(text)
            })
        }
        (DataType::Timestamp(TimeUnit::Microsecond, zone), _) => {
            primitive::<TimestampMicrosecondType>(data_type, values, misfits, |_, text| {
                timestamp(text, zone.is_some())
            })
        }
        (DataType::List(element), _) => list(element, origin, style, values.collect(), misfits)?,
        (DataType::Struct(fields), _) => {
            structure(fields, origin, style, values.collect(), misfits)?
        }
        // Arrow reads the rarer types, and gives NULL for what it cannot.
        _ => {
            let texts: StringViewArray = values
                .map(|value| {
                    value
                        .text()
                        .filter(|text| !text.is_empty() || data_type.is_string())
                })
                .collect();
            let array = cast(&texts, data_type)?;
            misfits.extend(
                (0..array.len())
                    .filter(|row| array.is_null(*row) && texts.is_valid(*row))
                    .map(|row| (row, Misfit::because(format!("is not of type {data_type}")))),
            );
            array
        }
    })
}

/// Values from inside JSON text, which may not be there as they stand.
#[derive(Default)]
struct Inner(Vec<Option<(bool, String)>>);

impl Inner {
    fn push(&mut self, value: Value) {
        self.0.push(
            value
                .text()
                .map(|text| (matches!(value, Value::String(_)), text.to_owned())),
        );
    }

    fn convert(
        &self,
        field: &FieldRef,
        origin: Origin,
        style: &Style,
    ) -> Result<(ArrayRef, Misfits)> {
        let values: Vec<Value> = self
            .0
            .iter()
            .map(|value| {
                value.as_ref().map_or(Value::Null, |(is_string, text)| {
                    if *is_string {
                        Value::String(text)
                    } else {
                        Value::Json(text)
                    }
                })
            })
            .collect();
        let mut misfits = Vec::new();
        Ok((
            typed(
                &Column {
                    field: Arc::clone(field),
                    origin,
                },
                style,
                values.into_iter(),
                &mut misfits,
            )?,
            misfits,
        ))
    }
}

fn list(
    element: &FieldRef,
    origin: Origin,
    style: &Style,
    values: Vec<Value>,
    misfits: &mut Misfits,
) -> Result<ArrayRef> {
    let (mut elements, mut lengths, mut nulls) = (
        Inner::default(),
        Vec::new(),
        NullBufferBuilder::new(values.len()),
    );
    for (row, value) in values.into_iter().enumerate() {
        let before = elements.0.len();
        let read = parsed(row, value, misfits, |_, text| {
            json::elements(
                text,
                ExtensionType::of(element) == Some(ExtensionType::Json),
                &mut |value| elements.push(value),
            )
        });
        nulls.append(read.is_some());
        lengths.push(elements.0.len() - before);
    }
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let (values, inside) = elements.convert(element, origin, style)?;
    let row_of = |index: usize| offsets.partition_point(|offset| *offset as usize <= index) - 1;
    misfits.extend(inside.into_iter().map(|(index, misfit)| {
        (
            row_of(index),
            Misfit::because(format!("has an element that {}", misfit.why())),
        )
    }));
    Ok(Arc::new(ListArray::try_new(
        Arc::clone(element),
        offsets,
        values,
        nulls.finish(),
    )?))
}

fn structure(
    fields: &Fields,
    origin: Origin,
    style: &Style,
    values: Vec<Value>,
    misfits: &mut Misfits,
) -> Result<ArrayRef> {
    let (rows, mut nulls) = (values.len(), NullBufferBuilder::new(values.len()));
    let mut members: Vec<Inner> = fields.iter().map(|_| Inner::default()).collect();
    let place = |key: &str| {
        fields
            .iter()
            .position(|field| field.name() == key)
            .or_else(|| {
                fields
                    .iter()
                    .position(|field| folded(field.name()) == folded(key))
            })
    };
    for (row, value) in values.into_iter().enumerate() {
        let wanted = |key: &str| {
            place(key).map(|place| {
                (
                    place,
                    ExtensionType::of(&fields[place]) == Some(ExtensionType::Json),
                )
            })
        };
        nulls.append(
            parsed(row, value, misfits, |_, text| {
                json::members(text, wanted, &mut |place, value| members[place].push(value))
            })
            .is_some(),
        );
        if members.iter().any(|member| member.0.len() > row + 1) {
            misfits.push((row, Misfit::new("has a key twice")));
        }
        members
            .iter_mut()
            .for_each(|member| member.0.resize(row + 1, None));
    }
    let mut arrays = Vec::new();
    for (field, member) in fields.iter().zip(members) {
        let (array, inside) = member.convert(field, origin, style)?;
        misfits.extend(inside.into_iter().map(|(row, misfit)| {
            (
                row,
                Misfit::because(format!(
                    "has a member `{}` that {}",
                    field.name(),
                    misfit.why()
                )),
            )
        }));
        arrays.push(array);
    }
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.clone(),
        arrays,
        nulls.finish(),
        rows,
    )?))
}
