//! Keeps the `ORDER BY` of a subquery for the steps whose result depends on it.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::physical_expr::{Distribution, OrderingRequirements};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use crate::dialect::relational::shared_exec::SharedExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Marks the sorts beneath an aggregate, a window, a limit or an `unnest` as required. DataFusion
/// removes a sort that no operator asks for, and `array_agg` or `row_number() OVER ()`
/// asks for none.
///
/// It must run while the only sorts are those that the query has.
#[derive(Debug)]
pub(super) struct KeepSubqueryOrder;

impl PhysicalOptimizerRule for KeepSubqueryOrder {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        Ok(keep_order(plan, false)?.data)
    }

    fn name(&self) -> &str {
        "KeepSubqueryOrder"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `is_observed` says whether a step above can tell in which order the rows of `plan` come.
fn keep_order(plan: Plan, is_observed: bool) -> DfResult<Transformed<Plan>> {
    let sort = plan.downcast_ref::<SortExec>();
    let order = sort.map(|sort| OrderingRequirements::from(sort.expr().clone()));
    let passes_order_on = plan.children().len() == 1 && order.is_none();
    let observes_input = observes_order(&plan) || (is_observed && passes_order_on);
    let plan = plan.map_children(|input| keep_order(input, observes_input))?;
    if order.is_none() || !is_observed {
        return Ok(plan);
    }
    let fetch = plan.data.fetch();
    let required =
        OutputRequirementExec::new(plan.data, order, Distribution::SinglePartition, fetch);
    Ok(Transformed::yes(Arc::new(required)))
}

fn observes_order(plan: &Plan) -> bool {
    plan.is::<AggregateExec>()
        || plan.is::<SharedExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
}
