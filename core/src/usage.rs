//! What calls to models have cost.

use std::collections::BTreeMap;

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
    /// Rows whose answer was unusable, whatever `on_error` then did with them.
    #[serde(default)]
    pub failed: u64,
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// What the tokens cost, by the models' prices.
    pub cost_usd: f64,
    /// In a dry run: some calls depend on answers that are not bought yet, so fewer may be needed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
    /// In a dry run: some calls are on rows that do not exist yet, and are not counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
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

    /// Sets [`Self::failed`].
    #[must_use]
    pub fn with_failed(self, failed: u64) -> Self {
        Self { failed, ..self }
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
        self.failed += other.failed;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.cost_usd += other.cost_usd;
        self.upper_bound |= other.upper_bound;
        self.incomplete |= other.incomplete;
    }
}

/// The [`Usage`] of all models together, which it dereferences to, and that of each.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsageByModel {
    /// Of all models together.
    #[serde(flatten)]
    pub total: Usage,
    /// By the name under which each model is defined.
    pub models: BTreeMap<String, ModelUsage>,
}

/// What a run bought and reused of one model. The fields are those of [`Usage`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelUsage {
    /// Requests sent.
    pub calls: u64,
    /// Rows that needed no request of their own.
    pub reused: u64,
    /// Rows whose answer was unusable.
    pub failed: u64,
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens received.
    pub output_tokens: u64,
    /// `None` if the model has no prices.
    pub cost_usd: Option<f64>,
}

impl UsageByModel {
    /// Adds `usage` of the model `name`. Its cost means something only if the model `has_prices`.
    pub fn count(&mut self, name: &str, has_prices: bool, usage: Usage) {
        self.total += usage;
        *self.models.entry(name.to_owned()).or_default() += ModelUsage {
            calls: usage.calls,
            reused: usage.reused,
            failed: usage.failed,
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_usd: has_prices.then_some(usage.cost_usd),
        };
    }

    /// Takes back so many `calls` of the model `name`, which its vendor turned away unread.
    pub fn take_back_calls(&mut self, name: &str, calls: u64) {
        if let Some(usage) = self.models.get_mut(name) {
            let calls = calls.min(usage.calls);
            usage.calls -= calls;
            self.total.calls = self.total.calls.saturating_sub(calls);
        }
    }

    /// Sets the counts of rows back to those of `earlier`. What was bought since still counts.
    pub fn reset_rows_to(&mut self, earlier: &Self) {
        self.total.reused = earlier.reused;
        self.total.failed = earlier.failed;
        for (name, usage) in &mut self.models {
            let earlier = earlier.models.get(name).copied().unwrap_or_default();
            usage.reused = earlier.reused;
            usage.failed = earlier.failed;
        }
    }
}

impl std::ops::Deref for UsageByModel {
    type Target = Usage;

    fn deref(&self) -> &Usage {
        &self.total
    }
}

impl std::ops::AddAssign for UsageByModel {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        for (name, usage) in other.models {
            *self.models.entry(name).or_default() += usage;
        }
    }
}

impl std::ops::AddAssign for ModelUsage {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.reused += other.reused;
        self.failed += other.failed;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        if let Some(cost) = other.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }
}
