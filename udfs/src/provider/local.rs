//! A sentence-embedding model, run in this process. It classifies by the nearest label or example.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pramen_core::{Error, Events, Fault, Result};
use pramen_embed::{Config, Embedder, WEIGHTS_FILE};
use tokio::task::spawn_blocking;

use super::hub::Hub;
use super::{Failure, Provider, Reply};
use crate::functions::{Label, RawAnswer};
use crate::model::{Model, Tokens};
use crate::task::{Input, Task};

/// The vectors of labels are remembered until there are so many.
const MAX_REMEMBERED_TEXTS: usize = 20_000;

/// The `local` provider. It computes on threads that may block, one request on each.
pub(super) struct Local(Arc<Loaded>);

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Local")
    }
}

struct Loaded {
    embedder: Embedder,
    /// The vectors of the labels and examples that have been seen, by their text.
    remembered: Mutex<HashMap<String, Arc<[f32]>>>,
}

/// A text that stands for an answer.
struct Prototype {
    /// Of length one.
    vector: Arc<[f32]>,
    answer: RawAnswer,
}

impl Local {
    /// The name of `model` is that of a folder, or of a model on the Hugging Face hub.
    pub(super) async fn load(model: &Model, events: &Events) -> Result<Self> {
        let name = &model.model;
        let wrong = |error: pramen_embed::Error| {
            Error::invalid(format!("cannot load the model `{name}`: {error}")).with_help(
                "it must be a sentence-transformers model of BERT, MPNet or XLM-RoBERTa, with a \
                 tokenizer.json and a model.safetensors",
            )
        };
        let folder = PathBuf::from(name);
        let hub = match folder.is_dir() {
            true => None,
            false => Some(Hub::try_new(name, events)?),
        };
        let downloaded = match &hub {
            Some(hub) => Some(hub.configuration().await?),
            None => None,
        };
        let prompt_name = model.prompt_name.clone();
        let read_config = move || {
            let path_of = |file: &str| match &downloaded {
                Some(paths) => paths.get(file).cloned(),
                None => Some(folder.join(file)).filter(|path| path.is_file()),
            };
            Config::read(&path_of, prompt_name.as_deref())
        };
        // A model that cannot be run is refused before its weights are downloaded.
        let config = spawn_blocking(read_config).await?.map_err(wrong)?;
        let weights = match &hub {
            Some(hub) => hub.required(WEIGHTS_FILE).await?,
            None => Path::new(name).join(WEIGHTS_FILE),
        };
        let embedder = spawn_blocking(move || Embedder::load(config, &weights)).await?;
        Ok(Self(Arc::new(Loaded {
            embedder: embedder.map_err(wrong)?,
            remembered: Mutex::default(),
        })))
    }
}

impl Loaded {
    /// The direction of `text`, which is computed once and then remembered.
    fn direction(&self, text: String) -> Result<Arc<[f32]>, pramen_embed::Error> {
        let known = self.remembered.lock().get(&text).cloned();
        if let Some(vector) = known {
            return Ok(vector);
        }
        let embedding = self.embedder.embed(&[&text])?.pop();
        let vector = embedding.map(|own| own.vector).unwrap_or_default();
        let length = dot(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
        let vector: Arc<[f32]> = vector.iter().map(|number| number / length).collect();
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED_TEXTS {
            remembered.clear();
        }
        remembered.insert(text, Arc::clone(&vector));
        Ok(vector)
    }

    /// One for each label and each example of `task`.
    fn prototypes(&self, task: &Task) -> Result<Vec<Prototype>, pramen_embed::Error> {
        let labels = task.shape.labels.iter();
        let labels = labels.map(|label| (label.text(), label.to_answer()));
        let examples = task.examples.iter();
        let examples = examples.map(|own| (own.input.clone(), RawAnswer::Text(own.reply.clone())));
        labels
            .chain(examples)
            .map(|(text, answer)| {
                let vector = self.direction(text)?;
                Ok(Prototype { vector, answer })
            })
            .collect()
    }

    /// The answer of each input's nearest prototype, or its vector if the task has no labels.
    fn answer(&self, task: &Task, inputs: &[Input]) -> Result<Reply, pramen_embed::Error> {
        let prototypes = self.prototypes(task)?;
        let texts: Vec<&str> = inputs.iter().map(Input::text).collect();
        let mut tokens = Tokens::default();
        let mut answers = Vec::with_capacity(inputs.len());
        for embedding in self.embedder.embed(&texts)? {
            tokens.input += embedding.tokens;
            let nearest = prototypes
                .iter()
                .map(|prototype| (dot(&prototype.vector, &embedding.vector), prototype))
                .max_by(|one, other| one.0.total_cmp(&other.0));
            answers.push(Ok(match nearest {
                Some((_, prototype)) => prototype.answer.clone(),
                None => RawAnswer::Vector(embedding.vector),
            }));
        }
        Ok(Reply {
            answers,
            tokens: Some(tokens),
        })
    }

    /// For each input, whether the first release had the same vectors for it and for the labels.
    fn matches_first_release(&self, task: &Task, inputs: &[Input]) -> Vec<bool> {
        let matches = |text: &str| self.embedder.config().matches_first_release(text);
        let mut labels = task.shape.labels.iter().map(Label::text);
        let labels_match = labels.all(|label| matches(&label));
        let input_matches = |input: &Input| labels_match && matches(input.text());
        inputs.iter().map(input_matches).collect()
    }
}

fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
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
        let loaded = Arc::clone(&self.0);
        let task = Arc::clone(task);
        let inputs = inputs.to_vec();
        let reply = spawn_blocking(move || loaded.answer(&task, &inputs))
            .await
            .map_err(|error| failed(error.to_string()))?;
        reply.map_err(|error| failed(error.to_string()))
    }

    async fn keeps_former_answers(&self, task: &Arc<Task>, inputs: &[Input]) -> Result<Vec<bool>> {
        let loaded = Arc::clone(&self.0);
        let task = Arc::clone(task);
        let inputs = inputs.to_vec();
        Ok(spawn_blocking(move || loaded.matches_first_release(&task, &inputs)).await?)
    }
}
