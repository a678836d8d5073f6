//! Puts a [`BarrierExec`] wherever DataFusion would draw a wrong conclusion about order or values.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::dialect::relational::barrier_exec::BarrierExec;

type Plan = Arc<dyn ExecutionPlan>;

/// It must run just before the rule that adds and removes sorts.
#[derive(Debug)]
pub(super) struct AddBarriers;

impl PhysicalOptimizerRule for AddBarriers {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        Ok(plan.transform_up(with_barriers)?.data)
    }

    fn name(&self) -> &str {
        "AddBarriers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn with_barriers(step: Plan) -> DfResult<Transformed<Plan>> {
    // A sort would move below an OFFSET that has no LIMIT, and change which rows it skips.
    if step.is::<GlobalLimitExec>() && step.fetch().is_none() {
        return Ok(Transformed::yes(BarrierExec::over(step, false)));
    }
    let mut is_padded = padded_inputs(&step).into_iter();
    let is_lowest_window = is_window(&step) && !step.children().into_iter().any(is_window);
    step.map_children(|input| {
        let known = input.equivalence_properties();
        Ok(
            if is_padded.next() == Some(true) && !known.constants().is_empty() {
                // A constant would be taken for one still, although some of its rows are now NULL.
                Transformed::yes(BarrierExec::over(input, true))
            } else if is_lowest_window && !known.eq_group().is_empty() {
                // A window fails if its sort has left out a constant key, or one equal to another.
                Transformed::yes(BarrierExec::over(input, false))
            } else {
                Transformed::no(input)
            },
        )
    })
}

fn is_window(step: &Plan) -> bool {
    step.is::<WindowAggExec>() || step.is::<BoundedWindowAggExec>()
}

/// For each input of `step`, whether its columns may be NULL in the result where it has a value.
fn padded_inputs(step: &Plan) -> Vec<bool> {
    if let Some(aggregate) = step.downcast_ref::<AggregateExec>() {
        return vec![!aggregate.group_expr().is_single()];
    }
    let join_type = if let Some(join) = step.downcast_ref::<HashJoinExec>() {
        *join.join_type()
    } else if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() {
        *join.join_type()
    } else if let Some(join) = step.downcast_ref::<SortMergeJoinExec>() {
        join.join_type()
    } else {
        return Vec::new();
    };
    vec![
        matches!(join_type, JoinType::Right | JoinType::Full),
        matches!(join_type, JoinType::Left | JoinType::Full),
    ]
}
