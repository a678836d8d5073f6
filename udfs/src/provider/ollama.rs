//! Ollama's own API. Unlike its imitation of OpenAI's, it can refuse a long input instead of
//! cutting it.

use pramen_core::Fault;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::parse;
use super::wire::{CUT_OFF, Request, Wire};
use super::{Failure, Reply};
use crate::attachment::Attachment;
use crate::functions::{RawAnswer, RequestKind};
use crate::model::{Model, Tokens};

#[derive(Debug)]
pub(super) struct Ollama;

#[derive(Deserialize)]
struct Chat {
    message: Message,
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: Option<u32>,
    eval_count: Option<u32>,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

#[derive(Deserialize)]
struct Embeddings {
    embeddings: Vec<Vec<f32>>,
    prompt_eval_count: Option<u32>,
}

fn user_message(request: &Request) -> Value {
    let mut message = json!({"role": "user", "content": request.message()});
    let pictures = request.attachments();
    if !pictures.is_empty() {
        message["images"] = pictures.iter().map(Attachment::base64).collect();
    }
    message
}

/// Most models take true or false, and some take a level.
fn think(effort: &str) -> Value {
    match effort {
        "true" => true.into(),
        "false" | "none" => false.into(),
        level => level.into(),
    }
}

impl Wire for Ollama {
    fn path(&self, _: &Model, kind: RequestKind) -> String {
        if kind == RequestKind::Embedding {
            "/api/embed"
        } else {
            "/api/chat"
        }
        .to_owned()
    }

    fn body(&self, request: Request) -> Value {
        let Request {
            model,
            task,
            max_output_tokens,
            ..
        } = request;
        if task.request_kind() == RequestKind::Embedding {
            return json!({
                "model": model.model,
                "input": request.texts(),
                "truncate": false,
                "dimensions": model.dimensions,
            });
        }
        let any_json = request.wants_json().then(|| json!("json"));
        json!({
            "model": model.model,
            "messages": [{"role": "system", "content": request.prompt()}, user_message(&request)],
            "format": request.schema().or(any_json.as_ref()),
            "think": model.reasoning_effort.as_deref().map(think),
            "options": {"temperature": model.temperature, "num_predict": max_output_tokens},
            "stream": false,
            "truncate": false,
            // Otherwise a long answer pushes the start of the input out of the context.
            "shift": false,
        })
    }

    fn reply(&self, kind: RequestKind, body: &[u8]) -> Result<Reply, Failure> {
        if kind == RequestKind::Embedding {
            let Embeddings {
                embeddings,
                prompt_eval_count,
            } = parse(body)?;
            return Ok(Reply {
                answers: embeddings
                    .into_iter()
                    .map(|vector| Ok(RawAnswer::Vector(vector)))
                    .collect(),
                tokens: prompt_eval_count.map(|input| Tokens::new(input.into(), 0)),
            });
        }
        let Chat {
            message,
            done,
            done_reason,
            prompt_eval_count,
            eval_count,
        } = parse(body)?;
        if !done {
            return Err(Failure::transient(
                Fault::Server,
                "the server gave up on the answer",
            ));
        }
        // It leaves out a count of nothing, as for a prompt that it has cached.
        let input = prompt_eval_count.unwrap_or(0);
        let tokens = eval_count.map(|output| Tokens::new(input.into(), output.into()));
        Ok(Reply::of_chat(
            message.content,
            (done_reason.as_deref() == Some("length")).then_some(CUT_OFF),
            tokens,
        ))
    }
}
