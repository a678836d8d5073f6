//! Amazon Bedrock's Converse API, with an API key or a SigV4 signature.

use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{parse, segment};
use super::wire::{CUT_OFF, FILTERED, OFF_SCHEMA, OUT_OF_CONTEXT, Request, Wire};
use super::{Failure, Reply};
use crate::attachment::{Attachment, Media};
use crate::functions::RequestKind;
use crate::model::{Model, Tokens};

#[derive(Debug)]
pub(super) struct Bedrock;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Conversation {
    output: Output,
    stop_reason: String,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Output {
    message: Option<Message>,
}

#[derive(Deserialize)]
struct Message {
    content: Vec<Block>,
}

/// A block of reasoning has no `text`.
#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    input_tokens: u32,
    cache_read_input_tokens: Option<u32>,
    cache_write_input_tokens: Option<u32>,
    output_tokens: u32,
}

/// The content of the user's message.
fn content(request: &Request) -> Value {
    let attached = |number: usize, attachment: &Attachment| {
        let source = json!({"bytes": attachment.base64()});
        if let Media::Picture(format) = attachment.media {
            return json!({"image": {"format": format, "source": source}});
        }
        let name = format!("attachment {number}");
        json!({"document": {"format": "pdf", "name": name, "source": source}})
    };
    let mut parts = request.parts(attached, |text| json!({"text": text}));
    // A document must come with some text.
    if let Value::Array(parts) = &mut parts
        && parts
            .last()
            .is_some_and(|last| last.get("document").is_some())
    {
        parts.push(json!({"text": "The document is attached."}));
    }
    parts
}

impl Wire for Bedrock {
    fn path(&self, model: &Model, _: RequestKind) -> String {
        format!("/model/{}/converse", segment(&model.model))
    }

    fn body(&self, request: Request) -> Value {
        let format = request.schema().map(|schema| {
            let definition = json!({"name": "answer", "schema": schema.to_string()});
            json!({"type": "json_schema", "structure": {"jsonSchema": definition}})
        });
        let effort = &request.model.reasoning_effort;
        let has_config = format.is_some() || effort.is_some();
        json!({
            "system": request.system().map(|text| json!([{"text": text}])),
            "messages": [{"role": "user", "content": content(&request)}],
            "inferenceConfig": {
                "maxTokens": request.max_output_tokens,
                "temperature": request.model.temperature,
            },
            "outputConfig": has_config.then(|| json!({"textFormat": format, "effort": effort})),
        })
    }

    fn reply(&self, _: RequestKind, body: &[u8]) -> Result<Reply, Failure> {
        let Conversation {
            output,
            stop_reason,
            usage,
        } = parse(body)?;
        let stopped = match stop_reason.as_str() {
            "end_turn" | "stop_sequence" => None,
            "max_tokens" => Some(CUT_OFF),
            "guardrail_intervened" | "content_filtered" => Some(FILTERED),
            "malformed_model_output" => Some(OFF_SCHEMA),
            "model_context_window_exceeded" => Some(OUT_OF_CONTEXT),
            _ => Some("the model stopped before its answer was complete"),
        };
        let tokens = usage.map(|usage| {
            let inputs = [
                Some(usage.input_tokens),
                usage.cache_read_input_tokens,
                usage.cache_write_input_tokens,
            ];
            Tokens {
                input: inputs.into_iter().flatten().map(u64::from).sum(),
                cached: usage.cache_read_input_tokens.unwrap_or(0).into(),
                output: usage.output_tokens.into(),
            }
        });
        let blocks = output
            .message
            .into_iter()
            .flat_map(|message| message.content);
        Ok(Reply::of_chat(
            blocks.filter_map(|block| block.text).collect(),
            stopped,
            tokens,
        ))
    }
}
