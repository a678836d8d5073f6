//! All that one attempt at a run keeps from statement to statement.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Session;
use super::savepoint::Savepoint;
use super::standing::Consumed;
use crate::checkpoint::{Choice, Logs};
use crate::export::Pending;
use crate::postgres::PostgresRun;
use crate::run::Run;
use crate::source::Listings;

pub(crate) struct RunState {
    pub(super) postgres: Arc<PostgresRun>,
    pub(super) exports: Arc<Pending>,
    pub(super) logs: Arc<Logs>,
    pub(super) listings: Listings,
    #[cfg(feature = "cluster")]
    pub(super) workers: Arc<crate::cluster::WorkerHistory>,
    pub(super) choices: Mutex<HashMap<String, Arc<Choice>>>,
    pub(super) oids: Mutex<HashMap<String, Option<u32>>>,
    pub(super) turns: Mutex<HashMap<(String, String), u32>>,
    pub(super) skipped: Mutex<HashMap<(String, String), u64>>,
    pub(super) savepoint: Savepoint,
    pub(super) consumed: Consumed,
}

impl std::ops::Deref for RunState {
    type Target = PostgresRun;

    fn deref(&self) -> &PostgresRun {
        &self.postgres
    }
}

impl RunState {
    pub(super) fn new(session: &Session, run: Arc<Run>, is_dry_run: bool) -> Arc<Self> {
        let folder = session
            .checkpoint_folder
            .clone()
            .unwrap_or_else(|| session.config.state_dir().join("checkpoints"));
        Arc::new(Self {
            exports: Pending::new(&run, session.manifest_folder()),
            logs: Logs::new(Arc::clone(&run), folder, is_dry_run),
            postgres: PostgresRun::new(run, Arc::clone(&session.databases)),
            listings: Listings::default(),
            #[cfg(feature = "cluster")]
            workers: Arc::default(),
            choices: Mutex::default(),
            oids: Mutex::default(),
            turns: Mutex::default(),
            skipped: Mutex::default(),
            savepoint: Savepoint::default(),
            consumed: Consumed::default(),
        })
    }

    pub(super) fn choice(&self, target: &str) -> Arc<Choice> {
        Arc::clone(
            self.choices
                .lock()
                .entry(target.to_owned())
                .or_insert_with(|| Arc::new(Choice::new())),
        )
    }
}
