//! Cutting the text of a date, a time or an interval into tokens.

use crate::dialect::functions::time::calendar::{Clock, MICROS_PER_SECOND};

/// No date or interval has more.
const MAX_TOKENS: usize = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `20300304` or `1.5`.
    Number,
    /// `10:30:00.5`.
    Clock,
    /// Parts that are joined by punctuation: `2030-03-04`, `4-mar-30` or `europe/prague`.
    Joined,
    /// `+02:00` or `-1.5`, without its sign.
    Signed {
        is_negative: bool,
    },
    Word,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
}

/// The tokens of `text`, which is in lower case. A word for which `stands_alone` is true ends at a
/// digit, as in `t103000`; any other goes on, as in `est5edt`.
pub(super) fn split(text: &str, stands_alone: fn(&str) -> bool) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let (kind, after) = match first {
            '0'..='9' => after_number(rest),
            '.' => (Kind::Number, skip_digits(&rest[1..], "")),
            'a'..='z' => after_word(rest, stands_alone),
            '+' | '-' => {
                rest = rest[1..].trim_ascii_start();
                if !rest.starts_with(|c: char| c.is_ascii_digit()) {
                    return None;
                }
                (
                    Kind::Signed {
                        is_negative: first == '-',
                    },
                    skip_digits(rest, ":.-"),
                )
            }
            _ if first.is_ascii_whitespace() || first.is_ascii_punctuation() => {
                rest = &rest[1..];
                continue;
            }
            _ => return None,
        };
        if tokens.len() == MAX_TOKENS {
            return None;
        }
        tokens.push(Token {
            kind,
            text: &rest[..rest.len() - after.len()],
        });
        rest = after;
    }
    Some(tokens)
}

/// `text` after any digits, and any characters of `others`, at its start.
fn skip_digits<'a>(text: &'a str, others: &str) -> &'a str {
    text.trim_start_matches(|c: char| c.is_ascii_digit() || others.contains(c))
}

fn skip_alphanumerics<'a>(text: &'a str, others: &str) -> &'a str {
    text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || others.contains(c))
}

/// The kind of the token that starts `text` with a digit, and what follows that token.
fn after_number(text: &str) -> (Kind, &str) {
    let rest = skip_digits(text, "");
    let (joint, second) = match rest.split_at_checked(1) {
        Some((":", _)) => return (Kind::Clock, skip_digits(rest, ":.")),
        Some((joint @ ("-" | "/" | "."), second)) => (joint, second),
        _ => return (Kind::Number, rest),
    };
    let rest = skip_digits(second, "");
    if rest.len() == second.len() {
        (Kind::Joined, skip_alphanumerics(second, joint))
    } else if rest.starts_with(joint) {
        (Kind::Joined, skip_digits(rest, joint))
    } else if joint == "." {
        (Kind::Number, rest)
    } else {
        (Kind::Joined, rest)
    }
}

/// The kind of the token that starts `text` with a letter, and what follows that token.
fn after_word(text: &str, stands_alone: fn(&str) -> bool) -> (Kind, &str) {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let goes_on = match rest.chars().next() {
        Some('-' | '/' | '.') => true,
        Some('+' | '0'..='9') => !stands_alone(&text[..text.len() - rest.len()]),
        _ => false,
    };
    if goes_on {
        (Kind::Joined, skip_alphanumerics(rest, "+-/_.:"))
    } else {
        (Kind::Word, rest)
    }
}

/// The number that `digits` are, if they are nothing else.
pub(super) fn integer(digits: &str) -> Option<i64> {
    digits
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| digits.parse().ok())?
}

/// Cuts `12.5` into `12` and the fraction, if it has one.
pub(super) fn split_fraction(text: &str) -> Option<(&str, Option<f64>)> {
    let Some(point) = text.find('.') else {
        return Some((text, None));
    };
    let fraction = match &text[point..] {
        "." => 0.0,
        fraction if skip_digits(&fraction[1..], "").is_empty() => fraction.parse().ok()?,
        _ => return None,
    };
    Some((&text[..point], Some(fraction)))
}

/// A fraction of a second in microseconds.
pub(super) fn fraction_micros(fraction: Option<f64>) -> i64 {
    (fraction.unwrap_or(0.0) * MICROS_PER_SECOND as f64).round_ties_even() as i64
}

/// Reads a [`Kind::Clock`]. Two parts are hours and minutes, unless they have a fraction or
/// `starts_with_minutes`.
pub(super) fn clock(text: &str, starts_with_minutes: bool) -> Option<Clock> {
    let (whole, fraction) = split_fraction(text)?;
    let mut parts = whole.split(':').map(|part| {
        if part.is_empty() {
            Some(0)
        } else {
            integer(part)
        }
    });
    let first = parts.next()??;
    let second = parts.next()??;
    let [hour, minute, second] = match parts.next() {
        Some(third) => [first, second, third?],
        None if fraction.is_some() || starts_with_minutes => [0, first, second],
        None => [first, second, 0],
    };
    let micro = fraction_micros(fraction);
    parts.next().is_none().then_some(Clock {
        hour,
        minute,
        second,
        micro,
    })
}
