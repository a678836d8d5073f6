//! Undoing a journaled write: its entries are compared with the table, and then put back.

use super::rollback::{Rollback, check_columns, check_skipped, writable};
use super::rows::{has_later_value, row_hash};
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::store::{Columns, Step};
use crate::sql::quote::{Ident, joined, list, literal, qualified};

/// How many conflicting keys of one step are named. The rest are counted.
const MAX_KEYS_NAMED: i64 = 20;
/// The temporary table of one step's entries, with their texts read into the table's types.
const ENTRIES: &str = "pg_temp._pramen_entries";

/// Writes the SQL about one step's journal entries, which it calls `e`, and their table, which it
/// calls `t`.
struct Entries<'a> {
    table: &'a Table,
    columns: &'a Columns,
    key: &'a [Ident],
}

impl Entries<'_> {
    fn names(&self) -> impl Iterator<Item = &Ident> {
        self.columns.iter().map(|(name, _)| name)
    }

    /// The columns of [`ENTRIES`] that hold the key.
    fn key_columns(&self) -> impl Iterator<Item = String> {
        (0..self.key.len()).map(|index| format!("key_{index}"))
    }

    /// True of an entry and a row that have one key.
    fn matches(&self) -> String {
        let parts = self
            .key
            .iter()
            .zip(self.key_columns())
            .map(|(name, own)| format!("t.{name} = e.{own}"));
        if self.key.is_empty() {
            "false".to_owned()
        } else {
            joined(parts, " AND ")
        }
    }

    /// The statements that make [`ENTRIES`] from the journal's rows that meet `condition`. Two
    /// empty tables give the row types in which the journal's texts are read.
    fn read(&self, condition: &str) -> String {
        let keys = self
            .key
            .iter()
            .zip(self.key_columns())
            .map(|(name, own)| format!("(typed).{name} AS {own}, "));
        format!(
            "CREATE TEMPORARY TABLE _pramen_row AS SELECT {} FROM {table} LIMIT 0;
             CREATE TEMPORARY TABLE _pramen_key AS SELECT {} FROM {table} LIMIT 0;
             CREATE TEMPORARY TABLE _pramen_entries AS SELECT {} key, prior, was_there, hash FROM (
                 SELECT key, key::pg_temp._pramen_key AS typed, prior::pg_temp._pramen_row, \
                     prior IS NOT NULL AS was_there, hash
                 FROM pramen.run_journal WHERE {condition} OFFSET 0) j;
             ANALYZE {ENTRIES} ({})",
            list(self.names()),
            list(self.key),
            keys.collect::<String>(),
            list(self.key_columns().chain(["was_there".to_owned()])),
            table = self.table.name,
        )
    }

    /// The query for the first keys that are not as the run left them, what became of each, and
    /// their count.
    fn conflicts(&self) -> String {
        let has_more = has_later_value(self.table, self.columns);
        format!(
            "SELECT concat_ws(', ', {}), CASE WHEN t.tableoid IS NULL THEN 'deleted' \
                 WHEN e.hash IS NULL THEN 'added again' ELSE 'changed' END, count(*) OVER ()
             FROM {ENTRIES} e LEFT JOIN {} t ON {}
             WHERE CASE WHEN t.tableoid IS NOT NULL THEN {} END IS DISTINCT FROM e.hash \
                 OR (NOT e.was_there AND {has_more}) ORDER BY 1 LIMIT {MAX_KEYS_NAMED}",
            list(
                self.key_columns()
                    .map(|own| format!("e.{own}"))
                    .chain(["NULL".to_owned()])
            ),
            self.table.name,
            self.matches(),
            row_hash("t", self.names()),
        )
    }

    /// The statement that puts the entries back. It is a single one, so that the table's foreign
    /// keys to itself hold. It returns two counts: of the rows deleted or updated, and of the rows
    /// that should have been inserted and were not. Its parts run in the order in which their
    /// counts are read.
    fn restore(&self) -> String {
        let table = &self.table.name;
        let matches = self.matches();
        let writable = writable(self.table, self.columns);
        // No update can set an identity that is generated always, so a row whose one differs is
        // replaced.
        let (fixed, settable): (Vec<&Ident>, Vec<&Ident>) = writable.iter().partition(|name| {
            self.table
                .column(name)
                .is_ok_and(|column| column.is_always_identity)
        });
        let stays = joined(
            fixed
                .iter()
                .map(|name| format!("t.{name} = (e.prior).{name}"))
                .chain(["e.was_there".to_owned()]),
            " AND ",
        );
        let update = if settable.is_empty() {
            "SELECT WHERE false".to_owned()
        } else {
            let values = list(
                settable
                    .iter()
                    .map(|name| format!("{name} = (e.prior).{name}")),
            );
            format!(
                "UPDATE {table} t SET {values} FROM {ENTRIES} e WHERE {matches} AND {stays} \
                 RETURNING 1"
            )
        };
        format!(
            "WITH deleted AS (DELETE FROM {table} t USING {ENTRIES} e \
                 WHERE {matches} AND NOT ({stays}) RETURNING 1), updated AS ({update}),
             missing AS (SELECT prior FROM {ENTRIES} e WHERE was_there AND NOT EXISTS \
                 (SELECT FROM {table} t WHERE {matches} AND {stays})),
             inserted AS (INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM missing \
                 RETURNING 1)
             SELECT ARRAY[(SELECT count(*) FROM deleted) + (SELECT count(*) FROM updated), \
                 (SELECT count(*) FROM missing) - (SELECT count(*) FROM inserted)]",
            list(&writable),
            qualified("(prior)", writable.iter().copied()),
        )
    }
}

impl Rollback<'_> {
    /// Undoes `step`, the run's journaled step `number`. Returns how many rows it deleted or
    /// updated.
    pub(super) async fn restore(
        &mut self,
        number: usize,
        step: &Step,
        table: &Table,
        columns: &Columns,
        key: &[Ident],
    ) -> Result<u64> {
        check_columns(step, table, columns)?;
        let connection = self.connection;
        let entries = Entries {
            table,
            columns,
            key,
        };
        let own = format!("run_id = {} AND step = {number}", literal(self.run_id));
        connection.run(&entries.read(&own)).await?;
        self.check_entries(step, &entries).await?;
        let stamps = format!("SELECT (prior).{STAMP} FROM {ENTRIES}");
        self.check_revived(step, columns, &stamps).await?;

        let counts: Option<Vec<i64>> = connection.value(&entries.restore(), &[]).await?;
        let [rows, skipped] = counts
            .and_then(|counts| counts.try_into().ok())
            .unwrap_or([0, 0]);
        check_skipped(step, skipped as u64)?;
        if table.has_triggers {
            self.reconcile_triggers(step, &entries).await?;
        }
        connection
            .run(&format!(
                "DROP TABLE {ENTRIES}, pg_temp._pramen_key, pg_temp._pramen_row"
            ))
            .await?;
        Ok(rows as u64)
    }

    /// Notes a conflict for each key whose row is not as the run left it.
    async fn check_entries(&mut self, step: &Step, entries: &Entries<'_>) -> Result<()> {
        let connection = self.connection;
        let key = list(entries.key.iter().map(Ident::as_str));
        let mut conflicting = 0;
        for row in connection.rows(&entries.conflicts(), &[]).await? {
            let value: &str = connection.check(row.try_get(0))?;
            let fate: &str = connection.check(row.try_get(1))?;
            self.conflict(step, format!("the key ({key})=({value}) was {fate} since"));
            conflicting = connection.check(row.try_get(2))?;
        }
        if conflicting > MAX_KEYS_NAMED {
            self.conflict(
                step,
                format!("and so were {} more keys", conflicting - MAX_KEYS_NAMED),
            );
        }
        Ok(())
    }

    /// After the entries are put back: fails if triggers have kept any row as the run left it, and
    /// accepts what else they have made of the rows.
    async fn reconcile_triggers(&self, step: &Step, entries: &Entries<'_>) -> Result<()> {
        let table = entries.table;
        let now = row_hash("t", entries.names());
        let before = row_hash("(e.prior)", entries.names());
        let both = format!("{ENTRIES} e JOIN {} t ON {}", table.name, entries.matches());
        let left =
            format!("{both} WHERE NOT e.was_there OR ({now} = e.hash AND {now} <> {before})");
        self.check_none_left(step, table, &left).await?;
        // What a trigger makes of a restored row, such as a new `updated_at`, is no conflict for
        // the write before.
        let accept = format!(
            "UPDATE pramen.run_journal j SET hash = {now} FROM {both} WHERE j.target = {}::oid \
             AND j.key = e.key AND j.hash = {before} AND {now} <> {before}",
            table.oid
        );
        self.connection.run(&accept).await?;
        Ok(())
    }
}
