//! Planning `INSERT INTO` a spool. A checkpointed source is stored file by file, each with its own
//! execution of the query.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use pramen_core::text::ExtensionType;

use super::effect::{Storage, effect_of};
use super::{TargetPlanner, Work};
use crate::checkpoint::{CheckpointStore, Search};
use crate::plan::branches;
use crate::plan::increment::{Decision, Effect, Strategy};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::{PhysicalQuery, QueryPlanner, Requirements};
use crate::plan::progress::{Route, SpoolTurn};
use crate::plan::query::Query;
use crate::plan::run_context::RunContext;
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::run::scan::scans_of;
use crate::source::{FileScan, Source};
use crate::spool::SpoolProgress;
use crate::sql::Verb;
use crate::{Error, Result};

/// A write to a spool.
pub(crate) struct SpoolWrite {
    pub(crate) query: PhysicalQuery,
    /// Takes the place of `query` for the first file that the spool ever stores, if a `UNION` has
    /// rows of its own.
    pub(crate) first_query: Option<Arc<dyn ExecutionPlan>>,
    /// The query runs once, over all its files, and its rows are stored with the first of them.
    pub(crate) is_stored_at_once: bool,
    /// The spool, and where it records this statement's files.
    pub(crate) progress: Arc<SpoolProgress>,
}

impl SpoolWrite {
    /// Whether the types of some columns are guessed from a text file, and so may differ from run
    /// to run.
    pub(crate) fn has_guessed_types(&self) -> bool {
        let is_guessed =
            |scan: &Arc<FileScan>| scan.source.is_text() && !scan.source.declares_columns();
        scans_of::<FileScan>(&self.query.plan)
            .iter()
            .any(is_guessed)
    }
}

pub(super) struct SpoolPlanner<'a> {
    context: &'a RunContext,
    query: &'a Query,
    progress: Arc<SpoolProgress>,
    turn: SpoolTurn,
    /// What the job's `DRAIN` of the spool does with its rows, if it has one.
    drain: Option<&'a Verb>,
    /// The job makes ids, perhaps of these rows.
    is_followed_by_ids: bool,
}

impl<'a> SpoolPlanner<'a> {
    pub(super) fn try_new(
        planner: &PhysicalPlanner<'a>,
        write: &'a WritePlan,
        name: &str,
    ) -> Result<Self> {
        let spool = planner.catalog.definitions.spool(name)?;
        let sources = write
            .query
            .sources()
            .filter_map(|(_, source)| source.progress_name());
        let routes = sources.map(|source| Route {
            source,
            target: name.to_owned(),
        });
        let turn = planner.context.progress.next_turn(routes.collect());
        Ok(Self {
            context: planner.context,
            query: &write.query,
            progress: Arc::new(SpoolProgress {
                spool,
                turn: turn.number,
            }),
            turn,
            drain: planner.outlook.drain_of(name),
            is_followed_by_ids: planner.outlook.mentions(|word| word == "id_from"),
        })
    }

    /// Whether the spool has ever stored a file of the query's checkpointed sources.
    async fn has_stored_files(&self) -> Result<bool> {
        let sources: Vec<&Arc<Source>> = self.query.checkpointed_sources().collect();
        for source in sources {
            let Some(checkpoint) = &source.checkpoint else {
                continue;
            };
            let units = self.progress.find(&checkpoint.name, &Search::All).await?;
            if !source.gone_files(&units).is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[async_trait]
impl TargetPlanner for SpoolPlanner<'_> {
    fn requirements(&self) -> Requirements {
        Requirements {
            keeps_order: true,
            is_followed_by_ids: self.is_followed_by_ids,
            ..Requirements::default()
        }
    }

    fn tracker(&self) -> Result<Option<Tracker>> {
        if !self.query.has_checkpoints() {
            return Ok(None);
        }
        let tracker = Tracker::of_spool(self.context, &self.progress);
        Ok(Some(tracker.in_turn(self.turn.clone())))
    }

    /// Where a fraction will go is not known yet, so it keeps its digits as they were written.
    fn target_fields(&self, plan: &LogicalPlan) -> Result<Vec<Option<Field>>> {
        let target = |field: &Arc<Field>| {
            (*field.data_type() == DataType::Float64).then(|| ExtensionType::Numeric.field(""))
        };
        Ok(plan.schema().fields().iter().map(target).collect())
    }

    /// The rows end up where the drain puts them, so its verb says what they must be.
    fn effect(&self, storage: &Storage) -> Effect {
        match self.drain.map(|verb| effect_of(verb, storage, false)) {
            Some(effect @ (Effect::Replaces(_) | Effect::Combines)) => effect,
            _ => Effect::Appends,
        }
    }

    fn accept(&self, mut decision: Decision) -> Result<Decision> {
        if decision.shape.has_own_rows && !self.query.is_driven_by_checkpoints() {
            return Err(Error::invalid(
                "a spool stores a checkpointed source file by file, so the other side of this \
                 UNION would be stored with each",
            )
            .with_help("store it with an INSERT of its own"));
        }
        if decision.is_within_files {
            decision.strategy = Strategy::NewRows;
        }
        let adds_parts = self.drain.is_some_and(|verb| {
            matches!(
                effect_of(verb, &Storage::default(), false),
                Effect::Appends | Effect::Combines
            )
        });
        match decision.strategy {
            Strategy::NewRows | Strategy::WholeGroups => Ok(decision),
            Strategy::EachRunsPart if adds_parts => Ok(decision),
            _ => Err(Error::invalid(
                "a spool stores a checkpointed source file by file, so each file would have its \
                 own totals, windows and DISTINCT rows",
            )
            .with_help(
                "group by the source's file_column too; or drain the spool in this job, with an \
                 upsert",
            )),
        }
    }

    async fn finish(&self, query: &QueryPlanner<'_>, plan: LogicalPlan) -> Result<Work> {
        let spool = &self.progress.spool;
        spool
            .history
            .lock()
            .extend(query.filled.take(), &spool.name);
        let per_file =
            branches::without_own_rows(&plan, &|table| self.query.is_checkpointed(table))?;
        let mut first_query = None;
        if per_file.is_some() && !self.has_stored_files().await? {
            first_query = Some(query.physical(plan.clone()).await?.plan);
        }
        let write = SpoolWrite {
            query: query.physical(per_file.unwrap_or(plan)).await?,
            first_query,
            is_stored_at_once: false,
            progress: Arc::clone(&self.progress),
        };
        Ok(Work::Spool(Box::new(write)))
    }
}
