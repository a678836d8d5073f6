//! Statements as they are typed: each is a run, unless it stands between `BEGIN` and `COMMIT` or
//! `ROLLBACK`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::pass::Pass;
use super::runs::{Attempt, Part, Tally};
use super::savepoint::Savepoint;
use super::{Job, Output, Report, Session};
use crate::job::run_state::RunState;
use crate::run::Run;
use crate::sql::Statement;
use crate::{Error, Result};

/// What has become of `BEGIN`.
#[derive(Default)]
pub(crate) enum Block {
    #[default]
    None,
    Open(Arc<RunState>, Tally),
    /// It is rolled back. The rest of a pasted block must not run as if there had been none.
    Failed,
}

pub(crate) struct Prompt {
    pub(crate) session: Session,
    pub(crate) block: Block,
}

impl Prompt {
    /// Runs the statements of `job`, up to the first that fails.
    pub(crate) async fn enter(&mut self, job: &Job, output: &mut dyn Output) {
        let statements = match self
            .session
            .parse(job, matches!(self.block, Block::None))
            .await
        {
            Ok(statements) => statements,
            Err(error) => {
                self.refuse(error, output).await;
                return;
            }
        };
        let pass = Pass::new(job, &statements, None);
        for (before, one) in statements.chunks(1).enumerate() {
            if !self
                .one(
                    Part {
                        pass: &pass,
                        statements: one,
                        before,
                        sending: None,
                    },
                    output,
                )
                .await
            {
                break;
            }
        }
    }

    fn fail(&mut self) {
        self.block = Block::Failed;
        self.session
            .events
            .notice("the run is rolled back; end it with ROLLBACK;");
    }

    async fn refuse(&mut self, error: Error, output: &mut dyn Output) -> bool {
        output.report(&Report::not_started(error));
        if let Block::Open(run, _) = &self.block {
            run.abort().await;
            Savepoint::restore(run, &mut self.session.definitions);
            self.fail();
        }
        false
    }

    /// Says whether it worked.
    async fn one(&mut self, part: Part<'_>, output: &mut dyn Output) -> bool {
        let events = self.session.events.clone();
        let refusal = match (&part.statements[0].statement, &self.block) {
            (Statement::Begin, Block::None) => {
                let run = RunState::new(
                    &self.session,
                    Run::new(events, CancellationToken::new()),
                    false,
                );
                Savepoint::begin(&run);
                self.block = Block::Open(run, Tally::default());
                return true;
            }
            (Statement::Begin, Block::Open(..)) => {
                events.notice("a run is open already");
                return true;
            }
            (Statement::Commit | Statement::Rollback, Block::None) => {
                events.notice("no run is open: without BEGIN, each statement commits by itself");
                return true;
            }
            (Statement::Rollback, Block::Failed) => {
                self.block = Block::None;
                return true;
            }
            (Statement::Commit, Block::Failed) => {
                self.block = Block::None;
                Error::invalid("the run failed, so nothing is committed")
            }
            (_, Block::Failed) => Error::invalid("the run has failed, and is rolled back")
                .with_help("end it with ROLLBACK;"),
            (Statement::Drain { .. }, Block::Open(..)) => {
                Error::invalid("DRAIN commits by itself, so it cannot follow BEGIN")
            }
            (_, Block::Open(run, tally)) => {
                return self.within(Arc::clone(run), *tally, part, output).await;
            }
            (statement, Block::None) => {
                let mut reports = Vec::new();
                match statement.drained_spool() {
                    Some(spool) => {
                        self.session
                            .drain(spool, part, None, &mut reports, output)
                            .await
                    }
                    None => {
                        let report = self.session.run_once(part, None, output).await;
                        output.report(reports.push_mut(report));
                    }
                }
                return reports.iter().all(|report| report.error.is_none());
            }
        };
        self.refuse(refusal, output).await
    }

    async fn within(
        &mut self,
        run: Arc<RunState>,
        tally: Tally,
        part: Part<'_>,
        output: &mut dyn Output,
    ) -> bool {
        let is_last = matches!(
            part.statements[0].statement,
            Statement::Commit | Statement::Rollback
        );
        let work = async {
            let mut attempt = Attempt {
                later: None,
                tally,
                ..Attempt::new(Arc::clone(&run), part)
            };
            let outcome: Result<()> = self.session.phase_one(&mut attempt, &mut 0, output).await;
            if outcome.is_ok() && !is_last {
                self.block = Block::Open(Arc::clone(&run), attempt.tally);
                return true;
            }
            let outcome = self.session.phase_two(&attempt, outcome).await;
            let report = self.session.conclude(&run, part, outcome, output).await;
            output.report(&report);
            if is_last {
                self.block = Block::None
            } else {
                self.fail()
            }
            report.error.is_none()
        };
        let forward = async {
            part.pass.job.cancel.cancelled().await;
            run.cancel.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = forward => never,
            has_worked = work => has_worked,
        }
    }

    pub(crate) async fn close(self) {
        if let Block::Open(run, _) = &self.block {
            run.abort().await;
            self.session.events.notice("the open run is rolled back");
        }
        self.session.close().await;
    }
}
