//! Carries calls upward past every step that does not need their answers: cheap filters, joins,
//! sorts and limits all run first.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, FetchType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, Sort, Union, Values, Window,
    lit,
};

use super::deferred::{Deferred, column, has_call};
use super::node::Dependence;

/// Rewrites a plan from the bottom up, holding each relation as a [`Deferred`].
pub(super) struct Postponer<'a> {
    /// Numbers the columns of the whole query.
    names: &'a AliasGenerator,
    dry_run: bool,
}

/// Whether the expressions of the top step of `plan` hold a call.
fn has_own_calls(plan: &LogicalPlan) -> bool {
    plan.expressions().iter().any(has_call)
}

/// Whether any step of `plan` holds a call.
fn has_calls(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|step| Ok(has_own_calls(step)))
}

impl<'a> Postponer<'a> {
    pub(super) fn new(names: &'a AliasGenerator, dry_run: bool) -> Self {
        Self { names, dry_run }
    }

    /// `plan` and its subqueries, with a step in the place of each call.
    pub(super) fn rewrite(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let subqueries =
            plan.transform_up(|step| step.map_subqueries(|subquery| self.rewrite(subquery)))?;
        subqueries.transform_data(|plan| match plan {
            _ if !has_calls(&plan)? => Ok(Transformed::no(plan)),
            LogicalPlan::Subquery(_)
            | LogicalPlan::Explain(_)
            | LogicalPlan::Analyze(_)
            | LogicalPlan::Dml(_)
            | LogicalPlan::Copy(_)
            | LogicalPlan::Ddl(_) => plan.map_children(|input| self.rewrite(input)),
            _ => self.finish(plan).map(Transformed::yes),
        })
    }

    /// `plan` with all its calls made, and the same columns as before.
    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !has_calls(&plan)? {
            return Ok(plan);
        }
        let schema = Arc::clone(plan.schema());
        self.defer(&plan)?.into_plan(&schema)
    }

    /// `plan`, which holds no calls, as a relation that calls can be deferred over.
    fn start(&self, plan: LogicalPlan) -> Result<Deferred<'a>> {
        Deferred::try_new(plan, self.names, self.dry_run)
    }

    /// `plan` as a relation in which every call that can wait is still deferred.
    fn defer(&self, plan: &LogicalPlan) -> Result<Deferred<'a>> {
        match plan {
            _ if !has_calls(plan)? => self.start(plan.clone()),
            LogicalPlan::SubqueryAlias(alias) => self.defer(&alias.input),
            LogicalPlan::Projection(projection) => {
                let mut input = self.defer(&projection.input)?;
                input.columns = projection
                    .expr
                    .iter()
                    .map(|expr| input.translate(expr.clone(), projection.input.schema()))
                    .collect::<Result<_>>()?;
                Ok(input)
            }
            LogicalPlan::Filter(filter) => {
                let mut input = self.defer(&filter.input)?;
                let predicate = input.translate(filter.predicate.clone(), filter.input.schema())?;
                input.filter(predicate)?;
                Ok(input)
            }
            LogicalPlan::Sort(sort) => self.sort(sort),
            LogicalPlan::Limit(limit) => self.limit(self.defer(&limit.input)?, limit),
            LogicalPlan::Join(join) => {
                super::join::join(join, [self.defer(&join.left)?, self.defer(&join.right)?])
            }
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Values(values) => self.defer(&as_union(values)?),
            _ => self.barrier(plan),
        }
    }

    /// Sorts before any call that the keys do not need.
    fn sort(&self, sort: &Sort) -> Result<Deferred<'a>> {
        let mut input = self.defer(&sort.input)?;
        let mut keys = sort.expr.clone();
        for key in &mut keys {
            key.expr = input.translate(key.expr.clone(), sort.input.schema())?;
            if has_call(&key.expr) {
                input.apply_filters()?;
                key.expr = input.make_calls(key.expr.clone(), &[])?;
            }
        }
        // Under a deferred filter every row is sorted, and asked about in order until enough have
        // passed.
        let fetch = if input.filters.is_empty() {
            sort.fetch
        } else {
            None
        };
        input.wrap(|input| {
            Ok(LogicalPlan::Sort(Sort {
                expr: keys,
                input,
                fetch,
            }))
        })?;
        match sort.fetch {
            Some(rows) if fetch.is_none() => self.limit(
                input,
                &Limit {
                    skip: None,
                    fetch: Some(lit(rows as i64).into()),
                    input: Arc::default(),
                },
            ),
            _ => Ok(input),
        }
    }

    /// Computes window functions before any call that they do not need. `DISTINCT ON` and `QUALIFY`
    /// can then drop rows first.
    fn window(&self, window: &Window) -> Result<Deferred<'a>> {
        let mut input = self.defer(&window.input)?;
        // They decide which rows the functions see.
        input.apply_filters()?;
        let mut functions = Vec::new();
        let mut results = Vec::new();
        let mut reads_answers = false;
        for function in &window.window_expr {
            let function = input.translate(function.clone(), window.input.schema())?;
            reads_answers |= has_call(&function);
            let name = input.fresh("value");
            functions.push(input.make_calls(function, &[])?.alias(&name));
            results.push(column(name));
        }
        input.wrap(|input| Window::try_new(functions, input).map(LogicalPlan::Window))?;
        input.columns.extend(results);
        if reads_answers || input.dependence != Dependence::None {
            input.dependence = input.dependence.max(Dependence::Values);
        }
        Ok(input)
    }

    /// Applies the deferred filters of `input`, which decide what rows count, and then `limit`. The
    /// calls in the columns wait until after it.
    fn limit(&self, mut input: Deferred<'a>, limit: &Limit) -> Result<Deferred<'a>> {
        // A dry run cannot know how many rows it takes to fill the limit, so it counts them all.
        if self.dry_run && !input.filters.is_empty() {
            input.dependence = input.dependence.max(Dependence::Rows);
            input.apply_filters()?;
            return Ok(input);
        }
        if let (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        {
            input.demand = Some(skip.saturating_add(fetch));
        }
        input.apply_filters()?;
        input.demand = None;
        input.wrap(|input| {
            Ok(LogicalPlan::Limit(Limit {
                input,
                ..limit.clone()
            }))
        })?;
        Ok(input)
    }

    /// A step that needs all of its input, such as an aggregate: the calls below it are made first.
    fn barrier(&self, plan: &LogicalPlan) -> Result<Deferred<'a>> {
        let rewritten = match plan.inputs()[..] {
            [input] if has_own_calls(plan) => self.make_own_calls(plan, input)?,
            _ => plan
                .clone()
                .map_children(|input| self.finish(input).map(Transformed::yes))
                .data()?,
        };
        let mut result = self.start(rewritten)?;
        let makes_rows = plan.exists(|step| {
            Ok(match step {
                LogicalPlan::Unnest(_) => has_calls(step)?,
                LogicalPlan::Aggregate(own) => !own.group_expr.is_empty() && has_calls(step)?,
                _ => false,
            })
        })?;
        result.dependence = match makes_rows {
            true => Dependence::Count,
            false => Dependence::Values,
        };
        Ok(result)
    }

    /// Rewrites `plan`, whose own expressions hold calls, to read their answers from steps between
    /// it and its one `input`.
    fn make_own_calls(&self, plan: &LogicalPlan, input: &LogicalPlan) -> Result<LogicalPlan> {
        let mut below = self.defer(input)?;
        below.make_all()?;
        let rewritten = plan.clone().map_expressions(|expr| {
            let expr = below.translate(expr, input.schema())?;
            let expr = below.make_calls(expr, &[])?;
            // Two expressions may have become alike, and still need two names.
            Ok(Transformed::yes(if matches!(expr, Expr::GroupingSet(_)) {
                expr
            } else {
                expr.alias(below.fresh("value"))
            }))
        })?;
        rewritten
            .data
            .map_children(|_| Ok(Transformed::yes(below.plan.clone())))?
            .data
            .recompute_schema()
    }
}

/// `VALUES` has no input for a step to read, so each of its rows becomes a `SELECT`.
fn as_union(values: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| {
        let named = row
            .iter()
            .zip(values.schema.fields())
            .map(|(expr, field)| expr.clone().alias(field.name()));
        LogicalPlanBuilder::empty(true)
            .project(named)?
            .build()
            .map(Arc::new)
    };
    match &values.values[..] {
        [row] => select(row).map(Arc::unwrap_or_clone),
        rows => {
            Union::try_new(rows.iter().map(select).collect::<Result<_>>()?).map(LogicalPlan::Union)
        }
    }
}
