//! Refusing, before it starts, a job in which one run would use up rows that a later run needs.
//!
//! Progress is kept for each target. So in `DELETE ...; COMMIT; INSERT ...` over one checkpointed
//! source, the insert would find every file loaded already. If no file drives the `DELETE`, the next
//! time the job runs it deletes rows that the insert does not put back. Likewise a drain takes all of its
//! spool's rows, so of two different drains each would miss what the other got.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::binder::Binder;
use super::history::Outlook;
use super::query::may_be_same_table;
use super::statement::{Action, ResetPlan, SessionAction, WritePlan};
use crate::catalog::Catalog;
use crate::source::Source;
use crate::sql::{
    AttachedTable, Destination, OnServer, Parsed, ServerKind, Statement, TableName, in_statement,
};
use crate::{Error, Result};

/// When the statements of a job commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commits {
    /// At `COMMIT`, around a `DRAIN`, and at the end: as in a job file.
    Explicitly,
    /// After each one that does not follow `BEGIN`: as at the prompt.
    AfterEachStatement,
}

/// Checks the `statements` of the job `sql`. What is wrong with one statement by itself is left for
/// its turn.
pub(crate) async fn refuse_overlaps(
    catalog: &Catalog,
    sql: &str,
    statements: &[Parsed],
    commits: Commits,
) -> Result<()> {
    let ends_run = |parsed: &Parsed| {
        matches!(
            parsed.statement,
            Statement::Commit | Statement::Drain { .. }
        )
    };
    let is_one_run = commits == Commits::Explicitly && !statements.iter().any(ends_run);
    if is_one_run || statements.len() < 2 {
        return Ok(());
    }
    let databases = attached_by(statements);
    let mut definitions = catalog.definitions.clone();
    let mut history = History {
        statements,
        loads: Vec::new(),
        committed_loads: Vec::new(),
        clearings: Vec::new(),
        job: Outlook {
            job: statements,
            ..Outlook::default()
        },
        run_start: 0,
        has_begun: false,
        last_write: 0,
        first_drains: BTreeMap::new(),
    };
    for (index, parsed) in statements.iter().enumerate() {
        let binder = Binder::new(catalog).assuming(&definitions, &databases);
        if let Ok(plan) = binder.bind_unchecked(parsed).await {
            history
                .add(index, &plan.action)
                .map_err(|error| in_statement(error, sql, index))?;
            if let Some(change) = plan.change {
                definitions.apply(change);
            }
        }
        if ends_run(parsed) || (commits == Commits::AfterEachStatement && !history.has_begun) {
            history.commit_before(index + 1);
        }
    }
    Ok(())
}

fn attached_by(statements: &[Parsed]) -> Vec<String> {
    let name = |parsed: &Parsed| match &parsed.statement {
        Statement::Attach { name, .. } => Some(name.clone()),
        _ => None,
    };
    statements.iter().filter_map(name).collect()
}

/// A write that records the files of its checkpointed sources as loaded into its target.
#[derive(Clone)]
struct Load {
    /// The statement's index in the job.
    index: usize,
    target: Destination,
    sources: Vec<Arc<Source>>,
}

impl Load {
    fn shares_files_with(&self, other: &Self) -> bool {
        let is_shared = |own: &Arc<Source>| {
            other
                .sources
                .iter()
                .any(|theirs| own.shares_units_with(theirs))
        };
        may_be_same(&self.target, &other.target) && self.sources.iter().any(is_shared)
    }
}

/// What the statements so far have used up.
struct History<'a> {
    statements: &'a [Parsed],
    /// The loads that the current run sees, its own included.
    loads: Vec<Load>,
    /// The loads as they stood at the start of the current run.
    committed_loads: Vec<Load>,
    /// Each `DELETE` that no file drives, by its index, with its table.
    clearings: Vec<(usize, Destination)>,
    job: Outlook<'a>,
    /// The index of the current run's first statement.
    run_start: usize,
    has_begun: bool,
    /// The index of the latest statement that may have changed a table, a file or a spool.
    last_write: usize,
    /// By spool, the index of the first statement that drains it.
    first_drains: BTreeMap<String, usize>,
}

impl History<'_> {
    /// Takes in the statement at `index`, or refuses it.
    fn add(&mut self, index: usize, action: &Action) -> Result<()> {
        match action {
            Action::Write(write)
            | Action::Explain {
                write,
                analyze: true,
            } => return self.add_write(index, write),
            Action::Drain { spool, .. } => {
                self.last_write = index;
                return self.add_drain(index, &spool.name);
            }
            Action::DataFusion(statement) if statement.writes_memory() => self.last_write = index,
            Action::Session(SessionAction::Begin) => self.has_begun = true,
            Action::Session(SessionAction::Commit) => self.has_begun = false,
            Action::Session(SessionAction::Rollback) => {
                self.loads = self.committed_loads.clone();
                self.clearings.retain(|(own, _)| *own < self.run_start);
                self.has_begun = false;
            }
            Action::ResetCheckpoint(ResetPlan { source, target, .. }) => {
                self.clearings.retain(|(_, own)| !may_be_same(own, target));
                for load in &mut self.loads {
                    if may_be_same(&load.target, target) {
                        load.sources.retain(|own| !own.shares_units_with(source));
                    }
                }
            }
            Action::ResetDrainFilter(spool) => {
                self.first_drains.remove(&spool.name);
            }
            Action::DropSpool { spool, .. } => {
                self.first_drains.remove(&spool.name);
                self.forget(&Destination::Spool(spool.name.clone()));
            }
            Action::Server(OnServer { database, kind, .. }) => {
                self.last_write = index;
                let table = |name: &TableName| {
                    Destination::Table(AttachedTable {
                        database: database.clone(),
                        name: name.clone(),
                    })
                };
                match kind {
                    ServerKind::DropTables(names) => {
                        names.iter().for_each(|name| self.forget(&table(name)));
                    }
                    ServerKind::Rows(name, edit) if edit.assignments.is_none() => {
                        self.clearings.push((index, table(name)));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_write(&mut self, index: usize, write: &WritePlan) -> Result<()> {
        let previous_write = std::mem::replace(&mut self.last_write, index);
        // Later runs are meant to add only what is new since it was done.
        if write.is_done_once() {
            return Ok(());
        }
        if write.replaces_target() {
            self.forget(&write.target);
        }
        self.check_clearings(index, write)?;
        let load = Load {
            index,
            target: write.target.clone(),
            sources: write.query.checkpointed_sources().cloned().collect(),
        };
        let mut earlier_loads = self
            .loads
            .iter()
            .filter(|earlier| earlier.index < self.run_start && load.shares_files_with(earlier));
        // A repeat has nothing left to do, unless a table that it joins to may have changed
        // meanwhile.
        let is_idle_repeat = |earlier: &Load| {
            let are_inputs_unchanged =
                write.query.reads_only_checkpoints() || previous_write <= earlier.index;
            are_inputs_unchanged && self.is_repeat(earlier.index, index)
        };
        let is_repeat = earlier_loads.clone().next().is_some();
        if let Some(earlier) = earlier_loads.find(|earlier| !is_idle_repeat(earlier)) {
            let message = format!(
                "statement {} records the source's files as loaded into this target, and commits, \
                 so this one would not see them",
                earlier.index + 1
            );
            return Err(Error::invalid(message).with_help(
                "put the two in one run (at the prompt, after BEGIN); or give one a source of its \
                 own, with checkpoint 'another name'",
            ));
        }
        if is_repeat {
            self.last_write = previous_write;
        }
        if !load.sources.is_empty() {
            self.loads.push(load);
        }
        Ok(())
    }

    /// Notes a `write` that is a `DELETE` which no file drives. Refuses one that inserts new files
    /// after such a `DELETE` has committed.
    fn check_clearings(&mut self, index: usize, write: &WritePlan) -> Result<()> {
        let is_driven = write.query.has_checkpoints();
        let is_insert = write.verb.inserts();
        if write.verb.deletes() && !is_driven {
            self.clearings.push((index, write.target.clone()));
        }
        let is_passing = matches!(&write.target, Destination::Table(own) if self.job.empties(own));
        if !is_insert || !is_driven || is_passing {
            return Ok(());
        }
        let mut committed = self
            .clearings
            .iter()
            .filter(|(own, _)| *own < self.run_start);
        let Some((delete, _)) = committed.find(|(_, own)| may_be_same(own, &write.target)) else {
            return Ok(());
        };
        let message = format!(
            "statement {} deletes rows of this table, and commits; this insert sees only new files, \
             so the next time it would not put them back",
            delete + 1
        );
        Err(Error::invalid(message).with_help(
            "to replace a slice, put the two in one run (at the prompt, after BEGIN); reload a \
             table with INSERT OVERWRITE; delete old rows after the insert",
        ))
    }

    fn add_drain(&mut self, index: usize, spool: &str) -> Result<()> {
        let first = *self.first_drains.entry(spool.to_owned()).or_insert(index);
        if first == index || self.is_repeat(first, index) {
            return Ok(());
        }
        let message = format!(
            "statement {} drains all the rows of the spool `{spool}`, so this one would not see \
             them",
            first + 1
        );
        Err(Error::invalid(message).with_help(
            "give each drain a spool of its own, and INSERT into each the rows that it needs",
        ))
    }

    /// `target` is dropped or replaced, and its progress with it.
    fn forget(&mut self, target: &Destination) {
        self.loads.retain(|load| !may_be_same(&load.target, target));
        self.clearings.retain(|(_, own)| !may_be_same(own, target));
    }

    /// Starts a new run with the statement at `index`.
    fn commit_before(&mut self, index: usize) {
        self.committed_loads = self.loads.clone();
        self.run_start = index;
    }

    /// Whether the statement at `later` is the one at `earlier` again, and so has nothing left to
    /// do.
    fn is_repeat(&self, earlier: usize, later: usize) -> bool {
        let may_redefine = |parsed: &Parsed| {
            matches!(
                parsed.statement,
                Statement::CreateView { .. } | Statement::CreateSource { .. }
            )
        };
        match self.statements.get(earlier..=later) {
            Some([first, between @ .., last]) => {
                first.is_same_statement(last) && !between.iter().any(may_redefine)
            }
            _ => false,
        }
    }
}

fn may_be_same(one: &Destination, other: &Destination) -> bool {
    match (one, other) {
        (Destination::Table(one), Destination::Table(other)) => may_be_same_table(one, other),
        (Destination::Files(one), Destination::Files(other)) => {
            one.trim_end_matches('/') == other.trim_end_matches('/')
        }
        (Destination::Spool(one), Destination::Spool(other)) => one == other,
        _ => false,
    }
}
