//! A PostgreSQL table as a DataFusion `TableProvider`: its schema in Arrow, and the planning of a
//! scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use pramen_core::text::ExtensionType;

use super::origin::Origin;
use super::pushdown::condition;
use super::scan::{PIECE_PAGES, TableScan};
use super::select::Select;
use crate::postgres::catalog::{Column, Kind, Table, columns_of_query};
use crate::postgres::connect::{Connection, Database, READ_COMMITTED};
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::types::{PgType, TEXT_OID};
use crate::run::StatementContext;
use crate::run::scan::{SMALL_INPUT_BYTES, ScanExec};
use crate::sql::TableName;
use crate::{Error, Result};

/// The size that a row is taken to have, to estimate the bytes of a scan with a `LIMIT`.
const ASSUMED_ROW_BYTES: u64 = 256;

/// A table or view in an attached database, or a query on it, as it was when a statement was
/// planned.
#[derive(Debug)]
pub(crate) struct PostgresTable {
    /// The attached name.
    database: Arc<str>,
    origin: Origin,
    schema: SchemaRef,
}

impl PostgresTable {
    /// The table with the Arrow types that hold its values exactly.
    pub(crate) fn new(database: &Database, table: Arc<Table>) -> Self {
        Self::of(database, Origin::Table(table))
    }

    /// The name under which its database is attached.
    pub(crate) fn database(&self) -> &str {
        &self.database
    }

    /// The rows of `query`, which the server runs when they are read.
    pub(crate) async fn of_query(
        database: &Database,
        run: &PostgresRun,
        query: &str,
    ) -> Result<Self> {
        let query = query.trim_end().trim_end_matches(';');
        // The line ends keep a last comment from taking the parenthesis.
        let from = format!("(\n{query}\n) AS query");
        let describe = |connection: Arc<Connection>| {
            let from = &from;
            async move {
                // A pooler keeps a prepared statement only for the transaction that it is in.
                let is_own = Transaction::find(run, database).is_none();
                if is_own {
                    connection.begin(&format!("{READ_COMMITTED}, READ ONLY"), "");
                }
                // By itself it must be one whole statement, and in FROM one that only reads.
                columns_of_query(&connection, query).await?;
                let columns =
                    columns_of_query(&connection, &format!("SELECT * FROM {from}")).await?;
                if is_own {
                    connection.run("COMMIT").await?;
                }
                Ok(columns)
            }
        };
        let columns = run.with_connection(database, describe).await?;
        for (index, column) in columns.iter().enumerate() {
            if columns[..index]
                .iter()
                .any(|other| other.name == column.name)
            {
                let message = format!("the query gives two columns named {}", column.name);
                return Err(Error::invalid(message).with_help("give each its own name, with AS"));
            }
        }
        let columns = columns.into();
        Ok(Self::of(database, Origin::Query { from, columns }))
    }

    fn of(database: &Database, origin: Origin) -> Self {
        let fields: Vec<Field> = origin.columns().iter().map(Column::read_field).collect();
        Self {
            database: Arc::clone(&database.name),
            schema: Arc::new(Schema::new(fields)),
            origin,
        }
    }

    /// The database's attached name, and the table's own. A query has none.
    pub(crate) fn names(&self) -> Option<(&str, &TableName)> {
        Some((&self.database, &self.origin.table()?.name))
    }

    /// The table in which each `numeric` without a precision that is `wanted` has the smallest
    /// decimal type that holds all its values. Each costs the server a pass over the table.
    pub(crate) async fn with_decimals(
        &self,
        database: &Database,
        run: &PostgresRun,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut fields = Vec::new();
        for column in self.origin.columns() {
            let mut field = column.read_field();
            if ExtensionType::of(&field) == Some(ExtensionType::Numeric) && wanted(field.name()) {
                let data_type = self.decimal_type(database, run, column).await?;
                field = Field::new(field.name(), data_type, true);
            }
            fields.push(field);
        }
        Ok(Self {
            database: Arc::clone(&self.database),
            origin: self.origin.clone(),
            schema: Arc::new(Schema::new(fields)),
        })
    }

    /// The smallest decimal type that holds every value of the `numeric` `column`.
    async fn decimal_type(
        &self,
        database: &Database,
        run: &PostgresRun,
        column: &Column,
    ) -> Result<DataType> {
        let query = format!(
            "SELECT json_build_array(coalesce(max(scale({0}::numeric)), 0), \
             coalesce(length(trunc(max(abs({0}::numeric)))::text), 1)) FROM {1}",
            column.name,
            self.origin.sql()
        );
        let measure = |connection: Arc<Connection>| async move {
            connection.parse_json(connection.check(connection.try_long_query(&query).await)?)
        };
        let [scale, whole]: [i32; 2] = run
            .with_connection(database, measure)
            .await?
            .unwrap_or([0, 1]);
        // Two more digits, for rows that arrive meanwhile.
        Ok(match scale + whole + 2 {
            precision @ ..=38 => DataType::Decimal128(precision.max(18) as u8, scale as i8),
            _ => DataType::Decimal256(76, scale.min(60) as i8),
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
        let support = |filter: &&Expr| match condition(filter, self.origin.columns()) {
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
        let all = self.origin.columns();
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..all.len()).collect());
        let (columns, types): (Vec<String>, Vec<PgType>) = projection
            .iter()
            .map(|index| select_item(&all[*index]))
            .unzip();
        let conditions: Vec<String> = filters
            .iter()
            .filter_map(|filter| condition(filter, all))
            .map(|condition| condition.sql)
            .collect();
        // An update moves a row within its table. Its number keeps the order of insertion.
        let context = StatementContext::in_config(session.config())?;
        let table = self.origin.table().filter(|_| context.has_fixed_order);
        let order = table.and_then(|table| row_number(table));
        let is_whole = conditions.is_empty() && limit.is_none() && order.is_none();
        // Pieces need a lock before their snapshot, and only LOCK takes one without the other.
        let can_lock = |table: &Table| table.kind == Kind::Table && table.is_readable;
        let pieces = match self.origin.table() {
            Some(table) if is_whole && can_lock(table) && !table.has_children => {
                (table.pages / PIECE_PAGES).max(1)
            }
            _ => 1,
        };
        let all_bytes = self
            .origin
            .table()
            .map_or(SMALL_INPUT_BYTES, |table| table.bytes());
        let most_bytes = limit.map_or(u64::MAX, |rows| {
            (rows as u64).saturating_mul(ASSUMED_ROW_BYTES)
        });
        let scan = TableScan {
            database: Arc::clone(&self.database),
            origin: self.origin.clone(),
            schema: Arc::new(self.schema.project(&projection)?),
            bytes: all_bytes.min(most_bytes),
            pieces,
            select: Select {
                columns,
                conditions,
                order,
                limit,
                ..Select::default()
            },
            types,
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}

/// The name of the primary key of `table`, if that is one column of integers that may be read.
fn row_number(table: &Table) -> Option<String> {
    let mut key = table
        .columns
        .iter()
        .filter(|own| table.is_in_primary_key(own));
    let column = key.next().filter(|_| key.next().is_none())?;
    let is_integer = matches!(
        column.read_type(),
        PgType::Int2 | PgType::Int4 | PgType::Int8
    );
    (is_integer && table.is_readable).then(|| column.name.to_string())
}

/// The SQL that selects `column`, and the binary form in which its values then arrive. A type that
/// we cannot decode is selected as text.
fn select_item(column: &Column) -> (String, PgType) {
    let name = &column.name;
    match column.read_type() {
        PgType::Array(_, element) if *element == PgType::Other => {
            (format!("{name}::text[]"), PgType::Array(TEXT_OID, element))
        }
        // A cast to text is not always the type's own output: `inet` would gain a mask.
        PgType::Other => (
            format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
            PgType::Other,
        ),
        other => (name.to_string(), other),
    }
}
