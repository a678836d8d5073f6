//! The order of `jsonb` values, as keys that compare byte by byte.
//!
//! Values of different kinds go: null, string, number, boolean, array, object. A longer array or
//! object is greater than a shorter one. No key is the start of another, so keys can be joined.

use std::cmp::Ordering;

use super::print::digits_of;
use super::tree::Value;
use crate::Result;

/// The first byte of a key.
#[derive(Clone, Copy)]
enum Rank {
    /// An empty array is less than every scalar, but only if it is the whole value.
    WholeEmptyArray,
    Null,
    String,
    Negative,
    Zero,
    Positive,
    False,
    True,
    Array,
    Object,
}

/// The key of a whole value.
pub(super) fn sort_key(value: &Value) -> Result<Vec<u8>> {
    let mut key = Vec::with_capacity(64);
    match value {
        Value::Array(elements) if elements.is_empty() => key.push(Rank::WholeEmptyArray as u8),
        value => write_key(value, &mut key)?,
    }
    Ok(key)
}

/// The order of two whole values.
pub(super) fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    Ok(match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) if a == b => Ordering::Equal,
        _ => sort_key(a)?.cmp(&sort_key(b)?),
    })
}

fn write_key(value: &Value, key: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Null => key.push(Rank::Null as u8),
        Value::Bool(false) => key.push(Rank::False as u8),
        Value::Bool(true) => key.push(Rank::True as u8),
        Value::Number(number) => write_number(number, key)?,
        Value::String(string) => {
            key.push(Rank::String as u8);
            write_string(string, key);
        }
        Value::Array(elements) => {
            key.push(Rank::Array as u8);
            key.extend((elements.len() as u32).to_be_bytes());
            for element in elements {
                write_key(element, key)?;
            }
        }
        Value::Object(members) => {
            key.push(Rank::Object as u8);
            key.extend((members.len() as u32).to_be_bytes());
            for (name, value) in members {
                write_string(name, key);
                write_key(value, key)?;
            }
        }
    }
    Ok(())
}

/// UTF-8 has no byte 255, so adding one to each frees zero to mark the end.
fn write_string(string: &str, key: &mut Vec<u8>) {
    key.extend(string.bytes().map(|byte| byte + 1));
    key.push(0);
}

/// The sign, the power of the first digit, and the digits without the zeros at their end.
fn write_number(number: &str, key: &mut Vec<u8>) -> Result<()> {
    let digits = digits_of(number)?;
    let Some((first, last)) = digits.span() else {
        key.push(Rank::Zero as u8);
        return Ok(());
    };
    let rank = if digits.negative {
        Rank::Negative
    } else {
        Rank::Positive
    };
    key.push(rank as u8);
    let start = key.len();
    key.extend(((first - i64::from(i32::MIN)) as u32).to_be_bytes());
    key.extend((last..=first).rev().map(|power| digits.digit(power) + 1));
    key.push(0);
    if digits.negative {
        for byte in &mut key[start..] {
            *byte = !*byte;
        }
    }
    Ok(())
}
