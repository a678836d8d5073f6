//! The length of a text or of binary data, and the parts that are cut from it by position or by
//! trimming.

use datafusion::functions::{string, unicode};
use datafusion::logical_expr::{ScalarUDF, lit};

use super::units::{Units, count_of, int4};
use crate::dialect::registry::kernel::{Bytea, Char, Int4, Text};
use crate::dialect::registry::{Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    register_lengths(registry);
    register_parts(registry);
    register_trims(registry);
}

fn register_lengths(registry: &mut Registry) {
    for name in ["length", "char_length", "character_length"] {
        registry
            .function(name, "The number of characters in a text.")
            .add(scalar!(|text: Text| -> Int4 { int4(text.unit_count())? }));
    }
    let of_bytes = || scalar!(|bytes: Bytea| -> Int4 { int4(bytes.len())? });
    registry.function("length", "").add(of_bytes());
    registry
        .function(
            "octet_length",
            "The number of bytes in a text or in binary data.",
        )
        .add(scalar!(|text: Text| -> Int4 { int4(text.len())? }))
        .add(scalar!(|text: Char| -> Int4 { int4(text.len())? }))
        .add(of_bytes());
    registry
        .function(
            "bit_length",
            "The number of bits in a text or in binary data.",
        )
        .add(scalar!(|text: Text| -> Int4 {
            int4(text.len().saturating_mul(8))?
        }))
        .add(scalar!(|bytes: Bytea| -> Int4 {
            int4(bytes.len().saturating_mul(8))?
        }));
}

fn register_parts(registry: &mut Registry) {
    let summaries = [
        (
            "substr",
            "The part of a text from a position on, perhaps of a given length.",
        ),
        (
            "substring",
            "The part of a text at a position, or the part that matches a pattern.",
        ),
    ];
    for (name, summary) in summaries {
        registry
            .function(name, summary)
            .add(
                Overload::rewrite([Type::Text, Type::Int4], substring).named(&["str", "start_pos"]),
            )
            .add(
                Overload::rewrite([Type::Text, Type::Int4, Type::Int4], substring).named(&[
                    "str",
                    "start_pos",
                    "length",
                ]),
            )
            .add(scalar!(|bytes: Bytea, start: Int4| -> Bytea {
                part_from(bytes, start.into())
            }))
            .add(scalar!(|bytes: Bytea,
                          start: Int4,
                          length: Int4|
             -> Bytea {
                part(bytes, start, length)?
            }));
    }
    registry
        .internal("text_part")
        .add(scalar!(|text: Text, start: Int4| -> Text {
            part_from(text, start.into())
        }))
        .add(scalar!(|text: Text, start: Int4, length: Int4| -> Text {
            part(text, start, length)?
        }));
    registry
        .function("left", "The first n characters; or all but the last -n.")
        .add(scalar!(|text: Text, count: Int4| -> Text {
            match count {
                0.. => text.take_units(count_of(count)),
                _ => text.take_units(all_but(text, count.unsigned_abs())),
            }
        }));
    registry
        .function("right", "The last n characters; or all but the first -n.")
        .add(scalar!(|text: Text, count: Int4| -> Text {
            match count {
                0.. => text.skip_units(all_but(text, count.unsigned_abs())),
                // PostgreSQL's negation wraps too, so the least integer skips nothing.
                _ => text.skip_units(count_of(count.wrapping_neg())),
            }
        }));
    registry
        .function(
            "overlay",
            "A text with the part at a position replaced by another.",
        )
        .add(scalar!(|text: Text, new: Text, start: Int4| -> Text {
            overlay(text, new, start, int4(new.unit_count())?)?.concat()
        }))
        .add(scalar!(|text: Text,
                      new: Text,
                      start: Int4,
                      length: Int4|
         -> Text {
            overlay(text, new, start, length)?.concat()
        }))
        .add(scalar!(|bytes: Bytea, new: Bytea, start: Int4| -> Bytea {
            overlay(bytes, new, start, int4(new.len())?)?.concat()
        }))
        .add(scalar!(|bytes: Bytea,
                      new: Bytea,
                      start: Int4,
                      length: Int4|
         -> Bytea {
            overlay(bytes, new, start, length)?.concat()
        }));
}

/// DataFusion's trims are right, and their results share the memory of their arguments.
fn register_trims(registry: &mut Registry) {
    let of_text =
        |rewrite| Overload::rewrite([Type::Text, Type::Text], rewrite).with_defaults(&[" "]);
    registry
        .function(
            "btrim",
            "A text without spaces, or the given characters, at either end.",
        )
        .add(of_text(|_, args| Ok(delegate(&string::btrim(), args))))
        .add(scalar!(|bytes: Bytea, unwanted: Bytea| -> Bytea {
            trim_end(trim_start(bytes, unwanted), unwanted)
        }));
    registry
        .function(
            "ltrim",
            "A text without spaces, or the given characters, at its start.",
        )
        .add(of_text(|_, args| Ok(delegate(&string::ltrim(), args))))
        .add(scalar!(|bytes: Bytea, unwanted: Bytea| -> Bytea {
            trim_start(bytes, unwanted)
        }));
    registry
        .function(
            "rtrim",
            "A text without spaces, or the given characters, at its end.",
        )
        .add(of_text(|_, args| Ok(delegate(&string::rtrim(), args))))
        .add(scalar!(|bytes: Bytea, unwanted: Bytea| -> Bytea {
            trim_end(bytes, unwanted)
        }));
}

/// A call of one of DataFusion's trims, which has a quicker way for spaces if it is not told them.
fn delegate(trim: &ScalarUDF, mut args: Vec<Typed>) -> Typed {
    if args.last().and_then(Typed::constant_text) == Some(" ") {
        args.pop();
    }
    Typed::new(
        trim.call(args.into_iter().map(|arg| arg.expr).collect()),
        Type::Text,
    )
}

/// For positive constants, DataFusion's `substr` is right, and it does not copy the characters.
fn substring(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let positive = |arg: &Typed| arg.constant_integer().filter(|number| *number > 0).map(lit);
    if let [text, numbers @ ..] = &args[..]
        && text.constant().is_none()
        && let Some(mut exprs) = numbers.iter().map(positive).collect::<Option<Vec<_>>>()
    {
        exprs.insert(0, text.expr.clone());
        return Ok(Typed::new(unicode::substr().call(exprs), Type::Text));
    }
    resolver.call("text_part", args)
}

/// The units from position `start` on. The first is at 1.
fn part_from<T: Units + ?Sized>(value: &T, start: i64) -> &T {
    value.skip_units(count_of(start - 1))
}

/// The units at the `length` positions from `start` on, of which those before 1 hold nothing.
fn part<T: Units + ?Sized>(value: &T, start: i32, length: i32) -> Result<&T> {
    if length < 0 {
        return Err(
            Error::invalid(format!("a substring cannot have the length {length}"))
                .with_help("write greatest(length, 0) to get an empty one"),
        );
    }
    let start = i64::from(start);
    let end = start + i64::from(length);
    Ok(part_from(value, start).take_units(count_of(end - start.max(1))))
}

/// How many characters `text` has beyond `count`.
fn all_but(text: &str, count: u32) -> usize {
    text.unit_count().saturating_sub(count_of(count))
}

/// The three parts of `value` with `new` in place of the `length` units from `start` on.
fn overlay<'a, T: Units + ?Sized>(
    value: &'a T,
    new: &'a T,
    start: i32,
    length: i32,
) -> Result<[&'a T; 3]> {
    if start < 1 {
        return Err(
            Error::invalid(format!("overlay cannot start at position {start}"))
                .with_help("the first position is 1"),
        );
    }
    let after = part_from(value, i64::from(start) + i64::from(length));
    Ok([value.take_units(count_of(start - 1)), new, after])
}

fn trim_start<'a>(bytes: &'a [u8], unwanted: &[u8]) -> &'a [u8] {
    let first = bytes.iter().position(|byte| !unwanted.contains(byte));
    &bytes[first.unwrap_or(bytes.len())..]
}

fn trim_end<'a>(bytes: &'a [u8], unwanted: &[u8]) -> &'a [u8] {
    let last = bytes.iter().rposition(|byte| !unwanted.contains(byte));
    &bytes[..last.map_or(0, |last| last + 1)]
}
