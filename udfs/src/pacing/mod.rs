//! How hard one endpoint is pressed in one run. The decisions are pure state machines; this file
//! only makes callers wait for them.

mod concurrency;
mod rate;
mod timeout;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pramen_core::{Error, Event, Events, Fault, Result};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use self::concurrency::{Admission, Concurrency};
pub(crate) use self::rate::Rate;
use self::timeout::{TimeoutPolicy, Transition};
use crate::model::Model;

/// The pacing of one model's endpoint. A request needs a [slot](Self::slot), of which there is a
/// fixed number, and then a [permit](Self::permit) for each attempt, of which there are as many as
/// the endpoint is found to take.
#[derive(Debug)]
pub(crate) struct Endpoint {
    /// What notices call it.
    name: String,
    events: Events,
    /// There are `max_concurrency` of these. One is held until its answer is recorded, so a crash
    /// loses no more requests than that.
    slots: Arc<Semaphore>,
    /// Those who want a permit queue here in order; only the first one watches the state.
    turnstile: tokio::sync::Mutex<()>,
    /// Wakes the first in the queue when a permit is dropped.
    released: Notify,
    concurrency: Mutex<Concurrency>,
    timeout: Mutex<Box<dyn TimeoutPolicy>>,
}

/// The right to have one call in flight. Dropping it gives it back.
#[derive(Debug)]
pub(crate) struct Permit(Arc<Endpoint>);

impl Endpoint {
    pub(crate) fn new(model: &Model, events: Events) -> Self {
        Self {
            name: format!("model `{}` at {}", model.name, model.location()),
            events,
            slots: Arc::new(Semaphore::new(model.max_concurrency)),
            turnstile: tokio::sync::Mutex::new(()),
            released: Notify::new(),
            concurrency: Mutex::new(Concurrency::new(model.max_concurrency)),
            timeout: Mutex::new(timeout::policy(
                model.timeout,
                model.tightened_timeout,
                model.tighten_after_timeouts,
            )),
        }
    }

    /// Waits until fewer than `max_concurrency` requests are unrecorded.
    pub(crate) async fn slot(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.slots)
            .acquire_owned()
            .await
            .map_err(|_| Error::cancelled())
    }

    /// Waits until the endpoint can take one more call.
    pub(crate) async fn permit(self: &Arc<Self>) -> Permit {
        let _turn = self.turnstile.lock().await;
        loop {
            let admission = self.concurrency.lock().admit(Instant::now());
            match admission {
                Admission::Now => return Permit(Arc::clone(self)),
                Admission::At(instant) => tokio::time::sleep_until(instant.into()).await,
                Admission::Full => self.released.notified().await,
            }
        }
    }

    /// How long the next call may take.
    pub(crate) fn deadline(&self) -> Duration {
        self.timeout.lock().deadline()
    }

    /// How many calls have succeeded.
    pub(crate) fn successes(&self) -> u64 {
        self.concurrency.lock().successes()
    }

    /// Learns from a call that was answered after `latency`.
    pub(crate) fn succeeded(&self, latency: Duration) {
        self.concurrency.lock().succeeded(latency, Instant::now());
        let transition = self.timeout.lock().succeeded(latency);
        self.announce(transition);
    }

    /// Learns from a call that failed. Returns false if it was only one call too many, and true if
    /// any other call would be likely to fail too.
    pub(crate) fn failed(&self, fault: Fault) -> bool {
        if fault == Fault::Throttled {
            return self.concurrency.lock().throttled(Instant::now());
        }
        if fault == Fault::Timeout {
            self.concurrency.lock().timed_out();
            let transition = self.timeout.lock().timed_out();
            self.announce(transition);
        }
        true
    }

    /// Tells the user of a change in the deadline.
    fn announce(&self, transition: Option<Transition>) {
        let Some(transition) = transition else { return };
        let endpoint = self.name.clone();
        let seconds = self.deadline().as_secs_f64();
        self.events.emit(match transition {
            Transition::Tightened => Event::TimeoutTightened { endpoint, seconds },
            Transition::Relaxed => Event::TimeoutRelaxed { endpoint, seconds },
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.concurrency.lock().release();
        self.0.released.notify_one();
    }
}
