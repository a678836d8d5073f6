//! A PostgreSQL table as a DataFusion `TableProvider`: its schema in Arrow, and the planning of a
//! scan.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use pramen_core::text::ExtensionType;

use super::pushdown::condition;
use super::scan::{PIECE_PAGES, TableScan};
use crate::Result;
use crate::postgres::catalog::{Column, Kind, Table};
use crate::postgres::connect::{Connection, Database};
use crate::postgres::transaction::PostgresRun;
use crate::postgres::types::{PgType, TEXT_OID};
use crate::run::scan::ScanExec;
use crate::sql::TableName;
use crate::sql::quote::{joined, list};

/// The size that a row is taken to have, to estimate the bytes of a scan with a `LIMIT`.
const ASSUMED_ROW_BYTES: u64 = 256;

/// A table or view in an attached database, as it was when a statement was planned.
#[derive(Debug)]
pub(crate) struct PostgresTable {
    /// The attached name.
    database: Arc<str>,
    table: Arc<Table>,
    schema: SchemaRef,
}

impl PostgresTable {
    /// The table with a schema that any query can be planned over. A `numeric` with no precision
    /// has no counterpart in Arrow, so it is some decimal here, until [`Self::fitted`] makes it
    /// exact.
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

    /// The database's attached name, and the table's own.
    pub(crate) fn names(&self) -> (&str, &TableName) {
        (&self.database, &self.table.name)
    }

    /// Whether some column's type differs from the one that holds its values exactly.
    pub(crate) fn is_provisional(&self) -> bool {
        self.table
            .columns
            .iter()
            .zip(self.schema.fields())
            .any(|(column, field)| column.read_type().field(field.name()) != **field)
    }

    /// The table with an exact type for each `numeric` that has no precision. Such a column keeps
    /// its very digits, as text, unless it is among `computed`. Then it gets the smallest decimal
    /// type that holds all its values, which costs the server a pass over the table.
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
                let data_type = self.decimal_type(database, run, column).await?;
                *field = Field::new(field.name(), data_type, true);
            }
        }
        Ok(Self {
            database: Arc::clone(&self.database),
            table: Arc::clone(&self.table),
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
            column.name, self.table.name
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
        let (columns, types): (Vec<String>, Vec<PgType>) = projection
            .iter()
            .map(|index| select_item(&self.table.columns[*index]))
            .unzip();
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
            table: Arc::clone(&self.table),
            schema: Arc::new(self.schema.project(&projection)?),
            bytes: limit
                .map_or(u64::MAX, |rows| {
                    (rows as u64).saturating_mul(ASSUMED_ROW_BYTES)
                })
                .min(self.table.bytes()),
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
