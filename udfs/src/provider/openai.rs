//! OpenAI's chat completions and embeddings, and the servers that imitate them.

use pramen_core::Fault;
use pramen_core::error::shown;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::parse;
use super::wire::{CUT_OFF, FILTERED, Request, Wire};
use super::{Failure, Reply, Tokens};
use crate::functions::{RawAnswer, RequestKind};
use crate::model::{Model, ProviderKind};

#[derive(Debug)]
pub(super) struct OpenAi;

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct Embeddings {
    data: Vec<Embedding>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Embedding {
    index: usize,
    embedding: Vec<f32>,
}

/// The counts of a reply, or `None` if the server gives none for the input.
fn tokens(usage: Option<Usage>) -> Option<Tokens> {
    let usage = usage?;
    Some(Tokens {
        input: usage.prompt_tokens?.into(),
        output: usage.completion_tokens.unwrap_or(0).into(),
    })
}

impl Wire for OpenAi {
    fn path(&self, _: &Model, kind: RequestKind) -> String {
        if kind == RequestKind::Embedding {
            "/embeddings"
        } else {
            "/chat/completions"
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
                "encoding_format": "float",
                "dimensions": model.dimensions,
            });
        }
        // Ollama knows only the older name, and OpenAI's reasoning models only the newer.
        let cap = if model.provider == ProviderKind::Openai {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        let format = |schema| {
            let definition = json!({"name": "answer", "strict": true, "schema": schema});
            json!({"type": "json_schema", "json_schema": definition})
        };
        json!({
            "model": model.model,
            "messages": [
                {"role": "system", "content": task.prompt},
                {"role": "user", "content": request.message()},
            ],
            "response_format": task.schema.as_ref().map(format),
            // Reasoning models refuse one, so none is sent unless the user chose it.
            "temperature": model.temperature,
            cap: max_output_tokens,
        })
    }

    fn reply(&self, kind: RequestKind, body: &[u8]) -> Result<Reply, Failure> {
        if kind == RequestKind::Embedding {
            let Embeddings { mut data, usage } = parse(body)?;
            data.sort_by_key(|embedding| embedding.index);
            // A gap or a repeat among the indices leaves too few answers, which is refused later.
            let answers = data
                .into_iter()
                .enumerate()
                .filter(|(index, embedding)| embedding.index == *index);
            return Ok(Reply {
                answers: answers
                    .map(|(_, found)| Ok(RawAnswer::Vector(found.embedding)))
                    .collect(),
                tokens: tokens(usage),
            });
        }
        let Completion { choices, usage } = parse(body)?;
        let Some(Choice {
            message,
            finish_reason,
        }) = choices.into_iter().next()
        else {
            return Err(Failure::transient(
                Fault::Protocol,
                "the reply has no choices",
            ));
        };
        let refusal = message.refusal.filter(|refusal| !refusal.is_empty());
        let refusal = refusal.map(|refusal| format!("the model refused: {}", shown(&refusal)));
        let stopped = match finish_reason.as_deref() {
            Some(reason @ ("abort" | "error")) => {
                return Err(Failure::transient(
                    Fault::Server,
                    format!("the server gave up on the answer ({reason})"),
                ));
            }
            Some("length") => Some(CUT_OFF),
            Some("content_filter") => Some(FILTERED),
            _ => None,
        };
        Ok(Reply::of_chat(
            message.content.unwrap_or_default(),
            refusal.as_deref().or(stopped),
            tokens(usage),
        ))
    }
}
