//! Buying through a vendor's batch API, in rounds: submit what the ledger lacks, wait, collect.
//!
//! The ledger holds each batch, with its keys, from before it is created until its answers are
//! recorded. So whichever run next needs one of those keys waits for that batch, and does not
//! submit it again.

mod collect;
mod draft;
mod submit;

use std::collections::BTreeMap;
use std::sync::Arc;

use pramen_core::{Error, Result};
use serde::{Deserialize, Serialize};

use self::draft::Draft;
use super::Invoker;
use crate::budget::Reservation;
use crate::functions::Shape;
use crate::provider::batch::BatchClient;
use crate::provider::{Failure, check_input};
use crate::task::{Input, Task};

/// What the ledger keeps about a batch. This is a stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Record {
    /// The vendor's name for it, once that is known.
    name: Option<String>,
    requests: usize,
    /// In seconds since 1970.
    created_at: i64,
    /// Rises for as long as a process is trying to create it.
    beats: u64,
    /// What its answers are validated against, so that any run can collect it whole.
    shapes: Vec<Shape>,
}

/// The batches of one call in one query.
pub(crate) struct BatchInvoker {
    invoker: Arc<Invoker>,
    client: Option<Arc<BatchClient>>,
    draft: Option<Draft>,
    /// By our name for each, with what is reserved for those that we submitted.
    awaited: BTreeMap<String, Option<Reservation>>,
    /// Some question was left for the next round.
    is_short: bool,
    /// Why a batch of this round left questions unanswered.
    setback: Option<Failure>,
    setbacks: u32,
}

impl BatchInvoker {
    pub(crate) fn new(invoker: Arc<Invoker>) -> Self {
        Self {
            invoker,
            client: None,
            draft: None,
            awaited: BTreeMap::new(),
            is_short: false,
            setback: None,
            setbacks: 0,
        }
    }

    async fn client(&mut self) -> Result<Arc<BatchClient>> {
        match &self.client {
            Some(client) => Ok(Arc::clone(client)),
            None => Ok(Arc::clone(
                self.client
                    .insert(Arc::new(BatchClient::open(&self.invoker.model).await?)),
            )),
        }
    }

    /// Sees to it that `questions`, which are distinct, get answers. Says which ones it is buying.
    pub(crate) async fn want(&mut self, task: &Task, questions: &[Input]) -> Result<Vec<bool>> {
        let invoker = Arc::clone(&self.invoker);
        // In this order, because a batch's answers are recorded before it is closed.
        let batches = invoker
            .ledger()
            .awaited(questions.iter().map(|question| question.key()).collect())
            .await?;
        let outcomes = invoker.recorded(questions).await?;
        let is_drafted = |question: &Input| {
            self.draft
                .as_ref()
                .is_some_and(|draft| draft.keys.contains(&question.key()))
        };
        let mut is_bought: Vec<bool> = (0..questions.len())
            .map(|index| {
                batches[index].is_none()
                    && outcomes[index].is_none()
                    && !is_drafted(&questions[index])
            })
            .collect();
        batches
            .into_iter()
            .flatten()
            .for_each(|id| _ = self.awaited.entry(id).or_default());
        let fresh = questions
            .iter()
            .zip(&is_bought)
            .filter_map(|(question, is_bought)| is_bought.then_some(question));
        invoker
            .ask_consent(task, fresh.collect::<Vec<_>>().into_iter())
            .await?;
        for (question, is_bought) in questions
            .iter()
            .zip(&mut is_bought)
            .filter(|(_, is_bought)| **is_bought)
        {
            match check_input(&invoker.model, task.request_kind(), question) {
                Ok(()) => *is_bought = self.add(task, question).await?,
                Err(why) => {
                    invoker
                        .keep(vec![invoker.entry(
                            task.function(),
                            question.key(),
                            why.into(),
                        )])
                        .await?
                }
            }
        }
        Ok(is_bought)
    }

    /// False if a cap leaves no room for it until this round's batches are settled.
    async fn add(&mut self, task: &Task, question: &Input) -> Result<bool> {
        let (invoker, client) = (Arc::clone(&self.invoker), self.client().await?);
        let (worst, max_output_tokens) = invoker.worst(task, std::slice::from_ref(question));
        let (budget, spend, caps) = (
            &invoker.ai.runtime.budget,
            invoker.spend(1, worst),
            invoker.settings.caps,
        );
        let reservation = match budget.try_reserve(spend, caps) {
            Some(reservation) => reservation,
            None if self.draft.is_none() && self.awaited.is_empty() => {
                budget.reserve(spend, caps).await?
            }
            None => {
                self.is_short = true;
                return Ok(false);
            }
        };
        loop {
            let mut draft = self.draft.take().map_or_else(Draft::try_new, Ok)?;
            if draft
                .push(&client, task, question, max_output_tokens)
                .await?
            {
                self.draft.insert(draft).reserve(reservation);
                return Ok(true);
            }
            self.submit(draft).await?;
        }
    }

    /// Submits the rest, and collects every batch that was asked for. True if there was nothing to
    /// do, because the ledger has all the answers.
    pub(crate) async fn end_round(&mut self) -> Result<bool> {
        if let Some(draft) = self.draft.take() {
            self.submit(draft).await?;
        }
        let is_done = !std::mem::take(&mut self.is_short) && self.awaited.is_empty();
        while let Some((id, reservation)) = self.awaited.pop_first() {
            self.collect(&id, reservation).await?;
        }
        if let Some(failure) = self.setback.take() {
            self.setbacks += 1;
            let pause = self
                .invoker
                .pause(&failure, self.setbacks)
                .map_err(|error| {
                    error.with_help(
                        "the answers that did arrive are kept: run again to buy the rest",
                    )
                })?;
            self.invoker.ai.runtime.events.notice(format!(
                "model `{}`: {failure}; submitting the rest again",
                self.invoker.model.name
            ));
            tokio::time::sleep(pause).await;
        }
        Ok(is_done)
    }

    /// A setback that will not pass outweighs one that may.
    fn set_back(&mut self, failure: Failure) {
        if self.setback.as_ref().is_none_or(Failure::is_transient) {
            self.setback = Some(failure);
        }
    }

    /// Makes a call that is safe to repeat, with the usual retries.
    async fn retry<T, F: Future<Output = Result<Result<T, Failure>>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match call().await? {
                Ok(done) => return Ok(done),
                Err(failure) => tokio::time::sleep(self.invoker.pause(&failure, attempts)?).await,
            }
        }
    }

    /// Nothing once the batch is closed.
    async fn load(&self, id: &str) -> Result<Option<Record>> {
        let stored = self
            .invoker
            .ledger()
            .batches()
            .await?
            .into_iter()
            .find(|(own, _)| own == id);
        let record = stored
            .map(|(_, record)| serde_json::from_str(&record))
            .transpose();
        record.map_err(|error| {
            stuck(
                Error::invalid(format!(
                    "cannot read the ledger's record of a batch: {error}"
                )),
                id,
            )
        })
    }

    async fn save(&self, id: &str, record: &Record) -> Result<()> {
        self.invoker
            .ledger()
            .update_batch(id, record.to_json()?)
            .await
    }
}

impl Record {
    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::invalid)
    }
}

/// For an error that leaves the batch `id` in the ledger.
fn stuck(error: Error, id: &str) -> Error {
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
        let stored = r#"{"name":"batch_1","requests":2,"created_at":1700000000,"beats":3,"shapes":[
            {"function":"Classify","labels":[{"name":"x","description":"the first"}],"fields":"","dimensions":null},
            {"function":"Extract","labels":[],"fields":"n INT","dimensions":null}]}"#;
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(
            (record.name.as_deref(), record.requests),
            (Some("batch_1"), 2)
        );
        let accepts = |text: &str| {
            record
                .shapes
                .iter()
                .position(|shape| shape.validate(RawAnswer::Text(text.into())).is_ok())
        };
        assert_eq!(
            (accepts("x"), accepts(r#"{"n":7}"#), accepts("y")),
            (Some(0), Some(1), None)
        );
    }
}
