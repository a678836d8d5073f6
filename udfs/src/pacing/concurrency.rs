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
const WARY_PROBE: f64 = 80.0;
const WARY_SUCCESSES: u64 = 240;
/// Latency below this is noise, not a queue.
const NOISE: f64 = 0.005;
/// The fewest calls whose mean latency says anything.
const MIN_ROUND_CALLS: u32 = 8;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Now,
    At(Instant),
    Full,
}

#[derive(Debug)]
pub(super) struct Concurrency {
    limit: f64,
    most: f64,
    /// The limit doubles each round while it is below this.
    doubling_until: f64,
    in_flight: usize,
    successes: u64,
    /// Until so many successes, a throttle is recent.
    wary_until: u64,
    /// Throttles that each came a success or two after the last.
    relapses: u32,
    /// The limit before the current streak of throttles, during one.
    before_throttles: Option<f64>,
    spacing: Spacing,
    queue: QueueWatch,
}

/// The least time between two calls, in seconds.
#[derive(Debug, Default)]
struct Spacing {
    gap: f64,
    next: Option<Instant>,
    last_success: Option<Instant>,
    /// A moving mean of the time between successes.
    recent_gap: f64,
    last_throttle: Option<Instant>,
    successes_since: u32,
}

#[derive(Debug, Default)]
struct QueueWatch {
    calls: u32,
    seconds: f64,
    /// The best mean latency of any round: that of an endpoint with no queue.
    unloaded: Option<f64>,
    /// The latency that began a series of cuts, and how many there have been.
    cuts: Option<(f64, u32)>,
}

impl Concurrency {
    pub(super) fn new(most: usize) -> Self {
        let most = most as f64;
        Self {
            limit: most.min(4.0),
            most,
            doubling_until: most,
            in_flight: 0,
            successes: 0,
            wary_until: 0,
            relapses: 0,
            before_throttles: None,
            spacing: Spacing::default(),
            queue: QueueWatch::default(),
        }
    }

    pub(super) fn admit(&mut self, now: Instant) -> Admission {
        if self.in_flight >= self.limit as usize {
            return Admission::Full;
        }
        if let Some(next) = self.spacing.next.filter(|next| *next > now) {
            return Admission::At(next);
        }
        // A timer that fires a little late must not slow the pace.
        let gap = Duration::from_secs_f64(self.spacing.gap);
        self.spacing.next = Some(
            self.spacing
                .next
                .filter(|next| now - *next < gap / 4)
                .unwrap_or(now)
                + gap,
        );
        self.in_flight += 1;
        Admission::Now
    }

    pub(super) fn left(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub(super) fn successes(&self) -> u64 {
        self.successes
    }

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
            self.limit = self.most.min(
                self.limit
                    + if self.limit < self.doubling_until {
                        1.0
                    } else {
                        1.0 / probe
                    },
            );
        }
        if self.queue.grows(latency.as_secs_f64(), self.limit) {
            self.lower_to(self.limit * 0.75);
        }
    }

    /// Says whether the call was alone, so that fewer at once would not have helped.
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

    /// Nothing was left of the allowance at the last throttle or is now, so the calls between them
    /// show the rate.
    fn throttled(&mut self, now: Instant) -> Option<f64> {
        let (last, successes) = (
            self.last_throttle.replace(now),
            std::mem::take(&mut self.successes_since),
        );
        // The refused call's turn is lost, by half on average.
        last.filter(|_| successes > 0)
            .map(|last| ((now - last).as_secs_f64() - self.gap / 2.0) / f64::from(successes))
    }

    /// A pause in the input also lengthens `allowed_gap`, so it counts only so far.
    fn widen(&mut self, allowed_gap: Option<f64>) {
        let gap = self.gap.max(self.recent_gap);
        self.gap =
            (allowed_gap.map_or(gap, |allowed| allowed.clamp(gap, gap * 2.0)) * 1.1).min(60.0);
    }
}

impl QueueWatch {
    /// Whether the round that this call ends was spent waiting in a queue.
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
        let (first, cuts) = self.cuts.get_or_insert((mean, 0));
        *first = first.max(mean);
        *cuts += 1;
        if *cuts > 6 && mean > *first * 0.8 {
            // Fewer calls did not help: the inputs got harder, and this is the new normal.
            *unloaded = mean;
            self.cuts = None;
            return false;
        }
        // A cut shows in the latency only a round later.
        *cuts % 2 == 1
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
            state.left();
            state.admit(*now);
        }
        calls
    }

    #[test]
    fn the_limit_grows_to_the_maximum_and_no_further() {
        let (mut state, mut now) = (Concurrency::new(20), Instant::now());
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
        let (mut state, now) = (Concurrency::new(512), Instant::now());
        while state.admit(now) == Admission::Now {}
        assert!(!state.throttled(now));
        state.left();
        assert_eq!((state.in_flight, state.admit(now)), (3, Admission::Full));
    }

    /// The shares of the capacity used and of the requests throttled, by a bucket that holds a
    /// second's.
    fn at_rate(rate: f64, latency: Duration, calls: u32) -> (f64, f64) {
        let (mut state, start) = (Concurrency::new(512), Instant::now());
        let (mut tokens, mut flying, mut throttles, mut now) = (0.0, Vec::new(), 0.0, start);
        while state.successes < calls.into() {
            now += Duration::from_millis(1);
            tokens = rate.max(1.0).min(tokens + rate / 1000.0);
            for (_, is_accepted) in flying
                .extract_if(.., |(end, _)| *end <= now)
                .collect::<Vec<_>>()
            {
                match is_accepted {
                    Some(true) => state.succeeded(latency, now),
                    // It keeps its place while it waits to try again.
                    Some(false) if state.throttled(now) => {
                        flying.push((now + Duration::from_secs(1), None));
                        continue;
                    }
                    _ => {}
                }
                state.left();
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
        let (mut state, mut now) = (Concurrency::new(512), Instant::now());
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
        let (mut state, mut now) = (Concurrency::new(64), Instant::now());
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
