//! Undoing a run. Each write leaves a step, and what that needs, in the run's own transaction
//! (`record`, `journal`, `history`); `plan` decides what undoing them takes, and `apply` does it.

mod appended;
mod apply;
mod cascades;
mod claims;
mod history;
mod journal;
mod plan;
mod record;
mod restore;

use std::sync::atomic::{AtomicBool, Ordering};

use uuid::Uuid;

pub use self::apply::Undone;
pub(crate) use self::apply::undo;
pub use self::history::{PastRun, PastWrite};
pub(crate) use self::history::{runs, seal, undone_runs};
pub(super) use self::journal::Journal;
pub(super) use self::plan::Step;
pub(crate) use self::plan::{Act, Checkpoints};
pub(super) use self::record::Recording;
pub(crate) use self::record::{prepare_for_stamps, record_definition, record_irreversible};
use super::catalog::Table;
use super::connection::Connection;
use crate::Result;
use crate::postgres::transaction::PostgresRun;
use crate::sql::quote::{Ident, joined, literal, qualified};

/// The column that says which run wrote a row.
pub(super) const STAMP: &str = "_pramen_run_id";

/// Rows are kept as text, which is exact, and the same in every session, only under these.
const FIXED_SETTINGS: [(&str, &str); 8] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
];

/// Whether a run's writes are to be undoable.
#[derive(Debug, Default)]
pub(crate) struct Undoable {
    is_on: AtomicBool,
    was_on: AtomicBool,
    /// The folders and files that it writes.
    exports: parking_lot::Mutex<Vec<String>>,
}

impl Undoable {
    /// Applies to the run's writes from now on.
    pub(crate) fn set(run: &PostgresRun, is_on: bool) {
        let this = &run.undo;
        this.is_on.store(is_on, Ordering::Relaxed);
        this.was_on.fetch_or(is_on, Ordering::Relaxed);
    }

    pub(crate) fn is_on(run: &PostgresRun) -> bool {
        run.undo.is_on.load(Ordering::Relaxed)
    }

    pub(crate) fn note_export(run: &PostgresRun, location: String) {
        run.undo.exports.lock().push(location);
    }
}

pub(super) async fn with_fixed_settings<T>(
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    connection.send(
        FIXED_SETTINGS
            .map(|(name, value)| format!("SET LOCAL {name} = '{value}';"))
            .concat(),
    );
    let result = work.await?;
    connection.send(
        FIXED_SETTINGS
            .map(|(name, _)| format!("SET LOCAL {name} TO DEFAULT;"))
            .concat(),
    );
    Ok(result)
}

pub(super) fn row_text<'a>(relation: &str, columns: impl IntoIterator<Item = &'a Ident>) -> String {
    format!("ROW({})::text", qualified(relation, columns))
}

/// The server keeps this function stable across its versions, because hash partitions rest on it.
fn row_hash<'a>(relation: &str, columns: impl IntoIterator<Item = &'a Ident>) -> String {
    format!(
        "hashtextextended({} COLLATE \"C\", 0)",
        row_text(relation, columns)
    )
}

/// True of a row `t` that has been given a value in a column which `table` has gained since it had
/// `columns`. No hash can vouch for that. The default that came with the column is nobody's work.
fn has_later_value(table: &Table, columns: &plan::Columns) -> String {
    let names = table
        .columns
        .iter()
        .filter(|column| !column.is_generated)
        .map(|column| &column.name);
    let added = names.filter(|name| !columns.iter().any(|(known, _)| known == *name));
    let has_value = |name: &Ident| {
        format!(
            "num_nonnulls(t.{name}) > 0 AND ARRAY[t.{name}]::text IS DISTINCT FROM (SELECT \
             attmissingval::text FROM pg_catalog.pg_attribute WHERE attrelid = {} AND attname = \
             {})",
            table.oid,
            literal(name.as_str())
        )
    };
    format!(
        "({})",
        joined(added.map(has_value).chain(["false".to_owned()]), " OR ")
    )
}

/// True of two rows that have one key; never, without a key.
fn same_key(one: &str, other: &str, key: &[Ident]) -> String {
    let parts: Vec<String> = key
        .iter()
        .map(|name| format!("{one}.{name} = {other}.{name}"))
        .collect();
    if parts.is_empty() {
        "false".to_owned()
    } else {
        parts.join(" AND ")
    }
}

/// Where an overwrite's old rows are kept.
fn saved_table(run_id: Uuid, step: usize) -> String {
    format!("pramen.undo_{}_{step}", run_id.simple())
}
