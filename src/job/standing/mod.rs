//! Standing queries: each is evaluated over the files that a run has consumed, after that run's
//! commit. Whatever goes wrong with one then is a notice, and never the run's failure.

mod outlet;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pramen_core::Rejects;

pub(super) use self::outlet::Outlets;
use super::definitions::define;
use super::planner::Planner;
use super::runs::{Attempt, Part};
use super::statements::query_statement;
use super::{Output, Session};
use crate::export::text::ndjson;
use crate::job::run_state::RunState;
use crate::run::scan::scans_of;
use crate::source::{File, FileScan, Source};
use crate::sql::{IfExists, References};
use crate::{Class, Error, Options, Result};

/// What `CREATE STANDING QUERY` says.
pub(super) struct Standing {
    name: String,
    query: Box<Query>,
    references: References,
    /// Nothing for standard output. Its path may be a secret.
    url: Option<url::Url>,
    queue_rows: u32,
}

impl std::fmt::Debug for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "standing query `{}`", self.name)
    }
}

impl Standing {
    pub(super) fn try_new(
        name: &str,
        query: &Query,
        references: &References,
        mut options: Options,
    ) -> Result<Self> {
        let url = match options.text("output") {
            Some(output) if !output.eq_ignore_ascii_case("stdout") => {
                let url = url::Url::parse(&output)
                    .ok()
                    .filter(|url| ["http", "https"].contains(&url.scheme()));
                Some(url.ok_or_else(|| {
                    Error::invalid("option `output` must be 'stdout', or an http or https URL")
                })?)
            }
            _ => None,
        };
        let rows = |text: &str| {
            text.parse()
                .ok()
                .filter(|rows| (1..=100_000_000).contains(rows))
        };
        let queue_rows = options
            .read("queue_rows", "from 1 to 100000000", rows)?
            .unwrap_or(10_000);
        options.finish()?;
        Ok(Self {
            name: name.to_owned(),
            query: query.clone().into(),
            references: references.clone(),
            url,
            queue_rows,
        })
    }
}

/// Among a run's state: the scans of files that its writes have made, and whether each is stored in
/// a spool, and so stands whatever becomes of the run.
#[derive(Default)]
pub(in crate::job) struct Consumed(Mutex<Vec<(Arc<FileScan>, bool)>>);

impl Consumed {
    pub(super) fn of(run: &RunState) -> &Self {
        &run.consumed
    }

    pub(super) fn add(&self, plan: &Arc<dyn ExecutionPlan>, is_stored: bool) {
        self.0.lock().extend(
            scans_of::<FileScan>(plan)
                .into_iter()
                .map(|scan| (scan, is_stored)),
        );
    }

    /// Each once, in the order of their paths.
    fn files(&self, source: &Source) -> Option<Arc<[File]>> {
        let is_same = |other: &Source| {
            other.name == source.name && other.location.to_string() == source.location.to_string()
        };
        let scans = self.0.lock();
        let files = scans
            .iter()
            .filter(|(scan, _)| is_same(&scan.source))
            .flat_map(|(scan, _)| &scan.files);
        let files: BTreeMap<&str, &File> =
            files.map(|file| (file.relative.as_str(), file)).collect();
        (!files.is_empty()).then(|| files.into_values().cloned().collect())
    }
}

impl Session {
    pub(super) async fn create_standing(
        &mut self,
        standing: Standing,
        if_exists: IfExists,
        attempt: &Attempt<'_>,
    ) -> Result<()> {
        let planner = Planner::new(
            self,
            attempt,
            query_statement(&standing.query),
            &standing.references,
        )?
        .with_hosts_sources()
        .await;
        if planner.sources().next().is_none() {
            return Err(Error::invalid(
                "a standing query must read a source: it sees the files that each run loads",
            ));
        }
        // A mistake is best heard now; but an inbox that is still empty has no columns to check
        // against.
        if !self.outlets.knows(&standing) && planner.knows_its_columns().await {
            planner.physical(planner.logical(None).await?).await?;
        }
        self.outlets.open(&standing, &self.events)?;
        define(
            &mut self.definitions.standing,
            &standing.name.clone(),
            Arc::new(standing),
            if_exists,
        )
    }

    /// Sends the rows that `run` has given rise to, and counts in it those that are dropped.
    pub(super) async fn evaluate_standing(
        &self,
        run: &RunState,
        is_committed: bool,
        part: Part<'_>,
        output: &mut dyn Output,
    ) {
        let consumed = Consumed::of(run);
        consumed
            .0
            .lock()
            .retain(|(_, is_stored)| is_committed || *is_stored);
        // The run's transactions are over, so these queries need a run of their own.
        let attempt = Attempt::new(
            RunState::new(self, run.next_attempt(), false),
            Part {
                sending: None,
                ..part
            },
        );
        for standing in self.definitions.standing.values() {
            let evaluate = self.evaluate(standing, consumed, &attempt, output);
            if let Some(Err(error)) = run.cancel.run_until_cancelled(evaluate).await
                && error.class() != Class::Cancelled
            {
                self.events.notice(format!(
                    "{standing:?} failed on this run's files: {}",
                    error.message()
                ));
            }
        }
        if part.pass.watch.is_none() {
            self.outlets.flush(&run.cancel).await;
        }
        run.counts.lock().rows_dropped += self.outlets.report_dropped();
    }

    async fn evaluate(
        &self,
        standing: &Standing,
        consumed: &Consumed,
        attempt: &Attempt<'_>,
        output: &mut dyn Output,
    ) -> Result<()> {
        let mut planner = Planner::new(
            self,
            attempt,
            query_statement(&standing.query),
            &standing.references,
        )?
        .with_hosts_sources()
        .await
        .in_order();
        if !planner.keep_to(|source| consumed.files(source)) {
            return Ok(());
        }
        let (plan, state) = planner.physical(planner.logical(None).await?).await?;
        let rejects = Arc::new(Rejects::default());
        let mut rows = self.start(plan, state, attempt, &rejects)?;
        let mut sender = self.outlets.sender(standing);
        while let Some(batch) = rows.try_next().await? {
            match &mut sender {
                Some(sender) => sender.send(&batch).await?,
                None => {
                    output
                        .standing_rows(&standing.name, ndjson(&batch)?)
                        .await?
                }
            }
        }
        attempt.run.drop_rejects(&rejects);
        Ok(())
    }
}
