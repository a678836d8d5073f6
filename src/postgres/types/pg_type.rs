//! PostgreSQL's types as pramen sees them, and their counterparts in Arrow.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use pramen_core::text::{DIMENSION, ExtensionType, SQL_TYPE_KEY, ServerType, sql_type_name};
use serde::{Deserialize, Serialize};

/// A type, by its binary form. A domain is its base type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PgType {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// With its precision and scale, if it has them.
    Numeric(Option<(u16, i16)>),
    /// With the most characters that it holds.
    Text(Option<usize>),
    Bytea,
    Date,
    Time,
    Timestamp {
        has_zone: bool,
    },
    Interval,
    Uuid,
    /// `jsonb` if it is binary, and else `json`.
    Json {
        is_binary: bool,
    },
    /// With its labels.
    Enum(BTreeSet<String>),
    /// With the OID of its elements' type.
    Array(u32, Box<PgType>),
    /// pgvector's, with its dimensions.
    Vector(Option<usize>),
    /// Travels as text, which the server parses and prints.
    Other,
}

/// The OID of the type `text`.
pub(crate) const TEXT_OID: u32 = 25;
const JSON_OID: u32 = 114;
const JSONB_OID: u32 = 3802;

/// A row of `pg_type`.
#[derive(Debug, Deserialize)]
pub(crate) struct CatalogType {
    /// The name of the function that reads its binary form: the surest sign of what that form is. A
    /// type that borrows the C code of `text` gets `textrecv`.
    receive: String,
    /// For a domain, the OID of its base type.
    base: u32,
    /// For a domain, the modifier of its base type.
    base_modifier: i32,
    /// For an array, the OID of its elements' type.
    element: u32,
    /// For an enum, its values in their order.
    labels: Option<Vec<String>>,
    /// Its name in SQL.
    name: String,
}

/// If the type `oid` is a domain, the name of the type that is beneath it and any further domains.
/// `types` is as for [`PgType::resolve`].
pub(crate) fn base_of_domain(oid: u32, types: &HashMap<u32, CatalogType>) -> Option<String> {
    let base = types.get(&oid)?.base;
    let name = &types.get(&base)?.name;
    // Without a length, `character` stands for `character(1)`.
    let unbounded = if name == "character" { "bpchar" } else { name };
    Some(base_of_domain(base, types).unwrap_or_else(|| unbounded.to_owned()))
}

/// The metadata that tells a query which type a column has, where its Arrow type is that of
/// several. For an array it is that of the elements. `types` is as for [`PgType::resolve`].
pub(crate) fn type_marks(oid: u32, types: &HashMap<u32, CatalogType>) -> BTreeMap<String, String> {
    let Some(row) = types.get(&oid) else {
        return BTreeMap::new();
    };
    let known = |name: &str| BTreeMap::from([(SQL_TYPE_KEY.to_owned(), name.to_owned())]);
    let of_server = || {
        let own = ServerType {
            name: row.name.clone(),
            labels: row.labels.clone(),
        };
        BTreeMap::from([own.mark()])
    };
    match row.receive.as_str() {
        "domain_recv" => type_marks(row.base, types),
        "array_recv" => type_marks(row.element, types),
        "bpcharrecv" => known("bpchar"),
        "varcharrecv" => known("varchar"),
        "jsonb_recv" => known("jsonb"),
        "citextrecv" => of_server(),
        "textrecv" if row.name.rsplit('.').next() == Some("citext") => of_server(),
        // The catalog's own kinds of text.
        "namerecv" | "charrecv" => BTreeMap::new(),
        _ => match PgType::resolve(oid, -1, types) {
            PgType::Other | PgType::Enum(_) => of_server(),
            _ => BTreeMap::new(),
        },
    }
}

impl PgType {
    /// The binary form of the type `oid` with `modifier`. `types` must have that type, and those
    /// that it is built on.
    pub(crate) fn resolve(oid: u32, modifier: i32, types: &HashMap<u32, CatalogType>) -> Self {
        let Some(row) = types.get(&oid) else {
            return Self::Other;
        };
        let limit = usize::try_from(modifier).ok();
        match row.receive.as_str() {
            "domain_recv" => Self::resolve(row.base, row.base_modifier, types),
            "array_recv" => Self::Array(
                row.element,
                Box::new(Self::resolve(row.element, modifier, types)),
            ),
            "boolrecv" => Self::Bool,
            "int2recv" => Self::Int2,
            "int4recv" => Self::Int4,
            "int8recv" => Self::Int8,
            "float4recv" => Self::Float4,
            "float8recv" => Self::Float8,
            "numeric_recv" => Self::Numeric(numeric_bounds(modifier)),
            "textrecv" | "citextrecv" => Self::Text(None),
            "varcharrecv" | "bpcharrecv" => {
                Self::Text(limit.and_then(|limit| limit.checked_sub(4)))
            }
            "bytearecv" => Self::Bytea,
            "date_recv" => Self::Date,
            "time_recv" => Self::Time,
            "timestamp_recv" => Self::Timestamp { has_zone: false },
            "timestamptz_recv" => Self::Timestamp { has_zone: true },
            "interval_recv" => Self::Interval,
            "uuid_recv" => Self::Uuid,
            "json_recv" => Self::Json { is_binary: false },
            "jsonb_recv" => Self::Json { is_binary: true },
            "enum_recv" => Self::Enum(row.labels.iter().flatten().cloned().collect()),
            "vector_recv" => Self::Vector(limit),
            _ => Self::Other,
        }
    }

    /// The same type without a length, precision or dimensions to cut or round to.
    pub(crate) fn unbounded(&self) -> Self {
        match self {
            Self::Numeric(_) => Self::Numeric(None),
            Self::Text(_) => Self::Text(None),
            Self::Vector(_) => Self::Vector(None),
            Self::Array(oid, element) => Self::Array(*oid, Box::new(element.unbounded())),
            other => other.clone(),
        }
    }

    /// The Arrow column that holds every value of this type exactly.
    pub(crate) fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Numeric(Some((precision @ 1..=38, scale)))
                if (0..=*precision as i16).contains(scale) =>
            {
                DataType::Decimal128(*precision as u8, *scale as i8)
            }
            Self::Numeric(_) => return ExtensionType::Numeric.field(name),
            Self::Uuid => return ExtensionType::Uuid.field(name),
            Self::Json { .. } => return ExtensionType::Json.field(name),
            Self::Text(_) | Self::Enum(_) | Self::Other => DataType::Utf8View,
            Self::Bytea => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { has_zone } => {
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
            }
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(_, element) if matches!(**element, Self::Array(..)) => DataType::Utf8View,
            Self::Array(_, element) => {
                DataType::List(Arc::new(pramen_core::text::list_element(element.field(""))))
            }
            Self::Vector(_) => DataType::new_list(DataType::Float32, true),
        };
        Field::new(name, data_type, true)
    }

    /// The type that a new table gives to `field`, and its name in SQL.
    pub(crate) fn for_field(field: &Field) -> (Self, String) {
        let (pg_type, name, _) = Self::with_name_and_oid(field);
        (pg_type, name)
    }

    /// [`Self::for_field`], except that `json` and arrays of JSON are not made `jsonb`.
    pub(crate) fn for_exact_field(field: &Field) -> (Self, String) {
        let mut innermost = field;
        let mut dimensions = 0;
        while let DataType::List(element) = innermost.data_type()
            && (dimensions == 0 || innermost.name() == DIMENSION)
        {
            innermost = element;
            dimensions += 1;
        }
        if ExtensionType::of(innermost) != Some(ExtensionType::Json) {
            return Self::for_field(field);
        }
        let is_binary = sql_type_name(innermost) == Some("jsonb");
        let (name, oid) = match is_binary {
            true => ("jsonb", JSONB_OID),
            false => ("json", JSON_OID),
        };
        let json = Self::Json { is_binary };
        match dimensions {
            0 => (json, name.to_owned()),
            _ => (Self::Array(oid, Box::new(json)), format!("{name}[]")),
        }
    }

    /// [`Self::for_field`] with the type's OID, which an array of it needs. An array's own is given
    /// as 0.
    fn with_name_and_oid(field: &Field) -> (Self, String, u32) {
        use DataType::*;
        let (pg_type, name, oid) = match (field.data_type(), ExtensionType::of(field)) {
            (_, Some(ExtensionType::Uuid)) => (Self::Uuid, "uuid", 2950),
            (_, Some(ExtensionType::Numeric)) => (Self::Numeric(None), "numeric", 1700),
            (_, Some(ExtensionType::Json)) | (Struct(_) | Map(..) | Union(..), _) => {
                (Self::Json { is_binary: true }, "jsonb", JSONB_OID)
            }
            (Boolean, _) => (Self::Bool, "boolean", 16),
            (Int8 | Int16 | UInt8, _) => (Self::Int2, "smallint", 21),
            (Int32 | UInt16, _) => (Self::Int4, "integer", 23),
            (Int64 | UInt32, _) => (Self::Int8, "bigint", 20),
            (UInt64, _) => (Self::Numeric(Some((20, 0))), "numeric(20,0)", 1700),
            (Float16 | Float32, _) => (Self::Float4, "real", 700),
            (Float64, _) => (Self::Float8, "double precision", 701),
            (
                Decimal32(precision, scale)
                | Decimal64(precision, scale)
                | Decimal128(precision, scale)
                | Decimal256(precision, scale),
                _,
            ) => {
                // Before version 15 the server takes no negative scale.
                let precision = u16::from(*precision) + u16::from((*scale).min(0).unsigned_abs());
                let scale = i16::from(*scale).max(0);
                return (
                    Self::Numeric(Some((precision, scale))),
                    format!("numeric({precision},{scale})"),
                    1700,
                );
            }
            (Utf8 | LargeUtf8 | Utf8View, _) if is_padded(field) => {
                (Self::Text(None), "bpchar", 1042)
            }
            (Null | Utf8 | LargeUtf8 | Utf8View, _) => (Self::Text(None), "text", TEXT_OID),
            (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => {
                (Self::Bytea, "bytea", 17)
            }
            (Date32 | Date64, _) => (Self::Date, "date", 1082),
            (Time32(_) | Time64(_), _) => (Self::Time, "time", 1083),
            (Timestamp(_, None), _) => (Self::Timestamp { has_zone: false }, "timestamp", 1114),
            (Timestamp(_, Some(_)), _) => (Self::Timestamp { has_zone: true }, "timestamptz", 1184),
            (Duration(_) | Interval(_), _) => (Self::Interval, "interval", 1186),
            (Dictionary(_, values), _) => {
                return Self::with_name_and_oid(&field.clone().with_data_type((**values).clone()));
            }
            (RunEndEncoded(_, values), _) => return Self::with_name_and_oid(values),
            // Lists of lists may be ragged, which an array may not.
            (
                List(element)
                | LargeList(element)
                | ListView(element)
                | LargeListView(element)
                | FixedSizeList(element, _),
                _,
            ) => match Self::with_name_and_oid(element) {
                array @ (Self::Array(..), ..) if element.name() == DIMENSION => return array,
                (Self::Array(..) | Self::Json { .. }, ..) => {
                    (Self::Json { is_binary: true }, "jsonb", JSONB_OID)
                }
                (element, name, oid) => {
                    return (Self::Array(oid, Box::new(element)), format!("{name}[]"), 0);
                }
            },
        };
        (pg_type, name.to_owned(), oid)
    }
}

/// Whether `field` is a `char(n)`, whose trailing spaces do not count.
fn is_padded(field: &Field) -> bool {
    field
        .metadata()
        .get(SQL_TYPE_KEY)
        .is_some_and(|name| name == "bpchar")
}

/// The precision and scale that are packed in the `modifier` of a `numeric`, if it has one.
fn numeric_bounds(modifier: i32) -> Option<(u16, i16)> {
    if modifier < 4 {
        return None;
    }
    let packed = modifier - 4;
    // The scale is the low eleven bits, with a sign.
    let scale = ((packed & 0x7ff) ^ 1024) - 1024;
    Some(((packed >> 16) as u16, scale as i16))
}

/// Days and microseconds from 1970, where Arrow counts from, to 2000, where PostgreSQL does.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * crate::value::time::MICROS_PER_DAY;

/// The type of the column that `CREATE TABLE AS` makes for `field`.
pub(crate) fn type_for_field(field: &Field) -> String {
    PgType::for_field(field).1
}
