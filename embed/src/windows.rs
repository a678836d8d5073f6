//! Splits a text into windows: runs of token ids that the encoder takes in one pass.
//!
//! Every window is the opening special tokens, the prompt, as much of the text as fits, and the
//! closing special tokens. Windows do not overlap, and all but the last are full.

use crate::error::{Error, Result};
use crate::folder::{ARCHITECTURE_FILE, PROMPTS_FILE};
use crate::tokenizer::{Tokenizer, chunks};

pub(crate) struct Windows {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) prompt: String,
    prompt_ids: Vec<u32>,
    /// The most tokens in a window, of every kind. It leaves room for a token of the text.
    pub(crate) size: usize,
}

impl Windows {
    pub(crate) fn new(tokenizer: Tokenizer, prompt: &str, size: usize) -> Result<Self> {
        let prompt_ids = tokenizer.encode(prompt)?;
        let special_tokens = tokenizer.opening.len() + tokenizer.closing.len();
        if size <= special_tokens {
            let reason = format!("a sequence length of {size} leaves no room for a text");
            return Err(Error::invalid(ARCHITECTURE_FILE, reason));
        }
        if size <= special_tokens + prompt_ids.len() {
            let reason = format!("the prompt leaves no room for a text in {size} tokens");
            return Err(Error::invalid(PROMPTS_FILE, reason));
        }
        Ok(Self {
            tokenizer,
            prompt: prompt.to_owned(),
            prompt_ids,
            size,
        })
    }

    /// How many tokens of a window count as its prompt. With a prompt, the opening tokens do too.
    pub(crate) fn prompt_len(&self) -> usize {
        if self.prompt.is_empty() {
            return 0;
        }
        self.tokenizer.opening.len() + self.prompt_ids.len()
    }

    /// The windows of `text`, of which there is at least one. The text is tokenised as they are
    /// asked for, so memory does not grow with its length.
    pub(crate) fn split<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Vec<u32>>> {
        let mut tokens = self.tokens(text).peekable();
        let mut is_first = true;
        std::iter::from_fn(move || {
            let mut window = self.tokenizer.opening.clone();
            // The first window's prompt comes with the text's tokens.
            if !std::mem::take(&mut is_first) {
                tokens.peek()?;
                window.extend(&self.prompt_ids);
            }
            let room = self.size - window.len() - self.tokenizer.closing.len();
            for token in tokens.by_ref().take(room) {
                match token {
                    Ok(id) => window.push(id),
                    Err(error) => return Some(Err(error)),
                }
            }
            window.extend(&self.tokenizer.closing);
            Some(Ok(window))
        })
    }

    /// The ids of the prompt and the text. The two are tokenised as one string, as
    /// sentence-transformers does, because a token may span them.
    fn tokens<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<u32>> {
        chunks(text).enumerate().flat_map(|(index, chunk)| {
            let prompt = if index == 0 { &self.prompt } else { "" };
            match self.tokenizer.encode(&[prompt, chunk].concat()) {
                Ok(ids) => ids.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }
}
