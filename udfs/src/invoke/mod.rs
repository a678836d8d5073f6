//! Getting answers as cheaply as possible: from the ledger, from a call that is already in flight,
//! or else from the provider.
//!
//! An [`Invoker`] serves one call in one query. It looks inputs up in the ledger, [`dispatch`]es
//! the rest as tasks, each of which makes a [`request`] and [`record`]s its answers before anyone
//! uses them. A model with `execution 'batch'` goes through [`batch`] instead.

pub(crate) mod batch;
mod cost;
mod dispatch;
mod estimate;
mod record;
pub(crate) mod reduce;
mod request;
mod reuse;
pub(crate) mod tree;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pramen_core::{Error, Result, Usage};
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::dispatch::Pending;
use self::estimate::Sample;
use crate::ai::Ai;
use crate::budget::Overrun;
use crate::consent::Consent;
use crate::context::CallContext;
use crate::functions::OnError;
use crate::ledger::{Key, Ledger, Outcome};
use crate::model::Model;
use crate::pacing::{Endpoint, Rate};
use crate::provider::check_input;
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
    rate: Option<Arc<Rate>>,
    overrun: Arc<Overrun>,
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
    /// For estimates: the answers that this call has reused, and some of its model's others.
    reused_sample: Mutex<Sample>,
    ledger_sample: OnceCell<Sample>,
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
        let runtime = &ai.runtime;
        let new_rate = || Rate::of(&model).map(Arc::new);
        Self {
            endpoint: run.endpoint(&model, &runtime.events),
            rate: runtime.rates.get_or_insert_with(&model, new_rate),
            overrun: runtime.overruns.get_or_insert_with(&model, Arc::default),
            ai,
            run,
            model,
            on_error,
            consent,
            meter: Box::new(meter),
            halt: CancellationToken::new(),
            first_error: OnceLock::new(),
            failures_in_a_row: Mutex::default(),
            reused_sample: Mutex::default(),
            ledger_sample: OnceCell::new(),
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

    /// The outcome of each of `inputs`. Only a dry run leaves any out.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        task: &Arc<Task>,
        inputs: &[Input],
    ) -> Result<Vec<Option<Outcome>>> {
        let mut outcomes = self.look_up(inputs).await?;
        self.adopt_former_answers(task, inputs, &mut outcomes)
            .await?;
        self.learn_from(task, inputs, &outcomes);
        let mut missing: VecDeque<usize> = (0..inputs.len())
            .filter(|index| outcomes[*index].is_none())
            .collect();
        let missing_inputs: Vec<&Input> = missing.iter().map(|index| &inputs[*index]).collect();
        if self.ai.settings().dry_run {
            self.count_dry_run(task, &missing_inputs).await?;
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

    /// What answering `inputs` is likely to take. One that is refused unsent takes nothing.
    async fn estimate_inputs(&self, task: &Task, inputs: &[&Input]) -> Result<Usage> {
        let is_sent =
            |input: &&&Input| check_input(&self.model, task.request_kind(), input).is_ok();
        let sent = inputs.iter().filter(is_sent);
        let weights: Vec<usize> = sent.map(|input| input.weight()).collect();
        self.estimate(task.function(), self.prompt_bytes(task), &weights)
            .await
    }

    /// Counts what answering `inputs` would cost. One that the run has counted already is reused.
    async fn count_dry_run(&self, task: &Task, inputs: &[&Input]) -> Result<()> {
        let mut new = inputs.to_vec();
        new.retain(|input| self.run.asked.lock().insert(input.key()));
        self.count(Usage::default().with_reused((inputs.len() - new.len()) as u64));
        self.count(self.estimate_inputs(task, &new).await?);
        Ok(())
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
        let estimate = self.estimate_inputs(task, inputs).await?;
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
    Error::invalid(why).at(format!("input {}", input.shown()))
}

/// A [`row_error`] that fails the query, with help on how to go on past such rows.
pub(crate) fn fatal_row_error(why: &str, input: &Input) -> Error {
    row_error(why, input).with_help("to go on past such rows, add on_error => 'null' or 'reject'")
}
