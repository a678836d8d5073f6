//! SQL's type names where DataFusion reads them: in a host's queries, and in the columns that a
//! source declares. `FLOAT` has 64 bits, and times count microseconds, so that the year 9999
//! exists.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    CharacterLength, DataType as Sql, ExactNumberInfo, TimezoneInfo,
};
use pramen_core::text::ExtensionType;

use super::types::Type;

/// In the metadata of a declared `char(n)`, its length.
const LENGTH_KEY: &str = "pramen.char_length";

/// The field that DataFusion has `planned` for a column that was declared as `written`, with what
/// DataFusion's types leave out.
pub(crate) fn declared_field(planned: &Field, written: &Sql) -> Field {
    let field_of = |ty: Type| {
        ty.field(planned.name())
            .with_nullable(planned.is_nullable())
    };
    match written {
        Sql::Numeric(ExactNumberInfo::None) | Sql::Decimal(ExactNumberInfo::None) => {
            field_of(Type::Numeric)
        }
        Sql::JSONB => field_of(Type::Jsonb),
        Sql::Varchar(_) => field_of(Type::Varchar),
        Sql::Char(length) => {
            let mut field = field_of(Type::Char);
            if let Some(CharacterLength::IntegerLength { length, .. }) = length {
                let metadata = field.metadata_mut();
                metadata.insert(LENGTH_KEY.to_owned(), length.to_string());
            }
            field
        }
        _ => planned.clone(),
    }
}

/// The `n` of a column that was declared as `char(n)`.
pub(super) fn declared_length(field: &Field) -> Option<i32> {
    field.metadata().get(LENGTH_KEY)?.parse().ok()
}

/// Plans the type names whose default in DataFusion differs from PostgreSQL's, or is missing.
#[derive(Debug)]
pub(super) struct PostgresTypes;

impl TypePlanner for PostgresTypes {
    fn plan_type_field(&self, sql_type: &Sql) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            Sql::Uuid => return Ok(Some(Arc::new(ExtensionType::Uuid.field("")))),
            Sql::JSON | Sql::JSONB => return Ok(Some(Arc::new(ExtensionType::Json.field("")))),
            Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..)) => {
                DataType::Float64
            }
            Sql::Bytea => DataType::BinaryView,
            Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            Sql::Timestamp(None, _) | Sql::Datetime(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
