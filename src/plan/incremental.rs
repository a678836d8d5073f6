//! Whether a query gives the right rows when it sees only the new rows of some of its tables.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, TableReference};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

use crate::dialect::is_limit;
use crate::{Error, Result};

/// Refuses a query whose result would be wrong for seeing only the new rows of the tables that
/// `is_checkpointed` picks. Returns whether it reads any of them.
pub(super) fn check_incremental(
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
        (_, [true]) if is_limit(plan) => {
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
pub(super) fn has_partial_totals(
    plan: &LogicalPlan,
    is_partial: &dyn Fn(&TableReference) -> bool,
) -> Result<bool> {
    let adds_up = |expr: &Expr| {
        let picks = |name: &str| {
            [
                "min",
                "max",
                "min_by_key",
                "max_by_key",
                "first_value",
                "last_value",
                "any_value",
                "nth_value",
                "sorted_first_value",
                "sorted_last_value",
                "sorted_nth_value",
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
