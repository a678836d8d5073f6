//! Calls on several machines: where a plan is cut for them, and the form in which one is sent.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{case, cast};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use pramen_core::Result;
use serde::{Deserialize, Serialize};

use super::ask_exec::AskExec;
use super::node::{Dependence, Step};
use crate::functions::Call;
use crate::model::Model;

type Plan = Arc<dyn ExecutionPlan>;
type Expressions = Vec<Arc<dyn PhysicalExpr>>;

/// A step that calls a model, in a form that can be sent to another process. It leaves out what
/// DataFusion can serialise by itself: the input, the expressions and the answer's column.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModelCall {
    /// The model to call. It names its credentials, and never holds them.
    pub model: Model,
    call: Call,
    /// See [`Step::guards`].
    guards: usize,
    /// See [`Step::demand`].
    demand: Option<usize>,
}

impl ModelCall {
    /// The call that `plan` makes, with its expressions, if `plan` is such a step. The answer is
    /// the step's last column.
    pub fn of(plan: &Plan) -> Option<(Self, Expressions)> {
        let AskExec {
            step,
            model,
            expressions,
            ..
        } = plan.downcast_ref()?;
        let this = Self {
            model: Model::clone(model),
            call: step.call.clone(),
            guards: step.guards,
            demand: step.demand,
        };
        Some((this, expressions.clone()))
    }

    /// Builds the step again, over `input`, with `answer` as the column that it appends.
    pub fn into_plan(
        self,
        input: Plan,
        expressions: Expressions,
        answer: FieldRef,
    ) -> Result<Plan> {
        let Self {
            model,
            call,
            guards,
            demand,
        } = self;
        let step = Step {
            call,
            guards,
            answer,
            demand,
            dependence: Dependence::None,
        };
        Ok(Arc::new(AskExec::try_new(
            input,
            step,
            Arc::new(model),
            expressions,
        )?))
    }
}

/// How many keys the rows of `plan` were sorted by, though some may be gone from its columns.
fn sort_keys(plan: &Plan) -> usize {
    if plan.is::<SortExec>() || plan.is::<SortPreservingMergeExec>() {
        return plan.output_ordering().map_or(0, |order| order.len());
    }
    let kept = plan
        .children()
        .into_iter()
        .zip(plan.maintains_input_order())
        .filter(|(_, keeps)| *keeps);
    kept.map(|(child, _)| sort_keys(child)).max().unwrap_or(0)
}

/// `plan` with each call between a repartition by its input and a merge, where a distributed
/// planner puts the network. Equal inputs then meet in one process, and share a call there. A call
/// that a `LIMIT` may stop early is left as it is.
pub fn spread_calls(plan: Plan) -> Result<Transformed<Plan>> {
    let spread = plan.transform_up(|step| {
        if let Some(ask) = step.downcast_ref::<AskExec>()
            && let Some(spread) = spread_call(ask)?
        {
            return Ok(Transformed::yes(spread));
        }
        Ok(Transformed::no(step))
    });
    Ok(spread?)
}

/// `ask` between a repartition and a merge, or `None` if it must stay in one process.
fn spread_call(ask: &AskExec) -> Result<Option<Plan>> {
    let Some((guards, [input, ..])) = ask.expressions.split_at_checked(ask.step.guards) else {
        return Ok(None);
    };
    let order = ask.input.output_ordering().cloned();
    let can_restore_order = order.as_ref().map_or(0, |order| order.len()) >= sort_keys(&ask.input);
    let is_constant = collect_columns(input).is_empty();
    if ask.step.demand.is_some() || is_constant || !can_restore_order {
        return Ok(None);
    }
    // A guard may protect the input's expression from some rows.
    let mut key = Arc::clone(input);
    for guard in guards.iter().rev() {
        let guard = cast(Arc::clone(guard), &ask.input.schema(), DataType::Boolean)?;
        key = case(None, vec![(guard, key)], None)?;
    }
    let rows = match ask.input.downcast_ref::<CoalescePartitionsExec>() {
        Some(merge) if merge.fetch().is_none() => merge.input(),
        _ => &ask.input,
    };
    let shuffled = RepartitionExec::try_new(Arc::clone(rows), Partitioning::Hash(vec![key], 1))?;
    let asked = AskExec::try_new(
        Arc::new(shuffled),
        ask.step.clone(),
        Arc::clone(&ask.model),
        ask.expressions.clone(),
    )?;
    let merged = Arc::new(CoalescePartitionsExec::new(Arc::new(asked)));
    Ok(Some(match order {
        Some(order) => Arc::new(SortExec::new(order, merged)),
        None => merged,
    }))
}
