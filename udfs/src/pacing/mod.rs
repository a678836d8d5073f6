//! How hard one endpoint is pressed in one run. The decisions are pure state machines; this file
//! only makes callers wait for them.

mod concurrency;
mod timeout;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pramen_core::{Error, Event, Events, Fault, Result};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use self::concurrency::{Admission, Concurrency};
use self::timeout::{TimeoutPolicy, Transition};
use crate::model::Model;

#[derive(Debug)]
pub(crate) struct Endpoint {
    name: String,
    events: Events,
    /// `max_concurrency`. A slot is held until its answer is recorded, so a crash loses no more.
    slots: Arc<Semaphore>,
    /// Callers queue here in order; only the first one watches the state.
    turnstile: tokio::sync::Mutex<()>,
    changed: Notify,
    concurrency: Mutex<Concurrency>,
    timeout: Mutex<Box<dyn TimeoutPolicy>>,
}

/// A place among the calls in flight.
#[derive(Debug)]
pub(crate) struct Permit(Arc<Endpoint>);

impl Endpoint {
    pub(crate) fn new(model: &Model, events: Events) -> Self {
        Self {
            name: format!("model `{}` at {}", model.name, model.location()),
            events,
            slots: Arc::new(Semaphore::new(model.max_concurrency)),
            turnstile: tokio::sync::Mutex::new(()),
            changed: Notify::new(),
            concurrency: Mutex::new(Concurrency::new(model.max_concurrency)),
            timeout: Mutex::new(timeout::policy(
                model.timeout,
                model.tightened_timeout,
                model.tighten_after_timeouts,
            )),
        }
    }

    pub(crate) async fn slot(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.slots)
            .acquire_owned()
            .await
            .map_err(|_| Error::cancelled())
    }

    pub(crate) async fn permit(self: &Arc<Self>) -> Permit {
        let _turn = self.turnstile.lock().await;
        loop {
            let admission = self.concurrency.lock().admit(Instant::now());
            match admission {
                Admission::Now => return Permit(Arc::clone(self)),
                Admission::At(instant) => tokio::time::sleep_until(instant.into()).await,
                Admission::Full => self.changed.notified().await,
            }
        }
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.timeout.lock().deadline()
    }

    /// How many calls have succeeded.
    pub(crate) fn successes(&self) -> u64 {
        self.concurrency.lock().successes()
    }

    pub(crate) fn succeeded(&self, latency: Duration) {
        self.concurrency.lock().succeeded(latency, Instant::now());
        let transition = self.timeout.lock().succeeded(latency);
        self.announce(transition);
    }

    /// Says whether the endpoint is refusing everything, not merely one call too many.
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

    fn announce(&self, transition: Option<Transition>) {
        let Some(transition) = transition else { return };
        let (endpoint, seconds) = (self.name.clone(), self.deadline().as_secs_f64());
        self.events.emit(match transition {
            Transition::Tightened => Event::TimeoutTightened { endpoint, seconds },
            Transition::Relaxed => Event::TimeoutRelaxed { endpoint, seconds },
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.concurrency.lock().left();
        self.0.changed.notify_one();
    }
}
