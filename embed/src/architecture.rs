//! The kind and the sizes of the encoder, from `config.json`.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::folder::{ARCHITECTURE_FILE as FILE, Folder};
use crate::math::Activation;

/// How many ranges of distance MPNet tells apart. Its reference code works with no other number.
pub(crate) const DISTANCE_BUCKETS: usize = 32;
/// MPNet's reference code takes this for the padding token, whatever the configuration says.
const MPNET_PADDING_ID: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Bert,
    MpNet,
    Roberta,
    XlmRoberta,
}

/// No size is zero, and `heads` divides `hidden_size`.
#[derive(Debug)]
pub(crate) struct Architecture {
    pub(crate) family: Family,
    pub(crate) vocabulary_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) positions: usize,
    pub(crate) token_types: usize,
    /// Set for the families that count positions from the padding token's id plus one.
    pub(crate) padding_id: Option<u32>,
    pub(crate) activation: Activation,
    pub(crate) layer_norm_epsilon: f32,
}

/// `config.json` as it is written.
#[derive(Deserialize)]
struct Stored {
    vocab_size: NonZeroU32,
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    max_position_embeddings: NonZeroU32,
    type_vocab_size: Option<NonZeroU32>,
    pad_token_id: Option<u32>,
    hidden_act: Option<String>,
    layer_norm_eps: Option<f32>,
    position_embedding_type: Option<String>,
    relative_attention_num_buckets: Option<usize>,
    is_decoder: Option<bool>,
    auto_map: Option<Value>,
    quantization_config: Option<Value>,
}

impl Architecture {
    pub(crate) fn read(folder: Folder<'_>) -> Result<Self> {
        // The family comes first: another architecture's file lacks the fields of `Stored`.
        let json: Value = folder.json(FILE)?;
        let family = family(&json["model_type"])?;
        let stored = Stored::deserialize(json).map_err(|error| Error::invalid(FILE, error))?;
        stored.check_supported()?;

        let size = |size: NonZeroU32| size.get() as usize;
        let hidden_size = size(stored.hidden_size);
        let heads = size(stored.num_attention_heads);
        if !hidden_size.is_multiple_of(heads) {
            let reason = format!("{heads} heads do not divide a hidden size of {hidden_size}");
            return Err(Error::invalid(FILE, reason));
        }
        let padding_id = match family {
            Family::Bert => None,
            Family::MpNet => Some(MPNET_PADDING_ID),
            Family::Roberta | Family::XlmRoberta => Some(stored.pad_token_id.unwrap_or(1)),
        };
        // What is left out has the default that it has in the `transformers` library.
        Ok(Self {
            family,
            vocabulary_size: size(stored.vocab_size),
            hidden_size,
            intermediate_size: size(stored.intermediate_size),
            layers: size(stored.num_hidden_layers),
            heads,
            positions: size(stored.max_position_embeddings),
            token_types: stored.type_vocab_size.map_or(2, size),
            padding_id,
            activation: activation(stored.hidden_act.as_deref().unwrap_or("gelu"))?,
            layer_norm_epsilon: stored.layer_norm_eps.unwrap_or(1e-12),
        })
    }

    /// The most tokens for which the encoder has positions.
    pub(crate) fn max_tokens(&self) -> usize {
        let first_position = self.padding_id.map_or(0, |id| id as usize + 1);
        self.positions.saturating_sub(first_position)
    }
}

impl Stored {
    fn check_supported(&self) -> Result<()> {
        let refuse = |feature: &str, supported| Err(Error::unsupported(FILE, feature, supported));
        if let Some(kind) = &self.position_embedding_type
            && kind != "absolute"
        {
            let feature = format!("the position embedding type `{kind}`");
            return refuse(&feature, "`absolute`");
        }
        if let Some(buckets) = self.relative_attention_num_buckets
            && buckets != DISTANCE_BUCKETS
        {
            let feature = format!("`relative_attention_num_buckets` of {buckets}");
            return refuse(&feature, "32");
        }
        if self.is_decoder == Some(true) {
            return refuse("a decoder (`is_decoder`)", "encoders");
        }
        if self.auto_map.is_some() {
            let feature = "a model with its own code (`auto_map`)";
            return refuse(feature, "the standard architectures");
        }
        if self.quantization_config.is_some() {
            let feature = "a quantised model (`quantization_config`)";
            return refuse(feature, "F32, F16 and BF16 weights");
        }
        Ok(())
    }
}

fn family(model_type: &Value) -> Result<Family> {
    // The oldest BERT models do not state their type.
    if model_type.is_null() {
        return Ok(Family::Bert);
    }
    match model_type.as_str() {
        Some("bert") => Ok(Family::Bert),
        Some("mpnet") => Ok(Family::MpNet),
        Some("roberta") => Ok(Family::Roberta),
        Some("xlm-roberta") => Ok(Family::XlmRoberta),
        Some(other) => Err(Error::unsupported(
            FILE,
            format!("the architecture `{other}`"),
            "`bert`, `mpnet`, `roberta` and `xlm-roberta`",
        )),
        None => Err(Error::invalid(FILE, "`model_type` is not a string")),
    }
}

fn activation(name: &str) -> Result<Activation> {
    match name {
        "gelu" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" => Ok(Activation::GeluTanh),
        "relu" => Ok(Activation::Relu),
        other => Err(Error::unsupported(
            FILE,
            format!("the activation `{other}`"),
            "`gelu`, `gelu_new`, `gelu_pytorch_tanh` and `relu`",
        )),
    }
}
