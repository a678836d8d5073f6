//! Getting answers as cheaply as possible: from the ledger, from a call that is already in flight,
//! or else from the provider.

pub(crate) mod batch;
mod request;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::{Error, Fault, Result, Usage};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::ai::{Ai, AiSettings};
use crate::consent::Consent;
use crate::context::CallContext;
use crate::functions::{Function, OnError};
use crate::ledger::{Answer, Entry, Key, Ledger, Outcome, Promise, Recorder};
use crate::model::{Model, ProviderKind};
use crate::pacing::{Endpoint, Permit};
use crate::provider;
use crate::run::AiRun;
use crate::task::{Input, Task};

/// So many bad answers in a row mean that the call is wrong, not its rows.
const MAX_FAILURES_IN_A_ROW: usize = 25;

/// Questions that one task has undertaken to answer. They are released when it ends, however it
/// ends.
struct Claim {
    ai: Arc<Ai>,
    questions: Vec<Input>,
    promises: Vec<oneshot::Sender<Outcome>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut in_flight = self.ai.runtime.in_flight.lock();
        self.questions
            .iter()
            .for_each(|question| drop(in_flight.remove(&question.key())));
    }
}

/// Buys the answers of one call in one query.
pub(crate) struct Invoker {
    ai: Arc<Ai>,
    pub(crate) run: Arc<AiRun>,
    recorder: Arc<Recorder>,
    settings: AiSettings,
    model: Arc<Model>,
    endpoint: Arc<Endpoint>,
    on_error: OnError,
    consent: Option<Arc<dyn Consent>>,
    /// Told of everything that is counted.
    meter: Box<dyn Fn(Usage) + Send + Sync>,
    /// After this nothing more is sent, though calls in flight finish and are recorded.
    pub(crate) halt: CancellationToken,
    first_error: OnceLock<Error>,
    failures_in_a_row: Mutex<Vec<Key>>,
}

impl Invoker {
    pub(crate) fn new(
        context: &CallContext,
        model: Arc<Model>,
        on_error: OnError,
        meter: impl Fn(Usage) + Send + Sync + 'static,
    ) -> Self {
        let CallContext {
            ai, run, consent, ..
        } = context.clone();
        Self {
            consent,
            recorder: Arc::clone(&ai.recorder),
            settings: ai.settings().clone(),
            endpoint: run.endpoint(&model, &ai.runtime.events),
            ai,
            run,
            model,
            on_error,
            meter: Box::new(meter),
            halt: CancellationToken::new(),
            first_error: OnceLock::new(),
            failures_in_a_row: Mutex::default(),
        }
    }

    fn ledger(&self) -> Arc<dyn Ledger> {
        Arc::clone(&self.recorder.ledger)
    }

    pub(crate) fn count(&self, usage: Usage) {
        *self.run.usage.lock() += usage;
        (self.meter)(usage);
    }

    /// Whether a dry run has met a question that it cannot answer.
    pub(crate) fn is_guessing(&self) -> bool {
        self.settings.dry_run && self.run.usage().calls > 0
    }

    /// The outcome of each of `questions`, which are distinct. Only a dry run leaves any out.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        task: &Arc<Task>,
        questions: &[Input],
    ) -> Result<Vec<Option<Outcome>>> {
        let mut outcomes = self.recorded(questions).await?;
        let mut open: VecDeque<usize> = (0..questions.len())
            .filter(|index| outcomes[*index].is_none())
            .collect();
        if self.settings.dry_run {
            let fresh: Vec<usize> = open
                .iter()
                .filter(|index| self.run.asked.lock().insert(questions[**index].key()))
                .map(|index| questions[*index].size())
                .collect();
            self.count(Usage {
                reused: (open.len() - fresh.len()) as u64,
                ..Usage::default()
            });
            self.count_estimate(task.shape.function, task.prompt.len(), &fresh);
            return Ok(outcomes);
        }
        self.ask_consent(task, open.iter().map(|index| &questions[*index]))
            .await?;
        while !open.is_empty() {
            for (index, promise, is_shared) in self
                .unless_halted(self.dispatch(task, questions, &mut open))
                .await??
            {
                match self.unless_halted(promise).await? {
                    Ok(outcome) => {
                        outcomes[index] = Some(Outcome {
                            reused: outcome.reused || is_shared,
                            ..outcome
                        })
                    }
                    // Another query gave up the call that we were sharing.
                    Err(_) if is_shared => open.push_back(index),
                    Err(_) => return Err(self.error()),
                }
            }
        }
        Ok(outcomes)
    }

    /// Counts, for a dry run, one new answer for an input of each of these lengths.
    pub(crate) fn count_estimate(
        &self,
        function: Function,
        prompt_bytes: usize,
        lengths: &[usize],
    ) {
        self.count(self.estimate(function, prompt_bytes, lengths));
    }

    /// A model in process costs nothing.
    async fn ask_consent(
        &self,
        task: &Task,
        questions: impl Iterator<Item = &Input>,
    ) -> Result<()> {
        let Some(consent) = self
            .consent
            .as_ref()
            .filter(|_| self.model.provider != ProviderKind::Local)
        else {
            return Ok(());
        };
        let (keys, lengths): (Vec<Key>, Vec<usize>) = questions
            .map(|question| (question.key(), question.size()))
            .unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let each = self
            .estimate(task.shape.function, task.prompt.len(), &lengths)
            .cost_usd
            / keys.len() as f64;
        self.unless_halted(consent.to_buy(keys, each)).await?
    }

    fn estimate(&self, function: Function, prompt_bytes: usize, lengths: &[usize]) -> Usage {
        let rows = lengths.len() as u64;
        let bytes: usize = lengths.iter().sum();
        let bulk = provider::request_limits(&self.model, function.request_kind());
        let requests = lengths
            .len()
            .div_ceil(bulk.inputs)
            .max(bytes.div_ceil(bulk.bytes));
        // About four bytes make a token.
        let input_tokens = (bytes + lengths.len() * prompt_bytes).div_ceil(4) as u64;
        let output_tokens = if self.model.provider == ProviderKind::Local {
            0
        } else {
            rows * u64::from(function.typical_output_tokens(self.model.max_output_tokens))
        };
        let calls = if self.model.provider == ProviderKind::Local {
            rows
        } else {
            requests as u64
        };
        Usage {
            calls,
            input_tokens,
            output_tokens,
            cost_usd: self.model.cost(input_tokens, output_tokens),
            ..Usage::default()
        }
    }

    pub(crate) async fn recorded(&self, questions: &[Input]) -> Result<Vec<Option<Outcome>>> {
        let answers = self
            .ledger()
            .look_up(questions.iter().map(|question| question.key()).collect())
            .await?;
        let failure_stands = |key: Key| {
            (self.on_error != OnError::Fail && !self.settings.retry_failed)
                || (!self.settings.dry_run && self.run.asked.lock().contains(&key))
        };
        let usable = answers
            .into_iter()
            .zip(questions)
            .map(|(answer, question)| {
                answer.filter(|answer| answer.value.is_ok() || failure_stands(question.key()))
            });
        Ok(usable
            .map(|answer| {
                answer.map(|answer| Outcome {
                    answer,
                    reused: true,
                })
            })
            .collect())
    }

    /// Starts or joins a call for each open question, as fast as the endpoint takes them.
    async fn dispatch(
        self: &Arc<Self>,
        task: &Arc<Task>,
        questions: &[Input],
        open: &mut VecDeque<usize>,
    ) -> Result<Vec<(usize, Promise, bool)>> {
        let bulk = provider::request_limits(&self.model, task.request_kind());
        let mut promises = Vec::with_capacity(open.len());
        while let Some(&first) = open.front() {
            let shared = self
                .ai
                .runtime
                .in_flight
                .lock()
                .get(&questions[first].key())
                .cloned();
            if let Some(promise) = shared {
                promises.push((first, promise, true));
                open.pop_front();
                continue;
            }
            let slot = self.endpoint.slot().await?;
            let place = self.endpoint.permit().await;
            let mut claim = Claim {
                ai: Arc::clone(&self.ai),
                questions: Vec::new(),
                promises: Vec::new(),
            };
            let mut in_flight = self.ai.runtime.in_flight.lock();
            let mut bytes = 0;
            while let Some(index) = open.pop_front_if(|index| {
                claim.questions.is_empty()
                    || (claim.questions.len() < bulk.inputs
                        && bytes + questions[*index].size() <= bulk.bytes)
            }) {
                let question = &questions[index];
                let is_shared = in_flight.contains_key(&question.key());
                let promise = in_flight.entry(question.key()).or_insert_with(|| {
                    let (sender, receiver) = oneshot::channel();
                    bytes += question.size();
                    claim.questions.push(question.clone());
                    claim.promises.push(sender);
                    receiver.shared()
                });
                promises.push((index, promise.clone(), is_shared));
            }
            drop(in_flight);
            let (this, task) = (Arc::clone(self), Arc::clone(task));
            self.run.calls.spawn(async move {
                match this.fulfil(&task, &claim.questions, place).await {
                    Ok(outcomes) => {
                        this.run.rows.lock().answered +=
                            outcomes.iter().filter(|outcome| !outcome.reused).count() as u64;
                        claim
                            .promises
                            .drain(..)
                            .zip(outcomes)
                            .for_each(|(promise, outcome)| drop(promise.send(outcome)));
                    }
                    Err(error) => this.fail(error),
                }
                drop((claim, slot));
            });
        }
        Ok(promises)
    }

    async fn fulfil(
        &self,
        task: &Arc<Task>,
        questions: &[Input],
        place: Permit,
    ) -> Result<Vec<Outcome>> {
        // Another task or process may have recorded some since they were first looked up.
        let mut outcomes = self.recorded(questions).await?;
        let open = (0..questions.len()).filter(|index| outcomes[*index].is_none());
        let is_taken = |index: &usize| {
            provider::check_input(&self.model, task.request_kind(), &questions[*index]).is_ok()
        };
        let (taken, refused): (Vec<usize>, Vec<usize>) = open.partition(is_taken);
        let mut parts: Vec<Vec<usize>> = [taken]
            .into_iter()
            .chain(refused.into_iter().map(|index| vec![index]))
            .collect();
        let mut place = Some(place);
        while let Some(mut part) = parts.pop().filter(|part| !part.is_empty()) {
            let inputs: Vec<Input> = part.iter().map(|index| questions[*index].clone()).collect();
            match self.request(task, &inputs, place.take()).await? {
                Some(answers) => {
                    let standing = self
                        .record(
                            task,
                            part.iter()
                                .map(|index| &questions[*index])
                                .zip(answers)
                                .collect(),
                        )
                        .await?;
                    part.iter().zip(standing).for_each(|(index, answer)| {
                        outcomes[*index] = Some(Outcome {
                            answer,
                            reused: false,
                        })
                    });
                }
                // One input spoils the request: halve it until that one stands alone.
                None => parts.extend([part.split_off(part.len() / 2), part]),
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    async fn record(
        &self,
        task: &Task,
        answers: Vec<(&Input, Answer)>,
    ) -> Result<Vec<Arc<Answer>>> {
        let mut stop = None;
        let mut entries = Vec::with_capacity(answers.len());
        for (question, answer) in answers {
            let mut streak = self.failures_in_a_row.lock();
            match &answer.value {
                Ok(_) if streak.len() < MAX_FAILURES_IN_A_ROW => streak.clear(),
                Ok(_) => {}
                Err(why) if self.on_error == OnError::Fail => {
                    stop.get_or_insert_with(|| row_stop(why, question));
                    continue;
                }
                Err(why) => {
                    self.run.asked.lock().insert(question.key());
                    streak.push(question.key());
                    if streak.len() >= MAX_FAILURES_IN_A_ROW {
                        let message = format!(
                            "{MAX_FAILURES_IN_A_ROW} answers in a row were unusable; the last: \
                             {why}"
                        );
                        stop.get_or_insert_with(|| {
                            row_error(&message, question).with_help(
                                "check the model, the instruction and `max_output_tokens`",
                            )
                        });
                    }
                }
            }
            entries.push(self.entry(task.shape.function, question.key(), answer));
        }
        if let Some(error) = &stop {
            self.fail(error.clone());
        }
        let standing = self.recorder.record(entries).await.inspect_err(|error| {
            // After contention the run starts over, and must be able to buy.
            if error.fault() != Some(Fault::Contention) {
                self.run.ledger_failure.get_or_init(|| error.clone());
            }
        })?;
        let streak = Some(self.failures_in_a_row.lock())
            .filter(|streak| streak.len() >= MAX_FAILURES_IN_A_ROW)
            .map(|streak| streak.clone());
        if let Some(keys) = streak {
            self.ledger().forget_failures(keys).await?;
        }
        stop.map_or(Ok(standing), Err)
    }

    /// Records answers that are paid for already, whatever `on_error` says.
    async fn keep(&self, entries: Vec<Entry>) -> Result<()> {
        let failed = entries.iter().filter(|entry| entry.answer.value.is_err());
        self.run.asked.lock().extend(failed.map(|entry| entry.key));
        self.ledger().record(entries).await?;
        Ok(())
    }

    fn entry(&self, function: Function, key: Key, answer: Answer) -> Entry {
        let (function, model) = (function.name().to_owned(), self.model.model.clone());
        Entry {
            key,
            function,
            model,
            recorded_at: chrono::Utc::now().timestamp(),
            answer,
        }
    }

    fn fail(&self, error: Error) {
        self.first_error.get_or_init(|| error);
        self.halt.cancel();
    }

    fn error(&self) -> Error {
        self.first_error
            .get()
            .cloned()
            .unwrap_or_else(Error::cancelled)
    }

    async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.halt
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| self.error())
    }
}

/// What is wrong with the answer to one input.
pub(crate) fn row_error(why: &str, input: &Input) -> Error {
    Error::invalid(why).at(format!("input {}", shown(input.text())))
}

/// The same, where it stops the run.
pub(crate) fn row_stop(why: &str, input: &Input) -> Error {
    row_error(why, input).with_help("to go on past such rows, add on_error => 'null' or 'reject'")
}
