//! The batch APIs of OpenAI and Anthropic. A batch ends once it has been polled, unless it is held.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{Mock, Reply, Request};
use crate::vendor::{Traffic, Turn, parts, respond};

/// Given each step, before or after it takes effect; a reply takes the place of the usual one.
type Gate = Box<dyn Fn(&str) -> Option<Reply> + Send + Sync>;
/// Given the batch's number and an input; nothing leaves the request undone when the batch ends.
type Turns = Box<dyn Fn(usize, &str) -> Option<Turn> + Send + Sync>;

struct Batch {
    /// What OpenAI was asked to create.
    order: Value,
    inputs: Vec<String>,
    /// The lines of the answers, and of the rest.
    results: [Vec<String>; 2],
    undone: usize,
    has_ended: bool,
    /// It was refused whole, for its size.
    is_refused: bool,
}

pub struct State {
    is_openai: bool,
    files: Mutex<Vec<String>>,
    batches: Mutex<Vec<Batch>>,
    gate: Gate,
    turns: Turns,
    pub traffic: Traffic,
    pub is_held: AtomicBool,
    /// Undone requests are cancelled, not expired.
    pub cancels: AtomicBool,
    /// The next results stop before their last line, and the connection stays open.
    pub stalls: AtomicBool,
    /// OpenAI fails a batch of more requests than this, as it does one of too many tokens.
    pub max_queued: AtomicUsize,
}

pub struct Desk {
    provider: &'static str,
    mock: Mock,
    pub state: Arc<State>,
}

impl Desk {
    pub fn new(provider: &'static str) -> Self {
        Self::with(provider, |_| None, |_, _| Some(Turn::Answer))
    }

    pub fn with(
        provider: &'static str,
        gate: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static,
        turns: impl Fn(usize, &str) -> Option<Turn> + Send + Sync + 'static,
    ) -> Self {
        let state = Arc::new(State {
            is_openai: provider == "openai",
            files: Mutex::default(),
            batches: Mutex::default(),
            gate: Box::new(gate),
            turns: Box::new(turns),
            traffic: Traffic::default(),
            is_held: false.into(),
            cancels: false.into(),
            stalls: false.into(),
            max_queued: usize::MAX.into(),
        });
        let served = Arc::clone(&state);
        Self {
            provider,
            mock: Mock::new(move |request| served.serve(request).unwrap_or_else(|reply| reply)),
            state,
        }
    }

    pub fn model(&self, options: &str) -> String {
        let provider = self.provider;
        let endpoint = &self.mock.endpoint;
        format!(
            "CREATE MODEL m OPTIONS (provider '{provider}', endpoint '{endpoint}', model 'mock', \
             execution 'batch'{options});"
        )
    }

    /// The input of every request in every batch: what is paid for.
    pub fn submitted(&self) -> Vec<String> {
        self.state
            .batches
            .lock()
            .unwrap()
            .iter()
            .flat_map(|batch| batch.inputs.clone())
            .collect()
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.state
            .batches
            .lock()
            .unwrap()
            .iter()
            .map(|batch| batch.inputs.len())
            .collect()
    }

    pub fn end_all(&self) {
        self.state.is_held.store(false, SeqCst);
        for batch in self.state.batches.lock().unwrap().iter_mut() {
            batch.has_ended = true;
        }
    }
}

fn number(name: &str) -> usize {
    name.rsplit('_').next().unwrap().parse().unwrap()
}

impl State {
    fn pass(&self, step: &str) -> Result<(), Reply> {
        (self.gate)(step).map_or(Ok(()), Err)
    }

    fn serve(&self, request: &Request) -> Result<Reply, Reply> {
        let (target, query) = request
            .target
            .split_once('?')
            .unwrap_or((&request.target, ""));
        assert_eq!(target.contains("/messages/"), !self.is_openai);
        let body = match target
            .replace("/messages/", "/")
            .split('/')
            .collect::<Vec<_>>()[..]
        {
            ["POST ", "v1", "files"] => {
                self.pass("upload")?;
                let file = self.upload(request);
                self.pass("uploaded").map(|()| file)?
            }
            ["POST ", "v1", "batches"] => {
                self.pass("create")?;
                let batch = self.describe(self.create(&request.body));
                self.pass("created").map(|()| batch)?
            }
            // A page of one, to exercise the paging.
            ["GET ", "v1", "batches"] => {
                let after = query.split_once(if self.is_openai {
                    "after="
                } else {
                    "after_id="
                });
                let next = after
                    .map_or(self.batches.lock().unwrap().len(), |(_, name)| number(name))
                    .checked_sub(1);
                json!({"data": Vec::from_iter(next.map(|index| self.describe(index))), "has_more": next > Some(0)})
            }
            ["GET ", "v1", "batches", name] => {
                self.pass("poll")?;
                let batch = self.describe(number(name));
                self.batches.lock().unwrap()[number(name)].has_ended |= !self.is_held.load(SeqCst);
                batch
            }
            ["GET ", "v1", "batches", name, "results"]
            | ["GET ", "v1", "files", name, "content"] => {
                self.pass("results")?;
                let batches = self.batches.lock().unwrap();
                let Batch {
                    results,
                    has_ended: true,
                    ..
                } = &batches[number(name)]
                else {
                    panic!("it has not ended")
                };
                let lines = if self.is_openai {
                    results[usize::from(name.starts_with("err"))].clone()
                } else {
                    results.concat()
                };
                let reply = Reply {
                    status: 200,
                    headers: String::new(),
                    body: lines.concat(),
                };
                return Ok(match self.stalls.swap(false, SeqCst) {
                    true => Reply {
                        body: lines[..lines.len() - 1].concat(),
                        ..Reply::says("")
                    }
                    .with("content-length", reply.body.len()),
                    false => reply,
                });
            }
            _ => panic!("unknown request {target}"),
        };
        Ok(Reply::json(200, body))
    }

    fn upload(&self, request: &Request) -> Value {
        let content_type = &request.headers["content-type"];
        let boundary = format!(
            "--{}",
            content_type
                .strip_prefix("multipart/form-data; boundary=")
                .unwrap()
        );
        let file = request
            .text
            .split(&format!("\r\n{boundary}"))
            .nth(1)
            .unwrap()
            .split_once("\r\n\r\n")
            .unwrap()
            .1;
        assert!(file.len() <= 200_000_000);
        if file.len() < 100_000 {
            self.traffic.note(
                "upload",
                json!({"content_type": content_type, "body": request.text, "file": file}),
            );
        }
        let mut files = self.files.lock().unwrap();
        files.push(file.to_owned());
        let file = json!({"id": format!("in_{}", files.len() - 1), "object": "file", "bytes": file.len(), "created_at": 1, "filename": "f.jsonl", "purpose": "batch", "status": "processed"});
        self.traffic.note("openai.types.FileObject", file)
    }

    fn create(&self, order: &Value) -> usize {
        let provider = if self.is_openai {
            "openai"
        } else {
            "anthropic"
        };
        let lines: Vec<Value>;
        let requests = if self.is_openai {
            self.traffic
                .note("openai.types.BatchCreateParams", order.clone());
            let file =
                &self.files.lock().unwrap()[number(order["input_file_id"].as_str().unwrap())];
            lines = file
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect();
            assert!(
                lines
                    .iter()
                    .all(|line| line["method"] == "POST" && line["url"] == order["endpoint"])
            );
            &lines
        } else {
            let requests = order["requests"].as_array().unwrap();
            self.traffic.note(
                "anthropic.types.messages.BatchCreateParams",
                json!({"requests": [requests[0]]}),
            );
            requests
        };
        assert!(requests.len() <= if self.is_openai { 50_000 } else { 100_000 });
        let mut batches = self.batches.lock().unwrap();
        let order = if self.is_openai {
            order.clone()
        } else {
            Value::Null
        };
        let mut batch = Batch {
            order,
            inputs: Vec::new(),
            results: Default::default(),
            undone: 0,
            has_ended: false,
            is_refused: requests.len() > self.max_queued.load(SeqCst),
        };
        let taken = if batch.is_refused { &[][..] } else { requests };
        for request in taken.iter().rev() {
            let name = request["custom_id"].as_str().unwrap();
            let body = &request[if self.is_openai { "body" } else { "params" }];
            assert!(
                name.len() <= 64
                    && name
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            );
            let input = body["input"]
                .get(0)
                .cloned()
                .unwrap_or_else(|| parts(provider, body).1);
            let input = batch.inputs.push_mut(input.as_str().unwrap().to_owned());
            let reply = (self.turns)(batches.len(), input)
                .map(|turn| respond(provider, body, &self.traffic, turn));
            batch.undone += usize::from(reply.is_none());
            batch.results[usize::from(!matches!(reply, Some((200, _))))]
                .push(format!("{}\n", self.result(name, reply)));
        }
        batches.push(batch);
        batches.len() - 1
    }

    fn result(&self, name: &str, reply: Option<(u16, Value)>) -> Value {
        let cancels = self.cancels.load(SeqCst);
        if self.is_openai {
            let code = if cancels {
                "batch_cancelled"
            } else {
                "batch_expired"
            };
            let error = reply
                .is_none()
                .then(|| json!({"code": code, "message": "not executed"}));
            let response = reply.map(
                |(status, body)| json!({"status_code": status, "request_id": "r", "body": body}),
            );
            return json!({"id": "batch_req_1", "custom_id": name, "response": response, "error": error});
        }
        let result = match reply {
            Some((200, message)) => json!({"type": "succeeded", "message": message}),
            Some((_, error)) => json!({"type": "errored", "error": error}),
            None => json!({"type": if cancels { "canceled" } else { "expired" }}),
        };
        self.traffic.note(
            "anthropic.types.messages.MessageBatchIndividualResponse",
            json!({"custom_id": name, "result": result}),
        )
    }

    fn describe(&self, index: usize) -> Value {
        let Batch {
            order,
            inputs,
            results,
            undone,
            has_ended,
            is_refused,
        } = &self.batches.lock().unwrap()[index];
        let [answered, failed, undone] = [results[0].len(), results[1].len(), *undone]
            .map(|count| count * usize::from(*has_ended));
        let id = format!("batch_{index}");
        let now = chrono::Utc::now();
        let cancels = self.cancels.load(SeqCst);
        if self.is_openai {
            let limit = json!({"code": "token_limit_exceeded", "message": "Enqueued token limit"});
            let ending = if *is_refused {
                "failed"
            } else if undone == 0 {
                "completed"
            } else if cancels {
                "cancelled"
            } else {
                "expired"
            };
            let batch = json!({
                "id": id, "object": "batch", "created_at": now.timestamp(), "status": if *has_ended { ending } else { "in_progress" },
                "endpoint": order["endpoint"], "input_file_id": order["input_file_id"], "completion_window": "24h", "metadata": order["metadata"],
                "errors": is_refused.then(|| json!({"data": [limit]})),
                "request_counts": {"total": inputs.len(), "completed": answered, "failed": failed},
                "output_file_id": (answered > 0).then(|| format!("out_{index}")), "error_file_id": (failed > 0).then(|| format!("err_{index}")),
            });
            return self.traffic.note("openai.types.Batch", batch);
        }
        let canceled = undone * usize::from(cancels);
        let batch = json!({
            "id": id, "type": "message_batch", "created_at": now, "expires_at": now, "results_url": "http://127.0.0.1:1/elsewhere",
            "processing_status": if *has_ended { "ended" } else { "in_progress" },
            "request_counts": {"processing": inputs.len() - answered - failed, "succeeded": answered, "errored": failed - undone, "canceled": canceled, "expired": undone - canceled},
        });
        self.traffic
            .note("anthropic.types.messages.MessageBatch", batch)
    }
}
