//! The type that holds the values of two other types.
//!
//! A column's type may differ between the values of a text file, between files, and between the
//! batches of a spool. In all three, equal types stay as they are and `Null` gives way to the other
//! type. Where the answers differ, [`Rules`] chooses:
//!
//! | The two types | `Inferred` | `Files` | `Spool` |
//! |---|---|---|---|
//! | signed integers | `Int64` | `Int64` | the wider |
//! | other numbers | as for `Files` | `Int64`, a decimal or `Float64` | `NUMERIC`, as text |
//! | a date and a timestamp | the timestamp | the timestamp | conflict |
//! | timestamps in two zones | UTC | UTC | as DataFusion compares them |
//! | two lists | by element | by element | as DataFusion compares them, if [alike](are_alike) |
//! | two structs | by member | by member | as for lists |
//! | nested and not | JSON | JSON | conflict |
//! | JSON and a plain type | JSON | text | text, or conflict |

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use pramen_core::text::ExtensionType;

use super::name::merge_by_name;

/// The precision of the widest `Decimal128`.
const MAX_PRECISION: i16 = 38;

/// Where two types come from, which decides the cases in the [module's table](self).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    /// They were inferred from values in text. JSON stands for an object or an array there, so it
    /// counts as nested.
    Inferred,
    /// Files state them. Strings must already be `Utf8View`, and lists `List`.
    Files,
    /// Batches of a spool have them. The result is only for looking at the batches, which are
    /// delivered in their own types, so it keeps every digit rather than staying a number.
    Spool,
}

/// Two types that no type but text holds. For nested types, they are those of the element or the
/// member that disagrees.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Conflict {
    pub(crate) first: DataType,
    pub(crate) second: DataType,
}

/// A column that holds the values of both `a` and `b`, with the name of `a`.
pub(crate) fn common_field(a: &Field, b: &Field, rules: Rules) -> Result<Field, Conflict> {
    use DataType::*;
    let conflict = || Conflict {
        first: a.data_type().clone(),
        second: b.data_type().clone(),
    };
    let is_nested = |field: &Field| {
        field.data_type().is_nested()
            || (rules == Rules::Inferred && ExtensionType::of(field) == Some(ExtensionType::Json))
    };
    let data_type = match (a.data_type(), b.data_type()) {
        (one, other) if one == other && a.metadata() == b.metadata() => return Ok(a.clone()),
        (_, Null) => return Ok(a.clone()),
        (Null, _) => return Ok(b.clone().with_name(a.name())),

        (one, other) if rules == Rules::Spool => {
            let are_signed_integers = one.is_signed_integer() && other.is_signed_integer();
            if is_number(a) && is_number(b) && !are_signed_integers {
                return Ok(ExtensionType::Numeric.field(a.name()));
            }
            match comparison_coercion(one, other) {
                Some(wider) if are_alike(a, b) => wider,
                _ => return Err(conflict()),
            }
        }

        (List(one), List(other)) => List(Arc::new(common_field(one, other, rules)?)),
        (Struct(one), Struct(other)) => Struct(common_members(one, other, rules)?),
        _ if is_nested(a) || is_nested(b) => return Ok(ExtensionType::Json.field(a.name())),

        (Timestamp(one, zone), Timestamp(other, other_zone))
            if zone.is_some() == other_zone.is_some() =>
        {
            let zone = if zone == other_zone {
                zone.clone()
            } else {
                Some("UTC".into())
            };
            Timestamp(*one.max(other), zone)
        }
        (timestamp @ Timestamp(_, None), Date32) | (Date32, timestamp @ Timestamp(_, None)) => {
            timestamp.clone()
        }
        (one, other) if one.is_numeric() && other.is_numeric() => common_number(one, other),
        (Utf8View, _) | (_, Utf8View) => Utf8View,
        _ => return Err(conflict()),
    };
    Ok(Field::new(a.name(), data_type, true))
}

/// [`common_field`], or a column of text where the two types conflict.
pub(crate) fn common_field_or_text(a: &Field, b: &Field, rules: Rules) -> Field {
    common_field(a, b, rules).unwrap_or_else(|_| Field::new(a.name(), DataType::Utf8View, true))
}

/// The members of two structs, matched by name. Those that only `second` has come last.
fn common_members(first: &Fields, second: &Fields, rules: Rules) -> Result<Fields, Conflict> {
    let named = |fields: &Fields| -> Vec<(String, Field)> {
        fields
            .iter()
            .map(|field| (field.name().clone(), field.as_ref().clone()))
            .collect()
    };
    let mut members = named(first);
    merge_by_name(&mut members, named(second), |_, known, new| {
        *known = common_field(known, &new, rules)?;
        Ok(())
    })?;
    Ok(members.into_iter().map(|(_, field)| field).collect())
}

/// The type for two numeric types: an exact one if both are exact, and otherwise a double.
fn common_number(one: &DataType, other: &DataType) -> DataType {
    let (Some(a), Some(b)) = (DigitCount::of(one), DigitCount::of(other)) else {
        return DataType::Float64;
    };
    let whole = a.whole.max(b.whole);
    let scale = a.scale.max(b.scale);
    if one.is_integer() && other.is_integer() && whole <= 19 {
        DataType::Int64
    } else {
        DataType::Decimal128((whole + scale).min(MAX_PRECISION) as u8, scale as i8)
    }
}

/// The decimal digits that a type of exact numbers needs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DigitCount {
    /// Before the point.
    whole: i16,
    /// After the point.
    scale: i16,
}

impl DigitCount {
    /// `None` unless `data_type` is an integer, or a decimal of at most 128 bits.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let integer = |whole| Some(Self { whole, scale: 0 });
        match data_type {
            Int8 | UInt8 => integer(3),
            Int16 | UInt16 => integer(5),
            Int32 | UInt32 => integer(10),
            Int64 => integer(19),
            UInt64 => integer(20),
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale) => Some(Self {
                whole: i16::from(*precision) - i16::from(*scale),
                scale: i16::from(*scale),
            }),
            _ => None,
        }
    }

    /// Whether `other` has at least as many digits on each side of the point.
    pub(crate) fn fits_in(self, other: Self) -> bool {
        self.whole <= other.whole && self.scale <= other.scale
    }
}

fn is_number(field: &Field) -> bool {
    field.data_type().is_numeric() || ExtensionType::of(field) == Some(ExtensionType::Numeric)
}

/// Whether two columns hold the same kind of value, such as numbers or strings, in types that may
/// differ in width or layout. A column of `Null` is like any other.
pub(crate) fn are_alike(one: &Field, other: &Field) -> bool {
    match (one.data_type(), other.data_type()) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        _ if is_number(one) || is_number(other) => is_number(one) && is_number(other),
        (DataType::Timestamp(_, one), DataType::Timestamp(_, other)) => {
            one.is_some() == other.is_some()
        }
        (DataType::List(one), DataType::List(other)) => are_alike(one, other),
        (one, other) => {
            one.equals_datatype(other)
                || (one.is_string() && other.is_string())
                || (one.is_binary() && other.is_binary())
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::DataType::*;
    use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Second};

    use super::*;

    fn field(data_type: DataType) -> Field {
        Field::new("c", data_type, true)
    }

    fn list(element: DataType) -> DataType {
        DataType::new_list(element, true)
    }

    /// The common field of two types, which must not depend on their order.
    fn common(a: DataType, b: DataType, rules: Rules) -> Option<Field> {
        let a = field(a);
        let b = field(b);
        let found = common_field(&a, &b, rules).ok();
        assert_eq!(found, common_field(&b, &a, rules).ok());
        found
    }

    #[test]
    fn equal_types_stay_and_null_gives_way() {
        for rules in [Rules::Inferred, Rules::Files, Rules::Spool] {
            assert_eq!(common(UInt8, UInt8, rules), Some(field(UInt8)));
            assert_eq!(common(Null, Date32, rules), Some(field(Date32)));
        }
    }

    #[test]
    fn numbers_of_files_stay_exact_unless_one_is_a_float() {
        for (a, b, expected) in [
            (Int8, UInt32, Int64),
            (Int64, UInt64, Decimal128(20, 0)),
            (Int32, Decimal128(5, 2), Decimal128(12, 2)),
            (Decimal128(38, 0), Decimal128(5, 2), Decimal128(38, 2)),
            (Int64, Float32, Float64),
        ] {
            assert_eq!(common(a, b, Rules::Files), Some(field(expected)));
        }
    }

    #[test]
    fn numbers_of_a_spool_keep_every_digit() {
        assert_eq!(common(Int16, Int32, Rules::Spool), Some(field(Int32)));
        assert_eq!(
            common(Int64, Float64, Rules::Spool),
            Some(ExtensionType::Numeric.field("c"))
        );
    }

    #[test]
    fn a_timestamp_holds_a_date_except_in_a_spool() {
        let local = Timestamp(Microsecond, None);
        for rules in [Rules::Inferred, Rules::Files] {
            let found = common(Date32, local.clone(), rules);
            assert_eq!(found, Some(field(local.clone())));
        }
        assert_eq!(common(Date32, local, Rules::Spool), None);
    }

    #[test]
    fn two_zones_become_utc_but_a_zone_is_never_invented() {
        let zoned = |unit, zone: &str| Timestamp(unit, Some(zone.into()));
        let oslo = zoned(Second, "Europe/Oslo");
        assert_eq!(
            common(oslo.clone(), zoned(Microsecond, "+05:45"), Rules::Files),
            Some(field(zoned(Microsecond, "UTC")))
        );
        assert_eq!(common(oslo, Timestamp(Second, None), Rules::Files), None);
    }

    #[test]
    fn structs_are_merged_by_the_names_of_their_members() {
        let of = |members: &[(&str, DataType)]| {
            let members = members
                .iter()
                .map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
            field(Struct(members.collect()))
        };
        let first = of(&[("id", Int32)]);
        let second = of(&[("note", Utf8View), ("ID", Int64)]);
        assert_eq!(
            common_field(&first, &second, Rules::Files),
            Ok(of(&[("id", Int64), ("note", Utf8View)]))
        );
    }

    #[test]
    fn json_holds_a_plain_value_only_where_it_was_inferred() {
        let json = ExtensionType::Json.field("c");
        let with_number = |rules| common_field_or_text(&json, &field(Int64), rules);
        assert_eq!(with_number(Rules::Inferred), json);
        assert_eq!(with_number(Rules::Files), field(Utf8View));
        assert_eq!(with_number(Rules::Spool), field(Utf8View));
        assert_eq!(common(list(Int64), Int64, Rules::Files), Some(json));
    }

    #[test]
    fn a_conflict_names_the_innermost_types() {
        assert_eq!(
            common_field(&field(list(Boolean)), &field(list(Date32)), Rules::Files),
            Err(Conflict {
                first: Boolean,
                second: Date32
            })
        );
    }
}
