//! Arrow values as JSON text, with every digit kept.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MapArray, RecordBatch, StringViewArray, StringViewBuilder,
    StructArray, UnionArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, UnionFields};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::extension_type::ExtensionType;
use crate::record::is_record_column;
use crate::scalar::ScalarPrinter;

/// Each value of `array` as JSON; NULL stays NULL.
pub fn to_json(field: &FieldRef, array: &dyn Array) -> Result<StringViewArray> {
    encode(field, array, ExactEncoders::default(), || {})
}

/// As [`to_json`], but with bytes taken out: each row's are returned in a list, and the JSON has
/// `"<attachment 1>"` and so on in their places.
pub fn to_json_with_attachments(
    field: &FieldRef,
    array: &dyn Array,
) -> Result<(StringViewArray, Vec<Attachments>)> {
    let of_row = Arc::new(Mutex::default());
    let encoders = ExactEncoders {
        attachments: Some(Arc::clone(&of_row)),
    };
    let mut all = Vec::with_capacity(array.len());
    let end_row = || all.push(std::mem::take(&mut *of_row.lock()));
    let texts = encode(field, array, encoders, end_row)?;
    Ok((texts, all))
}

/// The values of bytes in one row.
pub type Attachments = Vec<Vec<u8>>;

fn encode(
    field: &FieldRef,
    array: &dyn Array,
    encoders: ExactEncoders,
    mut end_row: impl FnMut(),
) -> Result<StringViewArray> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(encoders));
    let mut encoder = make_encoder(field, array, &options)?;
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut text = Vec::new();
    for row in 0..array.len() {
        if encoder.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            encoder.encode(row, &mut text);
            texts.try_append_value(String::from_utf8_lossy(&text))?;
        }
        end_row();
    }
    Ok(texts.finish())
}

/// Each row of `batch` as a JSON object.
pub fn rows_to_json(batch: &RecordBatch) -> Result<StringViewArray> {
    let rows: ArrayRef = Arc::new(StructArray::from(batch.clone()));
    to_json(
        &Arc::new(Field::new("row", rows.data_type().clone(), false)),
        &rows,
    )
}

/// One row of `batch` as a JSON object, for a message or a reject.
pub fn row_to_json(batch: &RecordBatch, row: usize) -> String {
    let mut values = batch.slice(row, 1);
    for (index, field) in batch.schema_ref().fields().iter().enumerate().rev() {
        if is_record_column(field.name()) {
            values.remove_column(index);
        }
    }
    rows_to_json(&values).map_or_else(
        |error| error.message().to_owned(),
        |rows| rows.value(0).to_owned(),
    )
}

/// Takes over where Arrow's encoder would lose something: it writes NaN as null, quotes JSON text
/// again, refuses maps with other keys than text, and prints an error for an infinite date.
#[derive(Debug, Default)]
struct ExactEncoders {
    /// Takes the bytes of the current row, if they are not to be written.
    attachments: Option<Arc<Mutex<Attachments>>>,
}

impl EncoderFactory for ExactEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Union(members, _) => union_encoder(members, array.as_union(), options)?,
            // Arrow encodes a list's elements under the list's own field, which lacks their type.
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
                if !Arc::ptr_eq(element, field) =>
            {
                return make_encoder(element, array, options).map(Some);
            }
            DataType::Map(entries, _) => {
                let DataType::Struct(pair) = entries.data_type() else {
                    return Ok(None);
                };
                let [key, value] = &pair[..] else {
                    return Ok(None);
                };
                map_encoder(key, value, array.as_map(), options)?
            }
            bytes
                if bytes.is_binary()
                    && let Some(attachments) = &self.attachments =>
            {
                attachment_encoder(array, Arc::clone(attachments))?
            }
            _ => match scalar_encoder(field, array).map_err(to_arrow_error)? {
                Some(encoder) => encoder,
                None => return Ok(None),
            },
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// Adds each value of `bytes` to `attachments`, and writes its number there.
fn attachment_encoder<'a>(
    bytes: &dyn Array,
    attachments: Arc<Mutex<Attachments>>,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let bytes = cast(bytes, &DataType::BinaryView)?.as_binary_view().clone();
    Ok(encoder_of(move |row, out| {
        if bytes.is_null(row) {
            out.extend(b"null");
            return;
        }
        let mut attachments = attachments.lock();
        attachments.push(bytes.value(row).to_vec());
        quote(&format!("<attachment {}>", attachments.len()), out);
    }))
}

/// Writes whichever member each row holds.
fn union_encoder<'a>(
    members: &'a UnionFields,
    union: &'a UnionArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut encoders = HashMap::new();
    for (id, field) in members.iter() {
        encoders.insert(id, make_encoder(field, union.child(id), options)?);
    }
    Ok(encoder_of(move |row, out| {
        match encoders.get_mut(&union.type_id(row)) {
            Some(member) => member.encode(union.value_offset(row), out),
            None => out.extend(b"null"),
        }
    }))
}

/// Writes each map as an object, with the text of its keys as names.
fn map_encoder<'a>(
    key: &FieldRef,
    value: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let key_text = key_printer(key, map.keys()).map_err(to_arrow_error)?;
    let mut values = make_encoder(value, map.values(), options)?;
    Ok(encoder_of(move |row, out| {
        let start = map.value_offsets()[row] as usize;
        let end = map.value_offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in start..end {
            if entry > start {
                out.push(b',');
            }
            quote(&key_text(entry), out);
            out.push(b':');
            if values.is_null(entry) {
                out.extend(b"null")
            } else {
                values.encode(entry, out)
            }
        }
        out.push(b'}');
    }))
}

/// Gives the text of the map key at an index. A key is never NULL, and a nested one is JSON.
fn key_printer<'a>(
    field: &FieldRef,
    keys: &'a dyn Array,
) -> Result<Box<dyn Fn(usize) -> String + 'a>> {
    if let Some(dictionary) = keys.as_any_dictionary_opt() {
        let values = dictionary.values();
        if values.is_empty() {
            return Ok(Box::new(|_| String::new()));
        }
        let field = field
            .as_ref()
            .clone()
            .with_data_type(values.data_type().clone());
        let value_text = key_printer(&Arc::new(field), values)?;
        let indices = dictionary.normalized_keys();
        Ok(Box::new(move |entry| value_text(indices[entry])))
    } else if keys.data_type().is_nested() {
        let texts = to_json(field, keys)?;
        Ok(Box::new(move |entry| texts.value(entry).to_owned()))
    } else {
        let printer = ScalarPrinter::try_new(keys)?;
        Ok(Box::new(move |entry| printer.text(entry)))
    }
}

/// Writes floats, numerics, JSON text, times and bytes. `None` for the types that Arrow gets right.
fn scalar_encoder<'a>(
    field: &Field,
    array: &'a dyn Array,
) -> Result<Option<Box<dyn Encoder + 'a>>> {
    let data_type = array.data_type();
    // A list comes here under the field of its elements.
    let extension = ExtensionType::of(field).filter(|_| !data_type.is_nested());
    let is_number = data_type.is_floating() || extension == Some(ExtensionType::Numeric);
    let is_json = extension == Some(ExtensionType::Json);
    if !(is_number || is_json || data_type.is_temporal() || data_type.is_binary()) {
        return Ok(None);
    }
    let printer = ScalarPrinter::try_new(array)?;
    Ok(Some(encoder_of(move |row, out| {
        // The encoder of an enclosing type may ask for a value without checking for NULL.
        let text = if array.is_null(row) {
            String::new()
        } else {
            printer.text(row)
        };
        let is_finite_number = is_number && text.ends_with(|last: char| last.is_ascii_digit());
        if is_finite_number
            || (is_json && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok())
        {
            // Outside its strings, JSON's line breaks are only layout.
            out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        } else {
            quote(&text, out);
        }
    })))
}

fn to_arrow_error(error: Error) -> ArrowError {
    ArrowError::ExternalError(Box::new(error))
}

/// Appends `text` as a JSON string.
fn quote(text: &str, out: &mut impl Write) {
    // Neither a string nor a buffer in memory can fail here.
    let _ = serde_json::to_writer(out, text);
}

/// An encoder that calls `encode` with each row and the buffer to append to.
fn encoder_of<'a>(encode: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Box<dyn Encoder + 'a> {
    struct FnEncoder<F>(F);

    impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for FnEncoder<F> {
        fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
            (self.0)(row, out);
        }
    }

    Box::new(FnEncoder(encode))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Date32Array, DictionaryArray, Float64Array, Int32Array};
    use datafusion::arrow::buffer::OffsetBuffer;

    use super::*;

    /// The JSON of one map from the two `keys` to 1.5 and NaN.
    fn map_json(keys: ArrayRef) -> String {
        let key = Field::new("key", keys.data_type().clone(), false);
        let value = Field::new("value", DataType::Float64, true);
        let values = Arc::new(Float64Array::from(vec![1.5, f64::NAN]));
        let entries = StructArray::new(vec![key, value].into(), vec![keys, values], None);
        let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
        let map = MapArray::new(entry, OffsetBuffer::from_lengths([2]), entries, None, false);
        let field = Arc::new(Field::new("map", map.data_type().clone(), true));
        to_json(&field, &map).unwrap().value(0).to_owned()
    }

    #[test]
    fn a_map_key_of_any_type_becomes_its_text() {
        let dates: ArrayRef = Arc::new(Date32Array::from(vec![0, i32::MAX]));
        assert_eq!(
            map_json(Arc::clone(&dates)),
            r#"{"1970-01-01":1.5,"infinity":"NaN"}"#
        );

        let swapped = DictionaryArray::new(Int32Array::from(vec![1, 0]), dates);
        assert_eq!(
            map_json(Arc::new(swapped)),
            r#"{"infinity":1.5,"1970-01-01":"NaN"}"#
        );

        let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1, 2]));
        let structs = StructArray::try_from(vec![("n", numbers)]).unwrap();
        assert_eq!(
            map_json(Arc::new(structs)),
            r#"{"{\"n\":1}":1.5,"{\"n\":2}":"NaN"}"#
        );
    }
}
