//! Undoing a stamped append, by deleting the rows that carry the run's id. Someone who edits such a
//! row leaves its stamp as it is, so the rows' fingerprint is checked to avoid losing their work.

use super::fingerprint::appended_row_hash;
use super::rollback::{Rollback, Unstamped};
use super::rows::has_later_value;
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::store::{State, Step};
use crate::sql::quote::literal;

impl Rollback<'_> {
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
        let (hash, has_later_value) = match then {
            Some(then) if has_columns => (appended_row_hash(then), has_later_value(table, then)),
            _ => ("0".to_owned(), "false".to_owned()),
        };
        let stamped = format!("{} t WHERE {STAMP} = {}", table.name, literal(self.run_id));
        // Other writers are locked out. Unlike a `RETURNING` clause, a query of its own is run in
        // parallel.
        let query = format!(
            "SELECT json_build_array(coalesce(sum({hash}), 0), \
             bool_or({has_later_value}) IS TRUE)::text FROM {stamped}"
        );
        let (sum, has_later_values): (i128, bool) =
            self.connection.json(&query, &[]).await?.unwrap_or_default();
        let rows: u64 = self
            .connection
            .run(&format!("DELETE FROM {stamped}"))
            .await?
            .into_iter()
            .sum();
        self.check_none_left(step, table, &stamped).await?;

        let found = self.unstamped.entry(step.oid).or_default();
        found.rows += rows;
        found.sum_of_hashes += sum;
        found.has_later_values |= has_later_values;

        if let Some(total) = total
            && let Some(what) = found.discrepancy(appends, total, has_columns)
        {
            self.conflict(step, what);
        }
        Ok(rows)
    }
}

impl Unstamped {
    /// How these rows differ from the `total` that `appends` wrote, if they do. Unless the table
    /// still `has_columns` as it did then, they cannot be compared.
    fn discrepancy(&self, appends: &[&Step], total: u64, has_columns: bool) -> Option<String> {
        let fingerprint = |state: &State| state.fingerprint.parse::<i128>().ok();
        let expected: Option<i128> = appends
            .iter()
            .map(|append| fingerprint(append.appended.as_ref()?))
            .sum();
        if total != self.rows {
            Some(format!(
                "the run appended {total} rows, and {} carry its id now",
                self.rows
            ))
        } else if total > 0 && !has_columns {
            Some(
                "its columns were changed since, so edits to the run's rows would go unseen"
                    .to_owned(),
            )
        } else if self.has_later_values
            || expected.is_some_and(|expected| expected != self.sum_of_hashes)
        {
            Some(format!(
                "rows that the run appended were changed since; they have its id in {STAMP}"
            ))
        } else {
            None
        }
    }
}
