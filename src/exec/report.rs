//! What is said of a run when it ends.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use crate::run::Run;
use crate::{Class, Counts, Error, FileReport, TargetCounts, UsageByModel};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Everything that it wrote is published.
    Committed,
    /// Its checkpointed sources had no new files, and it wrote nothing else.
    NothingToDo,
    /// It failed.
    Failed,
    /// It was interrupted, or ended with `ROLLBACK`.
    Cancelled,
    /// It only said what it would do.
    DryRun,
}

/// One run's outcome and counts. As JSON, it is a line of `--report`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// How it ended.
    pub status: Status,
    /// The id under which it is recorded in checkpoints and rejects.
    pub run_id: Uuid,
    /// The [name](crate::Job::with_name) of its job, if that has one.
    pub job: Option<String>,
    /// When it started.
    pub started_at: chrono::DateTime<chrono::Utc>,
    /// How long it took.
    pub seconds: f64,
    /// Rows count only once they are committed.
    #[serde(flatten)]
    pub counts: Counts,
    /// What it did with the rows of each table, location and spool, by the target's name.
    pub targets: BTreeMap<String, TargetCounts>,
    /// The files that it set aside, and the first 1,000 of those that it was to read.
    pub files: Vec<FileReport>,
    /// What it bought and reused.
    pub ai: UsageByModel,
    /// Why it failed.
    pub error: Option<Error>,
}

impl Report {
    /// The report of a job that failed before its first statement.
    pub fn not_started(error: Error) -> Self {
        Self::of(&Run::detached(), Status::Failed).failed(error)
    }

    /// The report of `run`, which has ended with `status`.
    pub(super) fn of(run: &Run, status: Status) -> Self {
        let counts = *run.counts.lock();
        Self {
            status,
            run_id: run.id,
            job: None,
            started_at: run.started_at,
            seconds: run.started.elapsed().as_secs_f64(),
            counts: if status == Status::Committed {
                counts
            } else {
                counts.unpublished()
            },
            targets: run.targets(status == Status::Committed),
            files: run.file_list.lock().reports(),
            ai: run.ai.usage_by_model(),
            error: None,
        }
    }

    /// The same report, of a run that ended with `error`. Passwords in that are masked.
    pub(super) fn failed(self, error: Error) -> Self {
        let status = if error.class() == Class::Cancelled {
            Status::Cancelled
        } else {
            Status::Failed
        };
        // What was only meant for the decision to start over stays out of the report.
        let error = match error.is_of_unknown_row() {
            true => error.without_restart(),
            false => error,
        };
        Self {
            status,
            error: Some(error.map_text(crate::sql::secrets::redact)),
            ..self
        }
    }
}
