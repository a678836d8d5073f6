//! Decimal commas and thousands separators. A number that could be read in two ways, such as
//! `1,234`, is an error unless the option `decimal` or the rest of the file settles it.

use std::borrow::Cow;

use crate::value::ValueError;

/// What is known of a file's decimal mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DecimalMark {
    /// The option `decimal` names the decimal mark.
    Stated(u8),
    /// Nothing suggests a decimal comma.
    Unknown,
    /// A decimal comma is plausible but not shown, as in a file with `;` between its fields.
    MaybeComma,
    /// Some of its numbers can only have a decimal comma, and none a decimal point.
    Comma,
}

/// Whether `whole` is digits in thousands, with one kind of separator.
fn is_grouped(whole: &str) -> bool {
    let Some(separator) = whole
        .chars()
        .find(|c| !c.is_ascii_digit())
        .filter(|c| ".,' \u{a0}\u{202f}’".contains(*c))
    else {
        return false;
    };
    let is_digits = |group: &str| group.bytes().all(|digit| digit.is_ascii_digit());
    let mut groups = whole.split(separator);
    let first = groups.next().unwrap_or_default();
    is_digits(first)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| is_digits(group) && group.len() == 3)
}

/// The decimal mark of `text`, if it is a number whose own form shows that: `,` for `2,75`, but
/// `None` for `1,234`.
pub(crate) fn evident_mark(text: &str) -> Option<u8> {
    let digits = text.trim().trim_start_matches(['-', '+']);
    let (whole, fraction) = digits.rsplit_once(['.', ','])?;
    let is_digits =
        |text: &str| !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit());
    let mark = digits.as_bytes()[whole.len()];
    let is_whole = is_digits(whole) || (is_grouped(whole) && !whole.contains(char::from(mark)));
    (is_whole && is_digits(fraction) && !is_grouped(digits)).then_some(mark)
}

impl DecimalMark {
    /// Whether a number with a point and no other mark can be taken as it stands.
    #[inline]
    pub(super) fn trusts_points(self) -> bool {
        matches!(self, Self::Unknown | Self::Stated(b'.'))
    }

    /// `text` with a decimal point and no separators. Text that is not a number may come back as it
    /// is, for the parser to refuse.
    pub(super) fn normalize(self, text: &str) -> Result<Cow<'_, str>, ValueError> {
        let text = text.trim();
        let digits = text.trim_start_matches(['-', '+']);
        let mut marks = digits.bytes().filter(|byte| matches!(byte, b'.' | b','));
        let mark = match (self, marks.next(), marks.next()) {
            (Self::Stated(mark), ..) => mark,
            (_, Some(only), None) if is_grouped(digits) => match (self, only) {
                (Self::Comma, b',') | (Self::Unknown, b'.') => only,
                _ => {
                    let help =
                        "name the decimal mark in the source's options: decimal '.' or decimal ','";
                    let misfit =
                        ValueError::new("could have a decimal mark or a thousands separator");
                    return Err(misfit.with_help(help));
                }
            },
            // A mark that occurs twice separates thousands, so the decimal mark is the other one.
            (_, Some(b'.'), Some(_)) if is_grouped(digits) => b',',
            (_, Some(_), Some(_)) if is_grouped(digits) => b'.',
            _ => digits
                .bytes()
                .rfind(|byte| matches!(byte, b'.' | b','))
                .unwrap_or(b'.'),
        };
        let (whole, fraction) = digits
            .split_once(char::from(mark))
            .map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        if !is_grouped(whole) && whole.contains(['.', ',']) {
            return Err(ValueError::because(format!(
                "is not a number with the decimal mark '{}'",
                char::from(mark)
            )));
        }
        if !is_grouped(whole) && (mark == b'.' || fraction.is_none()) {
            return Ok(text.into());
        }
        let mut plain = text[..text.len() - digits.len()].to_owned();
        plain.extend(
            whole
                .chars()
                .filter(|c| c.is_ascii_digit() || !is_grouped(whole)),
        );
        if let Some(fraction) = fraction {
            plain.push('.');
            plain.push_str(fraction);
        }
        Ok(plain.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_mean_one_thing_is_read_without_the_option() {
        let plain = |mark: DecimalMark, text| mark.normalize(text).ok().map(Cow::into_owned);
        for (text, expected) in [
            ("2,75", "2.75"),
            ("-1.234,5", "-1234.5"),
            ("1,234.5", "1234.5"),
            ("1,234,567", "1234567"),
            ("1.234.567", "1234567"),
            ("0,125", "0.125"),
            ("1 234,5", "1234.5"),
            ("2.5", "2.5"),
        ] {
            assert_eq!(
                plain(DecimalMark::MaybeComma, text).as_deref(),
                Some(expected),
                "{text}"
            );
        }
        assert_eq!(
            [
                plain(DecimalMark::Unknown, "1,234"),
                plain(DecimalMark::MaybeComma, "1.234"),
                plain(DecimalMark::Comma, "1.234"),
                plain(DecimalMark::Stated(b','), "2.5"),
                plain(DecimalMark::Stated(b'.'), "2,75")
            ],
            [const { None }; 5]
        );
        assert_eq!(
            [
                plain(DecimalMark::Comma, "1,234"),
                plain(DecimalMark::Stated(b','), "1.234"),
                plain(DecimalMark::Stated(b'.'), "1,234")
            ]
            .map(Option::unwrap),
            ["1.234", "1234", "1234"]
        );
    }
}
