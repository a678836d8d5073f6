//! Which columns of its tables a query passes on, read from its plan before optimisation.

use std::collections::HashSet;

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::Result;

/// The column that `expr` is, under any alias.
pub(super) fn as_column(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Alias(alias) => as_column(&alias.expr),
        other => other.try_as_col(),
    }
}

/// The columns of tables that go, unchanged, into column `index` of `plan`.
pub(super) fn sources_of(plan: &LogicalPlan, index: usize) -> Vec<(TableReference, String)> {
    let among_inputs = |column: &datafusion::common::Column| {
        plan.inputs().into_iter().find_map(|input| {
            Some(sources_of(
                input,
                input.schema().maybe_index_of_column(column)?,
            ))
        })
    };
    let by_expression = |expressions: &[Expr]| among_inputs(as_column(expressions.get(index)?)?);
    let found = match plan {
        LogicalPlan::TableScan(scan) => Some(vec![(
            scan.table_name.clone(),
            scan.projected_schema.field(index).name().clone(),
        )]),
        LogicalPlan::Projection(projection) => by_expression(&projection.expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => by_expression(&distinct.select_expr),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => Some(
            plan.inputs()
                .into_iter()
                .flat_map(|input| sources_of(input, index))
                .collect(),
        ),
        LogicalPlan::Unnest(_) => None,
        _ => among_inputs(&plan.schema().qualified_field(index).into()),
    };
    found.unwrap_or_default()
}

/// Whether `plan` only picks columns of one table, so that its rows can keep their order at no
/// cost.
pub(super) fn is_plain(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => {
            projection
                .expr
                .iter()
                .all(|expr| as_column(expr).is_some() || expr.column_refs().is_empty())
                && is_plain(&projection.input)
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            plan.inputs().into_iter().all(is_plain)
        }
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

/// The names of the columns that `plan` passes on as they are.
pub(super) fn passed_names(plan: &LogicalPlan) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::Projection(projection) = step {
            names.extend(
                projection
                    .expr
                    .iter()
                    .filter_map(as_column)
                    .map(|column| column.name.clone()),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names)
}
