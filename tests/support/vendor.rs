//! Each vendor's side of one call. What passes both ways is noted with its type in that vendor's
//! SDK, which `check_sdk.py` then holds it to.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{Mock, Reply, Request};

/// What the vendor does with one input.
#[derive(Clone, Copy, Debug)]
pub enum Turn {
    /// As [`Request::answer`] does.
    Answer,
    /// The same, but with this stop reason.
    Stop(&'static str),
    /// A status, a type of error, and a message.
    Refuse(u16, &'static str, &'static str),
}

#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Vec<(&'static str, Value)>>>);

impl Traffic {
    /// Keeps the first few of each type.
    pub fn note(&self, sdk_type: &'static str, value: Value) -> Value {
        let mut all = self.0.lock().unwrap();
        if all.iter().filter(|(own, _)| *own == sdk_type).count() < 40 {
            all.push((sdk_type, value.clone()));
        }
        value
    }

    #[track_caller]
    pub fn check(&self) {
        let python = std::env::var("PRAMEN_TEST_PYTHON")
            .expect("scripts/test installs the SDKs, and sets PRAMEN_TEST_PYTHON");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/check_sdk.py");
        let mut child = Command::new(python)
            .arg(script)
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(json!(*self.0.lock().unwrap()).to_string().as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

/// The system message, the input and the schema of a chat.
pub fn parts(provider: &str, body: &Value) -> (Value, Value, Value) {
    let at = |pointer: &str| body.pointer(pointer).cloned().unwrap_or_default();
    match provider {
        "anthropic" => (
            at("/system"),
            at("/messages/0/content"),
            at("/output_config/format/schema"),
        ),
        "bedrock" => {
            let schema = at("/outputConfig/textFormat/structure/jsonSchema/schema");
            let schema = schema
                .as_str()
                .map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
            (
                at("/system/0/text"),
                at("/messages/0/content/0/text"),
                schema,
            )
        }
        "ollama" => (
            at("/messages/0/content"),
            at("/messages/1/content"),
            at("/format"),
        ),
        _ => (
            at("/messages/0/content"),
            at("/messages/1/content"),
            at("/response_format/json_schema/schema"),
        ),
    }
}

/// The status and the body of the reply to the call in `body`.
pub fn respond(provider: &str, body: &Value, traffic: &Traffic, turn: Turn) -> (u16, Value) {
    let is_embedding = body["input"].is_array();
    let (request_type, reply_type) = match (provider, is_embedding) {
        ("anthropic", _) => (
            "anthropic.types.message_create_params.MessageCreateParamsNonStreaming",
            "anthropic.types.Message",
        ),
        ("bedrock", _) => ("botocore.ConverseRequest", "botocore.ConverseResponse"),
        ("ollama", false) => ("ollama._types.ChatRequest", "ollama.ChatResponse"),
        ("ollama", true) => ("ollama._types.EmbedRequest", "ollama.EmbedResponse"),
        (_, false) => (
            "openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming",
            "openai.types.chat.ChatCompletion",
        ),
        (_, true) => (
            "openai.types.EmbeddingCreateParams",
            "openai.types.CreateEmbeddingResponse",
        ),
    };
    traffic.note(request_type, body.clone());
    let stop = match turn {
        Turn::Answer => None,
        Turn::Stop(reason) => Some(reason),
        Turn::Refuse(status, kind, message) => {
            return (status, error(provider, traffic, kind, message));
        }
    };
    let (system, input, schema) = parts(provider, body);
    let chat = json!({"messages": [{"content": system}, {"content": input}], "response_format": {"json_schema": {"schema": schema}}});
    let (target, body) = if is_embedding {
        ("POST /v1/embeddings", body.clone())
    } else {
        ("POST /v1/chat/completions", chat)
    };
    let request = Request {
        target: target.to_owned(),
        body,
        ..Request::default()
    };
    let mut reply: Value = serde_json::from_str(&request.answer().body).unwrap();
    let text = reply["choices"][0]["message"]["content"].clone();
    let reply = match (provider, is_embedding) {
        ("anthropic", _) => json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "stop_reason": stop.unwrap_or("end_turn"),
            "content": [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": text}],
            "usage": {"input_tokens": 5, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 3, "output_tokens": 2},
        }),
        ("bedrock", _) => json!({
            "output": {"message": {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"text": "hm"}}}, {"text": text}]}},
            "stopReason": stop.unwrap_or("end_turn"), "metrics": {"latencyMs": 1},
            "usage": {"inputTokens": 7, "cacheReadInputTokens": 3, "outputTokens": 2, "totalTokens": 12},
        }),
        ("ollama", false) => json!({
            "model": "mock", "message": {"role": "assistant", "content": text}, "done": true,
            "done_reason": stop.unwrap_or("stop"), "prompt_eval_count": 10, "eval_count": 2,
        }),
        ("ollama", true) => {
            let vectors: Vec<&Value> = reply["data"]
                .as_array()
                .unwrap()
                .iter()
                .rev()
                .map(|one| &one["embedding"])
                .collect();
            json!({"model": "mock", "prompt_eval_count": vectors.len(), "embeddings": vectors})
        }
        _ => {
            if let Some(reason) = stop {
                reply["choices"][0]["finish_reason"] = json!(reason);
            }
            reply
        }
    };
    (200, traffic.note(reply_type, reply))
}

pub fn error(provider: &str, traffic: &Traffic, kind: &str, message: &str) -> Value {
    match provider {
        "anthropic" => traffic.note(
            "anthropic.types.ErrorResponse",
            json!({"type": "error", "error": {"type": kind, "message": message}}),
        ),
        "bedrock" => traffic.note("botocore.ValidationException", json!({"message": message})),
        "ollama" => json!({"error": message}),
        _ => {
            json!({"error": traffic.note("openai.types.ErrorObject", json!({"type": kind, "message": message, "code": null, "param": null}))})
        }
    }
}

pub struct Vendor {
    pub provider: &'static str,
    pub mock: Mock,
    pub traffic: Traffic,
}

impl Vendor {
    /// `turn` is given the request's number and its input.
    pub fn new(
        provider: &'static str,
        turn: impl Fn(usize, &str) -> Turn + Send + Sync + 'static,
    ) -> Self {
        let traffic = Traffic::default();
        let noted = traffic.clone();
        let mock = Mock::new(move |request| {
            let path = match (provider, request.body["input"].is_array()) {
                ("anthropic", _) => "/v1/messages",
                ("bedrock", _) => "/model/arn%3Amock%2Fv1%3A0/converse",
                ("ollama", false) => "/api/chat",
                ("ollama", true) => "/api/embed",
                (_, false) => "/v1/chat/completions",
                (_, true) => "/v1/embeddings",
            };
            assert_eq!(request.target, format!("POST {path}"));
            noted.note(
                "headers",
                json!({"provider": provider, "path": path, "headers": request.headers, "body": request.text}),
            );
            let turn = turn(
                request.number,
                parts(provider, &request.body)
                    .1
                    .as_str()
                    .unwrap_or_default(),
            );
            let (status, body) = respond(provider, &request.body, &noted, turn);
            Reply::json(status, body).with("retry-after", 0.01)
        });
        Self {
            provider,
            mock,
            traffic,
        }
    }

    /// The statement that defines it as `m`, with more `options` if they start with a comma.
    pub fn model(&self, options: &str) -> String {
        let endpoint = if self.provider == "bedrock" {
            self.mock.endpoint.trim_end_matches("/v1")
        } else {
            &self.mock.endpoint
        };
        format!(
            "CREATE MODEL m OPTIONS (provider '{}', endpoint '{endpoint}', model \
             'arn:mock/v1:0'{options});",
            self.provider
        )
    }
}
