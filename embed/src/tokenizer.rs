//! Text to token ids, by `tokenizer.json` and the settings that override parts of it.
//!
//! The `tokenizers` library needs many times a text's size in memory, so a long text is
//! handed to it in [`chunks`].

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Deserialize;
use tokenizers::normalizers::{self, Lowercase};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{
    AddedVocabulary, Encoding, Model, NormalizerWrapper, OffsetReferential, OffsetType,
    PreTokenizer, PreTokenizerWrapper, Token,
};

use crate::architecture::{Architecture, Family};
use crate::error::{Error, Result};
use crate::folder::{Folder, TOKENIZER_FILE as FILE, TOKENIZER_SETTINGS_FILE};

/// A chunk ends with the first word that ends after this many bytes.
const CHUNK_BYTES: usize = 16 << 10;
/// A chunk in which no word ends is cut here. That may change the tokens on each side of the cut.
const MAX_CHUNK_BYTES: usize = 256 << 10;

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
pub(crate) struct TokenizerSettings {
    /// A float, because "no limit" is written as 1e30.
    pub(crate) model_max_length: Option<f64>,
    tokenizer_class: Option<String>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    add_prefix_space: Option<bool>,
}

impl TokenizerSettings {
    pub(crate) fn read(folder: Folder<'_>) -> Result<Self> {
        let settings = folder.optional_json(TOKENIZER_SETTINGS_FILE)?;
        Ok(settings.unwrap_or_default())
    }

    /// The family whose tokenizer class the `transformers` library would use, if any. It need not
    /// be the encoder's: some BERT models have XLM-RoBERTa's vocabulary.
    fn family(&self, encoder: Family) -> Option<Family> {
        let Some(class) = &self.tokenizer_class else {
            return Some(encoder);
        };
        match class.trim_end_matches("Fast") {
            "BertTokenizer" => Some(Family::Bert),
            "MPNetTokenizer" => Some(Family::MpNet),
            "RobertaTokenizer" => Some(Family::Roberta),
            "XLMRobertaTokenizer" => Some(Family::XlmRoberta),
            _ => None,
        }
    }
}

/// The stages that turn a text into words, before the vocabulary splits those into tokens.
pub(crate) struct WordSplitter {
    added_tokens: AddedVocabulary,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl WordSplitter {
    fn of(tokenizer: &tokenizers::Tokenizer) -> Self {
        Self {
            added_tokens: tokenizer.get_added_vocabulary().clone(),
            normalizer: tokenizer.get_normalizer().cloned(),
            pre_tokenizer: tokenizer.get_pre_tokenizer().cloned(),
        }
    }
}

pub(crate) struct Tokenizer {
    library: tokenizers::Tokenizer,
    /// The stages with the model's settings applied.
    pub(crate) splitter: WordSplitter,
    /// The stages as `tokenizer.json` has them.
    pub(crate) stored_splitter: WordSplitter,
    /// The special tokens that open every window, such as `[CLS]`.
    pub(crate) opening: Vec<u32>,
    /// The special tokens that close every window, such as `[SEP]`.
    pub(crate) closing: Vec<u32>,
}

impl Tokenizer {
    /// `lowercase` is the `Transformer` module's setting, which comes on top of the tokenizer's.
    pub(crate) fn read(
        folder: Folder<'_>,
        architecture: &Architecture,
        settings: &TokenizerSettings,
        lowercase: bool,
    ) -> Result<Self> {
        let json = folder.bytes(FILE)?;
        let tokenizer = guarded(|| {
            let mut library = tokenizers::Tokenizer::from_bytes(json)?;
            library.with_padding(None).with_truncation(None)?;
            let stored_splitter = WordSplitter::of(&library);
            apply_settings(&mut library, settings, architecture.family)?;
            if lowercase {
                add_lowercasing(&mut library)?;
            }
            let (opening, closing) = special_tokens(&library)?;
            Ok(Self {
                splitter: WordSplitter::of(&library),
                stored_splitter,
                opening,
                closing,
                library,
            })
        })?;
        tokenizer.check_ids(architecture.vocabulary_size)?;
        Ok(tokenizer)
    }

    fn check_ids(&self, vocabulary_size: usize) -> Result<()> {
        let vocabulary = self.library.get_vocab(true);
        let ids = vocabulary
            .values()
            .chain(&self.opening)
            .chain(&self.closing);
        match ids.max() {
            Some(&id) if id as usize >= vocabulary_size => Err(Error::invalid(
                FILE,
                format!("it has the token id {id}, but `vocab_size` is {vocabulary_size}"),
            )),
            _ => Ok(()),
        }
    }

    /// The ids of a short text or a chunk, without the special tokens around them.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_words(&self.splitter, text, usize::MAX)
    }

    /// The ids of the words of `text`, until they number `limit` or more.
    pub(crate) fn encode_words(
        &self,
        splitter: &WordSplitter,
        text: &str,
        limit: usize,
    ) -> Result<Vec<u32>> {
        guarded(|| {
            let normalizer = splitter.normalizer.as_ref();
            let mut words = splitter
                .added_tokens
                .extract_and_normalize(normalizer, text);
            if let Some(pre_tokenizer) = &splitter.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            words.tokenize(|word| self.library.get_model().tokenize(word.get()))?;
            let mut ids = Vec::new();
            for (_, _, tokens) in words.get_splits(OffsetReferential::Original, OffsetType::None) {
                if ids.len() >= limit {
                    break;
                }
                ids.extend(tokens.iter().flatten().map(|token| token.id));
            }
            Ok(ids)
        })
    }
}

/// Calls into the `tokenizers` library, which panics on some malformed files.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| Error::invalid(FILE, error)),
        Err(_) => Err(Error::invalid(FILE, "it is malformed")),
    }
}

/// Overrides the stages that the tokenizer classes of the `transformers` library override.
fn apply_settings(
    tokenizer: &mut tokenizers::Tokenizer,
    settings: &TokenizerSettings,
    encoder: Family,
) -> tokenizers::Result<()> {
    match settings.family(encoder) {
        Some(Family::Bert | Family::MpNet) => {
            if let Some(&NormalizerWrapper::BertNormalizer(mut bert)) = tokenizer.get_normalizer() {
                bert.lowercase = settings.do_lower_case.unwrap_or(bert.lowercase);
                bert.strip_accents = settings.strip_accents.or(bert.strip_accents);
                if let Some(splits_chinese) = settings.tokenize_chinese_chars {
                    bert.handle_chinese_chars = splits_chinese;
                }
                tokenizer.with_normalizer(Some(bert))?;
            }
        }
        Some(Family::Roberta) => {
            if let Some(&PreTokenizerWrapper::ByteLevel(stored)) = tokenizer.get_pre_tokenizer()
                && let Some(adds_space) = settings.add_prefix_space
            {
                tokenizer.with_pre_tokenizer(Some(stored.add_prefix_space(adds_space)));
            }
        }
        // Some files lack the split at white space, and would make a token of a trailing space.
        Some(Family::XlmRoberta) => {
            let scheme = match settings.add_prefix_space {
                Some(false) => PrependScheme::Never,
                _ => PrependScheme::Always,
            };
            let word_marker = Metaspace::new('▁', scheme, true);
            let stages = vec![WhitespaceSplit.into(), word_marker.into()];
            tokenizer.with_pre_tokenizer(Some(Sequence::new(stages)));
        }
        None => {}
    }
    Ok(())
}

fn add_lowercasing(tokenizer: &mut tokenizers::Tokenizer) -> tokenizers::Result<()> {
    let mut stages = vec![Lowercase.into()];
    stages.extend(tokenizer.get_normalizer().cloned());
    tokenizer.with_normalizer(Some(normalizers::Sequence::new(stages)))?;
    Ok(())
}

/// The ids that the tokenizer puts before a text and after it, found by giving it a placeholder.
fn special_tokens(tokenizer: &tokenizers::Tokenizer) -> tokenizers::Result<(Vec<u32>, Vec<u32>)> {
    const PLACEHOLDER: u32 = u32::MAX;
    let text = Encoding::from_tokens(vec![Token::new(PLACEHOLDER, "a".into(), (0, 1))], 0);
    let window = tokenizer.post_process(text, None, true)?;
    if window.get_type_ids().iter().any(|&type_id| type_id != 0) {
        return Err("its `post_processor` gives a single text a token type other than 0".into());
    }
    let parts: Vec<_> = window.get_ids().split(|&id| id == PLACEHOLDER).collect();
    match parts[..] {
        [opening, closing] if window.len() > 1 => Ok((opening.to_vec(), closing.to_vec())),
        _ => Err("its `post_processor` does not put special tokens around a text".into()),
    }
}

/// `text` in pieces that end where words do, and so give the same tokens as the whole. There is
/// always a first piece, even if it is empty.
pub(crate) fn chunks(text: &str) -> impl Iterator<Item = &str> {
    let mut remaining = Some(text);
    std::iter::from_fn(move || {
        let text = remaining?;
        let (chunk, rest) = text.split_at(chunk_len(text));
        remaining = (!rest.is_empty()).then_some(rest);
        Some(chunk)
    })
}

fn chunk_len(text: &str) -> usize {
    let bytes = text.as_bytes();
    let ends_word = |&index: &usize| {
        matches!(bytes[index], b' ' | b'\t' | b'\n' | b'\r')
            && !text[..index].ends_with(char::is_whitespace)
    };
    let max_len = text.floor_char_boundary(MAX_CHUNK_BYTES);
    (CHUNK_BYTES..max_len).find(ends_word).unwrap_or(max_len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_end_where_words_do() {
        let text = "naïve  words\n".repeat(10_000);
        let pieces: Vec<_> = chunks(&text).collect();
        assert_eq!(pieces.concat(), text);
        assert!(pieces.len() > 5);
        for pair in pieces.windows(2) {
            assert!(pair[0].ends_with(char::is_alphabetic));
            assert!(pair[1].starts_with(char::is_whitespace));
        }
    }

    #[test]
    fn a_text_without_spaces_is_cut_between_characters() {
        let text = "語".repeat(MAX_CHUNK_BYTES);
        let pieces: Vec<_> = chunks(&text).collect();
        assert_eq!(pieces.concat(), text);
        assert!(pieces.iter().all(|piece| piece.len() <= MAX_CHUNK_BYTES));
    }
}
