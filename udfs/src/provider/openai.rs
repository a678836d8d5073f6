//! OpenAI's chat completions and embeddings, and the servers that imitate them.

use pramen_core::Fault;
use pramen_core::error::shown;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::http::parse;
use super::refusal::explain_within;
use super::wire::{CUT_OFF, FILTERED, OUT_OF_CONTEXT, Request, Wire};
use super::{Failure, Reply};
use crate::attachment::{Attachment, Media};
use crate::functions::{RawAnswer, RequestKind};
use crate::model::{Model, ProviderKind, Tokens};

#[derive(Debug)]
pub(super) struct OpenAi;

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    total_tokens: Option<u32>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u32>,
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
    /// OpenRouter says here why a model failed halfway.
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<Content>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    /// Mistral sends these.
    Chunks(Vec<Chunk>),
}

/// A chunk of thinking has no `text`.
#[derive(Deserialize)]
struct Chunk {
    text: Option<String>,
}

impl Content {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Chunks(chunks) => chunks.into_iter().filter_map(|chunk| chunk.text).collect(),
        }
    }
}

#[derive(Deserialize)]
struct Embeddings {
    data: Vec<Embedding>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Embedding {
    /// Gemini leaves it out when it is 0.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// The counts of a reply, or `None` if the server gives none for the input.
fn tokens(usage: Option<Usage>) -> Option<Tokens> {
    let usage = usage?;
    let input = usage.prompt_tokens?;
    // Gemini and xAI count reasoning only in the total.
    let beyond_input = usage.total_tokens.unwrap_or(0).saturating_sub(input);
    let cached = usage
        .prompt_tokens_details
        .and_then(|own| own.cached_tokens);
    Some(Tokens {
        input: input.into(),
        cached: cached.unwrap_or(0).into(),
        output: beyond_input
            .max(usage.completion_tokens.unwrap_or(0))
            .into(),
    })
}

/// Reads a successful response as a `T`, or else as the error that it holds.
fn parse_or_explain<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    parse(body).map_err(|unreadable| match parse::<Value>(body) {
        Ok(json) if !json["error"].is_null() => explain_within(&json["error"]),
        _ => unreadable,
    })
}

/// The content of the user's message.
fn content(request: &Request) -> Value {
    if request.attachments().is_empty() {
        return request.message().into();
    }
    let attached = |number: usize, attachment: &Attachment| {
        let url = format!(
            "data:{};base64,{}",
            attachment.media_type(),
            attachment.base64()
        );
        if attachment.media == Media::Pdf {
            let name = format!("attachment-{number}.pdf");
            json!({"type": "file", "file": {"filename": name, "file_data": url}})
        } else {
            json!({"type": "image_url", "image_url": {"url": url}})
        }
    };
    request.parts(attached, |text| json!({"type": "text", "text": text}))
}

fn response_format(request: &Request) -> Option<Value> {
    if let Some(schema) = request.schema() {
        let definition = json!({"name": "answer", "strict": true, "schema": schema});
        return Some(json!({"type": "json_schema", "json_schema": definition}));
    }
    request.wants_json().then(|| json!({"type": "json_object"}))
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
        let is_openai = model.provider == ProviderKind::Openai;
        let cap = if is_openai != request.form.has_other_cap_name {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        json!({
            "model": model.model,
            "messages": [
                {"role": "system", "content": request.prompt()},
                {"role": "user", "content": content(&request)},
            ],
            "response_format": response_format(&request),
            "reasoning_effort": model.reasoning_effort,
            // Reasoning models refuse one, so none is sent unless the user chose it.
            "temperature": model.temperature,
            cap: max_output_tokens,
        })
    }

    fn reply(&self, kind: RequestKind, body: &[u8]) -> Result<Reply, Failure> {
        if kind == RequestKind::Embedding {
            let Embeddings { mut data, usage } = parse_or_explain(body)?;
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
        let Completion { choices, usage } = parse_or_explain(body)?;
        let Some(Choice {
            message,
            finish_reason,
            error,
        }) = choices.into_iter().next()
        else {
            return Err(Failure::transient(
                Fault::Protocol,
                "the reply has no choices",
            ));
        };
        if let Some(error) = error {
            return Err(explain_within(&error));
        }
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
            // Mistral's word.
            Some("model_length") => Some(OUT_OF_CONTEXT),
            Some("content_filter") => Some(FILTERED),
            _ => None,
        };
        Ok(Reply::of_chat(
            message.content.map(Content::into_text).unwrap_or_default(),
            refusal.as_deref().or(stopped),
            tokens(usage),
        ))
    }

    /// llama.cpp, vLLM and Ollama make a grammar of a schema. Each is known by what it adds to a
    /// reply.
    fn hides_schema(&self, body: &[u8]) -> bool {
        parse::<Value>(body).is_ok_and(|reply| {
            reply.get("timings").is_some()
                || reply.get("prompt_logprobs").is_some()
                || reply["system_fingerprint"] == "fp_ollama"
        })
    }
}
