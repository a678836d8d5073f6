//! The prompt: it reads an entry at a time, and runs it as SQL or as a backslash command.
//!
//! It runs on a thread that may block, and waits there for each statement.

mod commands;
mod complete;
mod consent;
mod editor;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

#[cfg(test)]
pub(super) use self::commands::COMMANDS;
use self::editor::Editor;
use super::arguments::Format;
use super::console::Console;
use super::exit_code;
use super::fit::Fit;
use super::results::Results;
use crate::exec::Block;
use crate::session::Prompt;
use crate::{Error, Job, Result, Session};

/// How many rows of a table are shown, until `\rows` says otherwise.
const DEFAULT_MAX_ROWS: usize = 40;

/// The state of the prompt between entries.
struct Repl {
    /// The session and its open run. Completion uses it too, while no statement runs.
    prompt: Rc<RefCell<Prompt>>,
    console: Console,
    results: Results,
    /// How tables are shown, as `\rows` and `\x` have set it.
    fit: Fit,
    /// The values that `\set` has given.
    parameters: BTreeMap<String, String>,
    /// `\timing` is on.
    is_timed: bool,
}

/// Runs the prompt until the user leaves. It blocks, and must be called within a runtime.
pub(super) fn run(session: Session, console: Console) -> Result<()> {
    exit_on_termination().map_err(|error| Error::io("cannot use the terminal", &error))?;
    let prompt = Rc::new(RefCell::new(Prompt {
        session,
        block: Block::None,
    }));
    let mut editor = Editor::try_new(Rc::clone(&prompt))?;
    let mut repl = Repl {
        prompt,
        console,
        results: Results::try_new(Format::Table, None, console)?,
        fit: Fit {
            max_rows: DEFAULT_MAX_ROWS,
            is_expanded: false,
        },
        parameters: BTreeMap::new(),
        is_timed: false,
    };
    console.events().progress(format!(
        "pramen {}. End statements with ; and type \\? for help.",
        env!("CARGO_PKG_VERSION")
    ));
    let ended = repl.read_entries(&mut editor);
    // The editor holds the only other reference to the prompt.
    drop(editor);
    if let Some(prompt) = Rc::into_inner(repl.prompt) {
        Handle::current().block_on(prompt.into_inner().close());
    }
    ended
}

/// `entry` without the space around it, or any semicolons at its end.
fn bare(entry: &str) -> &str {
    entry.trim().trim_end_matches(';')
}

/// Whether `entry` is a command to the prompt, and not SQL.
fn is_command(entry: &str) -> bool {
    bare(entry).starts_with('\\') || bare(entry) == "help" || is_quit(entry)
}

fn is_quit(entry: &str) -> bool {
    ["\\q", "exit", "quit"].contains(&bare(entry))
}

/// Makes SIGTERM restore the terminal's modes and exit. Servers roll back whatever was open.
fn exit_on_termination() -> std::io::Result<()> {
    let modes = tcgetattr(std::io::stdin())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        let _ = tcsetattr(std::io::stdin(), SetArg::TCSANOW, &modes);
        std::process::exit(exit_code::TERMINATED.into());
    });
    Ok(())
}

/// Cancels `cancel` on the next Ctrl-C, unless the task that it returns is aborted first.
fn cancel_on_interrupt(cancel: CancellationToken) -> JoinHandle<()> {
    let interrupts = signal(SignalKind::interrupt());
    tokio::spawn(async move {
        if let Ok(mut interrupts) = interrupts {
            interrupts.recv().await;
            cancel.cancel();
        }
    })
}

impl Repl {
    /// Runs each entry, until the user leaves or the terminal fails.
    fn read_entries(&mut self, editor: &mut Editor) -> Result<()> {
        while let Some(entry) = editor.read(self.prompt_text())? {
            if is_quit(&entry) {
                break;
            } else if !is_command(&entry) {
                self.enter(entry, None);
            } else if let Err(error) = self.command(&entry) {
                self.console.error(&error);
            }
        }
        Ok(())
    }

    /// The text before the cursor. It shows whether a run is open, or has failed.
    fn prompt_text(&self) -> &'static str {
        match self.prompt.borrow().block {
            Block::None => "pramen> ",
            Block::Open(..) => "pramen*> ",
            Block::Failed => "pramen!> ",
        }
    }

    /// Runs `sql`, which was typed or else read from `file`. Outside `BEGIN`, a file runs as a job,
    /// as it would under `pramen sql`.
    fn enter(&mut self, sql: String, file: Option<&str>) {
        let started = Instant::now();
        let cancel = CancellationToken::new();
        let job = self.job(&sql, file).with_cancellation(cancel.clone());
        self.results.sql = sql;
        self.results.fit = Some(self.fit);

        let listener = cancel_on_interrupt(cancel);
        let mut prompt = self.prompt.borrow_mut();
        if file.is_some() && matches!(prompt.block, Block::None) {
            Handle::current().block_on(prompt.session.run(&job, &mut self.results));
        } else {
            Handle::current().block_on(prompt.enter(&job, &mut self.results));
        }
        listener.abort();

        if self.is_timed {
            let milliseconds = started.elapsed().as_secs_f64() * 1e3;
            self.console
                .events()
                .progress(format!("time: {milliseconds:.1} ms"));
        }
    }

    /// The job for `sql`, with the prompt's parameters. It asks before it buys many answers.
    fn job(&self, sql: &str, file: Option<&str>) -> Job {
        let mut job = Job::new(sql);
        if let Some(file) = file {
            job = job.with_name(file);
            job.may_redefine = true;
        }
        for (name, value) in &self.parameters {
            job = job.with_parameter(name, value);
        }
        job.consent = Some(Arc::new(consent::for_statement));
        job
    }
}
