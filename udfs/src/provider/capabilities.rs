//! What each provider can do, so that the rest is refused before anything is sent.

use pramen_core::{Error, Result};
use serde_json::Value;

use super::InputLimits;
use crate::functions::{Function, RequestKind};
use crate::model::{Model, ProviderKind};
use crate::task::{Input, Task};

/// The error for a call that the provider of `model` cannot serve, because of a `lack`.
fn unsupported(model: &Model, lack: &str) -> Error {
    Error::invalid(format!(
        "model `{}` cannot do this: the `{}` provider {lack}",
        model.name,
        model.provider.name()
    ))
}

/// Refuses a function whose kind of request the provider has no way to answer.
pub(crate) fn check_function(model: &Model, function: Function) -> Result<()> {
    let lack = match (model.provider, function.request_kind()) {
        (ProviderKind::Local, RequestKind::Chat) if !function.chooses_label() => {
            "only embeds and classifies"
        }
        (ProviderKind::Anthropic | ProviderKind::Bedrock, RequestKind::Embedding) => {
            "has no embeddings"
        }
        _ => return Ok(()),
    };
    Err(unsupported(model, lack).with_help("name another model with model => '...'"))
}

/// The counts in a JSON schema that vendors put limits on.
#[derive(Debug, Default)]
struct SchemaSize {
    nullable_fields: usize,
    labels: usize,
    levels: usize,
}

impl SchemaSize {
    /// Counts `schema` and all that it holds. The outermost one is at level 1.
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

/// Refuses a task whose schema is larger than the provider takes.
pub(crate) fn check_task(model: &Model, task: &Task) -> Result<()> {
    let Some(schema) = &task.schema else {
        return Ok(());
    };
    let mut size = SchemaSize::default();
    size.add(schema, 1);
    let check = |what: &str, count: usize, max: usize| {
        if count <= max {
            return Ok(());
        }
        let lack = format!("takes at most {max} {what} in a schema, and this call has {count}");
        Err(unsupported(model, &lack).with_help("split it into several calls"))
    };
    match model.provider {
        ProviderKind::Openai => {
            check("labels", size.labels, 1000)?;
            check("levels of nesting", size.levels, 10)
        }
        ProviderKind::Anthropic => check("nullable fields", size.nullable_fields, 16),
        _ => Ok(()),
    }
}

/// Refuses, with the reason to record, an input that the provider is known to refuse. The
/// provider's own error would seem to blame the whole request, and not the one row.
pub(crate) fn check_input(model: &Model, kind: RequestKind, input: &Input) -> Result<(), String> {
    let is_refused = match model.provider {
        ProviderKind::Anthropic | ProviderKind::Bedrock => input.text().trim().is_empty(),
        ProviderKind::Local => false,
        _ => kind == RequestKind::Embedding && input.text().is_empty(),
    };
    if is_refused {
        return Err(format!(
            "the `{}` provider takes no empty input",
            model.provider.name()
        ));
    }
    Ok(())
}

/// How much one request of this `kind` may hold.
pub(crate) fn request_limits(model: &Model, kind: RequestKind) -> InputLimits {
    match (model.provider, kind) {
        (ProviderKind::Local, _) => InputLimits {
            inputs: 16,
            bytes: 64 << 10,
        },
        // A token is at least one byte, so this keeps within 300,000 tokens whatever the text.
        (ProviderKind::Openai, RequestKind::Embedding) if !model.in_batches => InputLimits {
            inputs: 2048,
            bytes: 280_000,
        },
        (_, RequestKind::Embedding) if !model.in_batches => InputLimits {
            inputs: 128,
            bytes: 280_000,
        },
        _ => InputLimits::ONE,
    }
}
