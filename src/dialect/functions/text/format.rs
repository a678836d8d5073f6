//! `format`, and the quoting of names and values for SQL.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::arrow::array::ArrayRef;
use pramen_core::error::shown;

use super::concat::{Printed, write_rows};
use super::transform::push_fill;
use super::units::{Units, count_of};
use crate::dialect::registry::kernel::{Reader, Text};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The keywords that PostgreSQL 15 does not take as a name in every place.
const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
     boolean both case cast char character check coalesce collate collation column concurrently \
     constraint create cross current_catalog current_date current_role current_schema \
     current_time current_timestamp current_user dec decimal default deferrable desc distinct do \
     else end except exists extract false fetch float for foreign freeze from full grant greatest \
     group grouping having ilike in initially inner inout int integer intersect interval into is \
     isnull join lateral leading least left like limit localtime localtimestamp national natural \
     nchar none normalize not notnull null nullif numeric offset on only or order out outer \
     overlaps overlay placing position precision primary real references returning right row \
     select session_user setof similar smallint some substring symmetric table tablesample then \
     time timestamp to trailing treat trim true union unique user using values varchar variadic \
     verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
     xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

static KEYWORD_SET: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());

pub(super) fn register(registry: &mut Registry) {
    let pattern = || Param::Is(Type::Text);
    registry
        .function(
            "format",
            "A text with `%s`, `%I` and `%L` replaced by values, names and literals.",
        )
        .add(Overload::kernel(
            [pattern()],
            Returns::Is(Type::Text),
            format,
        ))
        .add(Overload::kernel([pattern(), Param::Any], Returns::Is(Type::Text), format).variadic());
    registry
        .function("quote_ident", "A name, in double quotes if SQL needs them.")
        .add(scalar!(|name: Text| -> Text { quote_ident(name) }));
    registry
        .function("quote_literal", "A value as a quoted literal of SQL.")
        .add(scalar!(|text: Text| -> Text { quote_nullable(Some(text)) }))
        .add(Overload::rewrite([Param::Any], |resolver, mut args| {
            resolver.call(
                "quote_literal",
                [resolver.cast(args.remove(0), &Type::Text)?],
            )
        }));
    registry
        .function(
            "quote_nullable",
            "A value as a quoted literal of SQL, or the word NULL.",
        )
        .add(scalar!(|text: Option<Text>| -> Text {
            quote_nullable(text)
        }))
        .add(Overload::rewrite([Param::Any], |resolver, mut args| {
            resolver.call(
                "quote_nullable",
                [resolver.cast(args.remove(0), &Type::Text)?],
            )
        }));

    let no_params: [Param; 0] = [];
    registry
        .function("version", "Not supported: no server runs the query.")
        .add(Overload::refused(
            no_params,
            "ask a server with postgres_query('pg', 'SELECT version()'), or run `pramen --version`",
        ));
}

fn quote_ident(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !KEYWORD_SET.contains(name);
    if is_plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn quote_nullable(text: Option<&str>) -> String {
    let Some(text) = text else {
        return "NULL".to_owned();
    };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!(
        "{prefix}'{}'",
        text.replace('\\', r"\\").replace('\'', "''")
    )
}

fn format(call: &Call) -> Result<ArrayRef> {
    let printed = Printed::try_new(call)?;
    let columns = printed.readers()?;
    let patterns = Reader::<Text>::try_new(call.args.first())?;
    write_rows(call.rows, |row, text| {
        let Some(pattern) = patterns.get(row) else {
            return Ok(false);
        };
        let mut formatter = Formatter {
            pattern,
            rest: pattern,
            columns: &columns,
            row,
            last: 0,
        };
        formatter.write(text)?;
        Ok(true)
    })
}

/// Fills in the pattern of one row. A specifier is `%[position$][-][width]type`.
struct Formatter<'a> {
    pattern: &'a str,
    /// The part of the pattern that is still to be read.
    rest: &'a str,
    /// The pattern's column and then those of the values, so that the first value is at 1.
    columns: &'a [Reader<'a, Text>],
    row: usize,
    /// The position of the value that was used last.
    last: usize,
}

impl<'a> Formatter<'a> {
    fn write(&mut self, text: &mut String) -> Result<()> {
        while let Some((before, after)) = self.rest.split_once('%') {
            text.push_str(before);
            self.rest = after;
            if self.take('%') {
                text.push('%');
            } else {
                self.write_value(text)?;
            }
        }
        text.push_str(self.rest);
        Ok(())
    }

    fn write_value(&mut self, text: &mut String) -> Result<()> {
        let position = self.take_position();
        let mut is_left_aligned = false;
        while self.take('-') {
            is_left_aligned = true;
        }
        let width = self.take_width()?;
        let value = self.value(position)?;
        let quoted;
        let value = if self.take('s') {
            value.unwrap_or_default()
        } else if self.take('L') {
            quoted = quote_nullable(value);
            &quoted
        } else if self.take('I') {
            let help = "give %I a name, as with coalesce(x, 'name')";
            quoted = quote_ident(value.ok_or_else(|| self.error("has a NULL for a name", help))?);
            &quoted
        } else {
            let help = "write %s, %I or %L; %% for a percent sign; and to_char(x, ...) for digits";
            return Err(self.error("has an unknown specifier", help));
        };

        let spaces = count_of(width.unsigned_abs()).saturating_sub(value.unit_count());
        let (before, after) = if is_left_aligned || width < 0 {
            (0, spaces)
        } else {
            (spaces, 0)
        };
        push_fill(text, " ", before)?;
        text.push_str(value);
        push_fill(text, " ", after)
    }

    /// Reads `symbol`, if it is next.
    fn take(&mut self, symbol: char) -> bool {
        let rest = self.rest.strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// The digits that are next, and what follows them.
    fn split_digits(&self) -> (&'a str, &'a str) {
        self.rest
            .split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count())
    }

    /// Reads a position such as `2$`, if one is next.
    fn take_position(&mut self) -> Option<usize> {
        let (digits, rest) = self.split_digits();
        let position = digits.parse().ok()?;
        self.rest = rest.strip_prefix('$')?;
        Some(position)
    }

    /// Reads a width: digits, or a `*` that stands for a value. It is 0 if there is none.
    fn take_width(&mut self) -> Result<i32> {
        let width = if self.take('*') {
            let position = self.take_position();
            self.value(position)?
        } else {
            let digits;
            (digits, self.rest) = self.split_digits();
            Some(digits).filter(|digits| !digits.is_empty())
        };
        let width = width.map_or(Ok(0), |width| width.trim_ascii().parse());
        width.map_err(|_| self.error("has a width that is no integer", "write one such as %10s"))
    }

    /// The value at `position`, or else the one after that which was used last.
    fn value(&mut self, position: Option<usize>) -> Result<Option<&'a str>> {
        self.last = position.unwrap_or(self.last + 1);
        match self.columns.get(self.last) {
            Some(column) if self.last > 0 => Ok(column.get(self.row)),
            _ => Err(self.error(
                &format!("has no value number {}", self.last),
                "give a value for each specifier, and write %% for a percent sign",
            )),
        }
    }

    fn error(&self, problem: &str, help: &str) -> Error {
        Error::invalid(format!("the format {} {problem}", shown(self.pattern))).with_help(help)
    }
}
