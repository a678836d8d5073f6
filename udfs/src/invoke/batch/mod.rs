//! Buying through a vendor's batch API, in rounds: submit what the ledger lacks, wait, collect.
//!
//! The ledger holds each batch, with its keys, from before it is created until its answers are
//! recorded. So whichever run next needs one of those keys waits for that batch, and does not
//! submit it again.

mod collect;
mod draft;
mod queue;
mod submit;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use pramen_core::{Error, Events, Result};
use serde::{Deserialize, Serialize};

use self::draft::Draft;
use self::queue::QueueLimit;
use super::Invoker;
use super::reduce::{Reduced, Source};
use super::tree::Stages;
use crate::budget::Reservation;
use crate::functions::{RequestKind, Shape};
use crate::provider::batch::BatchClient;
use crate::provider::{Failure, Form, check_input};
use crate::task::{Input, Task};

/// What the ledger keeps about a batch. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Record {
    /// The vendor's name for it, once that is known.
    name: Option<String>,
    requests: usize,
    /// In seconds since 1970.
    created_at: i64,
    /// A count of heartbeats, which rises for as long as a process is trying to create the batch.
    beats: u64,
    /// What its answers are validated against, so that any run can collect it whole.
    shapes: Vec<Shape>,
}

impl Record {
    /// The kind of all its requests, which are for one call.
    fn request_kind(&self) -> RequestKind {
        self.shapes
            .first()
            .map_or(RequestKind::Chat, |shape| shape.function.request_kind())
    }

    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

/// What a run knows of a batch that it submitted itself.
struct Submitted {
    reservation: Option<Reservation>,
    /// The form of its requests.
    form: Form,
}

/// The batches of one call in one query.
///
/// In each round the caller passes all its inputs to [`Self::enqueue`], and then calls
/// [`Self::end_round`]. It repeats that until a round finds every answer in the ledger.
pub(crate) struct BatchInvoker {
    invoker: Arc<Invoker>,
    /// Opened when it is first needed, so that a run with nothing to buy needs no key.
    client: Option<Arc<BatchClient>>,
    /// The batch that is being filled.
    draft: Option<Draft>,
    /// The batches to collect in this round, by our id. Those of other runs have `None`.
    awaited: BTreeMap<String, Option<Submitted>>,
    /// Some input may have no answer and be in no batch, so there must be another round.
    has_leftovers: bool,
    /// Why a batch of this round left inputs unanswered.
    round_failure: Option<Failure>,
    /// How many rounds have had such a failure. Each counts as one of the model's attempts.
    failed_rounds: u32,
    /// Set once the vendor has refused a batch for its size.
    queue_limit: Option<QueueLimit>,
}

impl BatchInvoker {
    pub(crate) fn new(invoker: Arc<Invoker>) -> Self {
        Self {
            invoker,
            client: None,
            draft: None,
            awaited: BTreeMap::new(),
            has_leftovers: false,
            round_failure: None,
            failed_rounds: 0,
            queue_limit: None,
        }
    }

    async fn client(&mut self) -> Result<Arc<BatchClient>> {
        if let Some(client) = &self.client {
            return Ok(Arc::clone(client));
        }
        let client = Arc::new(BatchClient::open(&self.invoker.model).await?);
        self.client = Some(Arc::clone(&client));
        Ok(client)
    }

    fn events(&self) -> &Events {
        &self.invoker.ai.runtime.events
    }

    /// Puts each of `inputs` in a batch, unless it has an answer or is in one already.
    /// Returns, for each, whether it is being bought because of this call.
    pub(crate) async fn enqueue(&mut self, task: &Task, inputs: &[Input]) -> Result<Vec<bool>> {
        let invoker = Arc::clone(&self.invoker);
        // In this order, because a batch's answers are recorded before it is closed.
        let keys = inputs.iter().map(Input::key).collect();
        let batches = invoker.ledger().awaited(keys).await?;
        let outcomes = invoker.look_up(inputs).await?;
        invoker.learn_from(task, inputs, &outcomes);

        let mut missing = Vec::new();
        // Two nodes of an aggregate may be alike.
        let mut seen = HashSet::new();
        for (index, batch) in batches.into_iter().enumerate() {
            if let Some(id) = batch {
                self.awaited.entry(id).or_default();
            } else if outcomes[index].is_none()
                && !self.is_drafted(&inputs[index])
                && seen.insert(inputs[index].key())
            {
                missing.push(index);
            }
        }
        let missing_inputs: Vec<&Input> = missing.iter().map(|index| &inputs[*index]).collect();
        invoker.ask_consent(task, &missing_inputs).await?;

        let mut is_bought = vec![false; inputs.len()];
        for index in missing {
            // What fails one batch would fail the next, until the round has waited.
            if self.queue_limit.is_some() && self.round_failure.is_some() {
                break;
            }
            let input = &inputs[index];
            is_bought[index] = match check_input(&invoker.model, task.request_kind(), input) {
                Ok(()) => self.add(task, input).await?,
                Err(why) => {
                    let entry = invoker.entry(task.function(), input.key(), why.into());
                    invoker.record_all(vec![entry]).await?;
                    true
                }
            };
        }
        Ok(is_bought)
    }

    /// As [`Self::enqueue`], for the `groups` of an aggregate. Each round buys one level of their
    /// trees.
    pub(crate) async fn enqueue_groups(
        &mut self,
        stages: &Stages,
        groups: &[Input],
    ) -> Result<Vec<bool>> {
        let mut is_bought = Vec::with_capacity(groups.len());
        for group in groups {
            let reduced = self.invoker.reduce(Source::Ledger, stages, group).await?;
            is_bought.push(match reduced {
                Reduced::Waiting(task, inputs) => {
                    self.has_leftovers = true;
                    self.enqueue(&task, &inputs).await?.contains(&true)
                }
                Reduced::Empty | Reduced::Done(..) => false,
            });
        }
        Ok(is_bought)
    }

    fn is_drafted(&self, input: &Input) -> bool {
        self.draft
            .as_ref()
            .is_some_and(|draft| draft.contains(input))
    }

    /// Adds a request to the draft, submitting the draft first if it is full. Returns false if a
    /// cap leaves no room for the request until this round's batches are settled.
    async fn add(&mut self, task: &Task, input: &Input) -> Result<bool> {
        let client = self.client().await?;
        let ai = &self.invoker.ai;
        let worst = self.invoker.worst_case(task, std::slice::from_ref(input));
        let spend = self.invoker.spend(1, worst.tokens);
        let reservation = match ai.runtime.budget.try_reserve(spend, ai.settings().caps) {
            Some(reservation) => reservation,
            // We hold no reservation of our own, so it is safe to wait for room.
            None if self.draft.is_none() && self.awaited.is_empty() => ai.reserve(spend).await?,
            None => {
                self.has_leftovers = true;
                return Ok(false);
            }
        };
        loop {
            let mut draft = match self.draft.take() {
                Some(draft) => draft,
                None => Draft::try_new()?,
            };
            if draft
                .push(&client, task, input, worst.max_output_tokens)
                .await?
            {
                draft.reserve(reservation);
                if self
                    .queue_limit
                    .is_some_and(|limit| limit.is_filled_by(draft.requests()))
                {
                    // The limit is on all of the account's batches, so they go one at a time.
                    self.submit(draft).await?;
                    self.collect_all().await?;
                } else {
                    self.draft = Some(draft);
                }
                return Ok(true);
            }
            self.submit(draft).await?;
            if self.queue_limit.is_some() {
                self.collect_all().await?;
            }
        }
    }

    /// Waits for each batch that is awaited, and records its answers.
    async fn collect_all(&mut self) -> Result<()> {
        while let Some((id, submitted)) = self.awaited.pop_first() {
            // Only another round can tell whether it has left any input unanswered.
            self.has_leftovers = true;
            self.collect(&id, submitted).await?;
        }
        Ok(())
    }

    /// Halves the batches to come, after one of so many `requests` was refused for its size.
    fn halve_batches(&mut self, requests: usize, failure: Failure) {
        if requests == 1 {
            return self.note_failure(failure);
        }
        let limit = QueueLimit::after_refusal(self.queue_limit, requests);
        self.queue_limit = Some(limit);
        self.events().progress(format!(
            "a batch of {requests} requests was refused ({failure}); going on with {limit} at a \
             time"
        ));
    }

    /// Submits the draft, and collects every batch that this round's inputs are in. Returns true if
    /// there was nothing to do, because the ledger has all the answers.
    pub(crate) async fn end_round(&mut self) -> Result<bool> {
        if let Some(draft) = self.draft.take() {
            self.submit(draft).await?;
        }
        self.collect_all().await?;
        let is_done = !std::mem::take(&mut self.has_leftovers);
        if let Some(failure) = self.round_failure.take() {
            self.failed_rounds += 1;
            let delay = self
                .invoker
                .retry_delay(&failure, self.failed_rounds)
                .map_err(|error| {
                    error.with_help(
                        "the answers that did arrive are kept: run again to buy the rest",
                    )
                })?;
            self.events().notice(format!(
                "model `{}`: {failure}; submitting the rest again",
                self.invoker.model.name
            ));
            tokio::time::sleep(delay).await;
        }
        Ok(is_done)
    }

    /// Notes why a batch of this round left inputs unanswered.
    fn note_failure(&mut self, failure: Failure) {
        keep_worst(&mut self.round_failure, failure);
    }

    /// Makes a call that is safe to repeat, with the model's retries. Its outer error is ours, and
    /// is never retried. The inner one is the provider's.
    async fn retry<T, F: Future<Output = Result<Result<T, Failure>>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let failure = match call().await? {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            };
            tokio::time::sleep(self.invoker.retry_delay(&failure, attempts)?).await;
        }
    }

    /// The ledger's record of the batch `id`, or `None` once the batch is closed.
    async fn load(&self, id: &str) -> Result<Option<Record>> {
        let batches = self.invoker.ledger().batches().await?;
        let Some((_, record)) = batches.iter().find(|(other, _)| other == id) else {
            return Ok(None);
        };
        serde_json::from_str(record).map(Some).map_err(|error| {
            let message = format!("cannot read the ledger's record of a batch: {error}");
            with_open_batch_help(Error::invalid(message), id)
        })
    }

    async fn save(&self, id: &str, record: &Record) -> Result<()> {
        self.invoker
            .ledger()
            .update_batch(id, record.to_json()?)
            .await
    }
}

/// Keeps in `worst` the first permanent failure, or until there is one, the latest.
fn keep_worst(worst: &mut Option<Failure>, failure: Failure) {
    if worst.as_ref().is_none_or(Failure::is_transient) {
        *worst = Some(failure);
    }
}

/// Tells the user what to do after an error that leaves the batch `id` open in the ledger.
fn with_open_batch_help(error: Error, id: &str) -> Error {
    error.with_help(format!(
        "the next run looks for this batch again, so use the key that submitted it; to give it up \
         and pay for its rows anew, run `pramen ledger prune --batch {id}`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::functions::RawAnswer;

    #[test]
    fn the_record_of_a_batch_that_the_first_version_left_open_still_validates_its_answers() {
        let stored = r#"{"name":"batch_1","requests":2,"created_at":1700000000,"beats":3,
            "shapes":[
            {"function":"Classify","labels":[{"name":"x","description":"the first"}],
             "fields":"","dimensions":null},
            {"function":"Extract","labels":[],"fields":"n INT","dimensions":null}]}"#;
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(record.name.as_deref(), Some("batch_1"));
        assert_eq!(record.requests, 2);
        let accepts = |text: &str| {
            record
                .shapes
                .iter()
                .position(|shape| shape.validate(RawAnswer::Text(text.into())).is_ok())
        };
        assert_eq!(accepts("x"), Some(0));
        assert_eq!(accepts(r#"{"n":7}"#), Some(1));
        assert_eq!(accepts("y"), None);
    }
}
