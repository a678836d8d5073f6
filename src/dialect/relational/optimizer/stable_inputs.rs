//! Keeps the order of `string_agg`, `array_agg` and their like fixed where their result goes to a
//! model.
//!
//! They take values in the order of arrival. If that differed from run to run, the model's input
//! would be new each time, and be paid for again. So such a query runs in one partition, where rows
//! arrive in the order of their files. The sides of a union still run at the same time, so above
//! one the rule here sorts the values.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, SortExpr};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use pramen_udfs::{aggregated_group, is_model_call};

use crate::dialect::registry::{AggregateCall, COLLECTING_AGGREGATE};

/// Whether `plan` collects values in their order of arrival for a model's input.
pub(crate) fn collects_for_model(plan: &LogicalPlan) -> Result<bool> {
    Ok(Feeding::of(plan)?.collects)
}

#[derive(Debug)]
pub(super) struct StableInputs;

impl OptimizerRule for StableInputs {
    fn name(&self) -> &str {
        "stable_model_inputs"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let feeding = Feeding::of(&plan)?;
        if !feeding.collects {
            return Ok(Transformed::no(plan));
        }
        plan.transform_up_with_subqueries(|step| match step {
            LogicalPlan::Aggregate(aggregate) if aggregate.input.exists(is_union)? => {
                with_order(aggregate, &feeding)
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

fn is_union(step: &LogicalPlan) -> Result<bool> {
    Ok(matches!(step, LogicalPlan::Union(_)))
}

/// The columns whose values may go into a model call.
#[derive(Default)]
struct Feeding {
    /// Without qualifiers. Two columns of one name can only cause care that is not needed.
    names: HashSet<String>,
    /// Those of them that are the groups of `ai.agg`, whose order does not matter.
    groups: HashSet<String>,
    /// Whether any of the others collects values.
    collects: bool,
}

impl Feeding {
    /// Follows the arguments of each call down through `plan`.
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut feeding = Self::default();
        plan.apply_with_subqueries(|step| {
            step.apply_expressions(|expr| {
                expr.apply(|part| {
                    if !is_model_call(part) {
                        return Ok(TreeNodeRecursion::Continue);
                    }
                    feeding.add_inputs_of(part)?;
                    let groups = aggregated_group(part).map(Expr::column_refs);
                    let groups = groups.into_iter().flatten();
                    feeding.groups.extend(groups.map(|own| own.name.clone()));
                    Ok(TreeNodeRecursion::Jump)
                })
            })?;
            if !feeding.names.is_empty() {
                feeding.follow(step)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(feeding)
    }

    /// Whether the column that `definition` computes goes into an input as it is ordered.
    fn needs_order(&self, definition: &Expr) -> bool {
        let (_, name) = definition.qualified_name();
        self.names.contains(&name) && !self.groups.contains(&name)
    }

    fn add_inputs_of(&mut self, expr: &Expr) -> Result<()> {
        expr.apply(|part| {
            let name = match part {
                Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(&column.name),
                Expr::ScalarSubquery(query) => {
                    let first = query.subquery.schema().fields().first();
                    first.map(|field| field.name())
                }
                _ => None,
            };
            self.names.extend(name.cloned());
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Adds what the known columns of `step` are computed from. Most steps keep their input's
    /// names.
    fn follow(&mut self, step: &LogicalPlan) -> Result<()> {
        let fields = step.schema().fields();
        let is_known: Vec<bool> = fields
            .iter()
            .map(|field| self.names.contains(field.name()))
            .collect();
        // These define the last columns of their step.
        let definitions = match step {
            LogicalPlan::Projection(own) => &own.expr[..],
            LogicalPlan::Aggregate(own) => &own.aggr_expr,
            LogicalPlan::Window(own) => &own.window_expr,
            _ => &[],
        };
        for (definition, is_known) in definitions.iter().rev().zip(is_known.iter().rev()) {
            if *is_known {
                self.add_inputs_of(definition)?;
                self.collects |= is_collecting(definition) && self.needs_order(definition);
            }
        }
        if matches!(step, LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_)) {
            for input in step.inputs() {
                let fields = input.schema().fields().iter().zip(&is_known);
                let known = fields.filter(|(_, is_known)| **is_known);
                self.names.extend(known.map(|(own, _)| own.name().clone()));
            }
        }
        Ok(())
    }
}

/// Whether `expr` collects values, for a group or over a window. Its `ORDER BY` may leave ties.
fn is_collecting(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_collecting(&alias.expr),
        Expr::AggregateFunction(call) => call.func.name().ends_with(COLLECTING_AGGREGATE),
        Expr::WindowFunction(call) => call.fun.name().ends_with(COLLECTING_AGGREGATE),
        _ => false,
    }
}

/// The value that `expr` collects, if it is an aggregate that does so in no order.
fn collected(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Alias(alias) if let Expr::AggregateFunction(call) = &*alias.expr => {
            let is_collecting = call.func.name() == COLLECTING_AGGREGATE;
            call.params.args.first().filter(|_| is_collecting)
        }
        _ => None,
    }
}

/// `aggregate` with an order, if it collects for a model. All that it collects get the same one, so
/// that the elements of two arrays still belong together.
fn with_order(aggregate: Aggregate, feeding: &Feeding) -> Result<Transformed<LogicalPlan>> {
    let mut order: Vec<SortExpr> = Vec::new();
    for expr in &aggregate.aggr_expr {
        if let Some(value) = collected(expr)
            && feeding.needs_order(expr)
            && let field = SortField::new(value.get_type(aggregate.input.schema())?)
            && RowConverter::supports_fields(&[field])
        {
            order.push(value.clone().sort(true, false));
        }
    }
    if order.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    }
    let mut aggregates = aggregate.aggr_expr;
    for expr in &mut aggregates {
        if collected(expr).is_some()
            && let Expr::Alias(alias) = expr
            && let Expr::AggregateFunction(call) = &mut *alias.expr
        {
            AggregateCall::impose_order(call, &order);
        }
    }
    let input = Arc::clone(&aggregate.input);
    let sorted = Aggregate::try_new(input, aggregate.group_expr, aggregates)?;
    Ok(Transformed::yes(LogicalPlan::Aggregate(sorted)))
}
