//! The commands that start with a backslash.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use clap::ValueEnum;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use globset::GlobBuilder;
use tokio::runtime::Handle;

use super::Repl;
use crate::cli::arguments::{Format, assignable};
use crate::cli::results::{Results, print};
use crate::config::read_text;
use crate::sql::STATEMENTS;
use crate::{Error, Job, Output, Report, Result};

pub(in crate::cli) const COMMANDS: [(&str, &str); 13] = [
    ("\\d [table]", "a table's columns, or all the tables"),
    (
        "\\dt [pattern]",
        "sources, views, spools and the tables of attached databases",
    ),
    ("\\df [pattern]", "functions"),
    ("\\dm", "models"),
    ("\\i file", "runs a job"),
    (
        "\\x [on|off]",
        "shows each value whole, on a line of its own",
    ),
    (
        "\\rows N|all",
        "how many rows of a table are shown; 40 at first",
    ),
    (
        "\\format table|csv|json|ndjson",
        "how results are shown; only a table is cut",
    ),
    ("\\timing [on|off]", "shows how long each entry takes"),
    (
        "\\set [name [value]]",
        "sets or unsets $name, or lists the names",
    ),
    ("\\h [word]", "the statements"),
    ("\\?", "these commands"),
    ("\\q", "leaves, as Ctrl-D does; Ctrl-C cancels a statement"),
];

fn switched(now: bool, argument: &str) -> Result<bool> {
    match argument {
        "" => Ok(!now),
        "on" | "off" => Ok(argument == "on"),
        _ => Err(Error::invalid("that takes on or off")),
    }
}

fn unquoted(text: &str) -> String {
    let inner = text
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''));
    inner.map_or_else(|| text.to_owned(), |inner| inner.replace("''", "'"))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn show(lines: impl Iterator<Item = String>) -> Result<()> {
    Handle::current()
        .block_on(print(lines.map(|line| line + "\n").collect()))
        .map(drop)
}

impl Repl {
    pub(super) fn command(&mut self, entry: &str) -> Result<()> {
        let (command, whole) = first_word(entry.trim());
        let (argument, events) = (whole.trim_end_matches(';'), self.console.events());
        let state = |is_on| if is_on { "on" } else { "off" };
        match command.trim_end_matches(';') {
            "\\d" | "\\d+" if !argument.is_empty() => {
                self.enter(format!("DESCRIBE {argument}"), None)
            }
            "\\d" | "\\dt" => self.list("SHOW TABLES", argument)?,
            "\\df" => {
                // A description needs a whole line.
                let fit = self.fit;
                self.fit.is_expanded |= !argument.is_empty();
                let listed = self.list("SHOW FUNCTIONS", argument);
                self.fit = fit;
                listed?;
            }
            "\\dm" => self.list("SHOW MODELS", argument)?,
            "\\i" => {
                let file = unquoted(argument);
                self.enter(read_text(Path::new(&file))?, Some(&file));
            }
            "\\x" => {
                self.fit.is_expanded = switched(self.fit.is_expanded, argument)?;
                events.progress(format!(
                    "expanded display is {}",
                    state(self.fit.is_expanded)
                ));
            }
            "\\timing" => {
                self.is_timed = switched(self.is_timed, argument)?;
                events.progress(format!("timing is {}", state(self.is_timed)));
            }
            "\\rows" if argument == "all" => self.fit.most_rows = usize::MAX,
            "\\rows" => {
                self.fit.most_rows = argument
                    .parse()
                    .map_err(|_| Error::invalid("\\rows takes a number, or all"))?
            }
            "\\format" => {
                let wrong = |_| Error::invalid("\\format takes table, csv, json or ndjson");
                self.results.format = Format::from_str(argument, true).map_err(wrong)?;
            }
            // Values may be secrets.
            "\\set" if whole.is_empty() => {
                show(self.parameters.keys().map(|name| format!("${name}")))?
            }
            "\\set" => match first_word(whole) {
                (name, _) if !assignable(name) => {
                    return Err(Error::invalid("\\set takes a name, a space and a value"));
                }
                (name, "") => drop(self.parameters.remove(name)),
                (name, value) => drop(self.parameters.insert(name.to_owned(), unquoted(value))),
            },
            "\\h" => {
                let is_asked = |forms: &&[&str]| {
                    forms
                        .iter()
                        .any(|form| form.to_lowercase().contains(&argument.to_lowercase()))
                };
                let asked = STATEMENTS.iter().filter(|(forms, _)| is_asked(forms));
                show(asked.map(|(forms, what)| format!("{}\n    {what}", forms.join("\n"))))?;
            }
            "\\?" | "help" => show(COMMANDS.iter().map(|(usage, what)| match usage.len() {
                ..20 => format!("{usage:20}{what}"),
                _ => format!("{usage}\n{:20}{what}", ""),
            }))?,
            other => {
                let error = Error::invalid(format!("there is no command {other}"))
                    .with_help("\\? lists them");
                return Err(
                    error.about(other, COMMANDS.iter().map(|(usage, _)| first_word(usage).0))
                );
            }
        }
        Ok(())
    }

    /// Shows the rows of `statement` whose names hold `pattern`, in which `*` and `?` are
    /// wildcards.
    fn list(&mut self, statement: &str, pattern: &str) -> Result<()> {
        let glob = GlobBuilder::new(&format!("*{}*", pattern.trim_matches('*')))
            .case_insensitive(true)
            .build();
        let pattern = glob.map_err(Error::invalid)?.compile_matcher();
        (self.results.sql, self.results.fit) = (
            String::new(),
            Some(super::Fit {
                most_rows: usize::MAX,
                ..self.fit
            }),
        );
        let mut matching = Matching {
            pattern,
            results: &mut self.results,
        };
        Handle::current().block_on(
            self.prompt
                .borrow_mut()
                .enter(&Job::new(statement), &mut matching),
        );
        Ok(())
    }
}

struct Matching<'a> {
    pattern: globset::GlobMatcher,
    results: &'a mut Results,
}

#[async_trait]
impl Output for Matching<'_> {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()> {
        let (schema, pattern) = (rows.schema(), self.pattern.clone());
        let keep = move |batch: RecordBatch| {
            let matches = BooleanArray::from_unary(batch.column(0).as_string::<i32>(), |name| {
                pattern.is_match(name)
            });
            Ok(filter_record_batch(&batch, &matches)?)
        };
        self.results
            .rows(Box::pin(RecordBatchStreamAdapter::new(
                Arc::clone(&schema),
                rows.map(move |batch| keep(batch?)),
            )))
            .await
    }

    fn report(&mut self, report: &Report) {
        self.results.report(report);
    }
}
