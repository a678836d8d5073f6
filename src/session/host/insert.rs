//! From a host's `INSERT` into an attached database to the plan of the same write.
//!
//! DataFusion has by then added a cast to each column, which may lose digits, and a NULL for each
//! column that was left out, where the server would give its default. Both are taken out again.

use datafusion::common::ScalarValue;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    Distinct, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp,
};

use crate::plan::{Query, StatementPlan, WritePlan};
use crate::postgres::PostgresTable;
use crate::sql::quote::Ident;
use crate::sql::{AttachedTable, Binding, Conflict, Destination, OnConflict, Verb};
use crate::{Error, Result, dialect};

/// The plan of `write`; `None` if its table is not in a database of ours.
pub(super) fn plan(write: &DmlStatement, has_dialect: bool) -> Result<Option<StatementPlan>> {
    let Ok(provider) = source_as_provider(&write.target) else {
        return Ok(None);
    };
    let table = provider.downcast_ref::<PostgresTable>();
    let Some((database, name)) = table.and_then(PostgresTable::names) else {
        return Ok(None);
    };
    let WriteOp::Insert(operation) = write.op else {
        return Err(
            Error::invalid(format!("a context cannot run {} on a database", write.op))
                .with_help("run it as a job"),
        );
    };
    let Written { columns, mut query } = as_written(&write.input)?;
    if has_dialect {
        query = dialect::adopt(query)?;
    }
    // With every column given, DataFusion keeps no trace of a list. Binding by position is the
    // safer reading, because it checks the query's names against the table's.
    let is_whole = columns.len() == write.target.schema().fields().len();
    let binding = if is_whole {
        Binding::Positional
    } else {
        Binding::Listed(columns)
    };
    let verb = match operation {
        InsertOp::Append => Verb::Append(binding),
        InsertOp::Replace => Verb::Upsert(binding, Conflict::PrimaryKey, OnConflict::Replace),
        InsertOp::Overwrite => Verb::Overwrite(binding),
    };
    Ok(Some(StatementPlan::of_write(WritePlan {
        is_ordered: is_ordered(&query),
        query: Query::of_host(query)?,
        target: Destination::Table(AttachedTable {
            database: database.to_string(),
            name: name.clone(),
        }),
        verb,
        text: String::new(),
    })))
}

/// An insert as the user wrote it.
struct Written {
    /// The target's columns that the query gives values for.
    columns: Vec<Ident>,
    query: LogicalPlan,
}

/// Undoes the projection that DataFusion has put on top of an insert's query. If `input` has
/// another shape, it stays as it is.
fn as_written(input: &LogicalPlan) -> Result<Written> {
    let names = input
        .schema()
        .fields()
        .iter()
        .map(|field| Ident::new(field.name()));
    let unchanged = || Written {
        columns: names.clone().collect(),
        query: input.clone(),
    };
    let LogicalPlan::Projection(added) = input else {
        return Ok(unchanged());
    };

    // For each column that is given, its index among the query's.
    let mut columns = Vec::new();
    let mut indexes = Vec::new();
    for (expr, name) in added.expr.iter().zip(names.clone()) {
        let Expr::Alias(alias) = expr else {
            return Ok(unchanged());
        };
        match without_cast(&alias.expr) {
            Expr::Column(column) => {
                columns.push(name);
                indexes.push(added.input.schema().index_of_column(column)?);
            }
            Expr::Literal(ScalarValue::Null, _) => {}
            _ => return Ok(unchanged()),
        }
    }

    let query = match &*added.input {
        LogicalPlan::Values(values) => {
            let row = |row: &Vec<Expr>| row.iter().map(without_cast).cloned().collect();
            LogicalPlanBuilder::values(values.values.iter().map(row).collect())?
        }
        other => LogicalPlanBuilder::new(other.clone()),
    };
    // Only a list of columns can have changed their order, and then the list names them.
    let was_listed = !indexes.is_sorted();
    let mut projection = Vec::new();
    for (name, index) in columns.iter().zip(indexes) {
        let column = Expr::from(query.schema().qualified_field(index));
        projection.push(if was_listed {
            column.alias(name.as_str())
        } else {
            column
        });
    }
    Ok(Written {
        columns,
        query: query.project(projection)?.build()?,
    })
}

fn without_cast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}

/// Whether `query` ends in `ORDER BY`.
fn is_ordered(query: &LogicalPlan) -> bool {
    match query {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.sort_expr.is_some(),
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => {
            query.inputs().into_iter().all(is_ordered)
        }
        _ => false,
    }
}
