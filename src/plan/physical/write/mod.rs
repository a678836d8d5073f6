//! Planning a write, whatever its target. Every write takes the same steps: find the target and its
//! progress, choose the files, plan the query over them, and see whether anything is left to do.
//! What differs is behind [`TargetPlanner`], with a file for each kind of target.

mod completion;
mod delivery;
mod dropped_rows;
mod effect;
mod evolution;
mod exact_types;
mod files;
mod increment;
mod mirror;
mod narrow_columns;
mod spool;
mod table;
mod table_write;
mod unmatched;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::LogicalPlan;

use self::effect::Storage;
pub(crate) use self::evolution::Evolution;
pub(crate) use self::files::FileWrite;
use self::files::FilesPlanner;
pub(crate) use self::increment::Check;
use self::increment::{IncrementPlanner, note_empty_stage};
pub(crate) use self::mirror::TableEdits;
use self::spool::SpoolPlanner;
pub(crate) use self::spool::SpoolWrite;
use self::table::{Lookup, TablePlanner};
pub(crate) use self::table_write::TableWrite;
use super::query::{PhysicalQuery, QueryPlanner, Requirements};
use super::server::ServerWork;
use super::{PhysicalPlanner, server};
use crate::plan::increment::{Decision, Effect};
use crate::plan::statement::WritePlan;
use crate::plan::tracker::{ProgressPlan, Tracker};
use crate::postgres::Alteration;
use crate::source::{BadFile, InferenceScope};
use crate::sql::{Destination, IfExists, OnConflict, Verb};
use crate::{Cause, Error, Result};

/// A write that is ready to be run, described or explained.
pub(crate) struct PhysicalWrite {
    pub(crate) work: Work,
    /// `None` if the write has no bearing on any checkpoint.
    pub(crate) progress: Option<ProgressPlan>,
    /// Which of its checkpointed files it reads, and why.
    pub(crate) reason: Option<&'static str>,
    /// What must be seen to hold before the work is done.
    pub(crate) check: Option<Check>,
    /// What comes before the work, for the files that have moved, changed or gone.
    pub(crate) edits: Option<TableEdits>,
    /// The queries for the counts of the new files' rows that inner joins drop.
    pub(crate) unmatched: Vec<PhysicalQuery>,
    /// The files that it leaves out, for being unreadable.
    pub(crate) bad_files: Vec<BadFile>,
}

impl PhysicalWrite {
    fn without_query(work: Work, progress: Option<ProgressPlan>) -> Self {
        Self {
            work,
            progress,
            reason: None,
            check: None,
            edits: None,
            unmatched: Vec::new(),
            bad_files: Vec::new(),
        }
    }
}

/// What is left of a write once its target and its files are known.
pub(crate) enum Work {
    Table(Box<TableWrite>),
    Files(Box<FileWrite>),
    Spool(Box<SpoolWrite>),
    /// The database runs the whole statement, query and all.
    Server(Box<ServerWork>),
    /// There are no new files, or `IF NOT EXISTS` has found its table.
    Nothing,
    /// The table of this name does not exist, but pending DDL that cannot be tried out may make it.
    UnknownTable(String),
}

impl Work {
    pub(crate) fn query(&self) -> Option<&PhysicalQuery> {
        match self {
            Self::Table(write) => Some(&write.query),
            Self::Files(write) => Some(&write.query),
            Self::Spool(write) => Some(&write.query),
            Self::Server(_) | Self::Nothing | Self::UnknownTable(_) => None,
        }
    }
}

/// The part of planning a write that depends on its kind of target.
#[async_trait]
trait TargetPlanner: Send + Sync {
    /// What the target asks of the query's plan.
    fn requirements(&self) -> Requirements;

    /// The target's progress, if the write has any bearing on it.
    fn tracker(&self) -> Result<Option<Tracker>>;

    /// For each column of the query's `plan`, the column that it goes into, if that has a type.
    fn target_fields(&self, _plan: &LogicalPlan) -> Result<Vec<Option<Field>>> {
        Ok(Vec::new())
    }

    /// `plan` with only the columns that the write uses.
    fn prepare(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan)
    }

    /// Where the columns of `plan` go, if the target is a table.
    fn storage(&self, _plan: &LogicalPlan) -> Result<Storage> {
        Ok(Storage::default())
    }

    /// What the write does with its rows.
    fn effect(&self, _storage: &Storage) -> Effect {
        Effect::Appends
    }

    /// `decision` as the target can carry it out, or else a refusal.
    fn accept(&self, decision: Decision) -> Result<Decision> {
        Ok(decision)
    }

    /// Whether `work`, whose query is `query`, takes rows from the target itself.
    async fn is_read_by(&self, _query: &QueryPlanner<'_>, _work: &Work) -> Result<bool> {
        Ok(false)
    }

    /// Makes the operators for the query's `plan`, and joins them to the target.
    async fn finish(&self, query: &QueryPlanner<'_>, plan: LogicalPlan) -> Result<Work>;
}

pub(super) async fn plan(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
) -> Result<PhysicalWrite> {
    let without_query = |work| Ok(PhysicalWrite::without_query(work, None));
    if write.query.delivery.is_none()
        && let Some(delete) = server::whole_delete(planner, write).await?
    {
        return without_query(Work::Server(Box::new(delete)));
    }
    write.query.check()?;
    let mut planned = match &write.target {
        Destination::Table(table) => match TablePlanner::look_up(planner, write, table).await? {
            Lookup::Found(target) => plan_into_table(planner, write, target).await?,
            Lookup::NoWrite(work) => return without_query(work),
        },
        Destination::Files(path) => {
            plan_into(
                planner,
                write,
                &FilesPlanner::try_new(planner, write, path)?,
            )
            .await?
        }
        Destination::Spool(name) => {
            plan_into(
                planner,
                write,
                &SpoolPlanner::try_new(planner, write, name)?,
            )
            .await?
        }
    };
    planned.bad_files = planner.bad_files.all();
    Ok(planned)
}

/// What the table of `write` may need before that, besides `alteration`.
pub(super) async fn evolution(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    mut alteration: Alteration,
) -> Result<Option<Evolution>> {
    let Destination::Table(named) = &write.target else {
        return Ok(None);
    };
    if matches!(write.verb, Verb::Create(_) | Verb::Delete { .. }) {
        return Ok(None);
    }
    write.query.check()?;
    let Lookup::Found(target) = TablePlanner::look_up(planner, write, named).await? else {
        return Ok(None);
    };
    let Some(table) = target.table() else {
        return Ok(None);
    };
    let imagined = target.for_table(Arc::new(alteration.imagine(&table)));
    let missing = Arc::clone(&imagined.missing_columns);
    let planned = plan_into_table(planner, write, imagined).await;
    let missing = std::mem::take(&mut *missing.lock());
    if planned.is_err() && alteration.added.is_empty() && !missing.is_empty() {
        // The type of a new column must suit all of its values, and not only a sample.
        let thorough = PhysicalPlanner {
            inference: InferenceScope::Full,
            ..planner.clone()
        };
        if planner.inference == InferenceScope::Full {
            alteration.added = missing;
        }
        return Box::pin(evolution(&thorough, write, alteration)).await;
    }
    let Work::Table(write) = planned?.work else {
        return Ok(None);
    };
    // The server could not yet test a condition on a new column.
    let has_conditions = matches!(write.verb, Verb::Upsert(.., OnConflict::Update(_)));
    write.settle_probe(has_conditions && !alteration.added.is_empty());
    Ok(Some(Evolution {
        database: Arc::clone(&write.database),
        table,
        added: alteration.added,
        write,
    }))
}

async fn plan_into_table(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    target: TablePlanner<'_>,
) -> Result<PhysicalWrite> {
    match target.completed_write().await? {
        Some(write) => plan_into(planner, &write, &target.for_write(&write)).await,
        None => plan_into(planner, write, &target).await,
    }
}

/// Fails if `write` would take the rows of a bad file for rows that are no longer wanted.
fn check_bad_files(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    increments: &IncrementPlanner<'_>,
) -> Result<()> {
    let makes_table = matches!(write.verb, Verb::Create(IfExists::Fail | IfExists::Skip));
    // Such a query may pick the table's rows that a source lacks.
    let deletes_by_tables = matches!(write.verb, Verb::Delete { .. })
        && !write.verb.is_in_place()
        && write.query.attached_tables().next().is_some();
    let would = if write.verb.acts_on_absence() || deletes_by_tables {
        "take its rows for absent"
    } else if (write.replaces_target() && !makes_table) || increments.replaces_slice() {
        "replace rows with fewer than there are"
    } else if increments.follows_delete_by_keys() {
        // If the delete has left the files out too, none of their keys is lost.
        let left_out = planner.context.left_out_files.lock();
        let is_known = |own: &BadFile| left_out.contains(&own.file.shown());
        if planner.bad_files.all().iter().all(is_known) {
            return Ok(());
        }
        return planner.refuse_bad_files("not bring back the rows that the run has deleted");
    } else {
        return Ok(());
    };
    planner.refuse_bad_files(would)?;
    let reads_only_files = write.query.sources().count() == write.query.inputs.len();
    match planner.context.left_out_files.lock().iter().min() {
        Some(path) if !reads_only_files => Err(Error::invalid(format!(
            "the run has left out a file that cannot be read, so this statement may {would}"
        ))
        .at(path)
        .with_help("mend the file, or take it away")),
        _ => Ok(()),
    }
}

async fn plan_into(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    target: &dyn TargetPlanner,
) -> Result<PhysicalWrite> {
    let context = planner.context;
    let mut query = QueryPlanner::new(planner, &write.query, target.requirements());
    let mut tracker = target.tracker()?;
    if let Some(tracker) = &mut tracker {
        mirror::check_verb(write)?;
        tracker
            .choose_files(context, planner.catalog, write, &planner.bad_files)
            .await?;
        query.select_new_files(tracker);
        note_empty_stage(planner, write, tracker).await?;
    }
    let mut increments =
        IncrementPlanner::try_new(planner, write, target, tracker.as_ref()).await?;
    check_bad_files(planner, write, &increments)?;
    let restaged = increments.restaged(&query).await?;
    if let Some(restaged) = &restaged {
        query = QueryPlanner::new(planner, &restaged.write.query, target.requirements());
        query.select_new_files(&restaged.tracker);
        increments = increments.for_restaged(restaged);
    }
    let needs_new_files = increments.needs_new_files();
    if let Some(tracker) = &tracker
        && !tracker.replaces_target
        && !increments.replaces_slice()
    {
        tracker.check_filters(context).await?;
    }

    // This comes before any file is opened, even to learn its columns.
    let has_edits = tracker
        .as_ref()
        .is_some_and(|own| own.has_edits() || own.removes_rows());
    if needs_new_files && !query.has_due_files() && !has_edits {
        let progress = tracker.map(|tracker| tracker.plan(None));
        return Ok(PhysicalWrite::without_query(Work::Nothing, progress));
    }

    let increment = match increments.plan(&mut query).await {
        Err(error) if has_edits && error.is_caused_by(Cause::NoFilesYet) => {
            return mirror::without_files(tracker.ok_or(error)?);
        }
        increment => increment?,
    };
    let mut work = target.finish(&query, increment.plan.clone()).await?;
    let mut planned = PhysicalWrite::without_query(Work::Nothing, None);
    let mut has_work = true;
    if let Some(tracker) = tracker {
        let mut progress = tracker.plan(work.query().map(|query| &query.plan));
        let paths = mirror::stored_paths(write, target, &increment.as_written)?;
        planned.edits = mirror::plan(&mut progress, &paths)?;
        if progress.has_files() {
            let tracker = &mut progress.tracker;
            tracker
                .check_types(context, &increment.as_written, &write.verb)
                .await?;
        }
        if progress.tracker.replaces_target {
            progress.keeps_progress = target.is_read_by(&query, &work).await?;
        } else if progress.has_files() {
            planned.unmatched = unmatched::counting_queries(&query, &increment.plan).await?;
        }
        if let Work::Table(write) = &mut work {
            write.builds_on_earlier_runs = progress.builds_on_earlier_runs();
        }
        // The query's filters on folder columns may have left out every new file.
        has_work = !needs_new_files || progress.has_files() || increment.follows_delete;
        planned.progress = Some(progress);
    }
    if has_work {
        increment.secure(&mut work)?;
        if let Work::Table(write) = &work {
            write.settle_probe(planned.edits.is_some());
        }
        planned.work = work;
        planned.reason = increment.reason;
        planned.check = increment.check;
    }
    Ok(planned)
}
