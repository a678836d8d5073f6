//! The columns that an expression for the server refers to, as far as its syntax tells.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Select,
    SelectItem, SelectItemQualifiedWildcardKind, Visit, Visitor,
};

use super::{normal, parts};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Column {
    /// The names before its own.
    pub(super) qualifier: Vec<String>,
    /// Nothing for `t.*`. A name with no qualifier may be that of a whole row too.
    pub(super) name: Option<String>,
}

impl Column {
    /// The column that `expr` is.
    pub(super) fn of(expr: &Expr) -> Option<Self> {
        let names = match unnested(expr) {
            Expr::Identifier(name) if !is_default(expr) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            Expr::QualifiedWildcard(table, _) => return Some(Self::all_of(table)),
            _ => return None,
        };
        let mut qualifier: Vec<String> = names.iter().map(normal).collect();
        Some(Self {
            name: qualifier.pop(),
            qualifier,
        })
    }

    fn all_of(table: &ast::ObjectName) -> Self {
        Self {
            qualifier: parts(table),
            name: None,
        }
    }

    /// Whether it may stand for a whole row of `table`.
    pub(super) fn may_be_row_of(&self, table: &str) -> bool {
        match &self.name {
            None => self.qualifier.last().is_some_and(|name| name == table),
            Some(name) => self.qualifier.is_empty() && name == table,
        }
    }
}

pub(super) fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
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

/// The unnamed arguments of a call.
pub(super) fn arguments(call: &ast::Function) -> Vec<&FunctionArgExpr> {
    let FunctionArguments::List(list) = &call.args else {
        return Vec::new();
    };
    list.args
        .iter()
        .filter_map(|argument| {
            if let FunctionArg::Unnamed(value) = argument {
                Some(value)
            } else {
                None
            }
        })
        .collect()
}

/// Every column in `expr`, those in subqueries too.
pub(super) fn columns_in(expr: &Expr) -> Vec<Column> {
    let mut finder = Finder::default();
    let _ = expr.visit(&mut finder);
    finder.found
}

#[derive(Default)]
struct Finder {
    found: Vec<Column>,
    /// The addresses of the names that were taken as parts of a longer one.
    parts: Vec<*const Expr>,
}

impl Finder {
    /// `t.tags[1]` is not parsed as a name with a subscript, but as a chain that starts at `t`.
    fn add_chain(&mut self, root: &Expr, chain: &[AccessExpr]) {
        let dotted = chain.iter().map_while(|access| {
            if let AccessExpr::Dot(part) = access {
                Some(part)
            } else {
                None
            }
        });
        let mut qualifier = Vec::new();
        for part in std::iter::once(root).chain(dotted) {
            let Expr::Identifier(name) = part else { break };
            qualifier.push(normal(name));
            self.parts.push(part);
        }
        self.found.extend(qualifier.pop().map(|name| Column {
            qualifier,
            name: Some(name),
        }));
    }
}

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                _,
            ) = item
            {
                self.found.push(Column::all_of(table));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Nested(_) => {}
            Expr::Function(call) => {
                for argument in arguments(call) {
                    if let FunctionArgExpr::QualifiedWildcard(table) = argument {
                        self.found.push(Column::all_of(table));
                    }
                }
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.add_chain(root, access_chain),
            part if self.parts.contains(&std::ptr::from_ref(part)) => {}
            other => self.found.extend(Column::of(other)),
        }
        ControlFlow::Continue(())
    }
}
