//! `id_from(a, b, ...)`: a UUID that depends only on its arguments' values.
//!
//! Users store these ids, so what is hashed must never change. Each value is a tag, a length and a
//! plain form of it. Numbers, booleans and dates take the form of their text, because the type of a
//! CSV column may be guessed differently from one run to the next.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float32Type, Float64Type, Int64Type, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature,
    Volatility,
};
use pramen_core::text::{ExtensionType, to_text};
use pramen_core::{Error, Result};

/// The function `id_from`. It asks no model, and DataFusion evaluates it like any other.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct IdFromFunc(Signature);

impl Default for IdFromFunc {
    fn default() -> Self {
        Self(Signature::variadic_any(Volatility::Immutable))
    }
}

/// Appends the value in one row of a column to the bytes that are hashed.
type Encoder = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Appends one value: its tag, the length of its content, and the content.
fn put(out: &mut Vec<u8>, tag: u8, content: &[u8]) {
    out.push(tag);
    out.extend((content.len() as u64).to_le_bytes());
    out.extend(content);
}

/// Appends a number as text, in a form that `1.50` shares with `1.5`, and `-0` with `0`.
fn put_number(out: &mut Vec<u8>, text: &str) {
    let is_plain_fraction = text.contains('.') && !text.contains(['e', 'E']);
    let text = if is_plain_fraction {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    };
    put(out, b't', if text == "-0" { b"0" } else { text.as_bytes() });
}

/// The encoder of `array`, whose column is `field`. NULL is the tag `n` alone.
fn encoder(field: &FieldRef, array: &ArrayRef) -> Result<Encoder> {
    use DataType::*;
    let with_type =
        |data_type: &DataType| Arc::new(field.as_ref().clone().with_data_type(data_type.clone()));
    let value: Encoder = match array.data_type() {
        Dictionary(_, values) => return encoder(&with_type(values), &cast(array, values)?),
        Float16 | Float32 => {
            let floats = cast(array, &Float32)?.as_primitive::<Float32Type>().clone();
            Box::new(move |row, out| put_number(out, &floats.value(row).to_string()))
        }
        Float64 => {
            let floats = array.as_primitive::<Float64Type>().clone();
            Box::new(move |row, out| put_number(out, &floats.value(row).to_string()))
        }
        own if own.is_numeric() || ExtensionType::of(field) == Some(ExtensionType::Numeric) => {
            let texts = to_text(field, array)?;
            Box::new(move |row, out| put_number(out, texts.value(row)))
        }
        Null | Boolean | Date32 | Utf8 | LargeUtf8 | Utf8View => {
            let texts = to_text(field, array)?;
            Box::new(move |row, out| put(out, b't', texts.value(row).as_bytes()))
        }
        Date64 => return encoder(&with_type(&Date32), &cast(array, &Date32)?),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let bytes = cast(array, &LargeBinary)?.as_binary::<i64>().clone();
            Box::new(move |row, out| put(out, b'b', bytes.value(row)))
        }
        Timestamp(unit, _) => nanoseconds_encoder(b'i', array, *unit)?,
        Time32(unit) | Time64(unit) | Duration(unit) => nanoseconds_encoder(b'd', array, *unit)?,
        Interval(_) => {
            let spans = cast(array, &Interval(IntervalUnit::MonthDayNano))?
                .as_primitive::<IntervalMonthDayNanoType>()
                .clone();
            Box::new(move |row, out| {
                let span = spans.value(row);
                put(
                    out,
                    b'v',
                    [span.months.into(), span.days.into(), span.nanoseconds]
                        .map(i64::to_le_bytes)
                        .as_flattened(),
                );
            })
        }
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            let lists = cast(array, &LargeList(Arc::clone(element)))?
                .as_list::<i64>()
                .clone();
            let element = encoder(element, lists.values())?;
            Box::new(move |row, out| {
                put(out, b'l', &lists.value_length(row).to_le_bytes());
                for index in lists.value_offsets()[row]..lists.value_offsets()[row + 1] {
                    element(index as usize, out);
                }
            })
        }
        Struct(fields) => {
            let members = encoders(fields, array.as_struct().columns())?;
            Box::new(move |row, out| {
                put(out, b's', &(members.len() as u64).to_le_bytes());
                for member in &members {
                    member(row, out);
                }
            })
        }
        other => {
            return Err(Error::invalid(format!("id_from cannot take a {other}"))
                .with_help("cast it to TEXT"));
        }
    };
    let nulls = array.logical_nulls();
    Ok(Box::new(move |row, out| match &nulls {
        Some(nulls) if nulls.is_null(row) => out.push(b'n'),
        _ => value(row, out),
    }))
}

/// Encodes times, which count in `unit`, as nanoseconds, so that the unit makes no difference.
fn nanoseconds_encoder(tag: u8, array: &ArrayRef, unit: TimeUnit) -> Result<Encoder> {
    let narrow = if let DataType::Time32(_) = array.data_type() {
        cast(array, &DataType::Int32)?
    } else {
        Arc::clone(array)
    };
    let ticks = cast(&narrow, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .clone();
    let tick: i128 = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    Ok(Box::new(move |row, out| {
        let nanoseconds = i128::from(ticks.value(row)) * tick;
        put(out, tag, &nanoseconds.to_le_bytes());
    }))
}

fn encoders(fields: &[FieldRef], arrays: &[ArrayRef]) -> Result<Vec<Encoder>> {
    fields
        .iter()
        .zip(arrays)
        .map(|(field, array)| encoder(field, array))
        .collect()
}

impl ScalarUDFImpl for IdFromFunc {
    fn name(&self) -> &str {
        "id_from"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn documentation(&self) -> Option<&Documentation> {
        static TEXT: LazyLock<Documentation> = LazyLock::new(|| {
            let what = "A UUID that depends only on the values, in every release. It gives \
                        keyless rows a key.";
            Documentation::builder(super::SECTION, what, "id_from(a, b, ...)").build()
        });
        Some(&TEXT)
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Utf8View)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DfResult<FieldRef> {
        Ok(Arc::<Field>::new(ExtensionType::Uuid.field(self.name())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let arrays = call
            .args
            .iter()
            .map(|value| value.to_array(call.number_rows))
            .collect::<DfResult<Vec<_>>>()?;
        let arguments = encoders(&call.arg_fields, &arrays)?;
        let mut ids = StringViewBuilder::with_capacity(call.number_rows);
        let mut content = Vec::new();
        let mut id = [0; 16];
        for row in 0..call.number_rows {
            content.clear();
            for argument in &arguments {
                argument(row, &mut content);
            }
            id.copy_from_slice(&blake3::hash(&content).as_bytes()[..16]);
            let id = uuid::Builder::from_custom_bytes(id).into_uuid();
            ids.append_value(
                id.hyphenated()
                    .encode_lower(&mut uuid::Uuid::encode_buffer()),
            );
        }
        Ok(ColumnarValue::Array(Arc::new(ids.finish())))
    }
}
