//! The command line: the only code that prints, or handles signals.
//!
//! `main` reads the `arguments`, and runs one command on the `runtime`: a `job`, the
//! `repl`, or one of those for `maintenance`. Query results go to standard output, through
//! `results`. Everything else goes to standard error, through the `console`.

mod arguments;
mod caret;
mod console;
mod escape;
mod exit_code;
mod fit;
mod job;
mod job_files;
mod lexemes;
mod maintenance;
mod progress;
#[cfg(test)]
mod reference;
mod repl;
mod results;
mod runtime;
mod secrets;
mod signals;
mod summary;
mod table;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio_util::sync::CancellationToken;

use self::arguments::{Arguments, Command, Maintenance, SqlArguments};
use self::console::Console;
use self::signals::FirstSignal;
use crate::sql::secrets::redact;
use crate::{Class, Config, Error, Result, Session};

/// Runs the `pramen` command.
pub fn main() -> ExitCode {
    runtime::silence_panics();
    // Until the arguments are read, an error is shown in the default format.
    let mut console = Console::default();
    let outcome = runtime::catch_panic(|| {
        let Some(arguments) = parse_arguments() else {
            return Ok(exit_code::USAGE);
        };
        console = Console::new(&arguments);
        runtime::block_on(move || dispatch(arguments, console))
    });
    let code = outcome.unwrap_or_else(|error| {
        console.error(&error);
        exit_code::of(error.class())
    });
    code.into()
}

/// The arguments, or `None` once a mistake in them has been shown. `--help` and `--version` exit.
fn parse_arguments() -> Option<Arguments> {
    match Arguments::try_parse() {
        Ok(arguments) => Some(arguments),
        Err(error) if error.use_stderr() => {
            // The message repeats the wrong argument, which may be a database's address.
            let _ = write!(std::io::stderr(), "{}", redact(&error.to_string()));
            None
        }
        Err(help) => help.exit(),
    }
}

/// Runs the command that `arguments` name, and returns its exit code. A command shows its own
/// errors, so this fails only if the command could not be started.
async fn dispatch(mut arguments: Arguments, console: Console) -> Result<u8> {
    let cancel = CancellationToken::new();
    // The prompt handles signals itself: there, Ctrl-C cancels only a statement.
    let first_signal = if console.is_prompt {
        FirstSignal::default()
    } else {
        signals::watch(cancel.clone()).map_err(|error| runtime::cannot_run(&error))?
    };
    let show = |error: &Error| console.error(error);
    let outcome = match arguments.command.take() {
        None if console.is_prompt => prompt(&arguments, console).inspect_err(show),
        None => job::run(&arguments, SqlArguments::default(), console, &cancel).await,
        Some(Command::Sql(sql)) => job::run(&arguments, sql, console, &cancel).await,
        Some(Command::Maintenance(command)) => maintain(&arguments, command, console, &cancel)
            .await
            .inspect_err(show),
        #[cfg(feature = "cluster")]
        Some(Command::Worker {
            listen,
            tls_cert,
            tls_key,
        }) => {
            let serve = async {
                open_session(&arguments, console)?
                    .serve(listen, tls_cert.zip(tls_key))
                    .await
            };
            match cancel.run_until_cancelled(serve).await {
                Some(ended) => ended.inspect_err(show),
                None => Err(Error::cancelled()),
            }
        }
        Some(Command::Completions { shell }) => print_completions(shell).await.inspect_err(show),
    };
    Ok(match outcome.map_err(|error| error.class()) {
        Ok(()) => exit_code::SUCCESS,
        Err(Class::Cancelled) if let Some(code) = first_signal.exit_code() => code,
        Err(class) => exit_code::of(class),
    })
}

/// A session with the configuration that `--config` names, or else with `./pramen.yaml` if there is
/// one.
fn open_session(arguments: &Arguments, console: Console) -> Result<Session> {
    let default_path = Path::new("pramen.yaml");
    let config = match &arguments.config {
        Some(path) => Config::load(path)?,
        None if default_path.exists() => Config::load(default_path)?,
        None => Config::default(),
    };
    Session::try_new(
        config.with_state_dir(&arguments.state_dir),
        console.events(),
    )
}

fn prompt(arguments: &Arguments, console: Console) -> Result<()> {
    let session = open_session(arguments, console)?;
    tokio::task::block_in_place(|| repl::run(session, console))
}

async fn maintain(
    arguments: &Arguments,
    command: Maintenance,
    console: Console,
    cancel: &CancellationToken,
) -> Result<()> {
    let session = open_session(arguments, console)?;
    let done = cancel
        .run_until_cancelled(maintenance::run(command, &session, console))
        .await;
    session.close().await;
    done.unwrap_or_else(|| Err(Error::cancelled()))
        .map_err(|error| error.map_text(redact))
}

async fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "pramen", &mut script);
    results::print(String::from_utf8_lossy(&script).into_owned()).await?;
    Ok(())
}
