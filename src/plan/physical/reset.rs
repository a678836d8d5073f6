//! `RESET CHECKPOINT`: which files of a source a target is to forget.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::MemTable;

use super::{PhysicalPlanner, PhysicalQuery};
use crate::checkpoint::{Claim, Search};
use crate::plan::memo::Memo;
use crate::plan::query::{Input, Query};
use crate::plan::resume::Purpose;
use crate::plan::resumed::Resumed;
use crate::plan::run_context::RunContext;
use crate::plan::statement::ResetPlan;
use crate::plan::tracker::{Tracker, remembered_bad_files};
use crate::source::{Location, RecordedFile, Source};
use crate::spool::SpoolProgress;
use crate::sql::Destination;
use crate::{Cause, Error, Result};

/// The files that a reset forgets.
pub(crate) struct CheckpointReset {
    /// The query whose rows [`Self::keep_only`] needs, if the reset has a condition.
    pub(crate) condition: Option<PhysicalQuery>,
    tracker: Tracker,
    forgotten: Claim,
    /// The file of each unit in `forgotten`.
    files: Vec<RecordedFile>,
    /// The memos on the source. Whoever resets says which files are due, so they go too.
    memos: Claim,
    /// The records of the files that were set aside, which go as well.
    bad_files: Claim,
    resumed: Arc<Resumed>,
}

impl CheckpointReset {
    /// The target, as messages name it.
    pub(crate) fn target(&self) -> &str {
        &self.tracker.name
    }

    pub(crate) fn file_count(&self) -> usize {
        self.forgotten.units.len()
    }

    /// Forgets only the files whose paths are in the first column of `rows`.
    pub(crate) fn keep_only(&mut self, rows: &[RecordBatch]) -> Result<()> {
        let mut chosen = HashSet::new();
        for batch in rows {
            let paths = cast(batch.column(0), &DataType::Utf8)?;
            chosen.extend(paths.as_string::<i32>().iter().flatten().map(str::to_owned));
        }
        let units = std::mem::take(&mut self.forgotten.units);
        for (unit, file) in units.into_iter().zip(std::mem::take(&mut self.files)) {
            if chosen.contains(&file.shown) {
                self.forgotten.units.push(unit);
                self.files.push(file);
            }
        }
        Ok(())
    }

    /// Has the target's store forget the files when the run commits. Returns whether that changes
    /// anything.
    pub(crate) async fn forget_in_store(&self) -> Result<bool> {
        let mut has_changed = false;
        for claim in [&self.memos, &self.bad_files, &self.forgotten] {
            if !claim.units.is_empty() {
                self.tracker.store.forget(Some(claim)).await?;
                has_changed = true;
            }
        }
        self.resumed.record(&*self.tracker.store).await?;
        Ok(has_changed)
    }

    /// Has the run's later statements see the files as new.
    pub(crate) fn forget_in_run(self, context: &RunContext) {
        self.tracker.choice.forget(&self.forgotten);
        self.tracker.choice.forget(&self.memos);
        self.tracker.choice.forget(&self.bad_files);
        context.progress.forget_memos(&self.tracker.name);
    }
}

pub(super) async fn plan(
    planner: &PhysicalPlanner<'_>,
    reset: &ResetPlan,
) -> Result<CheckpointReset> {
    let source = &reset.source;
    let Some(checkpoint) = &source.checkpoint else {
        return Err(Error::invalid(format!(
            "the source `{}` has no checkpoint",
            source.name
        )));
    };
    let mut tracker = tracker_of(planner, &reset.target).await?;
    let resumed = tracker
        .resume(planner.context, planner.catalog, source, Purpose::Reset)
        .await?;
    let recorded_file = source.recorded_file();
    let mut units = Vec::new();
    let mut files = Vec::new();
    for unit in tracker.store.find(&checkpoint.name, &Search::All).await? {
        if let Some(file) = recorded_file(&unit.key) {
            units.push(unit);
            files.push(file);
        }
    }
    let mut condition = None;
    // With no files there are no folder columns, and nothing to choose from.
    if let Some(query) = reset.chosen.as_ref().filter(|_| !files.is_empty()) {
        condition = Some(over_paths(planner, query, source, &files).await?);
    }
    let keys = Memo::keys(&source.progress_name().unwrap_or_default());
    let memos = tracker
        .store
        .find(Memo::CHECKPOINT, &Search::Keys(keys))
        .await?;
    Ok(CheckpointReset {
        bad_files: remembered_bad_files(&*tracker.store, source).await?,
        condition,
        tracker,
        forgotten: Claim::new(&checkpoint.name, units),
        files,
        memos: Claim::new(Memo::CHECKPOINT, memos),
        resumed,
    })
}

/// Plans `query` with `source` standing for the paths of `files`.
async fn over_paths(
    planner: &PhysicalPlanner<'_>,
    query: &Query,
    source: &Arc<Source>,
    files: &[RecordedFile],
) -> Result<PhysicalQuery> {
    let paths = source.path_table(files, &query.references.words)?;
    let schema = paths.schema();
    let table = Arc::new(MemTable::try_new(paths.schema(), vec![vec![paths]])?);
    let mut query = query.clone();
    for input in query.inputs.values_mut() {
        if matches!(input, Input::Source(own) if Arc::ptr_eq(own, source)) {
            *input = Input::Ready(Arc::clone(&table) as _);
        }
    }
    planner.query(&query).await.map_err(|error| {
        if !error.is_caused_by(Cause::UnknownColumn) {
            return error;
        }
        let names = schema.fields().iter().map(|field| field.name());
        error.with_help(format!(
            "a reset forgets whole files, so its condition can use only {}",
            crate::value::name::listed(names)
        ))
    })
}

async fn tracker_of(planner: &PhysicalPlanner<'_>, target: &Destination) -> Result<Tracker> {
    let PhysicalPlanner {
        catalog, context, ..
    } = planner;
    Ok(match target {
        Destination::Files(folder) => {
            Tracker::of_folder(context, catalog, &Location::parse(folder)?)
        }
        Destination::Spool(name) => {
            let progress = SpoolProgress {
                spool: catalog.definitions.spool(name)?,
                turn: 0,
            };
            Tracker::of_spool(context, &Arc::new(progress))
        }
        Destination::Table(named) => {
            let database = catalog.resources.database(&named.database)?;
            let table = context.existing_table(&database, &named.name).await?;
            let name = table.name.clone();
            Tracker::of_table(context, catalog, &database, &name, Some(table)).continuing(context)
        }
    })
}
