//! Carries calls upward past every step that does not need their answers: cheap filters, joins,
//! sorts and limits all run first.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, FetchType, Join, JoinConstraint, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, Sort, Union, Values, lit,
};

use super::deferred::{Deferred, has_call, substitute};
use super::node::Dependence;
use crate::error::Error;
use crate::function::Call;

pub(super) struct Postponer<'a> {
    names: &'a AliasGenerator,
    dry_run: bool,
}

fn has_own_calls(plan: &LogicalPlan) -> bool {
    plan.expressions().iter().any(has_call)
}

fn has_calls(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|step| Ok(has_own_calls(step)))
}

impl<'a> Postponer<'a> {
    pub(super) fn new(names: &'a AliasGenerator, dry_run: bool) -> Self {
        Self { names, dry_run }
    }

    pub(super) fn rewrite(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let subqueries = plan.transform_up(|step| step.map_subqueries(|subquery| self.rewrite(subquery)))?;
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

    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !has_calls(&plan)? {
            return Ok(plan);
        }
        let schema = Arc::clone(plan.schema());
        self.defer(&plan)?.into_plan(&schema)
    }

    fn start(&self, plan: LogicalPlan) -> Result<Deferred<'a>> {
        Deferred::try_new(plan, self.names, self.dry_run)
    }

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
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Values(values) => self.defer(&as_union(values)?),
            _ => self.barrier(plan),
        }
    }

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
        // Under a deferred filter every row is sorted, and asked about in order until enough have passed.
        let fetch = sort.fetch.filter(|_| input.filters.is_empty());
        input.wrap(|input| Ok(LogicalPlan::Sort(Sort { expr: keys, input, fetch })))?;
        match sort.fetch {
            Some(rows) if fetch.is_none() => {
                self.limit(input, &Limit { skip: None, fetch: Some(lit(rows as i64).into()), input: Arc::default() })
            }
            _ => Ok(input),
        }
    }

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
        input.wrap(|input| Ok(LogicalPlan::Limit(Limit { input, ..limit.clone() })))?;
        Ok(input)
    }

    fn join(&self, join: &Join) -> Result<Deferred<'a>> {
        use JoinType::*;
        let mut sides = [self.defer(&join.left)?, self.defer(&join.right)?];
        // Calls can wait only on a side whose rows come through whole, never padded with NULLs.
        let can_wait = [
            matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark),
            matches!(join.join_type, Inner | Right | RightSemi | RightAnti | RightMark),
        ];
        for (side, _) in sides.iter_mut().zip(can_wait).filter(|(_, can_wait)| !can_wait) {
            side.make_all()?;
            side.rename()?;
        }
        let mut keys = Vec::new();
        for (left, right) in &join.on {
            keys.push((
                sides[0].translate(left.clone(), join.left.schema())?,
                sides[1].translate(right.clone(), join.right.schema())?,
            ));
        }
        let both = [&sides[0].columns[..], &sides[1].columns[..]].concat();
        let filter = join
            .filter
            .clone()
            .map(|filter| substitute(filter, &join.left.schema().join(join.right.schema())?, &both))
            .transpose()?;
        let mut tests = filter.map(split_conjunction_owned).unwrap_or_default();

        let mut later = Vec::new();
        if join.join_type == Inner {
            let is_costly = |(left, right): &(Expr, Expr)| has_call(left) || has_call(right);
            if join.null_equality == NullEquality::NullEqualsNothing && !keys.iter().all(is_costly) {
                later.extend(keys.extract_if(.., |key| is_costly(key)).map(|(left, right)| left.eq(right)));
            }
            later.extend(tests.extract_if(.., |test| has_call(test)));
        }
        let mut place = |expr: Expr| make_on_one_side(expr, &mut sides);
        let keys = keys.into_iter().map(|(left, right)| Ok((place(left)?, place(right)?))).collect::<Result<_>>()?;
        let filter = conjunction(tests).map(&mut place).transpose()?;

        let [mut left, mut right] = sides;
        let inputs = [&mut left, &mut right].map(|side| Arc::new(std::mem::take(&mut side.plan)));
        let [left_plan, right_plan] = inputs;
        let plan = LogicalPlan::Join(Join::try_new(
            left_plan,
            right_plan,
            keys,
            filter,
            join.join_type,
            JoinConstraint::On,
            join.null_equality,
            join.null_aware,
        )?);
        let (mut kept, other) =
            if matches!(join.join_type, RightSemi | RightAnti | RightMark) { (right, left) } else { (left, right) };
        kept.plan = plan;
        kept.dependence = kept.dependence.max(other.dependence);
        if matches!(join.join_type, Inner | Left | Right | Full) {
            kept.columns.extend(other.columns);
            kept.filters.extend(other.filters.into_iter().chain(later));
            kept.made.extend(other.made);
        } else if matches!(join.join_type, LeftMark | RightMark) {
            let mut all: Vec<Expr> = kept.plan.schema().columns().into_iter().map(Expr::Column).collect();
            let name = kept.fresh("mark");
            let mark = all.pop().map(|mark| mark.alias(&name));
            kept.wrap(|input| LogicalPlanBuilder::new_from_arc(input).project(all.into_iter().chain(mark))?.build())?;
            kept.columns.push(super::deferred::column(name));
        }
        Ok(kept)
    }

    /// A step that needs all of its input, such as an aggregate: the calls below it are made first.
    fn barrier(&self, plan: &LogicalPlan) -> Result<Deferred<'a>> {
        let mut result = match plan.inputs()[..] {
            [input] if has_own_calls(plan) => {
                let mut below = self.defer(input)?;
                below.make_all()?;
                let width = below.columns.len();
                let passed = below.columns.clone();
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
                let mut rewritten = rewritten
                    .data
                    .map_children(|_| Ok(Transformed::yes(below.plan.clone())))?
                    .data
                    .recompute_schema()?;
                if matches!(plan, LogicalPlan::Window(_)) {
                    let added = rewritten
                        .schema()
                        .columns()
                        .split_off(rewritten.schema().fields().len() - (plan.schema().fields().len() - width));
                    below.columns = passed.into_iter().chain(added.into_iter().map(Expr::Column)).collect();
                    below.plan = rewritten;
                    rewritten = below.into_plan(plan.schema())?;
                }
                self.start(rewritten)?
            }
            _ => self.start(plan.clone().map_children(|input| self.finish(input).map(Transformed::yes)).data()?)?,
        };
        result.dependence = Dependence::Values;
        Ok(result)
    }
}

/// Makes each call in a join's condition on the side that holds all its arguments.
fn make_on_one_side(expr: Expr, sides: &mut [Deferred<'_>; 2]) -> Result<Expr> {
    let made = expr.transform_down(|expr| {
        let holds =
            |side: &&mut Deferred<'_>| expr.column_refs().iter().all(|column| side.plan.schema().has_column(column));
        match sides.iter_mut().find(holds) {
            _ if !has_call(&expr) => Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump)),
            Some(side) => {
                side.apply_filters()?;
                Ok(Transformed::new(side.make_calls(expr, &[])?, true, TreeNodeRecursion::Jump))
            }
            None if Call::read(&expr)?.is_some() => {
                let error = Error::invalid(
                    "a call that reads both sides of an outer join, or of EXISTS or IN, cannot be its condition",
                );
                Err(error
                    .with_help("find the matching pairs with an inner join in a subquery, and join to that")
                    .into())
            }
            None => Ok(Transformed::no(expr)),
        }
    });
    made.data()
}

/// `VALUES` has no input for a step to read, so each of its rows becomes a `SELECT`.
fn as_union(values: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| {
        let named = row.iter().zip(values.schema.fields()).map(|(expr, field)| expr.clone().alias(field.name()));
        LogicalPlanBuilder::empty(true).project(named)?.build().map(Arc::new)
    };
    match &values.values[..] {
        [row] => select(row).map(Arc::unwrap_or_clone),
        rows => Union::try_new(rows.iter().map(select).collect::<Result<_>>()?).map(LogicalPlan::Union),
    }
}
