//! A BERT sentence-embedding model, run in this process. It classifies by the nearest label.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use parking_lot::Mutex;
use pramen_core::{Error, Events, Fault, Result};
use serde_json::Value;
use tokenizers::{Tokenizer, TruncationParams};
use tokio::task::spawn_blocking;

use super::{Failure, Provider, Reply, Tokens};
use crate::functions::RawAnswer;
use crate::task::{Input, Task};

/// The files of a model, in the order that [`Embedder::read`] takes them.
const FILES: [&str; 4] = [
    "config.json",
    "tokenizer.json",
    "1_Pooling/config.json",
    "model.safetensors",
];
/// The most tokens in one pass: sentence models are trained on about this many.
const WINDOW: usize = 256;

type Fallible<T> = Result<T, Box<dyn StdError + Send + Sync>>;

/// The `local` provider. It computes on threads that may block.
pub(super) struct Local(Arc<Embedder>);

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Local")
    }
}

/// A loaded model.
struct Embedder {
    bert: BertModel,
    tokenizer: Tokenizer,
    /// Whether the first token stands for the text; otherwise the mean of all does.
    first_token: bool,
    /// The vectors of the labels that have been seen, by their text.
    labels: Mutex<HashMap<String, Arc<[f32]>>>,
}

impl Local {
    /// `name` is a folder, or a model on the Hugging Face hub.
    pub(super) async fn load(name: &str, events: &Events) -> Result<Self> {
        let mut paths = FILES.map(|file| Path::new(name).join(file));
        if !Path::new(name).is_dir() {
            for (path, file) in paths.iter_mut().zip(FILES) {
                *path = super::hub::fetch(name, file, events).await?;
            }
        }
        let embedder = spawn_blocking(move || Embedder::read(&paths)).await?;
        let wrong = |error| {
            Error::invalid(format!("cannot load the model `{name}`: {error}")).with_help(format!(
                "it must be a BERT sentence-transformers model with {}",
                FILES.join(", ")
            ))
        };
        Ok(Self(Arc::new(embedder.map_err(wrong)?)))
    }
}

impl Embedder {
    fn read([config, tokenizer, pooling, weights]: &[PathBuf; 4]) -> Fallible<Self> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))
        };
        let config: Config = serde_json::from_slice(&read(config)?)?;
        let pooling: Value = serde_json::from_slice(&read(pooling)?)?;
        if config
            .model_type
            .as_deref()
            .is_some_and(|kind| kind != "bert")
        {
            return Err("its architecture is not BERT".into());
        }
        let mut tokenizer = Tokenizer::from_bytes(read(tokenizer)?)?;
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams {
                max_length: WINDOW.min(config.max_position_embeddings),
                ..TruncationParams::default()
            }))?;
        let bert = BertModel::load(
            VarBuilder::from_buffered_safetensors(read(weights)?, DType::F32, &Device::Cpu)?,
            &config,
        )?;
        Ok(Self {
            bert,
            tokenizer,
            first_token: pooling["pooling_mode_cls_token"] == true,
            labels: Mutex::default(),
        })
    }

    /// A vector of length one, and the count of tokens. A long text is never cut: it is the mean of
    /// its windows. Texts run one at a time, so that none depends on its neighbours' padding.
    fn embed(&self, text: &str) -> Fallible<(Vec<f32>, u64)> {
        let encoding = self.tokenizer.encode(text, true)?;
        let mut sums = Vec::new();
        let mut tokens = 0;
        for window in std::iter::once(&encoding).chain(encoding.get_overflowing()) {
            let ids = Tensor::new(window.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
            let states = self
                .bert
                .forward(&ids, &ids.zeros_like()?, None)?
                .squeeze(0)?;
            sums.push(if self.first_token {
                (states.get(0)? * window.len() as f64)?
            } else {
                states.sum(0)?
            });
            tokens += window.len() as u64;
        }
        let sum = Tensor::stack(&sums, 0)?.sum(0)?;
        Ok((
            sum.broadcast_div(&sum.sqr()?.sum_all()?.sqrt()?)?
                .to_vec1()?,
            tokens,
        ))
    }

    /// The vector of a label's `text`, which is computed once and then remembered.
    fn label(&self, text: String) -> Fallible<Arc<[f32]>> {
        let known = self.labels.lock().get(&text).cloned();
        if let Some(vector) = known {
            return Ok(vector);
        }
        let vector: Arc<[f32]> = self.embed(&text)?.0.into();
        self.labels.lock().insert(text, Arc::clone(&vector));
        Ok(vector)
    }

    /// Each input's nearest label, or its vector if the task has no labels.
    fn answer(&self, task: &Task, inputs: &[Input]) -> Fallible<Reply> {
        let mut labels = Vec::new();
        for label in &task.shape.labels {
            labels.push((label, self.label(label.text())?));
        }
        let mut tokens = Tokens::default();
        let mut answers = Vec::new();
        for input in inputs {
            let (vector, count) = self.embed(input.text())?;
            tokens.input += count;
            let closeness =
                |label: &[f32]| label.iter().zip(&vector).map(|(a, b)| a * b).sum::<f32>();
            let nearest = labels
                .iter()
                .max_by(|a, b| closeness(&a.1).total_cmp(&closeness(&b.1)));
            answers.push(Ok(match nearest {
                Some((label, _)) => label.to_answer(),
                None => RawAnswer::Vector(vector),
            }));
        }
        Ok(Reply {
            answers,
            tokens: Some(tokens),
        })
    }
}

#[async_trait]
impl Provider for Local {
    async fn send(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        _: Option<u32>,
    ) -> Result<Reply, Failure> {
        let failed = |message: String| Failure::permanent(Fault::Server, message);
        let embedder = Arc::clone(&self.0);
        let task = Arc::clone(task);
        let inputs = inputs.to_vec();
        let reply = spawn_blocking(move || embedder.answer(&task, &inputs))
            .await
            .map_err(|error| failed(error.to_string()))?;
        reply.map_err(|error| failed(error.to_string()))
    }
}
