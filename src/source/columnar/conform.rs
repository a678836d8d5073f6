//! The exact conversion of a file's column to the type that the table has for it.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use pramen_core::json::to_json;
use pramen_core::text::{ExtensionType, to_text};

use crate::Result;
use crate::source::column::Column;
use crate::source::convert::{BadValue, ParseOptions, Value, convert};
use crate::value::ValueError;
use crate::value::name::bind;
use crate::value::unify::DigitCount;

/// Whether `field` has Arrow's own type for UUIDs, which is bytes where ours is text.
fn is_binary_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
        && field.extension_type_name() == Some("arrow.uuid")
}

/// `field` without the details of how one file stores it, such as a dictionary or the width of its
/// offsets. It is always nullable, as another file may lack the column.
pub(super) fn plain_field(field: &Field) -> Field {
    use DataType::*;
    let data_type = match field.data_type() {
        _ if is_binary_uuid(field) => return ExtensionType::Uuid.field(field.name()),
        Utf8 | LargeUtf8 | Utf8View => match ExtensionType::of(field) {
            Some(extension) => return extension.field(field.name()),
            None => Utf8View,
        },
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

/// Whether Arrow's cast keeps every value that `from` can hold.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Null, _)
        | (Float16 | Float32, Float64)
        | (Float16, Float32)
        | (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Float64 | Int64)
        | (Int8 | Int16, Int32) => true,
        (Timestamp(one, Some(_)), Timestamp(other, Some(_))) => one == other,
        (_, Decimal128(..)) => DigitCount::of(from)
            .zip(DigitCount::of(to))
            .is_some_and(|(from, to)| from.fits_in(to)),
        _ => {
            (from.is_string() && to.is_string())
                || (from.is_binary() && to.is_binary() && !matches!(to, FixedSizeBinary(_)))
        }
    }
}

/// Converts `array`, of the file's `field`, to the type of the table's `column`. Values that would
/// change are added to `bad_values`.
pub(super) fn conform(
    field: &FieldRef,
    array: &ArrayRef,
    column: &Column,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let wanted = column.field.data_type();
    let mut conform_as = |data_type: &DataType| {
        let field = Arc::new(field.as_ref().clone().with_data_type(data_type.clone()));
        conform(&field, &cast(array, data_type)?, column, bad_values)
    };
    // Plain text must be checked before it counts as JSON, a UUID or a number.
    let needs_check = ExtensionType::of(&column.field)
        .is_some_and(|extension| ExtensionType::of(field) != Some(extension));
    match (array.data_type(), wanted) {
        (own, _) if own == wanted && !needs_check => Ok(Arc::clone(array)),
        (own, _) if is_widening(own, wanted) && !needs_check => Ok(cast(array, wanted)?),
        (DataType::Dictionary(_, values), _) => conform_as(values),
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), DataType::List(_)) => {
            conform_as(&DataType::List(Arc::clone(element)))
        }
        (DataType::List(_), DataType::List(element)) => {
            conform_list(array.as_list(), &column.child(element), bad_values)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            conform_struct(array.as_struct(), column, fields, bad_values)
        }
        // Anything else goes by way of text, whose reading never changes a value silently.
        _ => {
            let texts = as_text(field, array, column, bad_values)?;
            let values = texts
                .iter()
                .map(|text| text.map_or(Value::Null, Value::Field));
            convert(column, &ParseOptions::PLAIN, values, bad_values)
        }
    }
}

fn conform_list(
    array: &ListArray,
    element: &Column,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let (own_element, offsets, values, nulls) = array.clone().into_parts();
    let mut bad_elements = Vec::new();
    let values = conform(&own_element, &values, element, &mut bad_elements)?;
    for bad in bad_elements {
        // A sliced array has elements before its first list and after its last.
        let lists_started = offsets.partition_point(|offset| *offset as usize <= bad.row);
        if (1..=array.len()).contains(&lists_started) {
            bad_values.push(bad.in_list(lists_started - 1));
        }
    }
    let field = Arc::clone(&element.field);
    Ok(Arc::new(ListArray::try_new(field, offsets, values, nulls)?))
}

/// `column` is a struct of `fields`. Members are matched by name, and missing ones are NULL.
fn conform_struct(
    array: &StructArray,
    column: &Column,
    fields: &Fields,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let names: Vec<&String> = fields.iter().map(|field| field.name()).collect();
    let mut members = Vec::with_capacity(fields.len());
    for (field, index) in fields.iter().zip(bind(&names, &array.column_names())?) {
        members.push(match index {
            Some(index) => conform(
                &array.fields()[index],
                array.column(index),
                &column.child(field),
                bad_values,
            )?,
            None => new_null_array(field.data_type(), array.len()),
        });
    }
    let nulls = array.nulls().cloned();
    let array = StructArray::try_new_with_length(fields.clone(), members, nulls, array.len())?;
    Ok(Arc::new(array))
}

/// The values of `array` as the text from which `column` is to be read. Bytes that are not UTF-8
/// are bad values.
fn as_text(
    field: &FieldRef,
    array: &ArrayRef,
    column: &Column,
    bad_values: &mut Vec<BadValue>,
) -> Result<StringViewArray> {
    let own = array.data_type();
    if is_binary_uuid(field) {
        let uuids = array.as_fixed_size_binary().iter();
        Ok(uuids
            .map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()))
            .collect())
    } else if own.is_binary() {
        let bytes = cast(array, &DataType::BinaryView)?;
        let texts = bytes
            .as_binary_view()
            .iter()
            .enumerate()
            .map(|(row, bytes)| {
                let text = std::str::from_utf8(bytes?);
                if text.is_err() {
                    bad_values.push(BadValue::new(row, ValueError::new("is not UTF-8 text")));
                }
                text.ok()
            });
        Ok(texts.collect())
    } else if ExtensionType::of(&column.field) == Some(ExtensionType::Json) && !own.is_string() {
        to_json(field, array)
    } else {
        to_text(field, array)
    }
}
