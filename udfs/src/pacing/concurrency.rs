//! Finds an endpoint's capacity without being told it.
//!
//! The limit on calls in flight doubles each round until the endpoint pushes back, and from then on
//! probes upward slowly. A throttle drops it to what the endpoint just accepted; latency that grows
//! with the limit means a queue, and lowers it too. Where even one call at a time is too fast,
//! calls are spaced out.

use std::time::{Duration, Instant};

/// The successes that earn one more call in flight. Soon after a throttle it takes more, so that
/// about 1% of requests are failed probes.
const PROBE: f64 = 30.0;
/// What [`PROBE`] becomes soon after a throttle.
const WARY_PROBE: f64 = 80.0;
/// For how many successes a throttle counts as recent.
const WARY_SUCCESSES: u64 = 240;
/// Latency below this is noise, not a queue.
const NOISE: f64 = 0.005;
/// The fewest calls whose mean latency says anything.
const MIN_ROUND_CALLS: u32 = 8;

/// When another call may start.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Now,
    /// Not before this instant, because calls are being spaced out.
    At(Instant),
    /// Not before a call in flight has ended.
    Full,
}

/// The limit on calls in flight to one endpoint, and what has been learnt about it. A round is
/// about as many calls as the limit allows at once.
#[derive(Debug)]
pub(super) struct Concurrency {
    /// How many calls may be in flight. The fraction is progress toward one more.
    limit: f64,
    /// The model's `max_concurrency`.
    max: f64,
    /// The limit doubles each round while it is below this.
    doubling_until: f64,
    in_flight: usize,
    successes: u64,
    /// The last throttle is recent until `successes` reaches this.
    wary_until: u64,
    /// Throttles that each came a success or two after the last.
    relapses: u32,
    /// The limit before the current streak of throttles, during one.
    before_throttles: Option<f64>,
    spacing: Spacing,
    queue: QueueWatch,
}

/// Spaces calls out, for an endpoint that throttles even one call at a time.
#[derive(Debug, Default)]
struct Spacing {
    /// The least time between the starts of two calls, in seconds.
    gap: f64,
    /// When the next call may start.
    next: Option<Instant>,
    last_success: Option<Instant>,
    /// A moving mean of the time between successes.
    recent_gap: f64,
    last_throttle: Option<Instant>,
    /// The successes since `last_throttle`.
    successes_since: u32,
}

/// Watches the mean latency of each round for signs of a queue at the endpoint.
#[derive(Debug, Default)]
struct QueueWatch {
    /// The calls of the current round so far.
    calls: u32,
    /// The sum of their latencies.
    seconds: f64,
    /// The best mean latency of any round: that of an endpoint with no queue.
    unloaded: Option<f64>,
    /// The series of slow rounds that is under way, if one is.
    cuts: Option<Cuts>,
}

/// A series of rounds whose latency showed a queue.
#[derive(Debug)]
struct Cuts {
    /// The worst mean latency of any of them.
    worst: f64,
    rounds: u32,
}

impl Concurrency {
    pub(super) fn new(max: usize) -> Self {
        let max = max as f64;
        Self {
            limit: max.min(4.0),
            max,
            doubling_until: max,
            in_flight: 0,
            successes: 0,
            wary_until: 0,
            relapses: 0,
            before_throttles: None,
            spacing: Spacing::default(),
            queue: QueueWatch::default(),
        }
    }

    /// Counts a new call as in flight, if it may start at `now`.
    pub(super) fn admit(&mut self, now: Instant) -> Admission {
        if self.in_flight >= self.limit as usize {
            return Admission::Full;
        }
        if let Some(next) = self.spacing.next.filter(|next| *next > now) {
            return Admission::At(next);
        }
        // A timer that fires a little late must not slow the pace.
        let gap = Duration::from_secs_f64(self.spacing.gap);
        let due = self.spacing.next.filter(|next| now - *next < gap / 4);
        self.spacing.next = Some(due.unwrap_or(now) + gap);
        self.in_flight += 1;
        Admission::Now
    }

    /// Notes that an admitted call is no longer in flight.
    pub(super) fn release(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub(super) fn successes(&self) -> u64 {
        self.successes
    }

    /// Raises the limit, unless latency shows a queue. The call still counts as in flight.
    pub(super) fn succeeded(&mut self, latency: Duration, now: Instant) {
        self.successes += 1;
        self.before_throttles = None;
        self.spacing.succeeded(latency, now);
        // A limit that is far from being used has not been tested.
        if self.in_flight as f64 * 2.0 >= self.limit {
            let probe = if self.successes < self.wary_until {
                WARY_PROBE
            } else {
                PROBE
            };
            let step = if self.limit < self.doubling_until {
                1.0
            } else {
                1.0 / probe
            };
            self.limit = self.max.min(self.limit + step);
        }
        if self.queue.grows(latency.as_secs_f64(), self.limit) {
            self.lower_to(self.limit * 0.75);
        }
    }

    /// Lowers the limit, or spaces calls out if it is down to one. Returns true if the endpoint
    /// seems to refuse everything: the call was alone, and either nothing has succeeded since the
    /// last throttle, or nothing ever has.
    pub(super) fn throttled(&mut self, now: Instant) -> bool {
        let last = std::mem::replace(&mut self.wary_until, self.successes + WARY_SUCCESSES);
        self.relapses = if self.wary_until - last <= 2 {
            self.relapses + u32::from(self.wary_until > last)
        } else {
            0
        };
        let is_alone = self.in_flight <= 1;
        let is_first = self.before_throttles.is_none();
        let before = *self.before_throttles.get_or_insert(self.limit);
        self.lower_to(self.limit.floor().min(self.in_flight as f64 - 1.0));
        // What it has just accepted is too many again and again: it limits the rate, and one fewer
        // is not enough.
        if is_first && self.relapses >= 3 && self.limit > 8.0 {
            self.lower_to(self.limit * 0.6);
        }
        let allowed_gap = self.spacing.throttled(now);
        if is_alone && is_first {
            self.spacing.widen(allowed_gap);
        } else if is_alone {
            // Everything is refused for now: a quota is spent. Come back quickly once it is
            // renewed.
            self.doubling_until = (before / 2.0).floor();
            self.spacing.last_success = None;
        }
        is_alone && (!is_first || self.successes == 0)
    }

    pub(super) fn timed_out(&mut self) {
        self.lower_to(self.limit * 0.75);
    }

    /// Sets the limit, to at least one, and ends its doubling.
    fn lower_to(&mut self, limit: f64) {
        self.limit = limit.max(1.0);
        self.doubling_until = 0.0;
    }
}

impl Spacing {
    fn succeeded(&mut self, latency: Duration, now: Instant) {
        let gap = self
            .last_success
            .replace(now)
            .map_or(latency, |last| now - last);
        self.recent_gap += (gap.as_secs_f64() - self.recent_gap) * 0.3;
        self.successes_since = self.successes_since.saturating_add(1);
        // Gently near the rate that was refused, then ever faster, in case that has changed.
        self.gap *= 1.0 - (f64::from(self.successes_since) * 4e-5).min(0.05);
    }

    /// Notes a throttle, and returns the gap between calls that the endpoint seems to allow. Its
    /// allowance was empty at the last throttle and is again, so the calls between them show its
    /// rate.
    fn throttled(&mut self, now: Instant) -> Option<f64> {
        let last = self.last_throttle.replace(now);
        let successes = std::mem::take(&mut self.successes_since);
        if successes == 0 {
            return None;
        }
        // The refused call's turn is lost, by half on average.
        last.map(|last| ((now - last).as_secs_f64() - self.gap / 2.0) / f64::from(successes))
    }

    /// Lengthens the gap by a tenth beyond what the endpoint seems to allow. A pause in the input
    /// also lengthens `allowed_gap`, so that can at most double the gap.
    fn widen(&mut self, allowed_gap: Option<f64>) {
        let gap = self.gap.max(self.recent_gap);
        self.gap =
            (allowed_gap.map_or(gap, |allowed| allowed.clamp(gap, gap * 2.0)) * 1.1).min(60.0);
    }
}

impl QueueWatch {
    /// Counts a call. Returns true if it ends a round that was spent in a queue, and the limit
    /// should be cut.
    fn grows(&mut self, latency: f64, limit: f64) -> bool {
        self.calls += 1;
        self.seconds += latency;
        // While the limit doubles it gains one for each call, so a round must be shorter than it.
        if self.calls < MIN_ROUND_CALLS.max((limit / 2.0) as u32) {
            return false;
        }
        let mean = std::mem::take(&mut self.seconds) / f64::from(std::mem::take(&mut self.calls));
        let unloaded = self
            .unloaded
            .insert(self.unloaded.map_or(mean, |best| best.min(mean)));
        if mean <= *unloaded * 2.5 + NOISE {
            self.cuts = None;
            return false;
        }
        let cuts = self.cuts.get_or_insert(Cuts {
            worst: mean,
            rounds: 0,
        });
        cuts.worst = cuts.worst.max(mean);
        cuts.rounds += 1;
        if cuts.rounds > 6 && mean > cuts.worst * 0.8 {
            // Fewer calls did not help: the inputs got harder, and this is the new normal.
            *unloaded = mean;
            self.cuts = None;
            return false;
        }
        // A cut shows in the latency only a round later.
        cuts.rounds % 2 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills the limit, then ends every call as `end` says; returns how many were in flight.
    fn round(
        state: &mut Concurrency,
        now: &mut Instant,
        mut end: impl FnMut(&mut Concurrency, usize, Instant),
    ) -> usize {
        *now += Duration::from_secs(1);
        while state.admit(*now) == Admission::Now {}
        let calls = state.in_flight;
        for _ in 0..calls {
            end(state, calls, *now);
            state.release();
            state.admit(*now);
        }
        calls
    }

    #[test]
    fn the_limit_grows_to_the_maximum_and_no_further() {
        let mut state = Concurrency::new(20);
        let mut now = Instant::now();
        let rounds: Vec<usize> = (0..5)
            .map(|_| {
                round(&mut state, &mut now, |state, _, now| {
                    state.succeeded(Duration::from_millis(100), now)
                })
            })
            .collect();
        assert_eq!(rounds, [4, 8, 16, 20, 20]);
    }

    #[test]
    fn a_throttle_drops_the_limit_to_what_was_accepted() {
        let mut state = Concurrency::new(512);
        let now = Instant::now();
        while state.admit(now) == Admission::Now {}
        assert!(!state.throttled(now));
        state.release();
        assert_eq!((state.in_flight, state.admit(now)), (3, Admission::Full));
    }

    /// The shares of the capacity used and of the requests throttled, by a bucket that holds a
    /// second's.
    fn at_rate(rate: f64, latency: Duration, calls: u32) -> (f64, f64) {
        let mut state = Concurrency::new(512);
        let start = Instant::now();
        let mut tokens = 0.0;
        let mut flying = Vec::new();
        let mut throttles = 0.0;
        let mut now = start;
        while state.successes < calls.into() {
            now += Duration::from_millis(1);
            tokens = rate.max(1.0).min(tokens + rate / 1000.0);
            for (_, is_accepted) in flying
                .extract_if(.., |(end, _)| *end <= now)
                .collect::<Vec<_>>()
            {
                match is_accepted {
                    Some(true) => state.succeeded(latency, now),
                    // It keeps its permit while it waits to try again.
                    Some(false) if state.throttled(now) => {
                        flying.push((now + Duration::from_secs(1), None));
                        continue;
                    }
                    _ => {}
                }
                state.release();
            }
            while state.admit(now) == Admission::Now {
                let is_accepted = tokens >= 1.0;
                if is_accepted {
                    tokens -= 1.0
                } else {
                    throttles += 1.0
                }
                flying.push((
                    if is_accepted { now + latency } else { now },
                    Some(is_accepted),
                ));
            }
        }
        (
            f64::from(calls) / (now - start).as_secs_f64() / rate,
            throttles / (throttles + f64::from(calls)),
        )
    }

    #[test]
    fn a_low_rate_is_found_in_a_few_throttles() {
        for (rate, milliseconds) in [
            (0.5, 800),
            (1.0, 100),
            (2.0, 100),
            (5.0, 20),
            (5.0, 100),
            (20.0, 10),
        ] {
            let (used, throttled) = at_rate(rate, Duration::from_millis(milliseconds), 200);
            assert!(
                used > 0.8 && throttled < 0.08,
                "{rate} a second, {milliseconds} ms: {used}, {throttled}"
            );
        }
    }

    #[test]
    fn a_queue_keeps_the_limit_near_the_capacity() {
        let mut state = Concurrency::new(512);
        let mut now = Instant::now();
        let queueing = |state: &mut Concurrency, calls: usize, now| {
            state.succeeded(
                Duration::from_millis(100).mul_f64((calls as f64 / 8.0).max(1.0)),
                now,
            )
        };
        let rounds: Vec<usize> = (0..200)
            .map(|_| round(&mut state, &mut now, queueing))
            .collect();
        assert!(
            rounds[20..].iter().all(|calls| (8..=32).contains(calls)),
            "{rounds:?}"
        );
    }

    #[test]
    fn harder_inputs_are_not_taken_for_a_queue_for_ever() {
        let mut state = Concurrency::new(64);
        let mut now = Instant::now();
        let rounds: Vec<usize> = (0..80)
            .map(|index| {
                round(&mut state, &mut now, |state, _, now| {
                    state.succeeded(
                        Duration::from_millis(if index < 10 { 100 } else { 900 }),
                        now,
                    )
                })
            })
            .collect();
        assert_eq!(rounds.last(), Some(&64), "{rounds:?}");
    }
}
