//! Prefix and infix operators.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use crate::Result;
use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// The comparison that `symbol` stands for, if it is one.
pub(super) fn comparison_of(symbol: &str) -> Option<Operator> {
    Some(match symbol {
        "=" => Operator::Eq,
        "<>" | "!=" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn binary(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        let symbol = match operator {
            BinaryOperator::And | BinaryOperator::Or => {
                let left = self.condition(left, scope)?;
                let right = self.condition(right, scope)?;
                return Ok(Typed::condition(match operator {
                    BinaryOperator::And => left.and(right),
                    _ => left.or(right),
                }));
            }
            BinaryOperator::Xor => return Err(refusal("XOR", "write a <> b")),
            BinaryOperator::PGCustomBinaryOperator(path) => {
                path.last().cloned().unwrap_or_default()
            }
            other => other.to_string(),
        };
        if let Some(comparison) = comparison_of(&symbol) {
            return self.comparison(left, comparison, right, scope);
        }
        let left = self.expr(left, scope)?;
        let right = self.expr(right, scope)?;
        let is_list = |value: &Typed| matches!(value.ty.normal(), Type::Array(_));
        if symbol == "<=>" && !is_list(&left) && !is_list(&right) {
            return self
                .resolver
                .compare(left, Operator::IsNotDistinctFrom, right);
        }
        if symbol == "||" {
            let left = self.joined_operand(left, &right.ty)?;
            let right = self.joined_operand(right, &left.ty)?;
            return self.resolver.call(&symbol, [left, right]);
        }
        self.resolver.call(&symbol, [left, right])
    }

    pub(super) fn unary(
        &mut self,
        operator: UnaryOperator,
        operand: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => {
                let condition = self.condition(operand, scope)?;
                Ok(Typed::condition(Expr::Not(Box::new(condition))))
            }
            // The least integer has no positive counterpart of its type.
            (UnaryOperator::Minus, ast::Expr::Value(literal))
                if let ast::Value::Number(digits, false) = &literal.value =>
            {
                self.number(&format!("-{digits}"))
            }
            _ => self.call_with(&operator.to_string(), [operand], scope),
        }
    }
}
