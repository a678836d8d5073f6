//! The rows that a query has read from its own target before it waited for a model.
//!
//! Someone may change or delete such a row meanwhile, and the write must not undo that. So the
//! version of each is noted before the query starts, and compared with the table's at the end. The
//! notes wait on our side, since no transaction should stay open for as long as a model may take.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use datafusion::execution::TaskContext;
use futures::{SinkExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::spill::Spill;

use super::key_pair::KeyPair;
use crate::postgres::catalog::{Kind, Table};
use crate::postgres::connect::Connection;
use crate::postgres::read::TableScan;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::undo::key_of;
use crate::sql::quote::{Ident, joined, list};
use crate::{Error, Result};

/// The server sends a message for each row, and so many of them are kept together.
const MESSAGES_PER_BATCH: usize = 4096;

/// The column of the notes that has a row's version.
const VERSION: &str = "_pramen_version";

/// The versions of the rows that one write's query reads from its table.
#[derive(Debug)]
pub(super) struct SeenRows {
    table: Arc<Table>,
    /// The columns on which the write matches rows.
    keys: Vec<KeyPair>,
    /// The query's scans of the table's database.
    scans: Vec<Arc<TableScan>>,
    /// The write changes the rows that its query lacks. All rows are then noted, so that one which
    /// someone adds meanwhile is known for that.
    notes_all: bool,
    /// The messages of a binary `COPY` of the notes, once they are taken.
    notes: Mutex<Option<Spill>>,
}

/// The notes, in a scratch table.
pub(super) struct SeenTable {
    name: String,
    rows: Arc<SeenRows>,
}

impl SeenRows {
    /// `None` if nothing tells one row of `table` from another.
    pub(super) fn new(
        table: &Arc<Table>,
        keys: Vec<KeyPair>,
        scans: Vec<Arc<TableScan>>,
        notes_all: bool,
    ) -> Option<Self> {
        let seen = Self {
            table: Arc::clone(table),
            keys,
            scans,
            notes_all,
            notes: Mutex::default(),
        };
        (!seen.identity().is_empty()).then_some(seen)
    }

    /// The columns by which a row is found again: the table's key, or else those of the write.
    fn identity(&self) -> Vec<&Ident> {
        match key_of(&self.table) {
            Some(key) => key.iter().collect(),
            None => self.keys.iter().map(|key| &key.own).collect(),
        }
    }

    /// SQL for the version of the table's row `row`. A view's rows have none but their values.
    fn version(&self, row: &str) -> String {
        match self.table.kind {
            Kind::Table | Kind::Partitioned => format!("{row}.xmin::text"),
            _ => format!("sha256(record_send({row}.*))"),
        }
    }

    /// The query for the notes on the rows that meet `condition`.
    fn query(&self, condition: &str) -> String {
        let identity = self.identity().into_iter().enumerate();
        let identity = identity.map(|(index, name)| format!("{name} AS id_{index}"));
        let keys = self.keys.iter().enumerate();
        let keys = keys.map(|(index, key)| format!("{} AS key_{index}", key.own));
        format!(
            "SELECT {}, {} AS {VERSION} FROM {} t WHERE {condition}",
            list(identity.chain(keys)),
            self.version("t"),
            self.table.name
        )
    }

    /// Notes the versions. This comes before the query starts, so a row that changes in between
    /// only counts as changed.
    pub(super) async fn note(&self, database: &str, context: &TaskContext) -> Result<()> {
        let run = PostgresRun::of(context)?;
        let database = run.database(database)?;
        let mut conditions = Vec::new();
        for scan in &self.scans {
            if scan.reads(&run, &database, &self.table).await? {
                conditions.push(format!("({})", scan.condition_on(&self.table)));
            }
        }
        if conditions.is_empty() {
            return Ok(());
        }
        if self.notes_all {
            conditions = vec!["true".to_owned()];
        }
        let query = self.query(&joined(conditions, " OR "));
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let copy = |connection: Arc<Connection>| async move {
            copy_out(&connection, &statement, context).await
        };
        let notes = run.read_in_utc(&database, copy).await?;
        *self.notes.lock() = Some(notes);
        Ok(())
    }

    /// Sends the notes to the server. `None` if the query has not read the table.
    pub(super) async fn send(
        self: &Arc<Self>,
        run: &PostgresRun,
        transaction: &Transaction,
    ) -> Result<Option<SeenTable>> {
        let Some(notes) = self.notes.lock().take() else {
            return Ok(None);
        };
        let table = run.scratch_table(transaction).await?;
        let name = table.name;
        let create = format!("{} AS {} WITH NO DATA", table.create, self.query("true"));
        transaction.execute(&create).await?;
        copy_in(&transaction.connection, &name, notes).await?;
        for (prefix, count) in [("id", self.identity().len()), ("key", self.keys.len())] {
            if count > 0 {
                let columns = list((0..count).map(|index| format!("{prefix}_{index}")));
                transaction
                    .connection
                    .send(format!("CREATE INDEX ON {name} ({columns})"));
            }
        }
        transaction.execute(&format!("ANALYZE {name}")).await?;
        Ok(Some(SeenTable {
            name,
            rows: Arc::clone(self),
        }))
    }
}

impl SeenTable {
    /// True of the note `_pramen_seen` and the table's row `row` that it may be of.
    fn is_of(&self, row: &str) -> String {
        let identity = self.rows.identity().into_iter().enumerate();
        joined(
            identity.map(|(index, name)| format!("_pramen_seen.id_{index} = {row}.{name}")),
            " AND ",
        )
    }

    /// True of the note `_pramen_seen` if its row has been changed or deleted.
    fn is_outdated(&self) -> String {
        format!(
            "NOT EXISTS (SELECT FROM {} _pramen_now WHERE {} AND {} = _pramen_seen.{VERSION})",
            self.rows.table.name,
            self.is_of("_pramen_now"),
            self.rows.version("_pramen_now")
        )
    }

    /// True of the note `_pramen_seen` and the stage's row `staged` that have one key.
    fn has_key_of(&self, staged: &str) -> String {
        let keys = self.rows.keys.iter().enumerate();
        let equalities =
            keys.map(|(index, key)| format!("_pramen_seen.key_{index} = {staged}.{}", key.staged));
        joined(equalities.chain(["true".to_owned()]), " AND ")
    }

    /// SQL that is true of the table's row `row` if it was read, and has been changed since; or if
    /// all were noted, and it has been added since.
    pub(super) fn was_changed(&self, row: &str) -> String {
        format!(
            "coalesce((SELECT bool_and(_pramen_seen.{VERSION} <> {}) FROM {} _pramen_seen \
             WHERE {}), {})",
            self.rows.version(row),
            self.name,
            self.is_of(row),
            self.rows.notes_all
        )
    }

    /// SQL that is true of the stage's row `staged` if a row with its key was read, and has been
    /// changed or deleted since. `None` if the write has no keys.
    pub(super) fn was_taken(&self, staged: &str) -> Option<String> {
        (!self.rows.keys.is_empty()).then(|| {
            format!(
                "EXISTS (SELECT FROM {} _pramen_seen WHERE {} AND {})",
                self.name,
                self.has_key_of(staged),
                self.is_outdated()
            )
        })
    }

    /// The query that counts the rows which have a key in `stage`, and have been changed or
    /// deleted.
    pub(super) fn count_outdated(&self, stage: &str) -> String {
        format!(
            "SELECT count(*) FROM {} _pramen_seen \
             WHERE EXISTS (SELECT FROM {stage} s WHERE {}) AND {}",
            self.name,
            self.has_key_of("s"),
            self.is_outdated()
        )
    }

    /// The statement that drops it.
    pub(super) fn removal(&self) -> String {
        format!("DROP TABLE {}", self.name)
    }
}

/// The messages of `statement`, a `COPY ... TO STDOUT`, as batches with one column of bytes.
async fn copy_out(
    connection: &Connection,
    statement: &str,
    context: &TaskContext,
) -> Result<Spill> {
    let messages = connection.check(
        connection
            .request(connection.client.copy_out(statement))
            .await,
    )?;
    let batches = messages.chunks(MESSAGES_PER_BATCH).map(|chunk| {
        let chunk: Vec<Bytes> = connection.check(chunk.into_iter().collect())?;
        let bytes: ArrayRef = Arc::new(BinaryArray::from_iter_values(chunk));
        Ok::<_, Error>(RecordBatch::try_from_iter([("message", bytes)])?)
    });
    connection
        .watched(Spill::of(batches, context.memory_pool()))
        .await
}

/// Sends the `messages` that [`copy_out`] has kept into `table`.
async fn copy_in(connection: &Connection, table: &str, messages: Spill) -> Result<()> {
    let statement = format!("COPY {table} FROM STDIN (FORMAT binary)");
    let sink = connection
        .request(connection.client.copy_in::<_, Bytes>(&statement))
        .await;
    let mut sink = std::pin::pin!(connection.check(sink)?);
    let mut batches = messages.replay();
    while let Some(batch) = batches.try_next().await? {
        let bytes: Vec<u8> = batch
            .column(0)
            .as_binary::<i32>()
            .iter()
            .flatten()
            .flatten()
            .copied()
            .collect();
        connection.check(connection.watched(sink.send(bytes.into())).await)?;
    }
    connection
        .check(connection.watched(sink.finish()).await)
        .map(drop)
}
