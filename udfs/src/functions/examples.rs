//! The argument `examples`: inputs with the answers that they should get, which the model is shown.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use pramen_core::error::shown;
use pramen_core::json::to_json;
use pramen_core::text::to_text;
use pramen_core::{Error, Result};
use serde_json::json;

use super::{RawAnswer, Shape};
use crate::attachment::has_file_in_hex;

/// An input, and the reply that a model should give to it.
#[derive(Debug)]
pub(crate) struct Example {
    pub(crate) input: String,
    /// JSON that fits the task's schema.
    pub(crate) reply: String,
}

/// Reads a map, or a struct, from input to answer. Each answer must be valid for `shape`.
pub(crate) fn read_examples(argument: &ScalarValue, shape: &Shape) -> Result<Vec<Example>> {
    let mut examples = Vec::new();
    for (input, answer) in entries(argument)? {
        let invalid = |why: &str| wrong(&format!("are wrong for {}: {why}", shown(&input)));
        if has_file_in_hex(&input) {
            return Err(wrong("take only text, and no pictures"));
        }
        let answer = answer.ok_or_else(|| invalid("the answer is NULL"))?;
        let reply = shape
            .function
            .example_reply(&answer)
            .ok_or_else(|| Error::invalid("this function takes no `examples`"))?;
        shape
            .validate(RawAnswer::Text(reply.clone()))
            .map_err(|why| invalid(&why))?;
        examples.push(Example { input, reply });
    }
    Ok(examples)
}

/// What the system message says of `examples`, with the blank line before it.
pub(crate) fn examples_text(examples: &[Example]) -> String {
    let mut text = String::new();
    if !examples.is_empty() {
        text += "\n\nHere are examples of messages, each with its reply.";
    }
    for Example { input, reply } in examples {
        text += &format!("\nMessage: {}\nReply: {reply}", json!(input));
    }
    text
}

/// Each input, with its answer as JSON.
fn entries(argument: &ScalarValue) -> Result<Vec<(String, Option<String>)>> {
    let mut inputs = Vec::new();
    let mut answers = Vec::new();
    match argument {
        _ if argument.is_null() => return Err(wrong("are NULL")),
        ScalarValue::Map(map) => {
            let pairs = map.value(0);
            let [key, value] = &pairs.fields()[..] else {
                return Err(Error::internal("a map has no keys and values"));
            };
            let keys = to_text(key, pairs.column(0))?;
            inputs.extend(keys.iter().flatten().map(str::to_owned));
            answers = as_json(value, pairs.column(1))?;
        }
        ScalarValue::Struct(members) => {
            for (field, column) in members.fields().iter().zip(members.columns()) {
                inputs.push(field.name().clone());
                answers.extend(as_json(field, column)?);
            }
        }
        _ => return Err(wrong("must be a map from input to answer")),
    }
    Ok(inputs.into_iter().zip(answers).collect())
}

fn as_json(field: &FieldRef, values: &ArrayRef) -> Result<Vec<Option<String>>> {
    let texts = to_json(field, values)?;
    let text = |row| texts.is_valid(row).then(|| texts.value(row).to_owned());
    Ok((0..texts.len()).map(text).collect())
}

fn wrong(why: &str) -> Error {
    Error::invalid(format!("the examples {why}"))
        .with_help("write examples => MAP {'I was charged twice': 'billing'}")
}
