//! One run: phase one, phase two, starting over after a lost race, and the report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::drain::Sending;
use super::pass::{Pass, stores, writes_files};
use super::savepoint::Savepoint;
use super::{Output, Report, Session, Status, activity};
use crate::job::run_state::RunState;
use crate::postgres::Recovered;
use crate::run::{CALL_SETTLE_TIMEOUT, Run};
use crate::sql::secrets::redact;
use crate::sql::{Parsed, Statement};
use crate::{Error, Fault, Result, postgres};

const MOST_ATTEMPTS: u32 = 8;

/// `error`, for a statement that has done something which starting the run over would repeat.
pub(super) fn without_restart(error: Error) -> Error {
    match error.fault() {
        Some(Fault::Contention) => Error::external(Fault::Server, error.message()),
        _ => error,
    }
}

/// The statements of one run.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) pass: &'a Pass<'a>,
    pub(super) statements: &'a [Parsed],
    /// How many statements of the job precede them.
    pub(super) before: usize,
    /// In a drain.
    pub(super) sending: Option<&'a Sending>,
}

impl Part<'_> {
    /// Says that `error` is of the statement at `index`.
    pub(super) fn blame(&self, index: usize, error: Error) -> Error {
        let index = self.before + index;
        if self.pass.job.planned.is_some() {
            return error;
        }
        crate::sql::locate(error, &self.pass.job.sql, index)
            .in_stage(format!("statement {}", index + 1))
    }
}

/// What the statements of one attempt at a run share, beyond the [`Run`] that operators see.
pub(super) struct Attempt<'a> {
    pub(super) run: Arc<RunState>,
    pub(super) part: Part<'a>,
    /// The run's statements after the current one; nothing at a prompt, where they are still to be
    /// typed.
    pub(super) later: Option<&'a [Parsed]>,
    pub(super) is_repeat: bool,
    /// An earlier attempt has finished this statement: what it did outside the run is not done
    /// again.
    pub(super) is_done_already: bool,
    pub(super) tally: Tally,
    /// Only in a dry run.
    pub(super) imagined: Option<&'a mut Imagined>,
}

/// What a run's statements have done so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(super) has_written: bool,
    pub(super) has_stored: bool,
    pub(super) has_skipped: bool,
    pub(super) bad_rows: u64,
}

/// The DDL that a dry run has not run, with the database of each.
pub(super) type Imagined = Vec<(String, Option<String>)>;

impl<'a> Attempt<'a> {
    pub(super) fn new(run: Arc<RunState>, part: Part<'a>) -> Self {
        Self {
            run,
            part,
            later: Some(&[]),
            is_repeat: false,
            is_done_already: false,
            tally: Tally::default(),
            imagined: None,
        }
    }
}

impl Session {
    pub(super) async fn run_once(
        &mut self,
        part: Part<'_>,
        mut imagined: Option<&mut Imagined>,
        output: &mut dyn Output,
    ) -> Report {
        let (cancel, start) = (&part.pass.job.cancel, self.snapshot());
        let is_dry_run = imagined.is_some();
        let (mut run, mut attempts, mut done) = (
            RunState::new(
                self,
                Run::new(self.events.clone(), cancel.clone()),
                is_dry_run,
            ),
            0,
            0,
        );
        let outcome = loop {
            let mut attempt = Attempt {
                is_repeat: attempts > 0,
                imagined: imagined.as_deref_mut(),
                ..Attempt::new(Arc::clone(&run), part)
            };
            let outcome = self.phase_one(&mut attempt, &mut done, output).await;
            let outcome = self.phase_two(&attempt, outcome).await;
            attempts += 1;
            match outcome {
                Err(error)
                    if error.fault() == Some(Fault::Contention) && attempts < MOST_ATTEMPTS =>
                {
                    self.events
                        .notice(format!("{}; starting the run over", error.message()));
                    self.restore(&start);
                    let pause = Duration::from_millis(fastrand::u64(..25 << attempts));
                    cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
                    run = RunState::new(self, run.next_attempt(), is_dry_run);
                }
                outcome => break outcome,
            }
        };
        self.conclude(&run, part, outcome, output).await
    }

    /// Publishes the run if phase one went well, and otherwise drops its work.
    pub(super) async fn phase_two(
        &self,
        attempt: &Attempt<'_>,
        phase_one: Result<()>,
    ) -> Result<Status> {
        let (run, job, tally) = (&attempt.run, attempt.part.pass.job, attempt.tally);
        let publish = async {
            phase_one?;
            if job.dry_run {
                return Ok(Status::DryRun);
            } else if matches!(
                attempt.part.statements.last(),
                Some(Parsed {
                    statement: Statement::Rollback,
                    ..
                })
            ) {
                return Ok(Status::Cancelled);
            }
            let seal = postgres::undo::seal(run, job.name.as_deref(), self.config.keep_runs());
            let commit = async {
                run.cancel
                    .run_until_cancelled(seal)
                    .await
                    .unwrap_or_else(|| Err(Error::cancelled()))?;
                run.commit().await
            };
            commit.await.map_err(|error| error.in_stage("commit"))?;
            let is_idle = tally.has_skipped && !tally.has_written && !tally.has_stored;
            Ok(if is_idle {
                Status::NothingToDo
            } else {
                Status::Committed
            })
        };
        let outcome = publish.await;
        // After a commit there is nothing left to abort.
        run.abort().await;
        outcome
    }

    /// What follows a run's end.
    pub(super) async fn conclude(
        &mut self,
        run: &RunState,
        part: Part<'_>,
        outcome: Result<Status>,
        output: &mut dyn Output,
    ) -> Report {
        let is_rollback = matches!(
            part.statements.last(),
            Some(Parsed {
                statement: Statement::Rollback,
                ..
            })
        );
        if is_rollback || outcome.is_err() {
            Savepoint::restore(run, &mut self.definitions);
        }
        if !self.definitions.standing.is_empty() && !part.pass.job.dry_run {
            self.evaluate_standing(run, matches!(outcome, Ok(Status::Committed)), part, output)
                .await;
        }
        let patience = if outcome.is_ok() {
            Duration::MAX
        } else {
            CALL_SETTLE_TIMEOUT
        };
        run.cancel
            .run_until_cancelled(tokio::time::timeout(patience, run.ai.settle()))
            .await;
        match outcome {
            Ok(status) => Report::of(run, status),
            Err(error) => Report::of(run, Status::Failed).failed(error.map_text(redact)),
        }
    }

    /// Executes the statements. `done` counts those that this attempt or an earlier one has
    /// finished.
    pub(super) async fn phase_one(
        &mut self,
        attempt: &mut Attempt<'_>,
        done: &mut usize,
        output: &mut dyn Output,
    ) -> Result<()> {
        let cancel = &attempt.part.pass.job.cancel;
        let run = Arc::clone(&attempt.run);
        let work = AssertUnwindSafe(self.execute_all(attempt, done, output)).catch_unwind();
        match cancel.run_until_cancelled(activity::told(&run, work)).await {
            None => Err(Error::cancelled()),
            Some(Ok(outcome)) => outcome,
            Some(Err(panic)) => Err(Error::from_panic(&*panic)),
        }
    }

    async fn execute_all(
        &mut self,
        attempt: &mut Attempt<'_>,
        done: &mut usize,
        output: &mut dyn Output,
    ) -> Result<()> {
        let (part, statements) = (attempt.part, attempt.part.statements);
        // Attaching costs nothing, and tells us at once every database that the run will write to.
        for (index, parsed) in statements.iter().enumerate() {
            if let Statement::Attach { name, address } = &parsed.statement {
                let attached = self
                    .database(name)
                    .and_then(|_| self.databases.attach(name, address, &self.events));
                attached.map_err(|error| part.blame(index, error))?;
            }
        }
        // Rows are stored even while the database is down.
        let first_write = statements
            .iter()
            .position(|parsed| parsed.statement.written_database().is_some());
        let stored = statements[..first_write.unwrap_or(0)]
            .iter()
            .rposition(stores)
            .map_or(0, |last| last + 1);
        for (index, parsed) in statements.iter().enumerate() {
            if index == stored {
                self.prepare_databases(attempt).await?;
                if attempt.imagined.is_none() && statements.iter().any(writes_files) {
                    let published = self.recover_exports(&self.databases.all()).await?;
                    if statements
                        .iter()
                        .any(|parsed| parsed.statement.may_remove_rows())
                    {
                        attempt.run.exports.protect(published);
                    }
                }
            }
            attempt.later = attempt.later.map(|_| &statements[index + 1..]);
            attempt.run.begin_statement();
            attempt.is_done_already = index < *done;
            let output = (index >= *done).then_some(&mut *output);
            // Boxed, or the type of a job's future would be deeper than the compiler follows, in a
            // host too.
            let statement: BoxFuture<'_, _> = Box::pin(self.execute(parsed, attempt, output));
            statement.await.map_err(|error| part.blame(index, error))?;
            *done = (*done).max(index + 1);
        }
        Ok(())
    }

    /// Recovers each database that the run writes to, and refuses a commit that they could not make
    /// together.
    async fn prepare_databases(&self, attempt: &Attempt<'_>) -> Result<()> {
        let mut written = Vec::new();
        for (index, parsed) in attempt.part.statements.iter().enumerate() {
            let Some(name) = parsed.statement.written_database() else {
                continue;
            };
            let prepare = async {
                let database = self.attached(name)?;
                if !written.iter().any(|other| Arc::ptr_eq(other, &database)) {
                    if !written.is_empty() {
                        database.check_can_prepare().await?;
                    }
                    if attempt.imagined.is_none()
                        && postgres::Transaction::find(&attempt.run, &database).is_none()
                    {
                        postgres::recover(
                            &database,
                            &self.databases.all(),
                            &mut Recovered::default(),
                        )
                        .await?;
                    }
                    written.push(database);
                }
                Ok(())
            };
            prepare
                .await
                .map_err(|error| attempt.part.blame(index, error))?;
        }
        // The first database leads, and never prepares: make sure that it is the first to join.
        if let ([lead, _, ..], None) = (&written[..], &attempt.imagined)
            && lead.facts().await?.max_prepared_transactions == 0
        {
            postgres::Transaction::of(&attempt.run, lead).await?;
        }
        Ok(())
    }
}
