//! A stand-in for an OpenAI-compatible server, on loopback. Its replies have the shapes in OpenAI's
//! API reference.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Counts from 0.
    pub number: usize,
    /// How many are being served, with this one.
    pub in_flight: usize,
    /// Such as `POST /v1/embeddings`.
    pub target: String,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    pub text: String,
    /// Null unless the text is JSON.
    pub body: Value,
}

impl Request {
    pub fn input(&self) -> &str {
        self.body["messages"][1]["content"]
            .as_str()
            .unwrap_or_default()
    }

    /// The instruction, condition or rubric: the end of the prompt's first line.
    fn instruction(&self) -> &str {
        self.body["messages"][0]["content"]
            .as_str()
            .unwrap()
            .lines()
            .next()
            .unwrap_or_default()
            .rsplit(": ")
            .next()
            .unwrap()
    }

    /// An answer that a test can predict in SQL: `classify` picks the label at the input's length,
    /// modulo their count; `filter` holds if the input contains the condition; `score` is the
    /// length over 100; `generate` puts the instruction before the input; `extract` repeats an
    /// input that is JSON, or else gives nulls; `embed` is `[length, 1]`.
    pub fn answer(&self) -> Reply {
        let path = if self.body["input"].is_array() {
            "embeddings"
        } else {
            "chat/completions"
        };
        assert_eq!(self.target, format!("POST /v1/{path}"));
        if let Some(inputs) = self.body["input"].as_array() {
            let data: Vec<Value> = inputs.iter().enumerate().rev().map(|(index, input)| json!({"object": "embedding", "index": index, "embedding": [input.as_str().unwrap().len(), 1]})).collect();
            return Reply::json(
                200,
                json!({"object": "list", "model": "mock", "data": data, "usage": {"prompt_tokens": inputs.len(), "total_tokens": inputs.len()}}),
            );
        }
        let input = self.input();
        let properties = &self.body["response_format"]["json_schema"]["schema"]["properties"];
        Reply::says(&match properties
            .as_object()
            .map(|properties| properties.keys().next().unwrap().as_str())
        {
            None => format!("{}{input}", self.instruction()),
            Some("label") => {
                let labels = properties["label"]["enum"].as_array().unwrap();
                json!({"label": labels[input.len() % labels.len()]}).to_string()
            }
            Some("labels") => json!({"labels": []}).to_string(),
            Some("answer") => json!({"answer": input.contains(self.instruction())}).to_string(),
            Some("score") => json!({"score": input.len() as f64 / 100.0}).to_string(),
            Some(_) if input.starts_with('{') => input.to_owned(),
            Some(_) => Value::Object(
                properties
                    .as_object()
                    .unwrap()
                    .keys()
                    .map(|key| (key.clone(), Value::Null))
                    .collect(),
            )
            .to_string(),
        })
    }
}

pub struct Reply {
    /// Zero closes the connection instead.
    pub status: u16,
    pub headers: String,
    pub body: String,
}

impl Reply {
    pub fn json(status: u16, body: Value) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.to_string(),
        }
    }

    pub fn choice(message: Value, finish_reason: &str) -> Self {
        let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": null});
        Self::json(
            200,
            json!({"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "mock", "choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12, "prompt_tokens_details": {"cached_tokens": 3}}}),
        )
    }

    pub fn says(content: &str) -> Self {
        Self::choice(
            json!({"role": "assistant", "content": content, "refusal": null}),
            "stop",
        )
    }

    pub fn error(status: u16, code: &str) -> Self {
        Self::json(
            status,
            json!({"error": {"message": format!("mock says {code}"), "type": "error", "param": null, "code": code}}),
        )
    }

    pub fn with(self, name: &str, value: impl std::fmt::Display) -> Self {
        Self {
            headers: format!("{}{name}: {value}\r\n", self.headers),
            ..self
        }
    }
}

pub struct Mock {
    pub endpoint: String,
    shared: Arc<Shared>,
}

struct Shared {
    handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Arc<Request>>>,
    keeps_bodies: bool,
    in_flight: AtomicUsize,
}

impl Mock {
    pub fn new(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(handler, true)
    }

    /// For large requests: it neither parses nor keeps their bodies.
    pub fn forgetful(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(handler, false)
    }

    fn start(
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
        keeps_bodies: bool,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            handler: Box::new(handler),
            requests: Mutex::default(),
            keeps_bodies,
            in_flight: AtomicUsize::new(0),
        });
        let endpoint = format!("http://{}/v1", listener.local_addr().unwrap());
        let served = Arc::clone(&shared);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = Arc::clone(&served);
                std::thread::spawn(move || serve(&socket, &shared));
            }
        });
        Self { endpoint, shared }
    }

    pub fn answering() -> Self {
        Self::new(Request::answer)
    }

    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn calls(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    /// The statement that defines it, with more `options` if they start with a comma.
    pub fn model(&self, name: &str, options: &str) -> String {
        format!(
            "CREATE MODEL {name} OPTIONS (provider 'openai-compat', endpoint '{}', model \
             'mock'{options});",
            self.endpoint
        )
    }
}

fn serve(mut socket: &TcpStream, shared: &Shared) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(socket);
    loop {
        let lines: Vec<String> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let target = lines.first()?.strip_suffix(" HTTP/1.1")?.to_owned();
        let headers = lines.iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = headers
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut bytes = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |length| length.parse().unwrap())
        ];
        reader.read_exact(&mut bytes).ok()?;
        if !shared.keeps_bodies {
            bytes = Vec::new();
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        let text = String::from_utf8(bytes).unwrap();
        let request = {
            let mut requests = shared.requests.lock().unwrap();
            let request = Request {
                number: requests.len(),
                in_flight: shared.in_flight.fetch_add(1, SeqCst) + 1,
                target,
                headers,
                text,
                body,
            };
            Arc::clone(requests.push_mut(Arc::new(request)))
        };
        let Reply {
            status,
            headers,
            body,
        } = (shared.handler)(&request);
        shared.in_flight.fetch_sub(1, SeqCst);
        if status == 0 {
            return None;
        }
        // A reply that gives its own length can stall halfway.
        let length = if headers.contains("content-length") {
            String::new()
        } else {
            format!("content-length: {}\r\n", body.len())
        };
        let reply = format!(
            "HTTP/1.1 {status} Mock\r\ncontent-type: \
             application/json\r\n{length}{headers}\r\n{body}"
        );
        socket.write_all(reply.as_bytes()).ok()?;
    }
}
