//! One request to a provider, with its reservation, deadline and retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pramen_core::{Error, Fault, Result, Usage};

use super::Invoker;
use crate::budget::Spend;
use crate::functions::{RequestKind, Shape};
use crate::ledger::Answer;
use crate::model::ProviderKind;
use crate::pacing::Permit;
use crate::provider::{Failure, Reply, Tokens, check_input};
use crate::task::{Input, Task};

/// Under a cap on tokens or cost, the bound on an answer whose model sets none.
const CAPPED_OUTPUT_TOKENS: u32 = 2048;
/// Room for the tokens that a chat template adds to a request.
const TEMPLATE_TOKENS: usize = 128;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

impl Invoker {
    /// An answer for each input; nothing if one of several inputs made the provider refuse them
    /// all.
    pub(super) async fn request(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        mut place: Option<Permit>,
    ) -> Result<Option<Vec<Answer>>> {
        if let [input] = inputs
            && let Err(why) = check_input(&self.model, task.request_kind(), input)
        {
            return Ok(Some(vec![why.into()]));
        }
        let mut attempts = 0;
        let mut successes = self.endpoint.successes();
        loop {
            let held = match place.take() {
                Some(held) => held,
                None => self.unless_halted(self.endpoint.permit()).await?,
            };
            let (fault, failure) = match self.attempt(task, inputs).await? {
                Ok(reply) => {
                    self.count(self.usage(&reply));
                    let lengths: Vec<usize> = inputs.iter().map(|input| input.size()).collect();
                    return Ok(Some(self.answers(&task.shape, &lengths, reply)));
                }
                Err(Failure::Input(_)) if inputs.len() > 1 => return Ok(None),
                Err(Failure::Input(why)) => return Ok(Some(vec![why.into()])),
                Err(failure @ Failure::Fault { fault, .. }) => (fault, failure),
            };
            let refuses_all = self.endpoint.failed(fault);
            let before = std::mem::replace(&mut successes, self.endpoint.successes());
            let others_succeed = successes > before;
            if fault != Fault::Throttled || (refuses_all && !others_succeed) {
                attempts += 1;
            }
            let pause = self.pause(&failure, attempts)?;
            // Keeping the place while it waits stops new calls from running into the same fault.
            place = refuses_all.then_some(held);
            self.unless_halted(tokio::time::sleep(pause)).await?;
        }
    }

    /// How long to wait before trying again, after so many attempts; or the error, if that is no
    /// use.
    pub(super) fn pause(&self, failure: &Failure, attempts: u32) -> Result<Duration> {
        let (fault, retry_after) = match failure {
            Failure::Fault {
                fault, retry_after, ..
            } => (*fault, *retry_after),
            Failure::Input(_) => (Fault::Protocol, None),
        };
        if failure.is_transient()
            && attempts < self.model.max_attempts
            && retry_after.is_none_or(|wait| wait <= MAX_RETRY_AFTER)
        {
            return Ok(retry_after.unwrap_or_else(|| backoff(fault, attempts)));
        }
        let tries = if attempts > 1 {
            format!(" after {attempts} attempts")
        } else {
            String::new()
        };
        Err(Error::external(
            fault,
            format!("model `{}` failed{tries}: {failure}", self.model.name),
        )
        .at(self.model.location()))
    }

    /// The most that a request can be billed for, and the cap on output that sees to it.
    pub(super) fn worst(&self, task: &Task, inputs: &[Input]) -> (Tokens, Option<u32>) {
        let is_chat =
            self.model.provider != ProviderKind::Local && task.request_kind() == RequestKind::Chat;
        let caps = self.settings.caps;
        let is_capped = caps.max_tokens.is_some() || caps.max_cost_usd.is_some();
        let max_output_tokens = self
            .model
            .max_output_tokens
            .or(is_capped.then_some(CAPPED_OUTPUT_TOKENS))
            .filter(|_| is_chat);
        // A token is at least one byte. The schema is sent twice: in the prompt, and as a format.
        let constant = if is_chat {
            2 * task.prompt.len() + TEMPLATE_TOKENS
        } else {
            8
        };
        let input = inputs
            .iter()
            .map(|input| (input.size() + constant) as u64)
            .sum();
        (
            Tokens {
                input,
                output: max_output_tokens.map_or(0, u64::from),
            },
            max_output_tokens,
        )
    }

    pub(super) fn spend(&self, calls: u64, tokens: Tokens) -> Spend {
        Spend {
            calls,
            tokens: tokens.input + tokens.output,
            cost_usd: self.model.cost(tokens.input, tokens.output),
        }
    }

    async fn attempt(&self, task: &Arc<Task>, inputs: &[Input]) -> Result<Result<Reply, Failure>> {
        self.run.ledger_failure.get().cloned().map_or(Ok(()), Err)?;
        let provider = self
            .unless_halted(self.ai.runtime.provider(&self.model))
            .await??;
        let is_local = self.model.provider == ProviderKind::Local;
        let (worst, max_output_tokens) = self.worst(task, inputs);
        let calls = if is_local { inputs.len() as u64 } else { 1 };
        let reservation = self
            .unless_halted(
                self.ai
                    .runtime
                    .budget
                    .reserve(self.spend(calls, worst), self.settings.caps),
            )
            .await??;

        self.count(Usage {
            calls,
            ..Usage::default()
        });
        let deadline = if is_local {
            Duration::MAX
        } else {
            self.endpoint.deadline()
        };
        let started = Instant::now();
        let result =
            tokio::time::timeout(deadline, provider.ask(task, inputs, max_output_tokens)).await;
        let result = result.unwrap_or_else(|_| {
            Err(Failure::transient(
                Fault::Timeout,
                format!("no answer within {deadline:.1?}"),
            ))
        });
        let billed = match &result {
            Ok(reply) => {
                self.endpoint.succeeded(started.elapsed());
                reply.tokens.unwrap_or(worst)
            }
            Err(Failure::Fault {
                fault: Fault::Timeout | Fault::Transport | Fault::Protocol,
                ..
            }) => worst,
            Err(_) => Tokens::default(),
        };
        reservation.settle(self.spend(calls, billed));
        Ok(result)
    }

    pub(super) fn usage(&self, reply: &Reply) -> Usage {
        let Tokens {
            input: input_tokens,
            output: output_tokens,
        } = reply.tokens.unwrap_or_default();
        Usage {
            input_tokens,
            output_tokens,
            cost_usd: self.model.cost(input_tokens, output_tokens),
            ..Usage::default()
        }
    }

    /// Validates a reply, and shares its tokens among the inputs by their lengths.
    pub(super) fn answers(&self, shape: &Shape, lengths: &[usize], reply: Reply) -> Vec<Answer> {
        let Tokens {
            input: mut tokens_left,
            output: output_tokens,
        } = reply.tokens.unwrap_or_default();
        let mut bytes_left: u64 = lengths.iter().map(|length| *length as u64 + 1).sum();
        let answers = reply.answers.into_iter().zip(lengths).map(|(raw, length)| {
            let bytes = *length as u64 + 1;
            let input_tokens = tokens_left * bytes / bytes_left;
            (bytes_left, tokens_left) = (bytes_left - bytes, tokens_left - input_tokens);
            let output_tokens = output_tokens / lengths.len() as u64;
            Answer {
                value: raw.and_then(|raw| shape.validate(raw)),
                input_tokens,
                output_tokens,
                cost_usd: self.model.cost(input_tokens, output_tokens),
            }
        });
        answers.collect()
    }
}

/// Doubles with each counted attempt, with jitter so that calls that failed together part ways.
fn backoff(fault: Fault, attempts: u32) -> Duration {
    let first = if fault == Fault::Throttled && attempts > 0 {
        0.5
    } else {
        0.25
    };
    Duration::from_secs_f64(
        (first * 2_f64.powi(attempts.min(16) as i32)).min(60.0) * (0.5 + fastrand::f64() / 2.0),
    )
}
