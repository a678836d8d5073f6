//! Standard error: progress, notices, errors and each run's summary.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use console::{Term, style};
use serde_json::{Value, json};

use super::arguments::LogFormat;
use super::{caret, progress};
use crate::run::counted;
use crate::{Counts, Error, Event, Events, Report, Status};

#[derive(Clone, Copy)]
pub(super) struct Console {
    pub(super) format: LogFormat,
    pub(super) is_quiet: bool,
    /// What a person has just typed and seen needs less telling.
    pub(super) is_prompt: bool,
}

/// `text` with control characters escaped, so that no value can drive the terminal. Line breaks
/// stay.
pub(super) fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_debug())
        } else {
            safe.push(character)
        }
    }
    safe
}

impl Console {
    /// `pretty` must be harmless already.
    fn write(self, pretty: impl FnOnce() -> String, json: impl FnOnce() -> Value) {
        let line = if self.format == LogFormat::Json {
            json().to_string()
        } else {
            pretty()
        };
        // With standard error gone there is nobody left to tell.
        let _ = progress::aside(|| std::io::stderr().write_all((line + "\n").as_bytes()));
    }

    pub(super) fn say(self, pretty: impl Display, json: impl FnOnce() -> Value) {
        self.write(|| harmless(&pretty.to_string()), json);
    }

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

    pub(super) fn error(self, error: &Error) {
        self.error_in(error, "");
    }

    /// With the line of `sql` that it points to.
    fn error_in(self, error: &Error, sql: &str) {
        let pretty = || {
            let width = Term::stderr()
                .size_checked()
                .map_or(120, |(_, columns)| columns.into());
            let mut snippet = error
                .position()
                .filter(|_| !sql.is_empty())
                .and_then(|at| caret::snippet(sql, at, width));
            let (text, mut lines) = (harmless(&error.to_string()), Vec::new());
            for line in text
                .lines()
                .filter(|line| !(self.is_prompt && *line == "  in: statement 1"))
            {
                lines.push(match line.split_once(':').filter(|_| lines.is_empty()) {
                    Some((class, rest)) => {
                        format!("{}:{rest}", style(class).for_stderr().red().bold())
                    }
                    None => line.to_owned(),
                });
                lines.extend(snippet.take_if(|_| line.starts_with("  --> ")));
            }
            lines.join("\n")
        };
        self.write(pretty, || json!({"event": "error", "error": error}));
    }

    /// `sql` is the job's text.
    pub(super) fn summary(self, report: &Report, sql: &str) {
        progress::aside(|| ());
        let Report {
            status, counts, ai, ..
        } = report;
        let mut parts = Vec::new();
        if (
            counts.rows_written,
            counts.rows_unchanged,
            counts.rows_rejected,
        ) != (0, 0, 0)
        {
            parts.push(counts.rows_since(&Counts::default()));
        }
        parts.extend(
            [
                (counts.files_read, "read"),
                (counts.files_skipped, "skipped"),
            ]
            .into_iter()
            .filter(|(files, _)| *files > 0)
            .map(|(files, what)| format!("{} {what}", counted(files, "file"))),
        );
        let others = [
            (counts.rows_delivered, "left the spool"),
            (counts.rows_parked, "parked"),
            (counts.rows_shed, "shed"),
            (counts.rows_expired, "expired"),
            (counts.rows_dropped, "of standing queries dropped"),
        ];
        parts.extend(
            others
                .iter()
                .filter(|(rows, _)| *rows > 0)
                .map(|(rows, fate)| format!("{} {fate}", counted(*rows, "row"))),
        );
        if ai.calls + ai.reused > 0 {
            let verb = match (status, ai.upper_bound) {
                (Status::DryRun, true) => "would make at most ",
                (Status::DryRun, false) => "would make ",
                _ => "",
            };
            let reused = if ai.reused > 0 {
                format!(", {} reused", counted(ai.reused, "answer"))
            } else {
                String::new()
            };
            parts.push(format!("{verb}{}{reused}", counted(ai.calls, "model call")));
            parts.extend((ai.cost_usd > 0.0).then(|| {
                format!(
                    "{}${:.4}",
                    if *status == Status::DryRun {
                        "about "
                    } else {
                        ""
                    },
                    ai.cost_usd
                )
            }));
        }
        let outcome = match status {
            Status::Committed
                if counts.rows_written + counts.rows_unchanged + counts.rows_delivered == 0 =>
            {
                "done"
            }
            Status::Committed => "committed",
            Status::NothingToDo => "nothing to do",
            Status::Failed => "failed",
            Status::Cancelled => "rolled back",
            Status::DryRun => "dry run",
        };
        let is_worth_saying =
            !parts.is_empty() || !matches!(status, Status::Committed | Status::Failed);
        // A statement's own line has told of its rows.
        let is_plain =
            matches!(status, Status::Committed | Status::Failed) && ai.calls + ai.reused == 0;
        let is_worth_saying = is_worth_saying
            && !(self.is_prompt && is_plain && others.iter().all(|(rows, _)| *rows == 0));
        if !self.is_quiet && (is_worth_saying || self.format == LogFormat::Json) {
            let details = if parts.is_empty() {
                String::new()
            } else {
                format!(": {}", parts.join("; "))
            };
            self.say(
                format!("{outcome} in {:.2}s{details}", report.seconds),
                || json!({"event": "report", "report": report}),
            );
        }
        report
            .error
            .iter()
            .for_each(|error| self.error_in(error, sql));
    }
}
