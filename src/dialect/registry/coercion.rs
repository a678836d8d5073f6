//! Which casts may be left unwritten, and which type holds several others.

use crate::dialect::types::Type;

/// How freely a value is cast without the query saying so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Freedom {
    /// As in PostgreSQL.
    Implicit,
    /// Also in the ways that a file's guessed types need: its integers are all `bigint`, and its
    /// dates or JSON may be text. This is tried only for a call that PostgreSQL would refuse.
    Lenient,
}

/// PostgreSQL's groups of types. Values of one group can be compared and mixed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Unknown,
    Bool,
    Number,
    String,
    DateTime,
    Interval,
    Array,
    Record,
    Other,
}

pub(super) fn category(ty: &Type) -> Category {
    match ty {
        Type::Unknown => Category::Unknown,
        Type::Bool => Category::Bool,
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => Category::DateTime,
        Type::Interval => Category::Interval,
        Type::Array(_) => Category::Array,
        Type::Record(_) => Category::Record,
        ty if ty.is_number() => Category::Number,
        ty if ty.is_string() => Category::String,
        _ => Category::Other,
    }
}

/// Whether `ty` is the one of its category that a value is cast to when there is a choice.
pub(super) fn is_preferred(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Bool | Type::Float8 | Type::Text | Type::Timestamptz | Type::Interval
    )
}

/// Whether the two are one type in PostgreSQL, however they are held.
pub(super) fn is_same(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Int4 | Type::WideInt4, Type::Int4 | Type::WideInt4) => true,
        (Type::Array(a), Type::Array(b)) => is_same(a, b),
        _ => a == b || (a.is_numeric() && b.is_numeric()),
    }
}

/// A number can be cast implicitly to any type of a higher rank.
fn number_rank(ty: &Type) -> Option<u8> {
    Some(match ty {
        Type::Int2 => 0,
        Type::Int4 | Type::WideInt4 => 1,
        Type::Int8 => 2,
        Type::Decimal { .. } | Type::Numeric => 3,
        Type::Float4 => 4,
        Type::Float8 => 5,
        _ => return None,
    })
}

/// Whether a value of type `from` may stand where one of `to` is wanted.
pub(super) fn can_coerce(from: &Type, to: &Type, freedom: Freedom) -> bool {
    use Type::*;
    let is_implicit = match (from, to) {
        (Unknown, _) => true,
        (Date, Timestamp | Timestamptz) | (Timestamp, Timestamptz) | (Time, Interval) => true,
        (Array(from), Array(to)) => can_coerce(from, to, freedom),
        (Server(own), Text) => own.ignores_case(),
        _ if from.is_number() && to.is_number() => number_rank(from) <= number_rank(to),
        _ => from == to || (from.is_string() && to.is_string()),
    };
    let is_lenient = match (from, to) {
        (Json, Jsonb) | (Jsonb, Json) => true,
        (Text | Varchar, Json | Jsonb | Uuid | Bytea | Date | Timestamp | Timestamptz) => true,
        (Uuid | Json | Jsonb | Date, Text) => true,
        (Server(own), Text) => own.labels.is_some(),
        (from, Text) => from.is_integer() || from.is_numeric(),
        (from, Numeric) => from.is_float(),
        // A decimal may be an unsigned integer, or a sum of integers.
        (from, to) => matches!(from.digits(), Some((_, 0))) && to.is_integer(),
    };
    is_implicit || (is_lenient && freedom == Freedom::Lenient)
}

/// The function that a call of `name` on a `citext` stands for. `None` if that is one of its own,
/// which we do not have. For any other function it is text.
pub(super) fn ignoring_case(name: &str) -> Option<&str> {
    match name {
        "~~" => Some("~~*"),
        "!~~" => Some("!~~*"),
        "~" => Some("~*"),
        "!~" => Some("!~*"),
        "regexp_match"
        | "regexp_matches"
        | "regexp_replace"
        | "regexp_split_to_array"
        | "regexp_split_to_table"
        | "replace"
        | "split_part"
        | "strpos"
        | "translate" => None,
        other => Some(other),
    }
}

/// The type that holds values of both `a` and `b`, as `UNION` and `CASE` choose it.
///
/// Decimals of different scales get the larger, unless `keeps_scales`.
pub(super) fn common_type(a: &Type, b: &Type, keeps_scales: bool) -> Option<Type> {
    use Type::*;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Unknown, other) | (other, Unknown) => Some(other.clone()),
        (Other(_), _) | (_, Other(_)) => common_normal_type(a, b, keeps_scales),
        (Array(a), Array(b)) => common_type(a, b, keeps_scales).map(Type::array),
        (Record(a), Record(b)) if a.len() == b.len() => {
            let fields = a
                .iter()
                .zip(b)
                .map(|((name, a), (_, b))| Some((name.clone(), common_type(a, b, keeps_scales)?)));
            fields.collect::<Option<_>>().map(Record)
        }
        (Json, Jsonb) | (Jsonb, Json) => Some(Jsonb),
        (Int4, WideInt4) | (WideInt4, Int4) => Some(WideInt4),
        (Server(_), _) | (_, Server(_)) => None,
        _ if category(a) != category(b) => None,
        _ => {
            let widens = can_coerce(a, b, Freedom::Implicit);
            let narrows = can_coerce(b, a, Freedom::Implicit);
            let chosen = match (widens, narrows) {
                (true, false) => b,
                (false, false) => return None,
                _ => a,
            };
            if chosen.is_numeric() {
                return Some(common_numeric(a, b, keeps_scales));
            }
            Some(chosen.clone())
        }
    }
}

/// [`common_type`] for types of which one is not in its normal form.
fn common_normal_type(a: &Type, b: &Type, keeps_scales: bool) -> Option<Type> {
    let normal_a = a.normal();
    let normal_b = b.normal();
    if normal_a == *a && normal_b == *b {
        return None;
    }
    // A list of lists must not become an array of two dimensions.
    match common_type(&normal_a, &normal_b, keeps_scales)? {
        list @ Type::Array(_) => Some(Type::other(&list.field(""))),
        common => Some(common),
    }
}

fn common_numeric(a: &Type, b: &Type, keeps_scales: bool) -> Type {
    let (Some((precision_a, scale_a)), Some((precision_b, scale_b))) = (a.digits(), b.digits())
    else {
        return Type::Numeric;
    };
    if keeps_scales && scale_a != scale_b {
        return Type::Numeric;
    }
    let scale = scale_a.max(scale_b);
    let whole_digits = (precision_a - scale_a).max(precision_b - scale_b);
    Type::decimal((whole_digits + scale).into(), scale.into())
}

/// Whether a cast from `from` to `to` gives a number more zeros at its end than it had.
pub(super) fn adds_zeros(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Array(from), Type::Array(to)) => adds_zeros(from, to),
        (Type::Record(from), Type::Record(to)) => from
            .iter()
            .zip(to)
            .any(|((_, from), (_, to))| adds_zeros(from, to)),
        (from, Type::Decimal { scale, .. }) => from.digits().is_some_and(|(_, own)| own < *scale),
        _ => false,
    }
}
