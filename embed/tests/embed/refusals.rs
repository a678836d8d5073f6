//! Models that cannot be run are refused by name, without their weights.

use pramen_embed::{Config, Error, REQUIRED_FILES};
use serde_json::json;

use crate::model::{Model, POOLING, PROMPTS, TRANSFORMER};

#[track_caller]
fn assert_refused(model: &Model, name: &str) {
    let error = model.config(None).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    assert!(error.to_string().contains(name), "{error}");
}

#[test]
fn another_architecture_is_refused_from_its_configuration_alone() {
    let model = Model::copy("bert");
    model.replace("config.json", json!({"model_type": "gpt2", "n_embd": 768}));
    let lookup = |file: &str| {
        assert_eq!(file, "config.json");
        Some(model.path(file))
    };
    assert_eq!(
        Config::read(&lookup, None).unwrap_err().to_string(),
        "config.json: the architecture `gpt2` is not supported, \
         only `bert`, `mpnet`, `roberta` and `xlm-roberta`"
    );
}

#[test]
fn an_unknown_value_is_refused_by_name() {
    let cases = [
        ("config.json", "hidden_act", "swish"),
        ("config.json", "position_embedding_type", "relative_key"),
        (POOLING, "pooling_mode", "median"),
        (PROMPTS, "model_type", "SparseEncoder"),
        (TRANSFORMER, "transformer_task", "fill-mask"),
        (
            "2_Normalize/config.json",
            "module_input_name",
            "token_embeddings",
        ),
    ];
    for (file, key, value) in cases {
        assert_refused(Model::copy("bert").update(file, json!({key: value})), value);
    }
}

#[test]
fn a_setting_that_is_not_implemented_is_refused_by_name() {
    let cases = [
        ("config.json", "is_decoder", json!(true)),
        ("config.json", "auto_map", json!({"AutoModel": "own.Model"})),
        ("config.json", "quantization_config", json!({"bits": 4})),
        ("config.json", "relative_attention_num_buckets", json!(64)),
        (POOLING, "pooling_mode_median_tokens", json!(true)),
        (
            TRANSFORMER,
            "tokenizer_args",
            json!({"model_max_length": 8}),
        ),
    ];
    for (file, key, value) in cases {
        assert_refused(Model::copy("mpnet").update(file, json!({key: value})), key);
    }
}

#[test]
fn another_module_is_refused_by_name() {
    for class in ["sentence_transformers.models.Dense", "own.Normalize"] {
        let model = Model::copy("bert");
        let mut modules = model.json("modules.json");
        modules[2]["type"] = json!(class);
        assert_refused(model.replace("modules.json", modules), class);
    }
    assert_refused(
        Model::copy("bert").replace("modules.json", json!([])),
        "Pooling",
    );
}

#[test]
fn an_unknown_prompt_is_an_error_that_lists_the_known_ones() {
    let model = Model::copy("bert");
    model.update(
        PROMPTS,
        json!({"prompts": {"query": "q: ", "passage": "p: "}}),
    );
    assert_eq!(
        model.config(Some("title")).unwrap_err().to_string(),
        "it has no prompt named `title`, only `passage`, `query`"
    );
}

#[test]
fn a_missing_file_is_named() {
    for &file in REQUIRED_FILES {
        let error = Model::copy("bert").remove(file).config(None).unwrap_err();
        assert_eq!(error, Error::MissingFile { file });
    }
}
