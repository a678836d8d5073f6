//! Reads the smallest parts of a pattern: characters, escapes and bracket expressions.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::options::Options;
use super::tree::{Assertion, Problem};
use crate::dialect::functions::text::case::{to_lower, to_upper};
use crate::dialect::functions::text::classes::{class_of, named_class};

/// No character after this one has another case.
const LAST_CASED: char = '\u{1e943}';

const BAD_ESCAPE: Problem = Problem::Invalid("has a backslash that starts no known escape");
const BAD_RANGE: Problem = Problem::Invalid("has a - in brackets that makes no range");
const UNCLOSED_BRACKET: Problem = Problem::Invalid("has a [ without a ]");

type Result<T> = std::result::Result<T, Problem>;

/// The part of a pattern that is still to be read.
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub(super) fn next(&mut self) -> Option<char> {
        let mut letters = self.rest.chars();
        let next = letters.next();
        self.rest = letters.as_str();
        next
    }

    /// Reads `text`, if it is next.
    pub(super) fn take(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// Skips up to and including `end`, or else everything.
    pub(super) fn skip_past(&mut self, end: char) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    /// Reads a number of at most `max_digits` digits, if one is next.
    pub(super) fn number(&mut self, radix: u32, max_digits: usize) -> Option<u32> {
        let digits = self.rest.chars().take(max_digits);
        let count = digits.take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        // PostgreSQL lets a long number wrap around. Here it is past every character and group.
        (count > 0).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    /// Reads a name in brackets, up to and including `end`.
    fn name(&mut self, end: &str) -> Result<&'a str> {
        let (name, rest) = self.rest.split_once(end).ok_or(UNCLOSED_BRACKET)?;
        self.rest = rest;
        Ok(name)
    }
}

/// What a backslash and the characters after it stand for.
pub(super) enum Escape {
    Character(char),
    Class(ClassUnicode),
    Assertion(Assertion),
    BackReference(usize),
}

/// The characters that `letter` matches outside of brackets.
pub(super) fn literal(letter: char, options: Options) -> ClassUnicode {
    if options.ignores_case {
        class_of([to_lower(letter), to_upper(letter)])
    } else {
        class_of([letter])
    }
}

/// The characters that `.` matches.
pub(super) fn any_character(options: Options) -> ClassUnicode {
    all_but(ClassUnicode::empty(), options)
}

fn all_but(mut class: ClassUnicode, options: Options) -> ClassUnicode {
    if options.stops_at_newline {
        class.union(&class_of(['\n']));
    }
    class.negate();
    class
}

/// Reads what follows a backslash, when `groups` groups have been opened.
pub(super) fn read_escape(cursor: &mut Cursor, groups: usize) -> Result<Escape> {
    if cursor
        .rest
        .starts_with(|first: char| first.is_ascii_digit())
    {
        return read_numbered_escape(cursor, groups);
    }
    let letter = cursor.next().ok_or(BAD_ESCAPE)?;
    let class = |name| {
        let mut class = named_class(name).ok_or(BAD_ESCAPE)?;
        if letter.is_ascii_uppercase() {
            class.negate();
        }
        Ok(Escape::Class(class))
    };
    let assertion = |assertion| Ok(Escape::Assertion(assertion));
    let code = match letter {
        'd' | 'D' => return class("digit"),
        's' | 'S' => return class("space"),
        'w' | 'W' => return class("word"),
        'A' => return assertion(Assertion::TextStart),
        'Z' => return assertion(Assertion::TextEnd),
        'm' => return assertion(Assertion::WordStart),
        'M' => return assertion(Assertion::WordEnd),
        'y' => return assertion(Assertion::WordBoundary),
        'Y' => return assertion(Assertion::NoWordBoundary),
        'a' => Some(0x07),
        'b' => Some(0x08),
        't' => Some(0x09),
        'n' => Some(0x0a),
        'v' => Some(0x0b),
        'f' => Some(0x0c),
        'r' => Some(0x0d),
        'e' => Some(0x1b),
        'B' => Some('\\'.into()),
        'c' => cursor.next().map(|control| u32::from(control) & 0x1f),
        'x' => cursor.number(16, 255),
        'u' | 'U' => {
            let digits = if letter == 'u' { 4 } else { 8 };
            let length = cursor.rest.len();
            cursor
                .number(16, digits)
                .filter(|_| length - cursor.rest.len() == digits)
        }
        _ if letter.is_ascii_alphabetic() => None,
        _ => Some(letter.into()),
    };
    character(code)
}

/// One digit other than 0, or the number of a group, is a back reference. Other digits are octal.
fn read_numbered_escape(cursor: &mut Cursor, groups: usize) -> Result<Escape> {
    let start = cursor.rest;
    if !start.starts_with('0')
        && let Some(number) = cursor.number(10, 255)
        && (number < 10 || number as usize <= groups)
    {
        return Ok(Escape::BackReference(number as usize));
    }
    cursor.rest = start;
    let max_digits = if start.starts_with(['0', '1', '2', '3']) {
        3
    } else {
        2
    };
    character(cursor.number(8, max_digits))
}

fn character(code: Option<u32>) -> Result<Escape> {
    char::from_u32(code.ok_or(BAD_ESCAPE)?)
        .map(Escape::Character)
        .ok_or(Problem::Unsupported {
            why: "has an escape for a code that is no character",
            help: r"write a character past \uFFFF as \U and eight digits",
        })
}

/// Reads what follows a `[`, when `groups` groups have been opened.
pub(super) fn read_bracket(
    cursor: &mut Cursor,
    options: Options,
    groups: usize,
) -> Result<ClassUnicode> {
    let is_negated = cursor.take("^");
    let mut ranges = Vec::new();
    let mut is_first = true;
    while is_first || !cursor.take("]") {
        if !is_first && starts_range(cursor) {
            return Err(BAD_RANGE);
        }
        is_first = false;
        let first = match read_member(cursor, options, groups)? {
            Escape::Character(first) => first,
            Escape::Class(class) => {
                ranges.extend(class.iter());
                continue;
            }
            _ => return Err(BAD_ESCAPE),
        };
        let mut last = first;
        if starts_range(cursor) {
            cursor.next();
            last = match read_member(cursor, options, groups)? {
                Escape::Character(last) if first <= last => last,
                _ => return Err(BAD_RANGE),
            };
        }
        ranges.push(ClassUnicodeRange::new(first, last));
        if options.ignores_case {
            let cased = first..=last.min(LAST_CASED);
            let cases = cased.flat_map(|letter| [to_lower(letter), to_upper(letter)]);
            ranges.extend(class_of(cases.filter(|own| !(first..=last).contains(own))).iter());
        }
    }
    let class = ClassUnicode::new(ranges);
    Ok(if is_negated {
        all_but(class, options)
    } else {
        class
    })
}

fn starts_range(cursor: &Cursor) -> bool {
    cursor.rest.starts_with('-') && !cursor.rest.starts_with("-]")
}

/// Reads a character or a class inside brackets.
fn read_member(cursor: &mut Cursor, options: Options, groups: usize) -> Result<Escape> {
    match cursor.next().ok_or(UNCLOSED_BRACKET)? {
        '\\' => read_escape(cursor, groups),
        '[' if cursor.take(":") => {
            let class = match cursor.name(":]")? {
                "lower" | "upper" if options.ignores_case => named_class("alpha"),
                name => named_class(name),
            };
            class
                .map(Escape::Class)
                .ok_or(Problem::Invalid("names an unknown class"))
        }
        '[' if cursor.take(".") => only_character(cursor.name(".]")?).map(Escape::Character),
        '[' if cursor.take("=") => Ok(Escape::Class(literal(
            only_character(cursor.name("=]")?)?,
            options,
        ))),
        letter => Ok(Escape::Character(letter)),
    }
}

fn only_character(name: &str) -> Result<char> {
    name.parse().map_err(|_| Problem::Unsupported {
        why: "has a character by its name, which is not supported",
        help: "write the character itself",
    })
}
