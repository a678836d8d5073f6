//! `ai.embed`: a vector that stands for the meaning of a text.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float32Builder, ListBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;

use super::answer::{RawAnswer, Shape, mismatch};
use super::arguments::Arguments;
use super::{AiFunction, Definition, Prompt, RequestKind};

/// There is no prompt. The recorded value is the vector as little-endian 32-bit floats.
pub(super) struct Embed;

impl AiFunction for Embed {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.embed",
            stored_name: "Embed",
            parameters: &["input"],
            required: 1,
            usage: "ai.embed(input)",
            description: "A list of REAL, which loads into pgvector.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Float32, true))
    }

    fn prompt(&self, _: &Arguments) -> Result<Prompt> {
        Ok(Prompt::default())
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let vector = match answer {
            RawAnswer::Vector(vector) => vector,
            RawAnswer::Text(text) => return Err(mismatch(&text, "what was asked for")),
        };
        if let Some(dimensions) = shape.dimensions
            && dimensions as usize != vector.len()
        {
            return Err(format!(
                "the embedding has {} dimensions, not {dimensions}",
                vector.len()
            ));
        }
        if vector.is_empty() || !vector.iter().all(|number| number.is_finite()) {
            return Err("the embedding is empty or not finite".to_owned());
        }
        Ok(vector
            .iter()
            .flat_map(|number| number.to_le_bytes())
            .collect())
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        let mut lists = ListBuilder::new(Float32Builder::new());
        for value in values {
            lists.append_option(value.map(|bytes| numbers(bytes).map(Some)));
        }
        Ok(Arc::new(lists.finish()))
    }

    fn to_text(&self, value: &[u8]) -> Option<String> {
        serde_json::to_string(&numbers(value).collect::<Vec<_>>()).ok()
    }

    fn request_kind(&self) -> RequestKind {
        RequestKind::Embedding
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        0
    }

    fn typical_answer_bytes(&self) -> usize {
        8 << 10
    }
}

/// The numbers of a recorded vector.
fn numbers(value: &[u8]) -> impl Iterator<Item = f32> {
    let (numbers, _) = value.as_chunks();
    numbers.iter().copied().map(f32::from_le_bytes)
}
