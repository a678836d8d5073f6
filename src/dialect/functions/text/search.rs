//! Finding one text in another, to tell where it is, to replace it, or to split at it.

use memchr::memmem::Finder;

use super::units::{Units, check_size, count_of, int4};
use crate::dialect::registry::kernel::{ArrayOf, Bool, Bytea, Int4, Text};
use crate::dialect::registry::{FunctionKind, Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    for name in ["strpos", "position"] {
        registry
            .function(
                name,
                "Where one text first occurs in another, counted from 1; or 0.",
            )
            .add(scalar!(needle = |_| Needle::new(), |text: Text,
                                                      wanted: Text|
             -> Int4 {
                let offset = needle.finder(wanted).find(text.as_bytes());
                int4(offset.map_or(0, |offset| text[..offset].unit_count() + 1))?
            }));
    }
    registry
        .function("position", "")
        .add(scalar!(needle = |_| Needle::new(), |bytes: Bytea,
                                                  wanted: Bytea|
         -> Int4 {
            int4(
                needle
                    .finder(wanted)
                    .find(bytes)
                    .map_or(0, |offset| offset + 1),
            )?
        }));

    let has_start = || Overload::rewrite([Type::Text, Type::Text], starts_with);
    registry
        .function("starts_with", "Whether a text starts with another.")
        .add(has_start());
    registry.operator("^@").add(has_start());
    registry
        .internal("has_prefix")
        .add(scalar!(|text: Text, prefix: Text| -> Bool {
            text.starts_with(prefix)
        }));

    registry
        .function(
            "replace",
            "A text with each occurrence of one part replaced by another.",
        )
        .add(scalar!(replacer = |_| Replacer::new(), |text: Text,
                                                      old: Text,
                                                      new: Text|
         -> Text {
            replacer.replace(text, old, new)?
        }));
    registry
        .function(
            "split_part",
            "The nth field of a delimited text, from its end if n is negative.",
        )
        .add(scalar!(needle = |_| Needle::new(), |text: Text,
                                                  delimiter: Text,
                                                  number: Int4|
         -> Text {
            split_part(text, needle.finder(delimiter), number)?
        }));

    let splitters = [
        scalar!(needle = |_| Needle::new(), |text: Text,
                                             delimiter: Option<Text>|
         -> ArrayOf<Text> {
            elements(text, delimiter.map(|own| needle.finder(own)), None)
        }),
        scalar!(needle = |_| Needle::new(), |text: Text,
                                             delimiter: Option<Text>,
                                             null: Option<Text>|
         -> ArrayOf<Text> {
            elements(text, delimiter.map(|own| needle.finder(own)), null)
        }),
    ];
    for splitter in splitters {
        registry
            .function(
                "string_to_array",
                "The fields of a delimited text, as an array.",
            )
            .add(splitter.clone());
        registry
            .function(
                "string_to_table",
                "The fields of a delimited text, as rows.",
            )
            .with_kind(FunctionKind::SetReturning { column: None })
            .add(splitter);
    }
}

/// Keeps the searcher for the text that was last looked for, which is mostly a constant.
struct Needle(Finder<'static>);

impl Needle {
    fn new() -> Self {
        Self(Finder::new(""))
    }

    fn finder(&mut self, wanted: impl AsRef<[u8]>) -> &Finder<'static> {
        if self.0.needle() != wanted.as_ref() {
            self.0 = Finder::new(wanted.as_ref()).into_owned();
        }
        &self.0
    }
}

/// With a constant prefix it is a `LIKE`, by which a scan can skip rows.
fn starts_with(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    if let [text, prefix] = &args[..]
        && let Some(prefix) = prefix.constant_text()
        && !prefix.contains(['%', '_', '\\'])
    {
        return resolver.call("~~", [text.clone(), Typed::text(format!("{prefix}%"))]);
    }
    resolver.call("has_prefix", args)
}

/// The parts of `text` between its delimiters. An empty delimiter is found nowhere.
fn fields<'a>(text: &'a str, delimiter: &Finder) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let found = match delimiter.needle() {
            [] => None,
            [byte] => memchr::memchr(*byte, text.as_bytes()),
            _ => delimiter.find(text.as_bytes()),
        };
        rest = found.map(|offset| &text[offset + delimiter.needle().len()..]);
        Some(&text[..found.unwrap_or(text.len())])
    })
}

struct Replacer {
    needle: Needle,
    result: String,
}

impl Replacer {
    fn new() -> Self {
        Self {
            needle: Needle::new(),
            result: String::new(),
        }
    }

    fn replace<'a>(&'a mut self, text: &'a str, old: &str, new: &str) -> Result<&'a str> {
        let mut fields = fields(text, self.needle.finder(old));
        let first = fields.next().unwrap_or_default();
        if first.len() == text.len() {
            return Ok(text);
        }
        first.clone_into(&mut self.result);
        for field in fields {
            check_size(self.result.len() + new.len() + field.len())?;
            self.result.push_str(new);
            self.result.push_str(field);
        }
        Ok(&self.result)
    }
}

fn split_part<'a>(text: &'a str, delimiter: &Finder, number: i32) -> Result<&'a str> {
    let index = match number {
        0 => {
            return Err(Error::invalid("split_part has no field 0")
                .with_help("the first field is 1, and the last is -1"));
        }
        1.. => Some(count_of(number - 1)),
        // Delimiters that overlap are told apart from the left, even for a field at the end.
        _ => fields(text, delimiter)
            .count()
            .checked_sub(count_of(number.unsigned_abs())),
    };
    Ok(index
        .and_then(|index| fields(text, delimiter).nth(index))
        .unwrap_or_default())
}

/// The fields of `text`, or its characters if there is no delimiter. Those equal to `null` are
/// NULL.
fn elements<'a>(
    text: &'a str,
    delimiter: Option<&Finder>,
    null: Option<&str>,
) -> Vec<Option<&'a str>> {
    let element = |part| Some(part).filter(|part| Some(*part) != null);
    match delimiter {
        _ if text.is_empty() => Vec::new(),
        Some(delimiter) => fields(text, delimiter).map(element).collect(),
        None => text.split_inclusive(|_| true).map(element).collect(),
    }
}
