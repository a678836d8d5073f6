//! Damaged files, and files that disagree with each other, give errors and never panics.

use pramen_embed::{Error, OPTIONAL_FILES, REQUIRED_FILES, WEIGHTS_FILE};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::model::{ARCHITECTURES, Model, PROMPTS, TRANSFORMER, words};

#[track_caller]
fn assert_fails(model: &Model, expected: &str) {
    let result = model.load(None).and_then(|model| model.embed(&["one"]));
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_file_that_is_cut_short_is_named() {
    for file in [REQUIRED_FILES, OPTIONAL_FILES, &[WEIGHTS_FILE]].concat() {
        let model = Model::copy("bert");
        let Ok(bytes) = std::fs::read(model.path(file)) else {
            continue;
        };
        for len in [0, 9, bytes.len() - 2] {
            let error = model.write(file, &bytes[..len]).load(None).unwrap_err();
            assert!(matches!(error, Error::InvalidFile { file: named, .. } if named == file));
        }
    }
}

#[test]
fn weights_in_another_format_are_an_error() {
    let model = Model::copy("bert");
    model.write(WEIGHTS_FILE, "a pointer to a large file, left by Git");
    assert_fails(&model, "not in the safetensors format");
}

#[test]
fn sizes_that_disagree_with_the_weights_or_the_tokenizer_are_errors() {
    let cases = [
        ("hidden_size", 48, "shape"),
        ("intermediate_size", 41, "shape"),
        ("max_position_embeddings", 4_000_000_000_u32, "shape"),
        (
            "num_hidden_layers",
            4_000_000_000,
            "no tensor `encoder.layer.2.",
        ),
        ("num_attention_heads", 5, "do not divide"),
        ("num_attention_heads", 0, "nonzero"),
        ("vocab_size", 10, "token id"),
    ];
    for (key, value, expected) in cases {
        let model = Model::copy("bert");
        assert_fails(model.update("config.json", json!({key: value})), expected);
    }
}

#[test]
fn a_window_without_room_for_a_text_is_an_error() {
    let model = Model::copy("bert");
    assert_fails(
        model.update(TRANSFORMER, json!({"max_seq_length": 2})),
        "no room",
    );

    let prompts = json!({"prompts": {"long": words(298, 0)}, "default_prompt_name": "long"});
    assert_fails(Model::copy("bert").update(PROMPTS, prompts), "no room");
}

#[test]
fn integer_weights_are_refused() {
    let model = Model::copy("bert");
    model.change_tensors(|name, tensor| {
        let integers = TensorView::new(Dtype::I32, tensor.shape().to_vec(), tensor.data());
        (name, integers.unwrap())
    });
    assert_fails(&model, "I32");
}

#[test]
fn weights_that_are_not_numbers_are_an_error() {
    static NOT_NUMBERS: [u8; 24 * 4] = [0xff; 24 * 4];
    let model = Model::copy("bert");
    model.change_tensors(|name, tensor| {
        if name != "embeddings.LayerNorm.bias" {
            return (name, tensor);
        }
        (
            name,
            TensorView::new(Dtype::F32, vec![24], &NOT_NUMBERS).unwrap(),
        )
    });
    for mode in ["mean", "max"] {
        model.update("1_Pooling/config.json", json!({"pooling_mode": mode}));
        assert_fails(&model, "not finite");
    }
}

#[test]
fn a_damaged_stage_of_the_tokenizer_is_an_error() {
    let template = json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "[ABSENT]", "type_id": 0}}],
        "pair": [],
        "special_tokens": {},
    });
    let cases = [
        json!({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"}}),
        json!({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAAAA=="}}),
        json!({"post_processor": template}),
        json!({"post_processor": null}),
    ];
    for changes in cases {
        let model = Model::copy("xlm-roberta");
        assert_fails(model.update("tokenizer.json", changes), "tokenizer.json");
    }
}

#[test]
fn no_value_of_a_setting_causes_a_panic() {
    let values = json!([
        null,
        0,
        1,
        -1,
        129,
        4_294_967_295_u32,
        1e30,
        "",
        [],
        {},
        true
    ]);
    let text = format!("<pad> {}", words(140, 0));
    for architecture in ARCHITECTURES {
        let model = Model::copy(architecture);
        for file in [REQUIRED_FILES, OPTIONAL_FILES].concat() {
            if !model.path(file).exists() {
                continue;
            }
            let original = model.json(file);
            let Value::Object(settings) = &original else {
                continue;
            };
            for key in settings.keys() {
                for value in values.as_array().unwrap() {
                    model.update(file, json!({key: value}));
                    if let Ok(embedder) = model.load(None) {
                        embedder.config().matches_first_release(&text);
                        let _either_outcome = embedder.embed(&["", &text]);
                    }
                }
                model.replace(file, original.clone());
            }
        }
    }
}
