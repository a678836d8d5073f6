//! The command line: the only code that prints, or handles signals.

mod arguments;
mod caret;
mod console;
mod fit;
mod lexemes;
mod maintenance;
mod progress;
#[cfg(test)]
mod reference;
mod repl;
mod results;
mod secrets;
mod table;

use std::io::{IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::arguments::{Arguments, Command, Maintenance, SqlArguments};
use self::console::Console;
use self::results::Results;
use crate::config::{decode, read_text};
use crate::run::stream::off_thread;
use crate::{Class, Config, Error, Job, Output, Report, Result, Session};

const USAGE: u8 = 2;
/// Deep expressions are planned, copied and freed by recursion. Pages that are not used cost
/// nothing.
const STACK_BYTES: usize = 256 << 20;

/// Runs the `pramen` command.
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // The message repeats the wrong argument, which may be a database's address.
        Err(error) if error.use_stderr() => {
            let _ = write!(
                std::io::stderr(),
                "{}",
                crate::sql::secrets::redact(&error.to_string())
            );
            return USAGE.into();
        }
        Err(help) => help.exit(),
    };
    // A panic in a library is reported as the run's error; the details are for those who ask.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let console = Console {
        format: arguments.log_format,
        is_quiet: matches!(&arguments.command, Some(Command::Sql(sql)) if sql.quiet),
        is_prompt: arguments.command.is_none() && std::io::stdin().is_terminal(),
    };
    let run = move || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(STACK_BYTES / 8)
            .build()?;
        let code = runtime.block_on(dispatch(arguments, console));
        // A thread that is blocked on a full pipe or a slow disk must not hold up the exit.
        runtime.shutdown_background();
        code
    };
    let finished = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(run)
        .and_then(|thread| {
            thread
                .join()
                .unwrap_or_else(|_| Err(std::io::Error::other("internal error")))
        });
    finished
        .unwrap_or_else(|error| {
            console.error(&Error::io("cannot run", &error));
            4
        })
        .into()
}

/// Cancels on the first Ctrl-C or SIGTERM, and exits at once on the second. Keeps the first one's
/// exit code.
fn watch_signals(cancel: CancellationToken) -> std::io::Result<Arc<OnceLock<u8>>> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let first = Arc::new(OnceLock::new());
    let seen = Arc::clone(&first);
    tokio::spawn(async move {
        loop {
            let code = tokio::select! {
                _ = interrupt.recv() => 130,
                _ = terminate.recv() => 143,
            };
            if seen.set(code).is_err() {
                std::process::exit(code.into());
            }
            cancel.cancel();
        }
    });
    Ok(first)
}

async fn dispatch(mut arguments: Arguments, console: Console) -> std::io::Result<u8> {
    let cancel = CancellationToken::new();
    let signal = if console.is_prompt {
        Arc::default()
    } else {
        watch_signals(cancel.clone())?
    };
    let outcome = match arguments
        .command
        .take()
        .unwrap_or_else(|| Command::Sql(SqlArguments::default()))
    {
        _ if console.is_prompt => session(&arguments, console)
            .and_then(|session| tokio::task::block_in_place(|| repl::run(session, console)))
            .inspect_err(|error| console.error(error)),
        #[cfg(feature = "cluster")]
        Command::Worker {
            listen,
            tls_cert,
            tls_key,
        } => {
            let serve = async {
                session(&arguments, console)?
                    .serve(listen, tls_cert.zip(tls_key))
                    .await
            };
            let ended = cancel.run_until_cancelled(serve).await;
            ended.map_or_else(
                || Err(Error::cancelled()),
                |ended| ended.inspect_err(|error| console.error(error)),
            )
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "pramen", &mut script);
            results::print(String::from_utf8_lossy(&script).into_owned())
                .await
                .map(drop)
        }
        Command::Sql(sql) => run_sql(&arguments, sql, console, &cancel).await,
        Command::Maintenance(command) => maintain(&arguments, command, console, &cancel)
            .await
            .inspect_err(|error| console.error(error)),
    };
    Ok(match outcome.map_err(|error| error.class()) {
        Ok(()) => 0,
        Err(Class::Internal) => 1,
        Err(Class::InvalidData) => 3,
        Err(Class::ExternalSystem) => 4,
        Err(Class::Budget) => 5,
        Err(Class::Cancelled) => signal.get().copied().unwrap_or(130),
    })
}

fn session(arguments: &Arguments, console: Console) -> Result<Session> {
    let usual = Some(Path::new("pramen.yaml")).filter(|path| path.exists());
    let config = arguments
        .config
        .as_deref()
        .or(usual)
        .map(Config::load)
        .transpose()?
        .unwrap_or_default();
    Session::try_new(
        config.with_state_dir(&arguments.state_dir),
        console.events(),
    )
}

async fn job_text(sql: &SqlArguments) -> Result<String> {
    let (command, file) = (
        sql.command.clone(),
        sql.file.clone().filter(|path| path != Path::new("-")),
    );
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

/// Every error has been shown by the time that it is returned.
async fn run_sql(
    arguments: &Arguments,
    sql: SqlArguments,
    console: Console,
    cancel: &CancellationToken,
) -> Result<()> {
    let mut results = Results::try_new(sql.format, sql.report.as_deref(), console)
        .inspect_err(|error| console.error(error))?;
    let text = cancel
        .run_until_cancelled(job_text(&sql))
        .await
        .unwrap_or_else(|| Err(Error::cancelled()));
    let (text, mut session) = text
        .and_then(|text| Ok((text, session(arguments, console)?)))
        .inspect_err(|error| results.report(&Report::not_started(error.clone())))?;
    results.sql.clone_from(&text);
    let job = sql.file.iter().fold(Job::new(text), |job, file| {
        job.with_name(file.to_string_lossy())
    });
    let job = sql
        .parameters
        .into_iter()
        .fold(job, |job, (name, value)| job.with_parameter(name, value));
    let job = job
        .with_dry_run(sql.dry_run)
        .with_cancellation(cancel.clone());
    let error = match sql.watch {
        Some(interval) => Some(session.watch(&job, interval, &mut results.watching()).await),
        None => session
            .run(&job, &mut results)
            .await
            .pop()
            .and_then(|report| report.error),
    };
    let mut close = std::pin::pin!(session.close());
    if cancel.run_until_cancelled(&mut close).await.is_none() {
        // A private server finishes stopping by itself.
        let _ = tokio::time::timeout(std::time::Duration::from_millis(450), close).await;
    }
    error.map_or(Ok(()), Err)
}

async fn maintain(
    arguments: &Arguments,
    command: Maintenance,
    console: Console,
    cancel: &CancellationToken,
) -> Result<()> {
    let session = session(arguments, console)?;
    let done = cancel
        .run_until_cancelled(maintenance::run(command, &session, console))
        .await;
    session.close().await;
    done.unwrap_or_else(|| Err(Error::cancelled()))
        .map_err(|error| error.map_text(crate::sql::secrets::redact))
}
