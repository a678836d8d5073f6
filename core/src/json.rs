//! Arrow values as JSON text, with every digit kept.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StringViewBuilder, StructArray,
};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};

use crate::error::Result;
use crate::text::{ExtensionType, Printer};

/// Each value of `array` as JSON; NULL stays NULL.
pub fn to_json(field: &FieldRef, array: &dyn Array) -> Result<StringViewArray> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Exact));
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
    rows_to_json(&batch.slice(row, 1)).map_or_else(
        |error| error.message().to_owned(),
        |rows| rows.value(0).to_owned(),
    )
}

/// Takes over where Arrow's encoder would lose something: it writes NaN as null, quotes JSON text
/// again, refuses maps with other keys than text, and prints an error for an infinite date.
#[derive(Debug)]
struct Exact;

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let meaning = ExtensionType::of(field);
        let is_number = array.data_type().is_floating() || meaning == Some(ExtensionType::Numeric);
        let failed = |error| ArrowError::ExternalError(Box::new(error));
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Union(members, _) => {
                let union = array.as_union();
                let members = members
                    .iter()
                    .map(|(id, field)| Ok((id, make_encoder(field, union.child(id), options)?)));
                let mut members = members.collect::<Result<HashMap<_, _>, ArrowError>>()?;
                Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                    match members.get_mut(&union.type_id(row)) {
                        Some(member) => member.encode(union.value_offset(row), out),
                        None => out.extend(b"null"),
                    }
                }))
            }
            DataType::Map(entries, _) => {
                let map = array.as_map();
                let DataType::Struct(pair) = entries.data_type() else {
                    return Ok(None);
                };
                let [key, value] = &pair[..] else {
                    return Ok(None);
                };
                let keys = Printer::try_new(key, map.keys()).map_err(failed)?;
                let mut values = make_encoder(value, map.values(), options)?;
                Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                    let entries =
                        map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
                    out.push(b'{');
                    for entry in entries.clone() {
                        if entry > entries.start {
                            out.push(b',');
                        }
                        quote(&keys.text(entry).unwrap_or_default(), out);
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
            other
                if is_number
                    || meaning == Some(ExtensionType::Json)
                    || other.is_temporal()
                    || other.is_binary() =>
            {
                let printer = Printer::try_new(field, array).map_err(failed)?;
                let is_json = meaning == Some(ExtensionType::Json);
                Box::new(With(move |row: usize, out: &mut Vec<u8>| {
                    let text = printer.text(row).unwrap_or_default();
                    let is_finite_number =
                        is_number && text.ends_with(|last: char| last.is_ascii_digit());
                    if is_finite_number
                        || (is_json && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok())
                    {
                        // Outside its strings, JSON's line breaks are only layout.
                        out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
                    } else {
                        quote(&text, out);
                    }
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

fn quote(text: &str, out: &mut impl Write) {
    // Neither a string nor a buffer in memory can fail here.
    let _ = serde_json::to_writer(out, text);
}

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}
