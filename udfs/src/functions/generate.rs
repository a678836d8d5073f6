//! `ai.generate`: free text, written by an instruction.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::Result;

use super::answer::{RawAnswer, Shape, mismatch, texts};
use super::arguments::Arguments;
use super::reasoning::after_reasoning;
use super::{AiFunction, Definition, Prompt};

/// The instruction is the whole prompt. The recorded value is the answer as it came.
pub(super) struct Generate;

impl AiFunction for Generate {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.generate",
            stored_name: "Generate",
            parameters: &["input", "instruction"],
            required: 2,
            usage: "ai.generate(input, instruction)",
            description: "Text, written by the instruction.",
        }
    }

    fn return_type(&self, _: &[Option<&ScalarValue>]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let instruction = arguments.text(0)?;
        Ok(Prompt {
            text: instruction.clone().unwrap_or_default(),
            instruction,
            ..Prompt::default()
        })
    }

    fn validate(&self, _: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        if text.trim().is_empty() {
            return Err(mismatch(&text, "what was asked for"));
        }
        Ok(text.into_bytes())
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        // The first release recorded answers with their reasoning.
        let answers = texts(values).map(|text| after_reasoning(text?).or(text));
        Ok(Arc::new(answers.collect::<StringViewArray>()))
    }
}
