//! What requests cost: the most for a cap, and the actual amount for the ledger.

use pramen_core::Usage;

use super::Invoker;
use crate::budget::Spend;
use crate::functions::{RequestKind, Shape};
use crate::ledger::Answer;
use crate::model::{ProviderKind, Tokens};
use crate::provider::{CUT_OFF, Reply};
use crate::task::{Input, Task};

/// Under a cap on tokens or cost, the bound on an answer whose model sets none.
pub(super) const CAPPED_OUTPUT_TOKENS: u32 = 2048;
/// The reason to record for an answer that reached that bound. It is a stored format.
pub(super) const CUT_OFF_BY_CAP: &str = "the answer was cut off at 2,048 tokens, which is the \
    limit under a cap on spending unless the model sets `max_output_tokens`";
/// Room for the tokens that a chat template adds to a request.
const TEMPLATE_TOKENS: usize = 128;
/// Room for the special tokens that an embedding model adds to an input.
const SPECIAL_TOKENS: usize = 8;

/// The most that a request can be billed for.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorstCase {
    pub(super) tokens: Tokens,
    /// The cap on output that the request must carry for the bound to hold.
    pub(super) max_output_tokens: Option<u32>,
}

impl Invoker {
    /// Whether there is a cap that counts tokens.
    fn is_capped(&self) -> bool {
        let caps = self.ai.settings().caps;
        caps.max_tokens.is_some() || caps.max_cost_usd.is_some()
    }

    /// Whether answers are bounded by [`CAPPED_OUTPUT_TOKENS`].
    pub(super) fn limits_output_for_cap(&self) -> bool {
        self.is_capped() && self.model.max_output_tokens.is_none()
    }

    /// The bound on one request for `inputs`, which takes every byte of their weight for a token.
    pub(super) fn worst_case(&self, task: &Task, inputs: &[Input]) -> WorstCase {
        let mut overhead = SPECIAL_TOKENS;
        let mut max_output_tokens = None;
        if task.request_kind() == RequestKind::Chat && !self.model.is_local() {
            // The prompt has all that the schema has, and a server may bill both.
            overhead = 2 * task.prompt(false).len() + TEMPLATE_TOKENS;
            max_output_tokens = self
                .model
                .max_output_tokens
                .or(self.is_capped().then_some(CAPPED_OUTPUT_TOKENS));
        }
        let weight: usize = inputs.iter().map(|input| input.weight() + overhead).sum();
        WorstCase {
            tokens: Tokens::new(weight as u64, max_output_tokens.map_or(0, u64::from)),
            max_output_tokens,
        }
    }

    /// Whether a cap would be at risk if this request were billed above its worst case, as some
    /// servers' are. See [`crate::budget::Overrun`].
    pub(super) fn may_overrun(&self, task: &Task, inputs: &[Input]) -> bool {
        let has_attachments = inputs.iter().any(|input| !input.attachments().is_empty());
        let may_reason_freely = self.model.provider == ProviderKind::OpenaiCompat
            && task.request_kind() == RequestKind::Chat;
        self.is_capped() && (has_attachments || may_reason_freely)
    }

    /// So many `calls` and `tokens`, with their price, as the budget counts them.
    pub(super) fn spend(&self, calls: u64, tokens: Tokens) -> Spend {
        Spend {
            calls,
            tokens: tokens.total(),
            cost_usd: self.model.cost(tokens),
        }
    }

    /// So many `tokens`, with their price, as a run's report counts them.
    pub(super) fn usage(&self, tokens: Tokens) -> Usage {
        Usage::default()
            .with_tokens(tokens.input, tokens.output)
            .with_cost_usd(self.model.cost(tokens))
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
            let value = match raw {
                Ok(raw) => shape.validate(raw),
                Err(why) if why == CUT_OFF && self.limits_output_for_cap() => {
                    Err(CUT_OFF_BY_CAP.to_owned())
                }
                Err(why) => Err(why),
            };
            let share = Tokens {
                input: input_tokens,
                cached: tokens.cached / sizes.len() as u64,
                output: output_tokens,
            };
            answers.push(Answer {
                value,
                input_tokens,
                output_tokens,
                cost_usd: self.model.cost(share),
            });
        }
        answers
    }
}
