//! Changes to a query's syntax tree, before DataFusion plans it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArguments, Ident, Query, Select, SelectFlavor, SelectItem, SetExpr,
    Subscript, TimezoneInfo, UnaryOperator, Value, VisitMut, VisitorMut,
};

use super::limits::MAX_EXPRESSION_DEPTH;
use super::normal;
use crate::value::number::{Digits, parse_float, round_trips};
use crate::{Error, Result};

pub(super) fn apply(node: &mut impl VisitMut) -> Result<()> {
    node.visit(&mut Rewriter { depth: 0 })
        .break_value()
        .map_or(Ok(()), Err)
}

struct Rewriter {
    depth: usize,
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        balance(expr);
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            return ControlFlow::Break(
                Error::invalid(format!(
                    "an expression is more than {MAX_EXPRESSION_DEPTH} operators deep, which is \
                     the limit"
                ))
                .with_help("group its terms in parentheses, as in (a + b + ...) + (c + d + ...)"),
            );
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        // DataFusion would give `FROM t` no columns at all.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            (select.flavor, select.projection) = (
                SelectFlavor::Standard,
                vec![SelectItem::Wildcard(Default::default())],
            );
        }
        name_repeats(select);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        rewrite(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// Makes a balanced tree of a long chain of `AND` or of `OR`. Its operands keep their order.
fn balance(expr: &mut Expr) {
    const SHORTEST_CHAIN: usize = 32;
    let Expr::BinaryOp {
        op: operator @ (BinaryOperator::And | BinaryOperator::Or),
        ..
    } = &*expr
    else {
        return;
    };
    let operator = operator.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(&**left),
        _ => None,
    });
    if links.take(SHORTEST_CHAIN).count() < SHORTEST_CHAIN {
        return;
    }
    let mut operands = Vec::new();
    let mut rest = std::mem::replace(expr, Expr::value(Value::Null));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == operator => {
                operands.push(*right);
                rest = *left;
            }
            first => break operands.push(first),
        }
    }
    operands.reverse();
    while operands.len() > 1 {
        let mut unpaired = std::mem::take(&mut operands).into_iter();
        while let Some(left) = unpaired.next() {
            operands.push(match unpaired.next() {
                Some(right) => Expr::BinaryOp {
                    left: left.into(),
                    op: operator.clone(),
                    right: right.into(),
                },
                None => left,
            });
        }
    }
    *expr = operands.swap_remove(0);
}

/// DataFusion names a column by its expression, less any casts, and refuses two of one name:
/// `SELECT NULL, NULL` or `SELECT a, a::text`.
fn name_repeats(select: &mut Select) {
    fn name(expr: &Expr) -> String {
        match expr {
            Expr::Cast { expr, .. }
            | Expr::Nested(expr)
            | Expr::AtTimeZone {
                timestamp: expr, ..
            } => name(expr),
            // All of these have one name.
            Expr::Subquery(_) | Expr::Exists { .. } => String::new(),
            Expr::Identifier(column) => normal(column),
            Expr::CompoundIdentifier(_) => expr.to_string(),
            other => other.to_string().replace('"', "").to_lowercase(),
        }
    }
    let mut seen = HashSet::new();
    for (item, number) in select.projection.iter_mut().zip(1..) {
        if let SelectItem::UnnamedExpr(expr) = item
            && !seen.insert(name(expr))
        {
            *item = SelectItem::ExprWithAlias {
                alias: Ident::with_quote('"', format!("column{number}")),
                expr: expr.clone(),
            };
        }
    }
}

fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: expr.into(),
        data_type,
        array: false,
        format: None,
    }
}

fn rewrite(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Function(function)
            if ["now", "current_timestamp"]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&function.name.to_string())) =>
        {
            *expr = cast(expr.clone(), DataType::Timestamp(None, TimezoneInfo::Tz));
        }
        Expr::Function(function) if has_foreign_pattern(function) => {
            return Err(
                Error::invalid("to_char would return this pattern as it stands")
                    .about("to_char", None::<&str>)
                    .with_help("it takes strftime's patterns, such as '%Y-%m-%d %H:%M'"),
            );
        }
        Expr::Function(function) => pramen_udfs::syntax::place_named_arguments(function)?,
        // DataFusion reads `f(x)['a']`, but not `f(x).a`.
        Expr::CompoundFieldAccess { root, access_chain }
            if matches!(**root, Expr::Function(_) | Expr::Nested(_)) =>
        {
            for access in access_chain {
                if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                    *access = AccessExpr::Subscript(Subscript::Index {
                        index: Expr::value(Value::SingleQuotedString(normal(name))),
                    });
                }
            }
        }
        Expr::Value(value) => {
            if let Value::Number(text, _) = &value.value
                && let Some(decimal) = exact_decimal(text)?
            {
                *expr = decimal;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Such as PostgreSQL's `to_char(day, 'YYYY-MM')`.
fn has_foreign_pattern(function: &Function) -> bool {
    let FunctionArguments::List(list) = &function.args else {
        return false;
    };
    let [
        _,
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(pattern))),
    ] = &list.args[..]
    else {
        return false;
    };
    let is_formatting = ["to_char", "date_format"]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(&function.name.to_string()));
    // `pretty` is a format of durations.
    is_formatting
        && matches!(&pattern.value, Value::SingleQuotedString(text) if !text.contains(['%', '$']) && !["pretty", "ISO8601"].contains(&text.as_str()))
}

/// A literal that neither an integer nor a double can hold, as a decimal.
fn exact_decimal(text: &str) -> Result<Option<Expr>> {
    let is_whole = text.bytes().all(|digit| digit.is_ascii_digit());
    let is_held = if is_whole {
        text.parse::<u64>().is_ok()
    } else {
        parse_float(text).is_ok_and(|value| round_trips(text, value))
    };
    let Some(digits) = Digits::parse(text).ok().filter(|_| !is_held) else {
        return Ok(None);
    };
    let (first, scale) = (
        digits.span().map_or(0, |(first, _)| first).max(0),
        digits.scale(),
    );
    if first + 1 + scale > 76 {
        return Err(Error::invalid(format!(
            "the number {} has more than 76 digits",
            pramen_core::error::shown(text)
        ))
        .with_help("write it as a string, or CAST that string AS DOUBLE"));
    }
    let place = |power: i64| {
        [
            (power == -1).then_some('.'),
            Some(char::from(b'0' + digits.digit(power))),
        ]
    };
    let plain: String = (-scale..=first).rev().flat_map(place).flatten().collect();
    Ok(Some(cast(
        Expr::value(Value::SingleQuotedString(plain)),
        DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
            (first + 1 + scale) as u64,
            scale,
        )),
    )))
}

/// Makes text of each column of an `INSERT`'s `VALUES` that holds only literals. The target's type
/// then reads them, and not a type that DataFusion chose for the column: `1.10` keeps its zero.
pub(super) fn keep_values_as_written(query: &mut Query) {
    fn as_text(expr: &Expr) -> Option<Value> {
        match expr {
            Expr::Value(value) => match &value.value {
                Value::Number(text, _) | Value::SingleQuotedString(text) => {
                    Some(Value::SingleQuotedString(text.clone()))
                }
                Value::Boolean(value) => Some(Value::SingleQuotedString(value.to_string())),
                Value::Null => Some(Value::Null),
                _ => None,
            },
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } if matches!(&**expr, Expr::Value(value) if matches!(value.value, Value::Number(..))) => {
                Some(Value::SingleQuotedString(format!("-{expr}")))
            }
            _ => None,
        }
    }
    let (SetExpr::Values(values), None) = (&mut *query.body, &query.order_by) else {
        return;
    };
    for column in 0..values.rows.first().map_or(0, |row| row.len()) {
        let texts: Option<Vec<Value>> = values
            .rows
            .iter()
            .map(|row| as_text(row.get(column)?))
            .collect();
        values
            .rows
            .iter_mut()
            .zip(texts.unwrap_or_default())
            .for_each(|(row, text)| row[column] = Expr::value(text));
    }
}
