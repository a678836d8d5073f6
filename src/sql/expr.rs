//! Small questions about an expression's syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectNamePart,
};

use super::names::parts;

/// `expr` without the parentheses around it.
pub(super) fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Whether `expr` is the keyword `DEFAULT`, which the parser takes for a column's name.
pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if is_bare_word(word, "default"))
}

fn is_bare_word(ident: &ast::Ident, word: &str) -> bool {
    ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case(word)
}

/// Whether `predicate` holds for `expr` or for any expression within it, in subqueries too.
pub(super) fn any_part(expr: &Expr, predicate: impl Fn(&Expr) -> bool) -> bool {
    let found = ast::visit_expressions(expr, |part| {
        if predicate(part) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    found.is_break()
}

/// The operands of a chain of `operator`, such as the conditions that `AND` joins.
pub(super) fn operands<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Vec<&'a Expr> {
    let mut rest = vec![expr];
    let mut all = Vec::new();
    while let Some(expr) = rest.pop() {
        match unnested(expr) {
            Expr::BinaryOp { left, op, right } if op == operator => {
                rest.extend([&**right, &**left])
            }
            other => all.push(other),
        }
    }
    all
}

/// The conditions that `AND` joins in a `WHERE` clause; none if there is no such clause.
pub(super) fn conjuncts(condition: Option<&Expr>) -> Vec<&Expr> {
    match condition {
        Some(condition) => operands(condition, &BinaryOperator::And),
        None => Vec::new(),
    }
}

/// Whether `call` names one of the functions `names`, without a schema.
pub(super) fn is_call_of(call: &ast::Function, names: &[&str]) -> bool {
    matches!(&parts(&call.name)[..], [name] if names.contains(&name.as_str()))
}

/// Whether `call` names one of the functions `names`, with neither a schema nor quotes.
pub(super) fn is_bare_call_of(call: &ast::Function, names: &[&str]) -> bool {
    let [ObjectNamePart::Identifier(ident)] = &call.name.0[..] else {
        return false;
    };
    names.iter().any(|name| is_bare_word(ident, name))
}

/// The unnamed arguments of a call.
pub(super) fn arguments(call: &ast::Function) -> Vec<&FunctionArgExpr> {
    let FunctionArguments::List(list) = &call.args else {
        return Vec::new();
    };
    list.args
        .iter()
        .filter_map(|argument| match argument {
            FunctionArg::Unnamed(value) => Some(value),
            _ => None,
        })
        .collect()
}
