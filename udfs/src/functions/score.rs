//! `ai.score`: a number from 0 to 1, by a rubric.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;
use serde_json::json;

use super::answer::{
    RawAnswer, SHORT_ANSWER_TOKENS, Shape, member, mismatch, object_schema, texts,
};
use super::arguments::Arguments;
use super::{AiFunction, Definition, Prompt};

/// The recorded value is the number as decimal text.
pub(super) struct Score;

impl AiFunction for Score {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.score",
            stored_name: "Score",
            parameters: &["input", "rubric"],
            required: 2,
            usage: "ai.score(input, rubric)",
            description: "A number from 0 to 1, by the rubric.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let instruction = arguments.text(0)?;
        let rubric = instruction.as_deref().unwrap_or_default();
        Ok(Prompt {
            text: format!(
                "Score the user's message with a number from 0 to 1, by this rubric: {rubric}"
            ),
            instruction,
            schema: Some(object_schema([("score", json!({"type": "number"}))])),
            ..Prompt::default()
        })
    }

    fn validate(&self, _: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        match member(&text, "score").and_then(|score| score.as_f64()) {
            Some(score @ 0.0..=1.0) => Ok(score.to_string().into_bytes()),
            _ => Err(mismatch(&text, "a score from 0 to 1")),
        }
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        let scores: Float64Array = texts(values)
            .map(|text| text?.parse::<f64>().ok())
            .collect();
        Ok(Arc::new(scores))
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        SHORT_ANSWER_TOKENS
    }
}
