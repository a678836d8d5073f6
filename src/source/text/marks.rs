//! Decimal commas and thousands separators.

use std::borrow::Cow;

use crate::value::Misfit;

/// What is known of how a file writes its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marks {
    /// The option `decimal` names the decimal mark.
    Stated(u8),
    /// Nothing suggests a decimal comma.
    Unknown,
    /// The file is laid out as where decimal commas are usual.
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
    let is_group = |(index, group): (usize, &str)| {
        group.bytes().all(|digit| digit.is_ascii_digit())
            && if index == 0 {
                (1..=3).contains(&group.len()) && !group.starts_with('0')
            } else {
                group.len() == 3
            }
    };
    whole.split(separator).enumerate().all(is_group)
}

/// The decimal mark that `text` must have if it is a number, if its own form shows that.
pub(super) fn evident(text: &str) -> Option<u8> {
    let digits = text.trim().trim_start_matches(['-', '+']);
    let (whole, fraction) = digits.rsplit_once(['.', ','])?;
    let is_digits =
        |text: &str| !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit());
    let mark = digits.as_bytes()[whole.len()];
    let is_whole = is_digits(whole) || (is_grouped(whole) && !whole.contains(char::from(mark)));
    (is_whole && is_digits(fraction) && !is_grouped(digits)).then_some(mark)
}

impl Marks {
    /// Whether a number with a point and no other mark can be taken as it stands.
    #[inline]
    pub(super) fn trusts_points(self) -> bool {
        matches!(self, Self::Unknown | Self::Stated(b'.'))
    }

    /// `text` with a decimal point and no separators. What is no number comes back as it is.
    pub(super) fn plain(self, text: &str) -> Result<Cow<'_, str>, Misfit> {
        let text = text.trim();
        let digits = text.trim_start_matches(['-', '+']);
        let mut marks = digits.bytes().filter(|byte| matches!(byte, b'.' | b','));
        let mark = match (self, marks.next(), marks.next()) {
            (Self::Stated(mark), ..) => mark,
            (_, Some(only), None) if is_grouped(digits) => match (self, only) {
                (Self::Comma, b',') | (Self::Unknown, b'.') => only,
                _ => {
                    return Err(
                        Misfit::new("could have a decimal mark or a thousands separator")
                            .with_help(
                                "name the decimal mark in the source's options: decimal '.' or \
                                 decimal ','",
                            ),
                    );
                }
            },
            (_, Some(separator), Some(_)) if is_grouped(digits) => b'.' + b',' - separator,
            _ => digits
                .bytes()
                .rfind(|byte| matches!(byte, b'.' | b','))
                .unwrap_or(b'.'),
        };
        let (whole, fraction) = digits
            .split_once(char::from(mark))
            .map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        if !is_grouped(whole) && whole.contains(['.', ',']) {
            return Err(Misfit::because(format!(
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
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        Ok(plain.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_mean_one_thing_is_read_without_the_option() {
        let plain = |marks: Marks, text| marks.plain(text).ok().map(Cow::into_owned);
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
                plain(Marks::MaybeComma, text).as_deref(),
                Some(expected),
                "{text}"
            );
        }
        assert_eq!(
            [
                plain(Marks::Unknown, "1,234"),
                plain(Marks::MaybeComma, "1.234"),
                plain(Marks::Comma, "1.234"),
                plain(Marks::Stated(b','), "2.5"),
                plain(Marks::Stated(b'.'), "2,75")
            ],
            [const { None }; 5]
        );
        assert_eq!(
            [
                plain(Marks::Comma, "1,234"),
                plain(Marks::Stated(b','), "1.234"),
                plain(Marks::Stated(b'.'), "1,234")
            ]
            .map(Option::unwrap),
            ["1.234", "1234", "1234"]
        );
    }
}
