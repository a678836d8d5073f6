//! Caps on spending. A call's worst case is reserved before it is sent, so a cap is never passed.

use std::sync::Arc;

use parking_lot::Mutex;
use pramen_core::{Class, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::model::Tokens;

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

    /// The first cap that this much would exceed, as its setting is written.
    fn exceeded_cap(self, caps: Caps) -> Option<String> {
        if let Some(cap) = caps.max_calls
            && self.calls > cap
        {
            Some(format!("max_calls = {cap}"))
        } else if let Some(cap) = caps.max_tokens
            && self.tokens > cap
        {
            Some(format!("max_tokens = {cap}"))
        } else if let Some(cap) = caps.max_cost_usd
            && self.cost_usd > cap
        {
            Some(format!("max_cost_usd = {cap}"))
        } else {
            None
        }
    }
}

/// By how much one model's requests have been billed above their worst case. Some servers let a
/// model reason past the cap on output, and what a picture costs differs among models.
#[derive(Debug, Default)]
pub(crate) struct Overrun {
    /// The most so far. `None` until the first reply.
    largest: Mutex<Option<Tokens>>,
    /// Held by the one request that may be in flight until then.
    first_request: tokio::sync::Mutex<()>,
}

impl Overrun {
    /// Waits until a reply has been seen, or else until no other request is out. In that case it
    /// returns a guard, to be held until [`Self::learn`] has been called.
    pub(crate) async fn after_first_reply(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let guard = self.first_request.lock().await;
        self.largest.lock().is_none().then_some(guard)
    }

    /// `worst`, with room for twice the largest overrun.
    pub(crate) fn allow_for(&self, worst: Tokens) -> Tokens {
        let largest = self.largest.lock().unwrap_or_default();
        Tokens::new(
            worst.input + 2 * largest.input,
            worst.output + 2 * largest.output,
        )
    }

    /// Notes that a request with this `worst` case was `billed` so much.
    pub(crate) fn learn(&self, worst: Tokens, billed: Tokens) {
        let mut largest = self.largest.lock();
        let largest = largest.get_or_insert_default();
        largest.input = largest.input.max(billed.input.saturating_sub(worst.input));
        largest.output = largest
            .output
            .max(billed.output.saturating_sub(worst.output));
    }
}

/// A budget in another process, which several share.
#[async_trait::async_trait]
pub trait RemoteBudget: std::fmt::Debug + Send + Sync {
    /// Sets `worst` aside within the caps, and returns a ticket to settle it with.
    async fn reserve(&self, worst: Spend) -> Result<u64>;

    /// Replaces what `ticket` set aside with the actual `charge`. A ticket that is never settled is
    /// charged in full.
    fn settle(&self, ticket: u64, charge: Spend);
}

/// What has been spent and set aside so far. The caps come with each request, because they may
/// differ between statements.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// If there is one, [`Self::reserve`] leaves the decision and the counting to it.
    remote: Option<Arc<dyn RemoteBudget>>,
    state: Mutex<State>,
    /// Wakes those who wait for room, whenever a reservation ends.
    settled: Notify,
}

#[derive(Debug, Default)]
struct State {
    spent: Spend,
    /// The worst cases of the calls in flight.
    reserved: Spend,
}

/// Spending that is set aside for a call. When dropped it is charged in full, unless it was settled
/// for less: an abandoned call may still be billed.
#[derive(Debug)]
pub struct Reservation {
    /// Its ticket, if the budget is remote.
    ticket: Option<u64>,
    budget: Arc<Budget>,
    /// What is set aside.
    worst: Spend,
    /// What will be charged.
    charge: Spend,
}

impl Budget {
    /// A budget that another process keeps.
    pub(crate) fn remote(remote: Arc<dyn RemoteBudget>) -> Self {
        Self {
            remote: Some(remote),
            ..Self::default()
        }
    }

    /// Sets `worst` aside, or returns `None` if there is no room at present. It does not ask a
    /// remote budget.
    pub(crate) fn try_reserve(self: &Arc<Self>, worst: Spend, caps: Caps) -> Option<Reservation> {
        let mut state = self.state.lock();
        if state
            .spent
            .plus(state.reserved)
            .plus(worst)
            .exceeded_cap(caps)
            .is_some()
        {
            return None;
        }
        state.reserved = state.reserved.plus(worst);
        Some(Reservation {
            ticket: None,
            budget: Arc::clone(self),
            worst,
            charge: worst,
        })
    }

    /// Sets `worst` aside. Waits while calls in flight may yet leave room, and fails once they
    /// cannot.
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
            if let Some(cap) = spent.plus(worst).exceeded_cap(caps) {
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
    /// Makes `other`, which is from the same local budget, a part of this reservation.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.worst = self.worst.plus(std::mem::take(&mut other.worst));
        self.charge = self.charge.plus(std::mem::take(&mut other.charge));
    }

    /// Ends the reservation, and charges only `charge`.
    pub fn settle(mut self, charge: Spend) {
        self.charge = charge;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(remote) = &self.budget.remote
            && let Some(ticket) = self.ticket
        {
            remote.settle(ticket, self.charge);
            return;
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
