//! What a query does with the columns of its tables, read from its plan before
//! optimisation.

use std::collections::HashSet;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::Result;

/// The column that `expr` is, under any alias.
fn as_column(expr: &Expr) -> Option<&datafusion::common::Column> {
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

/// The names of the columns that something is computed from, under any name that they are given on
/// the way.
pub(super) fn computed_names(plan: &LogicalPlan) -> Result<HashSet<String>> {
    let mut computed = HashSet::new();
    // The name of a column before a projection, and after it.
    let mut renames = Vec::new();
    plan.apply_with_subqueries(|step| {
        if matches!(
            step,
            LogicalPlan::Union(_) | LogicalPlan::Distinct(_) | LogicalPlan::Subquery(_)
        ) {
            computed.extend(
                step.inputs()
                    .iter()
                    .flat_map(|input| input.schema().fields())
                    .map(|field| field.name().clone()),
            );
        }
        step.apply_expressions(|expr| {
            if let LogicalPlan::Projection(_) = step
                && let Some(column) = as_column(expr)
            {
                renames.push((column.name.clone(), expr.qualified_name().1));
                return Ok(TreeNodeRecursion::Continue);
            }
            expr.apply(|part| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                    computed.insert(column.name.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    // A column that is computed with under a later name counts under its earlier ones too.
    while let Some((before, _)) = renames
        .iter()
        .find(|(before, after)| computed.contains(after) && !computed.contains(before))
    {
        computed.insert(before.clone());
    }
    Ok(computed)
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
