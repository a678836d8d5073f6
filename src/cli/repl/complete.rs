//! What the word before the cursor may become.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::tokenizer::Token;
use rustyline::completion::{FilenameCompleter, Pair};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::commands::COMMANDS;
use crate::cli::lexemes::{Lexemes, string};
use crate::sql::STATEMENTS;
use crate::{Job, Session};

/// A server that is slower than this offers nothing.
const PATIENCE: Duration = Duration::from_secs(2);
const IN_QUERIES: &str = "AND ASC BETWEEN CASE CAST CROSS DEFAULT DESC DISTINCT ELSE END EXCEPT \
                          EXISTS FALSE FULL GROUP HAVING IF ILIKE INNER INTERSECT INTERVAL IS \
                          JOIN KEY LEFT LIKE LIMIT NOT NULL OFFSET ORDER OUTER OVER PARTITION \
                          PRIMARY QUALIFY RIGHT THEN TRUE UNION USING WHEN";

/// The parser's own list has a thousand words, such as `name` and `id`.
pub(super) static KEYWORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let forms = STATEMENTS
        .iter()
        .flat_map(|(forms, _)| forms.iter().copied())
        .chain([IN_QUERIES]);
    let words = forms.flat_map(|form| form.split(|c: char| !c.is_ascii_alphabetic()));
    words
        .filter(|word| {
            word.len() > 1 && *word != "NAME" && word.chars().all(|c| c.is_ascii_uppercase())
        })
        .collect()
});

/// The first column of a statement's rows.
fn names(session: &mut Session, statement: &str) -> Vec<String> {
    let (cancel, mut batches) = (CancellationToken::new(), Vec::<RecordBatch>::new());
    let job = Job::new(statement).with_cancellation(cancel.clone());
    let timer = tokio::spawn(async move {
        tokio::time::sleep(PATIENCE).await;
        cancel.cancel();
    });
    Handle::current().block_on(session.run(&job, &mut batches));
    timer.abort();
    let columns = batches
        .iter()
        .filter_map(|batch| batch.columns().first()?.as_string_opt::<i32>());
    columns
        .flatten()
        .flatten()
        .filter(|name| !name.contains(char::is_control))
        .map(str::to_owned)
        .collect()
}

/// `pg.public.t` is `pg.t` too.
fn tables(session: &mut Session) -> Vec<String> {
    let all = names(session, "SHOW TABLES");
    all.iter()
        .map(|name| name.replacen(".public.", ".", 1))
        .chain(all.clone())
        .collect()
}

fn is_table_word(word: &str) -> bool {
    [
        "from",
        "join",
        "into",
        "update",
        "overwrite",
        "table",
        "describe",
        "drain",
        "for",
    ]
    .contains(&word.to_lowercase().as_str())
}

/// Of the tables and files that `entry` names.
fn columns(session: &mut Session, entry: &str) -> Vec<String> {
    let lexemes = Lexemes::of(entry);
    let starts = lexemes.solid().zip(lexemes.solid().skip(1));
    let starts = starts.filter(
        |((before, _), _)| matches!(before, Token::Word(word) if is_table_word(&word.value)),
    );
    let name = |start: usize| {
        let tokens = lexemes
            .tokens
            .iter()
            .skip_while(|(_, range)| range.start < start);
        let parts = tokens.take_while(|(token, _)| {
            matches!(token, Token::Word(_) | Token::Period) || string(token).is_some()
        });
        parts
            .map(|(_, range)| &entry[range.clone()])
            .collect::<String>()
    };
    let tables: BTreeSet<String> = starts.map(|(_, (_, range))| name(range.start)).collect();
    let columns = tables
        .iter()
        .flat_map(|table| names(session, &format!("DESCRIBE {table}")));
    columns
        .map(|column| quote_identifier(&column).into_owned())
        .collect()
}

/// Where the word at `at` starts, and what it may be.
pub(super) fn candidates(
    session: &mut Session,
    entry: &str,
    at: usize,
) -> rustyline::Result<(usize, Vec<Pair>)> {
    let typed = &entry[..at];
    let lexemes = Lexemes::of(typed);
    let is_in_string = typed[lexemes.rest.clone()].starts_with('\'');
    let is_in_word = |c: char| c.is_alphanumeric() || ['_', '.', '\\', '"'].contains(&c);
    let mut start = if is_in_string {
        lexemes.rest.start + 1
    } else {
        typed.trim_end_matches(is_in_word).len()
    };
    let before = typed[..start]
        .rsplit(|c| !is_in_word(c))
        .find(|word| !word.is_empty())
        .unwrap_or_default()
        .to_lowercase();
    let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
    let (word, is_first) = (&typed[start..], typed[..start].trim().is_empty());
    let all: Vec<String> = match before.as_str() {
        "model" | "pramen.model" => names(session, "SHOW MODELS"),
        _ if is_in_string || entry.trim_start().starts_with("\\i ") => {
            return FilenameCompleter::new().complete_path(entry, at);
        }
        _ if word.starts_with('\\') => COMMANDS
            .iter()
            .filter_map(|(usage, _)| Some(usage.split(' ').next()?.to_owned()))
            .collect(),
        "\\format" => owned(&["table", "csv", "json", "ndjson"]),
        "\\df" => names(session, "SHOW FUNCTIONS"),
        "set" if entry.trim_start().to_lowercase().starts_with("set") => names(session, "SHOW ALL"),
        before if is_table_word(before) || before.starts_with("\\d") => tables(session),
        _ => {
            let is_lower = word.starts_with(char::is_lowercase);
            let keywords = KEYWORDS.iter().map(|keyword| {
                if is_lower {
                    keyword.to_lowercase()
                } else {
                    (*keyword).to_owned()
                }
            });
            match word
                .rfind('.')
                .filter(|_| !word.to_lowercase().starts_with("ai."))
            {
                _ if is_first => keywords.collect(),
                Some(period) => {
                    start += period + 1;
                    columns(session, entry)
                }
                None if word.is_empty() => columns(session, entry),
                None => keywords
                    .chain(names(session, "SHOW FUNCTIONS"))
                    .chain(columns(session, entry))
                    .collect(),
            }
        }
    };
    let word = typed[start..].trim_start_matches('"').to_lowercase();
    let fitting: BTreeSet<String> = all
        .into_iter()
        .filter(|name| {
            name.trim_start_matches('"')
                .to_lowercase()
                .starts_with(&word)
        })
        .collect();
    // Of a table's two names, the shorter.
    let is_needless = |name: &String| {
        name.contains(".public.") && fitting.contains(&name.replacen(".public.", ".", 1))
    };
    let pair = |name: &String| Pair {
        display: name.clone(),
        replacement: name.clone(),
    };
    Ok((
        start,
        fitting
            .iter()
            .filter(|name| !is_needless(name))
            .map(pair)
            .collect(),
    ))
}
