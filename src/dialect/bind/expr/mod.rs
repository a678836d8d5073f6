//! Expressions. This file sends each kind of node to the file for its kind.

mod array;
mod call;
mod cast;
mod condition;
mod foreign;
mod literal;
mod name;
mod operator;
mod quantified;
mod row;
mod subquery;
mod text;
mod time;
mod traced;

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, CeilFloorKind, DateTimeField, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

pub(super) use self::call::function_name;
pub(super) use self::cast::{cast_operation, catalog_name};
pub(super) use self::name::no_such_column;
pub(super) use self::text::trim_function;
use super::pending::has_part;
use super::scope::Scope;
use super::{Binder, USE_THE_SERVER, point_at, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::normalize;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let span = start_of(expr);
        let enclosing = self
            .resolver
            .set_location((span != Span::empty()).then_some(span.start));
        let value = match self.resolver.is_tracing() {
            true => self.traced_node(expr, scope),
            false => self.node(expr, scope),
        };
        self.resolver.set_location(enclosing);
        value.map_err(|error| point_at(error, span))
    }

    pub(super) fn exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &Scope,
    ) -> Result<Vec<Typed>> {
        exprs
            .into_iter()
            .map(|expr| self.expr(expr, scope))
            .collect()
    }

    /// An expression in `clause`, which looks at one row and gives one value.
    pub(super) fn plain_expr(
        &mut self,
        expr: &ast::Expr,
        scope: &Scope,
        clause: &str,
    ) -> Result<Typed> {
        let value = self.expr(expr, scope)?;
        refuse_misplaced(&value.expr, clause).map_err(|error| point_at(error, start_of(expr)))?;
        Ok(value)
    }

    /// [`Self::plain_expr`] for a condition.
    pub(super) fn plain_condition(
        &mut self,
        expr: &ast::Expr,
        scope: &Scope,
        clause: &str,
    ) -> Result<Expr> {
        let condition = self.condition(expr, scope)?;
        refuse_misplaced(&condition, clause).map_err(|error| point_at(error, start_of(expr)))?;
        Ok(condition)
    }

    /// An expression that must be a boolean.
    pub(super) fn condition(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Expr> {
        let value = self.expr(expr, scope)?;
        let condition = match value.ty.normal() {
            Type::Bool | Type::Unknown => self.resolver.cast(value, &Type::Bool),
            other => Err(
                Error::invalid(format!("a condition is {other}, and not boolean"))
                    .with_help("compare it with a value, or cast it to boolean"),
            ),
        };
        Ok(condition
            .map_err(|error| point_at(error, start_of(expr)))?
            .expr)
    }

    /// A call of the function `name` with `args`.
    fn call_with<'e>(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &Scope,
    ) -> Result<Typed> {
        let args = self.exprs(args, scope)?;
        self.resolver.call(name, args)
    }

    fn node(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Typed> {
        use ast::Expr as Sql;
        literal::refuse_bit_operation(expr)?;
        match expr {
            Sql::Nested(inner) => self.expr(inner, scope),
            Sql::Value(literal) => self.literal(&literal.value),
            Sql::Identifier(name) => self.identifier(name, scope),
            Sql::CompoundIdentifier(path) => {
                self.name(&path.iter().map(normalize).collect::<Vec<_>>(), scope)
            }
            Sql::QualifiedWildcard(table, _) => self.whole_row(&crate::sql::parts(table), scope),
            Sql::CompoundFieldAccess { root, access_chain } => {
                self.access(root, access_chain, scope)
            }
            Sql::Function(call) => self.function(call, scope),
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right, scope),
            Sql::UnaryOp { op, expr } => self.unary(*op, expr, scope),
            Sql::Cast {
                kind,
                expr,
                data_type,
                array: false,
                format: None,
            } => self.cast(expr, data_type, kind, scope),
            Sql::TypedString(literal) => {
                let text = self.literal(&literal.value.value)?;
                self.typed_literal(text, &literal.data_type)
            }
            Sql::Case {
                operand,
                conditions,
                else_result,
                ..
            } => self.case(
                operand.as_deref(),
                conditions,
                else_result.as_deref(),
                scope,
            ),
            Sql::IsNull(value) => self.null_test(value, true, scope),
            Sql::IsNotNull(value) => self.null_test(value, false, scope),
            Sql::IsTrue(value) => self.truth_test(value, Expr::is_true, scope),
            Sql::IsNotTrue(value) => self.truth_test(value, Expr::is_not_true, scope),
            Sql::IsFalse(value) => self.truth_test(value, Expr::is_false, scope),
            Sql::IsNotFalse(value) => self.truth_test(value, Expr::is_not_false, scope),
            Sql::IsUnknown(value) => self.truth_test(value, Expr::is_null, scope),
            Sql::IsNotUnknown(value) => self.truth_test(value, Expr::is_not_null, scope),
            Sql::IsDistinctFrom(left, right) => {
                self.comparison(left, Operator::IsDistinctFrom, right, scope)
            }
            Sql::IsNotDistinctFrom(left, right) => {
                self.comparison(left, Operator::IsNotDistinctFrom, right, scope)
            }
            Sql::Between {
                expr,
                negated,
                low,
                high,
            } => self.between(expr, *negated, low, high, scope),
            Sql::InList {
                expr,
                list,
                negated,
            } => self.in_list(expr, list, *negated, scope),
            Sql::InSubquery {
                expr,
                subquery,
                negated,
            } => self.in_subquery(expr, subquery, *negated, scope),
            Sql::Exists { subquery, negated } => self.exists(subquery, *negated, scope),
            Sql::Subquery(query) => self.scalar_subquery(query, scope),
            Sql::AnyOp {
                left,
                compare_op,
                right,
                ..
            } => self.quantified(left, compare_op, right, Quantifier::Any, scope),
            Sql::AllOp {
                left,
                compare_op,
                right,
            } => self.quantified(left, compare_op, right, Quantifier::All, scope),
            Sql::Tuple(fields) => self.row(fields, scope),
            Sql::Array(array) => self.array(array, None, scope),
            Sql::Struct { .. } | Sql::Dictionary(_) | Sql::Map(_) => {
                self.struct_or_map(expr, scope)
            }
            Sql::Like { .. }
            | Sql::ILike { .. }
            | Sql::SimilarTo { .. }
            | Sql::Substring { .. }
            | Sql::Position { .. }
            | Sql::Trim { .. }
            | Sql::Overlay { .. }
            | Sql::IsNormalized { .. }
            | Sql::Collate { .. } => self.text_form(expr, scope),
            Sql::Interval(interval) => self.interval(interval, scope),
            Sql::Extract { field, expr, .. } => self.extract(field, expr, scope),
            Sql::AtTimeZone {
                timestamp,
                time_zone,
            } => self.call_with("timezone", [&**time_zone, &**timestamp], scope),
            Sql::Ceil {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.call_with("ceil", [&**expr], scope),
            Sql::Floor {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.call_with("floor", [&**expr], scope),
            other => Err(unsupported_node(other)),
        }
    }

    /// `left operator ANY (right)` or `ALL`, where `right` is a subquery or an array.
    fn quantified(
        &mut self,
        left: &ast::Expr,
        operator: &ast::BinaryOperator,
        right: &ast::Expr,
        quantifier: Quantifier,
        scope: &Scope,
    ) -> Result<Typed> {
        match right {
            ast::Expr::Subquery(query) => {
                self.quantified_subquery(left, operator, query, quantifier, scope)
            }
            array => self.quantified_array(left, &operator.to_string(), array, quantifier, scope),
        }
    }
}

/// Whether a comparison must hold for one of several values, or for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quantifier {
    Any,
    All,
}

/// Fails if `expr` has a call that needs more than one row or gives more, as none in `clause` may.
pub(super) fn refuse_misplaced(expr: &Expr, clause: &str) -> Result<()> {
    let (kind, instead) = if has_part(expr, super::grouping::is_aggregate) {
        ("an aggregate", "use HAVING, or compute it in a subquery")
    } else if has_part(expr, |part| matches!(part, Expr::WindowFunction(_))) {
        (
            "a window function",
            "use QUALIFY, or compute it in a subquery",
        )
    } else if has_part(expr, |part| matches!(part, Expr::Unnest(_))) {
        ("a set-returning function", "call it in FROM")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{kind} cannot stand in {clause}")).with_help(instead))
}

/// A span that starts where `expr` does. It does not walk all of a long expression.
fn start_of(mut expr: &ast::Expr) -> Span {
    loop {
        expr = match expr {
            ast::Expr::BinaryOp { left: first, .. }
            | ast::Expr::Nested(first)
            | ast::Expr::Cast { expr: first, .. }
            | ast::Expr::InList { expr: first, .. }
            | ast::Expr::InSubquery { expr: first, .. } => first,
            ast::Expr::Function(call) => return call.name.span(),
            ast::Expr::Case { case_token, .. } => return case_token.0.span,
            other => return other.span(),
        };
    }
}

fn unsupported_node(expr: &ast::Expr) -> Error {
    use ast::Expr as Sql;
    match expr {
        Sql::RLike { .. } => refusal("RLIKE or REGEXP", "write text ~ pattern"),
        Sql::Convert { .. } => refusal("CONVERT", "write CAST(value AS type)"),
        Sql::Cast { .. } => refusal("CAST with FORMAT or ARRAY", "write to_char or to_date"),
        Sql::Ceil { .. } | Sql::Floor { .. } => {
            refusal("CEIL or FLOOR with a unit", "write trunc or date_trunc")
        }
        Sql::JsonAccess { .. } => refusal("a path after a colon", "write j -> 'a' ->> 'b'"),
        Sql::InUnnest { .. } => refusal("IN UNNEST", "write value = ANY (array)"),
        Sql::GroupingSets(_) | Sql::Cube(_) | Sql::Rollup(_) => refusal(
            "ROLLUP, CUBE or GROUPING SETS here",
            "write it as an item of GROUP BY",
        ),
        Sql::Wildcard(_) => refusal("* here", "name the columns"),
        _ => refusal("this kind of expression", USE_THE_SERVER),
    }
}
