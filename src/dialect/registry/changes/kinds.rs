//! Each kind of change, and what users are told of it.

use crate::Error;

/// How to have `id_from` take today's result. The first version had no `format`, so no stored id
/// was made that way.
const NEW_SPELLING: &str = "format('%s', ...)";

/// One kind of computation whose result has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    Text,
    DecimalText,
    NumericText,
    BooleanText,
    Json,
    Base64,
    Pattern,
    FromTheEnd,
    Shift,
    FileZone,
    Padding,
    Length,
    DeclaredLength,
    Rounding,
    Fraction,
    Quotient,
    Average,
    Power,
    Seconds,
    DateAndInterval,
    TimeDifference,
    TimeZone,
    Offset,
    LetterCase,
    Half,
}

impl Change {
    /// What has changed, and how to write the old result.
    fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("the text of a value", "arrow_cast(x, 'Utf8')"),
            Self::DecimalText => ("the text of a fraction", "arrow_cast(x::float8, 'Utf8')"),
            Self::NumericText => (
                "the text of a numeric with no precision",
                "x::numeric(38, 10), or for a spool's column arrow_cast(x::float8, 'Utf8')",
            ),
            Self::Json => ("a cast to jsonb", "x::json"),
            Self::Base64 => (
                "the padding of base64",
                "translate(encode(x, 'base64'), E'=\\n', '')",
            ),
            Self::Pattern => (
                "the syntax of a regular expression",
                "\\y for \\b, and in a replacement \\1 for $1 and \\& for \\0",
            ),
            Self::FromTheEnd => ("a negative subscript", "array_element(x, -1)"),
            Self::Shift => ("the width of an integer literal", "x::bigint"),
            Self::FileZone => (
                "the time zone of a file's column",
                "arrow_cast(to_local_time(x), 'Timestamp(µs)')",
            ),
            Self::BooleanText => ("the text of a boolean in concat", "x::text"),
            Self::Padding => ("the padding of a char(n)", "arrow_cast(x, 'Utf8')"),
            Self::Length => ("a cast to text of a set length", "x::text"),
            Self::DeclaredLength => ("a declared char(n)", "TEXT in its declaration"),
            Self::Rounding => ("a cast of a fraction to an integer", "trunc(x)::bigint"),
            Self::Fraction => ("arithmetic with a literal fraction", "0.5::float8"),
            Self::Quotient => (
                "a division of decimals",
                "x::float8 / y; for a decimal column trunc(x / y, its scale + 4); for a sum of \
                 integers sum(x)::bigint / y",
            ),
            Self::Average => ("an average or a deviation", "x::float8 as its argument"),
            Self::Power => ("the operator ^", "x # y"),
            Self::Seconds => ("the seconds of a time", "trunc(extract(second FROM x))"),
            Self::DateAndInterval => ("a date with an interval", "(x + y)::date, in whole days"),
            Self::TimeDifference => (
                "a difference of timestamps",
                "arrow_cast(arrow_cast(x, 'Int64') - arrow_cast(y, 'Int64'), 'Duration(µs)')",
            ),
            Self::TimeZone => ("AT TIME ZONE", "the timestamp without it"),
            Self::Offset => (
                "a cast of text with an offset to timestamp",
                "x::timestamptz",
            ),
            Self::LetterCase => (
                "the case of a letter such as ß",
                "replace(x, 'ß', 'ss') as the argument",
            ),
            Self::Half => ("rounding a float that ends in .5", "round(x::numeric)"),
        }
    }

    /// Whether the result is the same for most values, so that each value is checked instead.
    pub(crate) fn is_rare(self) -> bool {
        matches!(self, Self::Offset | Self::LetterCase | Self::Half)
    }

    /// The refusal of an `id_from` whose argument depends on this.
    pub(crate) fn id_error(self) -> Error {
        let (what, old) = self.description();
        Error::invalid(format!(
            "an argument of id_from depends on {what}, which has changed since pramen's first \
             version, so stored ids would not match"
        ))
        .with_help(format!(
            "to keep the old ids, write {old}; for ids of the new value, put it in {NEW_SPELLING}"
        ))
    }

    /// The notice for a model call whose argument depends on this.
    pub(crate) fn model_notice(self) -> String {
        let (what, old) = self.description();
        format!(
            "a model's input depends on {what}, which has changed since pramen's first version, \
             so answers stored by that version may be bought again; to reuse them, write {old}, \
             or to keep the new value without this notice, put it in {NEW_SPELLING}"
        )
    }
}
