//! Statements in DataFusion's own grammar: queries, `SET`, and writes to tables in memory.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::TableReference;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DdlStatement, DmlStatement, LogicalPlan, Statement, WriteOp};

use super::PhysicalPlanner;
use super::query::{PhysicalQuery, QueryPlanner, Requirements};
use crate::catalog::{MemoryTable, Relation};
use crate::plan::derived::derivation_after;
use crate::plan::query::Query;
use crate::sql::IfExists;
use crate::{Error, Result};

/// What a statement in DataFusion's grammar turns out to be.
pub(crate) enum NativeStatement {
    /// Its rows go to the job's output.
    Query(Box<PhysicalQuery>),
    Set {
        name: String,
        value: String,
    },
    WriteMemory(Box<MemoryWrite>),
}

impl NativeStatement {
    pub(super) fn query(&self) -> Option<&PhysicalQuery> {
        match self {
            Self::Query(query) => Some(query),
            Self::WriteMemory(write) => Some(&write.query),
            Self::Set { .. } => None,
        }
    }
}

/// `CREATE TABLE` or `INSERT`, for a table in memory.
pub(crate) struct MemoryWrite {
    pub(crate) name: TableReference,
    pub(crate) query: PhysicalQuery,
    /// The table that the query's rows are added to; an empty one for `CREATE TABLE`.
    pub(crate) table: MemoryTable,
    pub(crate) if_exists: IfExists,
}

pub(super) async fn plan(
    planner: &PhysicalPlanner<'_>,
    statement: &Query,
) -> Result<NativeStatement> {
    let requirements = Requirements {
        prints_numbers: !statement.writes_memory(),
        // A later statement may collect the table's rows for a model, in their order.
        keeps_order: statement.writes_memory() && !planner.catalog.definitions.models.is_empty(),
        ..Requirements::default()
    };
    let query = QueryPlanner::new(planner, statement, requirements);
    match query.logical(None).await? {
        LogicalPlan::Statement(Statement::SetVariable(set)) => {
            if set.variable.ends_with("time_zone") {
                return Err(Error::invalid("the session's time zone is always UTC")
                    .with_help("convert with AT TIME ZONE"));
            }
            if set.variable.starts_with("datafusion.sql_parser.") {
                let message = format!("{} is not supported", set.variable);
                return Err(Error::invalid(message).with_help(
                    "SQL is read as PostgreSQL reads it: quote a name, or write NULLS FIRST",
                ));
            }
            Ok(NativeStatement::Set {
                name: set.variable,
                value: set.value,
            })
        }
        LogicalPlan::Statement(_) => {
            Err(Error::invalid("RESET is not supported").with_help("SET the value that you want"))
        }
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => {
            let if_exists = IfExists::new(create.or_replace, create.if_not_exists);
            write_memory(
                &query,
                statement,
                create.name,
                create.input,
                None,
                if_exists,
            )
            .await
        }
        LogicalPlan::Dml(insert) => {
            let table = appended_table(planner, &insert)?;
            write_memory(
                &query,
                statement,
                insert.table_name,
                insert.input,
                Some(table),
                IfExists::Replace,
            )
            .await
        }
        plan => {
            if let LogicalPlan::Explain(explain) = &plan {
                // DataFusion would show a refusal as if it were a plan.
                query.physical(explain.plan.as_ref().clone()).await?;
            }
            Ok(NativeStatement::Query(Box::new(
                query.physical(plan).await?,
            )))
        }
    }
}

/// The table in memory that `insert` appends to. DataFusion writes nothing else for us.
fn appended_table<'a>(
    planner: &PhysicalPlanner<'a>,
    insert: &DmlStatement,
) -> Result<&'a MemoryTable> {
    let relations = &planner.catalog.definitions.relations;
    match (relations.get(insert.table_name.table()), &insert.op) {
        (Some(Relation::Memory(table)), WriteOp::Insert(InsertOp::Append)) => Ok(table),
        _ => Err(Error::invalid(format!(
            "`{}` cannot be written this way",
            insert.table_name
        ))
        .with_help(
            "write to a table of an attached database, as in pg.table, or COPY ... TO files",
        )),
    }
}

async fn write_memory(
    planner: &QueryPlanner<'_>,
    statement: &Query,
    name: TableReference,
    input: Arc<LogicalPlan>,
    existing: Option<&MemoryTable>,
    if_exists: IfExists,
) -> Result<NativeStatement> {
    if name.schema().is_some() {
        return Err(
            Error::invalid(format!("`{name}` cannot be written this way")).with_help(
                "a table in memory has a plain name; for a database, start with INSERT INTO or \
                 CREATE TABLE",
            ),
        );
    }
    let query = planner.physical(LogicalPlan::clone(&input)).await?;
    let mut table = match existing {
        Some(table) if !table.batches.is_empty() => table.clone(),
        _ => MemoryTable {
            schema: Arc::new(nullable(&query.plan.schema())),
            batches: Vec::new(),
            history: existing.map(|own| own.history.clone()).unwrap_or_default(),
            origins: Vec::new(),
            derivation: existing.and_then(|table| table.derivation.clone()),
        },
    };
    table.origins.extend(planner.origins());
    table.history.extend(planner.filled.take(), name.table());
    table.derivation = derivation_after(&table, statement, &input)?;
    Ok(NativeStatement::WriteMemory(Box::new(MemoryWrite {
        name,
        query,
        table,
        if_exists,
    })))
}

/// A later `INSERT` may bring a NULL to any column.
fn nullable(schema: &Schema) -> Schema {
    let fields = schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    Schema::new(fields.collect::<Fields>())
}
