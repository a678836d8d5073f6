//! The watchdog, which sees to it that no wait for a server is both endless and unexplained.
//!
//! A long statement and a dead link are equally quiet, and TCP's keepalives cannot tell them apart
//! behind a proxy. So a connection that waits has a [`Lookout`] ask the server. If that is working,
//! the wait goes on; if it waits for a lock, a notice names the holder; and otherwise the
//! connection is given up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::login::Route;
use super::lookout::{Activity, Backend, Holder, Lookout};
use super::observed::Traffic;
use crate::sql::quote::list;
use crate::{Error, Events, Fault};

/// How long a request waits before the watchdog first looks into it.
pub(super) const FIRST_LOOK_DELAY: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// A connection that carries nothing for this long, while the server does nothing for it, is lost.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);
/// A run's transaction sends something at least this often, so that others can tell it from a lost
/// one.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// How often a notice about one wait is repeated.
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

/// The parts of a connection that are needed to find out, and to report, why it waits.
pub(super) struct Watchdog<'a> {
    pub(super) route: &'a Route,
    pub(super) traffic: &'a Traffic,
    /// The server's process, while the connection is in a transaction.
    pub(super) backend: &'a Mutex<Option<Backend>>,
    pub(super) events: &'a Events,
}

impl Watchdog<'_> {
    fn notice(&self, message: &str) {
        self.events
            .notice(format!("{}: {message}", self.route.database));
    }
}

/// What one wait has learnt of the sessions that are in its way, and what it has reported.
#[derive(Default)]
pub(super) struct Wait {
    last_notice: Option<Notice>,
    /// The last sign of life of each run of pramen's among the holders, by process id.
    heard: HashMap<i32, SignOfLife>,
}

/// A notice that was given.
struct Notice {
    /// The holders that it named.
    pids: Vec<i32>,
    at: Instant,
}

/// A value of [`Holder::last_heard`], and when we first saw it.
struct SignOfLife {
    value: String,
    since: Instant,
}

impl Wait {
    /// Gives a notice, unless the same one was given a moment ago.
    fn notify(&mut self, watchdog: &Watchdog<'_>, holders: &[Holder], message: &str) {
        let pids: Vec<i32> = holders.iter().map(|holder| holder.pid).collect();
        let is_repeat = |last: &Notice| {
            last.at.elapsed() < NOTICE_INTERVAL && pids.iter().all(|pid| last.pids.contains(pid))
        };
        if !self.last_notice.as_ref().is_some_and(is_repeat) {
            watchdog.notice(message);
            self.last_notice = Some(Notice {
                pids,
                at: Instant::now(),
            });
        }
    }

    /// Gives notice that the connection waits for `lock`, whose holders could not be found.
    pub(super) fn on_unknown_holders(&mut self, watchdog: &Watchdog<'_>, lock: &str) {
        self.notify(
            watchdog,
            &[],
            &format!("waiting for {lock}, which another session holds"),
        );
    }

    /// Gives notice of who holds `lock`, and terminates those holders that are lost runs of
    /// pramen's.
    pub(super) async fn on_holders(
        &mut self,
        watchdog: &Watchdog<'_>,
        lookout: &Lookout,
        lock: &str,
        holders: &[Holder],
    ) {
        self.notify(
            watchdog,
            holders,
            &format!("waiting for {lock}, held by {}", list(holders)),
        );
        for holder in holders {
            if self.is_lost(holder) {
                watchdog.notice(&format!(
                    "ending {holder}: it is a run of pramen's that has gone silent"
                ));
                lookout
                    .run(&format!("SELECT pg_terminate_backend({})", holder.pid))
                    .await;
                self.heard.remove(&holder.pid);
            }
        }
    }

    /// Whether `holder` is a run of pramen's that has sent nothing for [`SILENCE_TIMEOUT`].
    fn is_lost(&mut self, holder: &Holder) -> bool {
        let Some(last_heard) = &holder.last_heard else {
            self.heard.remove(&holder.pid);
            return false;
        };
        let since = match self.heard.get(&holder.pid) {
            Some(known) if known.value == *last_heard => known.since,
            _ => Instant::now(),
        };
        self.heard.insert(
            holder.pid,
            SignOfLife {
                value: last_heard.clone(),
                since,
            },
        );
        let silent_seconds = since
            .elapsed()
            .as_secs_f64()
            .max(holder.idle_seconds.unwrap_or(0.0));
        silent_seconds >= SILENCE_TIMEOUT.as_secs_f64()
    }
}

/// Looks after a request that the connection is waiting on, and gives notices of why it waits. It
/// returns only if the connection is lost, with the error to report.
pub(super) async fn until_silent(watchdog: &Watchdog<'_>) -> Error {
    let mut wait = Wait::default();
    let mut last_seen_alive = Instant::now();
    loop {
        if watchdog.traffic.quiet_for() < FIRST_LOOK_DELAY / 2 {
            tokio::time::sleep(FIRST_LOOK_DELAY).await;
            continue;
        }
        let backend = watchdog.backend.lock().clone();
        let lookout = Lookout::open(watchdog.route).await;
        let activity = match &lookout {
            Ok(lookout) => {
                lookout
                    .look(backend.as_ref(), watchdog.traffic.quiet_for())
                    .await
            }
            Err(activity) => activity.clone(),
        };
        let quiet = watchdog.traffic.quiet_for();
        if !matches!(activity, Activity::NotWorking | Activity::Unreachable) {
            last_seen_alive = Instant::now();
        } else if quiet.min(last_seen_alive.elapsed()) >= SILENCE_TIMEOUT {
            if let (Ok(lookout), Some(backend)) = (&lookout, &backend) {
                lookout.run(&backend.termination()).await;
            }
            let message = format!(
                "{}: the connection has been silent for {} s",
                watchdog.route.database,
                quiet.as_secs()
            );
            return Error::external(Fault::Timeout, message).at(&watchdog.route.server.location);
        }
        match (activity, &lookout) {
            (Activity::Blocked(holders), Ok(lookout)) => {
                wait.on_holders(watchdog, lookout, "a lock", &holders).await
            }
            (Activity::Working, _) if quiet >= NOTICE_INTERVAL => {
                let message = format!(
                    "waiting for the server, which has been working on a statement for {} s",
                    quiet.as_secs()
                );
                wait.notify(watchdog, &[], &message);
            }
            (Activity::Unknown, _) if quiet >= SILENCE_TIMEOUT => {
                let message = format!(
                    "waiting for the server for {} s; it has no connection to spare for asking why",
                    quiet.as_secs()
                );
                wait.notify(watchdog, &[], &message);
            }
            _ => {}
        }
        drop(lookout);
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
