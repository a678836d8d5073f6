//! Taking a strong lock without stalling other sessions.
//!
//! While a statement waits for a lock, everyone who asks for a conflicting one queues behind it. So
//! the statement is tried with a short `lock_timeout`, rolled back to a savepoint, and tried again
//! after a pause in which the queue drains.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::connection::Connection;
use super::failure::has_code;
use super::lookout::{Activity, Holder, Lookout};
use super::watchdog::Wait;
use crate::{Error, Fault, Result};

/// How long a try waits in the lock's queue at first. Everyone who comes later waits behind it.
const TRY_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_TRY_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause between tries doubles from this up to [`MAX_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How one try went.
enum Try {
    Done,
    /// It did not get its lock, and was rolled back. `holders` is empty if they are not known.
    TimedOut {
        error: tokio_postgres::Error,
        holders: Vec<Holder>,
    },
}

/// Decides how long each try waits.
struct TryTimeout {
    /// The timeout while ordinary sessions hold the lock. It only ever grows.
    usual: Duration,
    /// The transactions that were in the way when `usual` was last set.
    in_the_way: Vec<Option<String>>,
}

impl TryTimeout {
    /// The timeout for the try after one that `holders` blocked. They are empty if they are not
    /// known.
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
    /// While someone else holds the lock they are tried again and again, so that others get their
    /// turns in between. `lock` names it in messages, as in "a lock on t".
    ///
    /// It gives up on a deadlock, and once the session's own `lock_timeout` has passed.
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
            let (error, holders) =
                match self.try_once(statements, timeout, lookout.as_ref()).await? {
                    Try::Done => return Ok(()),
                    Try::TimedOut { error, holders } => (error, holders),
                };
            if holders.iter().any(|holder| holder.waits_for_us) {
                let message = format!("{}: a deadlock over {lock}", self.route.database);
                return Err(Error::external(Fault::Contention, message));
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
                let seconds = backend
                    .as_ref()
                    .map_or(1.0, |backend| backend.deadlock_timeout);
                let deadlock_timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
                timeout = timeouts.next(&holders, deadlock_timeout);
            }
            let lock_timeout = backend.map_or(0.0, |backend| backend.lock_timeout);
            if lock_timeout > 0.0 && started.elapsed().as_secs_f64() >= lock_timeout {
                return Err(self.failure(&error));
            }
            // Most locks are had at the first try, so only a second one gets a lookout.
            if pause == FIRST_PAUSE {
                lookout = Lookout::open(&self.route).await.ok();
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Runs `statements` under a savepoint, and waits at most `timeout` for each of their locks.
    async fn try_once(
        &self,
        statements: &str,
        timeout: Duration,
        lookout: Option<&Lookout>,
    ) -> Result<Try> {
        let one_try = format!(
            "SAVEPOINT lock_try; SET LOCAL lock_timeout = {}; {statements}; \
             SET LOCAL lock_timeout TO DEFAULT; RELEASE lock_try",
            timeout.as_millis()
        );
        // The server names those in our way only while we wait.
        let look = async {
            let lookout = lookout?;
            tokio::time::sleep(TRY_TIMEOUT / 3).await;
            Some(lookout.look(self.backend().as_ref(), TRY_TIMEOUT).await)
        };
        let mut activity = None;
        let mut tried = std::pin::pin!(self.try_run(&one_try));
        let outcome = tokio::select! {
            outcome = &mut tried => outcome,
            seen = look => {
                activity = seen;
                tried.await
            }
        };
        let error = match outcome {
            Ok(_) => return Ok(Try::Done),
            Err(error) if has_code(&error, &SqlState::LOCK_NOT_AVAILABLE) => error,
            Err(error) => return Err(self.failure(&error)),
        };
        self.run("ROLLBACK TO lock_try; RELEASE lock_try").await?;
        let holders = match activity {
            Some(Activity::Blocked(holders)) => holders,
            _ => Vec::new(),
        };
        Ok(Try::TimedOut { error, holders })
    }
}
