//! `pramen sql`: running one job, once or under `--watch`.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::arguments::{Arguments, SqlArguments};
use super::console::Console;
use super::open_session;
use super::results::Results;
use crate::config::{decode, read_text};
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
    let text = cancel
        .run_until_cancelled(job_text(&sql))
        .await
        .unwrap_or_else(|| Err(Error::cancelled()))
        .inspect_err(&mut report_not_started)?;
    let mut session = open_session(arguments, console).inspect_err(report_not_started)?;
    results.sql.clone_from(&text);

    let mut job = Job::new(text)
        .with_dry_run(sql.dry_run)
        .with_cancellation(cancel.clone());
    if let Some(file) = &sql.file {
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

/// The job's text: from `--command`, from `--file`, or else from standard input.
async fn job_text(sql: &SqlArguments) -> Result<String> {
    let command = sql.command.clone();
    let file = sql.file.clone().filter(|path| path != Path::new("-"));
    off_thread(move || match (command, file) {
        (Some(text), _) => Ok(text),
        (_, Some(path)) => read_text(&path),
        (None, None) => {
            let mut bytes = Vec::new();
            std::io::stdin()
                .read_to_end(&mut bytes)
                .map_err(|error| Error::io("cannot read standard input", &error))?;
            decode(&bytes, "standard input")
        }
    })
    .await
}

async fn close(session: Session, cancel: &CancellationToken) {
    let mut closing = std::pin::pin!(session.close());
    if cancel.run_until_cancelled(&mut closing).await.is_none() {
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, closing).await;
    }
}
