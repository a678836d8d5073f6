//! The kinds of value that a column may hold, as a checkpoint remembers them. This type is a stored
//! format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use pramen_core::text::ExtensionType;
use serde::{Deserialize, Serialize};

/// A column's type, without the width and the unit in which files may differ to no effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColumnKind {
    Boolean,
    Integer,
    Real,
    Float,
    Decimal {
        scale: i8,
    },
    Date,
    Timestamp,
    Timestamptz,
    Text,
    Json,
    List(Box<ColumnKind>),
    /// With those of its members that have a kind, by name.
    Struct(BTreeMap<String, ColumnKind>),
}

/// By the folded name of each column.
pub(crate) type ColumnKinds = BTreeMap<String, ColumnKind>;

impl ColumnKind {
    /// The kind of `field`. `None` for a type that no other can take the place of, such as bytes.
    pub(crate) fn of(field: &Field) -> Option<Self> {
        Some(match (ExtensionType::of(field), field.data_type()) {
            (Some(ExtensionType::Json), _) => Self::Json,
            (Some(ExtensionType::Numeric), _) => Self::Decimal { scale: 0 },
            (Some(ExtensionType::Uuid), _) => return None,
            (_, DataType::Boolean) => Self::Boolean,
            (_, DataType::Decimal128(_, scale)) => Self::Decimal { scale: *scale },
            (_, DataType::Date32) => Self::Date,
            (_, DataType::Timestamp(_, None)) => Self::Timestamp,
            (_, DataType::Timestamp(_, Some(_))) => Self::Timestamptz,
            (_, DataType::List(element)) => Self::List(Box::new(Self::of(element)?)),
            (_, DataType::Struct(members)) => {
                let kind = |own: &FieldRef| Some((own.name().clone(), Self::of(own)?));
                Self::Struct(members.iter().filter_map(kind).collect())
            }
            (_, DataType::Float32) => Self::Real,
            (_, own) if own.is_integer() => Self::Integer,
            (_, own) if own.is_floating() => Self::Float,
            (_, own) if own.is_string() => Self::Text,
            _ => return None,
        })
    }

    /// A column of this kind called `name`.
    pub(super) fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Struct(members) => {
                DataType::Struct(members.iter().map(|(name, own)| own.field(name)).collect())
            }
            Self::Float => DataType::Float64,
            Self::Decimal { scale } => DataType::Decimal128(38, *scale),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Text => DataType::Utf8View,
            Self::Json => return ExtensionType::Json.field(name),
            Self::List(element) => {
                DataType::List(Arc::new(element.field(Field::LIST_FIELD_DEFAULT_NAME)))
            }
        };
        Field::new(name, data_type, true)
    }
}

/// As a declaration has it.
impl fmt::Display for ColumnKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Integer => "BIGINT",
            Self::Real => "REAL",
            Self::Struct(members) => {
                let members: Vec<_> = members
                    .iter()
                    .map(|(name, own)| format!("{name} {own}"))
                    .collect();
                return write!(out, "STRUCT<{}>", members.join(", "));
            }
            Self::Float => "DOUBLE",
            Self::Decimal { scale } => return write!(out, "DECIMAL(38, {scale})"),
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Timestamptz => "TIMESTAMPTZ",
            Self::Text => "TEXT",
            Self::Json => "JSON",
            Self::List(element) => return write!(out, "{element}[]"),
        })
    }
}
