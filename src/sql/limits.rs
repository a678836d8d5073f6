//! How large a statement may be. DataFusion's time for planning grows with the square or the cube
//! of some sizes, and doubles with each step of others, so a statement past these limits would
//! never be planned.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Query, Visit, Visitor};

use super::{normal, parts};
use crate::{Error, Result};

/// Operators within each other. A chain of `AND` or of `OR` counts as its logarithm.
pub(super) const MAX_EXPRESSION_DEPTH: usize = 500;
const MAX_WITH_QUERIES: usize = 1000;
/// With each `WITH` query and view written out wherever it is used.
const MAX_SELECTS: u64 = 4000;
/// The operators that a condition gains when the columns that it uses are written out.
const MAX_CONDITION_GROWTH: u64 = 20_000;
/// `CASE`s within each other's `WHEN`s. A `BETWEEN`, or a `coalesce` that is planned as a `CASE`,
/// counts twice.
pub(crate) const MAX_REPEATING_DEPTH: usize = 14;

pub(crate) const SPLIT_IT: &str =
    "split it, and keep the steps in tables: CREATE TABLE step AS ...";

/// The count of `SELECT`s behind each view and `WITH` query, by its name.
#[derive(Default)]
pub(crate) struct Sizes {
    known: HashMap<String, u64>,
    with_queries: usize,
    /// For each query that is being visited: its count so far, and the names of its `WITH` queries
    /// that are still to be visited, last first.
    open: Vec<(u64, Vec<String>)>,
    last: u64,
}

impl Sizes {
    /// Checks the query of a view, which later ones may read.
    pub(crate) fn add_view(&mut self, name: &str, query: &Query) -> Result<()> {
        self.check(query)?;
        self.known.insert(name.to_owned(), self.last);
        Ok(())
    }

    pub(crate) fn check(&mut self, statement: &impl Visit) -> Result<()> {
        statement
            .visit(self)
            .break_value()
            .map_or(Ok(()), |message| {
                Err(Error::invalid(message).with_help(SPLIT_IT))
            })
    }

    fn count(&mut self, selects: u64) -> ControlFlow<String> {
        let Some((count, _)) = self.open.last_mut() else {
            return ControlFlow::Continue(());
        };
        *count += selects;
        if *count > MAX_SELECTS {
            return ControlFlow::Break(format!(
                "with its WITH queries and views written out, the statement has more than \
                 {MAX_SELECTS} SELECTs, which is the limit"
            ));
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Sizes {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let names: Vec<String> = query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .rev()
            .map(|cte| normal(&cte.alias.name))
            .collect();
        self.with_queries += names.len();
        if self.with_queries > MAX_WITH_QUERIES {
            return ControlFlow::Break(format!(
                "the statement has more than {MAX_WITH_QUERIES} WITH queries, which is the limit"
            ));
        }
        self.open.push((0, names));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<String> {
        self.last = self.open.pop().map_or(0, |(count, _)| count);
        // A query's WITH queries are visited before anything else in it.
        match self.open.last_mut().and_then(|(_, names)| names.pop()) {
            Some(name) => {
                self.known.insert(name, self.last);
                ControlFlow::Continue(())
            }
            None => self.count(self.last),
        }
    }

    fn pre_visit_select(&mut self, _: &ast::Select) -> ControlFlow<String> {
        self.count(1)
    }

    fn pre_visit_relation(&mut self, relation: &ast::ObjectName) -> ControlFlow<String> {
        let selects = if let [name] = &parts(relation)[..] {
            self.known.get(name).copied()
        } else {
            None
        };
        self.count(selects.unwrap_or(0))
    }
}

/// The optimiser moves a condition toward the tables, and writes out each computed column that it
/// passes. Where step after step uses a column twice, the condition doubles with each.
pub(crate) fn check_conditions(plan: &LogicalPlan) -> Result<()> {
    column_sizes(plan).map(drop)
}

/// For each column of `plan`, the operators that it has when it is written out.
fn column_sizes(plan: &LogicalPlan) -> Result<Vec<u64>> {
    plan.apply_subqueries(|subquery| {
        Ok(column_sizes(subquery).map(|_| TreeNodeRecursion::Continue)?)
    })?;
    let inputs = plan.inputs();
    let below = inputs
        .iter()
        .map(|input| column_sizes(input))
        .collect::<Result<Vec<_>>>()?;
    // Most columns are not computed, and a table may have thousands.
    let mut computed = HashMap::<&str, u64>::new();
    for (input, sizes) in inputs.iter().zip(&below) {
        for (field, size) in input
            .schema()
            .fields()
            .iter()
            .zip(sizes)
            .filter(|(_, size)| **size > 0)
        {
            computed
                .entry(field.name())
                .and_modify(|known| *known = (*known).max(*size))
                .or_insert(*size);
        }
    }
    // Its own operators, and those that its columns add.
    let measure = |expr: &Expr| {
        let mut own = 0_u64;
        let mut added = 0_u64;
        // The visitor never fails.
        let _ = expr.apply(|part| {
            match part {
                Expr::Column(column) => {
                    added = added.saturating_add(computed.get(column.name()).copied().unwrap_or(0))
                }
                Expr::Alias(_) => {}
                _ => own += 1,
            }
            Ok(TreeNodeRecursion::Continue)
        });
        (own, added)
    };
    if matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_))
        && plan
            .expressions()
            .iter()
            .any(|expr| measure(expr).1 > MAX_CONDITION_GROWTH)
    {
        let message = format!(
            "with the columns that it uses written out, a condition has more than \
             {MAX_CONDITION_GROWTH} operators, which is the limit"
        );
        return Err(Error::invalid(message).with_help(SPLIT_IT));
    }
    let fields = plan.schema().fields();
    Ok(match plan {
        LogicalPlan::Projection(projection) => projection
            .expr
            .iter()
            .map(measure)
            .map(|(own, added)| own.saturating_add(added))
            .collect(),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => (0..fields.len())
            .map(|place| {
                below
                    .iter()
                    .filter_map(|sizes| sizes.get(place).copied())
                    .max()
                    .unwrap_or(0)
            })
            .collect(),
        _ => fields
            .iter()
            .map(|field| computed.get(field.name().as_str()).copied().unwrap_or(0))
            .collect(),
    })
}
