//! One request to a provider, with its reservation, deadline and retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pramen_core::{Error, Fault, Result, Usage};

use super::Invoker;
use crate::ledger::Answer;
use crate::model::Tokens;
use crate::pacing::Permit;
use crate::provider::{Failure, Feature, Reply, check_input};
use crate::task::{BYTES_PER_TOKEN, Input, Task};

/// A provider that asks for a longer wait than this is not tried again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

impl Invoker {
    /// An answer for each input, or `None` if the provider refuses several inputs, and may take
    /// fewer. The first attempt uses `permit`, if there is one.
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
                Err(adapted @ Failure::Adapted { .. }) => {
                    self.announce(&adapted);
                    permit = Some(held);
                    continue;
                }
                // Servers say in too many ways that a request has too many inputs.
                Err(failure) if inputs.len() > 1 && is_refusal(&failure) => return Ok(None),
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

    /// Tells the user of the `failure` that changed the form of the model's requests.
    pub(super) fn announce(&self, failure: &Failure) {
        if let Failure::Adapted { is_first: true, .. } = failure {
            let message = format!("model `{}`: {failure}", self.model.name);
            self.ai.runtime.events.notice(message);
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
        let error = Error::external(failure.fault(), message).at(self.model.location());
        Err(match failure {
            Failure::Unsupported(Feature::OutputFormat, _)
                if self.model.structured_output.is_some() =>
            {
                error.with_help("leave out `structured_output`, and pramen finds one that works")
            }
            _ => error,
        })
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
        let _alone = match self.may_overrun(task, inputs) {
            true => self.unless_halted(self.overrun.after_first_reply()).await?,
            false => None,
        };
        let mut charge = None;
        if let Some(rate) = &self.rate {
            let guess = self.guess_tokens(task, inputs);
            charge = Some((rate, self.unless_halted(rate.admit(guess)).await?));
        }
        let most = self.overrun.allow_for(worst.tokens);
        let reservation = self
            .unless_halted(self.ai.reserve(self.spend(calls, most)))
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
                if let Some((rate, charge)) = charge
                    && let Some(tokens) = reply.tokens
                {
                    rate.correct(charge, tokens.total());
                }
                // With no cap on output there is no bound to overrun.
                if worst.max_output_tokens.is_some() {
                    let tokens = reply.tokens.unwrap_or_default();
                    self.overrun.learn(worst.tokens, tokens);
                }
                reply.tokens.unwrap_or(most)
            }
            Err(failure) if may_be_billed(failure) => most,
            Err(_) => Tokens::default(),
        };
        reservation.settle(self.spend(calls, billed));
        Ok(result)
    }

    /// About how many tokens one request takes, in and out.
    fn guess_tokens(&self, task: &Task, inputs: &[Input]) -> u64 {
        let weight: usize = inputs.iter().map(Input::weight).sum();
        let input = (weight + self.prompt_bytes(task)).div_ceil(BYTES_PER_TOKEN);
        let limit = self.model.max_output_tokens;
        input as u64 + u64::from(task.function().typical_output_tokens(limit))
    }
}

/// Whether the provider turned the request away for what it holds, whatever its words.
fn is_refusal(failure: &Failure) -> bool {
    failure.fault() == Fault::Protocol && !failure.is_transient()
}

/// Whether the provider may have done the work, though no usable reply came.
fn may_be_billed(failure: &Failure) -> bool {
    let was_turned_away = is_refusal(failure) || matches!(failure, Failure::Adapted { .. });
    !was_turned_away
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
