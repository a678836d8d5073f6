//! Hashes, the single bytes and bits of binary data, and random UUIDs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewBuilder};
use datafusion::logical_expr::Volatility;
use md5::{Digest as _, Md5};
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::dialect::registry::kernel::{Bytea, Int4, Int8, Text};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "md5",
            "The MD5 hash of a text or of binary data, in hexadecimal.",
        )
        .add(scalar!(digits = |_| [0; 32], |text: Text| -> Text {
            md5(text.as_bytes(), &mut digits)?
        }))
        .add(scalar!(digits = |_| [0; 32], |bytes: Bytea| -> Text {
            md5(bytes, &mut digits)?
        }));
    add_hash::<Sha224>(registry, "sha224", "The SHA-224 hash of binary data.");
    add_hash::<Sha256>(registry, "sha256", "The SHA-256 hash of binary data.");
    add_hash::<Sha384>(registry, "sha384", "The SHA-384 hash of binary data.");
    add_hash::<Sha512>(registry, "sha512", "The SHA-512 hash of binary data.");

    registry
        .function("get_byte", "The byte at an index, counted from 0.")
        .add(scalar!(|bytes: Bytea, index: Int4| -> Int4 {
            i32::from(bytes[checked_index(index.into(), bytes.len(), "byte")?])
        }));
    registry
        .function("set_byte", "Binary data with the byte at an index changed.")
        .add(scalar!(|bytes: Bytea, index: Int4, value: Int4| -> Bytea {
            let mut changed = bytes.to_vec();
            // Only the lowest eight bits of the value count.
            changed[checked_index(index.into(), bytes.len(), "byte")?] = value as u8;
            changed
        }));
    registry
        .function(
            "get_bit",
            "The bit at an index, counted from 0 and from each byte's low end.",
        )
        .add(scalar!(|bytes: Bytea, index: Int8| -> Int4 {
            let index = checked_index(index, bytes.len().saturating_mul(8), "bit")?;
            i32::from((bytes[index / 8] >> (index % 8)) & 1)
        }));
    registry
        .function("set_bit", "Binary data with the bit at an index changed.")
        .add(scalar!(|bytes: Bytea, index: Int8, value: Int4| -> Bytea {
            set_bit(bytes, index, value)?
        }));
    registry
        .function("bit_count", "How many bits of binary data are 1.")
        .add(scalar!(|bytes: Bytea| -> Int8 {
            bytes
                .iter()
                .map(|byte| i64::from(byte.count_ones()))
                .sum::<i64>()
        }));

    let no_params: [Param; 0] = [];
    registry
        .function("gen_random_uuid", "A random UUID, of version 4.")
        .with_volatility(Volatility::Volatile)
        .add(Overload::kernel(
            no_params,
            Returns::Is(Type::Uuid),
            random_uuids,
        ));
}

fn add_hash<Hash: Digest>(registry: &mut Registry, name: &'static str, summary: &'static str) {
    registry
        .function(name, summary)
        .add(scalar!(|bytes: Bytea| -> Bytea { Hash::digest(bytes) }))
        .add(scalar!(|text: Text| -> Bytea { Hash::digest(text) }).extension());
}

fn md5<'a>(bytes: &[u8], digits: &'a mut [u8; 32]) -> Result<&'a str> {
    let written = hex::encode_to_slice(Md5::digest(bytes), digits).ok();
    let text = written.and_then(|()| str::from_utf8(digits).ok());
    text.ok_or_else(|| Error::internal("an MD5 hash is not 32 digits"))
}

/// `index`, if it is that of one of `count` bytes or bits.
fn checked_index(index: i64, count: usize, unit: &str) -> Result<usize> {
    usize::try_from(index)
        .ok()
        .filter(|index| *index < count)
        .ok_or_else(|| {
            Error::invalid(format!(
                "there is no {unit} {index} in data of {count} {unit}s"
            ))
            .with_help(format!("the first {unit} is 0"))
        })
}

fn set_bit(bytes: &[u8], index: i64, value: i32) -> Result<Vec<u8>> {
    let index = checked_index(index, bytes.len().saturating_mul(8), "bit")?;
    let bit = 1 << (index % 8);
    let mut changed = bytes.to_vec();
    match value {
        0 => changed[index / 8] &= !bit,
        1 => changed[index / 8] |= bit,
        _ => return Err(Error::invalid(format!("{value} is not a bit")).with_help("write 0 or 1")),
    }
    Ok(changed)
}

fn random_uuids(call: &Call) -> Result<ArrayRef> {
    let mut uuids = StringViewBuilder::with_capacity(call.rows);
    let mut buffer = uuid::Uuid::encode_buffer();
    for _ in 0..call.rows {
        uuids.append_value(uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer));
    }
    Ok(Arc::new(uuids.finish()))
}
