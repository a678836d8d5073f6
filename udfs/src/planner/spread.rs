//! Calls on several machines.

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

/// A step that calls a model, less what DataFusion can send by itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct ModelCall {
    /// It names its credentials.
    pub model: Model,
    call: Call,
    guards: usize,
    demand: Option<usize>,
}

impl ModelCall {
    /// What `plan` is, if it is such a step, with its expressions. Its answer is its last column.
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

    /// The step again.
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
        let Some(ask) = step
            .downcast_ref::<AskExec>()
            .filter(|ask| ask.step.demand.is_none())
        else {
            return Ok(Transformed::no(step));
        };
        let Some(text) = ask.expressions.get(ask.step.guards) else {
            return Ok(Transformed::no(step));
        };
        let (order, sorted_by) = (ask.input.output_ordering().cloned(), sort_keys(&ask.input));
        if collect_columns(text).is_empty()
            || order.as_ref().map_or(0, |order| order.len()) < sorted_by
        {
            return Ok(Transformed::no(step));
        }
        // A guard may protect the input's expression from some rows.
        let guarded = |text, guard: &Arc<dyn PhysicalExpr>| {
            case(
                None,
                vec![(
                    cast(Arc::clone(guard), &ask.input.schema(), DataType::Boolean)?,
                    text,
                )],
                None,
            )
        };
        let keys = vec![
            ask.expressions[..ask.step.guards]
                .iter()
                .try_rfold(Arc::clone(text), guarded)?,
        ];
        let rows = match ask.input.downcast_ref::<CoalescePartitionsExec>() {
            Some(merge) if merge.fetch().is_none() => merge.input(),
            _ => &ask.input,
        };
        let shuffled = Arc::new(RepartitionExec::try_new(
            Arc::clone(rows),
            Partitioning::Hash(keys, 1),
        )?);
        let asked = AskExec::try_new(
            shuffled,
            ask.step.clone(),
            Arc::clone(&ask.model),
            ask.expressions.clone(),
        )?;
        let merged: Plan = Arc::new(CoalescePartitionsExec::new(Arc::new(asked)));
        Ok(Transformed::yes(
            order
                .into_iter()
                .fold(merged, |rows, order| Arc::new(SortExec::new(order, rows))),
        ))
    });
    Ok(spread?)
}
