//! The rules for text, bytes, JSON and arrays.

use super::super::check::JSONB_PATH;
use super::{Change, Operand, Verdict};
use crate::dialect::types::Type;

/// The functions and operators that give what they gave, for any text and integers.
const UNCHANGED: [&str; 26] = [
    "ascii",
    "bit_length",
    "btrim",
    "char_length",
    "character_length",
    "chr",
    "left",
    "length",
    "ltrim",
    "md5",
    "octet_length",
    "position",
    "repeat",
    "reverse",
    "right",
    "rtrim",
    "sha224",
    "sha256",
    "sha384",
    "sha512",
    "starts_with",
    "strpos",
    "substr",
    "substring",
    "~~",
    "!~~",
];

/// Those that give what they gave for all but rare text.
const CHECKED: [&str; 20] = [
    "decode",
    "initcap",
    "lower",
    "lpad",
    "overlay",
    "regexp_count",
    "regexp_instr",
    "regexp_like",
    "regexp_match",
    "regexp_replace",
    "replace",
    "rpad",
    "split_part",
    "string_to_array",
    "translate",
    "upper",
    "~",
    "~*",
    "!~",
    "!~*",
];

pub(super) fn judge(name: &str, operands: &[Operand], result: &Type) -> Option<Verdict> {
    let has = |ty: Type| operands.iter().any(|own| own.ty == ty);
    let is_plain = |own: &Operand| own.is_text() || own.ty.is_integer() || own.is_whole();
    let verdict = match (name, operands) {
        ("btrim" | "rtrim", [text]) if text.ty.is_string() => {
            Verdict::same().hiding(&[Change::Padding])
        }
        _ if has(Type::Char) => Verdict::changed(Change::Padding),
        ("concat" | "concat_ws", _) if has(Type::Bool) => Verdict::changed(Change::BooleanText),
        ("concat" | "concat_ws" | "||", _) if *result == Type::Text => {
            Verdict::same().with_change(operands.iter().find_map(change_in_text))
        }
        ("->" | "->>" | JSONB_PATH, [json, ..]) if json.is_text() || json.ty.is_json() => {
            Verdict::checked(name)
        }
        ("encode", [_, format]) => match format.value.constant_text()? {
            "hex" => Verdict::same(),
            "base64" => Verdict::changed(Change::Base64),
            _ => return None,
        },
        ("translate", [_, from, to]) if drops_base64_padding(from, to) => {
            Verdict::same().hiding(&[Change::Base64])
        }
        ("md5" | "sha224" | "sha256" | "sha384" | "sha512", [bytes]) if bytes.ty == Type::Bytea => {
            Verdict::same()
        }
        ("to_hex", [number]) if number.ty == Type::Int8 => Verdict::same(),
        ("to_hex", _) => Verdict::checked(name),
        // All the dimensions of an array are now expanded, and not just the first.
        ("unnest", _) if operands.iter().all(|own| own.ty.dimensions() <= 1) => {
            Verdict::passing_all()
        }
        ("generate_series", _) if operands.iter().all(|own| own.ty.is_integer()) => Verdict::same(),
        ("array_to_string", [array, ..]) => {
            let element = array.ty.element()?;
            if !element.is_integer() && !matches!(element, Type::Text | Type::Varchar) {
                return Some(Verdict::changed(Change::Text));
            }
            Verdict::checked(name)
        }
        ("array_length" | "cardinality", _) => Verdict::checked(name).with_change(Change::Unsigned),
        // With a pattern in place of a position, it is another function.
        ("substring", [_, start, ..]) if start.is_text() => return None,
        _ if !operands.iter().all(is_plain) => return None,
        _ if UNCHANGED.contains(&name) => Verdict::same(),
        _ if CHECKED.contains(&name) => Verdict::checked(name),
        _ => return None,
    };
    Some(verdict.hiding(Change::WHOLE))
}

/// The change in the text of `value`, unless that is known to be the same.
pub(super) fn change_in_text(value: &Operand) -> Option<Change> {
    match &value.ty {
        Type::Char => Some(Change::Padding),
        Type::Jsonb => Some(Change::Jsonb),
        // The first version's `date_part` gave integers.
        Type::Float8 if value.has(Change::WholeNumber) => None,
        Type::Bool | Type::Date | Type::Uuid | Type::Json => None,
        Type::Server(own) if own.name != "inet" => None,
        ty if ty.is_integer() || ty.is_numeric() || value.is_text() => None,
        _ => Some(Change::Text),
    }
}

fn drops_base64_padding(from: &Operand, to: &Operand) -> bool {
    matches!(from.value.constant_text(), Some("=\n" | "\n="))
        && to.value.constant_text() == Some("")
}
