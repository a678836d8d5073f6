//! Lets one condition guard the next, as in `n <> 0 AND total / n > 1`.
//!
//! DataFusion evaluates both sides of `AND` and `OR` for a whole batch, and it merges a subquery's
//! filter with the outer one. PostgreSQL stops at the first condition that decides a row.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, case, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

type Plan = Arc<dyn ExecutionPlan>;
type Condition = Arc<dyn PhysicalExpr>;

/// It must come after the rules that merge filters, or push them into scans.
#[derive(Debug)]
pub(super) struct ShortCircuitFilters;

impl PhysicalOptimizerRule for ShortCircuitFilters {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        let plan = plan.transform_up(|step| {
            if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
                return with_lazy_values(projection, &step);
            }
            match step.downcast_ref::<FilterExec>() {
                Some(filter) if can_fail(filter.predicate()) => {
                    in_stages(filter).map(Transformed::yes)
                }
                _ => Ok(Transformed::no(step)),
            }
        })?;
        Ok(plan.data)
    }

    fn name(&self) -> &str {
        "ShortCircuitFilters"
    }

    fn schema_check(&self) -> bool {
        // The filters may disagree with the one that they replace on what can be NULL.
        false
    }
}

/// One filter for the conditions that cannot fail, then one for each of the others.
fn in_stages(filter: &FilterExec) -> DfResult<Plan> {
    let conditions = split_conjunction(filter.predicate()).into_iter().cloned();
    let (mut stages, safe): (Vec<_>, Vec<_>) = conditions.partition(can_fail);
    if !safe.is_empty() {
        stages.insert(0, conjunction(safe));
    }
    let last = stages.pop().unwrap_or_else(|| lit(true));
    let mut input = Arc::clone(filter.input());
    for condition in stages {
        let stage = FilterExecBuilder::new(lazy(&condition)?, input);
        input = Arc::new(stage.with_batch_size(filter.batch_size()).build()?);
    }
    let top = FilterExecBuilder::from(filter).with_input(input);
    Ok(Arc::new(top.with_predicate(lazy(&last)?).build()?))
}

/// A condition that is true for the same rows as `condition`, and stops as soon as that is known.
fn lazy(condition: &Condition) -> DfResult<Condition> {
    let binary = condition.downcast_ref::<BinaryExpr>();
    let Some(binary) = binary.filter(|binary| binary.op().is_logic_operator()) else {
        return Ok(Arc::clone(condition));
    };
    let left = lazy(binary.left())?;
    let right = lazy(binary.right())?;
    match *binary.op() {
        op if !can_fail(&right) => Ok(Arc::new(BinaryExpr::new(left, op, right))),
        Operator::And => case(None, vec![(left, right)], Some(lit(false))),
        _ => case(None, vec![(left, lit(true))], Some(right)),
    }
}

/// `step`, which is `projection`, with each `AND` and `OR` stopping once its value is known.
fn with_lazy_values(projection: &ProjectionExec, step: &Plan) -> DfResult<Transformed<Plan>> {
    let mut columns = projection.expr().to_vec();
    let mut has_changed = false;
    for column in &mut columns {
        let value = Arc::clone(&column.expr).transform_up(lazy_value)?;
        has_changed |= value.transformed;
        column.expr = value.data;
    }
    if !has_changed {
        return Ok(Transformed::no(Arc::clone(step)));
    }
    let lazy = ProjectionExec::try_new(columns, Arc::clone(projection.input()))?;
    Ok(Transformed::yes(Arc::new(lazy)))
}

fn lazy_value(value: Condition) -> DfResult<Transformed<Condition>> {
    let Some(binary) = value.downcast_ref::<BinaryExpr>() else {
        return Ok(Transformed::no(value));
    };
    let left = binary.left();
    let operator = *binary.op();
    let right = binary.right();
    if !operator.is_logic_operator() || !can_fail(right) {
        return Ok(Transformed::no(value));
    }
    // The left side is evaluated once, so that a chain of these does not double at each link.
    let deciding = operator == Operator::Or;
    let outcomes = vec![
        (lit(deciding), lit(deciding)),
        (lit(!deciding), Arc::clone(right)),
    ];
    let after_null = BinaryExpr::new(lit(ScalarValue::Boolean(None)), operator, Arc::clone(right));
    case(Some(Arc::clone(left)), outcomes, Some(Arc::new(after_null))).map(Transformed::yes)
}

/// Whether evaluating `condition`, or any other expression, can end in an error.
pub(crate) fn can_fail(condition: &Condition) -> bool {
    let is_fallible = |part: &Condition| match part.downcast_ref::<BinaryExpr>() {
        Some(binary) => matches!(binary.op(), Operator::Divide | Operator::Modulo),
        None => part.is::<ScalarFunctionExpr>(),
    };
    condition
        .exists(|part| Ok(is_fallible(part)))
        .unwrap_or(true)
}
