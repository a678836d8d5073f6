//! One request to a provider, with its reservation, deadline and retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pramen_core::{Error, Fault, Result, Usage};

use super::Invoker;
use crate::ledger::Answer;
use crate::pacing::Permit;
use crate::provider::{Failure, Reply, Tokens, check_input};
use crate::task::{Input, Task};

/// A provider that asks for a longer wait than this is not tried again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

impl Invoker {
    /// An answer for each input, or `None` if one of several inputs made the provider refuse them
    /// all. The first attempt uses `permit`, if there is one.
    pub(super) async fn request(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        mut permit: Option<Permit>,
    ) -> Result<Option<Vec<Answer>>> {
        if let [input] = inputs
            && let Err(why) = check_input(&self.model, task.request_kind(), input)
        {
            return Ok(Some(vec![why.into()]));
        }
        let mut attempts = 0;
        let mut successes = self.endpoint.successes();
        loop {
            let held = match permit.take() {
                Some(held) => held,
                None => self.unless_halted(self.endpoint.permit()).await?,
            };
            let failure = match self.attempt(task, inputs).await? {
                Ok(reply) => {
                    self.count(self.usage(reply.tokens.unwrap_or_default()));
                    let sizes: Vec<usize> = inputs.iter().map(Input::size).collect();
                    return Ok(Some(self.answers(&task.shape, &sizes, reply)));
                }
                Err(Failure::Input(_)) if inputs.len() > 1 => return Ok(None),
                Err(Failure::Input(why)) => return Ok(Some(vec![why.into()])),
                Err(failure) => failure,
            };
            let refuses_all = self.endpoint.failed(failure.fault());
            let before = std::mem::replace(&mut successes, self.endpoint.successes());
            let others_succeed = successes > before;
            // A throttle is how the endpoint's capacity is found. It counts as an attempt only when
            // nothing gets through.
            if failure.fault() != Fault::Throttled || (refuses_all && !others_succeed) {
                attempts += 1;
            }
            let delay = self.retry_delay(&failure, attempts)?;
            // Keeping the permit while it waits stops new calls from running into the same fault.
            permit = refuses_all.then_some(held);
            self.unless_halted(tokio::time::sleep(delay)).await?;
        }
    }

    /// How long to wait before trying again after so many `attempts`, or the error to give up with.
    pub(super) fn retry_delay(&self, failure: &Failure, attempts: u32) -> Result<Duration> {
        let retry_after = failure.retry_after();
        if failure.is_transient()
            && attempts < self.model.max_attempts
            && retry_after.is_none_or(|wait| wait <= MAX_RETRY_AFTER)
        {
            return Ok(retry_after.unwrap_or_else(|| backoff(failure.fault(), attempts)));
        }
        let tries = if attempts > 1 {
            format!(" after {attempts} attempts")
        } else {
            String::new()
        };
        let message = format!("model `{}` failed{tries}: {failure}", self.model.name);
        Err(Error::external(failure.fault(), message).at(self.model.location()))
    }

    /// Sends the request once, within the budget and the deadline. The outer error is ours, such as
    /// a cap that is reached, and is never retried. The inner one is the provider's.
    async fn attempt(&self, task: &Arc<Task>, inputs: &[Input]) -> Result<Result<Reply, Failure>> {
        if let Some(error) = self.run.ledger_failure.get() {
            return Err(error.clone());
        }
        let provider = self
            .unless_halted(self.ai.runtime.provider(&self.model))
            .await??;
        let is_local = self.model.is_local();
        let worst = self.worst_case(task, inputs);
        let calls = if is_local { inputs.len() as u64 } else { 1 };
        let reservation = self
            .unless_halted(self.ai.reserve(self.spend(calls, worst.tokens)))
            .await??;

        self.count(Usage::default().with_calls(calls));
        let deadline = if is_local {
            Duration::MAX
        } else {
            self.endpoint.deadline()
        };
        let started = Instant::now();
        let sending = provider.send(task, inputs, worst.max_output_tokens);
        let result = tokio::time::timeout(deadline, sending)
            .await
            .unwrap_or_else(|_| {
                let message = format!("no answer within {deadline:.1?}");
                Err(Failure::transient(Fault::Timeout, message))
            });
        let billed = match &result {
            Ok(reply) => {
                self.endpoint.succeeded(started.elapsed());
                reply.tokens.unwrap_or(worst.tokens)
            }
            Err(failure) if may_be_billed(failure) => worst.tokens,
            Err(_) => Tokens::default(),
        };
        reservation.settle(self.spend(calls, billed));
        Ok(result)
    }
}

/// Whether the provider may have done the work, though no usable reply came.
fn may_be_billed(failure: &Failure) -> bool {
    !matches!(failure, Failure::Input(_))
        && matches!(
            failure.fault(),
            Fault::Timeout | Fault::Transport | Fault::Protocol
        )
}

/// Doubles with each counted attempt, with jitter so that calls that failed together part ways.
fn backoff(fault: Fault, attempts: u32) -> Duration {
    let first = if fault == Fault::Throttled && attempts > 0 {
        0.5
    } else {
        0.25
    };
    let seconds = (first * 2_f64.powi(attempts.min(16) as i32)).min(60.0);
    Duration::from_secs_f64(seconds * (0.5 + fastrand::f64() / 2.0))
}
