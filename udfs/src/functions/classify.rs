//! `ai.classify`: one of a fixed set of labels.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::error::shown;
use pramen_core::{Error, Result};
use serde_json::Value;

use super::answer::{
    Label, RawAnswer, SHORT_ANSWER_TOKENS, Shape, member, mismatch, texts, unfenced,
};
use super::arguments::Arguments;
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
        let instruction = arguments.text(1)?;
        let labels = read_labels(arguments.value(0))?;
        let opening = format!(
            "Classify the user's message with exactly one of the labels below. {}",
            instruction.as_deref().unwrap_or_default()
        );
        let mut text = opening.trim_end().to_owned();
        for label in &labels {
            text.push_str("\n- ");
            text.push_str(&label.text());
        }
        Ok(Prompt {
            text,
            instruction,
            schema: Some(Label::schema(&labels)),
            labels,
            ..Prompt::default()
        })
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        // A model that ignores the schema may still answer with the bare label.
        let chosen = member(&text, Label::MEMBER);
        let chosen = chosen
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or_else(|| unfenced(&text));
        match find_label(&shape.labels, chosen) {
            Some(label) => Ok(label.name.clone().into_bytes()),
            None => Err(mismatch(&text, "one of the labels")),
        }
    }

    fn to_array(&self, _: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        Ok(Arc::new(texts(values).collect::<StringViewArray>()))
    }

    fn chooses_label(&self) -> bool {
        true
    }

    fn typical_output_tokens(&self, _: Option<u32>) -> u32 {
        SHORT_ANSWER_TOKENS
    }
}

/// The label called `name`, in another letter case only if that leaves no doubt.
fn find_label<'a>(labels: &'a [Label], name: &str) -> Option<&'a Label> {
    if let Some(exact) = labels.iter().find(|label| label.name == name) {
        return Some(exact);
    }
    let name = name.to_lowercase();
    let mut alike = labels
        .iter()
        .filter(|label| label.name.to_lowercase() == name);
    let first = alike.next()?;
    alike.next().is_none().then_some(first)
}

/// Reads a list of labels, or a map or a struct from label to description.
fn read_labels(argument: &ScalarValue) -> Result<Vec<Label>> {
    let mut names = Vec::new();
    let mut descriptions = Vec::new();
    match argument {
        _ if argument.is_null() => return Err(wrong_labels("are NULL")),
        ScalarValue::List(list) => {
            names = strings(&list.value(0))?;
            descriptions.resize(names.len(), None);
        }
        ScalarValue::Map(map) => {
            names = strings(map.value(0).column(0))?;
            descriptions = strings(map.value(0).column(1))?;
        }
        ScalarValue::Struct(entries) => {
            for (field, column) in entries.fields().iter().zip(entries.columns()) {
                names.push(Some(field.name().clone()));
                descriptions.push(strings(column)?.pop().flatten());
            }
        }
        _ => {
            return Err(wrong_labels(
                "must be a list, or a map of label to description",
            ));
        }
    }
    let mut seen = HashSet::new();
    let mut labels = Vec::new();
    for (name, description) in names.into_iter().zip(descriptions) {
        let name = name.ok_or_else(|| wrong_labels("include NULL"))?;
        if !seen.insert(name.clone()) {
            return Err(wrong_labels(&format!("include {} twice", shown(&name))));
        }
        labels.push(Label { name, description });
    }
    if labels.is_empty() {
        return Err(wrong_labels("are empty"));
    }
    Ok(labels)
}

/// Each value of `array`, cast to text.
fn strings(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let texts = cast(array, &DataType::Utf8View)?;
    Ok(texts
        .as_string_view()
        .iter()
        .map(|text| text.map(str::to_owned))
        .collect())
}

fn wrong_labels(why: &str) -> Error {
    Error::invalid(format!("the labels {why}")).with_help(
        "write ['billing', 'outage'], \
         or MAP {'billing': 'about invoices', 'outage': 'something is down'}",
    )
}
