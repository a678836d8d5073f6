//! One pass through a job: its runs, and the drains between them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::runs::{Imagined, Part};
use super::watch::Watch;
use super::{Job, Output, Report, Session};
use crate::Cause;
use crate::sql::{Destination, Parsed, Statement};

/// What the runs of one pass share.
pub(super) struct Pass<'a> {
    pub(super) job: &'a Job,
    pub(super) statements: &'a [Parsed],
    pub(super) watch: Option<Arc<Watch>>,
    /// Work was left for the next pass.
    pub(super) has_backlog: AtomicBool,
    /// It failed on a batch that is safe in its spool, and that a later pass may park.
    pub(super) is_failure_contained: AtomicBool,
}

impl<'a> Pass<'a> {
    pub(super) fn new(job: &'a Job, statements: &'a [Parsed], watch: Option<Arc<Watch>>) -> Self {
        Self {
            job,
            statements,
            watch,
            has_backlog: false.into(),
            is_failure_contained: false.into(),
        }
    }

    pub(super) fn drained_spools(&self) -> HashSet<&str> {
        self.statements
            .iter()
            .filter_map(|parsed| parsed.statement.drained_spool())
            .collect()
    }

    /// Whether the job has other work than to drain.
    pub(super) fn takes_data_in(&self) -> bool {
        self.statements
            .iter()
            .any(|parsed| matches!(parsed.statement, Statement::Write(_)))
    }
}

pub(super) fn stores(parsed: &Parsed) -> bool {
    matches!(&parsed.statement, Statement::Write(write) if matches!(write.destination, Destination::Spool(_)))
}

pub(super) fn writes_files(parsed: &Parsed) -> bool {
    matches!(&parsed.statement, Statement::Write(write) if matches!(write.destination, Destination::Files(_)))
}

impl Session {
    /// Returns a report for each run.
    pub(super) async fn pass(&mut self, pass: &Pass<'_>, output: &mut dyn Output) -> Vec<Report> {
        let is_drain = |parsed: &Parsed| parsed.statement.drained_spool().is_some();
        let is_one_run = |one: &Parsed, next: &Parsed| {
            !(matches!(one.statement, Statement::Commit | Statement::Rollback)
                || is_drain(one)
                || is_drain(next))
        };
        let (mut reports, mut before) = (Vec::<Report>::new(), 0);
        let (mut imagined, mut is_full) = (pass.job.dry_run.then(Imagined::new), false);
        for statements in pass.statements.chunk_by(is_one_run) {
            let part = Part {
                pass,
                statements,
                before,
                sending: None,
            };
            before += statements.len();
            match statements[0].statement.drained_spool() {
                Some(spool) => {
                    self.drain(spool, part, imagined.as_mut(), &mut reports, output)
                        .await
                }
                None if is_full => continue,
                None => {
                    let report = self.run_once(part, imagined.as_mut(), output).await;
                    output.report(reports.push_mut(report));
                }
            }
            match reports.last().and_then(|report| report.error.as_ref()) {
                // A watch whose spool rejects rows must still drain it, or no later pass would find
                // room.
                Some(error) if pass.watch.is_some() && error.is_caused_by(Cause::SpoolFull) => {
                    is_full = true
                }
                Some(_) => break,
                None => {}
            }
        }
        reports
    }
}
