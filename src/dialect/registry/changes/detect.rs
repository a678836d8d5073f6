//! Which casts and calls have changed.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::kinds::Change;
use super::mark::MarkFunc;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

impl Change {
    /// The change in a cast of `value` to `to`.
    pub(super) fn of_cast(value: &Typed, to: &Type) -> Option<Self> {
        let from = value.ty.normal();
        match to {
            Type::Text | Type::Varchar if from == Type::Char => Some(Self::Padding),
            _ if to.is_string() => Self::of_printing(value),
            _ if to.is_integer() && may_have_fraction(value) => Some(Self::Rounding),
            Type::Jsonb if from != Type::Jsonb => Some(Self::Json),
            Type::Timestamp if from.is_string() => Some(Self::Offset),
            Type::Timestamp if value.constant_text().is_some() => Some(Self::Offset),
            _ => None,
        }
    }

    /// The change in the text of `value`. Only types whose text is known to be the same have none.
    fn of_printing(value: &Typed) -> Option<Self> {
        match value.ty.normal() {
            // The first version's `date_part` gave integers.
            _ if is_call_of(&value.expr, &["date_part", "datepart"]) => None,
            _ if is_literal_fraction(value) => Some(Self::DecimalText),
            Type::Numeric => Some(Self::NumericText),
            ty if ty.is_integer() || ty.is_numeric() || ty.is_string() || ty.is_json() => None,
            Type::Unknown | Type::Bool | Type::Date | Type::Uuid => None,
            Type::Server(own) if own.name != "inet" => None,
            _ => Some(Self::Text),
        }
    }

    /// The change in a call of `name` with `args`, which gives a `result`.
    pub(super) fn of_call(name: &str, args: &[Typed], result: &Type) -> Option<Self> {
        use Type::{Date, Interval, Timestamp, Timestamptz};
        let types: Vec<&Type> = args.iter().map(|arg| &arg.ty).collect();
        match (name, &types[..]) {
            ("concat" | "concat_ws", _) if types.contains(&&Type::Bool) => Some(Self::BooleanText),
            ("concat" | "concat_ws", _) => args.iter().find_map(Self::of_printing),
            ("array_to_string", [Type::Array(element), ..]) => {
                Self::of_printing(&Typed::new(Expr::default(), Type::clone(element)))
                    .filter(|_| !element.is_numeric())
            }
            ("encode", _) if has_text(args, |format| format.eq_ignore_ascii_case("base64")) => {
                Some(Self::Base64)
            }
            (_, [_, ..]) if name.starts_with("regexp_") && has_text(&args[1..], has_old_syntax) => {
                Some(Self::Pattern)
            }
            ("array_subscript", _) if args.iter().any(is_negative) => Some(Self::FromTheEnd),
            ("<<" | "to_hex", [Type::WideInt4, ..]) => Some(Self::Shift),
            ("fit_length", _) => Some(Self::Length),
            ("pad_to_length", _) => Some(Self::DeclaredLength),
            ("/", _) if result.is_numeric() => Some(Self::Quotient),
            ("+" | "-" | "*" | "%", [_, _]) if was_float_arithmetic(args) => Some(Self::Fraction),
            ("+" | "-", [Date, Interval] | [Interval, Date]) => Some(Self::DateAndInterval),
            ("-", [Timestamp | Timestamptz, _] | [_, Timestamp | Timestamptz])
                if *result == Interval =>
            {
                Some(Self::TimeDifference)
            }
            ("^", _) => Some(Self::Power),
            ("timezone", [_, Timestamptz]) => Some(Self::TimeZone),
            ("timezone", _) if has_text(args, |zone| zone.starts_with(['+', '-'])) => {
                Some(Self::TimeZone)
            }
            ("extract" | "date_part" | "datepart", _) if asks_for_seconds(args) => {
                Some(Self::Seconds)
            }
            ("upper" | "lower" | "initcap", [Type::Text | Type::Varchar | Type::Unknown]) => {
                Some(Self::LetterCase)
            }
            ("round", [Type::Float8]) => Some(Self::Half),
            _ if result.is_numeric() && is_statistic(name) => Some(Self::Average),
            _ => None,
        }
    }

    /// Whether a call of `name` makes the old result of the new one.
    pub(super) fn is_undone_by(self, name: &str) -> bool {
        match self {
            Self::Padding => matches!(name, "btrim" | "rtrim"),
            Self::Json => matches!(name, "->" | "->>" | "#>" | "#>>"),
            Self::Base64 => name == "translate",
            Self::Quotient | Self::Seconds => matches!(name, "trunc" | "floor"),
            _ => false,
        }
    }
}

/// Whether one of `args` is a constant text that passes `test`.
fn has_text(args: &[Typed], test: impl Fn(&str) -> bool) -> bool {
    args.iter().filter_map(Typed::constant_text).any(test)
}

/// Whether a pattern or a replacement has a form that only the first version's engine knew.
fn has_old_syntax(text: &str) -> bool {
    let is_reference =
        |rest: &str| rest.starts_with(|next: char| next.is_ascii_digit() || next == '{');
    text.contains(r"\b") || text.contains(r"\0") || text.split('$').skip(1).any(is_reference)
}

fn is_negative(value: &Typed) -> bool {
    value.constant_integer().is_some_and(i64::is_negative)
}

fn is_statistic(name: &str) -> bool {
    name == "avg" || name.starts_with("stddev") || name.starts_with("var")
}

fn asks_for_seconds(args: &[Typed]) -> bool {
    let field = args.first().and_then(Typed::constant_text);
    field.is_none_or(|field| {
        let field = field.to_lowercase();
        field.starts_with("sec") || field.starts_with("millisec")
    })
}

/// Whether `value` is a constant such as `1.50`, which used to be a float.
fn is_literal_fraction(value: &Typed) -> bool {
    value.constant().is_some() && matches!(value.ty, Type::Decimal { scale: 1.., .. })
}

/// Whether `operands` are a literal fraction and an integer, or two such fractions.
fn was_float_arithmetic(operands: &[Typed]) -> bool {
    operands.iter().any(is_literal_fraction)
        && operands
            .iter()
            .all(|operand| is_literal_fraction(operand) || operand.ty.is_integer())
}

fn may_have_fraction(value: &Typed) -> bool {
    const WHOLE: [&str; 7] = [
        "trunc",
        "floor",
        "ceil",
        "ceiling",
        "round",
        "date_part",
        "datepart",
    ];
    match (value.ty.normal(), value.constant()) {
        (Type::Decimal { scale, .. }, _) => scale > 0,
        (_, Some(ScalarValue::Float64(Some(number)))) => number.fract() != 0.0,
        (ty, _) => (ty.is_float() || ty == Type::Numeric) && !is_call_of(&value.expr, &WHOLE),
    }
}

/// Whether `expr`, marked or not, is a call of one of `names`.
fn is_call_of(expr: &Expr, names: &[&str]) -> bool {
    match (expr, MarkFunc::of(expr)) {
        (_, Some((_, marked))) => is_call_of(marked, names),
        (Expr::ScalarFunction(call), None) => names.contains(&call.name()),
        _ => false,
    }
}
