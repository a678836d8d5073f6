//! How the result of a plan depends on the rows of its input.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::groups::Groups;
use super::value::{Scope, SortKey, Trend, Value, follows_from};
use crate::Error;

/// What the walk knows of a plan. Its *input* is the tables whose rows come a few at a time.
#[derive(Clone)]
pub(in crate::plan) struct Shape {
    pub(in crate::plan) flow: Flow,
    pub(in crate::plan) columns: Vec<Value>,
    /// The lineages of conditions that are true of every row.
    pub(super) facts: Vec<Expr>,
    /// The `ORDER BY` whose order the rows still have.
    pub(super) order: Option<Order>,
    /// One side of a `UNION` gives rows whatever the input is.
    pub(in crate::plan) has_own_rows: bool,
}

/// What more rows of the input do to a plan's result.
#[derive(Clone)]
pub(in crate::plan) enum Flow {
    /// Nothing: the plan does not read the input.
    Fixed,
    /// They add rows, which depend on no other row of the input.
    Rows,
    /// They add rows, or change those of the groups that they belong to.
    Groups(Box<Groups>),
    /// Anything. The error says which step is the cause.
    Unsafe(Error),
}

/// A step that sorts, as it is seen from above.
#[derive(Clone)]
pub(super) struct Order {
    pub(super) step: LogicalPlan,
    /// The columns of the step.
    pub(super) columns: Vec<Value>,
    pub(super) keys: Vec<SortKey>,
}

impl Shape {
    pub(super) fn new(flow: Flow, columns: Vec<Value>) -> Self {
        Self {
            flow,
            columns,
            facts: Vec::new(),
            order: None,
            has_own_rows: false,
        }
    }

    /// The shape of a plan of whose columns nothing is known.
    pub(super) fn untraced(flow: Flow, schema: &DFSchema) -> Self {
        let column = |_| Value::untraced(Trend::Steady);
        Self::new(flow, schema.iter().map(column).collect())
    }

    pub(super) fn scope<'a>(&'a self, schema: &'a DFSchema) -> Scope<'a> {
        Scope {
            schema,
            columns: &self.columns,
            keys: self.groups().map_or(&[], |groups| &groups.keys),
        }
    }

    pub(in crate::plan) fn reads_input(&self) -> bool {
        !matches!(self.flow, Flow::Fixed)
    }

    /// Whether each row of the result comes from one row of the input, and from no other.
    pub(in crate::plan) fn is_row_by_row(&self) -> bool {
        matches!(self.flow, Flow::Rows) && !self.has_own_rows
    }

    /// Whether the result has rows for those of the input, and not just totals of them.
    pub(in crate::plan) fn passes_rows_on(&self) -> bool {
        matches!(self.flow, Flow::Rows) || self.groups().is_some_and(|groups| !groups.has_totals)
    }

    pub(in crate::plan) fn has_totals(&self) -> bool {
        self.groups().is_some_and(|groups| groups.has_totals)
    }

    pub(in crate::plan) fn groups(&self) -> Option<&Groups> {
        match &self.flow {
            Flow::Groups(groups) => Some(groups),
            _ => None,
        }
    }

    /// Takes in a condition that the rows must meet.
    pub(super) fn filter(&mut self, condition: Value) {
        if let Flow::Groups(groups) = &mut self.flow {
            groups.filter(&condition);
        }
        self.facts.push(condition.lineage);
    }

    /// Takes in a step that combines the rows of each of the groups of `upper`.
    pub(super) fn group(&mut self, upper: Groups) {
        self.flow = match std::mem::replace(&mut self.flow, Flow::Fixed) {
            Flow::Rows => Flow::Groups(Box::new(upper)),
            Flow::Groups(lower) => Flow::Groups(Box::new(lower.under(upper))),
            other => other,
        };
    }

    /// Takes in a step that gives each of its `groups` numbered slots. Any row of a group may come
    /// to fill one, so only the values that the whole group shares are steady.
    pub(super) fn fill_slots(&mut self, mut groups: Groups) {
        if !self.reads_input() {
            return;
        }
        let keys = groups.lineages();
        for column in &mut self.columns {
            if !follows_from(&column.lineage, &keys) {
                column.trend = Trend::Any;
            }
        }
        groups.has_slots = true;
        self.group(groups);
    }

    /// Notes that the result cannot be kept up from new rows alone, unless that is known already.
    pub(super) fn refuse(&mut self, error: Error) {
        if !matches!(self.flow, Flow::Unsafe(_)) {
            self.flow = Flow::Unsafe(error);
        }
    }
}
