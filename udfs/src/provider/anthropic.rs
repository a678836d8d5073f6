//! Anthropic's Messages API.

use serde::Deserialize;
use serde_json::{Value, json};

use super::http::parse;
use super::wire::{CUT_OFF, OFF_SCHEMA, OUT_OF_CONTEXT, Request, Wire};
use super::{Failure, Reply};
use crate::attachment::{Attachment, Media};
use crate::functions::RequestKind;
use crate::model::{Model, Tokens};

/// The API needs a cap, and every model allows this one.
const DEFAULT_OUTPUT_TOKENS: u32 = 4096;

#[derive(Debug)]
pub(super) struct Anthropic;

#[derive(Deserialize)]
struct Message {
    content: Vec<Block>,
    stop_reason: Option<String>,
    usage: Option<Usage>,
}

/// A block of thinking has no `text`.
#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: u32,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    output_tokens: u32,
}

/// The content of the user's message.
fn content(request: &Request) -> Value {
    if request.attachments().is_empty() {
        return request.message().into();
    }
    let attached = |_, attachment: &Attachment| {
        let is_pdf = attachment.media == Media::Pdf;
        json!({
            "type": if is_pdf { "document" } else { "image" },
            "source": {
                "type": "base64",
                "media_type": attachment.media_type(),
                "data": attachment.base64(),
            },
        })
    };
    request.parts(attached, |text| json!({"type": "text", "text": text}))
}

impl Wire for Anthropic {
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2026-10-21")]
    }

    fn path(&self, _: &Model, _: RequestKind) -> String {
        "/v1/messages".to_owned()
    }

    fn body(&self, request: Request) -> Value {
        let format = request
            .schema()
            .map(|schema| json!({"type": "json_schema", "schema": schema}));
        let effort = &request.model.reasoning_effort;
        let has_config = format.is_some() || effort.is_some();
        json!({
            "model": request.model.model,
            "max_tokens": request.max_output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS),
            "system": request.system(),
            "messages": [{"role": "user", "content": content(&request)}],
            "output_config": has_config.then(|| json!({"format": format, "effort": effort})),
        })
    }

    fn reply(&self, _: RequestKind, body: &[u8]) -> Result<Reply, Failure> {
        let Message {
            content,
            stop_reason,
            usage,
        } = parse(body)?;
        let stopped = match stop_reason.as_deref() {
            Some("end_turn" | "stop_sequence") | None => None,
            Some("max_tokens") => Some(CUT_OFF),
            Some("refusal") => Some("the model refused"),
            Some("model_context_window_exceeded") => Some(OUT_OF_CONTEXT),
            Some("schema_enforcement_failed") => Some(OFF_SCHEMA),
            Some(_) => Some("the model stopped before its answer was complete"),
        };
        let tokens = usage.map(|usage| {
            let inputs = [
                Some(usage.input_tokens),
                usage.cache_creation_input_tokens,
                usage.cache_read_input_tokens,
            ];
            Tokens {
                input: inputs.into_iter().flatten().map(u64::from).sum(),
                cached: usage.cache_read_input_tokens.unwrap_or(0).into(),
                output: usage.output_tokens.into(),
            }
        });
        Ok(Reply::of_chat(
            content.into_iter().filter_map(|block| block.text).collect(),
            stopped,
            tokens,
        ))
    }
}
