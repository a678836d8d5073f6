//! `f(x).a` and `(x).a`. DataFusion reads a field of a computed struct only as `f(x)['a']`.

use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Subscript, Value};

use crate::sql::names::normalize;

/// Turns each `.name` in `chain` into `['name']`, if `root` is a call or is in parentheses.
pub(super) fn dots_to_subscripts(root: &Expr, chain: &mut [AccessExpr]) {
    if !matches!(root, Expr::Function(_) | Expr::Nested(_)) {
        return;
    }
    for access in chain {
        if let AccessExpr::Dot(Expr::Identifier(name)) = access {
            *access = AccessExpr::Subscript(Subscript::Index {
                index: Expr::value(Value::SingleQuotedString(normalize(name))),
            });
        }
    }
}
