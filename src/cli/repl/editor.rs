//! Reading an entry: editing over several lines, highlighting, and the history.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use console::Style;
use datafusion::sql::sqlparser::tokenizer::Token;
use parking_lot::Mutex;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, DefaultEditor};

use super::complete::{KEYWORDS, candidates};
use super::is_command;
use crate::cli::lexemes::{Lexemes, is_comment, string};
use crate::cli::progress;
use crate::cli::secrets::masked;
use crate::session::Prompt;
use crate::{Error, Result};

const MAX_HISTORY_ENTRIES: usize = 2000;
/// Highlighting redraws the whole entry for each key, which would make a long paste slow.
const MAX_REDRAWN_BYTES: usize = 4096;

/// Held by whoever reads the terminal. A question may still be waiting for its reply after its
/// statement has ended.
static KEYBOARD: Mutex<()> = Mutex::new(());

/// The line editor, with its history.
pub(super) struct Editor {
    lines: rustyline::Editor<SqlInput, FileHistory>,
    /// The entries as the history file keeps them, with their secrets masked. Those in `lines` are
    /// as typed, so that they can be run again.
    saved: FileHistory,
    /// The history file; `None` if there is no home folder.
    file: Option<PathBuf>,
}

fn terminal_error(error: ReadlineError) -> Error {
    Error::invalid(format!("cannot use the terminal: {error}"))
}

impl Editor {
    /// An editor that completes names from the session of `prompt`.
    pub(super) fn try_new(prompt: Rc<RefCell<Prompt>>) -> Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true);
        let config = config
            .history_ignore_space(true)
            .max_history_size(MAX_HISTORY_ENTRIES)
            .map_err(terminal_error)?
            .build();
        let mut saved = FileHistory::with_config(&config);
        let file = std::env::home_dir().map(|home| home.join(".pramen_history"));
        let mut lines = rustyline::Editor::with_config(config).map_err(terminal_error)?;
        lines.set_helper(Some(SqlInput(prompt)));
        if let Some(file) = &file {
            // The prompt works without a history.
            let _ = lines.load_history(file);
            let _ = saved.load(file);
        }
        Ok(Self { lines, saved, file })
    }

    /// Reads one whole entry that is not blank, and adds it to the history. `None` at the end of
    /// input.
    pub(super) fn read(&mut self, prompt: &str) -> Result<Option<String>> {
        let _keyboard = KEYBOARD.lock();
        let entry = loop {
            match progress::suspend(|| self.lines.readline(prompt)) {
                Ok(entry) if !entry.trim().is_empty() => break entry,
                Ok(_) | Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(terminal_error(error)),
            }
        };
        // The value of a parameter may be a secret, in a form that masking cannot tell.
        let is_assignment = entry.trim_start().starts_with("\\set");
        let _ = self.lines.add_history_entry(&entry);
        if let Some(file) = &self.file
            && !is_assignment
        {
            let _ = self
                .saved
                .add(&masked(&entry))
                .and_then(|_| self.saved.append(file));
        }
        Ok(Some(entry))
    }
}

/// Asks `question` on the terminal, and returns whether the reply is yes.
pub(super) fn ask(question: &str) -> bool {
    let _keyboard = KEYBOARD.lock();
    let answer = progress::suspend(|| DefaultEditor::new()?.readline(question));
    answer.is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Completes, highlights and hints at an entry as it is typed, and says when it is whole.
struct SqlInput(Rc<RefCell<Prompt>>);

impl rustyline::Helper for SqlInput {}

impl Hinter for SqlInput {
    type Hint = Reminder;

    fn hint(&self, entry: &str, at: usize, _: &Context<'_>) -> Option<Reminder> {
        (at == entry.len() && entry.ends_with('\n')).then_some(Reminder)
    }
}

/// The hint on a new line of an entry: why the last line has not run.
struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "  go on, or end with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Validator for SqlInput {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let entry = context.input();
        let is_whole = is_command(entry) || Lexemes::of(entry).is_complete(entry);
        Ok(if is_whole {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Completer for SqlInput {
    type Candidate = Pair;

    fn complete(
        &self,
        entry: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        candidates(&mut self.0.borrow_mut().session, entry, at)
    }
}

impl Highlighter for SqlInput {
    fn highlight<'a>(&self, entry: &'a str, _: usize) -> Cow<'a, str> {
        if is_command(entry) || !console::colors_enabled() {
            return entry.into();
        }
        let lexemes = Lexemes::of(entry);
        let mut styled = String::new();
        for lexeme in &lexemes.read {
            let text = &entry[lexeme.range.clone()];
            styled += &style_of(&lexeme.token).apply_to(text).to_string();
        }
        // What cannot be read yet is mostly a string that is still being typed.
        styled += &Style::new()
            .green()
            .apply_to(&entry[lexemes.rest])
            .to_string();
        styled.into()
    }

    fn highlight_hint<'a>(&self, hint: &'a str) -> Cow<'a, str> {
        Style::new().dim().apply_to(hint).to_string().into()
    }

    fn highlight_char(&self, entry: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor && entry.len() < MAX_REDRAWN_BYTES
    }
}

fn style_of(token: &Token) -> Style {
    let is_keyword = |word: &str| {
        KEYWORDS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(word))
    };
    match token {
        Token::Word(word) if word.quote_style.is_none() && is_keyword(&word.value) => {
            Style::new().blue().bold()
        }
        Token::Number(..) | Token::Placeholder(_) => Style::new().magenta(),
        _ if string(token).is_some() => Style::new().green(),
        _ if is_comment(token) => Style::new().dim(),
        _ => Style::new(),
    }
}
