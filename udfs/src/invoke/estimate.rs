//! What answers are likely to cost, for a dry run and for the question at the prompt.
//!
//! The best guide is what the ledger holds: first the answers that this call has reused, and then
//! those of the same function and model. Only they can tell how much a model reasons.

use pramen_core::{Result, Usage};

use super::Invoker;
use crate::functions::{Function, RequestKind};
use crate::ledger::{Answer, Outcome, PAGE_ENTRIES};
use crate::model::Tokens;
use crate::provider::{Form, request_limits};
use crate::task::{BYTES_PER_TOKEN, Input, Task};

/// The ledger is read until so many answers of the model are found, or so many pages are read. Its
/// keys are hashes, so its first pages are a random sample.
const SAMPLE_ANSWERS: u64 = 20;
const SAMPLE_PAGES: usize = 8;

/// The tokens of some recorded answers.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sample {
    answers: u64,
    input_tokens: u64,
    output_tokens: u64,
    /// The [weights](Input::weight) of their requests, if those are known.
    weight: usize,
}

impl Sample {
    /// Leaves out a failure, and an answer whose server did not count its tokens.
    fn add(&mut self, answer: &Answer, weight: usize) {
        if answer.value.is_ok() && answer.input_tokens > 0 {
            self.answers += 1;
            self.input_tokens += answer.input_tokens;
            self.output_tokens += answer.output_tokens;
            self.weight += weight;
        }
    }
}

impl Invoker {
    /// The bytes that `task` adds to each request, as far as they are billed.
    pub(crate) fn prompt_bytes(&self, task: &Task) -> usize {
        let shows_schema = Form::first(&self.model).shows_schema;
        let schema = task.schema.as_ref().filter(|_| shows_schema);
        task.prompt(shows_schema).len() + schema.map_or(0, |schema| schema.to_string().len())
    }

    /// Notes what the reused ones among `outcomes` took, if any estimate will be asked for.
    pub(super) fn learn_from(&self, task: &Task, inputs: &[Input], outcomes: &[Option<Outcome>]) {
        if !self.ai.settings().dry_run && self.consent.is_none() {
            return;
        }
        let prompt_bytes = self.prompt_bytes(task);
        for (input, outcome) in inputs.iter().zip(outcomes) {
            if let Some(Outcome { answer, .. }) = outcome {
                let weight = prompt_bytes + input.weight();
                self.reused_sample.lock().add(answer, weight);
            }
        }
    }

    /// What one new answer for an input of each of these `weights` is likely to take.
    pub(crate) async fn estimate(
        &self,
        function: Function,
        prompt_bytes: usize,
        weights: &[usize],
    ) -> Result<Usage> {
        let inputs = weights.len();
        let bytes: usize = weights.iter().sum();
        let weight = bytes + inputs * prompt_bytes;
        let mut sample = *self.reused_sample.lock();
        let input = match sample.weight {
            0 => weight.div_ceil(BYTES_PER_TOKEN) as u64,
            known => scaled(sample.input_tokens, weight as u64, known as u64),
        };
        if self.model.is_local() || inputs == 0 {
            return Ok(self.usage(Tokens::new(input, 0)).with_calls(inputs as u64));
        }
        let kind = function.request_kind();
        if sample.answers == 0 && kind == RequestKind::Chat {
            let sampling = || self.sample_ledger(function);
            sample = *self.ledger_sample.get_or_try_init(sampling).await?;
        }
        let typical = function.typical_output_tokens(self.model.max_output_tokens);
        let output = match sample.answers {
            0 => inputs as u64 * u64::from(typical),
            known => scaled(sample.output_tokens, inputs as u64, known),
        };
        let limits = request_limits(&self.model, kind);
        let requests = inputs
            .div_ceil(limits.inputs)
            .max(bytes.div_ceil(limits.bytes));
        let usage = self.usage(Tokens::new(input, output));
        Ok(usage.with_calls(requests as u64))
    }

    /// Some of the ledger's answers that this model gave for `function`.
    async fn sample_ledger(&self, function: Function) -> Result<Sample> {
        let mut sample = Sample::default();
        let mut after = None;
        for _ in 0..SAMPLE_PAGES {
            let entries = self.ledger().page(after, PAGE_ENTRIES).await?;
            for entry in &entries {
                if entry.model == self.model.model && entry.function == function.name() {
                    sample.add(&entry.answer, 0);
                }
            }
            after = entries.last().map(|last| last.key);
            if after.is_none() || sample.answers >= SAMPLE_ANSWERS {
                break;
            }
        }
        Ok(sample)
    }
}

/// `amount`, which `known` units took, for so many `wanted` units.
fn scaled(amount: u64, wanted: u64, known: u64) -> u64 {
    (amount as f64 * wanted as f64 / known as f64).round() as u64
}
