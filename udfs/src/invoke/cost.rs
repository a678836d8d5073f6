//! What requests cost: the likely amount for a dry run, the most for a cap, and the actual amount
//! for the ledger.

use pramen_core::Usage;

use super::Invoker;
use crate::budget::Spend;
use crate::functions::{Function, RequestKind, Shape};
use crate::ledger::Answer;
use crate::provider::{Reply, Tokens, request_limits};
use crate::task::{Input, Task};

/// Under a cap on tokens or cost, the bound on an answer whose model sets none.
const CAPPED_OUTPUT_TOKENS: u32 = 2048;
/// Room for the tokens that a chat template adds to a request.
const TEMPLATE_TOKENS: usize = 128;
/// Room for the special tokens that an embedding model adds to an input.
const SPECIAL_TOKENS: usize = 8;
/// The usual length of a token, for estimates.
const BYTES_PER_TOKEN: usize = 4;

/// The most that a request can be billed for.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorstCase {
    pub(super) tokens: Tokens,
    /// The cap on output that the request must carry for the bound to hold.
    pub(super) max_output_tokens: Option<u32>,
}

impl Invoker {
    /// What one new answer for an input of each of these `sizes` is likely to take.
    pub(crate) fn estimate(
        &self,
        function: Function,
        prompt_bytes: usize,
        sizes: &[usize],
    ) -> Usage {
        let inputs = sizes.len();
        let bytes: usize = sizes.iter().sum();
        let input = (bytes + inputs * prompt_bytes).div_ceil(BYTES_PER_TOKEN) as u64;
        if self.model.is_local() {
            return self
                .usage(Tokens { input, output: 0 })
                .with_calls(inputs as u64);
        }
        let output_of_each = function.typical_output_tokens(self.model.max_output_tokens);
        let output = inputs as u64 * u64::from(output_of_each);
        let limits = request_limits(&self.model, function.request_kind());
        let requests = inputs
            .div_ceil(limits.inputs)
            .max(bytes.div_ceil(limits.bytes));
        self.usage(Tokens { input, output })
            .with_calls(requests as u64)
    }

    /// The bound on one request for `inputs`, which takes every byte for a token.
    pub(super) fn worst_case(&self, task: &Task, inputs: &[Input]) -> WorstCase {
        let mut overhead = SPECIAL_TOKENS;
        let mut max_output_tokens = None;
        if task.request_kind() == RequestKind::Chat && !self.model.is_local() {
            // The schema is sent twice: in the prompt, and as a format.
            overhead = 2 * task.prompt.len() + TEMPLATE_TOKENS;
            let caps = self.ai.settings().caps;
            let is_capped = caps.max_tokens.is_some() || caps.max_cost_usd.is_some();
            max_output_tokens = self
                .model
                .max_output_tokens
                .or(is_capped.then_some(CAPPED_OUTPUT_TOKENS));
        }
        let tokens = Tokens {
            input: inputs
                .iter()
                .map(|input| (input.size() + overhead) as u64)
                .sum(),
            output: max_output_tokens.map_or(0, u64::from),
        };
        WorstCase {
            tokens,
            max_output_tokens,
        }
    }

    /// So many `calls` and `tokens`, with their price, as the budget counts them.
    pub(super) fn spend(&self, calls: u64, tokens: Tokens) -> Spend {
        Spend {
            calls,
            tokens: tokens.input + tokens.output,
            cost_usd: self.model.cost(tokens.input, tokens.output),
        }
    }

    /// So many `tokens`, with their price, as a run's report counts them.
    pub(super) fn usage(&self, tokens: Tokens) -> Usage {
        Usage::default()
            .with_tokens(tokens.input, tokens.output)
            .with_cost_usd(self.model.cost(tokens.input, tokens.output))
    }

    /// Validates a reply, and shares its tokens among the inputs by their `sizes`.
    pub(super) fn answers(&self, shape: &Shape, sizes: &[usize], reply: Reply) -> Vec<Answer> {
        let tokens = reply.tokens.unwrap_or_default();
        // An empty input weighs one, so that no share divides by zero.
        let weight = |size: &usize| *size as u64 + 1;
        let mut weight_left: u64 = sizes.iter().map(weight).sum();
        let mut tokens_left = tokens.input;
        let mut answers = Vec::with_capacity(sizes.len());
        for (raw, size) in reply.answers.into_iter().zip(sizes) {
            let input_tokens = tokens_left * weight(size) / weight_left;
            let output_tokens = tokens.output / sizes.len() as u64;
            weight_left -= weight(size);
            tokens_left -= input_tokens;
            answers.push(Answer {
                value: raw.and_then(|raw| shape.validate(raw)),
                input_tokens,
                output_tokens,
                cost_usd: self.model.cost(input_tokens, output_tokens),
            });
        }
        answers
    }
}
