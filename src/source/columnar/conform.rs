//! One type for a column whose files disagree, and the exact conversion of each file to it.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use pramen_core::text::{ExtensionType, to_text};

use crate::source::columns::{Column, merge};
use crate::source::text::{Misfits, Style, Value, convert};
use crate::value::Misfit;
use crate::value::name::bind;
use crate::{Error, Result};

fn is_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
        && field.extension_type_name() == Some("arrow.uuid")
}

/// A column without the details of how one file stores it.
pub(super) fn plain_field(field: &Field) -> Field {
    use DataType::*;
    let data_type = match field.data_type() {
        _ if is_uuid(field) => return ExtensionType::Uuid.field(field.name()),
        Utf8 | LargeUtf8 | Utf8View => {
            return ExtensionType::of(field).map_or_else(
                || Field::new(field.name(), Utf8View, true),
                |meaning| meaning.field(field.name()),
            );
        }
        Dictionary(_, values) => {
            return plain_field(&field.clone().with_data_type((**values).clone()));
        }
        Binary | LargeBinary => BinaryView,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        List(element) | LargeList(element) | FixedSizeList(element, _) => List(Arc::new(
            plain_field(element).with_name(Field::LIST_FIELD_DEFAULT_NAME),
        )),
        Struct(fields) => Struct(fields.iter().map(|field| plain_field(field)).collect()),
        other => other.clone(),
    };
    Field::new(field.name(), data_type, true)
}

/// The digits before and after the point that a type of exact numbers needs.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    match data_type {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        UInt64 => Some((20, 0)),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => {
            Some((i16::from(*precision) - i16::from(*scale), (*scale).into()))
        }
        _ => None,
    }
}

/// A column that holds the values of both, which are plain.
pub(crate) fn common_field(name: &str, a: &Field, b: &Field) -> Result<Field> {
    use DataType::*;
    let data_type = match (a.data_type(), b.data_type()) {
        (one, other) if one == other && a.metadata() == b.metadata() => return Ok(a.clone()),
        (_, Null) => return Ok(a.clone()),
        (Null, _) => return Ok(b.clone().with_name(a.name())),
        (List(one), List(other)) => List(Arc::new(common_field(name, one, other)?)),
        (Struct(one), Struct(other)) => {
            let named = |fields: &datafusion::arrow::datatypes::Fields| {
                fields
                    .iter()
                    .map(|field| (field.name().clone(), field.as_ref().clone()))
                    .collect()
            };
            let mut all: Vec<(String, Field)> = named(one);
            merge(&mut all, named(other), |_, known, new| {
                common_field(name, known, &new).map(|common| *known = common)
            })?;
            Struct(all.into_iter().map(|(_, field)| field).collect())
        }
        (one, other) if one.is_nested() || other.is_nested() => {
            return Ok(ExtensionType::Json.field(a.name()));
        }
        (Timestamp(one, zone), Timestamp(other, other_zone))
            if zone.is_some() == other_zone.is_some() =>
        {
            Timestamp(
                *one.max(other),
                zone.clone()
                    .filter(|_| zone == other_zone)
                    .or(other_zone.as_ref().map(|_| "UTC".into())),
            )
        }
        (timestamp @ Timestamp(_, None), Date32) | (Date32, timestamp @ Timestamp(_, None)) => {
            timestamp.clone()
        }
        (one, other) if one.is_numeric() && other.is_numeric() => {
            match digits(one)
                .zip(digits(other))
                .map(|(one, other)| (one.0.max(other.0), one.1.max(other.1)))
            {
                None => Float64,
                Some((..=19, 0)) if one.is_integer() && other.is_integer() => Int64,
                Some((whole, scale)) => Decimal128((whole + scale).min(38) as u8, scale as i8),
            }
        }
        (Utf8View, _) | (_, Utf8View) => Utf8View,
        (one, other) => {
            return Err(Error::invalid(format!(
                "column `{name}` is {other} here, and {one} in earlier files"
            ))
            .with_help("declare the type to read it as"));
        }
    };
    Ok(Field::new(a.name(), data_type, true))
}

/// Whether a cast keeps every value that `from` can hold.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Null, _)
        | (Float16 | Float32, Float64)
        | (Float16, Float32)
        | (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Float64 | Int64)
        | (Int8 | Int16, Int32) => true,
        (Timestamp(one, Some(_)), Timestamp(other, Some(_))) => one == other,
        (_, Decimal128(..)) => digits(from)
            .zip(digits(to))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        _ => {
            (from.is_string() && to.is_string())
                || (from.is_binary() && to.is_binary() && !matches!(to, FixedSizeBinary(_)))
        }
    }
}

/// `array`, of the file's `field`, as the table's `column`.
pub(super) fn conform(
    field: &FieldRef,
    array: &ArrayRef,
    column: &Column,
    misfits: &mut Misfits,
) -> Result<ArrayRef> {
    let wanted = column.field.data_type();
    let with_type =
        |data_type: &DataType| Arc::new(field.as_ref().clone().with_data_type(data_type.clone()));
    let inner = |field: &FieldRef| Column {
        field: Arc::clone(field),
        origin: column.origin,
    };
    let needs_check = ExtensionType::of(&column.field)
        .is_some_and(|meaning| ExtensionType::of(field) != Some(meaning));
    Ok(match (array.data_type(), wanted) {
        (own, _) if own == wanted && !needs_check => Arc::clone(array),
        (own, _) if is_widening(own, wanted) && !needs_check => cast(array, wanted)?,
        (DataType::Dictionary(_, values), _) => {
            conform(&with_type(values), &cast(array, values)?, column, misfits)?
        }
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), DataType::List(_)) => {
            let list = DataType::List(Arc::clone(element));
            conform(&with_type(&list), &cast(array, &list)?, column, misfits)?
        }
        (DataType::List(own), DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let mut inside = Vec::new();
            let values = conform(own, &values, &inner(element), &mut inside)?;
            let row_of = |index: usize| {
                offsets
                    .partition_point(|offset| *offset as usize <= index)
                    .checked_sub(1)
                    .filter(|row| *row < array.len())
            };
            misfits.extend(inside.into_iter().filter_map(|(index, misfit)| {
                Some((
                    row_of(index)?,
                    Misfit::because(format!("has an element that {}", misfit.why())),
                ))
            }));
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                values,
                nulls,
            )?)
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let places = bind(
                &fields.iter().map(|field| field.name()).collect::<Vec<_>>(),
                &own.iter().map(|field| field.name()).collect::<Vec<_>>(),
            )?;
            let members = fields.iter().zip(places).map(|(field, place)| match place {
                Some(place) => conform(
                    &own[place],
                    array.as_struct().column(place),
                    &inner(field),
                    misfits,
                ),
                None => Ok(new_null_array(field.data_type(), array.len())),
            });
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members.collect::<Result<_>>()?,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        // Anything else goes by way of text, whose reading never changes a value silently.
        (own, _) => {
            let texts: StringViewArray = if is_uuid(field) {
                array
                    .as_fixed_size_binary()
                    .iter()
                    .map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()))
                    .collect()
            } else if own.is_binary() {
                let bytes = cast(array, &DataType::BinaryView)?;
                let text = |(row, bytes): (usize, Option<&[u8]>)| {
                    std::str::from_utf8(bytes?)
                        .map(str::to_owned)
                        .map_err(|_| misfits.push((row, Misfit::new("is not UTF-8 text"))))
                        .ok()
                };
                bytes
                    .as_binary_view()
                    .iter()
                    .enumerate()
                    .map(text)
                    .collect()
            } else if ExtensionType::of(&column.field) == Some(ExtensionType::Json)
                && !own.is_string()
            {
                pramen_core::json::to_json(field, array)?
            } else {
                to_text(field, array)?
            };
            convert(
                column,
                &Style::PLAIN,
                texts
                    .iter()
                    .map(|text| text.map_or(Value::Null, Value::Field)),
                misfits,
            )?
        }
    })
}
