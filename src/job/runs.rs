//! A job as a series of runs: phase one, phase two, starting over after a lost race, and the report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use pramen_udfs::AiRun;

use super::{Job, Output, Report, Session, Status};
use crate::postgres::{self, Recovered, redact};
use crate::run::{Counts, Run};
use crate::sql::{Parsed, Statement};
use crate::{Class, Error, Fault, Result};

const MOST_ATTEMPTS: u32 = 8;
/// How long a run that has failed waits for answers that are on their way, so as not to buy them again.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// What the statements of one attempt at a run share, beyond the [`Run`] that operators see.
pub(super) struct Attempt<'a> {
    pub(super) run: Arc<Run>,
    /// The run's statements after the current one.
    pub(super) later: &'a [Parsed],
    pub(super) is_repeat: bool,
    pub(super) has_written: bool,
    pub(super) has_skipped: bool,
    pub(super) bad_rows: u64,
    /// Only in a dry run.
    pub(super) imagined: Option<&'a mut Imagined>,
}

/// The DDL that a dry run has not run, with the database of each.
pub(super) type Imagined = Vec<(String, Option<String>)>;

impl Session {
    pub(super) async fn run_statements(
        &mut self,
        job: &Job,
        statements: &[Parsed],
        output: &mut dyn Output,
    ) -> Vec<Report> {
        let (mut reports, mut before) = (Vec::new(), 0);
        let mut imagined = job.dry_run.then(Imagined::new);
        for run in
            statements.split_inclusive(|parsed| matches!(parsed.statement, Statement::Commit | Statement::Rollback))
        {
            let report = self.run_once(job, run, before, imagined.as_mut(), output).await;
            output.report(&report);
            before += run.len();
            if reports.push_mut(report).error.is_some() {
                break;
            }
        }
        reports
    }

    /// `before` statements of the job precede these.
    async fn run_once(
        &mut self,
        job: &Job,
        statements: &[Parsed],
        before: usize,
        mut imagined: Option<&mut Imagined>,
        output: &mut dyn Output,
    ) -> Report {
        let (started_at, started, ai) = (chrono::Utc::now(), Instant::now(), Arc::new(AiRun::default()));
        let start = (self.definitions.clone(), self.state.config().clone());
        let (mut attempts, mut shown) = (0, 0);
        let (run, outcome) = loop {
            let run = Run::new(self.events.clone(), job.cancel.clone(), Arc::clone(&ai));
            let mut attempt = Attempt {
                run: Arc::clone(&run),
                later: statements,
                is_repeat: attempts > 0,
                has_written: false,
                has_skipped: false,
                bad_rows: 0,
                imagined: imagined.as_deref_mut(),
            };
            let phase_one =
                AssertUnwindSafe(self.phase_one(job, &mut attempt, before, &mut shown, output)).catch_unwind();
            let outcome = match job.cancel.run_until_cancelled(phase_one).await {
                None => Err(Error::cancelled()),
                Some(Err(panic)) => Err(Error::invalid(format!(
                    "internal error: {}",
                    panic
                        .downcast_ref::<String>()
                        .map(String::as_str)
                        .or(panic.downcast_ref().copied())
                        .unwrap_or("a panic")
                ))),
                Some(Ok(Err(error))) => Err(error),
                Some(Ok(Ok(()))) if job.dry_run => Ok(Status::DryRun),
                Some(Ok(Ok(())))
                    if matches!(statements.last(), Some(Parsed { statement: Statement::Rollback, .. })) =>
                {
                    Ok(Status::Cancelled)
                }
                Some(Ok(Ok(()))) => {
                    let status = if attempt.has_skipped && !attempt.has_written {
                        Status::NothingToDo
                    } else {
                        Status::Committed
                    };
                    run.commit().await.map(|()| status).map_err(|error| error.in_stage("commit"))
                }
            };
            // After a commit there is nothing left to abort.
            run.abort().await;
            attempts += 1;
            match outcome {
                Err(error) if error.fault() == Some(Fault::Contention) && attempts < MOST_ATTEMPTS => {
                    self.events.notice(format!("{}; starting the run over", error.message()));
                    (self.definitions, *self.state.config_mut()) = start.clone();
                    job.cancel
                        .run_until_cancelled(tokio::time::sleep(Duration::from_millis(fastrand::u64(..25 << attempts))))
                        .await;
                }
                outcome => break (run, outcome),
            }
        };
        let patience = if outcome.is_ok() { Duration::MAX } else { PATIENCE_AFTER_FAILURE };
        job.cancel.run_until_cancelled(tokio::time::timeout(patience, ai.settle())).await;

        let mut counts = *run.counts.lock();
        if !matches!(outcome, Ok(Status::Committed)) {
            counts = Counts { rows_written: 0, rows_unchanged: 0, rows_rejected: 0, ..counts };
        }
        let status = match &outcome {
            Ok(status) => *status,
            Err(error) if error.class() == Class::Cancelled => Status::Cancelled,
            Err(_) => Status::Failed,
        };
        let error = outcome.err().map(|error| error.map_text(redact));
        Report {
            status,
            run_id: run.id,
            started_at,
            seconds: started.elapsed().as_secs_f64(),
            counts,
            ai: ai.usage(),
            error,
        }
    }

    /// `shown` counts the statements whose rows an earlier attempt has output already.
    async fn phase_one(
        &mut self,
        job: &Job,
        attempt: &mut Attempt<'_>,
        before: usize,
        shown: &mut usize,
        output: &mut dyn Output,
    ) -> Result<()> {
        let statements = attempt.later;
        let in_statement =
            |index: usize| move |error: Error| error.in_stage(format!("statement {}", before + index + 1));
        // Attaching costs nothing, and tells us at once every database that the run will write to.
        for (index, parsed) in statements.iter().enumerate() {
            if let Statement::Attach { name, address } = &parsed.statement {
                self.database(name)
                    .and_then(|_| self.databases.attach(name, address, &self.events))
                    .map_err(in_statement(index))?;
            }
        }
        let mut written = Vec::new();
        for (index, name) in statements
            .iter()
            .enumerate()
            .filter_map(|(index, parsed)| Some((index, parsed.statement.written_database()?)))
        {
            let prepare = async {
                let database = self.attached(name)?;
                if !written.iter().any(|other| Arc::ptr_eq(other, &database)) {
                    if !written.is_empty() {
                        database.check_can_prepare().await?;
                    }
                    if attempt.imagined.is_none() {
                        postgres::recover(&database, &self.databases.all(), &mut Recovered::default()).await?;
                    }
                    written.push(database);
                }
                Ok(())
            };
            prepare.await.map_err(in_statement(index))?;
        }
        // The first database leads, and never prepares: make sure that it is the first to join.
        if let ([lead, _, ..], None) = (&written[..], &attempt.imagined)
            && lead.facts().await?.max_prepared_transactions == 0
        {
            postgres::Transaction::of(&attempt.run, lead).await?;
        }
        for (index, parsed) in statements.iter().enumerate() {
            attempt.later = &statements[index + 1..];
            let output = (index >= *shown).then_some(&mut *output);
            self.execute(parsed, attempt, output).await.map_err(in_statement(index))?;
            *shown = (*shown).max(index + 1);
        }
        postgres::undo::seal(&attempt.run, job.name.as_deref(), self.config.keep_runs())
            .await
            .map_err(|error| error.in_stage("commit"))
    }
}
