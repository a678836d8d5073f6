//! SQL's type names: `FLOAT` has 64 bits, and times count microseconds, so that the year 9999
//! exists.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};
use pramen_core::text::ExtensionType;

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
