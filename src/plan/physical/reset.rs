//! `RESET CHECKPOINT`: which files of a source a target is to forget.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::MemTable;

use super::{PhysicalPlanner, PhysicalQuery};
use crate::checkpoint::{Claim, Loaded, Search, Unit};
use crate::plan::query::{Input, Query};
use crate::plan::statement::ResetPlan;
use crate::plan::tracker::Tracker;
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
    /// The other units under the same checkpoint, which stay loaded.
    kept: Loaded,
    /// The record of the source's row filter, which only a reset of all its files forgets.
    filter: Option<Claim>,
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
            } else {
                self.kept.insert(unit.key, unit.version);
            }
        }
        Ok(())
    }

    /// Has the target's store forget the files when the run commits. Returns whether that changes
    /// anything.
    pub(crate) async fn forget_in_store(&self) -> Result<bool> {
        let mut has_changed = false;
        for claim in self.filter.iter().chain([&self.forgotten]) {
            if !claim.units.is_empty() {
                self.tracker.store.forget(Some(claim)).await?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Has the run's later statements see the files as new.
    pub(crate) fn forget_in_run(self) {
        self.tracker
            .choice
            .forget(&self.forgotten.name, &self.forgotten.units, self.kept);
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
    let tracker = tracker_of(planner, &reset.target).await?;
    let recorded_file = source.recorded_file();
    let mut units = Vec::new();
    let mut files = Vec::new();
    let mut kept = Loaded::new();
    for unit in tracker.store.find(&checkpoint.name, Search::All).await? {
        if let Some(file) = recorded_file(&unit.key) {
            units.push(unit);
            files.push(file);
        } else {
            kept.insert(unit.key, unit.version);
        }
    }
    let mut condition = None;
    let mut filter = None;
    match &reset.chosen {
        // With no files there are no folder columns, and nothing to choose from.
        Some(_) if files.is_empty() => {}
        Some(query) => condition = Some(over_paths(planner, query, source, &files).await?),
        None => filter = Some(filter_notes(&tracker, source, &checkpoint.name).await?),
    }
    Ok(CheckpointReset {
        condition,
        tracker,
        forgotten: Claim {
            name: checkpoint.name.clone(),
            units,
        },
        files,
        kept,
        filter,
    })
}

/// The units in which the target remembers the row filter of `source`.
async fn filter_notes(tracker: &Tracker, source: &Source, checkpoint: &str) -> Result<Claim> {
    let name = format!("filter of {checkpoint}");
    let mut units: Vec<Unit> = tracker.store.find(&name, Search::All).await?;
    let covers = source.location.covers();
    units.retain(|unit| source.is_checkpoint_named() || covers(&unit.key));
    Ok(Claim { name, units })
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
        Destination::Files(folder) => Tracker::of_folder(context, &Location::parse(folder)?),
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
            Tracker::of_table(context, &catalog.resources, &database, &table.name)
                .continuing(context, Some(table.oid))
        }
    })
}
