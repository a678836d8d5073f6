//! Taking a strong lock without stalling other sessions.
//!
//! While a statement waits for a lock, everyone who asks for a conflicting one queues behind it. So
//! the statement is tried with a short `lock_timeout`, rolled back to a savepoint, and tried again
//! after a pause in which the queue drains.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::connection::Connection;
use super::failure::has_code;
use super::lookout::{Holder, Lookout, Sighting};
use super::watchdog::Wait;
use crate::{Error, Fault, Result};

/// How long a try waits in the lock's queue at first. Everyone who comes later waits behind it.
const TRY_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_TRY_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How long the next try waits.
struct TryTimeout {
    usual: Duration,
    /// The transactions that were in the way when that was set.
    in_the_way: Vec<Option<String>>,
}

impl TryTimeout {
    /// For after a try that `holders` were in the way of; none if they are not known.
    fn next(&mut self, holders: &[Holder], deadlock_timeout: Duration) -> Duration {
        // Only a waiter that outlasts `deadlock_timeout` has the server cancel an autovacuum, or
        // look for a deadlock.
        if holders.iter().all(Holder::is_background) {
            return MAX_TRY_TIMEOUT
                .min(deadlock_timeout + TRY_TIMEOUT)
                .max(self.usual);
        }
        // Those who were in the way have all gone, and others have come: among overlapping readers,
        // a try must last as long as one of them does.
        if !holders
            .iter()
            .any(|holder| self.in_the_way.contains(&holder.virtual_transaction))
        {
            if !self.in_the_way.is_empty() {
                self.usual = MAX_TRY_TIMEOUT.min(self.usual * 2);
            }
            self.in_the_way = holders
                .iter()
                .map(|holder| holder.virtual_transaction.clone())
                .collect();
        }
        self.usual
    }
}

impl Connection {
    /// Runs `statements`, which take a lock that keeps others out, within the open transaction.
    /// While the lock is taken they are tried again and again, so that others get their turns in
    /// between. `lock` names it, as in "a lock on t".
    pub(crate) async fn run_in_short_tries(&self, statements: &str, lock: &str) -> Result<()> {
        let started = Instant::now();
        let mut timeouts = TryTimeout {
            usual: TRY_TIMEOUT,
            in_the_way: Vec::new(),
        };
        let mut timeout = TRY_TIMEOUT;
        let mut wait = Wait::default();
        let mut pause = FIRST_PAUSE;
        let mut lookout: Option<Lookout> = None;
        loop {
            let one_try = format!(
                "SAVEPOINT lock_try; SET LOCAL lock_timeout = {}; {statements}; SET LOCAL \
                 lock_timeout TO DEFAULT; RELEASE lock_try",
                timeout.as_millis()
            );
            // The server names those in our way only while we wait.
            let look = async {
                let lookout = lookout.as_ref()?;
                tokio::time::sleep(TRY_TIMEOUT / 3).await;
                Some(lookout.look(self.backend().as_ref(), TRY_TIMEOUT).await)
            };
            let mut sighting = None;
            let mut tried = std::pin::pin!(self.try_run(&one_try));
            let outcome = tokio::select! {
                outcome = &mut tried => outcome,
                seen = look => {
                    sighting = seen;
                    tried.await
                }
            };
            let error = match outcome {
                Err(error) if has_code(&error, &SqlState::LOCK_NOT_AVAILABLE) => error,
                outcome => return self.check(outcome).map(drop),
            };
            self.run("ROLLBACK TO lock_try; RELEASE lock_try").await?;
            let holders = if let Some(Sighting::Blocked(holders)) = sighting {
                holders
            } else {
                Vec::new()
            };
            if holders.iter().any(|holder| holder.waits_for_us) {
                return Err(Error::external(
                    Fault::Contention,
                    format!("{}: a deadlock over {lock}", self.route.database),
                ));
            }
            match &lookout {
                Some(lookout) if !holders.is_empty() => {
                    wait.on_holders(&self.watchdog(), lookout, lock, &holders)
                        .await
                }
                _ if pause == MAX_PAUSE => wait.on_unknown_holders(&self.watchdog(), lock),
                _ => {}
            }
            let backend = self.backend();
            if !holders.is_empty() || pause == MAX_PAUSE {
                let deadlock_timeout = backend
                    .as_ref()
                    .map_or(1.0, |backend| backend.deadlock_timeout);
                timeout = timeouts.next(
                    &holders,
                    Duration::try_from_secs_f64(deadlock_timeout).unwrap_or_default(),
                );
            }
            let lock_timeout = backend.map_or(0.0, |backend| backend.lock_timeout);
            if lock_timeout > 0.0 && started.elapsed().as_secs_f64() >= lock_timeout {
                return Err(self.failure(&error));
            }
            if pause == FIRST_PAUSE {
                lookout = Lookout::open(&self.route).await.ok();
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}
