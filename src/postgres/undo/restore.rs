//! Undoing a journaled write: its entries are compared with the table, and then put back.

use super::rows::{has_later_value, row_hash};
use super::undoing::{Undoing, check_skipped, has_columns, writable};
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::store::{Columns, Step};
use crate::sql::quote::{Ident, joined, list, literal, qualified};

/// For each step.
const MAX_KEYS_NAMED: i64 = 20;
const ENTRIES: &str = "pg_temp._pramen_entries";

/// One step's entries, as `e`, beside its table, as `t`.
struct Entries<'a> {
    table: &'a Table,
    columns: &'a Columns,
    key: &'a [Ident],
}

impl Entries<'_> {
    fn names(&self) -> impl Iterator<Item = &Ident> {
        self.columns.iter().map(|(name, _)| name)
    }

    fn key_columns(&self) -> impl Iterator<Item = String> {
        (0..self.key.len()).map(|index| format!("key_{index}"))
    }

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

    /// The two empty tables give the types in which the journal's texts are read.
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
                 SELECT key, key::pg_temp._pramen_key AS typed, prior::pg_temp._pramen_row, prior \
             IS NOT NULL AS was_there, hash
                 FROM pramen.run_journal WHERE {condition} OFFSET 0) j;
             ANALYZE {ENTRIES} ({})",
            list(self.names()),
            list(self.key),
            keys.collect::<String>(),
            list(self.key_columns().chain(["was_there".to_owned()])),
            table = self.table.name,
        )
    }

    /// The first keys that are not as the run left them, what became of each, and their count.
    fn conflicts(&self) -> String {
        let has_more = has_later_value(self.table, self.columns);
        format!(
            "SELECT concat_ws(', ', {}), CASE WHEN t.tableoid IS NULL THEN 'deleted' WHEN e.hash \
             IS NULL THEN 'added again' ELSE 'changed' END, count(*) OVER ()
             FROM {ENTRIES} e LEFT JOIN {} t ON {}
             WHERE CASE WHEN t.tableoid IS NOT NULL THEN {} END IS DISTINCT FROM e.hash OR (NOT \
             e.was_there AND {has_more}) ORDER BY 1 LIMIT {MAX_KEYS_NAMED}",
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

    /// One statement, so that the table's foreign keys to itself hold. Its parts run as their
    /// counts are read: of the rows deleted or updated, and of the rows that should have been
    /// inserted and were not.
    fn restore(&self) -> String {
        let (table, matches, writable) = (
            &self.table.name,
            self.matches(),
            writable(self.table, self.columns),
        );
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
            "WITH deleted AS (DELETE FROM {table} t USING {ENTRIES} e WHERE {matches} AND NOT \
             ({stays}) RETURNING 1), updated AS ({update}),
             missing AS (SELECT prior FROM {ENTRIES} e WHERE was_there AND NOT EXISTS (SELECT FROM \
             {table} t WHERE {matches} AND {stays})),
             inserted AS (INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM missing \
             RETURNING 1)
             SELECT ARRAY[(SELECT count(*) FROM deleted) + (SELECT count(*) FROM updated), (SELECT \
             count(*) FROM missing) - (SELECT count(*) FROM inserted)]",
            list(&writable),
            qualified("(prior)", writable.iter().copied()),
        )
    }
}

impl Undoing<'_> {
    /// Returns how many rows it deleted or updated.
    pub(super) async fn restore(
        &mut self,
        number: usize,
        step: &Step,
        table: &Table,
        columns: &Columns,
        key: &[Ident],
    ) -> Result<u64> {
        has_columns(step, table, columns)?;
        let (connection, entries) = (
            self.connection,
            Entries {
                table,
                columns,
                key,
            },
        );
        connection
            .run(&entries.read(&format!(
                "run_id = {} AND step = {number}",
                literal(self.run_id)
            )))
            .await?;
        let mut all = 0;
        for row in connection.rows(&entries.conflicts(), &[]).await? {
            let (value, fate): (&str, &str) = (
                connection.check(row.try_get(0))?,
                connection.check(row.try_get(1))?,
            );
            self.conflict(
                step,
                format!(
                    "the key ({})=({value}) was {fate} since",
                    list(key.iter().map(Ident::as_str))
                ),
            );
            all = connection.check(row.try_get(2))?;
        }
        if all > MAX_KEYS_NAMED {
            self.conflict(
                step,
                format!("and so were {} more keys", all - MAX_KEYS_NAMED),
            );
        }
        self.check_revived(
            step,
            columns,
            &format!("SELECT (prior).{STAMP} FROM {ENTRIES}"),
        )
        .await?;

        let counts: Option<Vec<i64>> = connection.value(&entries.restore(), &[]).await?;
        let [rows, skipped] = counts
            .and_then(|counts| counts.try_into().ok())
            .unwrap_or([0, 0]);
        check_skipped(step, skipped as u64)?;
        if table.has_triggers {
            let [now, before] = ["t", "(e.prior)"].map(|row| row_hash(row, entries.names()));
            let both = format!("{ENTRIES} e JOIN {} t ON {}", table.name, entries.matches());
            self.check_obeyed(
                step,
                table,
                &format!("{both} WHERE NOT e.was_there OR ({now} = e.hash AND {now} <> {before})"),
            )
            .await?;
            // What a trigger makes of a restored row, such as a new `updated_at`, is no conflict
            // for the write before.
            let accept = format!(
                "UPDATE pramen.run_journal j SET hash = {now} FROM {both} WHERE j.target = \
                 {}::oid AND j.key = e.key AND j.hash = {before} AND {now} <> {before}",
                table.oid
            );
            connection.run(&accept).await?;
        }
        connection
            .run(&format!(
                "DROP TABLE {ENTRIES}, pg_temp._pramen_key, pg_temp._pramen_row"
            ))
            .await?;
        Ok(rows as u64)
    }
}
