//! Generates `docs/reference.md` from the code, and checks that the file is current.

use std::fmt::Write;

use clap::CommandFactory;
use datafusion::arrow::array::{AsArray, RecordBatch};

use super::arguments::Arguments;
use super::exit_code;
use super::repl::COMMANDS;
use crate::sql::STATEMENTS;
use crate::{Config, Events, Job, Session};

/// `text` as Markdown's inline code, unless it is empty.
fn code(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("`{text}`")
    }
}

/// Appends `title`, and a Markdown table beneath it.
fn table(out: &mut String, title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    writeln!(
        out,
        "\n{title}\n\n| {} |\n|{}",
        header.join(" | "),
        "---|".repeat(header.len())
    )
    .unwrap();
    for row in rows {
        writeln!(
            out,
            "| {} |",
            row.iter()
                .map(|cell| cell.replace('|', "\\|"))
                .collect::<Vec<_>>()
                .join(" | ")
        )
        .unwrap();
    }
}

/// The rows of a `SHOW` statement that has three columns.
async fn shown(statement: &str) -> impl Iterator<Item = [String; 3]> + use<> {
    let mut batches = Vec::<RecordBatch>::new();
    Session::try_new(Config::default(), Events::default())
        .unwrap()
        .run(&Job::new(statement), &mut batches)
        .await;
    let batch = batches.remove(0);
    (0..batch.num_rows()).map(move |row| {
        [0, 1, 2].map(|column| {
            batch
                .column(column)
                .as_string::<i32>()
                .value(row)
                .to_owned()
        })
    })
}

/// Appends a row for `command`, one for each of its own arguments, and the same for its
/// subcommands.
fn arguments(command: &clap::Command, name: &str, rows: &mut Vec<Vec<String>>) {
    let about =
        |text: Option<&clap::builder::StyledStr>| text.map(ToString::to_string).unwrap_or_default();
    rows.push(vec![format!("**`{name}`**"), about(command.get_about())]);
    let is_own = |argument: &&clap::Arg| {
        !["help", "version"].contains(&argument.get_id().as_str())
            && (name == "pramen"
                || !["config", "state_dir", "log_format"].contains(&argument.get_id().as_str()))
    };
    for argument in command.get_arguments().filter(is_own) {
        let choices: Vec<String> = argument
            .get_possible_values()
            .iter()
            .map(|value| code(value.get_name()))
            .collect();
        let choices = if choices.is_empty() {
            String::new()
        } else {
            format!(" ({})", choices.join(", "))
        };
        rows.push(vec![
            code(&argument.to_string()),
            about(argument.get_help()) + &choices,
        ]);
    }
    for inner in command
        .get_subcommands()
        .filter(|inner| inner.get_name() != "help")
    {
        arguments(inner, &format!("{name} {}", inner.get_name()), rows);
    }
}

/// The whole page.
async fn reference() -> String {
    let mut out = "# Reference\n\nGenerated from the code, \
                   by `PRAMEN_WRITE_DOCS=1 cargo test --lib reference`.\n"
        .to_owned();
    let statements = STATEMENTS.iter().map(|(forms, what)| {
        vec![
            forms
                .iter()
                .map(|form| code(form))
                .collect::<Vec<_>>()
                .join("<br>"),
            (*what).to_owned(),
        ]
    });
    let title = "## Statements\n\nSources, models, macros, views and standing queries take `OR \
        REPLACE` \
                 and `IF NOT EXISTS`.";
    table(&mut out, title, &["Statement", "Meaning"], statements);
    let functions = shown("SHOW FUNCTIONS")
        .await
        .filter(|[name, ..]| name.starts_with("ai.") || name == "id_from");
    let title = "## Functions\n\nBeside [PostgreSQL's and DataFusion's](sql.md). Any call of \
                 a model takes [`model`, `on_error` and `version`](functions.md) by name.";
    table(
        &mut out,
        title,
        &["Function", "Result"],
        functions.map(|[_, usage, what]| vec![code(&usage), what]),
    );
    let settings = shown("SHOW SETTINGS")
        .await
        .map(|[name, value, what]| vec![code(&name), value, what]);
    let title = "## Settings\n\nBy `SET`, or under `runtime:` in the \
                 [configuration](jobs.md#configuration). DataFusion's own work too.";
    table(
        &mut out,
        title,
        &["Setting", "Default", "Meaning"],
        settings,
    );
    let codes = exit_code::DESCRIPTIONS.iter().map(|exit| {
        vec![
            exit.codes.to_owned(),
            code(exit.class),
            exit.meaning.to_owned(),
        ]
    });
    table(
        &mut out,
        "## Exit codes",
        &["Exit", "Class", "Meaning"],
        codes,
    );
    let mut command = Arguments::command();
    let mut rows = Vec::new();
    command.build();
    arguments(&command, "pramen", &mut rows);
    table(
        &mut out,
        "## Command line",
        &["", "Meaning"],
        rows.into_iter(),
    );
    let commands = COMMANDS
        .iter()
        .map(|(usage, what)| vec![code(usage), (*what).to_owned()]);
    table(
        &mut out,
        "## At the prompt",
        &["Command", "Meaning"],
        commands,
    );
    out
}

#[tokio::test]
async fn the_reference_is_current() {
    let out = reference().await;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    if std::env::var_os("PRAMEN_WRITE_DOCS").is_some() {
        std::fs::write(path, &out).unwrap();
    }
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        out,
        "set PRAMEN_WRITE_DOCS=1 to write it anew"
    );
}
