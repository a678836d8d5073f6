//! What each provider can do, so that the rest is refused before anything is sent.

use pramen_core::{Error, Result};
use serde_json::Value;

use super::{Form, InputLimits};
use crate::attachment::{Media, has_file_in_hex};
use crate::functions::{Function, RequestKind};
use crate::model::{Model, ProviderKind, StructuredOutput};
use crate::task::{Input, Task};

/// The most bytes of pictures and PDFs in one input. No vendor takes more.
const MAX_ATTACHED_BYTES: usize = 50 << 20;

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

/// Refuses an input that holds bytes, where no pictures or PDFs can be sent.
pub(crate) fn check_bytes(model: &Model, function: Function) -> Result<()> {
    let error = if model.is_local() {
        unsupported(model, "takes no pictures or other bytes")
    } else if function.request_kind() == RequestKind::Embedding || function.is_aggregate() {
        Error::invalid("the input holds bytes, and this function takes only text")
    } else {
        return Ok(());
    };
    Err(error.with_help(
        "give it a document's `text`, or convert_from(bytes, 'UTF8'), or what ai.generate says of \
         a picture",
    ))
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
    // The limits are on a schema that the server enforces.
    if Form::first(model).structured_output != StructuredOutput::Schema {
        return Ok(());
    }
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
    if !input.attachments().is_empty() {
        return check_attachments(model, input);
    }
    if has_file_in_hex(input.text()) {
        let why = "the input has a picture or a PDF that was turned into text: pass its bytes as \
                   they are, as in {text: text, scan: content}";
        return Err(why.to_owned());
    }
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

fn check_attachments(model: &Model, input: &Input) -> Result<(), String> {
    let has = |media| input.attachments().iter().any(|own| own.media == media);
    let why = if has(Media::Other) {
        "the input's bytes are not a PDF, or a picture in PNG, JPEG, GIF or WebP: to send them as \
         text, use encode or convert_from"
    } else if has(Media::Pdf) && model.provider == ProviderKind::Ollama {
        "the `ollama` provider takes no PDF: give it the document's `text`"
    } else if input.size() > MAX_ATTACHED_BYTES {
        "the input is over 50 MiB, which is the limit for pictures and PDFs"
    } else {
        return Ok(());
    };
    Err(why.to_owned())
}

/// How much one request of this `kind` may hold.
pub(crate) fn request_limits(model: &Model, kind: RequestKind) -> InputLimits {
    match (model.provider, kind) {
        (ProviderKind::Local, _) => InputLimits {
            inputs: 32,
            bytes: 16 << 10,
        },
        // A token is at least one byte, so this keeps within 300,000 tokens whatever the text.
        (ProviderKind::Openai, RequestKind::Embedding) if !model.in_batches => InputLimits {
            inputs: 2048,
            bytes: 280_000,
        },
        // Gemini takes no more.
        (_, RequestKind::Embedding) if !model.in_batches => InputLimits {
            inputs: 100,
            bytes: 280_000,
        },
        _ => InputLimits::ONE,
    }
}
