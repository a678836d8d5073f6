//! Ollama's own API. Unlike its imitation of OpenAI's, it can refuse a long input instead of
//! cutting it.

use pramen_core::Fault;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::parse;
use super::wire::{CUT_OFF, Request, Wire};
use super::{Failure, Reply, Tokens};
use crate::functions::{RawAnswer, RequestKind};
use crate::model::Model;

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
        json!({
            "model": model.model,
            "messages": [
                {"role": "system", "content": task.prompt},
                {"role": "user", "content": request.message()},
            ],
            "format": task.schema,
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
                tokens: prompt_eval_count.map(|input| Tokens {
                    input: input.into(),
                    output: 0,
                }),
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
        let tokens = eval_count.map(|output| Tokens {
            input: prompt_eval_count.unwrap_or(0).into(),
            output: output.into(),
        });
        Ok(Reply::of_chat(
            message.content,
            (done_reason.as_deref() == Some("length")).then_some(CUT_OFF),
            tokens,
        ))
    }
}
