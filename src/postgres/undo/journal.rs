//! Journaling a write: its rows from before and after gather in two scratch tables, and go into
//! `pramen.run_journal` together, key by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{row_hash, row_text, same_key, with_fixed_settings};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::quote::{Ident, list, literal, qualified};
use crate::postgres::transaction::Transaction;
use crate::run::Run;

pub(in crate::postgres) struct Journal {
    transaction: Arc<Transaction>,
    table: Arc<Table>,
    /// Empty only for a delete, whose rows need no key to come back.
    key: Vec<Ident>,
    before: String,
    after: String,
    /// What the statement returned may not be how it left the rows.
    is_in_doubt: AtomicBool,
}

impl Journal {
    pub(super) async fn open(
        run: &Run,
        transaction: &Arc<Transaction>,
        table: &Arc<Table>,
        key: Vec<Ident>,
    ) -> Result<Self> {
        let [(before, one), (after, other)] = [transaction.scratch(run).await?, transaction.scratch(run).await?];
        transaction
            .execute(&format!("{one} AS TABLE {0} WITH NO DATA; {other} AS TABLE {0} WITH NO DATA", table.name))
            .await?;
        let is_in_doubt = (table.has_triggers && !key.is_empty()).into();
        Ok(Self { transaction: Arc::clone(transaction), table: Arc::clone(table), key, before, after, is_in_doubt })
    }

    /// The statement that keeps the rows of the table, as `alias`, that meet `condition`. It locks
    /// them, or a write by someone else could come between this and the update.
    pub(in crate::postgres) fn capture(&self, alias: &Ident, condition: &str) -> String {
        let Self { before, table, .. } = self;
        format!(
            "INSERT INTO {before} SELECT {alias}.* FROM {} AS {alias} WHERE {condition} FOR NO KEY UPDATE OF {alias}",
            table.name
        )
    }

    /// True of a row that was captured.
    pub(in crate::postgres) fn is_captured(&self, alias: &Ident) -> String {
        format!("({}) IN (SELECT {} FROM {})", qualified(&alias.to_string(), &self.key), list(&self.key), self.before)
    }

    /// The statement that keeps the `rows` that a write returned.
    pub(in crate::postgres) fn keep_written(&self, rows: &str) -> String {
        format!("INSERT INTO {} {rows}", self.after)
    }

    /// `statement`, an insert or an update of the table as `alias`, made to keep what it writes.
    pub(in crate::postgres) fn writing(&self, statement: &str, alias: &Ident) -> String {
        format!("WITH _pramen_rows AS ({statement} RETURNING {alias}.*) {}", self.keep_written("TABLE _pramen_rows"))
    }

    /// The same for a delete.
    pub(in crate::postgres) fn deleting(&self, statement: &str, alias: &Ident) -> String {
        format!("WITH _pramen_rows AS ({statement} RETURNING {alias}.*) INSERT INTO {} TABLE _pramen_rows", self.before)
    }

    /// For when some captured row may not have been written.
    pub(in crate::postgres) fn doubt(&self) {
        self.is_in_doubt.store(true, Ordering::Relaxed);
    }

    /// Returns how many rows were there before.
    pub(super) async fn close(&self, step: usize) -> Result<u64> {
        let Self { transaction, table, key, before, after, .. } = self;
        let connection = &transaction.connection;
        if self.is_in_doubt.load(Ordering::Relaxed) {
            let key = list(key);
            let reread = format!(
                "WITH returned AS (DELETE FROM {after} RETURNING {key}) INSERT INTO {after} \
                 SELECT * FROM {} WHERE ({key}) IN (TABLE returned UNION SELECT {key} FROM {before})",
                table.name
            );
            connection.run(&reread).await?;
        }
        let columns = table.stored_columns();
        let names = || columns.iter().map(|(name, _)| name);
        let (hash, matches) = (row_hash("a", names()), same_key("a", "b", key));
        let insert = format!(
            "INSERT INTO pramen.run_journal (run_id, step, target, key, prior, hash) SELECT {}, {step}, {}::oid",
            literal(transaction.run_id),
            table.oid
        );
        let entries = format!(
            "{insert}, {}, {}, CASE WHEN a.tableoid IS NOT NULL THEN {hash} END FROM {before} b LEFT JOIN {after} a ON {matches};
             {insert}, {}, NULL, {hash} FROM {after} a WHERE NOT EXISTS (SELECT FROM {before} b WHERE {matches});
             DROP TABLE {before}, {after}",
            row_text("b", key),
            row_text("b", names()),
            row_text("a", key),
        );
        // With no statistics, a nested loop over two large tables could look cheap.
        let entries = format!("SET LOCAL enable_nestloop = off; {entries}; SET LOCAL enable_nestloop TO DEFAULT");
        let counts = connection.with_memory(with_fixed_settings(connection, connection.run(&entries))).await?;
        Ok(counts.get(1).copied().unwrap_or(0))
    }
}
