//! Journaling a write: its rows from before and after gather in two scratch tables, and go into
//! `pramen.run_journal` together, key by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::fingerprint::sum_of_hashes;
use super::rows::{row_hash, row_text, same_key, with_fixed_settings};
use crate::Result;
use crate::postgres::catalog::{Table, TargetName};
use crate::postgres::store::Columns;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::sql::quote::{Ident, list, literal, qualified};

/// The number under which the journal keeps the claims of `step`. It is negative, so no rollback
/// reads it as a step of its own.
pub(super) fn claims_step(step: usize) -> i64 {
    -1 - step as i64
}

/// The rows of one write, from before it and after. Most methods only return SQL, which the write
/// runs as part of its own statements.
pub(crate) struct Journal {
    transaction: Arc<Transaction>,
    table: Arc<Table>,
    /// Empty only for a delete, whose rows need no key to come back.
    key: Vec<Ident>,
    /// The scratch table of the rows as they were.
    before: String,
    /// The scratch table of the rows as the write left them.
    after: String,
    /// What the statement returned may not be how it left the rows, as with triggers.
    is_in_doubt: AtomicBool,
}

impl Journal {
    /// Makes the two scratch tables.
    pub(super) async fn open(
        run: &PostgresRun,
        transaction: &Arc<Transaction>,
        table: &Arc<Table>,
        key: Vec<Ident>,
    ) -> Result<Self> {
        let before = run.scratch_table(transaction).await?;
        let after = run.scratch_table(transaction).await?;
        transaction
            .execute(&format!(
                "{1} AS TABLE {0} WITH NO DATA; {2} AS TABLE {0} WITH NO DATA",
                table.name, before.create, after.create
            ))
            .await?;
        let is_in_doubt = (table.has_triggers && !key.is_empty()).into();
        Ok(Self {
            transaction: Arc::clone(transaction),
            table: Arc::clone(table),
            key,
            before: before.name,
            after: after.name,
            is_in_doubt,
        })
    }

    /// The statement that keeps the rows of `target` that meet `condition`. It locks them, or a
    /// write by someone else could come between this and the update.
    pub(crate) fn capture(&self, target: &TargetName, condition: &str) -> String {
        let own = target.qualifier();
        format!(
            "INSERT INTO {} SELECT {own}.* FROM {target} \
             WHERE {condition} FOR NO KEY UPDATE OF {own}",
            self.before
        )
    }

    /// The statement that keeps every row of the table, from which writers must be locked out.
    pub(crate) fn capture_all(&self) -> String {
        format!("INSERT INTO {} TABLE {}", self.before, self.table.name)
    }

    /// SQL that is true of a row of `target` that was [captured](Self::capture).
    pub(crate) fn is_captured(&self, target: &TargetName) -> String {
        let key = qualified(&target.qualifier().to_string(), &self.key);
        format!(
            "({key}) IN (SELECT {} FROM {})",
            list(&self.key),
            self.before
        )
    }

    /// The statement that keeps what a write returned: `rows` has all of the table's columns.
    pub(crate) fn keep_written(&self, rows: &str) -> String {
        let columns = list(self.table.stored_columns().iter().map(|(name, _)| name));
        format!(
            "INSERT INTO {} ({columns}) SELECT {columns} FROM {rows}",
            self.after
        )
    }

    /// `statement`, an insert or an update of `target`, made to keep what it writes.
    pub(crate) fn writing(&self, statement: &str, target: &TargetName) -> String {
        format!(
            "WITH _pramen_rows AS ({statement} RETURNING {}.*) {}",
            target.qualifier(),
            self.keep_written("_pramen_rows")
        )
    }

    /// `statement`, a delete from `target`, made to keep what it deletes.
    pub(crate) fn deleting(&self, statement: &str, target: &TargetName) -> String {
        format!(
            "WITH _pramen_rows AS ({statement} RETURNING {}.*) INSERT INTO {} TABLE _pramen_rows",
            target.qualifier(),
            self.before
        )
    }

    /// Records the keys of the rows `t` in `matched` that the write has left alone, as claims of
    /// `step`.
    pub(super) async fn claim(&self, step: usize, matched: &str) -> Result<()> {
        let Self {
            transaction,
            table,
            key,
            after,
            ..
        } = self;
        let insert = format!(
            "ANALYZE {after} ({});
             INSERT INTO pramen.run_journal (run_id, step, target, key) SELECT {}, {}, {}::oid, {} \
                 FROM {matched}
             WHERE NOT EXISTS (SELECT FROM {after} a WHERE {})",
            list(key),
            literal(transaction.run_id),
            claims_step(step),
            table.oid,
            row_text("t", key),
            same_key("a", "t", key)
        );
        with_fixed_settings(&transaction.connection, transaction.connection.run(&insert))
            .await
            .map(drop)
    }

    /// Notes that some captured row may not have been written, so the rows must be read again.
    pub(crate) fn mark_in_doubt(&self) {
        self.is_in_doubt.store(true, Ordering::Relaxed);
    }

    /// Reads the written rows again, if what the statement returned may not be how it left them.
    async fn reread_if_in_doubt(&self) -> Result<()> {
        let Self {
            transaction,
            table,
            key,
            before,
            after,
            ..
        } = self;
        if self.is_in_doubt.load(Ordering::Relaxed) {
            let key = list(key);
            let reread = format!(
                "WITH returned AS (DELETE FROM {after} RETURNING {key}) \
                 INSERT INTO {after} SELECT * FROM {} \
                 WHERE ({key}) IN (TABLE returned UNION SELECT {key} FROM {before})",
                table.name
            );
            transaction.connection.run(&reread).await?;
        }
        Ok(())
    }

    /// In place of [`Self::close`], for a stamped append: keeps nothing, and returns the sum of the
    /// hashes of its rows.
    pub(super) async fn close_with_fingerprint(&self, columns: &Columns) -> Result<i128> {
        self.reread_if_in_doubt().await?;
        let connection = &self.transaction.connection;
        let sum = sum_of_hashes(connection, columns, &format!("{} t", self.after)).await?;
        connection.send(format!("DROP TABLE {}, {}", self.before, self.after));
        Ok(sum)
    }

    /// Moves the rows into `pramen.run_journal`, as those of the step number `step`. Returns how
    /// many of them were there before the write.
    pub(super) async fn close(&self, step: usize) -> Result<u64> {
        self.reread_if_in_doubt().await?;
        let Self {
            transaction,
            table,
            key,
            before,
            after,
            ..
        } = self;
        let connection = &transaction.connection;
        let columns = table.stored_columns();
        let names = || columns.iter().map(|(name, _)| name);
        let hash = row_hash("a", names());
        let matches = same_key("a", "b", key);
        let insert = format!(
            "INSERT INTO pramen.run_journal (run_id, step, target, key, prior, hash) \
             SELECT {}, {step}, {}::oid",
            literal(transaction.run_id),
            table.oid
        );
        let entries = format!(
            "{insert}, {}, {}, CASE WHEN a.tableoid IS NOT NULL THEN {hash} END FROM {before} b \
                 LEFT JOIN {after} a ON {matches};
             {insert}, {}, NULL, {hash} FROM {after} a \
                 WHERE NOT EXISTS (SELECT FROM {before} b WHERE {matches});
             DROP TABLE {before}, {after}",
            row_text("b", key),
            row_text("b", names()),
            row_text("a", key),
        );
        // With no statistics, a nested loop over two large tables could look cheap.
        let entries = format!(
            "SET LOCAL enable_nestloop = off; {entries}; SET LOCAL enable_nestloop TO DEFAULT"
        );
        let counts = connection
            .with_memory(with_fixed_settings(connection, connection.run(&entries)))
            .await?;
        Ok(counts.get(1).copied().unwrap_or(0))
    }
}
