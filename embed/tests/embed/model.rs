//! A copy of one of the fixtures' models, whose files a test can change.

use std::fs;
use std::path::{Path, PathBuf};

use pramen_embed::{Config, Embedder, Error, OPTIONAL_FILES, REQUIRED_FILES, WEIGHTS_FILE};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::Value;
use tempfile::TempDir;

pub const ARCHITECTURES: [&str; 4] = ["bert", "mpnet", "roberta", "xlm-roberta"];
pub const POOLING: &str = "1_Pooling/config.json";
pub const PROMPTS: &str = "config_sentence_transformers.json";
pub const TRANSFORMER: &str = "sentence_bert_config.json";

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

pub struct Model {
    folder: TempDir,
}

impl Model {
    /// Copies only the files that the crate lists, as a download would.
    pub fn copy(architecture: &str) -> Self {
        let model = Self {
            folder: TempDir::new().unwrap(),
        };
        for file in [REQUIRED_FILES, OPTIONAL_FILES, &[WEIGHTS_FILE]].concat() {
            if let Ok(bytes) = fs::read(fixtures().join(architecture).join(file)) {
                model.write(file, bytes);
            }
        }
        model
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(file)).unwrap()).unwrap()
    }

    pub fn write(&self, file: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    pub fn replace(&self, file: &str, json: Value) -> &Self {
        self.write(file, json.to_string())
    }

    /// Sets the keys of `changes` in a file.
    pub fn update(&self, file: &str, changes: Value) -> &Self {
        let mut json = self.json(file);
        for (key, value) in changes.as_object().unwrap() {
            json[key] = value.clone();
        }
        self.replace(file, json)
    }

    /// Removes a file, if the model has it.
    pub fn remove(&self, file: &str) -> &Self {
        if self.path(file).exists() {
            fs::remove_file(self.path(file)).unwrap();
        }
        self
    }

    pub fn remove_optional_files(&self) -> &Self {
        for file in OPTIONAL_FILES {
            self.remove(file);
        }
        self
    }

    pub fn remove_normalize_module(&self) -> &Self {
        let modules = self.json("modules.json");
        self.replace("modules.json", modules.as_array().unwrap()[..2].into())
    }

    /// Saves the weights again, with each tensor's name and contents passed through `change`.
    pub fn change_tensors(
        &self,
        change: impl for<'a> Fn(String, TensorView<'a>) -> (String, TensorView<'a>),
    ) -> &Self {
        let bytes = fs::read(self.path(WEIGHTS_FILE)).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
        let changed = tensors.into_iter().map(|(name, view)| change(name, view));
        self.write(WEIGHTS_FILE, safetensors::serialize(changed, None).unwrap())
    }

    pub fn config(&self, prompt_name: Option<&str>) -> Result<Config, Error> {
        let lookup = |file: &str| Some(self.path(file)).filter(|path| path.exists());
        Config::read(&lookup, prompt_name)
    }

    pub fn load(&self, prompt_name: Option<&str>) -> Result<Embedder, Error> {
        Embedder::load(self.config(prompt_name)?, &self.path(WEIGHTS_FILE))
    }

    pub fn vector(&self, text: &str) -> Vec<f32> {
        let mut embeddings = self.load(None).unwrap().embed(&[text]).unwrap();
        embeddings.remove(0).vector
    }
}

/// A text of `count` words, each of which is one token after a space in every model.
pub fn words(count: usize, seed: usize) -> String {
    const WORDS: [&str; 7] = ["the", "parcel", "came", "late", "good", "one", "two"];
    let word = |index: usize| WORDS[(index * index + seed * index) / 3 % WORDS.len()];
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

/// The largest difference between the elements of two vectors.
pub fn difference(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len());
    let differences = left.iter().zip(right).map(|(a, b)| (a - b).abs());
    differences.max_by(f32::total_cmp).unwrap()
}
