//! Completion: what the word before the cursor may become.
//!
//! Names come from the session, by running `SHOW` and `DESCRIBE`.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::tokenizer::Token;
use rustyline::completion::{FilenameCompleter, Pair};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::commands::command_names;
use crate::cli::lexemes::{Lexeme, Lexemes, string};
use crate::sql::statement_forms;
use crate::{Job, Session};

/// A server that is slower than this offers nothing.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// The usual keywords of queries that the forms of the statements do not show.
const QUERY_KEYWORDS: &str = "\
    AND ASC BETWEEN CASE CAST CROSS DEFAULT DESC DISTINCT ELSE END EXCEPT EXISTS FALSE FULL GROUP \
    HAVING IF ILIKE INNER INTERSECT INTERVAL IS JOIN KEY LEFT LIKE LIMIT NOT NULL OFFSET ORDER \
    OUTER OVER PARTITION PRIMARY QUALIFY RIGHT THEN TRUE UNION USING WHEN";

/// The words that are completed and highlighted as keywords. The parser's own list would not do: it
/// has a thousand, such as `name` and `id`.
pub(super) static KEYWORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let forms = statement_forms().chain([QUERY_KEYWORDS]);
    let words = forms.flat_map(|form| form.split(|c: char| !c.is_ascii_alphabetic()));
    words
        .filter(|word| {
            word.len() > 1 && *word != "NAME" && word.chars().all(|c| c.is_ascii_uppercase())
        })
        .collect()
});

/// The first column of a statement's rows. There are none if it fails, or is too slow.
fn names(session: &mut Session, statement: &str) -> Vec<String> {
    let cancel = CancellationToken::new();
    let mut batches = Vec::<RecordBatch>::new();
    let job = Job::new(statement).with_cancellation(cancel.clone());
    let timer = tokio::spawn(async move {
        tokio::time::sleep(LOOKUP_TIMEOUT).await;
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

/// The names of all tables. One in the schema `public` is there twice: as `pg.public.t`, and as
/// `pg.t`.
fn tables(session: &mut Session) -> Vec<String> {
    let all = names(session, "SHOW TABLES");
    all.iter()
        .map(|name| without_public(name))
        .chain(all.clone())
        .collect()
}

fn without_public(table: &str) -> String {
    table.replacen(".public.", ".", 1)
}

/// Whether a table's name may follow `word`.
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

/// The tables and files that `entry` names, as they are written there.
fn named_tables(entry: &str) -> BTreeSet<String> {
    let lexemes = Lexemes::of(entry);
    let is_part_of_name = |Lexeme { token, .. }: &&Lexeme| {
        matches!(token, Token::Word(_) | Token::Period) || string(token).is_some()
    };
    let mut tables = BTreeSet::new();
    for (before, first) in lexemes.significant().zip(lexemes.significant().skip(1)) {
        if matches!(&before.token, Token::Word(word) if is_table_word(&word.value)) {
            let name = lexemes
                .read
                .iter()
                .skip_while(|lexeme| lexeme.range.start < first.range.start)
                .take_while(is_part_of_name)
                .map(|lexeme| &entry[lexeme.range.clone()]);
            tables.insert(name.collect());
        }
    }
    tables
}

/// The columns of the tables and files that `entry` names, quoted where they must be.
fn columns(session: &mut Session, entry: &str) -> Vec<String> {
    named_tables(entry)
        .iter()
        .flat_map(|table| names(session, &format!("DESCRIBE {table}")))
        .map(|column| quote_identifier(&column).into_owned())
        .collect()
}

/// The keywords, in lower case if `word` starts so.
fn keywords(word: &str) -> Vec<String> {
    if word.starts_with(char::is_lowercase) {
        KEYWORDS
            .iter()
            .map(|keyword| keyword.to_lowercase())
            .collect()
    } else {
        KEYWORDS.iter().map(|&keyword| keyword.to_owned()).collect()
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || ['_', '.', '\\', '"'].contains(&c)
}

/// For the cursor at the byte `cursor` of `entry`: the byte at which the text to replace starts,
/// and what may replace it.
pub(super) fn candidates(
    session: &mut Session,
    entry: &str,
    cursor: usize,
) -> rustyline::Result<(usize, Vec<Pair>)> {
    let typed = &entry[..cursor];
    let unread = Lexemes::of(typed).rest;
    let is_in_string = typed[unread.clone()].starts_with('\'');
    let mut start = if is_in_string {
        unread.start + 1
    } else {
        typed.trim_end_matches(is_word_character).len()
    };
    let (earlier, word) = typed.split_at(start);
    let previous_word = earlier
        .rsplit(|c| !is_word_character(c))
        .find(|word| !word.is_empty())
        .unwrap_or_default()
        .to_lowercase();

    let choices: Vec<String> = match previous_word.as_str() {
        "model" | "pramen.model" => names(session, "SHOW MODELS"),
        _ if is_in_string || entry.trim_start().starts_with("\\i ") => {
            return FilenameCompleter::new().complete_path(entry, cursor);
        }
        _ if word.starts_with('\\') => command_names().map(str::to_owned).collect(),
        "\\format" => ["table", "csv", "json", "ndjson"].map(str::to_owned).into(),
        "\\df" => names(session, "SHOW FUNCTIONS"),
        "set" if entry.trim_start().to_lowercase().starts_with("set") => names(session, "SHOW ALL"),
        previous if is_table_word(previous) || previous.starts_with("\\d") => tables(session),
        _ if earlier.trim().is_empty() => keywords(word),
        // After a table's name and a dot, only the column is completed. `ai.` starts a function.
        _ if let Some(period) = word.rfind('.')
            && !word.to_lowercase().starts_with("ai.") =>
        {
            start += period + 1;
            columns(session, entry)
        }
        _ if word.is_empty() => columns(session, entry),
        _ => [
            keywords(word),
            names(session, "SHOW FUNCTIONS"),
            columns(session, entry),
        ]
        .concat(),
    };
    Ok((start, starting_with(&typed[start..], choices)))
}

/// The `choices` that start with `prefix`, sorted. Case and an opening quote do not count.
fn starting_with(prefix: &str, choices: Vec<String>) -> Vec<Pair> {
    let comparable = |text: &str| text.trim_start_matches('"').to_lowercase();
    let prefix = comparable(prefix);
    let matches: BTreeSet<String> = choices
        .into_iter()
        .filter(|choice| comparable(choice).starts_with(&prefix))
        .collect();
    // If both names of a table match, only the shorter is offered.
    let has_shorter_name = |name: &String| {
        let shorter = without_public(name);
        shorter != *name && matches.contains(&shorter)
    };
    matches
        .iter()
        .filter(|name| !has_shorter_name(name))
        .map(|name| Pair {
            display: name.clone(),
            replacement: name.clone(),
        })
        .collect()
}
