//! One attempt at a run: what its statements share, and how each gets its context.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use parking_lot::Mutex;
use pramen_core::Rejects;
use pramen_udfs::{calls_models, waits_for_batches};

use super::consumed::ConsumedFiles;
use super::iteration::Iteration;
use super::savepoint::Savepoint;
use crate::catalog::{Catalog, Change};
use crate::plan::physical::{PhysicalQuery, PhysicalWrite};
use crate::plan::{Effects, Outlook, PhysicalPlanner, Query, RunContext, StatementPlan};
use crate::run::scan::scans_of;
use crate::run::{ModelAccess, Run, StatementContext};
use crate::source::{File, FileScan};
use crate::sql::Parsed;
use crate::write::Progress;
use crate::{Error, Result};

/// What one run is to do.
#[derive(Clone, Copy)]
pub(super) struct RunSpec<'a> {
    pub(super) iteration: &'a Iteration<'a>,
    pub(super) work: RunWork<'a>,
    /// The index in the job of its first statement; `None` if it comes from no text of ours.
    pub(super) first_index: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum RunWork<'a> {
    /// Each is planned when its turn comes, because DDL changes what the next one sees.
    Statements(&'a [Parsed]),
    /// One statement that is planned already: a drain, or a host's insert.
    Planned(&'a StatementPlan),
}

impl<'a> RunSpec<'a> {
    /// The run of `statements`, of which the first has `first_index` in the job.
    pub(super) fn of(
        iteration: &'a Iteration<'a>,
        statements: &'a [Parsed],
        first_index: usize,
    ) -> Self {
        Self {
            iteration,
            work: RunWork::Statements(statements),
            first_index: Some(first_index),
        }
    }

    /// The effects of each statement, in order.
    pub(super) fn effects(&self) -> Vec<Effects> {
        match self.work {
            RunWork::Statements(statements) => statements
                .iter()
                .map(|parsed| Effects::of(&parsed.statement))
                .collect(),
            RunWork::Planned(plan) => vec![plan.effects.clone()],
        }
    }

    pub(super) fn ends_in_rollback(&self) -> bool {
        self.effects().last().is_some_and(|last| last.rolls_back)
    }

    /// Says that `error` is of the run's statement at `index`, and points into that.
    pub(super) fn blame(&self, index: usize, error: Error) -> Error {
        let Some(first_index) = self.first_index else {
            return error;
        };
        let index = first_index + index;
        crate::sql::in_statement(error, &self.iteration.job.sql, index)
    }
}

/// All that an attempt keeps from statement to statement. At the prompt it lasts from `BEGIN` to
/// `COMMIT`.
pub(crate) struct RunState {
    pub(super) context: RunContext,
    pub(super) stats: RunStats,
    pub(super) savepoint: Savepoint,
    pub(super) consumed: ConsumedFiles,
    /// The indices of the statements whose bad rows a second look could name or set aside.
    pub(super) traceable: Mutex<BTreeSet<usize>>,
    #[cfg(feature = "cluster")]
    pub(super) workers: Arc<crate::cluster::WorkerHistory>,
}

/// What a run's statements have done so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RunStats {
    /// A table or a file has work that waits for the commit.
    pub(super) has_written: bool,
    /// A spool has taken rows.
    pub(super) has_stored: bool,
    /// A write has had nothing to do.
    pub(super) has_skipped: bool,
    /// How much of `pramen.max_rejects` is spent.
    pub(super) bad_rows: u64,
}

impl RunState {
    pub(super) fn new(context: RunContext) -> Self {
        Self {
            context,
            stats: RunStats::default(),
            savepoint: Savepoint::default(),
            consumed: ConsumedFiles::default(),
            traceable: Mutex::default(),
            #[cfg(feature = "cluster")]
            workers: Arc::default(),
        }
    }
}

/// An attempt at a run, while one of its statements is carried out.
pub(super) struct Attempt<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) state: &'a mut RunState,
    pub(super) spec: RunSpec<'a>,
    /// The run's statements after the current one; `None` at the prompt, where they are still to be
    /// typed.
    pub(super) later: Option<&'a [Parsed]>,
    /// The index of the current statement in the run. At the commit, it is past the last.
    pub(super) index: usize,
    /// An earlier attempt at this run has lost a race, or met a bad row.
    pub(super) is_retry: bool,
    /// From the statement with this index on, the run takes a second look: it is slower, and finds
    /// the rows that made an earlier attempt fail.
    pub(super) second_look_from: Option<usize>,
    /// An earlier attempt has finished this statement, so what it did outside the run is not done
    /// again.
    pub(super) is_done_already: bool,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        catalog: &'a mut Catalog,
        state: &'a mut RunState,
        spec: RunSpec<'a>,
    ) -> Self {
        Self {
            catalog,
            state,
            spec,
            later: Some(&[]),
            index: 0,
            is_retry: false,
            second_look_from: None,
            is_done_already: false,
        }
    }

    pub(super) fn run(&self) -> &Arc<Run> {
        &self.state.context.run
    }

    /// A run that is typed at the prompt cannot.
    pub(super) fn can_start_over(&self) -> bool {
        self.later.is_some()
    }

    pub(super) fn is_second_look(&self) -> bool {
        self.second_look_from.is_some_and(|from| from <= self.index)
    }

    /// After this attempt has failed with `error`: the index of the statement from which the next
    /// is to take a second look, if that could help.
    pub(super) fn second_look_after(&self, error: &Error) -> Option<usize> {
        let traceable = self.state.traceable.lock();
        let from = if self.index < self.spec.effects().len() {
            traceable.get(&self.index)
        } else {
            // A deferred constraint does not tell which statement broke it.
            traceable.first()
        };
        let is_new = |from: &usize| self.second_look_from.is_none_or(|tried| *from < tried);
        from.copied()
            .filter(is_new)
            .filter(|_| error.is_of_unknown_row())
    }

    /// A planner for the current statement, with the settings and models as they stand.
    pub(super) fn planner(&self) -> PhysicalPlanner<'_> {
        let catalog = &*self.catalog;
        let context = &self.state.context;
        let models = ModelAccess {
            ai: catalog.resources.ai_for(
                catalog.definitions.models.values(),
                catalog.settings(),
                context.access,
            ),
            consent: self
                .spec
                .iteration
                .job
                .consent
                .as_ref()
                .map(|consent| consent()),
        };
        let statement = StatementContext {
            models: Some(models),
            ..StatementContext::new(Arc::clone(&context.run), catalog.resources.inflight_bytes)
        };
        let mut state = catalog.state.clone();
        state.mark_start_execution();
        statement.install(state.config_mut());
        context.postgres.install(state.config_mut());
        let outlook = Outlook {
            later: self.later.unwrap_or_default(),
            job: self.spec.iteration.statements,
            done: Some(&self.spec.iteration.history),
        };
        PhysicalPlanner::new(catalog, context, state)
            .with_outlook(outlook)
            .naming_bad_rows(self.is_second_look() || !self.can_start_over())
    }

    /// Starts to execute `query`, whose bad rows go to `rejects`.
    pub(super) fn start(
        &self,
        query: PhysicalQuery,
        rejects: &Arc<Rejects>,
    ) -> Result<SendableRecordBatchStream> {
        let PhysicalQuery { plan, mut state } = query;
        let calls_models = calls_models(&plan);
        let scans = scans_of::<FileScan>(&plan);
        if rejects.has_allowance() || !scans.is_empty() {
            self.state.traceable.lock().insert(self.index);
        }
        let files = scans.iter().flat_map(|scan| scan.new_files());
        self.run().file_list.lock().add_read(files.map(File::shown));
        if self.state.stats.has_written {
            if waits_for_batches(&plan) {
                return Err(Error::invalid(
                    "a batch can take a day, and the run's earlier writes would stay uncommitted \
                     all that time",
                )
                .with_help("put COMMIT; before this statement"));
            }
            if calls_models && self.run().has_transaction() {
                self.run().events.notice(
                    "this statement waits for a model while the run's earlier writes hold their \
                     locks; COMMIT; before it would let them go",
                );
            }
        }
        let planned = Arc::unwrap_or_clone(StatementContext::in_config(state.config())?);
        StatementContext {
            rejects: Arc::clone(rejects),
            calls_models,
            ..planned
        }
        .install(state.config_mut());
        Ok(execute_stream(plan, state.task_ctx())?)
    }

    /// Removes the rows that have outlived their `ttl` from the spools that `query` reads, so that
    /// it does not see them.
    pub(super) async fn expire_spools(&self, query: &Query) -> Result<()> {
        let spools: Vec<_> = query.spools().collect();
        for spool in spools {
            spool.expire(self.run()).await?;
        }
        Ok(())
    }

    /// Claims the files of `write` for this run, and returns what its commit is to record.
    pub(super) fn claim_files(&self, write: &PhysicalWrite) -> Result<Option<Progress>> {
        let Some(plan) = &write.progress else {
            return Ok(None);
        };
        let progress = plan.claim(&self.state.context)?;
        if plan.has_backlog() {
            self.spec.iteration.note_backlog();
        }
        Ok(Some(progress))
    }

    /// `change` as this job means it, unless it cannot be made.
    pub(super) fn checked(&self, change: Change) -> Result<Change> {
        let change = if self.spec.iteration.job.may_redefine {
            change.or_replace()
        } else {
            change
        };
        self.catalog.definitions.check(&change)?;
        Ok(change)
    }

    /// Makes a [checked](Self::checked) change to the session's definitions.
    pub(super) fn apply(&mut self, change: Change) {
        self.state
            .savepoint
            .before(&change, &self.catalog.definitions);
        self.catalog.definitions.apply(change);
    }
}
