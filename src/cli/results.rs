//! Standard output, which carries query results and nothing else; and the `--report` file.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::arguments::Format;
use super::console::{Console, harmless};
use super::fit::{Fit, Fitted};
use super::progress;
use super::table::Table;
use crate::export::text::{Csv, ndjson};
use crate::run::stream::{cores, off_thread};
use crate::{Error, Output, Report, Result, Status};

pub(super) struct Results {
    pub(super) format: Format,
    /// At the prompt, how a table is made to suit the terminal.
    pub(super) fit: Option<Fit>,
    /// The job's text, for errors to quote.
    pub(super) sql: String,
    reports: Option<File>,
    console: Console,
    /// Passes that find nothing to do are not worth a line.
    is_watching: bool,
}

impl Results {
    /// The report file is opened now, so that a wrong path fails before any work.
    pub(super) fn try_new(
        format: Format,
        reports: Option<&Path>,
        console: Console,
    ) -> Result<Self> {
        let open = |path: &Path| {
            OpenOptions::new()
                .create(true)
                .append(true)
                .open(path)
                .map_err(|error| Error::io(format!("cannot open {}", path.display()), &error))
        };
        Ok(Self {
            format,
            fit: None,
            sql: String::new(),
            reports: reports.map(open).transpose()?,
            console,
            is_watching: false,
        })
    }

    pub(super) fn watching(self) -> Self {
        Self {
            is_watching: true,
            ..self
        }
    }
}

/// Says whether anyone is still reading.
pub(super) async fn print(text: String) -> Result<bool> {
    off_thread(move || {
        let mut out = std::io::stdout().lock();
        let is_terminal = out.is_terminal();
        let mut write = |text: &str| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        match if is_terminal && !text.is_empty() {
            progress::aside(|| write(&harmless(&text)))
        } else {
            write(&text)
        } {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written
                .map(|()| true)
                .map_err(|error| Error::io("cannot write to standard output", &error)),
        }
    })
    .await
}

#[async_trait]
impl Output for Results {
    async fn rows(&mut self, mut rows: SendableRecordBatchStream) -> Result<()> {
        let (format, schema) = (self.format, rows.schema());
        if let (Format::Table, Some(fit)) = (format, self.fit) {
            let mut table = Fitted::new(&schema, fit);
            while let Some(batch) = rows.try_next().await? {
                table.add(&batch)?;
            }
            let width = console::Term::stdout()
                .size_checked()
                .map_or(80, |(_, columns)| columns.into());
            return print(table.finish(width)).await.map(drop);
        } else if format == Format::Table {
            let mut table = Table::new(&schema);
            while let Some(batch) = rows.try_next().await? {
                if !print(table.add(&batch)?).await? {
                    return Ok(());
                }
            }
            return print(table.finish()).await.map(drop);
        }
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
        // Held back until the first rows, so that a query which fails at once prints nothing.
        let mut opening = Some(match format {
            Format::Csv => Csv::default().header(&schema),
            Format::Json => "[\n".to_owned(),
            _ => String::new(),
        });
        while let Some(mut text) = texts.try_next().await? {
            if text.is_empty() {
                continue;
            }
            if format == Format::Json {
                text = format!(
                    "{}{}",
                    if opening.is_some() { "" } else { ",\n" },
                    text.trim_end().replace('\n', ",\n")
                );
            }
            if !print(
                opening
                    .take()
                    .map(|opening| opening + &text)
                    .unwrap_or(text),
            )
            .await?
            {
                return Ok(());
            }
        }
        let closing = match (format, opening) {
            (Format::Json, opening) => if opening.is_some() { "[]\n" } else { "\n]\n" }.to_owned(),
            (_, opening) => opening.unwrap_or_default(),
        };
        print(closing).await.map(drop)
    }

    async fn standing_rows(&mut self, _: &str, lines: String) -> Result<()> {
        if print(lines).await? {
            Ok(())
        } else {
            Err(Error::invalid("standard output is closed"))
        }
    }

    fn report(&mut self, report: &Report) {
        // One write, so that the lines of two processes do not mix.
        let line = serde_json::json!(report).to_string() + "\n";
        if let Some(Err(error)) = self
            .reports
            .as_mut()
            .map(|file| file.write_all(line.as_bytes()))
        {
            self.console
                .events()
                .notice(format!("cannot write the report: {error}"));
        }
        if !(self.is_watching && report.status == Status::NothingToDo) {
            self.console.summary(report, &self.sql);
        }
    }
}
