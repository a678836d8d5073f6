//! The part of `CREATE EXTERNAL TABLE` that formats need, and the statement that errors suggest.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use pramen_core::text::ExtensionType;

/// What a source's definition says that is the same for every format.
#[derive(Debug, Clone)]
pub(super) struct Declaration {
    /// The source's name.
    pub(super) table: String,
    /// The format's word after `STORED AS`.
    pub(super) stored_as: &'static str,
    /// The location as it was written.
    pub(super) location: String,
    /// The declared columns; empty if they are to be inferred.
    pub(super) columns: Fields,
    /// The option `missing_columns 'null'`: a column that a file lacks is NULL there, even in a
    /// format that would report it.
    pub(super) allows_missing_columns: bool,
    /// The name of the column that holds each row's file, if there is one.
    pub(super) file_column: Option<String>,
    /// The [folded](crate::value::name::folded) names of the columns of the table that the rows go
    /// to. They are known only while a statement infers the columns.
    pub(super) target_columns: HashSet<String>,
}

impl Declaration {
    /// The statement that would declare `fields` for this source, for the help of an error.
    pub(super) fn suggest(&self, fields: impl IntoIterator<Item = Field>) -> String {
        let columns: Vec<String> = fields
            .into_iter()
            .map(|field| format!("{} {}", identifier(field.name()), sql_type(&field)))
            .collect();
        format!(
            "CREATE EXTERNAL TABLE {} ({}) STORED AS {} LOCATION '{}'",
            self.table,
            columns.join(", "),
            self.stored_as,
            self.location
        )
    }
}

/// `name`, in quotes unless it is a plain word in lower case.
fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn sql_type(field: &Field) -> String {
    match field.data_type() {
        _ if ExtensionType::of(field) == Some(ExtensionType::Json) => "JSON".to_owned(),
        DataType::Boolean => "BOOLEAN".to_owned(),
        DataType::Date32 => "DATE".to_owned(),
        DataType::Time64(_) => "TIME".to_owned(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ".to_owned(),
        DataType::Timestamp(_, None) => "TIMESTAMP".to_owned(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::List(element) => format!("{}[]", sql_type(element)),
        other if other.is_integer() => "BIGINT".to_owned(),
        other if other.is_floating() => "DOUBLE".to_owned(),
        _ => "TEXT".to_owned(),
    }
}
