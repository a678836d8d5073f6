//! Which plans, or which parts of a plan, are worth a cluster and can run on one.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use pramen_udfs::{ModelCall, is_bound_to_process, spread_calls, waits_for_batches};

use super::Plan;
use super::cluster_exec::{Assignment, ClusterExec};
use super::relay::CoordinatorScan;
use super::stages::divisible;
use crate::Result;
use crate::dialect::{BarrierExec, RowNumberExec, SharedExec};
use crate::postgres::write::ProbeExec;
use crate::run::scan::ScanExec;

/// A plan with the rows of `plan`, in which workers do what they can: all of it, only its calls to
/// models, or nothing.
pub(crate) fn on_workers(plan: Plan, assignment: &Assignment) -> Result<Plan> {
    if let Some(whole) = spread(&plan)? {
        return Ok(ClusterExec::plan(whole, assignment.clone()));
    }
    if stays_on_coordinator(&plan)? {
        return Ok(plan);
    }
    // A scalar subquery hands its value over in memory, and a probe must see what the run has
    // written. So only the calls can leave, with their rows relayed.
    let placed = spread_calls(plan)?.data.transform_up(|step| {
        Ok(match with_relayed_input(&step)? {
            Some(call) => Transformed::yes(ClusterExec::plan(call, assignment.clone())),
            None => Transformed::no(step),
        })
    })?;
    Ok(placed.data)
}

/// All of `plan` as workers would share it; `None` if they have nothing to share, or could not.
pub(crate) fn spread(plan: &Plan) -> Result<Option<Plan>> {
    let needs_coordinator =
        |step: &Plan| Ok(step.is::<ScalarSubqueryExec>() || step.is::<ProbeExec>());
    if stays_on_coordinator(plan)? || plan.exists(needs_coordinator)? {
        return Ok(None);
    }
    let plan = Arc::clone(plan).transform_up(decodable)?.data;
    let spread = spread_calls(Arc::clone(&plan))?;
    let is_worth_it = spread.transformed || plan.exists(|step| Ok(divisible(step).is_some()))?;
    Ok(is_worth_it.then_some(spread.data))
}

/// `step`, or what stands for it in a plan that a worker can decode.
fn decodable(step: Plan) -> DfResult<Transformed<Plan>> {
    Ok(if let Some(barrier) = step.downcast_ref::<BarrierExec>() {
        Transformed::yes(Arc::clone(&barrier.input))
    } else if let Some(numbering) = step.downcast_ref::<RowNumberExec>() {
        Transformed::yes(Arc::clone(&numbering.window))
    } else {
        Transformed::no(step)
    })
}

/// Whether no part of `plan` goes to workers: it is recursive or analyzed, it reads one result
/// twice, it needs a barrier, it calls a model that workers may not, or it waits for a provider's
/// batch, which is one piece of work wherever it is sent from.
fn stays_on_coordinator(plan: &Plan) -> Result<bool> {
    let is_local = |step: &Plan| {
        let barrier = step.downcast_ref::<BarrierExec>();
        barrier.is_some_and(|own| own.is_essential)
            || step.is::<AnalyzeExec>()
            || step.is::<RecursiveQueryExec>()
            || step.is::<SharedExec>()
    };
    Ok(waits_for_batches(plan)
        || is_bound_to_process(plan)
        || plan.exists(|step| Ok(is_local(step)))?)
}

/// If `step` is a call as [`spread_calls`] leaves it, coalesce(call(repartition(rows))), the same
/// with its rows computed on the coordinator. `None` also if an argument has a scalar subquery.
fn with_relayed_input(step: &Plan) -> DfResult<Option<Plan>> {
    let Some(coalesce) = step.downcast_ref::<CoalescePartitionsExec>() else {
        return Ok(None);
    };
    let call = coalesce.input();
    let Some((_, arguments)) = ModelCall::of(call) else {
        return Ok(None);
    };
    if arguments.iter().any(has_subquery) {
        return Ok(None);
    }
    let input = call.children().pop();
    let Some(shuffle) = input.and_then(|input| input.downcast_ref::<RepartitionExec>()) else {
        return Ok(None);
    };
    let rows = ScanExec::in_partitions(CoordinatorScan(Arc::clone(shuffle.input())), 1);
    let shuffled = RepartitionExec::try_new(rows, shuffle.partitioning().clone())?;
    let call = Arc::clone(call).replace_children(
        vec![Arc::new(shuffled)],
        ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
    )?;
    Ok(Some(Arc::new(CoalescePartitionsExec::new(call))))
}

fn has_subquery(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))
        .unwrap_or(true)
}
