//! Which columns of a query reach the server in just the type that they have in the query.
//!
//! Most do. JSON from a file becomes `jsonb`, which is what a file's documents are wanted as. A
//! type of another database's own becomes text, as the target may lack it.

use datafusion::common::Column;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use pramen_core::text::ServerType;

use crate::dialect::holds_json;
use crate::postgres::PostgresTable;

/// For each column of `plan`, whether it keeps its type on its way to `database`.
pub(super) fn exact_columns(plan: &LogicalPlan, database: &str) -> Vec<bool> {
    if let LogicalPlan::TableScan(scan) = plan {
        return exact_columns_of_table(scan, database);
    }
    let inputs = plan.inputs();
    let of_inputs: Vec<Vec<bool>> = inputs
        .iter()
        .map(|input| exact_columns(input, database))
        .collect();
    let in_inputs = |column: &Column| {
        let mut pairs = inputs.iter().zip(&of_inputs);
        pairs.find_map(|(input, exact)| Some(exact[input.schema().maybe_index_of_column(column)?]))
    };
    let is_exact = |expr: &Expr| {
        let mut columns = expr.column_refs().into_iter();
        columns.all(|column| in_inputs(column).unwrap_or(true))
    };
    let is_exact_at = |index: usize| match plan {
        LogicalPlan::Projection(own) => own.expr.get(index).is_none_or(is_exact),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            of_inputs.iter().all(|own| own.get(index) != Some(&false))
        }
        _ => in_inputs(&plan.schema().qualified_field(index).into())
            .unwrap_or_else(|| plan.expressions().iter().all(is_exact)),
    };
    (0..plan.schema().fields().len()).map(is_exact_at).collect()
}

fn exact_columns_of_table(scan: &TableScan, database: &str) -> Vec<bool> {
    let provider = source_as_provider(&scan.source).ok();
    let table = provider
        .as_ref()
        .and_then(|own| own.downcast_ref::<PostgresTable>());
    let fields = scan.projected_schema.fields().iter();
    match table {
        Some(table) if table.database() == database => fields.map(|_| true).collect(),
        Some(_) => fields
            .map(|own| ServerType::within(own).is_none())
            .collect(),
        None => fields
            .map(|own| ServerType::within(own).is_none() && !holds_json(own))
            .collect(),
    }
}
