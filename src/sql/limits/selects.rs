//! The limits on a statement's `WITH` queries and `SELECT`s.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Query, Visit, Visitor};

use super::SPLIT_STATEMENT_HELP;
use crate::sql::names::{normalize, parts};
use crate::{Error, Result};

const MAX_WITH_QUERIES: usize = 1000;
/// Counted with each `WITH` query and view written out wherever it is used.
const MAX_SELECTS: u64 = 4000;

/// Measures one statement and the views that it reads. Add each view before whatever reads it.
#[derive(Default)]
pub(crate) struct SelectCounter {
    /// The count of `SELECT`s behind each view and `WITH` query, by its name.
    selects_by_name: HashMap<String, u64>,
    /// How many `WITH` queries have been met.
    with_queries: usize,
    /// The queries that are being visited, outermost first.
    open: Vec<OpenQuery>,
    /// The count of `SELECT`s in the query that was finished last.
    last_selects: u64,
}

/// A query whose visit has started, and not ended.
struct OpenQuery {
    /// Its `SELECT`s so far.
    selects: u64,
    /// The names of its `WITH` queries that are still to be visited, last first.
    pending_names: Vec<String>,
}

impl SelectCounter {
    /// Checks the query of a view, and remembers its size for the queries that read it.
    pub(crate) fn add_view(&mut self, name: &str, query: &Query) -> Result<()> {
        self.check(query)?;
        self.selects_by_name
            .insert(name.to_owned(), self.last_selects);
        Ok(())
    }

    /// Fails if `statement` is past a limit.
    pub(crate) fn check(&mut self, statement: &impl Visit) -> Result<()> {
        match statement.visit(self) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(message) => {
                Err(Error::invalid(message).with_help(SPLIT_STATEMENT_HELP))
            }
        }
    }

    /// Adds `selects` to the innermost open query.
    fn count(&mut self, selects: u64) -> ControlFlow<String> {
        let Some(query) = self.open.last_mut() else {
            return ControlFlow::Continue(());
        };
        query.selects += selects;
        if query.selects > MAX_SELECTS {
            return ControlFlow::Break(format!(
                "with its WITH queries and views written out, the statement has more than \
                 {MAX_SELECTS} SELECTs, which is the limit"
            ));
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for SelectCounter {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let names: Vec<String> = query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .rev()
            .map(|cte| normalize(&cte.alias.name))
            .collect();
        self.with_queries += names.len();
        if self.with_queries > MAX_WITH_QUERIES {
            return ControlFlow::Break(format!(
                "the statement has more than {MAX_WITH_QUERIES} WITH queries, which is the limit"
            ));
        }
        self.open.push(OpenQuery {
            selects: 0,
            pending_names: names,
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<String> {
        self.last_selects = self.open.pop().map_or(0, |query| query.selects);
        // A query's WITH queries are visited before anything else in it.
        match self
            .open
            .last_mut()
            .and_then(|outer| outer.pending_names.pop())
        {
            Some(name) => {
                self.selects_by_name.insert(name, self.last_selects);
                ControlFlow::Continue(())
            }
            None => self.count(self.last_selects),
        }
    }

    fn pre_visit_select(&mut self, _: &ast::Select) -> ControlFlow<String> {
        self.count(1)
    }

    fn pre_visit_relation(&mut self, relation: &ast::ObjectName) -> ControlFlow<String> {
        let selects = if let [name] = &parts(relation)[..] {
            self.selects_by_name.get(name).copied()
        } else {
            None
        };
        self.count(selects.unwrap_or(0))
    }
}
