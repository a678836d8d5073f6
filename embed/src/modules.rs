//! The chain of modules in `modules.json`, and the settings of those around the pooling.
//!
//! The chain that can be run is `Transformer`, `Pooling` and, optionally, `Normalize`.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::folder::{Folder, MODULES_FILE, NORMALIZE_FILE, TRANSFORMER_FILES};

/// Each module's class, and the folder of its files.
const CHAIN: [(&str, &str); 3] = [
    ("Transformer", ""),
    ("Pooling", "1_Pooling"),
    ("Normalize", "2_Normalize"),
];
const SUPPORTED_CHAIN: &str =
    "Transformer in the model's own folder, Pooling in 1_Pooling, and Normalize in 2_Normalize";

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    python_path: String,
    path: String,
}

impl Module {
    /// The name of the class, if it is one of sentence-transformers' own. The packages between the
    /// library's name and the class's differ from version to version.
    fn class(&self) -> Option<&str> {
        let inner_path = self.python_path.strip_prefix("sentence_transformers.")?;
        inner_path.rsplit('.').next()
    }
}

/// Checks the chain, and returns whether it ends by scaling vectors to a length of one.
pub(crate) fn read_normalizes(folder: Folder<'_>) -> Result<bool> {
    let Some(modules) = folder.optional_json::<Vec<Module>>(MODULES_FILE)? else {
        // Users have stored normalised vectors from folders without this file.
        return Ok(true);
    };
    for (index, module) in modules.iter().enumerate() {
        let is_expected = CHAIN
            .get(index)
            .is_some_and(|&(class, path)| module.class() == Some(class) && module.path == path);
        if !is_expected {
            let feature = format!("the module `{}` in `{}`", module.python_path, module.path);
            return Err(Error::unsupported(MODULES_FILE, feature, SUPPORTED_CHAIN));
        }
    }
    if modules.len() < 2 {
        let feature = "a model without a Pooling module";
        return Err(Error::unsupported(MODULES_FILE, feature, SUPPORTED_CHAIN));
    }
    let normalizes = modules.len() == CHAIN.len();
    if normalizes {
        let settings = folder.optional_json(NORMALIZE_FILE)?.unwrap_or_default();
        check_defaults(NORMALIZE_FILE, &settings, |_, value| {
            value == "sentence_embedding"
        })?;
    }
    Ok(normalizes)
}

/// The settings of the `Transformer` module.
#[derive(Default, Deserialize)]
pub(crate) struct TransformerSettings {
    pub(crate) max_seq_length: Option<usize>,
    pub(crate) do_lower_case: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl TransformerSettings {
    pub(crate) fn read(folder: Folder<'_>) -> Result<Self> {
        for file in TRANSFORMER_FILES {
            if let Some(settings) = folder.optional_json::<Self>(file)? {
                check_defaults(file, &settings.others, is_neutral_transformer_setting)?;
                return Ok(settings);
            }
        }
        Ok(Self::default())
    }
}

/// Whether a setting leaves the vectors as they are without it.
fn is_neutral_transformer_setting(key: &str, value: &Value) -> bool {
    match key {
        "transformer_task" => value == "feature-extraction",
        "module_output_name" => value == "token_embeddings",
        "modality_config" => {
            let text = json!({"method": "forward", "method_output_name": "last_hidden_state"});
            *value == json!({ "text": text })
        }
        "unpad_inputs" => true,
        _ => *value == json!({}),
    }
}

/// Refuses the first setting that is neither null nor neutral.
fn check_defaults(
    file: &'static str,
    settings: &Map<String, Value>,
    is_neutral: fn(&str, &Value) -> bool,
) -> Result<()> {
    for (key, value) in settings {
        if !value.is_null() && !is_neutral(key, value) {
            let feature = format!("the setting `{key}` = {value}");
            return Err(Error::unsupported(file, feature, "its default"));
        }
    }
    Ok(())
}
