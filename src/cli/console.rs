//! Standard error: progress, notices, errors and each run's summary.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use console::{Term, style};
use pramen_core::error::Remark;
use serde_json::{Value, json};

use super::arguments::{Arguments, Command, LogFormat};
use super::escape::escape_controls;
use super::{caret, progress, summary};
use crate::{Error, Event, Events, Report};

/// The width that a line of SQL is cut to where standard error is no terminal.
const DEFAULT_WIDTH: usize = 120;

/// What is written to standard error, and in which form.
#[derive(Clone, Copy, Default)]
pub(super) struct Console {
    format: LogFormat,
    /// Progress and summaries are left out.
    is_quiet: bool,
    /// A person is typing the statements, and needs less telling about what has just happened.
    pub(super) is_prompt: bool,
}

impl Console {
    pub(super) fn new(arguments: &Arguments) -> Self {
        Self {
            format: arguments.log_format,
            is_quiet: matches!(&arguments.command, Some(Command::Sql(sql)) if sql.quiet),
            is_prompt: arguments.command.is_none() && std::io::stdin().is_terminal(),
        }
    }

    /// A listener that shows a session's events.
    pub(super) fn events(self) -> Events {
        let is_live = self.format == LogFormat::Pretty
            && std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Events::new(move |event| match &event {
            Event::Progress { .. } | Event::Activity(_) if self.is_quiet => {}
            Event::Activity(activity) if is_live => progress::draw(activity),
            Event::Activity(activity) if !progress::is_plain_line_due(activity) => {}
            _ => self.say(&event, || json!(event)),
        })
    }

    /// Shows an error that points into no SQL.
    pub(super) fn error(self, error: &Error) {
        self.error_in(error, "");
    }

    /// Shows how a run ended, and its error if it has one. `sql` is the job's text.
    pub(super) fn summary(self, report: &Report, sql: &str) {
        progress::clear();
        let is_wanted =
            self.format == LogFormat::Json || summary::is_worth_showing(report, self.is_prompt);
        if is_wanted && !self.is_quiet {
            self.say(
                summary::line(report),
                || json!({"event": "report", "report": report}),
            );
        }
        if let Some(error) = &report.error {
            self.error_in(error, sql);
        }
    }

    /// Shows an error, with the line of `sql` that it points to.
    fn error_in(self, error: &Error, sql: &str) {
        let pretty = || {
            let snippet = match error.position() {
                Some(position) if !sql.is_empty() => caret::snippet(sql, position, width()),
                _ => None,
            };
            decorate(error, snippet, self.is_prompt)
        };
        self.write(pretty, || json!({"event": "error", "error": error}));
    }

    /// Writes a message that has no styles of its own.
    fn say(self, pretty: impl Display, json: impl FnOnce() -> Value) {
        self.write(|| escape_controls(&pretty.to_string()), json);
    }

    /// Writes one message in the chosen format. `pretty` must have its control characters escaped.
    fn write(self, pretty: impl FnOnce() -> String, json: impl FnOnce() -> Value) {
        let line = match self.format {
            LogFormat::Pretty => pretty(),
            LogFormat::Json => json().to_string(),
        };
        // With standard error gone there is nobody left to tell.
        let _ = progress::suspend(|| std::io::stderr().write_all((line + "\n").as_bytes()));
    }
}

fn width() -> usize {
    Term::stderr()
        .size_checked()
        .map_or(DEFAULT_WIDTH, |(_, columns)| columns.into())
}

/// The text of `error`, with its class in colour and `snippet` beneath its location. At the prompt,
/// where an entry is mostly one statement, the line that names the first statement is left out.
///
/// This goes by the layout of the error's `Display`, and decides nothing but how it looks.
fn decorate(error: &Error, mut snippet: Option<String>, is_prompt: bool) -> String {
    let class = style(format!("error[{}]", error.class()))
        .for_stderr()
        .red()
        .bold();
    let mut lines = vec![format!("{class}: {}", escape_controls(error.message()))];
    for (remark, text) in error.remarks() {
        if is_prompt && remark == Remark::Stage && text == crate::sql::stage_of(0) {
            continue;
        }
        lines.push(format!("  {remark} {}", escape_controls(&text)));
        if remark == Remark::Location {
            lines.extend(snippet.take());
        }
    }
    lines.join("\n")
}
