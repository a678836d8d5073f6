//! From calls in expressions to steps in a plan.
//!
//! DataFusion first optimises the query with the calls as opaque functions. [`PlanCalls`] then
//! moves each call as late as it can go and makes it an [`AskNode`], which runs as an [`AskExec`].
//!
//! - [`postpone`] walks the plan, with [`join`] for joins, and [`deferred`] builds the new one out
//!   of the steps in [`node`].
//! - [`ask_exec`] is the operator. It takes rows through a [`window`] or in [`waves`], and has
//!   [`evaluate`] answer them piece by piece, in a [`group`] for each task.
//! - [`spread`] prepares a physical plan for a cluster.

mod ask_exec;
mod deferred;
mod evaluate;
mod group;
mod join;
mod node;
mod postpone;
mod spread;
#[cfg(test)]
mod tests;
mod waves;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, UserDefinedLogicalNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use pramen_core::{Error, Result};

use self::ask_exec::AskExec;
use self::group::holds_bytes;
use self::node::{AskNode, KeepNode};
use self::postpone::Postponer;
pub use self::spread::{ModelCall, spread_calls};
use crate::budget::Caps;
use crate::context::{CallContext, is_dry_run};
use crate::functions::RequestKind;
use crate::model::Model;
use crate::provider;
use crate::task::Task;

/// Whether executing `plan` may call a model.
pub fn calls_models(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.exists(|step| Ok(step.is::<AskExec>())).unwrap_or(true)
}

/// Whether `step` of an optimised plan calls a model, or filters by answers. Either passes on all
/// the columns of its input.
pub fn is_call_step(step: &LogicalPlan) -> bool {
    let LogicalPlan::Extension(extension) = step else {
        return false;
    };
    let node = extension.node.as_any();
    node.is::<AskNode>() || node.is::<KeepNode>()
}

/// Whether executing `plan` may wait for a provider's batch, which can take a day.
pub fn waits_for_batches(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.exists(|step| {
        Ok(step
            .downcast_ref::<AskExec>()
            .is_some_and(|ask| ask.model.in_batches))
    })
    .unwrap_or(true)
}

/// Whether `plan` calls a model that no other process may call for this one: it has secret headers,
/// or a rate to keep.
pub fn is_bound_to_process(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.exists(|step| {
        let ask = step.downcast_ref::<AskExec>();
        Ok(ask.is_some_and(|ask| ask.model.is_bound_to_process()))
    })
    .unwrap_or(true)
}

/// Refuses, while planning, what `model` cannot do.
fn check(ask: &AskNode, model: &Model, caps: Caps) -> Result<()> {
    let function = ask.step.call.function;
    provider::check_function(model, function)?;
    let mut arguments = ask.expressions.iter().skip(ask.step.guards);
    if let Some(input) = arguments.next()
        && holds_bytes(&input.get_type(ask.schema().as_ref())?)
    {
        provider::check_bytes(model, function)?;
    }
    let constants: Option<Vec<_>> = arguments
        .map(|argument| argument.as_literal().cloned())
        .collect();
    // Arguments that differ from row to row are checked when the rows come.
    if let Some(constants) = constants {
        provider::check_task(model, &Task::try_new(&ask.step.call, &constants, model)?)?;
    }
    let is_priced = model.input_price.is_some()
        && (model.output_price.is_some() || function.request_kind() == RequestKind::Embedding);
    if caps.max_cost_usd.is_some() && !is_priced {
        return Err(Error::invalid(format!(
            "pramen.max_cost_usd is set, but model `{}` has no prices",
            model.name
        ))
        .with_help("give it `input_price` and `output_price`, in dollars per million tokens"));
    }
    Ok(())
}

/// The optimizer rule that turns calls into steps. It must come after DataFusion's own rules. A
/// plan without calls, or one that it has been through, is left alone.
#[derive(Debug)]
pub(crate) struct PlanCalls;

impl OptimizerRule for PlanCalls {
    fn name(&self) -> &str {
        "plan_model_calls"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        Postponer::new(config.alias_generator(), is_dry_run(&config.options())).rewrite(plan)
    }
}

/// Plans the steps that call models. A host with a query planner of its own adds this to it.
#[derive(Debug, Default)]
pub struct AiPlanner;

#[async_trait]
impl ExtensionPlanner for AiPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> DfResult<Option<Arc<dyn ExecutionPlan>>> {
        let ([logical], [input]) = (logical_inputs, physical_inputs) else {
            return Ok(None);
        };
        let physical =
            |expr| create_physical_expr(expr, logical.schema(), session.execution_props(), context);
        if let Some(keep) = node.as_any().downcast_ref::<KeepNode>() {
            // A filter that waited for a full batch would keep calls going long after a LIMIT is
            // met.
            return Ok(Some(Arc::new(
                FilterExecBuilder::new(physical(&keep.predicate)?, Arc::clone(input))
                    .with_batch_size(1)
                    .build()?,
            )));
        }
        let Some(ask) = node.as_any().downcast_ref::<AskNode>() else {
            return Ok(None);
        };
        let ai = CallContext::of(session.config())?.ai;
        let function = ask.step.call.function;
        let model = ai
            .model(ask.step.call.model.as_deref())
            .and_then(|model| check(ask, &model, ai.settings().caps).map(|()| model));
        let model = model.map_err(|error| error.in_stage(function.name()))?;
        let expressions = ask
            .expressions
            .iter()
            .map(physical)
            .collect::<DfResult<_>>()?;
        Ok(Some(Arc::new(AskExec::try_new(
            Arc::clone(input),
            ask.step.clone(),
            model,
            expressions,
        )?)))
    }
}
