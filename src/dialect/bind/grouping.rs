//! The step that forms a query's groups and computes its aggregates.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, when};
use datafusion::sql::sqlparser::ast;
use pramen_core::error::shown;

use super::grouping_sets::Grouping;
use super::output::column_named;
use super::output::sample_of;
use super::pending::{Pending, has_part};
use super::scope::{Column, Scope};
use super::{Binder, refusal};
use crate::dialect::registry::{AggregateCall, COLLECTING_AGGREGATE};
use crate::{Error, Result};

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

/// Whether `expr` collects values, and says nothing of their order.
fn collects(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call) if call.func.name() == COLLECTING_AGGREGATE)
}

impl Binder<'_> {
    /// Forms the groups of `input`, if the query has any, and computes the aggregates in `pending`.
    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        group_by: Option<&ast::GroupByExpr>,
        scope: &Scope,
        pending: &mut Pending,
    ) -> Result<LogicalPlan> {
        let grouping = self.grouping(group_by, scope)?;
        let has_aggregates = pending.exprs().any(|expr| has_part(expr, is_aggregate));
        if grouping.is_none() && !has_aggregates && pending.having.is_none() {
            return Ok(input);
        }
        let mut grouping = grouping.unwrap_or(Grouping {
            keys: Vec::new(),
            sets: vec![Vec::new()],
        });
        // What `json_get` gives is grouped, and then selected, as its JSON.
        let selected = pending.columns.iter_mut().map(|column| &mut column.value);
        for value in selected.chain(&mut grouping.keys) {
            if value.ty.is_json_union() {
                *value = self.resolver.normalize(value.clone())?;
            }
        }
        let has_sets = grouping.sets.len() > 1;
        let input = self.keep_input_order(input, pending)?;

        // Each key becomes a column, so that it is computed once.
        let mut keys: Vec<Column> = grouping
            .keys
            .iter()
            .map(|key| Column::new("group", key.clone()))
            .collect();
        let exprs = keys.iter_mut().map(|key| &mut key.value.expr).collect();
        let mut input = self.expand_sets(input, exprs)?;
        if keys.iter().any(|key| key.value.expr.try_as_col().is_none()) {
            let extended = self.extend(input, keys)?;
            input = extended.plan;
            keys = extended.columns;
        }

        let mut aggregates = Vec::new();
        let mut sort_keys = Vec::new();
        for key in &mut keys {
            let mut sort_key = key.value.clone();
            if self.resolver.needs_key_to_group(&key.value.ty)? {
                sort_key = self.resolver.sort_key(sort_key)?;
                let mut sample = sample_of(&key.value.expr);
                // A subquery must not find the sample in a set that lacks the key.
                if has_sets {
                    let name = self.fresh_name("sample");
                    sample = sample.unalias().alias(&name);
                    key.value.expr = column_named(&name);
                }
                aggregates.push(sample);
            }
            sort_keys.push(Column::new("key", sort_key));
        }
        if !aggregates.is_empty() {
            let extended = self.extend(input, sort_keys)?;
            input = extended.plan;
            sort_keys = extended.columns;
        }

        let mut replacements = Vec::new();
        for ((written, key), sort_key) in grouping.keys.iter().zip(&keys).zip(&sort_keys) {
            let mut value = key.value.expr.clone();
            if has_sets && sort_key.value.expr != value {
                value = when(sort_key.value.expr.clone().is_not_null(), value).end()?;
            }
            // A constant is right as it stands, and an equal one elsewhere is not this key.
            if written.constant().is_none() {
                replacements.push((written.expr.clone(), value));
            } else if has_sets {
                return Err(refusal(
                    "a constant in ROLLUP, CUBE or GROUPING SETS",
                    "give it a name in a subquery, and group by that",
                ));
            }
        }
        let sort_keys: Vec<Expr> = sort_keys.into_iter().map(|key| key.value.expr).collect();
        for expr in pending.exprs() {
            let rewritten = std::mem::take(expr).transform_down(|part| {
                if let Some((_, value)) = replacements.iter().find(|(key, _)| *key == part) {
                    return Ok(Transformed::new(
                        value.clone(),
                        true,
                        TreeNodeRecursion::Jump,
                    ));
                }
                if !is_aggregate(&part) {
                    return Ok(Transformed::no(part));
                }
                let part = of_sort_keys(part, &grouping, &sort_keys)?;
                let column = self.aggregate_column(part, &mut aggregates)?;
                Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
            });
            *expr = rewritten?.data;
        }

        let of_set = |set: &Vec<usize>| set.iter().map(|key| sort_keys[*key].clone()).collect();
        let groups = match &grouping.sets[..] {
            [only] => of_set(only),
            sets => vec![Expr::GroupingSet(GroupingSet::GroupingSets(
                sets.iter().map(of_set).collect(),
            ))],
        };
        if groups.is_empty() && aggregates.is_empty() {
            let count = datafusion::functions_aggregate::count::count_all();
            aggregates.push(count.unalias().alias(self.fresh_name("count")));
        }
        let before = Arc::clone(input.schema());
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, aggregates)?);
        for expr in pending.exprs() {
            refuse_ungrouped(expr, &before, &plan, scope)?;
        }
        Ok(plan)
    }

    /// Has the aggregates that collect values take them in the order of `input`, if it has one.
    fn keep_input_order(
        &mut self,
        input: LogicalPlan,
        pending: &mut Pending,
    ) -> Result<LogicalPlan> {
        if !pending.exprs().any(|expr| has_part(expr, collects)) {
            return Ok(input);
        }
        let Some(sorted) = self.with_sort_keys(&input)? else {
            return Ok(input);
        };
        for expr in pending.exprs() {
            let rewritten = std::mem::take(expr).transform_up(|mut part| {
                if collects(&part)
                    && let Expr::AggregateFunction(call) = &mut part
                {
                    AggregateCall::impose_order(call, &sorted.order);
                }
                Ok(Transformed::yes(part))
            });
            *expr = rewritten?.data;
        }
        Ok(sorted.plan)
    }

    /// The column that has the result of `call`, which is added to `aggregates` if it is new.
    fn aggregate_column(&mut self, call: Expr, aggregates: &mut Vec<Expr>) -> Result<Expr> {
        let Expr::AggregateFunction(function) = &call else {
            return Ok(call);
        };
        let is_misplaced = |part: &Expr| {
            matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
            )
        };
        let mut is_nested = false;
        call.apply_children(|argument| {
            is_nested |= has_part(argument, is_misplaced);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if is_nested {
            return Err(Error::invalid(
                "an aggregate's argument has an aggregate, a window or a set-returning function",
            )
            .with_help("compute the inner one in a subquery"));
        }
        if call.contains_outer() && !call.any_column_refs() {
            return Err(refusal(
                "an aggregate of an outer query's columns alone",
                "compute it in the outer query",
            ));
        }
        for known in aggregates.iter() {
            if let Expr::Alias(alias) = known
                && *alias.expr == call
            {
                let column = datafusion::common::Column::new(alias.relation.clone(), &alias.name);
                return Ok(Expr::Column(column));
            }
        }
        let name = self.fresh_name(function.func.name());
        aggregates.push(call.alias(&name));
        Ok(column_named(&name))
    }
}

/// Has a call of `grouping` name the columns that the rows are really grouped by.
fn of_sort_keys(mut call: Expr, grouping: &Grouping, sort_keys: &[Expr]) -> Result<Expr> {
    if let Expr::AggregateFunction(function) = &mut call
        && function.func.name() == "grouping"
    {
        for argument in &mut function.params.args {
            let Some(position) = grouping.keys.iter().position(|key| key.expr == *argument) else {
                return Err(
                    Error::invalid("grouping() is given a value that is not grouped by")
                        .with_help("give it expressions of the GROUP BY"),
                );
            };
            argument.clone_from(&sort_keys[position]);
        }
    }
    Ok(call)
}

/// Fails if `expr`, or a subquery in it, uses a column from `before` the groups that they lack.
fn refuse_ungrouped(
    expr: &Expr,
    before: &datafusion::common::DFSchema,
    groups: &LogicalPlan,
    scope: &Scope,
) -> Result<()> {
    let mut used: Vec<datafusion::common::Column> = Vec::new();
    expr.apply(|part| {
        let subquery = match part {
            Expr::Column(column) => {
                used.push(column.clone());
                return Ok(TreeNodeRecursion::Continue);
            }
            Expr::ScalarSubquery(subquery) => subquery,
            Expr::Exists(exists) => &exists.subquery,
            Expr::InSubquery(within) => &within.subquery,
            Expr::SetComparison(comparison) => &comparison.subquery,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        used.extend(crate::dialect::relational::outer_references(
            &subquery.subquery,
        )?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_lost = |column: &&datafusion::common::Column| {
        before.has_column(column) && !groups.schema().has_column(column)
    };
    let Some(lost) = used.iter().find(is_lost) else {
        return Ok(());
    };
    let mut columns = scope.tables.iter().flat_map(|table| table.columns.iter());
    let name = columns
        .find(|column| column.value.expr.try_as_col() == Some(lost))
        .map_or(&lost.name, |column| &column.name);
    Err(Error::invalid(format!(
        "{} is neither grouped by nor aggregated",
        shown(name)
    ))
    .with_help("add it to GROUP BY, or use an aggregate such as min or any_value")
    .about(name, None::<&str>))
}
