//! Standard output, which carries query results and nothing else; and the `--report` file.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::arguments::Format;
use super::console::Console;
use super::escape::escape_controls;
use super::fit::{Fit, FittedTable};
use super::job_files::JobFiles;
use super::table::{Table, cells};
use super::{progress, summary};
use crate::run::stream::{cores, off_thread};
use crate::source::{Csv, ndjson};
use crate::{Error, Output, Report, Result};

/// The width that a table is cut to where the terminal does not tell its own.
const DEFAULT_WIDTH: usize = 80;

/// The command's [`Output`]: it prints rows, and shows and records each run's report.
pub(super) struct Results {
    pub(super) format: Format,
    /// At the prompt, how a table is made to suit the terminal.
    pub(super) fit: Option<Fit>,
    /// The job's text, for errors to quote.
    pub(super) sql: String,
    /// The files that `sql` comes from.
    pub(super) files: JobFiles,
    /// The `--report` file.
    reports: Option<File>,
    console: Console,
    /// The job repeats, so a pass that finds nothing to do gets no summary.
    is_watching: bool,
}

impl Results {
    /// Opens the report file at once, so that a wrong path fails before any work.
    pub(super) fn try_new(
        format: Format,
        reports: Option<&Path>,
        console: Console,
    ) -> Result<Self> {
        let open = |path: &Path| {
            OpenOptions::new()
                .create(true)
                .append(true)
                // An error in a report may quote a row.
                .mode(0o600)
                .open(path)
                .map_err(|error| Error::io(format!("cannot open {}", path.display()), &error))
        };
        Ok(Self {
            format,
            fit: None,
            sql: String::new(),
            files: JobFiles::default(),
            reports: reports.map(open).transpose()?,
            console,
            is_watching: false,
        })
    }

    /// The same output, for a job under `--watch`.
    pub(super) fn watching(self) -> Self {
        Self {
            is_watching: true,
            ..self
        }
    }
}

/// Writes `text` to standard output. Returns false if nobody reads it any more, as when `head` has
/// had enough.
pub(super) async fn print(text: String) -> Result<bool> {
    off_thread(move || {
        let mut out = std::io::stdout().lock();
        let is_terminal = out.is_terminal();
        let mut write = |text: &str| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        let written = if is_terminal && !text.is_empty() {
            progress::suspend(|| write(&escape_controls(&text)))
        } else {
            write(&text)
        };
        match written {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(Error::io("cannot write to standard output", &error)),
        }
    })
    .await
}

/// Prints the first rows as a table that suits the terminal.
async fn print_fitted(mut rows: SendableRecordBatchStream, fit: Fit) -> Result<()> {
    let mut table = FittedTable::new(&rows.schema(), fit);
    while let Some(batch) = rows.try_next().await? {
        table.add(&batch)?;
    }
    let width = console::Term::stdout()
        .size_checked()
        .map_or(DEFAULT_WIDTH, |(_, columns)| columns.into());
    print(table.finish(width)).await?;
    Ok(())
}

/// Whether `schema` is that of `EXPLAIN`, for a query or for a write.
fn is_plan(schema: &Schema) -> bool {
    let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
    // The texts of users' own queries are views.
    let has_plain_texts = |field: &FieldRef| *field.data_type() == DataType::Utf8;
    (names == ["plan_type", "plan"] || names == ["plan"])
        && schema.fields().iter().all(has_plain_texts)
}

/// Prints a plan whole, as lines. A table would cut it.
async fn print_plan(mut rows: SendableRecordBatchStream) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        let lines = cells(&batch)?.into_iter().flatten();
        print(
            lines
                .map(|line| line.trim_end().to_owned() + "\n")
                .collect(),
        )
        .await?;
    }
    Ok(())
}

/// Prints all the rows as a table.
async fn print_table(mut rows: SendableRecordBatchStream) -> Result<()> {
    let mut table = Table::new(&rows.schema());
    while let Some(batch) = rows.try_next().await? {
        if !print(table.add(&batch)?).await? {
            return Ok(());
        }
    }
    print(table.finish()).await?;
    Ok(())
}

/// Prints all the rows as CSV, JSON or NDJSON. Batches are turned into text on several cores.
async fn print_text(rows: SendableRecordBatchStream, format: Format) -> Result<()> {
    // Held back until the first rows, so that a query which fails at once prints nothing.
    let opening = match format {
        Format::Csv => Csv::default().header(&rows.schema()),
        Format::Json => "[\n".to_owned(),
        _ => String::new(),
    };
    let render = move |batch: RecordBatch| {
        off_thread(move || {
            if format == Format::Csv {
                Csv::default().rows(&batch)
            } else {
                ndjson(&batch)
            }
        })
    };
    let mut texts = rows
        .err_into::<Error>()
        .map_ok(render)
        .try_buffered(cores())
        .boxed();

    let mut has_rows = false;
    while let Some(mut text) = texts.try_next().await? {
        if text.is_empty() {
            continue;
        }
        if format == Format::Json {
            let separator = if has_rows { ",\n" } else { "" };
            text = format!("{separator}{}", text.trim_end().replace('\n', ",\n"));
        }
        if !has_rows {
            text.insert_str(0, &opening);
            has_rows = true;
        }
        if !print(text).await? {
            return Ok(());
        }
    }
    let closing = match (format, has_rows) {
        (Format::Json, true) => "\n]\n".to_owned(),
        (Format::Json, false) => "[]\n".to_owned(),
        (_, true) => String::new(),
        (_, false) => opening,
    };
    print(closing).await?;
    Ok(())
}

#[async_trait]
impl Output for Results {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()> {
        match (self.format, self.fit) {
            (Format::Table, Some(_)) if is_plan(&rows.schema()) => print_plan(rows).await,
            (Format::Table, Some(fit)) => print_fitted(rows, fit).await,
            (Format::Table, None) => print_table(rows).await,
            (format, _) => print_text(rows, format).await,
        }
    }

    async fn standing_rows(&mut self, _: &str, lines: String) -> Result<()> {
        if print(lines).await? {
            Ok(())
        } else {
            Err(Error::invalid("standard output is closed"))
        }
    }

    fn report(&mut self, report: &Report) {
        let located = report
            .error
            .as_ref()
            .and_then(|error| self.files.locate(error));
        let sql = located.as_ref().map_or(&*self.sql, |(_, text)| text);
        let report = &Report {
            error: located
                .as_ref()
                .map(|(error, _)| error.clone())
                .or(report.error.clone()),
            ..report.clone()
        };
        // One write, so that the lines of two processes do not mix.
        let line = serde_json::json!(report).to_string() + "\n";
        if let Some(file) = &mut self.reports
            && let Err(error) = file.write_all(line.as_bytes())
        {
            self.console
                .events()
                .notice(format!("cannot write the report: {error}"));
        }
        if !(self.is_watching && summary::is_idle(report)) {
            self.console.summary(report, sql);
        }
    }
}
