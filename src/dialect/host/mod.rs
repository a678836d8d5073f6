//! The dialect for a host's own queries, which DataFusion parses and plans.
//!
//! The binder cannot see such a query's text. So [`functions`] lets DataFusion's planner take our
//! functions and operators, and the rule here then resolves each [`expr`] of its plan again.

mod expr;
mod functions;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType};
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Window};
use datafusion::optimizer::AnalyzerRule;

use self::expr::Adopter;
use super::functions::REGISTRY;
use super::registry::Resolver;
use crate::{Error, Result};

/// The name of the analyzer rule. The binder's own plans must not go through it.
pub(crate) const HOST_RULE: &str = "pramen_dialect";

/// Has the queries that DataFusion plans in `builder`'s session follow the dialect.
pub(crate) fn add_for_host(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    if rules.iter().all(|rule| rule.name() != HOST_RULE) {
        // It must see each value's own type, before DataFusion's coercion casts it.
        rules.insert(0, Arc::new(AdoptRule));
        functions::register(&mut builder);
    }
    builder
}

#[derive(Debug)]
struct AdoptRule;

impl AnalyzerRule for AdoptRule {
    fn name(&self) -> &str {
        HOST_RULE
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> DfResult<LogicalPlan> {
        Ok(adopt(plan)?)
    }
}

/// DataFusion's `plan`, with the dialect's operators, casts, functions and aggregates. Its columns
/// keep their names, and their types too wherever those hold the right values.
pub(crate) fn adopt(plan: LogicalPlan) -> Result<LogicalPlan> {
    let resolver = Resolver::new(&REGISTRY, chrono::Utc::now().timestamp_micros(), false);
    let adopted = plan.transform_up_with_subqueries(|step| {
        let schema = match &step {
            LogicalPlan::TableScan(_) => return Ok(Transformed::no(step)),
            _ => merge_schema(&step.inputs()),
        };
        Ok(Transformed::yes(adopt_step(step, &resolver, &schema)?))
    })?;
    Ok(adopted.data)
}

fn adopt_step(step: LogicalPlan, resolver: &Resolver, schema: &DFSchema) -> Result<LogicalPlan> {
    let adopter = Adopter { resolver, schema };
    match step {
        LogicalPlan::Join(join)
            if join.join_constraint == JoinConstraint::Using
                && matches!(join.join_type, JoinType::Full | JoinType::Right) =>
        {
            Err(
                Error::invalid("a context's FULL or RIGHT JOIN with USING is not supported")
                    .with_help("write ON, and coalesce the keys; or run the query as a job"),
            )
        }
        LogicalPlan::Aggregate(own) => {
            let keys = own.group_expr.iter().map(|key| adopter.named(key.clone()));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let (calls, results) = split_calls(&own.aggr_expr, &adopter)?;
            let count = calls.len();
            let grouped = Aggregate::try_new(Arc::clone(&own.input), keys, calls)?;
            with_results(LogicalPlan::Aggregate(grouped), count, results)
        }
        LogicalPlan::Window(own) => {
            let (calls, results) = split_calls(&own.window_expr, &adopter)?;
            let count = calls.len();
            let windowed = Window::try_new(calls, Arc::clone(&own.input))?;
            with_results(LogicalPlan::Window(windowed), count, results)
        }
        LogicalPlan::Values(mut own) => {
            for row in &mut own.values {
                for (value, field) in row.iter_mut().zip(own.schema.fields()) {
                    *value = adopter.as_exactly(std::mem::take(value), field)?;
                }
            }
            Ok(LogicalPlan::Values(own))
        }
        LogicalPlan::Sort(mut own) => {
            for key in &mut own.expr {
                key.expr = adopter.sort_key(std::mem::take(&mut key.expr))?;
            }
            Ok(LogicalPlan::Sort(own))
        }
        other => {
            let names = NamePreserver::new(&other);
            let adopted = other.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(Transformed::yes(name.restore(adopter.plain(expr)?)))
            })?;
            Ok(adopted.data.recompute_schema()?)
        }
    }
}

/// The dialect may compute an aggregate from several others. This gives the calls that the step
/// must make for `exprs`, and the expressions that give their values from those calls' columns.
fn split_calls(exprs: &[Expr], adopter: &Adopter) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let mut calls = Vec::new();
    let mut results = Vec::new();
    for expr in exprs {
        let (qualifier, own_name) = expr.qualified_name();
        let value = adopter.plain(expr.clone().unalias())?;
        let value = value.transform_down(|part| {
            if !matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_)) {
                return Ok(Transformed::no(part));
            }
            let name = format!("{own_name}#{}", calls.len());
            calls.push(part.alias(&name));
            Ok(Transformed::yes(Expr::Column(Column::from_name(name))))
        })?;
        results.push(value.data.alias_qualified(qualifier, own_name));
    }
    Ok((calls, results))
}

/// `step`, with `results` in the place of its last `count` columns.
fn with_results(step: LogicalPlan, count: usize, results: Vec<Expr>) -> Result<LogicalPlan> {
    let kept = step.schema().fields().len() - count;
    let mut columns: Vec<Expr> = step.schema().iter().take(kept).map(Expr::from).collect();
    let mut seen = HashSet::new();
    columns.extend(results.into_iter().filter(|own| seen.insert(own.clone())));
    Ok(LogicalPlanBuilder::new(step).project(columns)?.build()?)
}
