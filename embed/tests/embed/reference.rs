//! Vectors of texts that fit in one window, compared with those of sentence-transformers.

use pramen_embed::Embedder;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::{ARCHITECTURES, Model, TRANSFORMER, difference, fixtures, words};

/// Tighter than the 1e-4 that is promised, so that the two kinds of GELU can be told apart.
const TOLERANCE: f32 = 2e-5;

/// An entry of `cases.json`.
#[derive(Deserialize)]
struct Case {
    name: String,
    model: String,
    replace: Map<String, Value>,
    update: Map<String, Value>,
    prompt_name: Option<String>,
    texts: Vec<String>,
    vectors: Vec<Vec<f32>>,
}

impl Case {
    fn load(&self) -> Embedder {
        let model = Model::copy(&self.model);
        for (file, content) in &self.replace {
            match content {
                Value::Null => model.remove(file),
                content => model.replace(file, content.clone()),
            };
        }
        for (file, changes) in &self.update {
            model.update(file, changes.clone());
        }
        model.load(self.prompt_name.as_deref()).unwrap()
    }
}

#[test]
fn vectors_equal_those_of_sentence_transformers() {
    let json = std::fs::read(fixtures().join("cases.json")).unwrap();
    let cases: Vec<Case> = serde_json::from_slice(&json).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let embedder = case.load();
        for (text, expected) in case.texts.iter().zip(&case.vectors) {
            let vector = &embedder.embed(&[text]).unwrap()[0].vector;
            let error = difference(vector, expected);
            assert!(error < TOLERANCE, "{}: {text:?} is {error} off", case.name);
            assert_eq!(embedder.config().dimensions(), expected.len());
        }
    }
}

#[test]
fn a_folder_of_four_files_is_normalised() {
    let model = Model::copy("bert");
    let expected = model.vector("The parcel came late.");
    model.remove_optional_files();
    assert_eq!(model.vector("The parcel came late."), expected);
}

#[test]
fn tensors_may_have_a_prefix_and_old_names() {
    let prefixes = ["bert", "mpnet", "roberta", "roberta"];
    for (architecture, prefix) in ARCHITECTURES.into_iter().zip(prefixes) {
        let model = Model::copy(architecture);
        let expected = model.vector("one two");
        model.change_tensors(|name, tensor| {
            let name = name.replace("LayerNorm.weight", "LayerNorm.gamma");
            let name = name.replace("LayerNorm.bias", "LayerNorm.beta");
            (format!("{prefix}.{name}"), tensor)
        });
        assert_eq!(model.vector("one two"), expected);
    }
}

#[test]
fn padding_and_truncation_in_the_tokenizer_file_are_ignored() {
    let model = Model::copy("bert");
    let expected = [model.vector("one"), model.vector(&words(50, 0))];
    let changes = json!({
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 8},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
    });
    model.update("tokenizer.json", changes);
    assert_eq!([model.vector("one"), model.vector(&words(50, 0))], expected);
}

#[test]
fn the_window_size_is_the_modules_or_the_tokenizers_within_the_encoders() {
    let model = Model::copy("xlm-roberta");
    let window_size = || model.config(None).unwrap().window_size();
    model.update("tokenizer_config.json", json!({"model_max_length": 1e30}));
    assert_eq!(window_size(), 128);
    model.update("tokenizer_config.json", json!({"model_max_length": 64}));
    assert_eq!(window_size(), 64);
    model.update(TRANSFORMER, json!({"max_seq_length": 100}));
    assert_eq!(window_size(), 100);
    model.update(TRANSFORMER, json!({"max_seq_length": 1000}));
    assert_eq!(window_size(), 128);
}

#[test]
fn no_bit_of_a_vector_depends_on_its_neighbours_or_its_thread() {
    let texts: Vec<_> = (0..40).map(|seed| words(seed * seed % 333, seed)).collect();
    let texts: Vec<_> = texts.iter().map(String::as_str).collect();
    for architecture in ARCHITECTURES {
        let embedder = Model::copy(architecture).load(None).unwrap();
        let bits_in_calls_of = |size: usize| -> Vec<u32> {
            let calls = texts.chunks(size);
            let embeddings = calls.flat_map(|texts| embedder.embed(texts).unwrap());
            let values = embeddings.flat_map(|embedding| embedding.vector);
            values.map(f32::to_bits).collect()
        };
        let alone = bits_in_calls_of(1);
        std::thread::scope(|scope| {
            for size in [2, 7, 40] {
                let alone = &alone;
                scope.spawn(move || assert!(bits_in_calls_of(size) == *alone));
            }
        });
    }
}

#[test]
fn no_texts_give_no_vectors() {
    let embedder = Model::copy("bert").load(None).unwrap();
    assert_eq!(embedder.embed(&[]).unwrap(), []);
}
