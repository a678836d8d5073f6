//! Caps on spending. A call's worst case is reserved before it is sent, so a cap is never passed.

use std::sync::Arc;

use parking_lot::Mutex;
use pramen_core::{Class, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// The most that one invocation may spend, over all its runs and retries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Caps {
    /// Requests sent.
    pub max_calls: Option<u64>,
    /// Tokens in and out.
    pub max_tokens: Option<u64>,
    /// Dollars, by each model's prices.
    pub max_cost_usd: Option<f64>,
}

/// Calls, tokens and dollars.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Spend {
    pub(crate) calls: u64,
    pub(crate) tokens: u64,
    pub(crate) cost_usd: f64,
}

impl Spend {
    fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            tokens: self.tokens + other.tokens,
            cost_usd: self.cost_usd + other.cost_usd,
        }
    }

    /// The first cap that this much would pass.
    fn passes(self, caps: Caps) -> Option<String> {
        let calls = caps
            .max_calls
            .filter(|cap| self.calls > *cap)
            .map(|cap| format!("max_calls = {cap}"));
        let tokens = || {
            caps.max_tokens
                .filter(|cap| self.tokens > *cap)
                .map(|cap| format!("max_tokens = {cap}"))
        };
        let cost = || {
            caps.max_cost_usd
                .filter(|cap| self.cost_usd > *cap)
                .map(|cap| format!("max_cost_usd = {cap}"))
        };
        calls.or_else(tokens).or_else(cost)
    }
}

/// A budget in another process, which several share.
#[async_trait::async_trait]
pub trait RemoteBudget: std::fmt::Debug + Send + Sync {
    /// Returns a ticket.
    async fn reserve(&self, worst: Spend) -> Result<u64>;

    /// A ticket that is never settled is charged in full.
    fn settle(&self, ticket: u64, charge: Spend);
}

#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// It decides, if there is one.
    remote: Option<Arc<dyn RemoteBudget>>,
    state: Mutex<State>,
    settled: Notify,
}

#[derive(Debug, Default)]
struct State {
    spent: Spend,
    reserved: Spend,
}

/// Charged in full unless it is settled for less: an abandoned call may still be billed.
#[derive(Debug)]
pub struct Reservation {
    ticket: Option<u64>,
    budget: Arc<Budget>,
    worst: Spend,
    charge: Spend,
}

impl Budget {
    pub(crate) fn remote(remote: Arc<dyn RemoteBudget>) -> Self {
        Self {
            remote: Some(remote),
            ..Self::default()
        }
    }

    /// Nothing if there is no room at present.
    pub(crate) fn try_reserve(self: &Arc<Self>, worst: Spend, caps: Caps) -> Option<Reservation> {
        let mut state = self.state.lock();
        state
            .spent
            .plus(state.reserved)
            .plus(worst)
            .passes(caps)
            .is_none()
            .then(|| {
                state.reserved = state.reserved.plus(worst);
                Reservation {
                    ticket: None,
                    budget: Arc::clone(self),
                    worst,
                    charge: worst,
                }
            })
    }

    /// Waits while calls in flight may yet leave room, and fails once they cannot.
    pub(crate) async fn reserve(self: &Arc<Self>, worst: Spend, caps: Caps) -> Result<Reservation> {
        if let Some(remote) = &self.remote {
            return Ok(Reservation {
                ticket: Some(remote.reserve(worst).await?),
                budget: Arc::clone(self),
                worst,
                charge: worst,
            });
        }
        loop {
            let settled = self.settled.notified();
            if let Some(reservation) = self.try_reserve(worst, caps) {
                return Ok(reservation);
            }
            let spent = self.state.lock().spent;
            if let Some(cap) = spent.plus(worst).passes(caps) {
                let Spend {
                    calls,
                    tokens,
                    cost_usd,
                } = spent;
                let message = format!(
                    "the next call could pass pramen.{cap} ({calls} calls, {tokens} tokens and \
                     ${cost_usd:.4} are spent)"
                );
                return Err(Error::new(Class::Budget, message)
                    .with_help("bought answers are kept: run again to go on, or raise the cap"));
            }
            settled.await;
        }
    }
}

impl Reservation {
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.worst = self.worst.plus(std::mem::take(&mut other.worst));
        self.charge = self.charge.plus(std::mem::take(&mut other.charge));
    }

    /// Charges this much.
    pub fn settle(mut self, charge: Spend) {
        self.charge = charge;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((remote, ticket)) = self.budget.remote.as_ref().zip(self.ticket) {
            return remote.settle(ticket, self.charge);
        }
        let mut state = self.budget.state.lock();
        state.spent = state.spent.plus(self.charge);
        let Spend {
            calls,
            tokens,
            cost_usd,
        } = state.reserved;
        // With nothing in flight, no rounding error may stay reserved.
        let cost_usd = if calls == self.worst.calls {
            0.0
        } else {
            cost_usd - self.worst.cost_usd
        };
        state.reserved = Spend {
            calls: calls - self.worst.calls,
            tokens: tokens - self.worst.tokens,
            cost_usd,
        };
        self.budget.settled.notify_waiters();
    }
}
