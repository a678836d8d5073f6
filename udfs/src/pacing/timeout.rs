//! How long the next call may take.

use std::fmt::Debug;
use std::time::Duration;

/// A change in the deadline, which the user is told of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transition {
    Tightened,
    Relaxed,
}

/// Sets each call's deadline from how earlier calls ended. Faults other than timeouts say nothing
/// about latency, and are not reported to it.
pub(super) trait TimeoutPolicy: Debug + Send {
    fn deadline(&self) -> Duration;
    fn succeeded(&mut self, latency: Duration) -> Option<Transition>;
    fn timed_out(&mut self) -> Option<Transition>;
}

/// A policy that goes from `timeout` to `tightened` after `tighten_after` timeouts in a row, or
/// never if that is 0.
pub(super) fn policy(
    timeout: Duration,
    tightened: Duration,
    tighten_after: u32,
) -> Box<dyn TimeoutPolicy> {
    match tighten_after {
        0 => Box::new(Constant(timeout)),
        _ => Box::new(Adaptive {
            timeout,
            tightened,
            tighten_after,
            in_a_row: 0,
            slowest: Duration::ZERO,
        }),
    }
}

/// Gives every call the same time.
#[derive(Debug)]
struct Constant(Duration);

impl TimeoutPolicy for Constant {
    fn deadline(&self) -> Duration {
        self.0
    }

    fn succeeded(&mut self, _: Duration) -> Option<Transition> {
        None
    }

    fn timed_out(&mut self) -> Option<Transition> {
        None
    }
}

/// Gives a dead endpoint little time, so that the run fails fast.
#[derive(Debug)]
struct Adaptive {
    timeout: Duration,
    tightened: Duration,
    tighten_after: u32,
    /// The timeouts since the last success.
    in_a_row: u32,
    /// The longest that a successful call has taken.
    slowest: Duration,
}

impl TimeoutPolicy for Adaptive {
    fn deadline(&self) -> Duration {
        if self.in_a_row < self.tighten_after {
            return self.timeout;
        }
        // A model that is slow but healthy could never meet a deadline below its own latency.
        self.tightened
            .max(self.slowest.saturating_mul(2))
            .min(self.timeout)
    }

    fn succeeded(&mut self, latency: Duration) -> Option<Transition> {
        self.slowest = self.slowest.max(latency);
        (std::mem::take(&mut self.in_a_row) >= self.tighten_after).then_some(Transition::Relaxed)
    }

    fn timed_out(&mut self) -> Option<Transition> {
        self.in_a_row = self.in_a_row.saturating_add(1);
        (self.in_a_row == self.tighten_after).then_some(Transition::Tightened)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn timeouts_in_a_row_tighten_and_one_success_relaxes() {
        let mut policy = policy(120 * SECOND, 10 * SECOND, 2);
        assert_eq!(
            [
                policy.timed_out(),
                policy.succeeded(SECOND),
                policy.timed_out()
            ],
            [None; 3]
        );
        assert_eq!(policy.deadline(), 120 * SECOND);
        assert_eq!(
            [policy.timed_out(), policy.timed_out()],
            [Some(Transition::Tightened), None]
        );
        assert_eq!(policy.deadline(), 10 * SECOND);
        assert_eq!(policy.succeeded(SECOND), Some(Transition::Relaxed));
        assert_eq!(policy.deadline(), 120 * SECOND);
    }

    #[test]
    fn a_slow_model_keeps_the_time_that_it_needs() {
        let mut policy = policy(120 * SECOND, 10 * SECOND, 1);
        policy.succeeded(40 * SECOND);
        policy.timed_out();
        assert_eq!(policy.deadline(), 80 * SECOND);
    }

    #[test]
    fn zero_gives_a_constant_timeout() {
        let mut policy = policy(120 * SECOND, 10 * SECOND, 0);
        assert_eq!(
            [policy.timed_out(), policy.timed_out(), policy.timed_out()],
            [None; 3]
        );
        assert_eq!(policy.deadline(), 120 * SECOND);
    }
}
