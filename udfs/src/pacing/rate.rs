//! The rates that a user sets for a model: so many requests, and so many tokens, in a minute.
//!
//! Requests are spaced evenly, with no burst, because vendors enforce a minute's limit over
//! seconds.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::Model;

const MINUTE: Duration = Duration::from_secs(60);
/// A wait is cut into naps of at most this, since a request that ends may shorten it.
const MAX_NAP: Duration = Duration::from_millis(250);

/// One limit for each minute.
#[derive(Debug)]
struct Limit {
    per_minute: u32,
    /// When all that has been sent so far is paid off.
    free_at: Instant,
}

impl Limit {
    fn new(per_minute: u32) -> Self {
        Self {
            per_minute,
            free_at: Instant::now(),
        }
    }

    /// The time that `amount` takes up. A server's absurd count cannot overflow it.
    fn time_of(&self, amount: u64) -> Duration {
        MINUTE * u32::try_from(amount).unwrap_or(u32::MAX) / self.per_minute
    }

    fn take(&mut self, amount: u64, now: Instant) {
        self.free_at = self.free_at.max(now) + self.time_of(amount);
    }
}

#[derive(Debug)]
struct State {
    requests: Option<Limit>,
    tokens: Option<Limit>,
    /// By how many tokens the last reply was above its guess. The next ones are likely to be too.
    surprise: u64,
}

/// Both limits of one model, for all of a process's runs.
#[derive(Debug)]
pub(crate) struct Rate {
    /// Those who wait queue here in order.
    turnstile: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

/// What a request was counted as when it was let through.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge {
    guess: u64,
    taken: u64,
}

impl Rate {
    /// `None` if `model` has no limit.
    pub(crate) fn of(model: &Model) -> Option<Self> {
        model.requests_per_minute.or(model.tokens_per_minute)?;
        Some(Self {
            turnstile: tokio::sync::Mutex::new(()),
            state: Mutex::new(State {
                requests: model.requests_per_minute.map(Limit::new),
                tokens: model.tokens_per_minute.map(Limit::new),
                surprise: 0,
            }),
        })
    }

    /// Waits for the turn of a request that is guessed to take so many tokens.
    pub(crate) async fn admit(&self, guess: u64) -> Charge {
        let _turn = self.turnstile.lock().await;
        loop {
            match self.try_admit(guess, Instant::now()) {
                Ok(charge) => return charge,
                Err(free_at) => {
                    tokio::time::sleep_until(free_at.min(Instant::now() + MAX_NAP)).await;
                }
            }
        }
    }

    /// Lets a request through, or says when to try again.
    fn try_admit(&self, guess: u64, now: Instant) -> Result<Charge, Instant> {
        let state = &mut *self.state.lock();
        let limits = state.requests.iter().chain(&state.tokens);
        if let Some(free_at) = limits.map(|limit| limit.free_at).max()
            && free_at > now
        {
            return Err(free_at);
        }
        let taken = guess + state.surprise;
        if let Some(requests) = &mut state.requests {
            requests.take(1, now);
        }
        if let Some(tokens) = &mut state.tokens {
            tokens.take(taken, now);
        }
        Ok(Charge { guess, taken })
    }

    /// Corrects a request's `charge` to the tokens that its reply has `counted`.
    pub(crate) fn correct(&self, charge: Charge, counted: u64) {
        let state = &mut *self.state.lock();
        state.surprise = counted.saturating_sub(charge.guess);
        if let Some(tokens) = &mut state.tokens {
            let with_counted = tokens.free_at + tokens.time_of(counted);
            let corrected = with_counted.checked_sub(tokens.time_of(charge.taken));
            tokens.free_at = corrected.unwrap_or(tokens.free_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use pramen_core::Options;

    use super::*;

    /// How many requests go out in the first minute, if each is guessed at 100 tokens and is
    /// `counted` at once.
    fn sent_in_a_minute(option: (&str, &str), counted: u64) -> usize {
        let options = Options::try_new([("provider", "openai"), ("model", "m"), option]);
        let rate = Rate::of(&Model::try_new("m", options.unwrap()).unwrap()).unwrap();
        let start = Instant::now();
        let mut now = start;
        let mut sent = 0;
        while now < start + MINUTE {
            match rate.try_admit(100, now) {
                Ok(charge) => {
                    rate.correct(charge, counted);
                    sent += 1;
                }
                Err(free_at) => now = free_at,
            }
        }
        sent
    }

    #[test]
    fn a_minute_holds_as_many_requests_as_are_allowed() {
        assert_eq!(sent_in_a_minute(("requests_per_minute", "30"), 100), 30);
    }

    #[test]
    fn the_tokens_that_replies_count_decide_and_not_the_guess() {
        assert_eq!(sent_in_a_minute(("tokens_per_minute", "6000"), 600), 10);
        assert_eq!(sent_in_a_minute(("tokens_per_minute", "6000"), 10), 600);
    }
}
