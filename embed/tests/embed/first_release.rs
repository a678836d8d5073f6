//! Which of the first release's vectors are still right.

use serde_json::{Value, json};
use tokenizers::{Tokenizer, TruncationParams};

use crate::model::{Model, POOLING, PROMPTS, TRANSFORMER, words};

fn matches(model: &Model, text: &str) -> bool {
    model.config(None).unwrap().matches_first_release(text)
}

fn matches_with(file: &str, changes: Value, text: &str) -> bool {
    matches(Model::copy("bert").update(file, changes), text)
}

#[test]
fn a_text_matches_exactly_if_the_first_release_read_all_of_it() {
    let model = Model::copy("bert");
    model.update(TRANSFORMER, json!({"max_seq_length": 256}));
    let embedder = model.load(None).unwrap();
    // The tokenizer as the first release set it up.
    let mut tokenizer = Tokenizer::from_file(model.path("tokenizer.json")).unwrap();
    let truncation = TruncationParams {
        max_length: 256,
        ..TruncationParams::default()
    };
    tokenizer.with_truncation(Some(truncation)).unwrap();

    for word_count in (250..260).chain([0, 1, 600]) {
        for last_word in ["", "abcde"] {
            let text = format!("{} {last_word}", words(word_count, 0));
            let first = tokenizer.encode(text.as_str(), true).unwrap();
            let further: usize = first.get_overflowing().iter().map(|next| next.len()).sum();
            let tokens = embedder.embed(&[&text]).unwrap()[0].tokens;
            assert_eq!(
                embedder.config().matches_first_release(&text),
                (first.len() + further) as u64 == tokens,
                "{word_count} words and {last_word:?}"
            );
        }
    }
}

#[test]
fn with_another_window_size_a_text_must_fit_in_both() {
    for (size, max_words) in [(128, 126), (300, 254)] {
        let model = Model::copy("bert");
        model.update(TRANSFORMER, json!({"max_seq_length": size}));
        assert!(matches(&model, &words(max_words, 0)));
        assert!(!matches(&model, &words(max_words + 1, 0)));
    }
}

#[test]
fn pooling_matches_if_the_first_release_understood_it() {
    let cases = [
        (json!({"pooling_mode_mean_tokens": true}), true),
        (json!({"pooling_mode_cls_token": true}), true),
        (json!({"pooling_mode": "mean"}), true),
        (json!({"pooling_mode": "mean_sqrt_len_tokens"}), true),
        (json!({"include_prompt": false}), true),
        (json!({"pooling_mode": "cls"}), false),
        (json!({"pooling_mode": ["mean", "max"]}), false),
        (json!({"pooling_mode_max_tokens": true}), false),
    ];
    for (pooling, expected) in cases {
        let model = Model::copy("bert");
        model.replace(POOLING, pooling.clone());
        assert_eq!(matches(&model, "one two"), expected, "{pooling}");
    }
}

#[test]
fn settings_that_the_first_release_ignored_matter_only_if_they_change_the_vector() {
    let prompt = |text| json!({"prompts": {"query": text}, "default_prompt_name": "query"});
    assert!(matches_with(PROMPTS, prompt(""), "one"));
    assert!(!matches_with(PROMPTS, prompt("query: "), "one"));
    assert!(matches_with(PROMPTS, json!({"truncate_dim": 24}), "one"));
    assert!(!matches_with(PROMPTS, json!({"truncate_dim": 23}), "one"));

    let cased = json!({"do_lower_case": false});
    assert!(matches_with("tokenizer_config.json", cased.clone(), "the"));
    assert!(!matches_with("tokenizer_config.json", cased, "The"));
    assert!(matches_with(
        TRANSFORMER,
        json!({"do_lower_case": true}),
        "The"
    ));
}

#[test]
fn only_normalised_bert_models_match() {
    assert!(matches(Model::copy("bert").remove_optional_files(), "one"));
    assert!(!matches(
        Model::copy("bert").remove_normalize_module(),
        "one"
    ));
    assert!(!matches(&Model::copy("mpnet"), "one"));
}
