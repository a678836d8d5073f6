//! No wait for a server is endless and unexplained.
//!
//! A long statement and a dead link are equally quiet, and TCP's keepalives cannot tell them apart
//! behind a proxy. So a connection that waits has a [`Lookout`] ask the server. If that is working,
//! the wait goes on; if it waits for a lock, a notice names the holder; and otherwise the
//! connection is given up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::login::Route;
use super::lookout::{Backend, Holder, Lookout, Sighting};
use super::observed::Traffic;
use crate::sql::quote::list;
use crate::{Error, Events, Fault};

/// How long a connection must be quiet before the first look.
pub(super) const FIRST_LOOK: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// A connection that carries nothing for this long, while the server does nothing for it, is lost.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);
/// A run's transaction sends something at least this often, so that others can tell it from a lost
/// one.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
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

/// What one wait has learnt, and told, of those who are in its way.
#[derive(Default)]
pub(super) struct Wait {
    /// The holders that the last notice named, and its time.
    told: Option<(Vec<i32>, Instant)>,
    /// For each run of pramen's among the holders: its last sign of life, and when that was first
    /// seen.
    heard: HashMap<i32, (String, Instant)>,
}

impl Wait {
    /// Gives a notice, unless the same one was given a moment ago.
    fn tell(&mut self, watchdog: &Watchdog<'_>, holders: &[Holder], message: &str) {
        let pids: Vec<i32> = holders.iter().map(|holder| holder.pid).collect();
        let is_told = |(named, at): &(Vec<i32>, Instant)| {
            at.elapsed() < NOTICE_INTERVAL && pids.iter().all(|pid| named.contains(pid))
        };
        if !self.told.as_ref().is_some_and(is_told) {
            watchdog.notice(message);
            self.told = Some((pids, Instant::now()));
        }
    }

    /// Says that `connection` waits for `lock`, whose holders could not be found.
    pub(super) fn on_unknown_holders(&mut self, watchdog: &Watchdog<'_>, lock: &str) {
        self.tell(
            watchdog,
            &[],
            &format!("waiting for {lock}, which another session holds"),
        );
    }

    /// Says who holds `lock`, and ends those of them that are runs whose process is lost.
    pub(super) async fn on_holders(
        &mut self,
        watchdog: &Watchdog<'_>,
        lookout: &Lookout,
        lock: &str,
        holders: &[Holder],
    ) {
        self.tell(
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

    fn is_lost(&mut self, holder: &Holder) -> bool {
        let Some(last_heard) = &holder.last_heard else {
            self.heard.remove(&holder.pid);
            return false;
        };
        let known = self
            .heard
            .get(&holder.pid)
            .filter(|(before, _)| before == last_heard);
        let since = known.map_or_else(Instant::now, |(_, since)| *since);
        self.heard.insert(holder.pid, (last_heard.clone(), since));
        since
            .elapsed()
            .as_secs_f64()
            .max(holder.idle_seconds.unwrap_or(0.0))
            >= SILENCE_TIMEOUT.as_secs_f64()
    }
}

/// Looks after a request of `connection`'s, and ends only if the connection is lost.
pub(super) async fn until_silent(watchdog: &Watchdog<'_>) -> Error {
    let mut wait = Wait::default();
    let mut last_seen_alive = Instant::now();
    loop {
        if watchdog.traffic.quiet_for() < FIRST_LOOK / 2 {
            tokio::time::sleep(FIRST_LOOK).await;
            continue;
        }
        let backend = watchdog.backend.lock().clone();
        let lookout = Lookout::open(watchdog.route).await;
        let sighting = match &lookout {
            Ok(lookout) => {
                lookout
                    .look(backend.as_ref(), watchdog.traffic.quiet_for())
                    .await
            }
            Err(sighting) => sighting.clone(),
        };
        let quiet = watchdog.traffic.quiet_for();
        if !matches!(sighting, Sighting::NotWorking | Sighting::Unreachable) {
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
            return Error::external(Fault::Timeout, message).at(&watchdog.route.server.place);
        }
        match (sighting, &lookout) {
            (Sighting::Blocked(holders), Ok(lookout)) => {
                wait.on_holders(watchdog, lookout, "a lock", &holders).await
            }
            (Sighting::Working, _) if quiet >= NOTICE_INTERVAL => {
                let message = format!(
                    "waiting for the server, which has been working on a statement for {} s",
                    quiet.as_secs()
                );
                wait.tell(watchdog, &[], &message);
            }
            (Sighting::Unknown, _) if quiet >= SILENCE_TIMEOUT => {
                let message = format!(
                    "waiting for the server for {} s; it has no connection to spare for asking why",
                    quiet.as_secs()
                );
                wait.tell(watchdog, &[], &message);
            }
            _ => {}
        }
        drop(lookout);
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
