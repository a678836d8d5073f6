//! Reading a table by binary `COPY`. A large one is read in ranges of pages, on several connections
//! that share one snapshot.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use pramen_core::text::ExtensionType;
use tokio::sync::{Mutex, mpsc};

use super::catalog::{Kind, Table};
use super::connection::{Connection, READ_COMMITTED};
use super::database::Database;
use super::decode::Decoder;
use super::locks::{Access, after_check};
use super::pushdown::condition;
use super::transaction::{Transaction, in_utc};
use super::types::{PgType, TEXT_OID};
use crate::postgres::transaction::PostgresRun;
use crate::run::StatementContext;
use crate::run::scan::{Pieces, Scan, ScanExec};
use crate::run::stream::{Batches, spill};
use crate::sql::TableName;
use crate::sql::quote::{joined, list, literal};
use crate::{Error, Result};

const PAGE_BYTES: u64 = 8192;
const PIECE_PAGES: u64 = 512;
const MOST_CONNECTIONS: usize = 4;
const ONE_SNAPSHOT: &str = "ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// They fix the text of the types that are read as text.
const SETTINGS: &str =
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3";

#[derive(Debug)]
pub(crate) struct PostgresTable {
    database: Arc<str>,
    table: Arc<Table>,
    schema: SchemaRef,
}

impl PostgresTable {
    /// A `numeric` with no precision has no counterpart in Arrow. Here it is a decimal, so that any
    /// query over it can be planned; [`Self::fitted`] then makes it exact.
    pub(crate) fn provisional(database: &Database, table: Arc<Table>) -> Self {
        let fields = table.columns.iter().map(|column| {
            match column.read_type().field(column.name.as_str()) {
                field if ExtensionType::of(&field) == Some(ExtensionType::Numeric) => {
                    Field::new(field.name(), DataType::Decimal128(38, 10), true)
                }
                field => field,
            }
        });
        Self {
            database: Arc::clone(&database.name),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            table,
        }
    }

    /// The attached name, and the table's.
    pub(crate) fn names(&self) -> (&str, &TableName) {
        (&self.database, &self.table.name)
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.table
            .columns
            .iter()
            .zip(self.schema.fields())
            .any(|(column, field)| column.read_type().field(field.name()) != **field)
    }

    /// Such a column keeps its very digits, as text, unless it is among `computed`: then it gets
    /// the smallest decimal type that holds all its values, which costs the server a pass over the
    /// table.
    pub(crate) async fn fitted(
        &self,
        database: &Database,
        run: &PostgresRun,
        computed: &HashSet<String>,
    ) -> Result<Self> {
        let mut fields: Vec<Field> = self
            .table
            .columns
            .iter()
            .map(|column| column.read_type().field(column.name.as_str()))
            .collect();
        for (field, column) in fields.iter_mut().zip(&self.table.columns) {
            if ExtensionType::of(field) == Some(ExtensionType::Numeric)
                && computed.contains(field.name())
            {
                let query = format!(
                    "SELECT json_build_array(coalesce(max(scale({0}::numeric)), 0), \
                     coalesce(length(trunc(max(abs({0}::numeric)))::text), 1)) FROM {1}",
                    column.name, self.table.name
                );
                let measure = |connection: Arc<Connection>| async move {
                    connection
                        .parse_json(connection.check(connection.try_long_query(&query).await)?)
                };
                let [scale, whole]: [i32; 2] =
                    database.within(run, measure).await?.unwrap_or([0, 1]);
                // Two more digits, for rows that arrive meanwhile.
                let data_type = match scale + whole + 2 {
                    precision @ ..=38 => DataType::Decimal128(precision.max(18) as u8, scale as i8),
                    _ => DataType::Decimal256(76, scale.min(60) as i8),
                };
                *field = Field::new(field.name(), data_type, true);
            }
        }
        Ok(Self {
            database: Arc::clone(&self.database),
            table: Arc::clone(&self.table),
            schema: Arc::new(Schema::new(fields)),
        })
    }
}

#[async_trait]
impl TableProvider for PostgresTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DfResult<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match condition(filter, &self.table) {
            Some(condition) if condition.is_exact => TableProviderFilterPushDown::Exact,
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.table.columns.len()).collect());
        let columns = projection
            .iter()
            .map(|index| &self.table.columns[*index])
            .map(|column| match &column.read_type() {
                PgType::Array(_, element) if **element == PgType::Other => (
                    format!("{}::text[]", column.name),
                    PgType::Array(TEXT_OID, element.clone()),
                ),
                // A cast to text is not always the type's own output: `inet` would gain a mask.
                PgType::Other => (
                    format!(
                        "CASE WHEN num_nulls({0}) = 0 THEN concat({0}) END",
                        column.name
                    ),
                    PgType::Other,
                ),
                other => (column.name.to_string(), other.clone()),
            });
        let (columns, types): (Vec<String>, Vec<PgType>) = columns.unzip();
        let conditions: Vec<String> = filters
            .iter()
            .filter_map(|filter| condition(filter, &self.table))
            .map(|condition| condition.sql)
            .collect();
        let mut query = format!("SELECT {} FROM {}", list(columns), self.table.name);
        if !conditions.is_empty() {
            query += &format!(" WHERE {}", joined(&conditions, " AND "));
        }
        if let Some(limit) = limit {
            query += &format!(" LIMIT {limit}");
        }
        let is_whole = conditions.is_empty() && limit.is_none();
        // Pieces need a lock before their snapshot, and only LOCK takes one without the other.
        let can_lock = self.table.kind == Kind::Table && self.table.is_readable;
        let is_divisible = is_whole && can_lock && !self.table.has_children;
        let scan = TableScan {
            database: Arc::clone(&self.database),
            table: self.table.name.plain(&self.database),
            source: Arc::clone(&self.table),
            schema: Arc::new(self.schema.project(&projection)?),
            bytes: limit
                .map_or(u64::MAX, |rows| (rows as u64).saturating_mul(256))
                .min(self.table.pages * PAGE_BYTES),
            pieces: if is_divisible {
                (self.table.pages / PIECE_PAGES).max(1)
            } else {
                1
            },
            query,
            types,
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}

#[derive(Debug)]
pub(crate) struct TableScan {
    pub(crate) database: Arc<str>,
    table: String,
    source: Arc<Table>,
    query: String,
    schema: SchemaRef,
    types: Vec<PgType>,
    bytes: u64,
    pieces: u64,
}

impl fmt::Display for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.database, self.query)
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
        cores.clamp(2, MOST_CONNECTIONS)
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
                self.source
                    .lock(&transaction.connection, Access::Read)
                    .await?;
                // The connection must be free again before anything waits for these rows.
                let rows = in_utc(
                    &transaction.connection,
                    spill(self.copy_out(Arc::clone(&transaction.connection), &self.query)),
                )
                .await?;
                return Ok(futures::stream::iter([Ok(rows)]).boxed());
            }
            let pieces = self.apart(database).await?;
            if !StatementContext::of(&context)?.calls_models {
                return Ok::<_, Error>(pieces);
            }
            Ok(futures::stream::iter([Ok(spill(pieces.try_flatten().boxed()).await?)]).boxed())
        };
        // As one piece of its own, so that it goes on whether or not this scan is being polled.
        crate::run::stream::spawned(futures::stream::once(start), 1)
            .try_flatten()
            .boxed()
    }
}

impl TableScan {
    /// Whether some of its rows may be those of `table`, in the same database.
    pub(crate) fn may_read(&self, table: &Table) -> bool {
        let Table {
            oid,
            kind,
            has_children,
            has_row_security,
            ..
        } = &*self.source;
        let is_plain = matches!(kind, Kind::Table | Kind::MaterializedView)
            && !has_children
            && !has_row_security;
        *oid == table.oid || !is_plain || table.kind != Kind::Table || table.has_children
    }

    /// `connection` must have locked the table. If `query` is the whole scan, the table's types are
    /// checked here.
    fn copy_out(&self, connection: Arc<Connection>, query: &str) -> Batches {
        let decoder = Decoder::new(
            self.table.clone(),
            Arc::clone(&self.schema),
            self.types.clone(),
        );
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let unchecked = (query == self.query).then(|| Arc::clone(&self.source));
        let start = async move {
            let copy = async {
                connection.check(connection.ask(connection.client.copy_out(&statement)).await)
            };
            let messages = match unchecked {
                Some(table) => after_check(table.check_readable(&connection), copy).await?,
                None => copy.await?,
            };
            Ok::<_, Error>(futures::stream::try_unfold(
                (Box::pin(messages.fuse()), decoder, connection),
                |(mut messages, mut decoder, connection)| async {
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
                },
            ))
        };
        futures::stream::once(start).try_flatten().boxed()
    }

    /// Connections that share one snapshot. It is taken under the table's lock: one from before a
    /// `TRUNCATE` or a rewrite would find the table empty.
    async fn in_one_snapshot(
        &self,
        database: &Database,
        first: Arc<Connection>,
    ) -> Result<Vec<Arc<Connection>>> {
        let lock = format!("LOCK {} IN ACCESS SHARE MODE", self.source.name);
        first.begin(ONE_SNAPSHOT, &format!("{SETTINGS}; {lock}"));
        let export = first.value::<String>("SELECT pg_export_snapshot()", &[]);
        let snapshot = after_check(self.source.check_readable(&first), export)
            .await?
            .unwrap_or_default();
        // The others must not queue behind someone who is waiting for the first.
        let join = format!(
            "SET TRANSACTION SNAPSHOT {}; {SETTINGS}; {lock} NOWAIT",
            literal(snapshot)
        );
        let others = self.width(crate::run::stream::cores()) - 1;
        let others = database
            .extra(others, |extra| extra.begin(ONE_SNAPSHOT, &join))
            .await;
        Ok([first].into_iter().chain(others).collect())
    }

    /// The pieces, read outside any run.
    async fn apart(self: Arc<Self>, database: Arc<Database>) -> Result<Pieces> {
        let first = database.connect().await?;
        let connections = if self.pieces > 1 {
            self.in_one_snapshot(&database, first).await?
        } else {
            // The query's snapshot is its own, and so later than the lock.
            first.begin(&format!("{READ_COMMITTED}, READ ONLY"), SETTINGS);
            self.source.lock(&first, Access::Read).await?;
            vec![first]
        };
        let (free, taken) = mpsc::unbounded_channel();
        connections
            .iter()
            .for_each(|connection| drop(free.send(Arc::clone(connection))));
        let readers = Arc::new(Readers {
            database,
            connections,
            free,
            taken: Mutex::new(taken),
            pieces_left: self.pieces.into(),
        });
        let count = self.pieces;
        let piece = move |index: u64| {
            let (this, readers) = (Arc::clone(&self), Arc::clone(&readers));
            // Connections are taken in the pieces' order, so the one that is awaited always has
            // one.
            async move {
                let connection = readers
                    .taken
                    .lock()
                    .await
                    .recv()
                    .await
                    .ok_or_else(Error::cancelled)?;
                let from = (index > 0).then(|| format!("ctid >= '({},0)'", index * PIECE_PAGES));
                let to = (index + 1 < this.pieces)
                    .then(|| format!("ctid < '({},0)'", (index + 1) * PIECE_PAGES));
                let range = joined([from, to].into_iter().flatten(), " AND ");
                let rows = this.copy_out(
                    Arc::clone(&connection),
                    &if range.is_empty() {
                        this.query.clone()
                    } else {
                        format!("{} WHERE {range}", this.query)
                    },
                );
                let end = futures::stream::once(async move {
                    readers.finished(connection).await.err().map(Err)
                });
                Ok(rows.chain(end.filter_map(std::future::ready)).boxed())
            }
        };
        Ok(futures::stream::iter(0..count).then(piece).boxed())
    }
}

/// The connections of one scan. If it is dropped unfinished they are closed, which cancels their
/// queries.
struct Readers {
    database: Arc<Database>,
    connections: Vec<Arc<Connection>>,
    free: mpsc::UnboundedSender<Arc<Connection>>,
    taken: Mutex<mpsc::UnboundedReceiver<Arc<Connection>>>,
    pieces_left: std::sync::atomic::AtomicU64,
}

impl Readers {
    async fn finished(&self, connection: Arc<Connection>) -> Result<()> {
        drop(self.free.send(connection));
        if self
            .pieces_left
            .fetch_sub(1, std::sync::atomic::Ordering::AcqRel)
            == 1
        {
            for connection in &self.connections {
                connection.run("COMMIT").await?;
                self.database.release(Arc::clone(connection));
            }
        }
        Ok(())
    }
}
