//! Changes to a query's syntax tree, before it is bound. Each is in a file of its own.
//!
//! They run while the job is parsed, so a query that one of them refuses stops the job before its
//! first statement runs.

mod balance;
mod values;

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Select, SelectFlavor, SelectItem, VisitMut, VisitorMut,
};

pub(super) use self::balance::balance;
pub(super) use self::values::keep_values_as_written;
use super::limits::MAX_EXPRESSION_DEPTH;
use crate::{Error, Result};

/// Applies the changes that every query gets to all the queries in `node`.
pub(super) fn apply(node: &mut impl VisitMut) -> Result<()> {
    match node.visit(&mut Rewriter { depth: 0 }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Rewriter {
    /// How many expressions enclose the one that is being visited, itself included.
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

    /// `FROM t` is `SELECT * FROM t`, which the server too may be sent.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        rewrite(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// Rewrites one expression, whose operands have been rewritten already.
fn rewrite(expr: &mut Expr) -> Result<()> {
    if let Expr::Function(call) = expr {
        pramen_udfs::syntax::rewrite_named_arguments(call)?;
    }
    Ok(())
}
