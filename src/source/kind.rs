//! The kinds of value that a column may hold, as a checkpoint remembers them. This type is a stored
//! format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use pramen_core::text::ExtensionType;
use serde::{Deserialize, Serialize};

/// A column's type, without the width and the unit in which files may differ to no effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColumnKind {
    Boolean,
    Integer,
    Float,
    Decimal { scale: i8 },
    Date,
    Timestamp,
    Timestamptz,
    Text,
    Json,
    List(Box<ColumnKind>),
}

/// By the folded name of each column.
pub(crate) type ColumnKinds = BTreeMap<String, ColumnKind>;

impl ColumnKind {
    /// The kind of `field`. `None` for a type that is never inferred from text.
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

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, Self::Integer | Self::Float | Self::Decimal { .. })
    }
}

/// As a declaration has it.
impl fmt::Display for ColumnKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Integer => "BIGINT",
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
