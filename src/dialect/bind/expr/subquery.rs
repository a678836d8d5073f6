//! Subqueries in expressions. The `relational` module later turns them into joins.

use std::sync::Arc;

use datafusion::functions::core::r#struct;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery};
use datafusion::sql::sqlparser::ast;

use super::Quantifier;
use super::condition::{negated_if, two};
use super::operator::comparison_of;
use super::row::row_fields;
use crate::dialect::bind::output::projection;
use crate::dialect::bind::scope::{Column, Relation, Scope, visible};
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::registry::AggregateCall;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

fn subquery_of(plan: LogicalPlan) -> Subquery {
    Subquery {
        outer_ref_columns: plan.all_out_ref_exprs(),
        subquery: Arc::new(plan),
        spans: Default::default(),
    }
}

/// The one column of `relation`.
fn only_column(relation: &Relation) -> Result<Typed> {
    let mut columns = visible(&relation.columns);
    match (columns.next(), columns.next()) {
        (Some(column), None) => Ok(column.value.clone()),
        _ => Err(
            Error::invalid("the subquery does not have exactly one column")
                .with_help("select one value in it"),
        ),
    }
}

impl Binder<'_> {
    fn subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Relation> {
        self.within(scope, |binder| binder.query(query))
    }

    /// `plan` with `value` as its only column.
    fn subquery_giving(&mut self, plan: LogicalPlan, value: Expr) -> Result<Subquery> {
        let name = self.fresh_name("value");
        Ok(subquery_of(projection(plan, vec![value.alias(name)])?))
    }

    pub(super) fn exists(
        &mut self,
        query: &ast::Query,
        negated: bool,
        scope: &Scope,
    ) -> Result<Typed> {
        let subquery = subquery_of(self.subquery(query, scope)?.plan);
        Ok(Typed::condition(Expr::Exists(Exists { subquery, negated })))
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let relation = self.subquery(query, scope)?;
        let value = only_column(&relation)?;
        let subquery = self.subquery_giving(relation.plan, value.expr)?;
        let value = Typed::new(Expr::ScalarSubquery(subquery), value.ty);
        // The expression that takes the subquery's place does not have its column's metadata.
        let is_text = value.ty.data_type().is_string() && !matches!(value.ty, Type::Other(_));
        match is_text && !value.ty.metadata().is_empty() {
            true => self.tagged(value),
            false => Ok(value),
        }
    }

    /// `ARRAY(SELECT ...)`.
    pub(super) fn array_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let relation = self.subquery(query, scope)?;
        let mut clauses = AggregateCall::default();
        let element = only_column(&relation)?;
        let mut plan = relation.plan;
        if let LogicalPlan::Sort(sort) = &plan {
            for key in &sort.expr {
                clauses.order_by.push(crate::dialect::registry::SortItem {
                    value: element.clone(),
                    sort: key.clone(),
                });
            }
            plan = sort.input.as_ref().clone();
        }
        let elements = self.resolver.aggregate("array_agg", &clauses, [element])?;
        let array = self
            .resolver
            .call("coalesce", [elements, Typed::quoted("{}")])?;
        let mut pending = crate::dialect::bind::pending::Pending {
            columns: vec![Column::new("array", array)],
            having: None,
            qualify: None,
        };
        let plan = self.group(plan, None, &Scope::default(), &mut pending)?;
        let array = pending.columns.remove(0).value;
        let subquery = self.subquery_giving(plan, array.expr)?;
        Ok(Typed::new(Expr::ScalarSubquery(subquery), array.ty))
    }

    pub(super) fn in_subquery(
        &mut self,
        value: &ast::Expr,
        query: &ast::Query,
        negated: bool,
        scope: &Scope,
    ) -> Result<Typed> {
        if let Some(fields) = row_fields(value) {
            return Ok(negated_if(
                negated,
                self.row_in_subquery(&fields, query, scope)?,
            ));
        }
        let (key, subquery) = self.keys_to_compare(value, query, scope)?;
        let within = InSubquery::new(Box::new(key), subquery, negated);
        Ok(Typed::condition(Expr::InSubquery(within)))
    }

    pub(super) fn quantified_subquery(
        &mut self,
        value: &ast::Expr,
        operator: &ast::BinaryOperator,
        query: &ast::Query,
        quantifier: Quantifier,
        scope: &Scope,
    ) -> Result<Typed> {
        let (operator, quantifier) = match (comparison_of(&operator.to_string()), quantifier) {
            (Some(Operator::Eq), Quantifier::Any) => {
                return self.in_subquery(value, query, false, scope);
            }
            (Some(Operator::NotEq), Quantifier::All) => {
                return self.in_subquery(value, query, true, scope);
            }
            (Some(operator), _) if row_fields(value).is_some() => {
                return Err(refusal(
                    format!("comparing a row by {operator} with ANY or ALL of a subquery"),
                    "write EXISTS (SELECT ... WHERE ...)",
                ));
            }
            (Some(operator), Quantifier::Any) => (operator, SetQuantifier::Any),
            (Some(operator), Quantifier::All) => (operator, SetQuantifier::All),
            (None, _) => {
                return Err(refusal(
                    format!("{operator} with ANY or ALL over a subquery"),
                    "write EXISTS (SELECT ... WHERE ...)",
                ));
            }
        };
        let (key, subquery) = self.keys_to_compare(value, query, scope)?;
        let comparison = SetComparison::new(Box::new(key), subquery, operator, quantifier);
        Ok(Typed::condition(Expr::SetComparison(comparison)))
    }

    /// The sort key of `value`, and a subquery that gives keys of the same type for `query`.
    fn keys_to_compare(
        &mut self,
        value: &ast::Expr,
        query: &ast::Query,
        scope: &Scope,
    ) -> Result<(Expr, Subquery)> {
        let value = self.expr(value, scope)?;
        let relation = self.subquery(query, scope)?;
        let [key, inner_key] = two(self
            .resolver
            .comparable(vec![value, only_column(&relation)?])?)?;
        Ok((key, self.subquery_giving(relation.plan, inner_key)?))
    }

    /// `(a, b) IN (query)`, as a struct of sort keys and a subquery with a column for each.
    fn row_in_subquery(
        &mut self,
        fields: &[&ast::Expr],
        query: &ast::Query,
        scope: &Scope,
    ) -> Result<Expr> {
        let values = self.exprs(fields.iter().copied(), scope)?;
        let relation = self.subquery(query, scope)?;
        if values.is_empty() || visible(&relation.columns).count() != values.len() {
            return Err(Error::invalid(
                "the row and the subquery differ in their count of columns",
            )
            .with_help("select one value for each of the row's"));
        }
        let mut keys = Vec::new();
        let mut inner_keys = Vec::new();
        for (value, column) in values.into_iter().zip(visible(&relation.columns)) {
            let [key, inner_key] = two(self
                .resolver
                .comparable(vec![value, column.value.clone()])?)?;
            keys.push(key);
            inner_keys.push(inner_key.alias(self.fresh_name("value")));
        }
        let row = match keys.len() {
            1 => keys.remove(0),
            _ => r#struct().call(keys),
        };
        let subquery = subquery_of(projection(relation.plan, inner_keys)?);
        Ok(Expr::InSubquery(InSubquery::new(
            Box::new(row),
            subquery,
            false,
        )))
    }
}
