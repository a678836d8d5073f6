//! From a query's syntax tree to a DataFusion plan in which every type is settled.
//!
//! This takes the place of DataFusion's own SQL planner. It has a case for each construct that is
//! known to give PostgreSQL's answer, and refuses the rest by name. Every cast is explicit in its
//! plans, so DataFusion's coercion finds nothing to do, other than for its own functions.
//!
//! The names that SQL uses are kept in a [`Scope`]. In the plan, each column has a name that no
//! other has, and only the last step gives the result's columns theirs.

mod cte;
mod dependencies;
mod expr;
mod frame;
mod from;
mod grouping;
mod grouping_sets;
mod input_order;
mod join;
mod order;
mod output;
mod pending;
mod pipe;
mod query;
mod sample;
mod scope;
mod select;
mod select_list;
mod set_operation;
mod set_returning;
mod statement;
mod stored_values;
mod table_function;
mod window;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Span;

use self::cte::NamedQuery;
use self::scope::Scope;
pub(crate) use self::statement::plan_statement;
pub(crate) use self::stored_values::{History, HistorySlot, Review, is_id, is_stored_by_arguments};
use super::functions::REGISTRY;
use super::registry::{Resolver, Tracing};
use super::typed::Typed;
use crate::{Error, Result};

/// All that a query's meaning depends on, beside its text.
pub(crate) struct Environment {
    /// Has the functions that are not the dialect's own.
    pub(crate) state: SessionState,
    pub(crate) tables: HashMap<TableReference, Arc<dyn TableProvider>>,
    pub(crate) views: HashMap<TableReference, ViewQuery>,
    /// The instant of the run, in microseconds since 1970.
    pub(crate) now: i64,
    /// Numbers in the result become text, so each must have just the scale that PostgreSQL gives.
    pub(crate) prints_numbers: bool,
    pub(crate) review: Option<Review>,
}

/// A view: its query, and the names that it gives to the first columns.
pub(crate) struct ViewQuery {
    pub(crate) query: ast::Query,
    pub(crate) columns: Vec<String>,
}

/// What is done only for a query that turns out to need it, which is then bound again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Needs {
    /// Numbers of different scales keep their own. See [`Resolver`].
    own_scales: bool,
    /// Outer joins mark the rows that they have not padded, so that a whole row can be NULL.
    row_markers: bool,
}

/// Binds one statement.
struct Binder<'a> {
    environment: &'a Environment,
    resolver: Resolver,
    /// What this attempt does.
    given: Needs,
    /// What this attempt has found to be needed.
    needed: Needs,
    /// The scopes of the enclosing queries, outermost first.
    outer: Vec<Scope>,
    /// The `WITH` queries that can be seen, innermost last.
    ctes: Vec<(String, NamedQuery)>,
    /// The views that have been bound already.
    views: HashMap<TableReference, NamedQuery>,
    /// The qualifiers that columns of the plan have so far.
    qualifiers: HashSet<String>,
    /// The names of the fields of each row value so far. Any other record is a struct.
    row_shapes: HashSet<Vec<String>>,
    /// How many names have been made up.
    made_names: usize,
    /// While changes are traced, the operands so far of the expression that is being bound.
    operands: Option<Vec<Typed>>,
}

/// What a binder has made.
struct Bound {
    plan: LogicalPlan,
    needs: Needs,
    /// With what it has noted on the way.
    tracing: Tracing,
}

/// The plan that `bind` makes, with its subqueries turned into joins.
fn bind_with(
    environment: &Environment,
    bind: impl Fn(&mut Binder) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let Bound {
        mut plan, needs, ..
    } = settle(environment, Needs::default(), &Tracing::Off, &bind)?;
    super::limits::check(&plan)?;
    if let Some(review) = &environment.review {
        let marks = Tracing::Marks(Default::default());
        match settle(environment, needs, &marks, &bind) {
            Ok(marked) => {
                let places = review.carry_out(&marked.plan)?;
                if !places.is_empty() {
                    let checks = marked.tracing.into_checks(places);
                    plan = settle(environment, needs, &checks, &bind)?.plan;
                }
            }
            Err(_) => review.give_up(&plan)?,
        }
    }
    super::relational::decorrelate(plan)
}

/// Calls `bind`, starting from what is `given`, until it has been given all that it needs.
fn settle(
    environment: &Environment,
    mut given: Needs,
    tracing: &Tracing,
    bind: &impl Fn(&mut Binder) -> Result<LogicalPlan>,
) -> Result<Bound> {
    loop {
        let mut resolver = Resolver::new(&REGISTRY, environment.now, given.own_scales);
        resolver.tracing = tracing.clone();
        let mut binder = Binder {
            environment,
            resolver,
            given,
            needed: given,
            outer: Vec::new(),
            ctes: Vec::new(),
            views: HashMap::new(),
            qualifiers: HashSet::new(),
            row_shapes: HashSet::new(),
            made_names: 0,
            operands: None,
        };
        let plan = bind(&mut binder)?;
        binder.needed.own_scales |= binder.resolver.needs_own_scales();
        if binder.needed == given {
            return Ok(Bound {
                plan,
                needs: given,
                tracing: binder.resolver.tracing,
            });
        }
        given = binder.needed;
    }
}

impl Binder<'_> {
    /// A name for a new column of the plan. `hint` is for whoever reads the plan.
    fn fresh_name(&mut self, hint: &str) -> String {
        self.made_names += 1;
        format!("{hint}#{}", self.made_names)
    }

    /// `wanted`, or a name like it that no columns of the plan are qualified by yet.
    fn fresh_qualifier(&mut self, wanted: &str) -> String {
        let mut qualifier = wanted.to_owned();
        while !self.qualifiers.insert(qualifier.clone()) {
            qualifier = self.fresh_name(wanted);
        }
        qualifier
    }

    /// Binds a query that stands inside one whose names are `scope`.
    fn within<T>(&mut self, scope: &Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer.push(scope.clone());
        let operands = self.operands.take();
        let bound = bind(self);
        self.operands = operands;
        self.outer.pop();
        bound
    }
}

/// The error for a construct that is not supported, with what to write instead.
fn refusal(construct: impl std::fmt::Display, instead: &str) -> Error {
    Error::invalid(format!("{construct} is not supported")).with_help(instead)
}

/// What to write instead of a construct that has no counterpart here.
const USE_THE_SERVER: &str = "have PostgreSQL compute it, with postgres_query('pg', $$...$$)";

/// Has `error` point at the start of `span`, unless it points somewhere already.
fn point_at(error: Error, span: Span) -> Error {
    if error.position().is_some() || span == Span::empty() {
        return error;
    }
    error.near(span.start.line, span.start.column)
}
