//! Each kind of change, and what users are told of it.

/// One kind of computation whose result differs from the first version's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    /// Nothing is known of the computation, so its result may be any other.
    Unknown,
    WholeNumber,
    Unsigned,
    Fraction,
    Epoch,
    Scale,
    NumericColumn,
    TimeType,
    Zone,
    Text,
    BooleanText,
    Jsonb,
    JsonLookup,
    Base64,
    Pattern,
    FromTheEnd,
    Shift,
    Padding,
    Length,
    DeclaredLength,
    Rounding,
    NumericCast,
    Real,
    /// The first version cut it off after this many decimals.
    Quotient(u8),
    /// A quotient whose divisor is so small that those decimals never hid a remainder.
    SmallQuotient(u8),
    /// The first version cut it off after this many decimals.
    Average(u8),
    Power,
    Seconds,
    Nanoseconds,
    DateAndInterval,
    TimeDifference,
    TimeZone,
    Offset,
    Bytes,
    TryCast,
    LetterCase,
    Half,
    OuterJoinKey,
}

/// How a number loses its last decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Cut {
    /// To the nearest number with this many.
    Round(i64),
    /// Toward zero, keeping this many.
    Truncate(i64),
    Floor,
}

impl Change {
    /// The changes that leave a whole number as it was, in another type.
    pub(super) const WHOLE: &[Self] = &[Self::WholeNumber, Self::Unsigned];

    /// The changes that leave a value as it was, in another type, scale or zone. They alter no id,
    /// but they may alter what is computed from the value.
    pub(super) const SAME_VALUE: &[Self] = &[
        Self::WholeNumber,
        Self::Unsigned,
        Self::Fraction,
        Self::Epoch,
        Self::Scale,
        Self::NumericColumn,
        Self::TimeType,
        Self::Zone,
    ];

    /// Whether the old number and the new are equal after `cut`.
    pub(super) fn is_hidden_by(self, cut: Cut) -> bool {
        let decimals = match self {
            Self::Quotient(own) | Self::SmallQuotient(own) | Self::Average(own) => own.into(),
            Self::Seconds => 0,
            // It was rounded, and not cut off.
            Self::NumericCast => return matches!(cut, Cut::Round(..10)),
            _ => return false,
        };
        match cut {
            Cut::Round(kept) => kept < decimals,
            Cut::Truncate(kept) => kept <= decimals,
            Cut::Floor => matches!(self, Self::Seconds | Self::SmallQuotient(_)),
        }
    }

    /// What has changed, and how to write the old result; `None` if that is not known.
    pub(super) fn description(self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::Unknown => return None,
            Self::WholeNumber => ("the type of a whole number", "trunc(x)::bigint"),
            Self::Unsigned => ("the type of a row's number", "arrow_cast(x, 'UInt64')"),
            Self::Fraction => ("the type of a literal fraction", "0.5::float8"),
            Self::Epoch => ("the type of an epoch", "extract(epoch FROM x)::float8"),
            Self::Scale => (
                "the number of decimals in a numeric",
                "x::numeric(38, s), where s is the most decimals that any of its values has, \
                 or 10 for a cast to numeric",
            ),
            Self::NumericColumn => (
                "the type of a numeric column with no precision",
                "x::numeric(38, 10), or for a spool's column x::float8",
            ),
            Self::TimeType => (
                "the type of a computed timestamp",
                "arrow_cast(x, 'Timestamp(ns)')",
            ),
            Self::Zone => (
                "the time zone in which a timestamp is shown",
                "x AT TIME ZONE 'its own zone'",
            ),
            Self::Text => ("the text of a value", "arrow_cast(x, 'Utf8')"),
            Self::BooleanText => ("the text of a boolean in concat", "x::text"),
            Self::Jsonb => ("a cast to jsonb", "x::json"),
            Self::JsonLookup => (
                "the value that -> or ->> finds for a repeated key, or in jsonb",
                "json_get_json(x, key) or json_as_text(x, key), with no cast to jsonb",
            ),
            Self::Base64 => (
                "the padding of base64",
                "translate(encode(x, 'base64'), E'=\\n', '')",
            ),
            Self::Pattern => (
                "the meaning of a regular expression",
                "\\y for \\b, [^\\n] for a dot, alternatives that do not overlap, and in a \
                 replacement \\1 for $1 and \\& for \\0",
            ),
            Self::FromTheEnd => (
                "a subscript that may be negative",
                "array_element(x, -1), or array_slice",
            ),
            Self::Shift => ("the width of an integer literal", "x::bigint"),
            Self::Padding => ("the padding of a char(n)", "arrow_cast(x, 'Utf8')"),
            Self::Length => ("a cast to text of a set length", "x::text"),
            Self::DeclaredLength => ("a declared char(n)", "TEXT in its declaration"),
            Self::Rounding => ("a cast of a fraction to an integer", "trunc(x)::bigint"),
            Self::NumericCast => ("a cast to numeric with no precision", "x::numeric(38, 10)"),
            Self::Real => (
                "the precision of arithmetic on a real",
                "2::real for an integer, and x::float8 as the argument of sum",
            ),
            Self::Quotient(_) | Self::SmallQuotient(_) => (
                "a division of decimals",
                "x::float8 / y; for a decimal column trunc(x / y, its scale + 4); for a sum of \
                 integers sum(x)::bigint / y",
            ),
            Self::Average(_) => (
                "an average or a deviation",
                "x::float8 as its argument; for a decimal column trunc(avg(x), its scale + 4)",
            ),
            Self::Power => ("the operator ^", "x # y"),
            Self::Seconds => ("the seconds of a time", "trunc(extract(second FROM x))"),
            Self::Nanoseconds => (
                "the nanoseconds of a time",
                "the column as it is, or arrow_cast(x, 'Int64') to compute with it",
            ),
            Self::DateAndInterval => ("a date with an interval", "(x + y)::date, in whole days"),
            Self::TimeDifference => (
                "a difference of timestamps",
                "arrow_cast(arrow_cast(x, 'Int64') - arrow_cast(y, 'Int64'), 'Duration(µs)')",
            ),
            Self::TimeZone => ("AT TIME ZONE", "the timestamp without it"),
            Self::Offset => (
                "the reading of a timestamp's offset or of its nanoseconds",
                "arrow_cast(x, 'Timestamp(µs)')",
            ),
            Self::Bytes => ("a cast of text to bytea", "convert_to(x, 'UTF8')"),
            Self::TryCast => (
                "the values that try_cast takes",
                "arrow_try_cast(x, 'Int64'), with the Arrow name of the type",
            ),
            Self::LetterCase => (
                "the case of a letter such as ß",
                "replace(x, 'ß', 'ss') as the argument",
            ),
            Self::Half => ("rounding a float that ends in .5", "round(x::numeric)"),
            Self::OuterJoinKey => (
                "the key of a FULL or RIGHT JOIN with USING",
                "left_table.key",
            ),
        })
    }
}
