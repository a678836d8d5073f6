//! Waiting for a batch to end, and recording what it brought.

use std::time::{Duration, Instant};

use futures::{FutureExt, TryStreamExt};
use pramen_core::{Error, Fault, Result, Usage};

use super::draft::read_request_name;
use super::submit::refund;
use super::{BatchInvoker, Record, Submitted, keep_worst, with_open_batch_help};
use crate::budget::Spend;
use crate::functions::Shape;
use crate::invoke::MAX_FAILURES_IN_A_ROW;
use crate::ledger::{Entry, Key};
use crate::provider::batch::{BatchClient, BatchReply, Status};
use crate::provider::{Failure, Reply};

/// The most answers that are recorded in one transaction.
const ANSWERS_AT_ONCE: usize = 2048;
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Progress is shown this often even if nothing has changed.
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(300);

/// What the results of one batch came to.
#[derive(Default)]
struct Collected {
    /// How many answers were usable.
    valid: usize,
    /// The keys whose answers were unusable.
    failed: Vec<Key>,
    /// What was wrong with the last of those.
    last_reason: String,
    usage: Usage,
    /// Some reply did not say what it cost, so `usage` is too low.
    is_uncounted: bool,
    /// Why some request got no reply.
    failure: Option<Failure>,
}

impl Collected {
    /// How many answers there were, usable or not.
    fn answers(&self) -> usize {
        self.valid + self.failed.len()
    }
}

impl BatchInvoker {
    /// Waits for the batch `id` to end, records its answers, and closes it.
    pub(super) async fn collect(&mut self, id: &str, submitted: Option<Submitted>) -> Result<()> {
        let Some((name, record)) = self.identify(id).await? else {
            return Ok(());
        };
        let client = self.client().await?;
        let left_open = |error| with_open_batch_help(error, id);
        let status = self
            .wait(&client, &name, record.requests)
            .await
            .map_err(left_open)?;
        let collected = self
            .retry(|| self.download(&client, id, &record, &status))
            .await
            .map_err(left_open)?;

        let unanswered = record.requests.saturating_sub(collected.answers());
        let unusable = collected.failed.len();
        let is_call_wrong = collected.valid == 0 && unusable >= MAX_FAILURES_IN_A_ROW;
        let ledger = self.invoker.ledger();
        if is_call_wrong {
            ledger.forget_failures(collected.failed).await?;
        }
        ledger.close_batch(id).await?;
        let is_own = submitted.is_some();
        let (reservation, form) = match submitted {
            Some(Submitted { reservation, form }) => (reservation, form),
            None => (None, client.form()),
        };
        if let Some(failure @ Failure::TooLarge(_)) = status.failure {
            refund(reservation);
            if is_own {
                let model = &self.invoker.model.name;
                let mut usage = self.invoker.run.usage.lock();
                usage.take_back_calls(model, record.requests as u64);
            }
            self.halve_batches(record.requests, failure);
            return Ok(());
        }
        if let Some(limit) = &mut self.queue_limit {
            limit.passed();
        }
        let usage = collected.usage;
        self.invoker.count(usage);
        if !collected.is_uncounted
            && let Some(reservation) = reservation
        {
            reservation.settle(Spend {
                calls: record.requests as u64,
                tokens: usage.input_tokens + usage.output_tokens,
                cost_usd: usage.cost_usd,
            });
        }
        if is_call_wrong {
            return Err(Error::invalid(format!(
                "all {unusable} answers of batch {name} were unusable; the last: {}",
                collected.last_reason
            ))
            .with_help("check the model, the instruction and `max_output_tokens`"));
        }
        if unanswered > 0 {
            let cause = status
                .failure
                .or(collected.failure)
                .unwrap_or_else(|| Failure::transient(Fault::Protocol, "it gave no reason"));
            match client.adapt(form, cause) {
                adapted @ Failure::Adapted { .. } => self.invoker.announce(&adapted),
                cause => self.note_failure(cause.with_effect(&format!(
                    "batch {name} left {unanswered} of {} requests unanswered",
                    record.requests
                ))),
            }
        }
        Ok(())
    }

    /// Polls the vendor's batch `name`, ever less often, until it has ended.
    async fn wait(&self, client: &BatchClient, name: &str, requests: usize) -> Result<Status> {
        let started = Instant::now();
        let mut interval = Duration::from_millis(100);
        let mut shown_count = None;
        let mut shown_at = started;
        loop {
            let status = self.retry(|| client.status(name).map(Ok)).await?;
            let answered = status.answered;
            if status.has_ended {
                self.events().progress(format!(
                    "batch {name}: ended with {answered} of {requests} answered"
                ));
                return Ok(status);
            }
            if shown_count != Some(answered) || shown_at.elapsed() >= MAX_PROGRESS_INTERVAL {
                let waited =
                    humantime::format_duration(Duration::from_secs(started.elapsed().as_secs()));
                self.events().progress(format!(
                    "batch {name}: {answered} of {requests} answered, after waiting {waited}"
                ));
                shown_count = Some(answered);
                shown_at = Instant::now();
            }
            tokio::time::sleep(interval).await;
            interval = interval.mul_f64(1.3).min(MAX_POLL_INTERVAL);
        }
    }

    /// Reads the results of a batch that has ended, and records them. It is safe to repeat from the
    /// start, because a recorded answer never changes.
    async fn download(
        &self,
        client: &BatchClient,
        id: &str,
        record: &Record,
        status: &Status,
    ) -> Result<Result<Collected, Failure>> {
        let mut collected = Collected::default();
        for path in &status.results {
            let mut chunks = match client.results(path, record.request_kind()).await {
                Ok(results) => results.try_chunks(ANSWERS_AT_ONCE),
                Err(failure) => return Ok(Err(failure)),
            };
            while let Some(replies) = chunks.try_next().await.transpose() {
                let entries = replies
                    .map_err(|error| error.1)
                    .and_then(|replies| self.entries(id, &record.shapes, replies, &mut collected));
                match entries {
                    Ok(entries) => self.invoker.record_all(entries).await?,
                    Err(failure) => return Ok(Err(failure)),
                }
            }
        }
        // Closing the batch now would mean paying again for answers that the vendor holds.
        if collected.answers() < status.answered && collected.failure.is_none() {
            return Ok(Err(Failure::transient(
                Fault::Protocol,
                "the results hold fewer answers than the batch's counts",
            )));
        }
        Ok(Ok(collected))
    }

    /// Validates some replies of the batch `id`, and counts them in `collected`. A request that
    /// failed through no fault of its input gets no entry.
    fn entries(
        &self,
        id: &str,
        shapes: &[Shape],
        replies: Vec<BatchReply>,
        collected: &mut Collected,
    ) -> Result<Vec<Entry>, Failure> {
        let not_ours = || {
            Failure::transient(
                Fault::Protocol,
                "the results hold a request that is not this batch's",
            )
        };
        let mut entries = Vec::with_capacity(replies.len());
        for BatchReply { request, reply } in replies {
            let (key, shape) = read_request_name(id, &request).ok_or_else(not_ours)?;
            let shape = shapes.get(shape).ok_or_else(not_ours)?;
            let reply = match reply {
                Ok(reply) => {
                    collected.is_uncounted |= reply.tokens.is_none();
                    reply
                }
                Err(Failure::Input(why)) => Reply {
                    answers: vec![Err(why)],
                    tokens: None,
                },
                Err(failure) => {
                    keep_worst(&mut collected.failure, failure);
                    continue;
                }
            };
            collected.usage += self.invoker.usage(reply.tokens.unwrap_or_default());
            // A request has one input, which gets all the tokens whatever its size.
            for answer in self.invoker.answers(shape, &[0], reply) {
                match &answer.value {
                    Ok(_) => collected.valid += 1,
                    Err(why) => {
                        collected.failed.push(key);
                        collected.last_reason.clone_from(why);
                    }
                }
                entries.push(self.invoker.entry(shape.function, key, answer));
            }
        }
        Ok(entries)
    }
}
