//! `INSERT`: add the rows. They go straight into the table unless only `INSERT` can take them
//! there.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;

use super::bad_rows::{RowChange, RowChanges, StagedWrite, write_stage};
use super::copy::CopyIn;
use super::rounds::ROW;
use super::stage::{Stage, types_of};
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::postgres::catalog::{Kind, Table, TargetName};
use crate::postgres::connect::READ_COMMITTED;
use crate::postgres::transaction::Transaction;
use crate::postgres::types::Encoding;
use crate::sql::Binding;
use crate::sql::quote::list;
use crate::{Error, Fault, Result, TargetCounts};

/// A planned append.
#[derive(Debug)]
pub(super) struct Append {
    pub(super) table: Arc<Table>,
    /// How many connections it is to use. Each has a transaction of its own.
    connections: usize,
}

/// Whether the rows must go through a stage, because `COPY` cannot take them into `table` as they
/// are.
fn needs_stage(table: &Table, encodings: &[Encoding]) -> bool {
    !table.takes_copy()
        || encodings
            .iter()
            .any(|encoding| encoding.is_parsed_by_server)
}

impl PostgresTarget {
    /// Plans an append of `rows` to `table`, on one connection.
    pub(crate) fn append(
        database: &str,
        table: Arc<Table>,
        binding: &Binding,
        rows: &Schema,
    ) -> Result<Self> {
        let encodings = binding.encodings(&table, rows)?;
        Ok(Self::new(
            database,
            table.name.clone(),
            encodings,
            Verb::Append(Append {
                table,
                connections: 1,
            }),
        ))
    }

    /// Has an append use `connections`, with two-phase commit; or returns why it cannot. Other
    /// verbs are left as they are.
    pub(crate) fn parallelize(&mut self, connections: usize) -> Result<(), &'static str> {
        let Verb::Append(append) = &mut self.verb else {
            return Ok(());
        };
        if needs_stage(&append.table, &self.encodings) || append.table.kind == Kind::Foreign {
            Err("its rows cannot be copied straight into the table")
        } else if append.table.has_triggers || append.table.references_itself {
            Err("the table's triggers or foreign keys may need to see all of its new rows")
        } else {
            append.connections = connections;
            Ok(())
        }
    }

    /// Whether it is an append on several connections.
    pub(crate) fn is_parallel(&self) -> bool {
        matches!(&self.verb, Verb::Append(append) if append.is_parallel())
    }
}

impl Append {
    /// Whether it is to use several connections.
    pub(super) fn is_parallel(&self) -> bool {
        self.connections > 1
    }

    /// Starts the `COPY`, on as many of the wanted connections as the server has room for.
    pub(super) async fn open(&self, writer: &Writer) -> Result<(CopyIn, Finalizer)> {
        if !self.is_parallel() || writer.recording.journal().is_some() {
            return open(writer, Arc::clone(&self.table), false).await;
        }
        // Two of our own connections that write one key would wait for each other for ever, and the
        // server cannot see it. Neither may one of them queue behind an ALTER that waits for
        // another.
        let lock = format!("LOCK {} IN ROW EXCLUSIVE MODE", self.table.name);
        const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '3s'";
        writer
            .transaction
            .execute(&format!("{lock}; {SET_LOCK_TIMEOUT}"))
            .await?;
        let join = format!("{lock} NOWAIT; {SET_LOCK_TIMEOUT}");
        let mut connections = writer
            .database
            .extra_connections(self.connections - 1, |extra| {
                extra.begin(READ_COMMITTED, &join)
            })
            .await;
        for connection in &connections {
            Transaction::enlist(&writer.run, &writer.database, Arc::clone(connection));
        }
        writer.recording.add_siblings(&connections);
        connections.push(Arc::clone(&writer.transaction.connection));
        if connections.len() < self.connections {
            writer.run.events.notice(format!(
                "the server had room for only {} of {} connections",
                connections.len(),
                self.connections
            ));
        }
        let copy = CopyIn::start(&connections, &self.table.name, &writer.encodings, false).await?;
        Ok((
            copy.with_errors(timeout_as_contention),
            finalize(Arc::clone(&self.table), None),
        ))
    }
}

/// Takes a timeout of a parallel append for a wait of one of its connections on another. The run
/// then starts over on one connection, where a repeated key is an ordinary error.
fn timeout_as_contention(error: Error) -> Error {
    if error.fault() == Some(Fault::Timeout) {
        Error::external(
            Fault::Contention,
            "the connections of a parallel append waited for each other",
        )
    } else {
        error
    }
}

/// Adds rows to `table` on the run's own connection. With `is_empty`, this transaction has just
/// truncated it.
pub(super) async fn open(
    writer: &Writer,
    table: Arc<Table>,
    is_empty: bool,
) -> Result<(CopyIn, Finalizer)> {
    if writer.filled.is_some()
        || writer.search.is_some()
        || needs_stage(&table, &writer.encodings)
        || writer.recording.journal().is_some()
    {
        let (copy, stage) =
            Stage::open(writer, types_of(&table, &writer.encodings)?, false).await?;
        return Ok((copy, finalize(table, Some(stage))));
    }
    let copy = CopyIn::start(
        &[Arc::clone(&writer.transaction.connection)],
        &table.name,
        &writer.encodings,
        is_empty && table.kind == Kind::Table,
    )
    .await?;
    Ok((copy, finalize(table, None)))
}

/// An insert of all the rows of a stage into a table.
struct Insert(Arc<Table>);

impl Insert {
    fn target(&self) -> TargetName {
        TargetName {
            table: self.0.name.clone(),
            alias: None,
        }
    }
}

#[async_trait]
impl StagedWrite for Insert {
    fn table(&self) -> &Arc<Table> {
        &self.0
    }

    fn changes(&self, writer: &Writer, rows: &str) -> Result<RowChanges> {
        Ok(RowChanges {
            target: self.target(),
            all: vec![RowChange::copying(writer, rows, ROW, "true".to_owned())],
            version_key: Vec::new(),
            is_in_utc: false,
        })
    }

    async fn write(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let columns = list(writer.columns());
        let target = self.target();
        let insert = format!(
            "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {stage}"
        );
        let journaled = writer
            .recording
            .journal()
            .map(|journal| journal.writing(&insert, &target));
        let stored = writer
            .transaction
            .execute(&journaled.unwrap_or(insert))
            .await?;
        Ok(TargetCounts::inserted(stored).among(copied.sent))
    }
}

/// Moves the rows from `stage`, if there is one, into `table`, and gives the notices that are due.
fn finalize(table: Arc<Table>, stage: Option<Stage>) -> Finalizer {
    finalizer(async move |writer, copied| {
        let counts = match stage {
            Some(stage) => write_stage(&Insert(Arc::clone(&table)), &writer, stage, copied).await?,
            None => TargetCounts::inserted(copied.stored).among(copied.sent),
        };
        writer.report_skipped(counts.inserted + counts.unchanged, counts.inserted);
        writer
            .report_sequences(&table, writer.columns().collect())
            .await?;
        Ok(counts)
    })
}
