//! Counting the rows of new files that an inner join finds no match for. Their files count as loaded
//! all the same, so a match that comes later does not bring them back.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};
use pramen_udfs::calls_models;

use crate::Result;
use crate::plan::increment::{Files, files_in, over_files};
use crate::plan::physical::query::{PhysicalQuery, QueryPlanner};

/// For each inner join of the new files in `plan`, a query for the count of their rows that it drops.
pub(super) async fn counting_queries(
    planner: &QueryPlanner<'_>,
    plan: &LogicalPlan,
) -> Result<Vec<PhysicalQuery>> {
    if inner_joins(plan)?.is_empty() {
        return Ok(Vec::new());
    }
    // The filters must be below the joins: a row that one drops is not missing a match.
    let optimized = planner
        .optimized(over_files(plan.clone(), Files::DueAgain)?)
        .await?;
    let mut queries = Vec::new();
    for (join, join_type) in inner_joins(&optimized)? {
        let unmatched = Join::try_new(
            Arc::clone(&join.left),
            Arc::clone(&join.right),
            join.on,
            join.filter,
            join_type,
            join.join_constraint,
            join.null_equality,
            false,
        )?;
        let count = LogicalPlanBuilder::new(LogicalPlan::Join(unmatched))
            .aggregate(Vec::<Expr>::new(), [count_all()])?;
        let query = planner.physical(count.build()?).await?;
        if !calls_models(&query.plan) {
            queries.push(query);
        }
    }
    Ok(queries)
}

/// The inner joins that have checkpointed files on one side, each with the type of the join that
/// gives that side's other rows.
fn inner_joins(plan: &LogicalPlan) -> Result<Vec<(Join, JoinType)>> {
    let mut joins = Vec::new();
    plan.apply(|step| {
        if let LogicalPlan::Join(join) = step
            && join.join_type == JoinType::Inner
        {
            match [files_in(&join.left)?, files_in(&join.right)?].map(|own| own.is_empty()) {
                [false, true] => joins.push((join.clone(), JoinType::LeftAnti)),
                [true, false] => joins.push((join.clone(), JoinType::RightAnti)),
                _ => {}
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(joins)
}
