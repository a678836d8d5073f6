//! A fingerprint of the rows that an append has stamped. Someone who edits such a row leaves its
//! stamp as it is, so only this tells that undoing the append would lose their work.

use super::apply::Undoing;
use super::plan::{Columns, State, Step};
use super::{STAMP, with_fixed_settings};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connection::Connection;
use crate::sql::quote::{Ident, list, literal};

/// What to hash for the value `value` of `sql_type`. Text would do for any type, but is slow. Some
/// types' own hashes are too coarse: that of a `numeric` ignores its sign, and a float's 0 has the
/// hash of NULL.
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

/// The hash of the row `t`. Fingerprints are stored, so this must not change. It needs the fixed
/// settings.
fn hash(columns: &Columns) -> String {
    let value = |(name, sql_type): &(Ident, String)| hashed_form(&format!("t.{name}"), sql_type);
    // A record's hash is a weighted sum of its fields' hashes, so without the second step two rows
    // could swap values unseen.
    format!(
        "hashint8extended(hash_record_extended(ROW({}), 0), 0)",
        list(columns.iter().map(value))
    )
}

/// The sum of the hashes of the rows `t` that `from` gives.
pub(super) async fn sum_of_hashes(
    connection: &Connection,
    columns: &Columns,
    from: &str,
) -> Result<i128> {
    let query = format!("SELECT sum({})::text FROM {from}", hash(columns));
    Ok(
        with_fixed_settings(connection, connection.json(&query, &[]))
            .await?
            .unwrap_or(0),
    )
}

/// The rows that an undo has deleted from one table so far, for their stamp.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Unstamped {
    rows: u64,
    sum_of_hashes: i128,
    /// Some have a value in a column that was added since.
    has_later_values: bool,
}

impl Undoing<'_> {
    /// Deletes the rows of `table` that carry the run's id, and returns their count. With the
    /// `total` that the run's `appends` to it wrote, this is the last such delete, and all of them
    /// are checked.
    pub(super) async fn unstamp(
        &mut self,
        step: &Step,
        table: &Table,
        appends: &[&Step],
        total: Option<u64>,
    ) -> Result<u64> {
        let now = table.stored_columns();
        let then = step.appended.as_ref().map(|state| &state.columns);
        let has_columns = then.is_none_or(|then| then.iter().all(|column| now.contains(column)));
        let (hash, has_later_value) = match then.filter(|_| has_columns) {
            Some(then) => (hash(then), super::has_later_value(table, then)),
            None => ("0".to_owned(), "false".to_owned()),
        };
        let stamped = format!("{} t WHERE {STAMP} = {}", table.name, literal(self.run_id));
        // Other writers are locked out. Unlike a `RETURNING` clause, a query of its own is run in
        // parallel.
        let query = format!(
            "SELECT json_build_array(coalesce(sum({hash}), 0), bool_or({has_later_value}) IS \
             TRUE)::text FROM {stamped}"
        );
        let (sum, has_later_values): (i128, bool) =
            self.connection.json(&query, &[]).await?.unwrap_or_default();
        let rows: u64 = self
            .connection
            .run(&format!("DELETE FROM {stamped}"))
            .await?
            .into_iter()
            .sum();
        self.check_obeyed(step, table, &stamped).await?;

        let found = self.unstamped.entry(step.oid).or_default();
        found.rows += rows;
        found.sum_of_hashes += sum;
        found.has_later_values |= has_later_values;
        let found = *found;
        let Some(total) = total else { return Ok(rows) };
        let fingerprint = |state: &State| state.fingerprint.parse::<i128>().ok();
        let expected: Option<i128> = appends
            .iter()
            .map(|append| fingerprint(append.appended.as_ref()?))
            .sum();
        if total != found.rows {
            self.conflict(
                step,
                format!(
                    "the run appended {total} rows, and {} carry its id now",
                    found.rows
                ),
            );
        } else if total > 0 && !has_columns {
            self.conflict(
                step,
                "its columns were changed since, so edits to the run's rows would go unseen",
            );
        } else if found.has_later_values
            || expected.is_some_and(|expected| expected != found.sum_of_hashes)
        {
            self.conflict(
                step,
                format!(
                    "rows that the run appended were changed since; they have its id in {STAMP}"
                ),
            );
        }
        Ok(rows)
    }
}
