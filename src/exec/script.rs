//! Cutting a job into runs, and carrying them out in order.

use tokio_util::sync::CancellationToken;

use super::attempt::{RunSpec, RunWork};
use super::dry_run::DryRun;
use super::executor::Executor;
use super::iteration::Iteration;
use super::job::Job;
use super::outlet::Outlets;
use super::output::{Discard, Output};
use super::report::Report;
use super::{drain, runs};
use crate::Cause;
use crate::catalog::Catalog;
use crate::plan::{Commits, StatementPlan};
use crate::sql::{Parsed, Statement};

/// Runs `job` once, and returns a report for each of its runs. Only the last can be a failure.
pub(crate) async fn run_job(
    catalog: &mut Catalog,
    outlets: &Outlets,
    job: &Job,
    output: &mut dyn Output,
) -> Vec<Report> {
    match job.parse(catalog, Commits::Explicitly).await {
        Ok(statements) => {
            run_iteration(
                catalog,
                &Iteration::new(job, &statements, outlets, None),
                output,
            )
            .await
        }
        Err(error) => {
            let report = Report::not_started(error);
            output.report(&report);
            vec![report]
        }
    }
}

/// Executes one statement that is planned already, as a run of its own.
pub(crate) async fn run_plan(
    catalog: &mut Catalog,
    plan: &StatementPlan,
    cancel: CancellationToken,
) -> Report {
    let job = Job::default().with_cancellation(cancel);
    let outlets = Outlets::default();
    let iteration = Iteration::new(&job, &[], &outlets, None);
    let spec = RunSpec {
        iteration: &iteration,
        work: RunWork::Planned(plan),
        first_index: None,
    };
    runs::run(catalog, spec, &Executor, &mut Discard).await
}

/// Goes through all the statements of `iteration`, up to the first run that fails.
pub(super) async fn run_iteration(
    catalog: &mut Catalog,
    iteration: &Iteration<'_>,
    output: &mut dyn Output,
) -> Vec<Report> {
    let dry_run = iteration.job.dry_run.then(DryRun::default);
    let mut reports = Vec::new();
    let mut next_index = 0;
    let mut is_spool_full = false;
    for statements in iteration.statements.chunk_by(are_in_one_run) {
        let spec = RunSpec::of(iteration, statements, next_index);
        next_index += statements.len();
        if is_spool_full && !statements.iter().any(is_drain) {
            continue;
        }
        match &dry_run {
            Some(dry_run) => {
                let report = runs::run(catalog, spec, dry_run, output).await;
                output.report(reports.push_mut(report));
            }
            None => reports.extend(execute(catalog, spec, output).await),
        }
        match reports.last().and_then(|report| report.error.as_ref()) {
            // A watch whose spool rejects rows must still drain it, or no later iteration would
            // find room.
            Some(error) if iteration.watch.is_some() && error.is_caused_by(Cause::SpoolFull) => {
                is_spool_full = true
            }
            Some(_) => break,
            None => {}
        }
    }
    reports
}

/// Executes `spec` for real. That is one run, unless it is a drain, which has one for each
/// delivery.
pub(super) async fn execute(
    catalog: &mut Catalog,
    spec: RunSpec<'_>,
    output: &mut dyn Output,
) -> Vec<Report> {
    if let RunWork::Statements([statement]) = spec.work
        && is_drain(statement)
    {
        return drain::drain(catalog, spec, statement, output).await;
    }
    let report = runs::run(catalog, spec, &Executor, output).await;
    output.report(&report);
    vec![report]
}

/// A run ends with `COMMIT` or `ROLLBACK`, and a drain stands alone.
fn are_in_one_run(one: &Parsed, next: &Parsed) -> bool {
    let ends_run = matches!(one.statement, Statement::Commit | Statement::Rollback);
    !ends_run && !is_drain(one) && !is_drain(next)
}

fn is_drain(parsed: &Parsed) -> bool {
    matches!(parsed.statement, Statement::Drain { .. })
}
