//! Fingerprints, by which a rollback notices that rows have changed since their run: of a whole
//! table that the run replaced or created, and of the rows that it appended. They are stored, so
//! the way they are computed must never change.

use super::rows::{row_hash, with_fixed_settings};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Connection;
use crate::postgres::store::Columns;
use crate::sql::quote::{Ident, list};

/// The count of the rows of `table` and the sum of their hashes, which do not depend on their
/// order. It needs the fixed settings.
pub(super) async fn table_fingerprint(
    connection: &Connection,
    table: &Table,
    columns: &Columns,
) -> Result<String> {
    let hash = row_hash("t", columns.iter().map(|(name, _)| name));
    let query = format!(
        "SELECT concat(count(*), ':', sum({hash})) FROM {} t",
        table.name
    );
    Ok(connection.value(&query, &[]).await?.unwrap_or_default())
}

/// What to hash for the value `value` of `sql_type`. Text would do for any type, but is slow. Some
/// types' own hashes are too coarse: that of a `numeric` ignores its sign, and a float's 0 has the
/// hash of NULL.
///
/// This goes by the type's name, because the name is all that a stored step keeps of a type.
fn hashed_form(value: &str, sql_type: &str) -> String {
    let is_numeric_with_scale = sql_type.starts_with("numeric(") && sql_type.ends_with(')');
    let to_bytes = match sql_type {
        "smallint" | "integer" | "boolean" | "date" | "uuid" | "bytea" => return value.to_owned(),
        "bigint" => "int8send",
        "real" => "float4send",
        "double precision" => "float8send",
        "timestamp without time zone" => "timestamp_send",
        "timestamp with time zone" => "timestamptz_send",
        _ if sql_type == "numeric" || is_numeric_with_scale => "numeric_send",
        _ => return format!("{value}::text COLLATE \"C\""),
    };
    format!("{to_bytes}({value})")
}

/// SQL for the hash of the row `t`. It needs the fixed settings.
pub(super) fn appended_row_hash(columns: &Columns) -> String {
    let value = |(name, sql_type): &(Ident, String)| hashed_form(&format!("t.{name}"), sql_type);
    // A record's hash is a weighted sum of its fields' hashes, so without the second step two rows
    // could swap values unseen.
    format!(
        "hashint8extended(hash_record_extended(ROW({}), 0), 0)",
        list(columns.iter().map(value))
    )
}

/// The sum of [`appended_row_hash`] over the rows `t` that the `from` clause gives.
pub(super) async fn sum_of_hashes(
    connection: &Connection,
    columns: &Columns,
    from: &str,
) -> Result<i128> {
    let query = format!(
        "SELECT sum({})::text FROM {from}",
        appended_row_hash(columns)
    );
    Ok(
        with_fixed_settings(connection, connection.json(&query, &[]))
            .await?
            .unwrap_or(0),
    )
}
