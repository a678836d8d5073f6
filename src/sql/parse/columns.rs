//! The columns that an expression for the server refers to, as far as its syntax tells.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, FunctionArgExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, Visit,
    Visitor,
};

use crate::sql::expr::{arguments, is_default, unnested};
use crate::sql::names::{normalize, parts};

/// A reference to a column, or to all the columns of a relation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Column {
    /// The names before its own.
    pub(super) qualifier: Vec<String>,
    /// `None` for `t.*`. A name with no qualifier may be that of a whole row too.
    pub(super) name: Option<String>,
}

impl Column {
    /// The column that `expr` is, if it is nothing more than a column.
    pub(super) fn of(expr: &Expr) -> Option<Self> {
        let names = match unnested(expr) {
            Expr::Identifier(name) if !is_default(expr) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            Expr::QualifiedWildcard(table, _) => return Some(Self::all_of(table)),
            _ => return None,
        };
        let mut qualifier: Vec<String> = names.iter().map(normalize).collect();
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

/// Every column in `expr`, those in subqueries too.
pub(super) fn columns_in(expr: &Expr) -> Vec<Column> {
    let mut finder = ColumnFinder::default();
    let _ = expr.visit(&mut finder);
    finder.found
}

#[derive(Default)]
struct ColumnFinder {
    found: Vec<Column>,
    /// The addresses of the names that were taken as parts of a longer one, and so are no columns
    /// themselves. They are only compared.
    chain_parts: Vec<*const Expr>,
}

impl ColumnFinder {
    /// Adds the column at the start of a chain. `t.tags[1]` is not parsed as a name with a
    /// subscript, but as a chain that starts at `t`.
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
            qualifier.push(normalize(name));
            self.chain_parts.push(part);
        }
        if let Some(name) = qualifier.pop() {
            self.found.push(Column {
                qualifier,
                name: Some(name),
            });
        }
    }
}

impl Visitor for ColumnFinder {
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
            part if self.chain_parts.contains(&std::ptr::from_ref(part)) => {}
            other => self.found.extend(Column::of(other)),
        }
        ControlFlow::Continue(())
    }
}
