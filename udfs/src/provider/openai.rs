//! OpenAI's chat completions and embeddings, and the servers that imitate them.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{Http, Refusal};
use super::{Failure, Provider, Reply, Tokens};
use crate::error::{Fault, Result, shown};
use crate::function::Function;
use crate::model::{Model, ProviderKind};
use crate::task::{Raw, Task};

#[derive(Debug)]
pub(super) struct OpenAi {
    http: Http,
    model: Model,
}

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

fn tokens(usage: Option<Usage>) -> Option<Tokens> {
    let usage = usage?;
    Some(Tokens { input: usage.prompt_tokens?.into(), output: usage.completion_tokens.unwrap_or(0).into() })
}

impl OpenAi {
    pub(super) fn try_new(model: &Model) -> Result<Self> {
        Ok(Self { http: Http::try_new(model)?, model: model.clone() })
    }

    async fn chat(&self, task: &Task, input: &str, max_output_tokens: Option<u32>) -> Result<Reply, Failure> {
        let mut body = json!({"model": self.model.model, "messages": [{"role": "system", "content": task.prompt}, {"role": "user", "content": input}]});
        if let Some(schema) = &task.schema {
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "answer", "strict": true, "schema": schema}});
        }
        // Reasoning models refuse a temperature, so none is sent unless the user chose one.
        if let Some(temperature) = self.model.temperature {
            body["temperature"] = json!(temperature);
        }
        if let Some(cap) = max_output_tokens {
            // Ollama knows only the older name, and OpenAI's reasoning models only the newer.
            body[if self.model.provider == ProviderKind::Openai { "max_completion_tokens" } else { "max_tokens" }] =
                json!(cap);
        }
        let completion: Completion = self.http.post("/chat/completions", &body, explain).await?;
        let choice = completion
            .choices
            .into_iter()
            .next()
            .ok_or_else(|| Failure::passing(Fault::Protocol, "the reply has no choices"))?;
        let refusal = choice.message.refusal.filter(|refusal| !refusal.is_empty());
        let answer = match (choice.finish_reason.as_deref(), refusal, choice.message.content) {
            (Some(reason @ ("abort" | "error")), ..) => {
                return Err(Failure::passing(Fault::Server, format!("the server gave up on the answer ({reason})")));
            }
            (_, Some(refusal), _) => Err(format!("the model refused: {}", shown(&refusal))),
            (Some("length"), ..) => Err("the answer was cut off at the limit on output tokens".to_owned()),
            (Some("content_filter"), ..) => Err("the provider's content filter stopped the answer".to_owned()),
            (_, _, None) => Err("the answer is empty".to_owned()),
            (_, _, Some(content)) => Ok(Raw::Text(content)),
        };
        Ok(Reply { answers: vec![answer], tokens: tokens(completion.usage) })
    }

    async fn embed(&self, inputs: &[Arc<str>]) -> Result<Reply, Failure> {
        let mut body = json!({"model": self.model.model, "input": inputs, "encoding_format": "float"});
        if let Some(dimensions) = self.model.dimensions {
            body["dimensions"] = json!(dimensions);
        }
        let mut reply: Embeddings = self.http.post("/embeddings", &body, explain).await?;
        reply.data.sort_by_key(|embedding| embedding.index);
        if !reply.data.iter().map(|embedding| embedding.index).eq(0..inputs.len()) {
            return Err(Failure::passing(
                Fault::Protocol,
                format!("the reply does not hold one embedding for each of the {} inputs", inputs.len()),
            ));
        }
        Ok(Reply {
            answers: reply.data.into_iter().map(|embedding| Ok(Raw::Vector(embedding.embedding))).collect(),
            tokens: tokens(reply.usage),
        })
    }
}

#[async_trait]
impl Provider for OpenAi {
    async fn ask(
        &self,
        task: &Arc<Task>,
        inputs: &[Arc<str>],
        max_output_tokens: Option<u32>,
    ) -> Result<Reply, Failure> {
        match inputs {
            [input] if task.function != Function::Embed => self.chat(task, input, max_output_tokens).await,
            _ => self.embed(inputs).await,
        }
    }
}

/// Words by which OpenAI, Azure, vLLM and llama.cpp blame the input and not the request.
const ABOUT_THE_INPUT: [&str; 13] = [
    "context_length",
    "context length",
    "context size",
    "exceed_context_size",
    "too long",
    "too large",
    "above_max_length",
    "maximum input length",
    "max_tokens_per_request",
    "content_policy",
    "content_filter",
    "content policy",
    "invalid_prompt",
];

fn explain(refusal: Refusal) -> Failure {
    let body: Value = serde_json::from_str(&refusal.body).unwrap_or_default();
    let error = body.get("error").unwrap_or(&body);
    let [kind, code, said] = ["type", "code", "message"].map(|name| error[name].as_str().unwrap_or_default());
    let said = [said, error.as_str().unwrap_or_default(), &refusal.body]
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default();
    let message = format!(
        "HTTP {}: {}",
        refusal.status.as_u16(),
        said.chars().take(400).collect::<String>().replace(char::is_control, " ")
    );
    let is_billing = [kind, code].iter().any(|word| {
        matches!(*word, "insufficient_quota" | "billing_not_active" | "credit_balance_exhausted")
            || word.ends_with("_spend_limit_exceeded")
    });
    let words = format!("{kind} {code} {said}").to_lowercase();
    // A cap on output that is "too large" is wrong for every row alike.
    let blames_input =
        ABOUT_THE_INPUT.iter().any(|sign| words.contains(sign)) && !words.contains("tokens is too large");
    match refusal.status.as_u16() {
        _ if is_billing => Failure::Fault { fault: Fault::Quota, message, passing: false, retry_after: None },
        413 => Failure::Input(message),
        400 | 422 if blames_input => Failure::Input(message),
        // llama.cpp says this of an embedding's input with the status of a fault of its own.
        500 if words.contains("is too large to process") => Failure::Input(message),
        _ => refusal.into_fault(message),
    }
}
