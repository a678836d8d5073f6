//! `ai.classify(..., multi => true)`: every label that applies, of a fixed set.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListBuilder, StringViewBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;
use serde_json::json;

use super::answer::{RawAnswer, SHORT_ANSWER_TOKENS, Shape, member, mismatch, texts, unfenced};
use super::arguments::Arguments;
use super::labels::{Choice, find_name, labels_prompt};
use super::{AiFunction, Definition, Prompt};

/// The member of an answer that holds the labels' names.
const MEMBER: &str = "labels";

/// The recorded value is a JSON array of the labels' names, in the order of the call's labels.
pub(super) struct ClassifyMulti;

impl AiFunction for ClassifyMulti {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.classify_multi",
            stored_name: "ClassifyMulti",
            parameters: &["input", "labels", "instruction"],
            required: 2,
            usage: "ai.classify(input, labels [, instruction], multi => true)",
            description: "A list of all the labels that apply, which may be empty.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8View, true))
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let choice = Choice {
            how_many: "all that apply, which may be none,",
            member: MEMBER,
            member_schema: |label| json!({"type": "array", "items": label}),
        };
        labels_prompt(arguments, &choice)
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        let wrong = || mismatch(&text, "a list of the labels");
        // A model that ignores the schema may still answer with the bare list.
        let list = member(&text, MEMBER).or_else(|| serde_json::from_str(unfenced(&text)).ok());
        let list: Vec<String> =
            serde_json::from_value(list.unwrap_or_default()).map_err(|_| wrong())?;
        let names = || shape.labels.iter().map(|label| label.name.as_str());
        let chosen: Option<Vec<&str>> = list.iter().map(|name| find_name(names(), name)).collect();
        let chosen = chosen.ok_or_else(wrong)?;
        let in_order: Vec<&str> = names().filter(|name| chosen.contains(name)).collect();
        Ok(json!(in_order).to_string().into_bytes())
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for text in texts(values) {
            let names =
                text.and_then(|text| serde_json::from_str::<Vec<Option<String>>>(text).ok());
            lists.append_option(names);
        }
        Ok(Arc::new(lists.finish()))
    }

    fn example_reply(&self, answer: &str) -> Option<String> {
        Some(format!(r#"{{"{MEMBER}":{answer}}}"#))
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        2 * SHORT_ANSWER_TOKENS
    }
}
