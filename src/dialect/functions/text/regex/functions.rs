//! The operator `~` and its kin, and the functions that find or count matches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;

use super::arguments::{at_least, offset_of, without_global};
use super::pattern::{Pattern, Patterns, Search};
use crate::dialect::functions::text::like::{negate, with_padding};
use crate::dialect::functions::text::units::{Units, int4};
use crate::dialect::registry::kernel::{ArrayOf, Bool, Int4, Output, Push, Reader, Text};
use crate::dialect::registry::{Call, FunctionKind, Overload, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    register_tests(registry);
    register_extractors(registry);
    register_positions(registry);
}

fn register_tests(registry: &mut Registry) {
    for ty in [Type::Text, Type::Char] {
        let operator = |rewrite| Overload::rewrite([ty.clone(), Type::Text], rewrite);
        registry
            .operator("~")
            .add(operator(|resolver, args| test(resolver, args, "")));
        registry
            .operator("~*")
            .add(operator(|resolver, args| test(resolver, args, "i")));
        registry.operator("!~").add(operator(|resolver, args| {
            test(resolver, args, "").map(negate)
        }));
        registry.operator("!~*").add(operator(|resolver, args| {
            test(resolver, args, "i").map(negate)
        }));
    }
    registry
        .function(
            "regexp_like",
            "Whether a regular expression matches in a text.",
        )
        .following_locale()
        .add(
            scalar!(patterns = |_| Patterns::default(), |text: Text,
                                                         pattern: Text,
                                                         flags: Text|
             -> Bool {
                patterns
                    .get(pattern, without_global(flags)?)?
                    .is_match(text)?
            })
            .with_defaults(&[""]),
        );
}

fn register_extractors(registry: &mut Registry) {
    registry.function("substring", "").add(Overload::rewrite(
        [Type::Text, Type::Text],
        |resolver, args| resolver.call("matched_text", args),
    ));
    registry
        .internal("matched_text")
        .following_locale()
        .add(scalar!(
            patterns = |_| Patterns::default(),
            |text: Text, pattern: Text| -> Option<Text> {
                find(patterns.get(pattern, "")?, text, 1, 1, 1)?.map(|span| &text[span])
            }
        ));
    registry
        .function(
            "regexp_substr",
            "The text of the nth match, or of a group in it.",
        )
        .following_locale()
        .add(
            scalar!(
                patterns = |_| Patterns::default(),
                |text: Text,
                 pattern: Text,
                 start: Int4,
                 nth: Int4,
                 flags: Text,
                 group: Int4|
                 -> Option<Text> {
                    let pattern = patterns.get(pattern, without_global(flags)?)?;
                    find(pattern, text, start, nth, group)?.map(|span| &text[span])
                }
            )
            .with_defaults(&["1", "1", "", "0"]),
        );
    registry
        .function(
            "regexp_match",
            "The groups of the first match, as an array.",
        )
        .following_locale()
        .add(
            scalar!(patterns = |_| Patterns::default(), |text: Text,
                                                         pattern: Text,
                                                         flags: Text|
             -> Option<
                ArrayOf<Text>,
            > {
                let pattern = patterns.get(pattern, without_global(flags)?)?;
                let mut search = pattern.search(text, 0, true);
                search
                    .next()?
                    .map(|span| group_texts(pattern, &search, &text[span]))
            })
            .with_defaults(&[""]),
        );
    let rows_of_arrays = Type::array(Type::other(&Type::array(Type::Text).field("")));
    let params = [Type::Text, Type::Text, Type::Text];
    registry
        .function(
            "regexp_matches",
            "A row with the groups of the first match; with `g`, of each.",
        )
        .following_locale()
        .with_kind(FunctionKind::SetReturning { column: None })
        .add(
            Overload::kernel(params, Returns::Is(rows_of_arrays), all_matches).with_defaults(&[""]),
        );
}

fn register_positions(registry: &mut Registry) {
    registry
        .function(
            "regexp_count",
            "How many times a regular expression matches.",
        )
        .following_locale()
        .add(
            scalar!(patterns = |_| Patterns::default(), |text: Text,
                                                         pattern: Text,
                                                         start: Int4,
                                                         flags: Text|
             -> Int4 {
                let pattern = patterns.get(pattern, without_global(flags)?)?;
                let mut search = pattern.search(text, offset_of(text, start)?, false);
                let mut count = 0;
                while search.next()?.is_some() {
                    count += 1;
                }
                int4(count)?
            })
            .with_defaults(&["1", ""]),
        );
    registry
        .function(
            "regexp_instr",
            "Where the nth match, or a group in it, starts or ends; or 0.",
        )
        .following_locale()
        .add(
            scalar!(patterns = |_| Patterns::default(), |text: Text,
                                                         pattern: Text,
                                                         start: Int4,
                                                         nth: Int4,
                                                         end: Int4,
                                                         flags: Text,
                                                         group: Int4|
             -> Int4 {
                let pattern = patterns.get(pattern, without_global(flags)?)?;
                position_of(text, find(pattern, text, start, nth, group)?, end)?
            })
            .with_defaults(&["1", "1", "0", "", "0"]),
        )
        .add(Overload::rewrite(
            [Type::Text, Type::Text, Type::Int4, Type::Int4, Type::Text],
            with_flags_fifth,
        ))
        .add(
            Overload::rewrite(
                [
                    Type::Text,
                    Type::Text,
                    Type::Int4,
                    Type::Int4,
                    Type::Text,
                    Type::Int4,
                ],
                with_flags_fifth,
            )
            .extension(),
        );
}

fn test(resolver: &Resolver, args: Vec<Typed>, flags: &str) -> Result<Typed> {
    let mut args = with_padding(args);
    args.push(Typed::text(flags));
    resolver.call("regexp_like", args)
}

/// DataFusion's `regexp_instr` has its flags where PostgreSQL's has the choice of start or end.
fn with_flags_fifth(resolver: &Resolver, mut args: Vec<Typed>) -> Result<Typed> {
    match args[4]
        .constant_text()
        .map(|text| text.trim_ascii().parse())
    {
        Some(Ok(end)) => args[4] = Typed::int4(end),
        _ => args.insert(4, Typed::int4(0)),
    }
    resolver.call("regexp_instr", args)
}

/// The position at which `span` starts, or that after it if `end` is 1. It is 0 for no span.
fn position_of(text: &str, span: Option<Range<usize>>, end: i32) -> Result<i32> {
    let offset = match end {
        0 => span.map(|span| span.start),
        1 => span.map(|span| span.end),
        _ => {
            return Err(
                Error::invalid(format!("the end option of regexp_instr cannot be {end}"))
                    .with_help("give 0 for the start of the match, or 1 for the position after it"),
            );
        }
    };
    int4(offset.map_or(0, |offset| text[..offset].unit_count() + 1))
}

/// The `group` of the `nth` match from position `start` on. Group 0 is the whole match, and so is
/// group 1 of a pattern that has none.
fn find(
    pattern: &Pattern,
    text: &str,
    start: i32,
    nth: i32,
    group: i32,
) -> Result<Option<Range<usize>>> {
    let nth = at_least(1, nth, "the number of the match")?;
    let group = at_least(0, group, "the number of the group")?;
    let mut search = pattern.search(text, offset_of(text, start)?, group > 0);
    let whole = search.nth(nth - 1)?;
    if group == 0 || (group == 1 && pattern.groups == 0) {
        return Ok(whole);
    }
    Ok(whole.and_then(|_| search.group(group)))
}

/// The text of each group of the last match; or the `whole` match, if the pattern has no groups.
fn group_texts<'a>(pattern: &Pattern, search: &Search<'a>, whole: &'a str) -> Vec<Option<&'a str>> {
    match pattern.groups {
        0 => vec![Some(whole)],
        count => (1..=count)
            .map(|number| search.group_text(number))
            .collect(),
    }
}

/// For each row a list of its matches, each of which is an array of texts.
fn all_matches(call: &Call) -> Result<ArrayRef> {
    let texts = Reader::<Text>::try_new(call.args.first())?;
    let sources = Reader::<Text>::try_new(call.args.get(1))?;
    let flags = Reader::<Text>::try_new(call.args.get(2))?;
    let mut patterns = Patterns::default();
    let mut matches = ArrayOf::<Text>::builder(&Type::array(Type::Text), call.rows);
    let mut offsets = vec![0];
    let mut count = 0;
    for row in 0..call.rows {
        if let (Some(text), Some(source), Some(flags)) =
            (texts.get(row), sources.get(row), flags.get(row))
        {
            let pattern = patterns.get(source, flags)?;
            let mut search = pattern.search(text, 0, true);
            while let Some(span) = search.next()? {
                ArrayOf::<Text>::push(&mut matches, group_texts(pattern, &search, &text[span]))?;
                count += 1;
                if !pattern.is_global() {
                    break;
                }
            }
        }
        offsets.push(int4(count)?);
    }
    let element = call
        .result
        .element()
        .ok_or_else(|| Error::internal("matches are no array"))?;
    let offsets = OffsetBuffer::new(offsets.into());
    let matches = ArrayOf::<Text>::finish(matches)?;
    Ok(Arc::new(ListArray::try_new(
        element.element_field(),
        offsets,
        matches,
        None,
    )?))
}
