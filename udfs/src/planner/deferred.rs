//! A relation whose model calls have not been made yet, and the making of them.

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

pub(super) fn has_call(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(Marker::of(expr).is_some()))
        .unwrap_or(true)
}

pub(super) fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A call that was made, for the rows that passed `guards`.
pub(super) struct PlannedCall {
    call: Expr,
    guards: Vec<Expr>,
    answer: Expr,
}

/// `SELECT columns FROM plan WHERE filters`, where only `columns` and `filters` hold calls.
pub(super) struct Deferred<'a> {
    pub(super) plan: LogicalPlan,
    pub(super) columns: Vec<Expr>,
    pub(super) filters: Vec<Expr>,
    pub(super) made: Vec<PlannedCall>,
    pub(super) dependence: Dependence,
    pub(super) demand: Option<usize>,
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
            made: Vec::new(),
            dependence: Dependence::None,
            demand: None,
            names,
            dry_run,
        };
        this.rename()?;
        Ok(this)
    }

    pub(super) fn fresh(&self, stem: &str) -> String {
        self.names
            .next(SUFFIX)
            .replacen("#_", &format!("{}{SUFFIX}", name_stem(stem)), 1)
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
        if !std::mem::take(&mut self.made).is_empty() {
            self.dependence = Dependence::Values;
        }
    }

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
        conjunction(cheap).map_or(Ok(()), |cheap| {
            self.wrap(|input| Filter::try_new(cheap, input).map(LogicalPlan::Filter))
        })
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
        let mut guards = guards.to_vec();
        match expr {
            Expr::BinaryExpr(BinaryExpr {
                op: op @ (Operator::And | Operator::Or),
                ..
            }) => {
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
                Ok(operands
                    .into_iter()
                    .reduce(|left, right| {
                        Expr::BinaryExpr(BinaryExpr::new(left.into(), op, right.into()))
                    })
                    .unwrap_or_default())
            }
            Expr::Case(case) => {
                let base = case
                    .expr
                    .map(|base| self.make_calls(*base, &guards))
                    .transpose()?;
                let mut branches = Vec::new();
                for (test, result) in case.when_then_expr {
                    let test = self.make_calls(*test, &guards)?;
                    let taken = base
                        .clone()
                        .map_or_else(|| test.clone(), |base| base.eq(test.clone()));
                    let result = self.make_calls(
                        *result,
                        &[&guards[..], std::slice::from_ref(&taken)].concat(),
                    )?;
                    guards.push(taken.is_not_true());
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
            Expr::AggregateFunction(AggregateFunction { func, mut params }) => {
                let filter = params
                    .filter
                    .take()
                    .map(|filter| self.make_calls(*filter, &guards))
                    .transpose()?;
                guards.extend(filter.clone());
                let mut aggregate = self.make_in_children(
                    Expr::AggregateFunction(AggregateFunction { func, params }),
                    &guards,
                )?;
                if let Expr::AggregateFunction(aggregate) = &mut aggregate {
                    aggregate.params.filter = filter.map(Box::new);
                }
                Ok(aggregate)
            }
            other => self.make_in_children(other, &guards),
        }
    }

    fn make_in_children(&mut self, expr: Expr, guards: &[Expr]) -> Result<Expr> {
        expr.map_children(|child| self.make_calls(child, guards).map(Transformed::yes))
            .data()
    }

    fn make_call(
        &mut self,
        expr: Expr,
        call: Call,
        arguments: Vec<Expr>,
        guards: &[Expr],
    ) -> Result<Expr> {
        if let Some(made) = self
            .made
            .iter()
            .find(|made| made.call == expr && guards.starts_with(&made.guards))
        {
            return Ok(made.answer.clone());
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
                Dependence::Values
            } else {
                self.dependence
            },
        };
        let node = AskNode::try_new(std::mem::take(&mut self.plan), step, expressions)?;
        self.plan = LogicalPlan::Extension(Extension {
            node: Arc::new(node),
        });
        self.made.push(PlannedCall {
            call: expr,
            guards: guards.to_vec(),
            answer: column(answer.name()),
        });
        Ok(column(answer.name()))
    }

    fn answers_in(&self, expr: &Expr) -> Vec<Expr> {
        let used = expr.column_refs();
        self.made
            .iter()
            .map(|made| made.answer.clone())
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
