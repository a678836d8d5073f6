//! A value as a file writes it, before it has a type.

/// One value of one column, borrowed from the text that it was read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Null,
    /// Bare text, such as a CSV field, which may stand for a value of any type.
    Field(&'a str),
    /// Text that is known to be a string, such as a JSON string without its quotes and escapes.
    String(&'a str),
    /// A JSON value as it is written. It is a string only in a column of JSON.
    Json(&'a str),
}

impl<'a> Value<'a> {
    /// Its text, or `None` for NULL.
    #[inline]
    pub(crate) fn text(self) -> Option<&'a str> {
        match self {
            Self::Null => None,
            Self::Field(text) | Self::String(text) | Self::Json(text) => Some(text),
        }
    }
}

/// Which variant of [`Value`] some text is. With zero left for NULL, it fits in two bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Field = 1,
    String,
    Json,
}

/// Whether `text` has a leading zero or plus, as a postcode or a telephone number may. Reading it
/// as a number would lose that.
#[inline]
pub(super) fn is_code(text: &str) -> bool {
    matches!(
        text.trim_ascii_start().as_bytes(),
        [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..]
    )
}

/// Whether `value` is a field such as `32E0134`: an exponent as programs do not print one, since it
/// has neither a point nor a sign.
pub(super) fn may_be_code(value: Value) -> bool {
    let Value::Field(text) = value else {
        return false;
    };
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|own| own.is_ascii_digit());
    let parts = text.trim_ascii().split_once(['e', 'E']);
    parts.is_some_and(|(digits, exponent)| is_digits(digits) && is_digits(exponent))
}

/// Reads `true` or `false`, in any letter case. These are the only spellings from which a boolean
/// is inferred, as `1` or `no` may well be something else.
pub(super) fn parse_true_or_false(text: &str) -> Option<bool> {
    let word = text.trim_ascii();
    if word.eq_ignore_ascii_case("true") {
        Some(true)
    } else if word.eq_ignore_ascii_case("false") {
        Some(false)
    } else {
        None
    }
}
