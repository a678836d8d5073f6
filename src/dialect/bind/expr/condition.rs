//! Comparisons, `BETWEEN`, `IN` with a list, and `CASE`.

use datafusion::logical_expr::{Between, Case, Expr, Operator};
use datafusion::sql::sqlparser::ast;

use super::row::{refuse_row_of_table, row_fields};
use crate::dialect::bind::Binder;
use crate::dialect::bind::scope::Scope;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn comparison(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        right: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        if let (Some(left), Some(right)) = (row_fields(left), row_fields(right)) {
            let left = self.exprs(left, scope)?;
            let right = self.exprs(right, scope)?;
            return self.compare_rows(left, operator, right);
        }
        if !matches!(
            operator,
            Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
        ) {
            refuse_row_of_table(left)?;
            refuse_row_of_table(right)?;
        }
        if row_fields(left).is_some() && matches!(right, ast::Expr::Subquery(_)) {
            return Err(crate::dialect::bind::refusal(
                "comparing a row with a subquery",
                "write (a, b) IN (SELECT ...)",
            ));
        }
        let left = self.expr(left, scope)?;
        let right = self.expr(right, scope)?;
        self.resolver.compare(left, operator, right)
    }

    /// `IS TRUE` and the like, which `test` makes.
    pub(super) fn truth_test(
        &mut self,
        value: &ast::Expr,
        test: fn(Expr) -> Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        Ok(Typed::condition(test(self.condition(value, scope)?)))
    }

    pub(super) fn between(
        &mut self,
        value: &ast::Expr,
        negated: bool,
        low: &ast::Expr,
        high: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        refuse_row_of_table(value)?;
        let condition = if row_fields(value).is_some() {
            let is_above = self.comparison(value, Operator::GtEq, low, scope)?;
            let is_below = self.comparison(value, Operator::LtEq, high, scope)?;
            is_above.expr.and(is_below.expr)
        } else {
            let [value, low, high] = three(self.exprs([value, low, high], scope)?)?;
            let [above, low] = two(self.resolver.comparable(vec![value.clone(), low])?)?;
            let [below, high] = two(self.resolver.comparable(vec![value, high])?)?;
            if above == below {
                Expr::Between(Between::new(above.into(), false, low.into(), high.into()))
            } else {
                // Each bound is compared in a type of its own, so the value is there twice.
                crate::dialect::limits::check_repeated(&above)?;
                above.gt_eq(low).and(below.lt_eq(high))
            }
        };
        Ok(negated_if(negated, condition))
    }

    pub(super) fn in_list(
        &mut self,
        value: &ast::Expr,
        list: &[ast::Expr],
        negated: bool,
        scope: &Scope,
    ) -> Result<Typed> {
        if row_fields(value).is_some() {
            let mut matches = Vec::new();
            for row in list {
                matches.push(self.comparison(value, Operator::Eq, row, scope)?.expr);
            }
            return Ok(negated_if(negated, any_of(matches)));
        }
        refuse_row_of_table(value)?;
        let mut values = vec![self.expr(value, scope)?];
        values.extend(self.exprs(list, scope)?);
        // Several constants are first cast to the type that they share with the value. For a `real`
        // or a `char(n)`, that differs from comparing the value with each.
        let constants = values[1..].iter().filter(|own| own.constant().is_some());
        let is_special = |own: &Typed| matches!(own.ty.normal(), Type::Float4 | Type::Char);
        if constants.count() > 1 && values.iter().any(is_special) {
            let (unified, _) = self.resolver.unify(values.clone(), "the values of IN")?;
            for (value, unified) in values.iter_mut().zip(unified).skip(1) {
                if value.constant().is_some() {
                    *value = unified;
                }
            }
        }
        let mut keys = self.resolver.comparable(values)?;
        let key = keys.remove(0);
        // DataFusion's list takes an item for a constant if it gives one for a batch with no rows.
        let (constants, others): (Vec<Expr>, Vec<Expr>) = keys
            .into_iter()
            .partition(|item| item.as_literal().is_some());
        if others.is_empty() {
            return Ok(Typed::condition(key.in_list(constants, negated)));
        }
        crate::dialect::limits::check_repeated(&key)?;
        let mut matches = Vec::new();
        if !constants.is_empty() {
            matches.push(key.clone().in_list(constants, false));
        }
        matches.extend(others.into_iter().map(|item| key.clone().eq(item)));
        Ok(negated_if(negated, any_of(matches)))
    }

    pub(super) fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
        scope: &Scope,
    ) -> Result<Typed> {
        let written_tests = branches.iter().map(|branch| &branch.condition);
        let mut tests = Vec::new();
        let mut subject = None;
        if let Some(operand) = operand {
            let operand = self.expr(operand, scope)?;
            let mut values = vec![self.resolver.known(operand)?];
            values.extend(self.exprs(written_tests, scope)?);
            tests = self.resolver.comparable(values)?;
            subject = Some(Box::new(tests.remove(0)));
        } else {
            for test in written_tests {
                tests.push(self.condition(test, scope)?);
            }
        }

        // Where the order of the results decides their type, that of ELSE comes first.
        let mut results = vec![match otherwise {
            Some(result) => self.expr(result, scope)?,
            None => Typed::null(Type::Unknown)?,
        }];
        results.extend(self.exprs(branches.iter().map(|branch| &branch.result), scope)?);
        let (results, ty) = self.resolver.unify(results, "the results of CASE")?;
        let mut results = results.into_iter().map(|result| Box::new(result.expr));
        let otherwise = results.next();
        let branches = tests.into_iter().map(Box::new).zip(results).collect();
        Ok(Typed::new(
            Expr::Case(Case::new(subject, branches, otherwise)),
            ty,
        ))
    }
}

pub(super) fn negated_if(negated: bool, condition: Expr) -> Typed {
    Typed::condition(if negated { !condition } else { condition })
}

/// The `OR` of `conditions`, as a tree that is no deeper than it must be.
fn any_of(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() <= 1 {
        return conditions.pop().unwrap_or(Typed::bool(false).expr);
    }
    let second_half = conditions.split_off(conditions.len() / 2);
    any_of(conditions).or(any_of(second_half))
}

pub(super) fn two<T>(values: Vec<T>) -> Result<[T; 2]> {
    values
        .try_into()
        .map_err(|_| Error::internal("an operand was lost"))
}

fn three<T>(values: Vec<T>) -> Result<[T; 3]> {
    values
        .try_into()
        .map_err(|_| Error::internal("an operand was lost"))
}
