//! Getting answers as cheaply as possible: from the ledger, from a call that is already in flight,
//! or else from the provider.
//!
//! An [`Invoker`] serves one call in one query. It looks inputs up in the ledger, [`dispatch`]es
//! the rest as tasks, each of which makes a [`request`] and [`record`]s its answers before anyone
//! uses them. A model with `execution 'batch'` goes through [`batch`] instead.

pub(crate) mod batch;
mod cost;
mod dispatch;
mod record;
mod request;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::{Error, Result, Usage};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::dispatch::Pending;
use crate::ai::Ai;
use crate::consent::Consent;
use crate::context::CallContext;
use crate::functions::OnError;
use crate::ledger::{Key, Ledger, Outcome};
use crate::model::Model;
use crate::pacing::Endpoint;
use crate::run::AiRun;
use crate::task::{Input, Task};

/// So many bad answers in a row mean that the call is wrong, not its rows.
const MAX_FAILURES_IN_A_ROW: usize = 25;

/// Gets the answers of one call in one query.
pub(crate) struct Invoker {
    ai: Arc<Ai>,
    pub(crate) run: Arc<AiRun>,
    pub(crate) model: Arc<Model>,
    endpoint: Arc<Endpoint>,
    on_error: OnError,
    consent: Option<Arc<dyn Consent>>,
    /// Told of all usage that is counted, for the operator's metrics.
    meter: Box<dyn Fn(Usage) + Send + Sync>,
    /// Once this is cancelled nothing more is sent, though calls in flight finish and are recorded.
    halt: CancellationToken,
    /// The error that halted it, unless it was halted because its query ended.
    first_error: OnceLock<Error>,
    /// The keys of the unusable answers since the last good one.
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
            endpoint: run.endpoint(&model, &ai.runtime.events),
            ai,
            run,
            model,
            on_error,
            consent,
            meter: Box::new(meter),
            halt: CancellationToken::new(),
            first_error: OnceLock::new(),
            failures_in_a_row: Mutex::default(),
        }
    }

    /// A guard that stops new requests when it is dropped, for the query's stream to hold.
    pub(crate) fn halt_on_drop(&self) -> DropGuard {
        self.halt.clone().drop_guard()
    }

    /// Adds `usage` to the run's counts and to the operator's metrics.
    pub(crate) fn count(&self, usage: Usage) {
        let model = &self.model;
        let has_prices = model.input_price.is_some() || model.output_price.is_some();
        self.run.usage.lock().count(&model.name, has_prices, usage);
        (self.meter)(usage);
    }

    /// Whether this is a dry run that has met an input with no recorded answer, so that the rows
    /// from here on may differ from those of a real run.
    pub(crate) fn is_guessing(&self) -> bool {
        self.ai.settings().dry_run && self.run.usage().calls > 0
    }

    /// The outcome of each of `inputs`, which are distinct. Only a dry run leaves any out.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        task: &Arc<Task>,
        inputs: &[Input],
    ) -> Result<Vec<Option<Outcome>>> {
        let mut outcomes = self.look_up(inputs).await?;
        let mut missing: VecDeque<usize> = (0..inputs.len())
            .filter(|index| outcomes[*index].is_none())
            .collect();
        let missing_inputs: Vec<&Input> = missing.iter().map(|index| &inputs[*index]).collect();
        if self.ai.settings().dry_run {
            self.count_dry_run(task, &missing_inputs);
            return Ok(outcomes);
        }
        self.ask_consent(task, &missing_inputs).await?;
        while !missing.is_empty() {
            let dispatched = self
                .unless_halted(self.dispatch(task, inputs, &mut missing))
                .await??;
            for Pending {
                index,
                promise,
                is_shared,
            } in dispatched
            {
                match self.unless_halted(promise).await? {
                    Ok(mut outcome) => {
                        outcome.reused |= is_shared;
                        outcomes[index] = Some(outcome);
                    }
                    // Another query gave up the call that we were sharing.
                    Err(_) if is_shared => missing.push_back(index),
                    Err(_) => return Err(self.error()),
                }
            }
        }
        Ok(outcomes)
    }

    /// What the ledger has for each of `inputs`. A recorded failure that is to be asked again is
    /// left out.
    pub(crate) async fn look_up(&self, inputs: &[Input]) -> Result<Vec<Option<Outcome>>> {
        let keys = inputs.iter().map(Input::key).collect();
        let answers = self.ledger().look_up(keys).await?;
        let outcomes = answers.into_iter().zip(inputs).map(|(answer, input)| {
            let answer = answer?;
            let is_usable = answer.value.is_ok() || self.failure_stands(input.key());
            is_usable.then_some(Outcome {
                answer,
                reused: true,
            })
        });
        Ok(outcomes.collect())
    }

    /// Whether a failure recorded under `key` is taken as the answer. It is asked again if it would
    /// fail the query, or under `retry_failed`, but never twice in a run.
    fn failure_stands(&self, key: Key) -> bool {
        let settings = self.ai.settings();
        let wants_retry = self.on_error == OnError::Fail || settings.retry_failed;
        !wants_retry || (!settings.dry_run && self.run.asked.lock().contains(&key))
    }

    /// Counts what answering `inputs` would cost. One that the run has counted already is reused.
    fn count_dry_run(&self, task: &Task, inputs: &[&Input]) {
        let mut sizes = Vec::new();
        for input in inputs {
            if self.run.asked.lock().insert(input.key()) {
                sizes.push(input.size());
            }
        }
        self.count(Usage::default().with_reused((inputs.len() - sizes.len()) as u64));
        self.count(self.estimate(task.function(), task.prompt.len(), &sizes));
    }

    /// Fails if the user, where there is one to ask, will not pay for the answers to `inputs`.
    async fn ask_consent(&self, task: &Task, inputs: &[&Input]) -> Result<()> {
        let Some(consent) = &self.consent else {
            return Ok(());
        };
        // A model in process costs nothing.
        if self.model.is_local() || inputs.is_empty() {
            return Ok(());
        }
        let keys = inputs.iter().map(|input| input.key()).collect();
        let sizes: Vec<usize> = inputs.iter().map(|input| input.size()).collect();
        let estimate = self.estimate(task.function(), task.prompt.len(), &sizes);
        let cost_of_each = estimate.cost_usd / inputs.len() as f64;
        self.unless_halted(consent.approve(keys, cost_of_each))
            .await?
    }

    fn ledger(&self) -> &dyn Ledger {
        self.ai.recorder.ledger.as_ref()
    }

    /// Halts, with `error` as the reason unless there is one already.
    fn fail(&self, error: Error) {
        self.first_error.get_or_init(|| error);
        self.halt.cancel();
    }

    /// Why it was halted.
    fn error(&self) -> Error {
        self.first_error
            .get()
            .cloned()
            .unwrap_or_else(Error::cancelled)
    }

    /// Awaits `work`, or drops it and fails as soon as the invoker is halted.
    async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.halt
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| self.error())
    }
}

/// The error that says `why` the answer to `input` is unusable.
pub(crate) fn row_error(why: &str, input: &Input) -> Error {
    Error::invalid(why).at(format!("input {}", shown(input.text())))
}

/// A [`row_error`] that fails the query, with help on how to go on past such rows.
pub(crate) fn fatal_row_error(why: &str, input: &Input) -> Error {
    row_error(why, input).with_help("to go on past such rows, add on_error => 'null' or 'reject'")
}
