//! What a query does with the columns and rows of its tables, read from its plan before
//! optimisation.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, TableReference};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Subquery};

use crate::{Error, Result};

fn as_column(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Alias(alias) => as_column(&alias.expr),
        other => other.try_as_col(),
    }
}

/// The columns of tables that go, unchanged, into column `index` of `plan`.
pub(crate) fn sources_of(plan: &LogicalPlan, index: usize) -> Vec<(TableReference, String)> {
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
pub(crate) fn computed_names(plan: &LogicalPlan) -> Result<HashSet<String>> {
    let (mut computed, mut renames) = (HashSet::new(), Vec::new());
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
            match as_column(expr).filter(|_| matches!(step, LogicalPlan::Projection(_))) {
                Some(column) => renames.push((column.name.clone(), expr.qualified_name().1)),
                None => drop(expr.apply(|part| {
                    if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                        computed.insert(column.name.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                })),
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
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
pub(crate) fn is_plain(plan: &LogicalPlan) -> bool {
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

/// Refuses a query whose result would be wrong for seeing only the new rows of the tables that
/// `is_checkpointed` picks. Says whether it reads any of them.
pub(crate) fn check_incremental(
    plan: &LogicalPlan,
    is_checkpointed: &dyn Fn(&TableReference) -> bool,
) -> Result<bool> {
    let refuse = |what: &str, help: &str| {
        Err(Error::invalid(format!("this write sees only new files, so {what}")).with_help(help))
    };
    let joined = || {
        refuse(
            "joining two checkpointed inputs would lose the matches between new rows and old ones",
            "read one of them through a source without `checkpoint`",
        )
    };
    let excluding = || {
        refuse(
            "a checkpointed source cannot say which rows are absent",
            "read it through a source without `checkpoint`",
        )
    };
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| check_incremental(input, is_checkpointed))
        .collect::<Result<Vec<bool>>>()?;
    match (plan, &inputs[..]) {
        (LogicalPlan::TableScan(scan), _) => return Ok(is_checkpointed(&scan.table_name)),
        (LogicalPlan::Limit(_), [true]) => {
            return refuse(
                "LIMIT would drop rows of files that then count as loaded",
                "bound a run with the source's option max_files",
            );
        }
        (LogicalPlan::Join(_), [true, true]) => return joined(),
        (LogicalPlan::Join(join), [left, right]) => {
            use JoinType::*;
            if (*right && matches!(join.join_type, Left | Full | LeftAnti | LeftMark))
                || (*left && matches!(join.join_type, Right | Full | RightAnti | RightMark))
            {
                return excluding();
            }
        }
        _ => {}
    }
    let mut reads = inputs.contains(&true);
    for expr in plan.expressions() {
        for (subquery, only_adds) in subqueries(&expr, matches!(plan, LogicalPlan::Filter(_))) {
            match (
                check_incremental(&subquery.subquery, is_checkpointed)?,
                reads,
                only_adds,
            ) {
                (false, ..) => {}
                (true, true, _) => return joined(),
                (true, _, false) => return excluding(),
                (true, false, true) => reads = true,
            }
        }
    }
    Ok(reads)
}

/// The subqueries in `expr`, and for each whether more rows in it can only let more rows through.
fn subqueries(expr: &Expr, only_adds: bool) -> Vec<(Subquery, bool)> {
    let mut found = match expr {
        Expr::Exists(Exists { subquery, negated })
        | Expr::InSubquery(InSubquery {
            subquery, negated, ..
        }) => {
            vec![(subquery.clone(), only_adds && !negated)]
        }
        Expr::ScalarSubquery(subquery) | Expr::SetComparison(SetComparison { subquery, .. }) => {
            vec![(subquery.clone(), false)]
        }
        _ => Vec::new(),
    };
    let keeps_sense = matches!(expr, Expr::BinaryExpr(binary) if binary.op.is_logic_operator());
    // The visitor never fails.
    let _ = expr.apply_children(|child| {
        found.extend(subqueries(child, only_adds && keeps_sense));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// Whether `plan` adds up rows of the tables that `is_partial` picks. The least, the greatest, the
/// first and the last of some rows are still a row's own value; their count or sum is nobody's.
pub(crate) fn totals_part(
    plan: &LogicalPlan,
    is_partial: &dyn Fn(&TableReference) -> bool,
) -> Result<bool> {
    let adds_up = |expr: &Expr| {
        let picks = |name: &str| {
            [
                "min",
                "max",
                "first_value",
                "last_value",
                "any_value",
                "nth_value",
            ]
            .contains(&name)
        };
        expr.exists(|part| {
            Ok(matches!(part, Expr::AggregateFunction(call) if !picks(call.func.name())))
        })
        .unwrap_or(true)
    };
    Ok(plan.exists(|step| match step {
        LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.iter().any(adds_up) => {
            aggregate.input.exists(|below| {
                Ok(matches!(below, LogicalPlan::TableScan(scan) if is_partial(&scan.table_name)))
            })
        }
        _ => Ok(false),
    })?)
}

/// The names of the columns that `plan` passes on as they are.
pub(crate) fn passed_names(plan: &LogicalPlan) -> Result<HashSet<String>> {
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
