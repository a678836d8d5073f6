//! Texts that are longer than a window.

use serde_json::json;

use crate::model::{ARCHITECTURES, Model, POOLING, PROMPTS, TRANSFORMER, difference, words};

/// The mean of the vectors of `text`'s runs of `run_len` words, weighted by their tokens.
fn mean_of_runs(model: &Model, text: &str, run_len: usize) -> Vec<f32> {
    let words: Vec<_> = text.split(' ').collect();
    let runs: Vec<_> = words.chunks(run_len).map(|run| run.join(" ")).collect();
    let runs: Vec<_> = runs.iter().map(String::as_str).collect();
    let embeddings = model.load(None).unwrap().embed(&runs).unwrap();
    let tokens: u64 = embeddings.iter().map(|embedding| embedding.tokens).sum();
    let mut mean = vec![0.0; embeddings[0].vector.len()];
    for embedding in embeddings {
        for (mean, value) in mean.iter_mut().zip(embedding.vector) {
            *mean += value * embedding.tokens as f32 / tokens as f32;
        }
    }
    mean
}

#[test]
fn long_texts_that_start_alike_differ() {
    let start = words(260, 0);
    let first = format!("{start} {}", words(1740, 1));
    let second = format!("{start}{}", " good".repeat(1740));
    for architecture in ARCHITECTURES {
        let model = Model::copy(architecture);
        model.update(TRANSFORMER, json!({"max_seq_length": 256}));
        assert!(difference(&model.vector(&first), &model.vector(&second)) > 0.01);
    }
}

#[test]
fn a_long_text_is_the_mean_of_its_windows() {
    // Long enough to be tokenised in several chunks.
    let text = words(8000, 1);
    for architecture in ["bert", "mpnet", "xlm-roberta"] {
        for mode in ["mean", "cls", "max"] {
            let model = Model::copy(architecture);
            model.remove_normalize_module();
            model.update(POOLING, json!({"pooling_mode": mode}));
            model.update(TRANSFORMER, json!({"max_seq_length": 128}));
            let expected = mean_of_runs(&model, &text, 126);
            assert!(difference(&model.vector(&text), &expected) < 1e-5);
        }
    }
}

#[test]
fn every_window_has_the_prompt() {
    let text = words(100, 1);
    let prompts = json!({"prompts": {"query": "query: "}, "default_prompt_name": "query"});
    for includes_prompt in [true, false] {
        let model = Model::copy("bert");
        model.remove_normalize_module();
        model.update(PROMPTS, prompts.clone());
        model.update(POOLING, json!({"include_prompt": includes_prompt}));
        model.update(TRANSFORMER, json!({"max_seq_length": 20}));
        let expected = mean_of_runs(&model, &text, 16);
        assert!(difference(&model.vector(&text), &expected) < 1e-5);
    }
}

#[test]
fn the_mean_is_normalised_and_not_the_windows() {
    let text = words(700, 1);
    let model = Model::copy("bert");
    let normalised = model.vector(&text);
    let mean = model.remove_normalize_module().vector(&text);
    let length = mean.iter().map(|value| value * value).sum::<f32>().sqrt();
    let expected: Vec<_> = mean.iter().map(|value| value / length).collect();
    assert!(difference(&normalised, &expected) < 1e-6);
}

#[test]
fn tokens_count_the_special_ones_of_every_window() {
    let model = Model::copy("bert");
    model.update(TRANSFORMER, json!({"max_seq_length": 10}));
    let embedder = model.load(None).unwrap();
    for (word_count, tokens) in [(0, 2), (8, 10), (9, 13), (16, 20), (17, 23)] {
        let embeddings = embedder.embed(&[&words(word_count, 0)]).unwrap();
        assert_eq!(embeddings[0].tokens, tokens);
    }
}
