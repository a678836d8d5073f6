//! The types of SQL values, and how each is held in Arrow.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion_functions_json::JSON_UNION_DATA_TYPE;
pub(crate) use pramen_core::text::ServerType;
use pramen_core::text::{DIMENSION, ExtensionType, SQL_TYPE_KEY, list_element, sql_type_name};

/// The most digits of a [`Type::Decimal`].
pub(crate) const MAX_DECIMAL_DIGITS: u8 = 38;

/// The most digits that a `numeric` has before its point.
pub(crate) const MAX_WHOLE_DIGITS: i64 = 131_072;

/// The most dimensions of a [`Type::Array`], as in PostgreSQL.
pub(crate) const MAX_DIMENSIONS: usize = 6;

/// The type of a value in a query. All but the last have a counterpart in PostgreSQL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    /// A quoted literal or a NULL, which takes its type from where it stands.
    Unknown,
    Bool,
    Int2,
    Int4,
    /// An `integer` that is held in 64 bits: a literal, or arithmetic with one. It chooses among
    /// overloads as an `integer` does, but `seconds * 1000` does not overflow. Kernels never see
    /// it: they get [`Self::stored`].
    WideInt4,
    Int8,
    Float4,
    Float8,
    /// A `numeric` whose values all have one scale, which is known before any is read.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A `numeric` whose values each have a scale of their own. It is held as its digits.
    Numeric,
    Text,
    Varchar,
    /// `char(n)`, whose trailing spaces do not count. It may be held with or without them.
    Char,
    Bytea,
    /// Held as text, in lower case with hyphens.
    Uuid,
    /// Held as the text that was given. JSON in a file has this type.
    Json,
    /// Held as any JSON text. It takes its one printed form when it is computed or printed.
    Jsonb,
    /// Days since 1970. The least and the greatest number are the infinities.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds since 1970. The least and the greatest number are the infinities.
    Timestamp,
    /// Held as a [`Self::Timestamp`] is, in UTC.
    Timestamptz,
    Interval,
    /// A type that only the server knows, held as its text.
    Server(Arc<ServerType>),
    /// An array of arrays is one array of several dimensions. A list of lists from a file is not:
    /// its elements are [`Self::Other`].
    Array(Box<Type>),
    /// A row value or a struct, with the name and the type of each field.
    Record(Vec<(String, Type)>),
    /// An Arrow column in any other form. Most such forms are another way to hold one of the types
    /// above, which [`Self::normal`] gives. A column keeps its form until it is computed with.
    Other(FieldRef),
}

/// The types that have no parameters, and that a column can have.
const PLAIN_TYPES: [Type; 19] = [
    Type::Bool,
    Type::Int2,
    Type::Int4,
    Type::Int8,
    Type::Float4,
    Type::Float8,
    Type::Numeric,
    Type::Text,
    Type::Varchar,
    Type::Char,
    Type::Bytea,
    Type::Uuid,
    Type::Json,
    Type::Jsonb,
    Type::Date,
    Type::Time,
    Type::Timestamp,
    Type::Timestamptz,
    Type::Interval,
];

impl Type {
    /// An array of `element`.
    pub(crate) fn array(element: Type) -> Self {
        Self::Array(Box::new(element))
    }

    /// The type of a column. It is [`Self::Other`] unless the column is held as kernels expect.
    pub(crate) fn of(field: &Field) -> Self {
        let normal = Self::normal_of(field);
        if normal.data_type() == *field.data_type() {
            normal
        } else {
            Self::other(field)
        }
    }

    /// `field` as a [`Self::Other`], whatever its form.
    pub(crate) fn other(field: &Field) -> Self {
        Self::Other(Arc::new(field.clone().with_name("").with_nullable(true)))
    }

    /// The type that values of this one are converted to before they are computed with.
    pub(crate) fn normal(&self) -> Self {
        match self {
            Self::Other(field) => Self::normal_of(field),
            other => other.clone(),
        }
    }

    fn normal_of(field: &Field) -> Self {
        use DataType::*;
        match field.data_type() {
            Null => Self::Unknown,
            Boolean => Self::Bool,
            Int8 | Int16 | UInt8 => Self::Int2,
            Int32 | UInt16 => Self::Int4,
            Int64 | UInt32 => Self::Int8,
            UInt64 => Self::decimal(20, 0),
            Float16 | Float32 => Self::Float4,
            Float64 => Self::Float8,
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale) => {
                let whole_digits = i64::from(*precision) - i64::from(*scale);
                let scale = i64::from(*scale).max(0);
                Self::decimal(whole_digits.max(0) + scale, scale)
            }
            Utf8 | LargeUtf8 | Utf8View => Self::of_text(field),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytea,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(_, Some(_)) => Self::Timestamptz,
            Duration(_) | Interval(_) => Self::Interval,
            Dictionary(_, values) => {
                Self::normal_of(&field.clone().with_data_type(values.as_ref().clone()))
            }
            RunEndEncoded(_, values) => Self::normal_of(values),
            List(element)
            | LargeList(element)
            | ListView(element)
            | LargeListView(element)
            | FixedSizeList(element, _) => Self::array(Self::of_element(element)),
            Struct(fields) => Self::Record(
                fields
                    .iter()
                    .map(|field| (field.name().clone(), Self::of(field)))
                    .collect(),
            ),
            Map(..) | Union(..) => Self::other(field),
        }
    }

    fn of_text(field: &Field) -> Self {
        match (ExtensionType::of(field), sql_type_name(field)) {
            (Some(ExtensionType::Json), Some("jsonb")) => Self::Jsonb,
            (Some(ExtensionType::Json), _) => Self::Json,
            (Some(ExtensionType::Uuid), _) => Self::Uuid,
            (Some(ExtensionType::Numeric), _) => Self::Numeric,
            (None, Some("bpchar")) => Self::Char,
            (None, Some("varchar")) => Self::Varchar,
            (None, _) => ServerType::of(field).map_or(Self::Text, |own| Self::Server(own.into())),
        }
    }

    fn of_element(field: &Field) -> Self {
        match Self::normal_of(field) {
            Self::Array(_) if field.name() != DIMENSION => Self::other(field),
            element => element,
        }
    }

    /// A `numeric` with this many digits in all and after the point: a [`Self::Decimal`] if one
    /// can hold it.
    pub(crate) fn decimal(precision: i64, scale: i64) -> Self {
        match (u8::try_from(precision.max(1)), u8::try_from(scale)) {
            (Ok(precision @ ..=MAX_DECIMAL_DIGITS), Ok(scale)) if scale <= precision => {
                Self::Decimal { precision, scale }
            }
            _ => Self::Numeric,
        }
    }

    /// The type as kernels and results have it.
    pub(crate) fn stored(&self) -> Self {
        match self {
            Self::WideInt4 => Self::Int8,
            Self::Array(element) => Self::array(element.stored()),
            Self::Record(fields) => Self::Record(
                fields
                    .iter()
                    .map(|(name, own)| (name.clone(), own.stored()))
                    .collect(),
            ),
            other => other.clone(),
        }
    }

    /// The Arrow type that holds its values.
    pub(crate) fn data_type(&self) -> DataType {
        match self {
            Self::Unknown => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::WideInt4 | Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Numeric
            | Self::Text
            | Self::Varchar
            | Self::Char
            | Self::Uuid
            | Self::Json
            | Self::Jsonb
            | Self::Server(_) => DataType::Utf8View,
            Self::Bytea => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(element) => DataType::List(element.element_field()),
            Self::Record(fields) => {
                DataType::Struct(fields.iter().map(|(name, own)| own.field(name)).collect())
            }
            Self::Other(field) => field.data_type().clone(),
        }
    }

    /// What a column needs in its metadata, so that [`Self::of`] knows its type again.
    pub(crate) fn metadata(&self) -> HashMap<String, String> {
        let (extension, name) = match self {
            Self::Other(field) => return field.metadata().clone(),
            Self::Server(own) => return HashMap::from([own.mark()]),
            Self::Numeric => (Some(ExtensionType::Numeric), None),
            Self::Uuid => (Some(ExtensionType::Uuid), None),
            Self::Json => (Some(ExtensionType::Json), None),
            Self::Jsonb => (Some(ExtensionType::Json), Some("jsonb")),
            Self::Varchar => (None, Some("varchar")),
            Self::Char => (None, Some("bpchar")),
            _ => (None, None),
        };
        let mut metadata = HashMap::new();
        if let Some(extension) = extension {
            metadata.clone_from(extension.field("").metadata());
        }
        if let Some(name) = name {
            metadata.insert(SQL_TYPE_KEY.to_owned(), name.to_owned());
        }
        metadata
    }

    /// A column of this type.
    pub(crate) fn field(&self, name: &str) -> Field {
        Field::new(name, self.data_type(), true).with_metadata(self.metadata())
    }

    /// The field of a list whose elements have this type.
    pub(crate) fn element_field(&self) -> FieldRef {
        Arc::new(match self {
            Self::Array(_) => self.field(DIMENSION),
            _ => list_element(self.field("")),
        })
    }

    /// Every type that has no parameters.
    pub(crate) fn plain() -> impl Iterator<Item = Type> {
        PLAIN_TYPES.into_iter()
    }

    /// For an array, the type of its elements.
    pub(crate) fn element(&self) -> Option<&Type> {
        match self {
            Self::Array(element) => Some(element),
            _ => None,
        }
    }

    /// How many dimensions it has: none, unless it is an array.
    pub(crate) fn dimensions(&self) -> usize {
        self.element().map_or(0, |inner| inner.dimensions() + 1)
    }

    /// The type of the elements in an array's last dimension. For any other type, it is itself.
    pub(crate) fn innermost(&self) -> &Type {
        self.element().map_or(self, Self::innermost)
    }

    /// An array of `element` that has this many `dimensions`.
    pub(crate) fn array_with(dimensions: usize, element: Type) -> Self {
        (0..dimensions).fold(element, |inner, _| Self::array(inner))
    }

    /// Whether `test` holds for the type, or for any that it is made of.
    pub(crate) fn contains(&self, test: fn(&Type) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) => element.contains(test),
                Self::Record(fields) => fields.iter().any(|(_, own)| own.contains(test)),
                _ => false,
            }
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::WideInt4 | Self::Int8)
    }

    /// Whether it is a `numeric`, in either form.
    pub(crate) fn is_numeric(&self) -> bool {
        matches!(self, Self::Decimal { .. } | Self::Numeric)
    }

    pub(crate) fn is_float(&self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub(crate) fn is_number(&self) -> bool {
        self.is_integer() || self.is_numeric() || self.is_float()
    }

    pub(crate) fn is_string(&self) -> bool {
        matches!(self, Self::Text | Self::Varchar | Self::Char)
    }

    /// Whether it is what `json_get` gives, which can be neither compared, printed nor stored.
    pub(crate) fn is_json_union(&self) -> bool {
        matches!(self, Self::Other(field) if *field.data_type() == *JSON_UNION_DATA_TYPE)
    }

    pub(crate) fn is_json(&self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }

    /// The precision and the scale of a decimal that holds all its values, if it is an integer or
    /// a decimal.
    pub(crate) fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::Int2 => Some((5, 0)),
            Self::Int4 => Some((10, 0)),
            Self::WideInt4 | Self::Int8 => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((*precision, *scale)),
            _ => None,
        }
    }
}

/// The type's name in PostgreSQL, as `pg_typeof` gives it.
impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Unknown => "unknown",
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 | Self::WideInt4 => "integer",
            Self::Int8 => "bigint",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Decimal { .. } | Self::Numeric => "numeric",
            Self::Text => "text",
            Self::Varchar => "character varying",
            Self::Char => "character",
            Self::Bytea => "bytea",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::Timestamptz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Server(own) => &own.name,
            Self::Array(element) if element.element().is_some() => return element.fmt(out),
            Self::Array(element) => return write!(out, "{element}[]"),
            Self::Record(_) => "record",
            Self::Other(field) => match field.data_type() {
                DataType::Map(..) => "map",
                DataType::Union(..) => "union",
                _ => return self.normal().fmt(out),
            },
        })
    }
}
