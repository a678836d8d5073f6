//! Finds the subqueries of a plan, and rebuilds the steps that hold them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, Limit, LogicalPlan, Subquery, lit};

use super::outer::{Outer, outer_references};
use super::predicate::Test;
use super::shared::without_needless_sharing;
use super::steps::{self, Names, has_column};
use crate::{Error, Result};

/// Turns the subqueries of `plan` into joins. Only uncorrelated scalar subqueries stay.
pub(crate) fn decorrelate(plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = Names::after(&[&plan])?;
    without_needless_sharing(rewrite(plan, &names)?)
}

/// Joins each row of `left` to the rows that `right` gives for it, by an inner or a left join.
/// References to queries further out stay.
pub(crate) fn lateral_join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let names = Names::after(&[&left, &right])?;
    let condition = condition.unwrap_or(lit(true));
    let references = outer_references(&right)?;
    if !references.iter().any(|own| has_column(left.schema(), own)) {
        return steps::join(left, right, join_type, vec![condition]);
    }
    let left = rewrite(left, &names)?;
    join_each_row(left, right, join_type, condition, &names)
}

fn join_each_row(
    left: LogicalPlan,
    mut right: LogicalPlan,
    join_type: JoinType,
    condition: Expr,
    names: &Names,
) -> Result<LogicalPlan> {
    let schema = left.schema().join(right.schema())?;
    if condition != lit(true) {
        let condition = steps::replace_columns(condition, |column| {
            let field = left.schema().field(steps::position(left.schema(), column)?);
            Some(Expr::OuterReferenceColumn(
                Arc::clone(field),
                column.clone(),
            ))
        })?;
        right = steps::filter(right, vec![condition])?;
    }
    let right = rewrite(right, names)?;
    let mut outer = Outer::new(left, names);
    let outputs = outer.join_lateral(&right, join_type == JoinType::Left)?;
    let exprs = [steps::columns(&outer.schema), outputs].concat();
    steps::project_as(outer.plan, exprs, &schema)
}

fn rewrite(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let mut has_subqueries = false;
    let rewritten = plan.transform_up_with_subqueries(|step| {
        has_subqueries |= step.expressions().iter().any(has_subquery);
        if !has_subqueries {
            return Ok(Transformed::no(step));
        }
        let rewritten = rewrite_step(step, names)?;
        Ok(Transformed::yes(rewritten))
    })?;
    Ok(rewritten.data)
}

/// `step` without subqueries of its own. Its inputs and its subqueries have been rewritten.
fn rewrite_step(step: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let has_subqueries = step.expressions().iter().any(has_subquery);
    match step {
        // DataFusion's walk wraps each subquery in this step.
        LogicalPlan::Subquery(mut subquery) => {
            subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
            Ok(LogicalPlan::Subquery(subquery))
        }
        _ if !has_subqueries => with_current_nullability(step),
        LogicalPlan::Limit(limit) => rewrite_limit(limit, names),
        LogicalPlan::Filter(filter) => {
            rewrite_filter(Arc::unwrap_or_clone(filter.input), filter.predicate, names)
        }
        LogicalPlan::Join(join) => rewrite_join(join, names),
        LogicalPlan::Values(values) => rewrite(steps::values_as_union(&values)?, names),
        _ => {
            let [input] = step.inputs()[..] else {
                return Ok(step);
            };
            let mut outer = Outer::new(input.clone(), names);
            let schema = Arc::clone(step.schema());
            let preserver = NamePreserver::new(&step);
            let step = step.map_expressions(|expr| {
                let name = preserver.save(&expr);
                let replaced = outer.replace_subqueries(expr)?;
                Ok(Transformed::yes(name.restore(replaced)))
            })?;
            let step = step.data;
            let step =
                step.map_children(|_| Ok(Transformed::yes(std::mem::take(&mut outer.plan))))?;
            with_columns(step.data.recompute_schema()?, &schema)
        }
    }
}

/// `step`, with a schema that says which columns can be NULL now that its inputs are rewritten. The
/// optimizer relies on that.
fn with_current_nullability(step: LogicalPlan) -> Result<LogicalPlan> {
    match step {
        LogicalPlan::Union(union) => steps::union(union.inputs, &union.schema),
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Unnest(_) => Ok(step.recompute_schema()?),
        _ => Ok(step),
    }
}

/// `plan` without the columns that subqueries have added to those of `schema`.
fn with_columns(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    match plan.schema().columns() == schema.columns() {
        true => Ok(plan),
        false => steps::project(plan, steps::columns(schema)),
    }
}

/// Applies plain conditions first, so that the subqueries see few rows, and volatile ones last, so
/// that a model is asked about no more rows than need be.
fn rewrite_filter(input: LogicalPlan, predicate: Expr, names: &Names) -> Result<LogicalPlan> {
    let mut plain = Vec::new();
    let mut nested = Vec::new();
    let mut volatile = Vec::new();
    for condition in split_conjunction_owned(predicate) {
        match (has_subquery(&condition), condition.is_volatile()) {
            (true, _) => nested.push(condition),
            (false, true) => volatile.push(condition),
            (false, false) => plain.push(condition),
        }
    }
    nested.sort_by_key(Expr::is_volatile);
    let mut outer = Outer::new(steps::filter(input, plain)?, names);
    for condition in nested {
        if let Some(test) = Test::of(&condition)? {
            outer.keep(test)?;
        } else {
            let condition = outer.replace_subqueries(condition)?;
            outer.wrap(|rows| steps::filter(rows, vec![condition]))?;
        }
    }
    steps::filter(with_columns(outer.plan, &outer.schema)?, volatile)
}

/// DataFusion's own limit takes only constants.
fn rewrite_limit(limit: Limit, names: &Names) -> Result<LogicalPlan> {
    let mut rows = Arc::unwrap_or_clone(limit.input);
    let schema = Arc::clone(rows.schema());
    let position = names.add_row_number(&mut rows, Vec::new(), Vec::new())?;
    let mut outer = Outer::new(rows, names);
    let mut value = |bound: Option<Box<Expr>>| {
        let replaced = bound.map(|bound| outer.replace_subqueries(*bound));
        replaced.transpose()
    };
    let conditions = steps::within_limit(position, value(limit.skip)?, value(limit.fetch)?);
    with_columns(steps::filter(outer.plan, conditions)?, &schema)
}

fn rewrite_join(join: Join, names: &Names) -> Result<LogicalPlan> {
    let condition = steps::join_condition(&join);
    let left = Arc::unwrap_or_clone(join.left);
    let right = Arc::unwrap_or_clone(join.right);
    if join.join_type == JoinType::Inner {
        let pairs = steps::join(left, right, JoinType::Inner, Vec::new())?;
        return rewrite_filter(pairs, condition, names);
    }

    // A subquery that needs only one side is computed on that side.
    let mut left = Outer::new(left, names);
    let mut right = Outer::new(right, names);
    let mut needs_both = false;
    let condition = condition.transform_down(|part| {
        if subquery_of(&part).is_none() {
            return Ok(Transformed::no(part));
        }
        let columns = columns_needed(&part)?;
        let needs = |side: &Outer| columns.iter().any(|own| has_column(&side.schema, own));
        let value = match (needs(&left), needs(&right)) {
            (true, true) => {
                needs_both = true;
                part
            }
            (true, false) => left.replace_subqueries(part)?,
            (false, _) => right.replace_subqueries(part)?,
        };
        Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
    })?;
    let condition = condition.data;
    let joined = match join.join_type {
        join_type if !needs_both => steps::join(left.plan, right.plan, join_type, vec![condition]),
        JoinType::Left => join_each_row(left.plan, right.plan, JoinType::Left, condition, names),
        JoinType::Right => join_each_row(right.plan, left.plan, JoinType::Left, condition, names),
        _ => Err(Error::invalid(
            "a subquery in the condition of a FULL JOIN cannot use columns of both sides",
        )
        .with_help("write a LEFT JOIN, and add the other side's unmatched rows with UNION ALL")),
    };
    with_columns(joined?, &join.schema)
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

fn has_subquery(expr: &Expr) -> bool {
    let found = expr.exists(|part| Ok(subquery_of(part).is_some()));
    found.unwrap_or(true)
}

/// The columns that `expr` uses, itself or in its subqueries.
fn columns_needed(expr: &Expr) -> Result<Vec<Column>> {
    let mut columns = steps::columns_in(expr);
    expr.apply(|part| {
        if let Some(subquery) = subquery_of(part) {
            columns.extend(outer_references(&subquery.subquery)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

/// Whether `plan` has a subquery that DataFusion cannot run as it is.
pub(super) fn needs_decorrelation(plan: &LogicalPlan) -> Result<bool> {
    let is_unplanned = |part: &Expr| match part {
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        other => subquery_of(other).is_some(),
    };
    let mut found = false;
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            found |= expr.exists(|part| Ok(is_unplanned(part)))?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}
