//! A table that the run has filled from a checkpointed source counts as that source.

use datafusion::common::TableReference;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::plan::history::Done;
use crate::plan::increment::{Effect, shape_of};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::write::effect::{Storage, effect_of};
use crate::plan::query::{Input, Query, may_be_same_table};
use crate::plan::statement::WritePlan;
use crate::sql::{AttachedTable, Destination};
use crate::{Error, Result};

/// The tables that the job has filled from checkpointed sources, directly or through each other.
pub(super) struct Staging {
    /// The job empties these, so each run finds only its own rows in them.
    passing: Vec<AttachedTable>,
    /// These keep the rows of earlier runs.
    lasting: Vec<AttachedTable>,
}

impl Staging {
    pub(super) fn of(planner: &PhysicalPlanner<'_>) -> Self {
        let mut staging = Self {
            passing: Vec::new(),
            lasting: Vec::new(),
        };
        let history = planner.outlook.done.unwrap_or(&planner.context.history);
        for (table, done) in history.all() {
            let Done::Write(write) = done else { continue };
            if !write.verb.inserts() && !write.replaces_target() {
                continue;
            }
            let is_partial = staging.drives(&write.query) && !write.replaces_target();
            if is_partial && planner.outlook.empties(&table) {
                staging.passing.push(table);
            } else if staging.drives(&write.query) || reads(&write.query, &staging.lasting) {
                staging.lasting.push(table);
            }
        }
        staging
    }

    /// Whether the rows of `query` come from the new files.
    pub(super) fn drives(&self, query: &Query) -> bool {
        query.has_checkpoints() || reads(query, &self.passing)
    }

    /// Whether `query` gets the new files' rows only through a table. One that has a checkpointed
    /// source of its own reads any table as it stands.
    pub(super) fn is_passed_to(&self, query: &Query) -> bool {
        !query.has_checkpoints() && reads(query, &self.passing)
    }

    /// Whether the table that `query` reads as `name` has only this run's rows.
    pub(super) fn is_passing(&self, query: &Query, name: &TableReference) -> bool {
        is_among(query, name, &self.passing)
    }

    /// The table that has only this run's rows, with the name by which `write` reads it, if that adds
    /// to a table from just one such.
    pub(super) fn sole_input<'a>(
        &self,
        write: &'a WritePlan,
    ) -> Option<(&'a TableReference, &'a AttachedTable)> {
        let query = &write.query;
        let adds_to_table =
            matches!(write.target, Destination::Table(_)) && !write.replaces_target();
        if !adds_to_table || !self.is_passed_to(query) || query.delivery.is_some() {
            return None;
        }
        let mut inputs = query
            .inputs
            .iter()
            .filter(|(name, _)| self.is_passing(query, name));
        match (inputs.next()?, inputs.next()) {
            ((name, Input::Attached(table)), None) => Some((name, table)),
            _ => None,
        }
    }

    /// Whether two queries read one table that has only this run's rows.
    pub(super) fn is_shared(&self, one: &Query, other: &Query) -> bool {
        let mut tables = self.passing.iter().map(std::slice::from_ref);
        tables.any(|table| reads(one, table) && reads(other, table))
    }

    /// Refuses a write whose query, `plan`, would lose the rows of earlier runs, or add them again.
    pub(super) fn check(
        &self,
        write: &WritePlan,
        replaces_slice: bool,
        follows_delete: bool,
        plan: &LogicalPlan,
    ) -> Result<()> {
        let query = &write.query;
        let is_table = matches!(write.target, Destination::Table(_));
        if self.is_passed_to(query) && is_table && (write.replaces_target() || replaces_slice) {
            return Err(Error::invalid(
                "this replaces rows of the table with those of a table that holds only the new \
                 files' rows, so those of earlier runs would be lost",
            )
            .with_help("read the checkpointed source itself; or use INSERT OR REPLACE"));
        }
        let Destination::Table(target) = &write.target else {
            return Ok(());
        };
        let looks_at_target = follows_delete || query.may_read(target);
        if query.has_checkpoints() || write.replaces_target() || looks_at_target {
            return Ok(());
        }
        let is_lasting = |scan: &TableScan| is_among(query, &scan.table_name, &self.lasting);
        let shape = shape_of(plan, &is_lasting);
        let repeats = match effect_of(&write.verb, &Storage::default(), false) {
            // An append of totals is a log, with a row for each run.
            Effect::Appends => shape.passes_rows_on(),
            Effect::Combines => shape.reads_input() && write.verb.counts_repeats(),
            _ => false,
        };
        if repeats && !self.is_passed_to(query) {
            return Err(Error::invalid(
                "this reads a table that keeps the rows of a checkpointed source from run to run, \
                 so each run would add them all again",
            )
            .with_help(
                "DELETE that table's rows at the end of the job; or read the source itself; or \
                 use INSERT OVERWRITE or INSERT OR REPLACE",
            ));
        }
        Ok(())
    }
}

fn is_among(query: &Query, name: &TableReference, tables: &[AttachedTable]) -> bool {
    let Some(Input::Attached(own)) = query.inputs.get(name) else {
        return false;
    };
    tables.iter().any(|table| may_be_same_table(own, table))
}

fn reads(query: &Query, tables: &[AttachedTable]) -> bool {
    query
        .inputs
        .keys()
        .any(|name| is_among(query, name, tables))
}
