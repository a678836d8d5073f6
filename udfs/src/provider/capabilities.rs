//! What each provider can do, so that the rest is refused before anything is sent.

use pramen_core::{Error, Result};
use serde_json::Value;

use super::InputLimits;
use crate::functions::Function;
use crate::model::{Model, ProviderKind};

fn refusal(model: &Model, lack: &str) -> Error {
    Error::invalid(format!(
        "model `{}` cannot do this: the `{}` provider {lack}",
        model.name,
        model.provider.name()
    ))
}

pub(crate) fn check_function(model: &Model, function: Function) -> Result<()> {
    let lack = match (model.provider, function) {
        (ProviderKind::Local, Function::Classify | Function::Embed) => return Ok(()),
        (ProviderKind::Local, _) => "only embeds and classifies",
        (ProviderKind::Anthropic | ProviderKind::Bedrock, Function::Embed) => "has no embeddings",
        _ => return Ok(()),
    };
    Err(refusal(model, lack).with_help("name another model with model => '...'"))
}

#[derive(Debug, Default)]
struct SchemaSize {
    nullable_fields: usize,
    labels: usize,
    levels: usize,
}

impl SchemaSize {
    fn add(&mut self, schema: &Value, level: usize) {
        self.nullable_fields += usize::from(schema["type"].is_array());
        self.labels += schema["enum"].as_array().map_or(0, Vec::len);
        let members = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|members| members.values());
        for inner in members.chain(schema.get("items")) {
            self.levels = self.levels.max(level);
            self.add(inner, level + 1);
        }
    }
}

pub(crate) fn check_schema(model: &Model, schema: &Value) -> Result<()> {
    let mut size = SchemaSize::default();
    size.add(schema, 1);
    let limits: &[(&str, usize, usize)] = match model.provider {
        ProviderKind::Openai => &[
            ("labels", size.labels, 1000),
            ("levels of nesting", size.levels, 10),
        ],
        ProviderKind::Anthropic => &[("nullable fields", size.nullable_fields, 16)],
        _ => &[],
    };
    match limits.iter().find(|(_, count, most)| count > most) {
        Some((what, count, most)) => Err(refusal(
            model,
            &format!("takes at most {most} {what} in a schema, and this call has {count}"),
        )
        .with_help("split it into several calls")),
        None => Ok(()),
    }
}

/// Why the provider would refuse this input, in words that would seem to blame the whole request.
pub(crate) fn check_input(model: &Model, function: Function, input: &str) -> Result<(), String> {
    let is_refused = match model.provider {
        ProviderKind::Anthropic | ProviderKind::Bedrock => input.trim().is_empty(),
        ProviderKind::Local => false,
        _ => function == Function::Embed && input.is_empty(),
    };
    if is_refused {
        Err(format!(
            "the `{}` provider takes no empty input",
            model.provider.name()
        ))
    } else {
        Ok(())
    }
}

pub(crate) fn bulk(model: &Model, function: Function) -> InputLimits {
    match (model.provider, function) {
        (ProviderKind::Local, _) => InputLimits {
            inputs: 16,
            bytes: 64 << 10,
        },
        // A token is at least one byte, so this keeps within 300,000 tokens whatever the text.
        (ProviderKind::Openai, Function::Embed) if !model.in_batches => InputLimits {
            inputs: 2048,
            bytes: 280_000,
        },
        (_, Function::Embed) if !model.in_batches => InputLimits {
            inputs: 128,
            bytes: 280_000,
        },
        _ => InputLimits::ONE,
    }
}
