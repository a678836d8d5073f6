//! The casts of `char(n)`, `varchar(n)`, `bytea` and `uuid`.

use super::encoding::{decode_escaped, decode_hex};
use super::transform::push_fill;
use super::units::{Units, count_of};
use crate::Result;
use crate::dialect::registry::kernel::{Bytea, Char, Int4, Text, Uuid, Varchar};
use crate::dialect::registry::{Registry, scalar};
use crate::value::parse_uuid;

pub(super) fn register(registry: &mut Registry) {
    registry
        .cast(scalar!(|text: Char| -> Text { text.trim_end_matches(' ') }))
        .cast(scalar!(|text: Char| -> Varchar {
            text.trim_end_matches(' ')
        }))
        .sort_key(scalar!(|text: Char| -> Text { text.trim_end_matches(' ') }))
        .cast(scalar!(|text: Text| -> Bytea {
            match text.strip_prefix("\\x") {
                Some(digits) => decode_hex(digits)?.into(),
                None => decode_escaped(text)?,
            }
        }))
        .cast(scalar!(|bytes: Bytea| -> Text {
            format!("\\x{}", hex::encode(bytes))
        }))
        .cast(scalar!(
            buffer = |_| uuid::Uuid::encode_buffer(),
            |text: Text| -> Uuid { read_uuid(text)?.hyphenated().encode_lower(&mut buffer) }
        ));

    registry
        .internal("fit_length")
        .add(scalar!(|text: Varchar, length: Int4| -> Varchar {
            text.take_units(count_of(length))
        }))
        .add(scalar!(padded = |_| String::new(), |text: Char,
                                                  length: Int4|
         -> Char {
            let kept = text.take_units(count_of(length));
            kept.clone_into(&mut padded);
            push_fill(&mut padded, " ", count_of(length) - kept.unit_count())?;
            &padded
        }));
    // Unlike a cast, it cuts nothing off.
    let pad = scalar!(padded = |_| String::new(), |text: Char, to: Int4| -> Char {
        text.clone_into(&mut padded);
        let missing = count_of(to).saturating_sub(text.unit_count());
        push_fill(&mut padded, " ", missing)?;
        &padded
    });
    registry.internal("pad_to_length").add(pad);
}

/// Reads a UUID. In SQL, a hyphen may follow any group of four digits.
fn read_uuid(text: &str) -> Result<uuid::Uuid> {
    parse_uuid(text).or_else(|problem| {
        let in_braces = text
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'));
        let groups = in_braces.unwrap_or(text).split('-');
        let are_whole = groups
            .clone()
            .all(|group| !group.is_empty() && group.len() % 4 == 0);
        match uuid::Uuid::try_parse(&groups.collect::<String>()) {
            Ok(uuid) if are_whole => Ok(uuid),
            _ => Err(problem.error(text)),
        }
    })
}
