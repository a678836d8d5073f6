//! A relation whose model calls are not in its plan yet, and the steps that put them there.
//!
//! To *make* a call is to add an [`AskNode`] for it to the plan, and to put its answer's column in
//! the place of the call. A call gets a guard for each enclosing `CASE`, `AND`, `OR` or `FILTER`
//! that may leave its value unused, so that no answer is bought for such a row.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, BinaryExpr};
use datafusion::logical_expr::utils::{conjunction, split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{
    Case, Expr, ExprSchemable, Extension, Filter, LogicalPlan, Operator, Projection, Volatility,
};

use super::node::{AskNode, Dependence, KeepNode, Step};
use crate::functions::{Call, Marker};

/// Ends the stem of every column name made here; a number follows.
const SUFFIX: &str = "#";

/// A column's name without the number that makes it unique: `body` for `body#2`.
pub(super) fn name_stem(name: &str) -> &str {
    name.split(SUFFIX).next().unwrap_or_default()
}

/// Whether `expr` calls an `ai.*` function anywhere.
pub(super) fn has_call(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(Marker::of(expr).is_some()))
        .unwrap_or(true)
}

/// A reference to a column that was named here.
pub(super) fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A call that has its step in the plan. A later use of the same call shares its answer, if that
/// use has at least the same guards.
pub(super) struct PlannedCall {
    call: Expr,
    guards: Vec<Expr>,
    /// The column that holds its answers.
    answer: Expr,
}

/// `SELECT columns FROM plan WHERE filters`, where only `columns` and `filters` hold calls.
pub(super) struct Deferred<'a> {
    /// The steps so far. No expression in them holds a call.
    pub(super) plan: LogicalPlan,
    /// The relation's columns, as expressions over `plan`.
    pub(super) columns: Vec<Expr>,
    /// Conditions that hold calls, and that the rows of `plan` have yet to pass.
    pub(super) filters: Vec<Expr>,
    /// The calls in `plan` whose answers later calls may share.
    pub(super) planned: Vec<PlannedCall>,
    /// How the rows of `plan` depend on calls.
    pub(super) dependence: Dependence,
    /// The rows that a `LIMIT` wants of the calls that are made next.
    pub(super) demand: Option<usize>,
    /// Numbers the columns of the whole query.
    names: &'a AliasGenerator,
    dry_run: bool,
}

impl<'a> Deferred<'a> {
    /// `plan` with nothing deferred. Its columns get names that no other relation has.
    pub(super) fn try_new(
        plan: LogicalPlan,
        names: &'a AliasGenerator,
        dry_run: bool,
    ) -> Result<Self> {
        let columns = plan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        let mut this = Self {
            plan,
            columns,
            filters: Vec::new(),
            planned: Vec::new(),
            dependence: Dependence::None,
            demand: None,
            names,
            dry_run,
        };
        this.rename()?;
        Ok(this)
    }

    /// A column name that nothing else in the query has, such as `body#2` for the stem `body`.
    pub(super) fn fresh(&self, stem: &str) -> String {
        // The generator writes its prefix, an underscore and a number.
        let numbered = self.names.next(SUFFIX).replacen('_', "", 1);
        format!("{}{numbered}", name_stem(stem))
    }

    /// Computes `columns`, which hold no calls, and drops everything else.
    fn rename(&mut self) -> Result<()> {
        let names: Vec<String> = self
            .columns
            .iter()
            .map(|expr| self.fresh(expr.try_as_col().map_or("value", Column::name)))
            .collect();
        let expressions = self
            .columns
            .drain(..)
            .zip(&names)
            .map(|(expr, name)| expr.alias(name))
            .collect();
        self.wrap(|input| Projection::try_new(expressions, input).map(LogicalPlan::Projection))?;
        self.columns = names.into_iter().map(column).collect();
        Ok(())
    }

    /// Keeps later calls from sharing the answers of those made so far.
    pub(super) fn forget_calls(&mut self) {
        if !std::mem::take(&mut self.planned).is_empty() {
            self.dependence = self.dependence.max(Dependence::Values);
        }
    }

    /// Puts the node that `step` builds on top of `plan`.
    pub(super) fn wrap(
        &mut self,
        step: impl FnOnce(Arc<LogicalPlan>) -> Result<LogicalPlan>,
    ) -> Result<()> {
        self.plan = step(Arc::new(std::mem::take(&mut self.plan)))?;
        Ok(())
    }

    /// Adds `expr`, which holds no calls, as a column of `plan`.
    pub(super) fn compute(&mut self, expr: Expr) -> Result<Expr> {
        let name = self.fresh("value");
        let expressions = self
            .plan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .chain([expr.alias(&name)])
            .collect();
        self.wrap(|input| Projection::try_new(expressions, input).map(LogicalPlan::Projection))?;
        Ok(column(name))
    }

    /// `expr`, written over the original relation `schema`, in terms of `plan`.
    pub(super) fn translate(&mut self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let expr = substitute(expr, schema, &self.columns)?;
        // From here on an expression may be copied, so `random()` is drawn once, into a column.
        expr.transform_up(|expr| match &expr {
            Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Volatile && !has_call(&expr) =>
            {
                self.compute(expr).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(expr)),
        })
        .data()
    }

    /// Applies the cheap parts of `predicate` now, and defers the others.
    pub(super) fn filter(&mut self, predicate: Expr) -> Result<()> {
        let (costly, cheap): (Vec<Expr>, Vec<Expr>) = split_conjunction_owned(predicate)
            .into_iter()
            .partition(has_call);
        self.filters.extend(costly);
        if let Some(cheap) = conjunction(cheap) {
            self.wrap(|input| Filter::try_new(cheap, input).map(LogicalPlan::Filter))?;
        }
        Ok(())
    }

    /// Applies the deferred filters one by one, so that each sees only the rows that passed the
    /// last.
    pub(super) fn apply_filters(&mut self) -> Result<()> {
        for predicate in std::mem::take(&mut self.filters) {
            let mut predicate = self.make_calls(predicate, &[])?;
            if self.dry_run {
                // A row whose answer is not bought yet might pass.
                predicate = self
                    .answers_in(&predicate)
                    .into_iter()
                    .map(Expr::is_null)
                    .fold(predicate, Expr::or);
            }
            let node = KeepNode {
                input: std::mem::take(&mut self.plan),
                predicate,
            };
            self.plan = LogicalPlan::Extension(Extension {
                node: Arc::new(node),
            });
            self.dependence = self.dependence.max(Dependence::Rows);
        }
        Ok(())
    }

    /// Makes every deferred call.
    pub(super) fn make_all(&mut self) -> Result<()> {
        self.apply_filters()?;
        // Columns that are a bare call go first: guarded uses of the same call can then share it.
        for bare in [true, false] {
            for index in 0..self.columns.len() {
                if Marker::of(&self.columns[index]).is_some() == bare {
                    self.columns[index] = self.make_calls(self.columns[index].clone(), &[])?;
                }
            }
        }
        Ok(())
    }

    /// The finished relation, under the names of `schema`.
    pub(super) fn into_plan(mut self, schema: &DFSchema) -> Result<LogicalPlan> {
        self.make_all()?;
        let named = self
            .columns
            .into_iter()
            .zip(schema.iter())
            .map(|(expr, (relation, field))| expr.alias_qualified(relation.cloned(), field.name()));
        Projection::try_new(named.collect(), Arc::new(self.plan)).map(LogicalPlan::Projection)
    }

    /// Adds a step for each call in `expr`, innermost first, and returns `expr` over their answers.
    /// Its value matters only in rows that pass all of `guards`, tested in order.
    pub(super) fn make_calls(&mut self, expr: Expr, guards: &[Expr]) -> Result<Expr> {
        if !has_call(&expr) {
            return Ok(expr);
        }
        if let Some((call, arguments)) = Call::read(&expr)? {
            return self.make_call(expr, call, arguments, guards);
        }
        match expr {
            Expr::BinaryExpr(BinaryExpr {
                op: op @ (Operator::And | Operator::Or),
                ..
            }) => self.make_in_junction(expr, op, guards),
            Expr::Case(case) => self.make_in_case(case, guards),
            Expr::AggregateFunction(aggregate) => self.make_in_aggregate(aggregate, guards),
            other => self.make_in_children(other, guards),
        }
    }

    /// Makes the calls in a chain of `op`, which is `AND` or `OR`. The operands without calls go
    /// first, and each operand is needed only where those before it leave the result open.
    fn make_in_junction(&mut self, expr: Expr, op: Operator, guards: &[Expr]) -> Result<Expr> {
        let mut guards = guards.to_vec();
        let mut operands = split_binary_owned(expr, op);
        operands.sort_by_key(has_call);
        for operand in &mut operands {
            *operand = self.make_calls(operand.clone(), &guards)?;
            guards.push(if op == Operator::And {
                operand.clone().is_not_false()
            } else {
                operand.clone().is_not_true()
            });
        }
        let join = |left: Expr, right: Expr| {
            Expr::BinaryExpr(BinaryExpr::new(left.into(), op, right.into()))
        };
        Ok(operands.into_iter().reduce(join).unwrap_or_default())
    }

    /// Makes the calls in a `CASE`. A test is needed only where no earlier branch was taken, and a
    /// result only where its own is.
    fn make_in_case(&mut self, case: Case, guards: &[Expr]) -> Result<Expr> {
        let mut guards = guards.to_vec();
        let base = case
            .expr
            .map(|base| self.make_calls(*base, &guards))
            .transpose()?;
        let mut branches = Vec::new();
        for (test, result) in case.when_then_expr {
            let test = self.make_calls(*test, &guards)?;
            let is_taken = match &base {
                Some(base) => base.clone().eq(test.clone()),
                None => test.clone(),
            };
            let mut result_guards = guards.clone();
            result_guards.push(is_taken.clone());
            let result = self.make_calls(*result, &result_guards)?;
            guards.push(is_taken.is_not_true());
            branches.push((test.into(), result.into()));
        }
        let otherwise = case
            .else_expr
            .map(|otherwise| self.make_calls(*otherwise, &guards))
            .transpose()?;
        Ok(Expr::Case(Case::new(
            base.map(Box::new),
            branches,
            otherwise.map(Box::new),
        )))
    }

    /// Makes the calls in an aggregate, whose arguments are needed only where its `FILTER` holds.
    fn make_in_aggregate(
        &mut self,
        mut aggregate: AggregateFunction,
        guards: &[Expr],
    ) -> Result<Expr> {
        let mut guards = guards.to_vec();
        let filter = aggregate.params.filter.take();
        let filter = filter
            .map(|filter| self.make_calls(*filter, &guards))
            .transpose()?;
        if let Some(filter) = &filter {
            guards.push(filter.clone());
        }
        let mut expr = self.make_in_children(Expr::AggregateFunction(aggregate), &guards)?;
        if let Expr::AggregateFunction(aggregate) = &mut expr {
            aggregate.params.filter = filter.map(Box::new);
        }
        Ok(expr)
    }

    /// Makes the calls in the children of an expression that needs all of them.
    fn make_in_children(&mut self, expr: Expr, guards: &[Expr]) -> Result<Expr> {
        expr.map_children(|child| self.make_calls(child, guards).map(Transformed::yes))
            .data()
    }

    /// Adds the step for `expr`, which is `call` with `arguments`, unless an earlier step serves.
    /// Returns the column of its answers.
    fn make_call(
        &mut self,
        expr: Expr,
        call: Call,
        arguments: Vec<Expr>,
        guards: &[Expr],
    ) -> Result<Expr> {
        if let Some(planned) = self
            .planned
            .iter()
            .find(|planned| planned.call == expr && guards.starts_with(&planned.guards))
        {
            return Ok(planned.answer.clone());
        }
        let mut expressions = guards.to_vec();
        for argument in arguments {
            expressions.push(self.make_calls(argument, guards)?);
        }
        let answer: FieldRef = Arc::new(Field::new(
            self.fresh("answer"),
            expr.get_type(self.plan.schema())?,
            true,
        ));
        let uses_answers = expressions
            .iter()
            .any(|expr| !self.answers_in(expr).is_empty());
        let step = Step {
            call,
            guards: guards.len(),
            answer: Arc::clone(&answer),
            demand: self.demand,
            dependence: if uses_answers {
                self.dependence.max(Dependence::Values)
            } else {
                self.dependence
            },
        };
        let node = AskNode::try_new(std::mem::take(&mut self.plan), step, expressions)?;
        self.plan = LogicalPlan::Extension(Extension {
            node: Arc::new(node),
        });
        self.planned.push(PlannedCall {
            call: expr,
            guards: guards.to_vec(),
            answer: column(answer.name()),
        });
        Ok(column(answer.name()))
    }

    /// The columns of answers that `expr` reads.
    fn answers_in(&self, expr: &Expr) -> Vec<Expr> {
        let used = expr.column_refs();
        self.planned
            .iter()
            .map(|planned| planned.answer.clone())
            .filter(|answer| {
                answer
                    .try_as_col()
                    .is_some_and(|answer| used.contains(answer))
            })
            .collect()
    }
}

/// Replaces each column of `schema` in `expr` with the expression at its position in `columns`.
pub(super) fn substitute(expr: Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
    expr.unalias_nested()
        .data
        .transform_down(|expr| match &expr {
            Expr::Column(name) => Ok(Transformed::new(
                columns[schema.index_of_column(name)?].clone(),
                true,
                TreeNodeRecursion::Jump,
            )),
            _ => Ok(Transformed::no(expr)),
        })
        .data()
}
