//! Reading a table by binary `COPY`. A large one is read in ranges of pages, on several connections
//! that share one snapshot.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::CopyOutStream;

use super::origin::Origin;
use super::select::Select;
use crate::postgres::catalog::{Kind, Table, after_check};
use crate::postgres::connect::{Connection, Database, READ_COMMITTED, in_utc};
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::types::{Decoder, PgType};
use crate::run::StatementContext;
use crate::run::scan::{Pieces, Scan};
use crate::run::stream::{Batches, spill};
use crate::sql::quote::{joined, literal};
use crate::{Error, Result};

/// The size of a piece: 4 MiB, with the usual size of page.
pub(super) const PIECE_PAGES: u64 = 512;
/// A table of up to 1 MiB is read before its rows are asked for.
const MAX_EAGER_PAGES: u64 = 128;
const MAX_CONNECTIONS: usize = 4;
/// The mode of the transactions that read a table in pieces.
const ONE_SNAPSHOT: &str = "ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// Settings that fix the text of the types that are read as text.
const SETTINGS: &str =
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3";

/// A planned read of one table. In a database that the run has written to, it reads on the run's
/// own connection, and so sees those writes.
#[derive(Debug, Clone)]
pub(crate) struct TableScan {
    /// The attached name.
    pub(crate) database: Arc<str>,
    pub(super) origin: Origin,
    /// If there are several pieces, it has nothing but columns.
    pub(super) select: Select,
    pub(super) schema: SchemaRef,
    /// The binary form of each column of `schema`.
    pub(super) types: Vec<PgType>,
    /// An estimate of how much it reads.
    pub(super) bytes: u64,
    /// Into how many ranges of pages it is divided; at least 1.
    pub(super) pieces: u64,
}

impl fmt::Display for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.database, self.select.shown(&self.origin))
    }
}

impl Scan for TableScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn width(&self, cores: usize) -> usize {
        cores.clamp(2, MAX_CONNECTIONS)
    }

    /// Its batches are small, and a piece that waits idles a connection.
    fn ahead(&self) -> usize {
        16
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let start = async move {
            let run = PostgresRun::of(&context)?;
            let database = run.database(&self.database)?;
            if let Some(transaction) = Transaction::find(&run, &database) {
                self.origin.lock(&transaction.connection).await?;
                // The connection must be free again before anything waits for these rows.
                let rows = in_utc(
                    &transaction.connection,
                    spill(
                        self.copy_out(Arc::clone(&transaction.connection), None),
                        &context,
                    ),
                )
                .await?;
                return Ok(futures::stream::iter([Ok(rows)]).boxed());
            }
            let calls_models = StatementContext::of(&context)?.calls_models;
            let is_large = |table: &Arc<Table>| table.pages > MAX_EAGER_PAGES;
            if self.origin.table().is_some_and(is_large) && !calls_models {
                // A large read starts when its rows are asked for. Otherwise a join's second table
                // could take a pooler's last connection, and wait there for the first.
                let pieces = futures::stream::once(self.read_outside_run(database));
                return Ok(pieces.try_flatten().boxed());
            }
            let pieces = self.read_outside_run(database).await?;
            if !calls_models {
                return Ok::<_, Error>(pieces);
            }
            // Models may take hours, and the snapshot and the lock should not be held for so long.
            let rows = spill(pieces.try_flatten().boxed(), &context).await?;
            Ok(futures::stream::iter([Ok(rows)]).boxed())
        };
        // On a task of its own, so that it goes on whether or not this scan is being polled.
        crate::run::stream::spawned(futures::stream::once(start), 1)
            .try_flatten()
            .boxed()
    }
}

impl TableScan {
    /// Whether some of its rows are those of `table`, in its own `database`. The server is asked
    /// about views, partitions and queries.
    pub(crate) async fn reads(
        &self,
        run: &PostgresRun,
        database: &Database,
        table: &Table,
    ) -> Result<bool> {
        if self.origin.table().is_some_and(|own| own.oid == table.oid) {
            return Ok(true);
        }
        Ok(self.may_read(table) && database.shares_rows(run, &self.origin.sql(), table).await?)
    }

    /// SQL that is true of each row of `table` that it reads, and perhaps of others.
    pub(crate) fn condition_on(&self, table: &Table) -> String {
        let is_own = self.origin.table().is_some_and(|own| own.oid == table.oid);
        match &self.select.conditions[..] {
            conditions @ [_, ..] if is_own => joined(conditions, " AND "),
            _ => "true".to_owned(),
        }
    }

    /// Whether some of its rows may be those of `table`, in the same database.
    pub(crate) fn may_read(&self, table: &Table) -> bool {
        let Some(own) = self.origin.table() else {
            return true;
        };
        let Table {
            oid,
            kind,
            has_children,
            has_row_security,
            ..
        } = &**own;
        let is_plain = matches!(kind, Kind::Table | Kind::MaterializedView)
            && !has_children
            && !has_row_security;
        *oid == table.oid || !is_plain || table.kind != Kind::Table || table.has_children
    }

    /// The query for the piece at `index`, of a scan that has several.
    fn piece_query(&self, index: u64) -> String {
        let mut bounds = Vec::new();
        if index > 0 {
            bounds.push(format!("ctid >= '({},0)'", index * PIECE_PAGES));
        }
        if index + 1 < self.pieces {
            bounds.push(format!("ctid < '({},0)'", (index + 1) * PIECE_PAGES));
        }
        format!(
            "{} WHERE {}",
            self.select.sql(&self.origin),
            joined(bounds, " AND ")
        )
    }

    /// The rows of one `piece`, or else of the whole scan. `connection` must have locked the table.
    /// For the whole scan, this also checks that the table's columns are still as planned.
    fn copy_out(&self, connection: Arc<Connection>, piece: Option<u64>) -> Batches {
        let decoder = Decoder::new(
            self.origin.shown(&self.database),
            Arc::clone(&self.schema),
            self.types.clone(),
        );
        let query = piece.map_or_else(
            || self.select.sql(&self.origin),
            |index| self.piece_query(index),
        );
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let unchecked = self.origin.table().filter(|_| piece.is_none()).cloned();
        let start = async move {
            let copy = async {
                connection.check(
                    connection
                        .request(connection.client.copy_out(&statement))
                        .await,
                )
            };
            let messages = match unchecked {
                Some(table) => after_check(table.check_readable(&connection), copy).await?,
                None => copy.await?,
            };
            Ok::<_, Error>(decoded(messages, decoder, connection))
        };
        futures::stream::once(start).try_flatten().boxed()
    }

    /// `first` and some more connections, all in one snapshot. That is taken under the table's
    /// lock: one from before a `TRUNCATE` or a rewrite would find the table empty.
    async fn in_one_snapshot(
        &self,
        table: &Table,
        database: &Database,
        first: Arc<Connection>,
    ) -> Result<Vec<Arc<Connection>>> {
        let lock = format!("LOCK {} IN ACCESS SHARE MODE", table.name);
        first.begin(ONE_SNAPSHOT, &format!("{SETTINGS}; {lock}"));
        let export = first.value::<String>("SELECT pg_export_snapshot()", &[]);
        let snapshot = after_check(table.check_readable(&first), export)
            .await?
            .unwrap_or_default();
        // The others must not queue behind someone who is waiting for the first.
        let join = format!(
            "SET TRANSACTION SNAPSHOT {}; {SETTINGS}; {lock} NOWAIT",
            literal(snapshot)
        );
        let others = self.width(crate::run::stream::cores()) - 1;
        let others = database
            .extra_connections(others, |extra| extra.begin(ONE_SNAPSHOT, &join))
            .await;
        Ok([first].into_iter().chain(others).collect())
    }

    /// The pieces, read in read-only transactions on connections from the pool.
    async fn read_outside_run(self: Arc<Self>, database: Arc<Database>) -> Result<Pieces> {
        let first = database.connect().await?;
        let connections = if let Some(table) = self.origin.table()
            && self.pieces > 1
        {
            self.in_one_snapshot(table, &database, first).await?
        } else {
            // The query's snapshot is its own, and so later than the lock.
            first.begin(&format!("{READ_COMMITTED}, READ ONLY"), SETTINGS);
            self.origin.lock(&first).await?;
            vec![first]
        };
        let (free, next_free) = mpsc::unbounded_channel();
        for connection in &connections {
            // The receiver is at hand, so this cannot fail.
            let _ = free.send(Arc::clone(connection));
        }
        let readers = Arc::new(Readers {
            database,
            connections,
            free,
            next_free: Mutex::new(next_free),
            pieces_left: self.pieces.into(),
        });
        let count = self.pieces;
        let piece = move |index: u64| {
            let scan = Arc::clone(&self);
            let readers = Arc::clone(&readers);
            // Connections are taken in the pieces' order, so the one that is awaited always has
            // one.
            async move {
                let connection = readers.take().await?;
                let piece = (scan.pieces > 1).then_some(index);
                let rows = scan.copy_out(Arc::clone(&connection), piece);
                let end = futures::stream::once(async move {
                    readers.finished(connection).await.err().map(Err)
                });
                Ok(rows.chain(end.filter_map(std::future::ready)).boxed())
            }
        };
        Ok(futures::stream::iter(0..count).then(piece).boxed())
    }
}

/// The batches that `decoder` makes of the `messages` of a `COPY` on `connection`.
fn decoded(messages: CopyOutStream, decoder: Decoder, connection: Arc<Connection>) -> Batches {
    let state = (Box::pin(messages.fuse()), decoder, connection);
    futures::stream::try_unfold(state, |(mut messages, mut decoder, connection)| async {
        let fill = async {
            while let Some(message) = messages.try_next().await? {
                if decoder.push(&message) {
                    break;
                }
            }
            Ok(())
        };
        connection.check(connection.watched(fill).await)?;
        Ok(decoder
            .flush()?
            .map(|batch| (batch, (messages, decoder, connection))))
    })
    .boxed()
}

/// The connections of one scan. If it is dropped unfinished they are closed, which cancels their
/// queries.
struct Readers {
    database: Arc<Database>,
    connections: Vec<Arc<Connection>>,
    /// The two ends of the queue of connections that no piece is using.
    free: mpsc::UnboundedSender<Arc<Connection>>,
    next_free: Mutex<mpsc::UnboundedReceiver<Arc<Connection>>>,
    pieces_left: AtomicU64,
}

impl Readers {
    /// Waits for a connection that no piece is using.
    async fn take(&self) -> Result<Arc<Connection>> {
        let connection = self.next_free.lock().await.recv().await;
        connection.ok_or_else(|| Error::internal("a scan has lost its queue of connections"))
    }

    /// Frees the `connection` of a piece that is read. After the last piece, all the connections
    /// end their transactions and go back to the pool.
    async fn finished(&self, connection: Arc<Connection>) -> Result<()> {
        let _ = self.free.send(connection);
        if self.pieces_left.fetch_sub(1, Ordering::AcqRel) == 1 {
            for connection in &self.connections {
                connection.run("COMMIT").await?;
                self.database.release(Arc::clone(connection));
            }
        }
        Ok(())
    }
}
