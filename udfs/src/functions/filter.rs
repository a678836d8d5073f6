//! `ai.filter`: whether a condition holds.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;
use serde_json::json;

use super::answer::{
    RawAnswer, SHORT_ANSWER_TOKENS, Shape, member, mismatch, object_schema, texts,
};
use super::arguments::Arguments;
use super::{AiFunction, Definition, Prompt};

/// The recorded value is the text `true` or `false`.
pub(super) struct Filter;

impl AiFunction for Filter {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.filter",
            stored_name: "Filter",
            parameters: &["input", "condition"],
            required: 2,
            usage: "ai.filter(input, condition)",
            description: "Whether the condition holds for the input.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let instruction = arguments.text(0)?;
        let condition = instruction.as_deref().unwrap_or_default();
        Ok(Prompt {
            text: format!("Decide whether this holds for the user's message: {condition}"),
            instruction,
            schema: Some(object_schema([("answer", json!({"type": "boolean"}))])),
            ..Prompt::default()
        })
    }

    fn validate(&self, _: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        match member(&text, "answer").and_then(|holds| holds.as_bool()) {
            Some(holds) => Ok(holds.to_string().into_bytes()),
            None => Err(mismatch(&text, "true or false")),
        }
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        let booleans: BooleanArray = texts(values).map(|text| text?.parse().ok()).collect();
        Ok(Arc::new(booleans))
    }

    fn example_reply(&self, answer: &str) -> Option<String> {
        Some(format!(r#"{{"answer":{answer}}}"#))
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        SHORT_ANSWER_TOKENS
    }
}
