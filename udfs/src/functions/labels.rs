//! The labels of `ai.classify`: reading them, telling a model of them, and finding its choice.

use std::collections::HashSet;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pramen_core::error::shown;
use pramen_core::{Error, Result};
use serde_json::{Value, json};

use super::Prompt;
use super::answer::{Label, object_schema};
use super::arguments::Arguments;

/// How a model is to choose among labels.
pub(super) struct Choice {
    /// Such as `exactly one`.
    pub(super) how_many: &'static str,
    /// The member of the answer that holds the choice.
    pub(super) member: &'static str,
    /// The schema of that member, from the schema of one label.
    pub(super) member_schema: fn(Value) -> Value,
}

/// The prompt for a call whose `arguments` are labels and an instruction.
pub(super) fn labels_prompt(arguments: &Arguments, choice: &Choice) -> Result<Prompt> {
    let instruction = arguments.text(1)?;
    let labels = read_labels(arguments.value(0))?;
    let text = |place: &str, is_listed: fn(&&Label) -> bool| {
        let opening = format!(
            "Classify the user's message with {} of the labels {place}. {}",
            choice.how_many,
            instruction.as_deref().unwrap_or_default()
        );
        let mut text = opening.trim_end().to_owned();
        for label in labels.iter().filter(is_listed) {
            text.push_str("\n- ");
            text.push_str(&label.text());
        }
        text
    };
    let schema = |label| object_schema([(choice.member, (choice.member_schema)(label))]);
    let names: Vec<&str> = labels.iter().map(|label| label.name.as_str()).collect();
    Ok(Prompt {
        text: text("below", |_| true),
        // Only the prompt has room for descriptions.
        text_beside_schema: Some(text("in the schema", |label| label.description.is_some())),
        schema: Some(schema(json!({"type": "string", "enum": names}))),
        schema_outline: Some(schema(json!({"type": "string"}))),
        instruction,
        labels,
        ..Prompt::default()
    })
}

/// The one of `names` that is `name`, in another letter case only if that leaves no doubt.
pub(super) fn find_name<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<&'a str> {
    if let Some(exact) = names.clone().find(|own| *own == name) {
        return Some(exact);
    }
    let name = name.to_lowercase();
    let mut alike = names.filter(|own| own.to_lowercase() == name);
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
