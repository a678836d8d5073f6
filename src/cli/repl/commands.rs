//! The commands that start with a backslash.

use std::path::Path;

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
use crate::cli::arguments::{Format, is_parameter_name};
use crate::cli::fit::Fit;
use crate::cli::results::{Results, print};
use crate::config::read_text;
use crate::sql::STATEMENTS;
use crate::{Error, Job, Output, Report, Result};

/// Each command's usage and what it does, for `\?` and for the manual.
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
    (
        "\\h [word]",
        "the statements, or the functions of that name",
    ),
    ("\\?", "these commands"),
    ("\\q", "leaves, as Ctrl-D does; Ctrl-C cancels a statement"),
];

/// Each command without its arguments, such as `\dt`.
pub(super) fn command_names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|(usage, _)| first_word(usage).0)
}

/// The new state of a switch that `is_on` now. With no argument, it is flipped.
fn switched(is_on: bool, argument: &str) -> Result<bool> {
    match argument {
        "" => Ok(!is_on),
        "on" | "off" => Ok(argument == "on"),
        _ => Err(Error::invalid("that takes on or off")),
    }
}

/// The value of `text` if it is in single quotes, as a string of SQL; else `text` itself.
fn unquoted(text: &str) -> String {
    let inner = text
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''));
    inner.map_or_else(|| text.to_owned(), |inner| inner.replace("''", "'"))
}

/// Splits `text` into its first word and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// Prints `lines` to standard output.
fn show(lines: impl Iterator<Item = String>) -> Result<()> {
    let text = lines.map(|line| line + "\n").collect();
    Handle::current().block_on(print(text))?;
    Ok(())
}

/// The help on each statement that has `word` in one of its forms.
fn statements_with(word: &str) -> Vec<String> {
    let word = word.to_lowercase();
    let has_word = |form: &&str| form.to_lowercase().contains(&word);
    let statements = STATEMENTS
        .iter()
        .filter(|(forms, _)| forms.iter().any(has_word));
    statements
        .map(|(forms, what)| format!("{}\n    {what}", forms.join("\n")))
        .collect()
}

/// `\?`
fn show_commands() -> Result<()> {
    const USAGE_WIDTH: usize = 20;
    show(COMMANDS.iter().map(|(usage, what)| {
        if usage.len() < USAGE_WIDTH {
            format!("{usage:USAGE_WIDTH$}{what}")
        } else {
            format!("{usage}\n{:USAGE_WIDTH$}{what}", "")
        }
    }))
}

impl Repl {
    /// Runs the command that `entry` holds.
    pub(super) fn command(&mut self, entry: &str) -> Result<()> {
        let (command, whole) = first_word(entry.trim());
        let argument = whole.trim_end_matches(';');
        let events = self.console.events();
        let state = |is_on| if is_on { "on" } else { "off" };
        match command.trim_end_matches(';') {
            "\\d" | "\\d+" if !argument.is_empty() => {
                self.enter(format!("DESCRIBE {argument}"), None)
            }
            "\\d" | "\\dt" => self.list("SHOW TABLES", argument, self.fit)?,
            "\\df" => self.list_functions(argument)?,
            "\\dm" => self.list("SHOW MODELS", argument, self.fit)?,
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
            "\\rows" if argument == "all" => self.fit.max_rows = usize::MAX,
            "\\rows" => {
                self.fit.max_rows = argument
                    .parse()
                    .map_err(|_| Error::invalid("\\rows takes a number, or all"))?
            }
            "\\format" => {
                let wrong = |_| Error::invalid("\\format takes table, csv, json or ndjson");
                self.results.format = Format::from_str(argument, true).map_err(wrong)?;
            }
            "\\set" => self.set(whole)?,
            "\\h" => {
                let statements = statements_with(argument);
                if statements.is_empty() || argument.to_lowercase().starts_with("ai.") {
                    self.list_functions(&argument.to_lowercase().replacen("ai_", "ai.", 1))?;
                } else {
                    show(statements.into_iter())?;
                }
            }
            "\\?" | "help" => show_commands()?,
            other => {
                let error = Error::invalid(format!("there is no command {other}"))
                    .with_help("\\? lists them");
                return Err(error.about(other, command_names()));
            }
        }
        Ok(())
    }

    /// `\set [name [value]]`
    fn set(&mut self, arguments: &str) -> Result<()> {
        if arguments.is_empty() {
            // Values may be secrets.
            return show(self.parameters.keys().map(|name| format!("${name}")));
        }
        let (name, value) = first_word(arguments);
        if !is_parameter_name(name) {
            return Err(Error::invalid("\\set takes a name, a space and a value"));
        }
        if value.is_empty() {
            self.parameters.remove(name);
        } else {
            self.parameters.insert(name.to_owned(), unquoted(value));
        }
        Ok(())
    }

    /// `\df [pattern]`
    fn list_functions(&mut self, pattern: &str) -> Result<()> {
        let fit = Fit {
            // A description needs a whole line.
            is_expanded: self.fit.is_expanded || !pattern.is_empty(),
            ..self.fit
        };
        self.list("SHOW FUNCTIONS", pattern, fit)
    }

    /// Shows all the rows of `statement` whose names hold `pattern`, in which `*` and `?` are
    /// wildcards.
    fn list(&mut self, statement: &str, pattern: &str, fit: Fit) -> Result<()> {
        let glob = GlobBuilder::new(&format!("*{}*", pattern.trim_matches('*')))
            .case_insensitive(true)
            .build();
        let pattern = glob.map_err(Error::invalid)?.compile_matcher();
        self.results.sql.clear();
        self.results.fit = Some(Fit {
            max_rows: usize::MAX,
            ..fit
        });
        let mut filtered = FilteredOutput {
            pattern,
            results: &mut self.results,
        };
        Handle::current().block_on(
            self.prompt
                .borrow_mut()
                .enter(&Job::new(statement), &mut filtered),
        );
        Ok(())
    }
}

/// Passes on only the rows whose first column matches `pattern`.
struct FilteredOutput<'a> {
    pattern: globset::GlobMatcher,
    results: &'a mut Results,
}

#[async_trait]
impl Output for FilteredOutput<'_> {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()> {
        let schema = rows.schema();
        let pattern = self.pattern.clone();
        let keep = move |batch: RecordBatch| {
            let matches = BooleanArray::from_unary(batch.column(0).as_string::<i32>(), |name| {
                pattern.is_match(name)
            });
            Ok(filter_record_batch(&batch, &matches)?)
        };
        self.results
            .rows(Box::pin(RecordBatchStreamAdapter::new(
                schema,
                rows.map(move |batch| keep(batch?)),
            )))
            .await
    }

    fn report(&mut self, report: &Report) {
        self.results.report(report);
    }
}
