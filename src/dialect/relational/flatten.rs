//! Brings a subquery into the [flat form](Flat), one step at a time. Steps with several inputs are
//! in [`combine`](super::combine).

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, UnnestOptions};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, LogicalPlan, SortExpr, Unnest, Window, WindowFrameUnits,
    lit,
};

use super::flat::Flat;
use super::outer::Outer;
use super::shared_node::as_shared;
use super::steps::{self, has_column};
use super::volatility::is_random;
use crate::{Error, Result};

impl Outer<'_> {
    /// The flat form of `plan`, whose own correlated subqueries are joins already.
    pub(super) fn flatten(&mut self, plan: &LogicalPlan) -> Result<Flat> {
        if !self.is_used_by(plan)? && !is_one_computed_row(plan) {
            return Flat::of(plan.clone(), self.names);
        }
        if let Some(shared) = as_shared(plan) {
            return self.flatten_shared(shared);
        }
        match plan {
            LogicalPlan::EmptyRelation(_) => Ok(Flat::default()),
            LogicalPlan::SubqueryAlias(alias) => self.flatten(&alias.input),
            LogicalPlan::Projection(step) => self.flatten_projection(&step.input, &step.expr),
            LogicalPlan::Filter(step) => {
                let (mut flat, predicate) = self.input(&step.input, [&step.predicate])?;
                self.filter(&mut flat, predicate)?;
                Ok(flat)
            }
            LogicalPlan::Sort(sort) => {
                let keys = sort.expr.iter().map(|key| &key.expr);
                let (mut flat, keys) = self.input(&sort.input, keys)?;
                flat.order = with_exprs(&sort.expr, self.compute_once(&mut flat, keys)?);
                match sort.fetch {
                    Some(rows) => self.limit(flat, None, Some(lit(rows as u64))),
                    None => Ok(flat),
                }
            }
            LogicalPlan::Limit(limit) => {
                let bounds = limit.skip.iter().chain(&limit.fetch).map(Box::as_ref);
                let (flat, mut bounds) = self.input(&limit.input, bounds)?;
                let fetch = limit.fetch.as_ref().and_then(|_| bounds.pop());
                self.limit(flat, bounds.pop(), fetch)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let flat = self.flatten(input)?;
                let groups = flat.outputs.clone();
                self.group(flat, groups, Vec::new())
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.flatten_distinct_on(distinct),
            LogicalPlan::Aggregate(aggregate) => self.flatten_aggregate(aggregate),
            LogicalPlan::Window(window) => self.flatten_window(window),
            LogicalPlan::Unnest(unnest) => self.flatten_unnest(unnest),
            LogicalPlan::Values(values) => self.flatten(&steps::values_as_union(values)?),
            LogicalPlan::Union(union) => self.flatten_union(union),
            LogicalPlan::Join(join) => self.flatten_join(join),
            LogicalPlan::RecursiveQuery(_) => Err(unsupported("WITH RECURSIVE")),
            _ => Err(unsupported("this kind of table")),
        }
    }

    /// `expr`, which is about columns of `schema` that have the values `outputs`, in terms of those
    /// values and of the outer row.
    pub(super) fn translate(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        outputs: &[Expr],
    ) -> Result<Expr> {
        let translated = expr.clone().transform_up(|part| {
            Ok(match part {
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                Expr::Column(column) => {
                    let index = match steps::position(schema, &column) {
                        Some(index) => index,
                        None => schema.index_of_column(&column)?,
                    };
                    Transformed::yes(outputs[index].clone())
                }
                Expr::OuterReferenceColumn(_, column) if has_column(&self.schema, &column) => {
                    Transformed::yes(Expr::Column(column))
                }
                other => Transformed::no(other),
            })
        })?;
        Ok(translated.data)
    }

    /// The flat form of a step's input, and the step's expressions in terms of it.
    fn input<'e>(
        &mut self,
        input: &LogicalPlan,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(Flat, Vec<Expr>)> {
        let flat = self.flatten(input)?;
        let translate = |expr| self.translate(expr, input.schema(), &flat.outputs);
        let exprs = exprs.into_iter().map(translate).collect::<Result<_>>()?;
        Ok((flat, exprs))
    }

    /// Keeps the rows of `flat` for which all `predicates` are true.
    pub(super) fn filter(&mut self, flat: &mut Flat, predicates: Vec<Expr>) -> Result<()> {
        let conditions = predicates.into_iter().flat_map(split_conjunction_owned);
        let (mut random, plain): (Vec<_>, Vec<_>) = conditions.partition(is_random);
        if let Some(predicate) = conjunction(plain) {
            flat.filter(predicate)?;
        }
        self.localize(flat, &mut random)?;
        conjunction(random).map_or(Ok(()), |predicate| flat.filter(predicate))
    }

    /// Gives the volatile ones of `exprs` columns, so that they may be used more than once.
    fn compute_once(&mut self, flat: &mut Flat, mut exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        for expr in exprs.iter_mut().filter(|expr| expr.is_volatile()) {
            if flat.rows.is_none() && flat.conditions.is_empty() {
                *expr = self.names.add_column(&mut self.plan, expr.clone())?;
            } else if is_random(expr) {
                self.localize(flat, std::slice::from_mut(expr))?;
                *expr = self.names.add_column(flat.rows_mut(), expr.clone())?;
            }
        }
        Ok(exprs)
    }

    fn flatten_projection(&mut self, input: &LogicalPlan, exprs: &[Expr]) -> Result<Flat> {
        let (mut flat, exprs) = self.input(input, exprs)?;
        flat.outputs = self.compute_once(&mut flat, exprs)?;
        Ok(flat)
    }

    fn flatten_aggregate(&mut self, aggregate: &Aggregate) -> Result<Flat> {
        if let [Expr::GroupingSet(_), ..] = aggregate.group_expr[..] {
            return Err(unsupported("ROLLUP, CUBE or GROUPING SETS"));
        }
        let exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
        let (flat, mut groups) = self.input(&aggregate.input, exprs)?;
        let calls = groups.split_off(aggregate.group_expr.len());
        let count = groups.len();
        let real_calls = calls
            .iter()
            .filter(|call| !is_grouping(call))
            .cloned()
            .collect();
        let mut flat = match count {
            0 => Flat {
                outputs: self.aggregate(flat, real_calls)?,
                ..Flat::default()
            },
            _ => self.group(flat, groups, real_calls)?,
        };
        // A plain GROUP BY leaves no key out.
        for (index, call) in calls.iter().enumerate() {
            if is_grouping(call) {
                flat.outputs.insert(count + index, lit(0_i32));
            }
        }
        Ok(flat)
    }

    /// The order of the rows of `flat`. Without `ORDER BY` it is the one in which they arrive, as
    /// the elements of an array do, which sorting them into partitions would lose.
    fn row_order(&self, flat: &mut Flat) -> Result<Vec<SortExpr>> {
        if flat.order.is_empty() {
            let names = self.names;
            let position = names.add_row_number(flat.rows_mut(), Vec::new(), Vec::new())?;
            flat.order = vec![position.sort(true, false)];
        }
        Ok(flat.order.clone())
    }

    fn limit(&mut self, mut flat: Flat, skip: Option<Expr>, fetch: Option<Expr>) -> Result<Flat> {
        let mut position = lit(1_i64);
        if flat.rows.is_some() {
            let keys = self.partition_in_order(&mut flat, &mut Vec::new())?;
            let order = self.row_order(&mut flat)?;
            position = self.names.add_row_number(flat.rows_mut(), keys, order)?;
        }
        self.filter(&mut flat, steps::within_limit(position, skip, fetch))?;
        Ok(flat)
    }

    fn flatten_distinct_on(&mut self, distinct: &DistinctOn) -> Result<Flat> {
        let order = distinct.sort_expr.as_deref().unwrap_or_default();
        let exprs = distinct.on_expr.iter().chain(&distinct.select_expr);
        let exprs = exprs.chain(order.iter().map(|key| &key.expr));
        let (mut flat, mut on) = self.input(&distinct.input, exprs)?;
        flat.outputs = on.split_off(distinct.on_expr.len());
        flat.order = with_exprs(order, flat.outputs.split_off(distinct.select_expr.len()));
        let keys = self.partition_in_order(&mut flat, &mut on)?;
        let order = flat.order.clone();
        let names = self.names;
        let position = names.add_row_number(flat.rows_mut(), [keys, on].concat(), order)?;
        flat.filter(position.eq(lit(1_u64)))?;
        Ok(flat)
    }

    fn flatten_window(&mut self, window: &Window) -> Result<Flat> {
        let (mut flat, mut calls) = self.input(&window.input, &window.window_expr)?;
        let keys = self.partition_in_order(&mut flat, &mut calls)?;
        for mut expr in calls {
            if let Expr::WindowFunction(call) = &mut expr {
                call.params.partition_by.splice(0..0, keys.clone());
                let counts_rows = match call.fun.name() {
                    "row_number" | "lag" | "lead" | "ntile" => true,
                    "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
                    _ => call.params.window_frame.units == WindowFrameUnits::Rows,
                };
                if counts_rows && call.params.order_by.is_empty() {
                    call.params.order_by = self.row_order(&mut flat)?;
                }
            }
            let (named, results) = self.names.assign(vec![expr]);
            let rows = Window::try_new(named, Arc::new(flat.take_rows()))?;
            flat.rows = Some(LogicalPlan::Window(rows));
            flat.outputs.extend(results);
        }
        Ok(flat)
    }

    fn flatten_unnest(&mut self, unnest: &Unnest) -> Result<Flat> {
        if !steps::is_plain_unnest(unnest) {
            return Err(unsupported("unnest of a struct or of nested lists"));
        }
        let mut flat = self.flatten(&unnest.input)?;
        let indices = unnest.list_type_columns.iter().map(|(index, _)| *index);
        let mut lists: Vec<_> = indices.clone().map(|at| flat.outputs[at].clone()).collect();
        self.localize(&mut flat, &mut lists)?;
        let mut columns = Vec::new();
        for (index, list) in indices.zip(lists) {
            flat.outputs[index] = self.names.add_column(flat.rows_mut(), list)?;
            columns.extend(flat.outputs[index].try_as_col().cloned());
        }
        let options = UnnestOptions {
            recursions: Vec::new(),
            ..unnest.options.clone()
        };
        let rows = Unnest::try_new(Arc::new(flat.take_rows()), columns, options)?;
        flat.rows = Some(LogicalPlan::Unnest(rows));
        Ok(flat)
    }
}

/// Whether `plan` is a `SELECT` without `FROM`, whose values can stand in its place.
fn is_one_computed_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => {
            empty.produce_one_row && empty.schema.fields().is_empty()
        }
        LogicalPlan::Projection(projection) => {
            !projection.expr.iter().any(Expr::is_volatile) && is_one_computed_row(&projection.input)
        }
        _ => false,
    }
}

fn is_grouping(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call) if call.func.name() == "grouping")
}

/// The directions of `keys`, for other expressions.
fn with_exprs(keys: &[SortExpr], exprs: Vec<Expr>) -> Vec<SortExpr> {
    let keys = keys.iter().zip(exprs);
    keys.map(|(key, expr)| key.with_expr(expr)).collect()
}

fn unsupported(construct: &str) -> Error {
    Error::invalid(format!(
        "{construct} is not supported over columns of an outer query"
    ))
    .with_help("compute it for all rows in a WITH query, and join that to the outer query")
}
