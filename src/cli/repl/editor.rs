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

/// Held by whoever reads the terminal: a question may outlive its statement.
static KEYBOARD: Mutex<()> = Mutex::new(());

pub(super) struct Editor {
    lines: rustyline::Editor<Helper, FileHistory>,
    /// The entries as the file keeps them. Those in `lines` are as typed, so that they can be run
    /// again.
    kept: FileHistory,
    file: Option<PathBuf>,
}

fn failure(error: ReadlineError) -> Error {
    Error::invalid(format!("cannot use the terminal: {error}"))
}

impl Editor {
    pub(super) fn try_new(prompt: Rc<RefCell<Prompt>>) -> Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true);
        let config = config
            .history_ignore_space(true)
            .max_history_size(2000)
            .map_err(failure)?
            .build();
        let (mut kept, file) = (
            FileHistory::with_config(&config),
            std::env::home_dir().map(|home| home.join(".pramen_history")),
        );
        let mut lines = rustyline::Editor::with_config(config).map_err(failure)?;
        lines.set_helper(Some(Helper(prompt)));
        if let Some(file) = &file {
            // The prompt works without a history.
            let _ = (lines.load_history(file), kept.load(file));
        }
        Ok(Self { lines, kept, file })
    }

    /// Nothing at the end of input.
    pub(super) fn read(&mut self, prompt: &str) -> Result<Option<String>> {
        let _keyboard = KEYBOARD.lock();
        let entry = loop {
            match progress::aside(|| self.lines.readline(prompt)) {
                Ok(entry) if !entry.trim().is_empty() => break entry,
                Ok(_) | Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(failure(error)),
            }
        };
        let is_assignment = entry.trim_start().starts_with("\\set");
        let _ = self.lines.add_history_entry(&entry);
        if let Some(file) = self.file.as_ref().filter(|_| !is_assignment) {
            let _ = self
                .kept
                .add(&masked(&entry))
                .and_then(|_| self.kept.append(file));
        }
        Ok(Some(entry))
    }
}

/// Whether the answer to `question` is yes.
pub(super) fn ask(question: &str) -> bool {
    let _keyboard = KEYBOARD.lock();
    let answer = progress::aside(|| DefaultEditor::new()?.readline(question));
    answer.is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

struct Helper(Rc<RefCell<Prompt>>);

impl rustyline::Helper for Helper {}

impl Hinter for Helper {
    type Hint = Reminder;

    fn hint(&self, entry: &str, at: usize, _: &Context<'_>) -> Option<Reminder> {
        (at == entry.len() && entry.ends_with('\n')).then_some(Reminder)
    }
}

/// On a new line: why the last one has not run.
struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "  go on, or end with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Validator for Helper {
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

impl Completer for Helper {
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

impl Highlighter for Helper {
    fn highlight<'a>(&self, entry: &'a str, _: usize) -> Cow<'a, str> {
        if is_command(entry) || !console::colors_enabled() {
            return entry.into();
        }
        let lexemes = Lexemes::of(entry);
        let style = |token: &Token| match token {
            Token::Word(word)
                if word.quote_style.is_none()
                    && KEYWORDS
                        .iter()
                        .any(|known| known.eq_ignore_ascii_case(&word.value)) =>
            {
                Style::new().blue().bold()
            }
            Token::Number(..) | Token::Placeholder(_) => Style::new().magenta(),
            _ if string(token).is_some() => Style::new().green(),
            _ if is_comment(token) => Style::new().dim(),
            _ => Style::new(),
        };
        let pieces = lexemes
            .tokens
            .iter()
            .map(|(token, range)| (style(token), range))
            .chain([(Style::new().green(), &lexemes.rest)]);
        pieces
            .map(|(style, range)| style.apply_to(&entry[range.clone()]).to_string())
            .collect::<String>()
            .into()
    }

    fn highlight_hint<'a>(&self, hint: &'a str) -> Cow<'a, str> {
        Style::new().dim().apply_to(hint).to_string().into()
    }

    fn highlight_char(&self, entry: &str, _: usize, kind: CmdKind) -> bool {
        // Each key redraws the whole entry, which a long paste would feel.
        kind != CmdKind::MoveCursor && entry.len() < 4096
    }
}
