//! What calls to models have cost.

use serde::{Deserialize, Serialize};

/// What a run bought and reused; in a dry run, what it would.
///
/// To make one, start from [`Usage::default`], where every count is zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Requests sent, retries included; for a model in process, inputs computed.
    pub calls: u64,
    /// Rows whose answer was recorded already, or shared with another row.
    pub reused: u64,
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// What the tokens cost, by the models' prices.
    pub cost_usd: f64,
    /// In a dry run: some calls depend on answers that are not bought yet, so fewer may be needed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
}

impl Usage {
    /// Sets [`Self::calls`].
    #[must_use]
    pub fn with_calls(self, calls: u64) -> Self {
        Self { calls, ..self }
    }

    /// Sets [`Self::reused`].
    #[must_use]
    pub fn with_reused(self, reused: u64) -> Self {
        Self { reused, ..self }
    }

    /// Sets [`Self::input_tokens`] and [`Self::output_tokens`].
    #[must_use]
    pub fn with_tokens(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens,
            output_tokens,
            ..self
        }
    }

    /// Sets [`Self::cost_usd`].
    #[must_use]
    pub fn with_cost_usd(self, cost_usd: f64) -> Self {
        Self { cost_usd, ..self }
    }

    /// Sets [`Self::upper_bound`].
    #[must_use]
    pub fn with_upper_bound(self, upper_bound: bool) -> Self {
        Self {
            upper_bound,
            ..self
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.reused += other.reused;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.cost_usd += other.cost_usd;
        self.upper_bound |= other.upper_bound;
    }
}
