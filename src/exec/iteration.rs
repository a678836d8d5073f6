//! One time through a job. Without `--watch` there is only one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::job::Job;
use super::outlet::Outlets;
use crate::plan::History;
use crate::plan::SettlingFiles;
use crate::spool::DrainerPresence;
use crate::sql::{Parsed, Statement};

/// What the runs of one iteration share.
pub(super) struct Iteration<'a> {
    pub(super) job: &'a Job,
    /// All the job's statements.
    pub(super) statements: &'a [Parsed],
    pub(super) outlets: &'a Outlets,
    pub(super) watch: Option<&'a Watch>,
    /// What its runs have done to tables.
    pub(super) history: History,
    has_backlog: AtomicBool,
    is_failure_contained: AtomicBool,
}

/// What a watch keeps from one iteration to the next.
pub(super) struct Watch {
    pub(super) interval: Duration,
    pub(super) settling: Arc<SettlingFiles>,
    /// By spool, the sign that tells writers in other processes that this one drains it.
    pub(super) presences: Mutex<HashMap<String, DrainerPresence>>,
}

impl<'a> Iteration<'a> {
    pub(super) fn new(
        job: &'a Job,
        statements: &'a [Parsed],
        outlets: &'a Outlets,
        watch: Option<&'a Watch>,
    ) -> Self {
        Self {
            job,
            statements,
            outlets,
            watch,
            history: History::default(),
            has_backlog: AtomicBool::new(false),
            is_failure_contained: AtomicBool::new(false),
        }
    }

    /// Whether the job itself drains the spool `name`.
    pub(super) fn drains(&self, name: &str) -> bool {
        self.statements.iter().any(
            |parsed| matches!(&parsed.statement, Statement::Drain { spool, .. } if spool == name),
        )
    }

    /// Whether the job has other work than to drain.
    pub(super) fn takes_data_in(&self) -> bool {
        self.statements
            .iter()
            .any(|parsed| matches!(parsed.statement, Statement::Write(_)))
    }

    /// Says that work is left for the next iteration, which then need not wait.
    pub(super) fn note_backlog(&self) {
        self.has_backlog.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.has_backlog.load(Ordering::Relaxed)
    }

    /// Says whether a drain's failure is on a batch that is safe in its spool, and that a later
    /// iteration may park.
    pub(super) fn set_failure_contained(&self, is_contained: bool) {
        self.is_failure_contained
            .store(is_contained, Ordering::Relaxed);
    }

    pub(super) fn is_failure_contained(&self) -> bool {
        self.is_failure_contained.load(Ordering::Relaxed)
    }
}
