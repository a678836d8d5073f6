//! Keeps the ids and the model answers that users have stored from changing unnoticed.
//!
//! `id_from` and `ai.*` encode their arguments as they always have. But an argument may be computed
//! in a way whose result has changed. Each is therefore followed back through a plan with marks.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use pramen_core::Events;

use super::dependencies::Dependencies;
use crate::dialect::registry::{Evidence, Finding, MarkFunc, Place, Witness};
use crate::{Error, Result};

/// For each column of a table in memory, the changed computations that have filled it.
#[derive(Debug, Clone, Default)]
pub(crate) struct History(Vec<Vec<Finding>>);

impl History {
    pub(super) fn of_column(&self, index: usize) -> Vec<Finding> {
        self.0.get(index).cloned().unwrap_or_default()
    }

    /// Adds the history of rows that are `added` to `table`.
    pub(crate) fn extend(&mut self, added: Self, table: &str) {
        self.0.resize(self.0.len().max(added.0.len()), Vec::new());
        for (known, findings) in self.0.iter_mut().zip(added.0) {
            for mut finding in findings {
                // A later statement may be in another job, whose lines are not these.
                finding.location = None;
                finding.table.get_or_insert_with(|| table.to_owned());
                if !known.contains(&finding) {
                    known.push(finding);
                }
            }
        }
    }
}

/// Where a review leaves the history of the rows that a statement puts into a table in memory.
#[derive(Debug, Clone, Default)]
pub(crate) struct HistorySlot(Arc<Mutex<History>>);

impl HistorySlot {
    pub(crate) fn take(&self) -> History {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn put(&self, history: History) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = history;
    }
}

/// Asks that the arguments of `id_from` and `ai.*` be followed back.
pub(crate) struct Review {
    /// Gets the notices.
    pub(crate) events: Events,
    /// Of the tables in memory that the statement reads.
    pub(crate) histories: HashMap<TableReference, History>,
    /// Of the spools that it reads, as far as this session has filled them.
    pub(crate) spool_histories: HashMap<TableReference, History>,
    /// The columns that sources declare as `NUMERIC` with no precision, each with its table.
    pub(crate) declared_numerics: HashSet<(TableReference, String)>,
    /// If the statement fills a table in memory, from which a later one may make ids.
    pub(crate) filled: Option<HistorySlot>,
    /// The rows of that table are compared with the first version's, where only values can tell
    /// whether they have changed. Otherwise they are taken to have.
    pub(crate) compares_rows: bool,
}

/// Whether what `expr` gives is stored, and found again, by its arguments.
pub(crate) fn is_stored_by_arguments(expr: &Expr) -> bool {
    is_id(expr) || pramen_udfs::is_model_call(expr)
}

/// Whether `expr` is a call of `id_from`.
pub(crate) fn is_id(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "id_from")
}

/// Calls `visit` with each part of each expression in `plan`, and with the step that has it.
fn for_each_part(
    plan: &LogicalPlan,
    mut visit: impl FnMut(&Expr, &LogicalPlan) -> Result<()>,
) -> Result<()> {
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                visit(part, step)?;
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}

impl Review {
    /// Refuses an id in the `marked` plan that could change, and gives a notice of a model's input
    /// that could. Returns the places whose results must be checked as the query runs.
    pub(super) fn carry_out(&self, marked: &LogicalPlan) -> Result<Vec<Place>> {
        let mut dependencies = Dependencies::new(marked);
        let mut in_ids = Vec::new();
        let mut in_inputs = Vec::new();
        for_each_part(marked, |part, step| {
            match MarkFunc::of(part) {
                Some((_, call)) if is_id(call) => in_ids.extend(dependencies.of(part, step)?),
                Some((_, call)) if pramen_udfs::is_model_call(call) => {
                    in_inputs.extend(dependencies.of(part, step)?);
                }
                _ => {}
            }
            Ok(())
        })?;
        if let Some(finding) = in_ids.iter().find(|finding| finding.is_certain()) {
            return Err(finding.id_error());
        }
        if let Some(finding) = in_inputs.iter().find(|finding| finding.is_certain()) {
            self.events.notice(finding.model_notice());
        }

        let unsettled = in_ids
            .iter()
            .filter(|own| own.evidence == Evidence::ByValue);
        let mut places: Vec<Place> = unsettled
            .map(|finding| Place {
                location: finding.location,
                witness: None,
            })
            .collect();
        if let Some(slot) = &self.filled {
            let columns = 0..marked.schema().fields().len();
            let columns = columns.map(|index| dependencies.of_column(marked, index));
            let mut history = History(columns.collect::<Result<_>>()?);
            self.watch(&mut history, &mut places);
            slot.put(history);
        }
        Ok(places)
    }

    /// Gives a witness to each finding of `history` that only values can settle, and adds its place.
    fn watch(&self, history: &mut History, places: &mut Vec<Place>) {
        let findings = history.0.iter_mut().flatten();
        for finding in findings.filter(|own| own.evidence == Evidence::ByValue) {
            if !self.compares_rows {
                finding.evidence = Evidence::Assumed;
                continue;
            }
            let location = finding.location;
            let known = places.iter().find(|place| place.location == location);
            let witness = match known {
                // A place with no witness fails the statement instead.
                Some(place) => place.witness.clone().unwrap_or_default(),
                None => {
                    let witness = Witness::default();
                    places.push(Place {
                        location,
                        witness: Some(witness.clone()),
                    });
                    witness
                }
            };
            finding.evidence = Evidence::Witnessed(witness);
        }
    }

    /// For a `plan` that could not be made with marks. Nothing is then known of any of its values.
    pub(super) fn give_up(&self, plan: &LogicalPlan) -> Result<()> {
        for_each_part(plan, |part, _| match is_id(part) {
            true => Err(Error::invalid(
                "the arguments of id_from cannot be followed through this query, so stored ids \
                 might not match",
            )
            .with_help("put the rows into a table in memory, and make the ids from that")),
            false => Ok(()),
        })?;
        if let Some(slot) = &self.filled {
            let unknown = vec![Finding::unknown("a query that could not be followed")];
            slot.put(History(vec![unknown; plan.schema().fields().len()]));
        }
        Ok(())
    }
}
