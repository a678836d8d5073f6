//! Recording one write, so that it can be undone; or else why it cannot.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::cascades::Cascades;
use super::choice::{choose, irreversible, key_of};
use super::fingerprint::sum_of_hashes;
use super::journal::Journal;
use super::plan::precedent;
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::Connection;
use crate::postgres::store::{Act, Checkpoints, Claims, Record, State, Step, saved_table};
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};
use crate::sql::TableName;
use crate::sql::quote::{Ident, literal};
use crate::value::name::listed;

pub(super) const TURNED_OFF: &str = "it was written with pramen.rollback off";

/// What a [`Recording`] must know of a write before it starts.
pub(crate) struct PlannedWrite<'a> {
    pub(crate) name: &'a TableName,
    /// `None` if the write creates the table.
    pub(crate) table: Option<&'a Arc<Table>>,
    pub(crate) act: Act,
    /// The columns that it matches rows on. They serve as the key if the table has none.
    pub(crate) matched_on: &'a [Ident],
    /// Roughly how much its query reads, if that is known.
    pub(crate) input_bytes: Option<u64>,
    /// Where its input is recorded as loaded, if it is.
    pub(crate) checkpoints: Option<Checkpoints>,
    /// Its query may read the table.
    pub(crate) reads_target: bool,
}

/// The recording of a write in progress. [`Self::end`] makes a step of it.
pub(crate) struct Recording {
    run: Arc<PostgresRun>,
    transaction: Arc<Transaction>,
    name: TableName,
    /// `None` if the write creates the table.
    table: Option<Arc<Table>>,
    act: Act,
    record: Record,
    journal: Option<Journal>,
    checkpoints: Option<Checkpoints>,
    reads_target: bool,
    /// The other connections of a parallel append. Each sees only its own rows.
    siblings: Mutex<Vec<Arc<Connection>>>,
    /// The counts from before the write, for one that is undone row by row.
    cascades: Mutex<Option<Cascades>>,
}

/// Whether finding an append's rows by their stamp, which takes a pass over the table, would cost
/// more than keeping a copy of them as they go in.
fn is_costly_to_search(table: &Table, input_bytes: Option<u64>) -> bool {
    const SMALL_TABLE_BYTES: u64 = 8 << 20;
    input_bytes.is_some_and(|bytes| table.bytes() > SMALL_TABLE_BYTES.max(bytes.saturating_mul(16)))
}

impl Recording {
    /// Chooses how `write` is recorded, and prepares for that. An overwrite must have locked other
    /// writers out, because its old rows are saved here.
    pub(crate) async fn begin(
        run: &Arc<PostgresRun>,
        transaction: &Arc<Transaction>,
        write: PlannedWrite<'_>,
    ) -> Result<Self> {
        let PlannedWrite {
            name,
            table,
            act,
            matched_on,
            ..
        } = write;
        let connection = &transaction.connection;
        let mut record = match table {
            _ if !Undoable::is_on(run) => irreversible(TURNED_OFF),
            Some(table) => {
                let precedent = precedent(&transaction.steps.lock(), table.oid, table.root);
                choose(table, act, precedent, matched_on)
            }
            None if Table::read(connection, name).await?.is_some() => {
                irreversible("the table that it replaced was dropped")
            }
            None => Record::Created {
                state: State::default(),
            },
        };
        if matches!(record, Record::Saved { .. }) {
            if transaction.database.facts().await?.publishes_all {
                record = irreversible(
                    "a table for its old rows would stop the subscribers of a publication FOR ALL \
                     TABLES",
                );
            } else {
                save_rows(transaction, name).await?;
            }
        }
        let journal = match table {
            Some(table) => {
                open_journal(run, transaction, table, &record, write.input_bytes).await?
            }
            None => None,
        };
        let cascades = match (&record, table) {
            (Record::Stamped | Record::Journaled { .. }, Some(table)) => {
                Some(Cascades::count(connection, table).await?)
            }
            _ => None,
        };
        Ok(Self {
            run: Arc::clone(run),
            transaction: Arc::clone(transaction),
            name: name.clone(),
            table: table.cloned(),
            act,
            checkpoints: write.checkpoints,
            reads_target: write.reads_target,
            record,
            journal,
            siblings: Mutex::default(),
            cascades: Mutex::new(cascades),
        })
    }

    /// The journal that the write must pass its rows through, if there is one.
    pub(crate) fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref()
    }

    /// Notes that all which the write has done so far is undone. The server goes on counting those
    /// rows, and they would be taken for cascades.
    pub(crate) async fn start_over(&self) -> Result<()> {
        let is_counting = self.cascades.lock().is_some();
        if let Some(table) = self.table.as_ref().filter(|_| is_counting) {
            let counts = Cascades::count(&self.transaction.connection, table).await?;
            *self.cascades.lock() = Some(counts);
        }
        Ok(())
    }

    /// Notes that the append also writes on these connections.
    pub(crate) fn add_siblings(&self, connections: &[Arc<Connection>]) {
        self.siblings.lock().extend_from_slice(connections);
    }

    /// Records that a checkpointed write counts on the rows `t` of the `FROM` clause `matched`,
    /// even on those that it has left alone.
    pub(crate) async fn claim(&self, matched: &str) -> Result<()> {
        if self.checkpoints.is_some()
            && let Some(journal) = &self.journal
        {
            let step = self.transaction.steps.lock().len();
            journal.claim(step, matched).await?;
        }
        Ok(())
    }

    /// The fingerprint of the rows of a stamped append to `table`.
    async fn appended(&self, table: &Table) -> Result<State> {
        let columns = table.stored_columns();
        let sum = match &self.journal {
            Some(journal) => journal.close_with_fingerprint(&columns).await?,
            None => {
                let stamped = format!("{} t WHERE {STAMP} = {}", table.name, literal(self.run.id));
                let siblings = self.siblings.lock().clone();
                let connections = siblings.iter().chain([&self.transaction.connection]);
                let sums =
                    connections.map(|connection| sum_of_hashes(connection, &columns, &stamped));
                futures::future::try_join_all(sums).await?.into_iter().sum()
            }
        };
        Ok(State {
            columns,
            fingerprint: sum.to_string(),
        })
    }

    /// Adds the write's step to its transaction. It was `offered` so many rows or keys, and has
    /// written `rows`.
    pub(crate) async fn end(&self, offered: u64, rows: u64) -> Result<()> {
        let connection = &self.transaction.connection;
        let mut record = self.record.clone();
        let mut appended = None;
        let cascades = self.cascades.lock().take();
        if let (Some(cascades), Some(table)) = (cascades, &self.table) {
            let step = self.transaction.steps.lock().len();
            let changed = match &self.journal {
                _ if record == Record::Stamped && table.is_readable => {
                    appended = Some(self.appended(table).await?);
                    0
                }
                Some(journal) => journal.close(step).await?,
                None => 0,
            };
            let reached = cascades.since(connection, table, changed).await?;
            if !reached.is_empty() {
                record = irreversible(format!("its change cascaded into {}", listed(&reached)));
            }
        }
        let oid = self.step_oid(&record).await?;
        let table = self.name.plain(&self.transaction.database.name);
        let root = self.table.as_ref().map_or(0, |table| table.root);
        let has_unmatched_keys =
            matches!(self.act, Act::Delete | Act::Update | Act::Merge) && offered != rows;
        let claims = self.checkpoints.map(|checkpoints| Claims {
            checkpoints,
            has_unmatched_keys,
            reads_target: self.reads_target,
        });
        let step = Step {
            oid,
            root,
            table,
            act: self.act,
            rows,
            record,
            appended,
            claims,
        };
        push(&self.run, &self.transaction, step);
        Ok(())
    }

    /// The OID of the table on which a step with `record` is undone; 0 if there is none.
    async fn step_oid(&self, record: &Record) -> Result<u32> {
        let is_replaced = |oid: u32| {
            let steps = self.transaction.steps.lock();
            steps.iter().any(|step| step.oid == oid && step.replaces())
        };
        Ok(match (&self.table, record) {
            // One id marks what the run appended to any partition.
            (Some(table), Record::Stamped) => table.root,
            (Some(table), Record::Covered) if is_replaced(table.root) => table.root,
            (Some(table), _) => table.oid,
            (None, Record::Created { .. }) => {
                oid_of(&self.transaction.connection, &self.name).await?
            }
            (None, _) => 0,
        })
    }
}

/// Copies the rows of the table `name` into the [`saved_table`] of the transaction's next step.
async fn save_rows(transaction: &Transaction, name: &TableName) -> Result<()> {
    transaction.ensure_store().await?;
    let saved = saved_table(transaction.run_id, transaction.steps.lock().len());
    transaction
        .execute(&format!("CREATE TABLE {saved} AS TABLE {name}"))
        .await?;
    Ok(())
}

/// The journal for a write with `record`, if it needs one. A stamped append uses one only to
/// fingerprint its rows, when their stamp would not single them out or would be slow to search for.
async fn open_journal(
    run: &PostgresRun,
    transaction: &Arc<Transaction>,
    table: &Arc<Table>,
    record: &Record,
    input_bytes: Option<u64>,
) -> Result<Option<Journal>> {
    match record {
        Record::Journaled { key, .. } => {
            transaction.ensure_store().await?;
            let help = "pramen.rollback is on, and its records need the right to read the table";
            let journal = Journal::open(run, transaction, table, key.clone()).await;
            journal.map(Some).map_err(|error| error.with_help(help))
        }
        Record::Stamped if table.is_readable => {
            let is_stamped_too =
                |step: &Step| step.record == Record::Stamped && step.root == table.root;
            let has_earlier = transaction.steps.lock().iter().any(is_stamped_too);
            if !has_earlier && !is_costly_to_search(table, input_bytes) {
                return Ok(None);
            }
            let key = key_of(table).unwrap_or_default().to_vec();
            Journal::open(run, transaction, table, key).await.map(Some)
        }
        _ => Ok(None),
    }
}

/// Adds `step` to the transaction's. If it keeps the run from being rolled back, a notice says so.
pub(super) fn push(run: &PostgresRun, transaction: &Transaction, step: Step) {
    if Undoable::is_on(run)
        && let Some(why) = step.obstacle()
    {
        run.events
            .notice(format!("this run cannot be rolled back: {why}"));
    }
    transaction.steps.lock().push(step);
}

/// The OID of the table `name`; 0 if there is none.
async fn oid_of(connection: &Connection, name: &TableName) -> Result<u32> {
    let query = "SELECT to_regclass($1)::oid";
    let oid = connection
        .value(query, &[(&name.to_string(), Type::TEXT)])
        .await?;
    Ok(oid.unwrap_or(0))
}

/// Records that the run has done something that no rollback can take back, and `why`.
pub(crate) fn record_irreversible(run: &PostgresRun, transaction: &Transaction, why: &str) {
    let step = Step::new(0, String::new(), Act::Other, irreversible(why));
    push(run, transaction, step);
}

/// Records DDL that has created the table `name` if `is_table`, or else an index on it.
pub(crate) async fn record_definition(
    run: &PostgresRun,
    transaction: &Transaction,
    name: &TableName,
    is_table: bool,
) -> Result<()> {
    let (oid, record) = if Undoable::is_on(run) {
        (
            oid_of(&transaction.connection, name).await?,
            Record::Created {
                state: State::default(),
            },
        )
    } else {
        (0, irreversible(TURNED_OFF))
    };
    if is_table {
        let table = name.plain(&transaction.database.name);
        push(run, transaction, Step::new(oid, table, Act::Create, record));
    } else if !transaction
        .steps
        .lock()
        .iter()
        .any(|step| step.oid == oid && step.act == Act::Create)
    {
        record_irreversible(
            run,
            transaction,
            "it created an index on a table that was there before",
        );
    }
    Ok(())
}
