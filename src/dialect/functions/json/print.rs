//! JSON as the text that PostgreSQL prints.

use std::borrow::Cow;

use pramen_core::error::shown;

use super::printed::{is_printed, needs_escape};
use super::scan::{Kind, as_text};
use super::tree::Value;
use crate::dialect::types::MAX_WHOLE_DIGITS;
use crate::value::number::Digits;
use crate::{Error, Result};

/// The longest text of one value. A short one can grow a lot: `1e100000` has all its zeros printed.
const MAX_PRINTED_BYTES: usize = 1 << 28;

/// The most digits that a `numeric` has after its point.
const MAX_SCALE: i64 = 16_383;

/// How a value is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// Without spaces, and with numbers as they were written.
    Compact,
    /// As `jsonb` is printed.
    Jsonb,
    /// As `jsonb`, with a line for each element and member.
    Indented,
}

impl Value<'_> {
    /// Its text as `jsonb`.
    pub(super) fn to_jsonb(&self) -> Result<String> {
        self.to_text(Layout::Jsonb)
    }

    pub(super) fn to_text(&self, layout: Layout) -> Result<String> {
        let mut printer = Printer {
            out: String::with_capacity(128),
            layout,
            depth: 0,
        };
        printer.value(self)?;
        Ok(printer.out)
    }
}

/// `json` as `jsonb` prints it.
pub(super) fn as_jsonb(json: &str) -> Result<Cow<'_, str>> {
    if is_printed(json) {
        return Ok(Cow::Borrowed(json));
    }
    Value::parse(json)?.to_jsonb().map(Cow::Owned)
}

/// One value of a `jsonb` as SQL text. There must be no space around it.
pub(super) fn jsonb_as_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    match Kind::of(json) {
        Kind::Number | Kind::Array | Kind::Object => as_jsonb(json).map(Some),
        _ => as_text(json),
    }
}

struct Printer {
    out: String,
    layout: Layout,
    /// How many arrays and objects are open.
    depth: usize,
}

impl Printer {
    fn value(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::Null => self.out.push_str("null"),
            Value::Bool(true) => self.out.push_str("true"),
            Value::Bool(false) => self.out.push_str("false"),
            Value::Number(number) if self.layout == Layout::Compact => self.out.push_str(number),
            Value::Number(number) => write_number(number, &mut self.out)?,
            Value::String(string) => write_string(string, &mut self.out),
            Value::Array(elements) => {
                self.open('[');
                for (index, element) in elements.iter().enumerate() {
                    self.start_item(index);
                    self.value(element)?;
                }
                self.close(']');
            }
            Value::Object(members) => {
                self.open('{');
                for (index, (key, value)) in members.iter().enumerate() {
                    self.start_item(index);
                    write_string(key, &mut self.out);
                    self.out.push(':');
                    if self.layout != Layout::Compact {
                        self.out.push(' ');
                    }
                    self.value(value)?;
                }
                self.close('}');
            }
        }
        if self.out.len() > MAX_PRINTED_BYTES {
            let megabytes = MAX_PRINTED_BYTES >> 20;
            return Err(Error::invalid(format!(
                "a JSON value is longer than {megabytes} MiB"
            )));
        }
        Ok(())
    }

    fn open(&mut self, bracket: char) {
        self.out.push(bracket);
        self.depth += 1;
    }

    fn close(&mut self, bracket: char) {
        self.depth -= 1;
        self.break_line();
        self.out.push(bracket);
    }

    fn start_item(&mut self, index: usize) {
        if index > 0 {
            self.out.push(',');
            if self.layout == Layout::Jsonb {
                self.out.push(' ');
            }
        }
        self.break_line();
    }

    fn break_line(&mut self) {
        if self.layout == Layout::Indented {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n("    ", self.depth));
        }
    }
}

/// Appends `text` as a JSON string.
pub(super) fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut rest = text;
    while let Some(index) = rest.bytes().position(needs_escape) {
        out.push_str(&rest[..index]);
        match rest.as_bytes()[index] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => out.push_str(&format!("\\u{control:04x}")),
        }
        rest = &rest[index + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// The digits of a JSON number, which must fit a `numeric`.
pub(super) fn digits_of(number: &str) -> Result<Digits<'_>> {
    let fits = |digits: &Digits| {
        digits.scale() <= MAX_SCALE
            && digits
                .span()
                .is_none_or(|(first, _)| first < MAX_WHOLE_DIGITS)
    };
    Digits::parse(number).ok().filter(fits).ok_or_else(|| {
        Error::invalid(format!(
            "{} is out of range for a number in jsonb",
            shown(number)
        ))
    })
}

/// Appends a JSON number as a `numeric` is printed: with its scale, and without an exponent.
fn write_number(number: &str, out: &mut String) -> Result<()> {
    if is_printed(number) {
        out.push_str(number);
        return Ok(());
    }
    let digits = digits_of(number)?;
    let span = digits.span();
    if digits.negative && span.is_some() {
        out.push('-');
    }
    let first = span.map_or(0, |(first, _)| first.max(0));
    for power in (-digits.scale()..=first).rev() {
        if power == -1 {
            out.push('.');
        }
        out.push(char::from(b'0' + digits.digit(power)));
    }
    Ok(())
}
