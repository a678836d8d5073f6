//! The binary forms of numbers, booleans, text, bytes, UUIDs and JSON.
//!
//! Each function takes a column in its plain Arrow type. It returns `None` if that type cannot go
//! into the target's at all, and adds single values that do not fit to `misfits`.

use std::fmt::LowerExp;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, MAX_INLINE_VIEW_LEN, StringViewArray,
};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, FieldRef, Float32Type, Float64Type, Int64Type,
};
use pramen_core::json::to_json;
use pramen_core::text::{ExtensionType, to_text};

use super::wire::{Misfits, Wire};
use crate::Result;
use crate::postgres::types::numeric;
use crate::postgres::types::numeric::Bounds;
use crate::postgres::types::pg_type::PgType;
use crate::value::number::{NOT_WHOLE, POWERS, parse_float, parse_integer, parse_short};
use crate::value::{ValueError, check_json, parse_bool, parse_uuid};

const HAS_NUL: ValueError =
    ValueError::new("holds a NUL character, which PostgreSQL cannot store as text");
const NOT_UTF8: ValueError = ValueError::new("is not UTF-8 text");

/// The value in every slot of `array`, even in those that are NULL.
pub(super) fn numbers<T: ArrowPrimitiveType>(array: &dyn Array) -> impl Iterator<Item = T::Native> {
    array.as_primitive::<T>().values().iter().copied()
}

/// The text in every slot of `array`, with an empty one for NULL.
pub(super) fn texts(array: &dyn Array) -> impl Iterator<Item = &str> {
    array.as_string_view().iter().map(Option::unwrap_or_default)
}

/// Converts `array` to the binary form of `pg_type`.
pub(super) fn convert(
    field: &FieldRef,
    array: &ArrayRef,
    pg_type: &PgType,
    misfits: &mut Misfits,
) -> Result<Option<Wire>> {
    let is_number = matches!(
        pg_type,
        PgType::Int2
            | PgType::Int4
            | PgType::Int8
            | PgType::Float4
            | PgType::Float8
            | PgType::Numeric(_)
    );
    if is_number && matches!(array.data_type(), DataType::Decimal256(..)) {
        return convert(
            field,
            &(Arc::new(to_text(field, array)?) as ArrayRef),
            pg_type,
            misfits,
        );
    }
    Ok(match pg_type {
        PgType::Bool => boolean(array, misfits),
        PgType::Int2 => integer(array, misfits, |value| {
            i16::try_from(value).ok().map(i16::to_be_bytes)
        }),
        PgType::Int4 => integer(array, misfits, |value| {
            i32::try_from(value).ok().map(i32::to_be_bytes)
        }),
        PgType::Int8 => integer(array, misfits, |value| Some(value.to_be_bytes())),
        PgType::Float4 => float4(array, misfits),
        PgType::Float8 => float8(array, misfits),
        PgType::Numeric(bounds) => decimal(array, *bounds, misfits),
        PgType::Text(max_chars) => {
            let texts = text_bytes(field, array, misfits)?;
            Some(if all_fit(&texts, *max_chars) {
                Wire::checked_views(texts)
            } else {
                Wire::views(texts, misfits, |text| check_text(text, *max_chars))
            })
        }
        PgType::Enum(labels) => {
            let is_label =
                |text: &[u8]| std::str::from_utf8(text).is_ok_and(|text| labels.contains(text));
            let misfit = || {
                ValueError::because(format!(
                    "is not one of {}",
                    crate::value::name::listed(labels)
                ))
            };
            Some(Wire::views(
                text_bytes(field, array, misfits)?,
                misfits,
                |text| {
                    if is_label(text) {
                        Ok(())
                    } else {
                        Err(misfit())
                    }
                },
            ))
        }
        PgType::Bytea => match array.data_type() {
            DataType::BinaryView => Some(array.as_binary_view().clone()),
            DataType::Utf8View => Some(array.as_string_view().clone().to_binary_view()),
            _ => None,
        }
        .map(Wire::checked_views),
        PgType::Uuid => match array.data_type() {
            DataType::Utf8View => Some(Wire::fixed(array, texts(array), misfits, |text| {
                parse_uuid(text).map(uuid::Uuid::into_bytes)
            })),
            DataType::BinaryView => Some(Wire::fixed(
                array,
                array.as_binary_view().iter(),
                misfits,
                |bytes| {
                    <[u8; 16]>::try_from(bytes.unwrap_or_default())
                        .map_err(|_| ValueError::new("is not the 16 bytes of a UUID"))
                },
            )),
            _ => None,
        },
        PgType::Json { is_binary } => Some(json(field, array, *is_binary, misfits)?),
        _ => None,
    })
}

fn boolean(array: &ArrayRef, misfits: &mut Misfits) -> Option<Wire> {
    Some(match array.data_type() {
        DataType::Boolean => Wire::fixed(
            array,
            array.as_boolean().values().iter(),
            misfits,
            |value| Ok([value.into()]),
        ),
        DataType::Int64 => Wire::fixed(array, numbers::<Int64Type>(array), misfits, |value| {
            parse_bool(itoa::Buffer::new().format(value)).map(|value| [value.into()])
        }),
        DataType::Utf8View => Wire::fixed(array, texts(array), misfits, |text| {
            parse_bool(text).map(|value| [value.into()])
        }),
        _ => return None,
    })
}

/// Integers of `N` bytes. `narrow` returns `None` for one that is out of their range.
fn integer<const N: usize>(
    array: &ArrayRef,
    misfits: &mut Misfits,
    narrow: impl Fn(i64) -> Option<[u8; N]>,
) -> Option<Wire> {
    let narrow = |value: i64| narrow(value).ok_or(ValueError::OUT_OF_RANGE);
    let whole = |value: f64| {
        if value.fract() == 0.0 {
            i64::try_from(value as i128)
                .map_err(|_| ValueError::OUT_OF_RANGE)
                .and_then(narrow)
        } else {
            Err(NOT_WHOLE)
        }
    };
    Some(match *array.data_type() {
        DataType::Int64 => Wire::fixed(array, numbers::<Int64Type>(array), misfits, narrow),
        DataType::Float32 => Wire::fixed(
            array,
            numbers::<Float32Type>(array).map(f64::from),
            misfits,
            whole,
        ),
        DataType::Float64 => Wire::fixed(array, numbers::<Float64Type>(array), misfits, whole),
        DataType::Decimal128(_, scale) => Wire::fixed(
            array,
            numbers::<Decimal128Type>(array),
            misfits,
            |value| match POWERS.get(scale as usize) {
                Some(unit) if value % unit == 0 => i64::try_from(value / unit)
                    .map_err(|_| ValueError::OUT_OF_RANGE)
                    .and_then(narrow),
                _ => parse_integer(&scientific(value, scale)).and_then(narrow),
            },
        ),
        DataType::Utf8View => Wire::fixed(array, texts(array), misfits, |text| {
            parse_integer(text).and_then(narrow)
        }),
        _ => return None,
    })
}

fn scientific(value: i128, scale: i8) -> String {
    format!("{value}e{}", -i32::from(scale))
}

fn float4(array: &ArrayRef, misfits: &mut Misfits) -> Option<Wire> {
    let parse = |text: &str| parse_float::<f32>(text).map(f32::to_be_bytes);
    Some(match *array.data_type() {
        DataType::Int64 => Wire::fixed(array, numbers::<Int64Type>(array), misfits, |value| {
            Ok((value as f32).to_be_bytes())
        }),
        DataType::Float32 => Wire::fixed(array, numbers::<Float32Type>(array), misfits, |value| {
            Ok(value.to_be_bytes())
        }),
        DataType::Float64 => {
            Wire::fixed(
                array,
                numbers::<Float64Type>(array),
                misfits,
                |wide| match wide as f32 {
                    value
                        if (value.is_infinite() && wide.is_finite())
                            || (value == 0.0 && wide != 0.0) =>
                    {
                        Err(ValueError::OUT_OF_RANGE)
                    }
                    value => Ok(value.to_be_bytes()),
                },
            )
        }
        DataType::Decimal128(_, scale) => {
            Wire::fixed(array, numbers::<Decimal128Type>(array), misfits, |value| {
                parse(&scientific(value, scale))
            })
        }
        DataType::Utf8View => Wire::fixed(array, texts(array), misfits, parse),
        _ => return None,
    })
}

fn float8(array: &ArrayRef, misfits: &mut Misfits) -> Option<Wire> {
    let parse = |text: &str| parse_float::<f64>(text).map(f64::to_be_bytes);
    Some(match *array.data_type() {
        DataType::Int64 => Wire::fixed(array, numbers::<Int64Type>(array), misfits, |value| {
            Ok((value as f64).to_be_bytes())
        }),
        DataType::Float32 => Wire::fixed(array, numbers::<Float32Type>(array), misfits, |value| {
            Ok(f64::from(value).to_be_bytes())
        }),
        DataType::Float64 => Wire::fixed(array, numbers::<Float64Type>(array), misfits, |value| {
            Ok(value.to_be_bytes())
        }),
        DataType::Decimal128(_, scale) => {
            Wire::fixed(
                array,
                numbers::<Decimal128Type>(array),
                misfits,
                |value| match scale {
                    // Both operands are exact doubles, so the one division rounds correctly.
                    0..=18 if value.unsigned_abs() < 1 << 53 => Ok((value as i64 as f64
                        / POWERS[scale as usize] as i64 as f64)
                        .to_be_bytes()),
                    _ => parse(&scientific(value, scale)),
                },
            )
        }
        DataType::Utf8View => Wire::fixed(array, texts(array), misfits, parse),
        _ => return None,
    })
}

fn decimal(array: &ArrayRef, bounds: Bounds, misfits: &mut Misfits) -> Option<Wire> {
    /// A float is the shortest decimal that reads back as it: 0.1, not 0.1000000000000000055.
    fn floats<T: ArrowPrimitiveType<Native: LowerExp>>(
        array: &ArrayRef,
        bounds: Bounds,
        misfits: &mut Misfits,
    ) -> Wire {
        let values = array.as_primitive::<T>().values();
        let mut text = String::new();
        Wire::packed(array, misfits, |row, out| {
            text.clear();
            std::fmt::Write::write_fmt(&mut text, format_args!("{:e}", values[row]))
                .unwrap_or_default();
            numeric::write_text(&text, bounds, out)
        })
    }
    Some(match *array.data_type() {
        DataType::Int64 => {
            let values = array.as_primitive::<Int64Type>().values();
            Wire::packed(array, misfits, |row, out| {
                numeric::write_scaled(values[row].into(), 0, bounds, out)
            })
        }
        DataType::Decimal128(_, scale) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            Wire::packed(array, misfits, |row, out| {
                numeric::write_scaled(values[row], scale, bounds, out)
            })
        }
        DataType::Float32 => floats::<Float32Type>(array, bounds, misfits),
        DataType::Float64 => floats::<Float64Type>(array, bounds, misfits),
        DataType::Utf8View => {
            let values = array.as_string_view();
            Wire::packed(array, misfits, |row, out| {
                match parse_short(values.value(row)) {
                    Some((value, scale)) => {
                        numeric::write_scaled(value.into(), scale as i8, bounds, out)
                    }
                    None => numeric::write_text(values.value(row), bounds, out),
                }
            })
        }
        _ => return None,
    })
}

/// Any column as text. Bytes are taken to be text already, as in Parquet files that do not say so.
fn as_text(field: &FieldRef, array: &ArrayRef, misfits: &mut Misfits) -> Result<StringViewArray> {
    let Some(bytes) = array.as_binary_view_opt() else {
        return to_text(field, array);
    };
    let texts = bytes.iter().enumerate().map(|(row, bytes)| {
        Some(std::str::from_utf8(bytes?).unwrap_or_else(|_| {
            misfits.push((row, NOT_UTF8));
            ""
        }))
    });
    Ok(texts.collect())
}

fn text_bytes(
    field: &FieldRef,
    array: &ArrayRef,
    misfits: &mut Misfits,
) -> Result<BinaryViewArray> {
    Ok(as_text(field, array, misfits)?.to_binary_view())
}

/// The usual case, quickly: whether no text has a NUL, or more bytes than it may have characters.
fn all_fit(texts: &BinaryViewArray, max_chars: Option<usize>) -> bool {
    const ONES: u128 = u128::MAX / 255;
    let fits = |(row, view): (usize, &u128)| {
        let length = *view as u32;
        let has_nul = if length <= MAX_INLINE_VIEW_LEN {
            // With the unused bytes set to 0xFF, one subtraction finds a zero in any of the others.
            let padded = view >> 32 | u128::MAX << (length * 8);
            padded.wrapping_sub(ONES) & !padded & ONES << 7 != 0
        } else {
            memchr::memchr(0, texts.value(row)).is_some()
        };
        !has_nul && max_chars.is_none_or(|max_chars| length as usize <= max_chars)
    };
    texts.views().iter().enumerate().all(fits)
}

/// Fails if `text` has a NUL or too many characters.
fn check_text(text: &[u8], max_chars: Option<usize>) -> Result<(), ValueError> {
    match max_chars {
        _ if text.contains(&0) => Err(HAS_NUL),
        // As in SQL, spaces past the limit are dropped.
        Some(max_chars)
            if text.len() > max_chars
                && String::from_utf8_lossy(text)
                    .trim_end_matches(' ')
                    .chars()
                    .count()
                    > max_chars =>
        {
            Err(
                ValueError::because(format!("is longer than {max_chars} characters"))
                    .caused_by(crate::Cause::TooLarge),
            )
        }
        _ => Ok(()),
    }
}

/// A column as `json`, or as `jsonb` if `is_binary`. Text is taken to be JSON already, and is never
/// encoded twice; anything else is encoded.
fn json(
    field: &FieldRef,
    array: &ArrayRef,
    is_binary: bool,
    misfits: &mut Misfits,
) -> Result<Wire> {
    let is_text = matches!(array.data_type(), DataType::Utf8View | DataType::BinaryView)
        && matches!(ExtensionType::of(field), None | Some(ExtensionType::Json));
    let documents = if is_text {
        as_text(field, array, misfits)?
    } else {
        to_json(field, array)?
    };
    Ok(Wire::packed(&documents, misfits, |row, out| {
        let document = documents.value(row);
        check_json(document)?;
        if is_binary {
            check_escapes(document)?;
            out.push(1);
        }
        out.extend_from_slice(document.as_bytes());
        Ok(())
    }))
}

/// Fails on `\u0000`: `jsonb` turns escapes into characters, and has no way to hold that one.
fn check_escapes(document: &str) -> Result<(), ValueError> {
    let mut rest = document.as_bytes();
    while let Some(escape) = memchr::memchr(b'\\', rest) {
        if rest[escape..].starts_with(b"\\u0000") {
            return Err(HAS_NUL);
        }
        rest = rest.get(escape + 2..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_quick_check_of_text_misses_no_nul(
            text in "[a\u{1}\u{80}é]{0,9}\0?[a\u{1}]{0,9}",
            max_chars in prop::option::of(0..30_usize),
        ) {
            let fits = !text.contains('\0') && max_chars.is_none_or(|max| text.len() <= max);
            let texts = BinaryViewArray::from_iter([None, Some(&text)]);
            prop_assert_eq!(all_fit(&texts, max_chars), fits);
        }
    }
}
