//! `ai.classify`: one of a fixed set of labels.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;
use serde_json::Value;

use super::answer::{
    Label, RawAnswer, SHORT_ANSWER_TOKENS, Shape, member, mismatch, texts, unfenced,
};
use super::arguments::Arguments;
use super::labels::{Choice, find_name, labels_prompt};
use super::{AiFunction, Definition, Prompt};

/// The recorded value is the label's name, as the user wrote it.
pub(super) struct Classify;

impl AiFunction for Classify {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.classify",
            stored_name: "Classify",
            parameters: &["input", "labels", "instruction"],
            required: 2,
            usage: "ai.classify(input, labels [, instruction])",
            description: "One of the labels: a list, or a map from label to description.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let choice = Choice {
            how_many: "exactly one",
            member: Label::MEMBER,
            member_schema: |label| label,
        };
        labels_prompt(arguments, &choice)
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        // A model that ignores the schema may still answer with the bare label.
        let chosen = member(&text, Label::MEMBER);
        let chosen = chosen
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or_else(|| unfenced(&text));
        let names = shape.labels.iter().map(|label| label.name.as_str());
        match find_name(names, chosen) {
            Some(name) => Ok(name.into()),
            None => Err(mismatch(&text, "one of the labels")),
        }
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        Ok(Arc::new(texts(values).collect::<StringViewArray>()))
    }

    fn example_reply(&self, answer: &str) -> Option<String> {
        Some(format!(r#"{{"{}":{answer}}}"#, Label::MEMBER))
    }

    fn chooses_label(&self) -> bool {
        true
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        SHORT_ANSWER_TOKENS
    }
}
