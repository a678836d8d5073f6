//! Waiting for a batch to end, and recording what it brought.

use std::time::{Duration, Instant};

use futures::{FutureExt, TryStreamExt};
use pramen_core::{Error, Fault, Result, Usage};

use super::draft::read_request_name;
use super::{BatchInvoker, Record, stuck};
use crate::budget::{Reservation, Spend};
use crate::invoke::MAX_FAILURES_IN_A_ROW;
use crate::ledger::Key;
use crate::provider::batch::{BatchClient, Status};
use crate::provider::{Failure, Reply};

const ANSWERS_AT_ONCE: usize = 2048;
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Progress is shown this often even if nothing has changed.
const MAX_PROGRESS_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Collected {
    valid: usize,
    /// The keys whose answers were unusable, and the last reason.
    failed: Vec<Key>,
    why: String,
    usage: Usage,
    /// Some reply did not say what it cost.
    is_uncounted: bool,
    /// Why some request got no reply.
    fault: Option<Failure>,
}

impl BatchInvoker {
    pub(super) async fn collect(
        &mut self,
        id: &str,
        reservation: Option<Reservation>,
    ) -> Result<()> {
        let Some((name, record)) = self.identify(id).await? else {
            return Ok(());
        };
        let (client, ledger) = (self.client().await?, self.invoker.ledger());
        let collect = async {
            let status = self.wait(&client, &name, record.requests).await?;
            Ok::<_, Error>((
                self.retry(|| self.download(&client, id, &record, &status))
                    .await?,
                status,
            ))
        };
        let (tally, status) = collect.await.map_err(|error| stuck(error, id))?;
        let Collected {
            valid,
            failed,
            why,
            usage,
            is_uncounted,
            fault,
        } = tally;
        let missing = record.requests.saturating_sub(valid + failed.len());
        let is_wrong = valid == 0 && failed.len() >= MAX_FAILURES_IN_A_ROW;
        let count = failed.len();
        if is_wrong {
            ledger.forget_failures(failed).await?;
        }
        ledger.close_batch(id).await?;
        self.invoker.count(usage);
        if let Some(reservation) = reservation.filter(|_| !is_uncounted) {
            let (calls, tokens) = (
                record.requests as u64,
                usage.input_tokens + usage.output_tokens,
            );
            reservation.settle(Spend {
                calls,
                tokens,
                cost_usd: usage.cost_usd,
            });
        }
        if is_wrong {
            return Err(Error::invalid(format!(
                "all {count} answers of batch {name} were unusable; the last: {why}"
            ))
            .with_help("check the model, the instruction and `max_output_tokens`"));
        }
        if missing > 0 {
            let cause = status
                .failure
                .or(fault)
                .unwrap_or_else(|| Failure::transient(Fault::Protocol, "it gave no reason"));
            self.set_back(cause.within(&format!(
                "batch {name} left {missing} of {} requests unanswered",
                record.requests
            )));
        }
        Ok(())
    }

    async fn wait(&self, client: &BatchClient, name: &str, requests: usize) -> Result<Status> {
        let (started, mut interval) = (Instant::now(), Duration::from_millis(100));
        let mut shown: Option<(usize, Instant)> = None;
        loop {
            let status = self.retry(|| client.status(name).map(Ok)).await?;
            if status.has_ended {
                self.invoker.ai.runtime.events.progress(format!(
                    "batch {name}: ended with {} of {requests} answered",
                    status.answered
                ));
                return Ok(status);
            }
            if shown.is_none_or(|(answered, at)| {
                answered != status.answered || at.elapsed() >= MAX_PROGRESS_INTERVAL
            }) {
                let waited =
                    humantime::format_duration(Duration::from_secs(started.elapsed().as_secs()));
                let message = format!(
                    "batch {name}: {} of {requests} answered, after waiting {waited}",
                    status.answered
                );
                self.invoker.ai.runtime.events.progress(message);
                shown = Some((status.answered, Instant::now()));
            }
            tokio::time::sleep(interval).await;
            interval = interval.mul_f64(1.3).min(MAX_POLL_INTERVAL);
        }
    }

    /// Safe to repeat from the start: a recorded answer never changes.
    async fn download(
        &self,
        client: &BatchClient,
        id: &str,
        record: &Record,
        status: &Status,
    ) -> Result<Result<Collected, Failure>> {
        let mut tally = Collected::default();
        for path in &status.results {
            let mut chunks = match client.results(path, record.request_kind()).await {
                Ok(results) => results.try_chunks(ANSWERS_AT_ONCE),
                Err(failure) => return Ok(Err(failure)),
            };
            while let Some(results) = chunks.try_next().await.transpose() {
                let results = match results {
                    Ok(results) => results,
                    Err(error) => return Ok(Err(error.1)),
                };
                let mut answers = Vec::with_capacity(results.len());
                for (name, reply) in results {
                    let request = read_request_name(id, &name);
                    let Some((key, shape)) =
                        request.and_then(|(key, shape)| Some((key, record.shapes.get(shape)?)))
                    else {
                        return Ok(Err(Failure::transient(
                            Fault::Protocol,
                            "the results hold a request that is not this batch's",
                        )));
                    };
                    let reply = match reply {
                        Ok(reply) => {
                            tally.is_uncounted |= reply.tokens.is_none();
                            reply
                        }
                        Err(Failure::Input(why)) => Reply {
                            answers: vec![Err(why)],
                            tokens: None,
                        },
                        Err(fault) => {
                            tally.fault = tally
                                .fault
                                .filter(|first| !first.is_transient())
                                .or(Some(fault));
                            continue;
                        }
                    };
                    tally.usage += self.invoker.usage(&reply);
                    for answer in self.invoker.answers(shape, &[0], reply) {
                        match &answer.value {
                            Ok(_) => tally.valid += 1,
                            Err(why) => {
                                tally.failed.push(key);
                                tally.why.clone_from(why);
                            }
                        }
                        answers.push(self.invoker.entry(shape.function, key, answer));
                    }
                }
                self.invoker.keep(answers).await?;
            }
        }
        // Closing the batch now would mean paying again for answers that the vendor holds.
        if tally.valid + tally.failed.len() < status.answered && tally.fault.is_none() {
            return Ok(Err(Failure::transient(
                Fault::Protocol,
                "the results hold fewer answers than the batch's counts",
            )));
        }
        Ok(Ok(tally))
    }
}
