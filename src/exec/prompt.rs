//! Statements as they are typed: each is a run, unless it stands between `BEGIN` and `COMMIT` or
//! `ROLLBACK`.

use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, RunSpec, RunState};
use super::consumer::Consumer;
use super::executor::Executor;
use super::iteration::Iteration;
use super::job::Job;
use super::outlet::Outlets;
use super::output::Output;
use super::report::Report;
use super::{runs, script};
use crate::Error;
use crate::catalog::Catalog;
use crate::plan::Commits;
use crate::run::Run;
use crate::sql::Statement;

/// What has become of `BEGIN`.
#[derive(Default)]
pub(crate) enum Block {
    #[default]
    None,
    Open(Box<RunState>),
    /// It is rolled back. The rest of a pasted block must not run as if there had been none.
    Failed,
}

/// A session at the prompt, while it takes one entry.
pub(crate) struct Prompt<'a> {
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) outlets: &'a Outlets,
    pub(crate) block: &'a mut Block,
}

impl Prompt<'_> {
    /// Runs the statements of `job`, up to the first that fails.
    pub(crate) async fn enter(&mut self, job: &Job, output: &mut dyn Output) {
        let commits = match self.block {
            Block::None => Commits::AfterEachStatement,
            Block::Open(_) | Block::Failed => Commits::Explicitly,
        };
        let statements = match job.parse(self.catalog, commits).await {
            Ok(statements) => statements,
            Err(error) => return self.refuse(error, output).await,
        };
        let iteration = Iteration::new(job, &statements, self.outlets, None);
        for (index, parsed) in statements.iter().enumerate() {
            let spec = RunSpec::of(&iteration, std::slice::from_ref(parsed), index);
            if !self.execute(&parsed.statement, spec, output).await {
                break;
            }
        }
    }

    /// Rolls back a run that is still open.
    pub(crate) async fn leave(self) {
        if let Block::Open(state) = std::mem::take(self.block) {
            state.context.run.abort().await;
            self.notice("the open run is rolled back");
        }
    }

    /// Carries out the one `statement` of `spec`, and says whether it worked.
    async fn execute(
        &mut self,
        statement: &Statement,
        spec: RunSpec<'_>,
        output: &mut dyn Output,
    ) -> bool {
        let refusal = match (statement, &*self.block) {
            (Statement::Begin, Block::None) => {
                self.begin();
                return true;
            }
            (Statement::Begin, Block::Open(_)) => {
                self.notice("a run is open already");
                return true;
            }
            (Statement::Commit | Statement::Rollback, Block::None) => {
                self.notice("no run is open: without BEGIN, each statement commits by itself");
                return true;
            }
            (Statement::Rollback, Block::Failed) => {
                *self.block = Block::None;
                return true;
            }
            (Statement::Commit, Block::Failed) => {
                *self.block = Block::None;
                Error::invalid("the run failed, so nothing is committed")
            }
            (_, Block::Failed) => Error::invalid("the run has failed, and is rolled back")
                .with_help("end it with ROLLBACK;"),
            (Statement::Drain { .. }, Block::Open(_)) => {
                Error::invalid("DRAIN commits by itself, so it cannot follow BEGIN")
            }
            (_, Block::Open(_)) => {
                let ends_block = matches!(statement, Statement::Commit | Statement::Rollback);
                return self.execute_in_block(spec, ends_block, output).await;
            }
            (_, Block::None) => {
                let reports = script::execute(self.catalog, spec, output).await;
                return reports.iter().all(|report| report.error.is_none());
            }
        };
        self.refuse(refusal, output).await;
        false
    }

    fn begin(&mut self) {
        let resources = &self.catalog.resources;
        // The run outlives this entry's job, so it has a token of its own.
        let run = Run::new(resources.events.clone(), CancellationToken::new());
        let mut state = RunState::new(Executor.context(resources, run));
        state.savepoint.begin();
        *self.block = Block::Open(Box::new(state));
    }

    /// Carries out one statement of the open run, and ends that run if the statement does, or
    /// fails.
    async fn execute_in_block(
        &mut self,
        spec: RunSpec<'_>,
        ends_block: bool,
        output: &mut dyn Output,
    ) -> bool {
        let Block::Open(state) = &mut *self.block else {
            return false;
        };
        let run_cancel = state.context.run.cancel.clone();
        let mut attempt = Attempt {
            later: None,
            ..Attempt::new(self.catalog, state, spec)
        };
        let work = async {
            let outcome = runs::phase_one(&mut attempt, &Executor, &mut 0, output).await;
            if outcome.is_ok() && !ends_block {
                return None;
            }
            let outcome = runs::phase_two(&attempt, &Executor, outcome).await;
            Some(runs::conclude(&mut attempt, &Executor, outcome, output).await)
        };
        let forward_cancellation = async {
            spec.iteration.job.cancel.cancelled().await;
            run_cancel.cancel();
            std::future::pending().await
        };
        let report = tokio::select! {
            biased;
            never = forward_cancellation => never,
            report = work => report,
        };
        let Some(report) = report else { return true };
        output.report(&report);
        if ends_block {
            *self.block = Block::None;
        } else {
            self.fail();
        }
        report.error.is_none()
    }

    /// Reports `error` for a statement that was never started. It fails an open run too.
    async fn refuse(&mut self, error: Error, output: &mut dyn Output) {
        output.report(&Report::not_started(error));
        if let Block::Open(state) = &mut *self.block {
            state.context.run.abort().await;
            std::mem::take(&mut state.savepoint).restore(&mut self.catalog.definitions);
            self.fail();
        }
    }

    fn fail(&mut self) {
        *self.block = Block::Failed;
        self.notice("the run is rolled back; end it with ROLLBACK;");
    }

    fn notice(&self, message: &str) {
        self.catalog.resources.events.notice(message);
    }
}
