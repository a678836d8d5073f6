//! `LIKE` and `ILIKE`, which are the operators `~~` and `~~*`.

use datafusion::logical_expr::{Expr, Like};
use memchr::memmem;
use pramen_core::error::shown;

use super::case::lower;
use crate::dialect::registry::kernel::{Bool, Bytea, Text};
use crate::dialect::registry::{Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The longest pattern that is left to DataFusion, which compiles it within a limit of its own.
const MAX_DELEGATED_PATTERN_BYTES: usize = 256;

pub(super) fn register(registry: &mut Registry) {
    // A `char(n)` is matched with its padding, so it is not cast to text.
    for ty in [Type::Text, Type::Char] {
        let params = || [ty.clone(), Type::Text];
        registry
            .operator("~~")
            .add(Overload::rewrite(params(), like));
        registry
            .operator("~~*")
            .add(Overload::rewrite(params(), ilike));
        registry
            .operator("!~~")
            .add(Overload::rewrite(params(), |resolver, args| {
                like(resolver, args).map(negate)
            }));
        registry
            .operator("!~~*")
            .add(Overload::rewrite(params(), |resolver, args| {
                ilike(resolver, args).map(negate)
            }));
    }
    registry.operator("~~").add(scalar!(
        matcher = |_| Matcher::new(Unit::Byte),
        |bytes: Bytea, pattern: Bytea| -> Bool { matcher.matches(bytes, pattern)? }
    ));
    registry.operator("!~~").add(Overload::rewrite(
        [Type::Bytea, Type::Bytea],
        |resolver, args| resolver.call("~~", args).map(negate),
    ));

    registry.internal("matches_like").add(scalar!(
        matcher = |_| Matcher::new(Unit::Character),
        |text: Text, pattern: Text| -> Bool {
            matcher.matches(text.as_bytes(), pattern.as_bytes())?
        }
    ));
    registry
        .internal("matches_ilike")
        .following_locale()
        .add(scalar!(
            matcher = |_| CaselessMatcher::new(),
            |text: Text, pattern: Text| -> Bool { matcher.matches(text, pattern)? }
        ));
    registry
        .function(
            "like_escape",
            "A `LIKE` pattern with backslashes for its escape character.",
        )
        .add(scalar!(|pattern: Text, escape: Text| -> Text {
            let escape = escape_character(escape)?;
            with_backslashes(pattern.chars(), escape)
                .into_iter()
                .collect::<String>()
        }))
        .add(scalar!(|pattern: Bytea, escape: Bytea| -> Bytea {
            if escape.len() > 1 {
                Err(long_escape(&String::from_utf8_lossy(escape)))?;
            }
            with_backslashes(pattern.iter().copied(), escape.first().copied())
        }));
}

/// `args` with a `char(n)` taken as the text that it is held as, padding and all.
pub(super) fn with_padding(args: Vec<Typed>) -> Vec<Typed> {
    args.into_iter()
        .map(|arg| Typed::new(arg.expr, Type::Text))
        .collect()
}

/// `NOT condition`.
pub(super) fn negate(condition: Typed) -> Typed {
    Typed::condition(match condition.expr {
        Expr::Like(like) => Expr::Like(Like {
            negated: !like.negated,
            ..like
        }),
        other => !other,
    })
}

/// A scan can skip rows by DataFusion's own `LIKE`, which is right for a pattern without escapes.
fn like(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let is_plain =
        |pattern: &str| pattern.len() <= MAX_DELEGATED_PATTERN_BYTES && !pattern.contains('\\');
    match &args[..] {
        [text, pattern] if pattern.constant_text().is_some_and(is_plain) => {
            let text = Box::new(text.expr.clone());
            let pattern = Box::new(pattern.expr.clone());
            Ok(Typed::condition(Expr::Like(Like::new(
                false, text, pattern, None, false,
            ))))
        }
        _ => resolver.call("matches_like", with_padding(args)),
    }
}

fn ilike(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    resolver.call("matches_ilike", with_padding(args))
}

/// The character that follows `ESCAPE`. An empty text means that there is none.
pub(super) fn escape_character(escape: &str) -> Result<Option<char>> {
    let mut letters = escape.chars();
    match (letters.next(), letters.next()) {
        (first, None) => Ok(first),
        _ => Err(long_escape(escape)),
    }
}

fn long_escape(escape: &str) -> Error {
    Error::invalid(format!(
        "the escape {} is more than one character",
        shown(escape)
    ))
    .with_help("write one character, or '' for no escape")
}

fn with_backslashes<T: From<u8> + PartialEq + Copy>(
    pattern: impl Iterator<Item = T>,
    escape: Option<T>,
) -> Vec<T> {
    let backslash = T::from(b'\\');
    let mut result = Vec::new();
    let mut is_escaped = false;
    for unit in pattern {
        let is_escape = Some(unit) == escape && !is_escaped;
        if is_escape || (unit == backslash && !is_escaped) {
            result.push(backslash);
        }
        if !is_escape {
            result.push(unit);
        }
        is_escaped = is_escape;
    }
    result
}

/// What `_` stands for.
#[derive(Clone, Copy)]
enum Unit {
    Byte,
    Character,
}

/// A part of a pattern that has no `%`.
#[derive(Default)]
struct Segment {
    /// The bytes before its first `_`.
    start: Vec<u8>,
    /// For each `_`, the bytes that follow it.
    after_wildcards: Vec<Vec<u8>>,
}

/// Matches values against patterns, and keeps the last pattern in its parsed form.
struct Matcher {
    unit: Unit,
    pattern: Vec<u8>,
    /// The parts between the `%`s. It is empty until a pattern has been parsed.
    segments: Vec<Segment>,
    /// Finds the start of each segment.
    finders: Vec<memmem::Finder<'static>>,
}

impl Matcher {
    fn new(unit: Unit) -> Self {
        Self {
            unit,
            pattern: Vec::new(),
            segments: Vec::new(),
            finders: Vec::new(),
        }
    }

    fn parse(&mut self, pattern: &[u8]) -> Result<()> {
        self.segments.clear();
        let mut segment = Segment::default();
        let mut bytes = pattern.iter();
        while let Some(byte) = bytes.next() {
            match byte {
                b'%' => self.segments.push(std::mem::take(&mut segment)),
                b'_' => segment.after_wildcards.push(Vec::new()),
                _ => {
                    let literal = if *byte == b'\\' {
                        bytes.next()
                    } else {
                        Some(byte)
                    };
                    let literal = literal.ok_or_else(|| dangling_escape(pattern))?;
                    let run = segment
                        .after_wildcards
                        .last_mut()
                        .unwrap_or(&mut segment.start);
                    run.push(*literal);
                }
            }
        }
        self.segments.push(segment);
        let finder = |segment: &Segment| memmem::Finder::new(&segment.start).into_owned();
        self.finders = self.segments.iter().map(finder).collect();
        pattern.clone_into(&mut self.pattern);
        Ok(())
    }

    fn matches(&mut self, value: &[u8], pattern: &[u8]) -> Result<bool> {
        if self.segments.is_empty() || self.pattern != pattern {
            self.parse(pattern)?;
        }
        Ok(self.match_segments(value).is_some())
    }

    /// The first and the last segment are tied to the ends of `value`. Each other one is best put
    /// as early as it fits, so no choice is ever undone.
    fn match_segments(&self, value: &[u8]) -> Option<()> {
        let (first, others) = self.segments.split_first()?;
        let mut rest = self.strip_start(value, first)?;
        let Some((last, middle)) = others.split_last() else {
            return rest.is_empty().then_some(());
        };
        rest = self.strip_end(rest, last)?;
        for (segment, finder) in middle.iter().zip(&self.finders[1..]) {
            loop {
                rest = &rest[finder.find(rest)?..];
                if let Some(after) = self.strip_start(rest, segment) {
                    rest = after;
                    break;
                }
                rest = self.skip_first(rest)?;
            }
        }
        Some(())
    }

    fn strip_start<'a>(&self, value: &'a [u8], segment: &Segment) -> Option<&'a [u8]> {
        let mut rest = value.strip_prefix(&segment.start[..])?;
        for run in &segment.after_wildcards {
            rest = self.skip_first(rest)?.strip_prefix(&run[..])?;
        }
        Some(rest)
    }

    fn strip_end<'a>(&self, value: &'a [u8], segment: &Segment) -> Option<&'a [u8]> {
        let mut rest = value;
        for run in segment.after_wildcards.iter().rev() {
            rest = rest.strip_suffix(&run[..])?;
            rest = &rest[..rest.iter().rposition(|byte| self.starts_unit(*byte))?];
        }
        rest.strip_suffix(&segment.start[..])
    }

    /// `value` without its first unit, if it has one.
    fn skip_first<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        let rest = value.get(1..)?;
        let next = rest.iter().position(|byte| self.starts_unit(*byte));
        Some(&rest[next.unwrap_or(rest.len())..])
    }

    fn starts_unit(&self, byte: u8) -> bool {
        matches!(self.unit, Unit::Byte) || !matches!(byte, 0x80..0xc0)
    }
}

fn dangling_escape(pattern: &[u8]) -> Error {
    let pattern = String::from_utf8_lossy(pattern);
    Error::invalid(format!(
        "the pattern {} ends in its escape character",
        shown(&pattern)
    ))
    .with_help("write that character twice to match it")
}

/// Matches text against patterns, with both in lower case.
struct CaselessMatcher {
    matcher: Matcher,
    text: String,
    pattern: String,
}

impl CaselessMatcher {
    fn new() -> Self {
        Self {
            matcher: Matcher::new(Unit::Character),
            text: String::new(),
            pattern: String::new(),
        }
    }

    fn matches(&mut self, text: &str, pattern: &str) -> Result<bool> {
        let text = lower(text, &mut self.text);
        let pattern = lower(pattern, &mut self.pattern);
        self.matcher.matches(text.as_bytes(), pattern.as_bytes())
    }
}
