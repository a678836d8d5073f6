//! `pramen sql`: running one job, once or under `--watch`.

use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::arguments::{Arguments, SqlArguments};
use super::console::Console;
use super::job_files::JobFiles;
use super::open_session;
use super::results::Results;
use crate::run::stream::off_thread;
use crate::{Error, Job, Output, Report, Result, Session};

/// How long a session may take to close after a signal. A private server finishes stopping by
/// itself.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(450);

/// Runs the job that `sql` names. An error has been shown by the time that it is returned.
pub(super) async fn run(
    arguments: &Arguments,
    sql: SqlArguments,
    console: Console,
    cancel: &CancellationToken,
) -> Result<()> {
    let mut results = Results::try_new(sql.format, sql.report.as_deref(), console)
        .inspect_err(|error| console.error(error))?;

    let mut report_not_started =
        |error: &Error| results.report(&Report::not_started(error.clone()));
    let files = cancel
        .run_until_cancelled(job_files(&sql))
        .await
        .unwrap_or_else(|| Err(Error::cancelled()))
        .inspect_err(&mut report_not_started)?;
    let mut session = open_session(arguments, console).inspect_err(report_not_started)?;
    let text = sql.command.unwrap_or_else(|| files.text());
    results.sql.clone_from(&text);
    results.files = files;

    let mut job = Job::new(text)
        .with_dry_run(sql.dry_run)
        .with_cancellation(cancel.clone());
    // The earlier files hold what several jobs share.
    if let Some(file) = sql.files.last() {
        job = job.with_name(file.to_string_lossy());
    }
    for (name, value) in sql.parameters {
        job = job.with_parameter(name, value);
    }
    let error = match sql.watch {
        Some(interval) => Some(session.watch(&job, interval, &mut results.watching()).await),
        None => session
            .run(&job, &mut results)
            .await
            .pop()
            .and_then(|report| report.error),
    };
    close(session, cancel).await;
    error.map_or(Ok(()), Err)
}

/// The job's files: those of `--file`, or else standard input. With `--command` there are none.
async fn job_files(sql: &SqlArguments) -> Result<JobFiles> {
    let paths = match (&sql.command, &sql.files[..]) {
        (Some(_), _) => Vec::new(),
        (None, []) => vec![PathBuf::from("-")],
        (None, paths) => paths.to_vec(),
    };
    off_thread(move || JobFiles::read(&paths)).await
}

async fn close(session: Session, cancel: &CancellationToken) {
    let mut closing = std::pin::pin!(session.close());
    if cancel.run_until_cancelled(&mut closing).await.is_none() {
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, closing).await;
    }
}
