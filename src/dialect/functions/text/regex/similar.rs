//! The patterns of `SIMILAR TO` and of `substring(... SIMILAR ...)`, as regular expressions.

use pramen_core::error::shown;

use crate::dialect::functions::text::like::escape_character;
use crate::dialect::registry::kernel::Text;
use crate::dialect::registry::{Overload, Registry, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// What the two markers of a substring become. The part before them takes as little as it can, and
/// the part between them as much.
const MARKERS: [&str; 2] = ["){1,1}?(", "){1,1}(?:"];

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "similar_to_escape",
            "A `SIMILAR TO` pattern as a regular expression.",
        )
        .add(
            scalar!(|pattern: Text, escape: Text| -> Text {
                translate(pattern, escape_character(escape)?)?
            })
            .with_defaults(&["\\"]),
        );
    registry.function("substring", "").add(Overload::rewrite(
        [Type::Text, Type::Text, Type::Text],
        |resolver, mut args| {
            let pattern_and_escape = args.split_off(1);
            args.push(resolver.call("similar_to_escape", pattern_and_escape)?);
            resolver.call("substring", args)
        },
    ));
}

/// How far a bracket expression has been read.
#[derive(Default)]
struct Brackets {
    /// How many `[` are open, as two are in `[[:alpha:]]`.
    depth: usize,
    is_negated: bool,
    /// Until it has a member, a `]` is one.
    has_member: bool,
}

impl Brackets {
    fn read(&mut self, letter: char) {
        match letter {
            '^' if !self.has_member && !self.is_negated => {
                self.is_negated = true;
                return;
            }
            ']' if self.has_member => self.depth -= 1,
            '[' => self.depth += 1,
            _ => {}
        }
        self.has_member = true;
    }
}

fn translate(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = String::from("^(?:");
    let mut markers = MARKERS.into_iter();
    let mut brackets = Brackets::default();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            _ if Some(letter) == escape => match letters.next() {
                Some('"') if brackets.depth == 0 => {
                    regex.push_str(markers.next().ok_or_else(|| too_many_markers(pattern))?);
                }
                Some(escaped) => {
                    regex.extend(['\\', escaped]);
                    brackets.has_member = true;
                }
                None => {}
            },
            _ if brackets.depth > 0 => {
                if letter == '\\' {
                    regex.push('\\');
                }
                regex.push(letter);
                brackets.read(letter);
            }
            '[' => {
                regex.push('[');
                brackets = Brackets {
                    depth: 1,
                    ..Brackets::default()
                };
            }
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '\\' | '.' | '^' | '$' => regex.extend(['\\', letter]),
            _ => regex.push(letter),
        }
    }
    regex.push_str(")$");
    Ok(regex)
}

fn too_many_markers(pattern: &str) -> Error {
    Error::invalid(format!(
        "the pattern {} marks more than one substring",
        shown(pattern)
    ))
    .with_help("write the escape character and a double quote at most twice")
}
