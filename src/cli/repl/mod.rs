//! The prompt.

mod commands;
mod complete;
mod consent;
mod editor;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[cfg(test)]
pub(super) use self::commands::COMMANDS;
use self::editor::Editor;
use super::arguments::Format;
use super::console::Console;
use super::fit::Fit;
use super::results::Results;
use crate::exec::Block;
use crate::session::Prompt;
use crate::{Error, Job, Result, Session};

struct Repl {
    /// Completion uses it too, while no statement runs.
    prompt: Rc<RefCell<Prompt>>,
    console: Console,
    results: Results,
    fit: Fit,
    parameters: BTreeMap<String, String>,
    is_timed: bool,
}

/// It blocks, within a runtime.
pub(super) fn run(session: Session, console: Console) -> Result<()> {
    leave_on_termination().map_err(|error| Error::io("cannot use the terminal", &error))?;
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
            most_rows: 40,
            is_expanded: false,
        },
        parameters: BTreeMap::new(),
        is_timed: false,
    };
    console.events().progress(format!(
        "pramen {}. End statements with ; and type \\? for help.",
        env!("CARGO_PKG_VERSION")
    ));
    let ended = loop {
        let mark = match repl.prompt.borrow().block {
            Block::None => "",
            Block::Open(..) => "*",
            Block::Failed => "!",
        };
        match editor.read(&format!("pramen{mark}> ")) {
            Ok(Some(entry))
                if ["\\q", "exit", "quit"].contains(&entry.trim().trim_end_matches(';')) =>
            {
                break Ok(());
            }
            Ok(Some(entry)) if is_command(&entry) => repl
                .command(&entry)
                .unwrap_or_else(|error| console.error(&error)),
            Ok(Some(entry)) => repl.enter(entry, None),
            other => break other.map(drop),
        }
    };
    drop(editor);
    Rc::into_inner(repl.prompt)
        .into_iter()
        .for_each(|prompt| Handle::current().block_on(prompt.into_inner().close()));
    ended
}

fn is_command(entry: &str) -> bool {
    entry.trim_start().starts_with('\\')
        || ["help", "exit", "quit"].contains(&entry.trim().trim_end_matches(';'))
}

/// The terminal is left as it was found. Servers roll back whatever was open.
fn leave_on_termination() -> std::io::Result<()> {
    let (modes, mut terminate) = (
        parking_lot::Mutex::new(tcgetattr(std::io::stdin())?),
        signal(SignalKind::terminate())?,
    );
    tokio::spawn(async move {
        terminate.recv().await;
        let _ = tcsetattr(std::io::stdin(), SetArg::TCSANOW, &modes.lock());
        std::process::exit(143);
    });
    Ok(())
}

impl Repl {
    /// Runs typed statements; or the job of a file, which is one run as it would be under `pramen
    /// sql`.
    fn enter(&mut self, sql: String, file: Option<&str>) {
        let (cancel, started) = (CancellationToken::new(), Instant::now());
        let job = file
            .into_iter()
            .fold(Job::new(&sql), Job::with_name)
            .with_cancellation(cancel.clone());
        let mut job = self
            .parameters
            .iter()
            .fold(job, |job, (name, value)| job.with_parameter(name, value));
        job.may_redefine = file.is_some();
        job.consent = Some(std::sync::Arc::new(consent::for_statement));
        (self.results.sql, self.results.fit) = (sql, Some(self.fit));
        let interrupts = signal(SignalKind::interrupt());
        let listener = tokio::spawn(async move {
            if let Ok(mut interrupts) = interrupts {
                interrupts.recv().await;
                cancel.cancel();
            }
        });
        let mut prompt = self.prompt.borrow_mut();
        match (file, &prompt.block) {
            (Some(_), Block::None) => {
                drop(Handle::current().block_on(prompt.session.run(&job, &mut self.results)))
            }
            _ => Handle::current().block_on(prompt.enter(&job, &mut self.results)),
        }
        listener.abort();
        if self.is_timed {
            self.console.events().progress(format!(
                "time: {:.1} ms",
                started.elapsed().as_secs_f64() * 1e3
            ));
        }
    }
}
