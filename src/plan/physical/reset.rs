//! `RESET CHECKPOINT`: which files of a source a target is to forget.

use std::sync::Arc;

use super::PhysicalPlanner;
use crate::checkpoint::{Claim, Loaded, Unit};
use crate::plan::tracker::Tracker;
use crate::source::{Location, Source};
use crate::spool::SpoolProgress;
use crate::sql::Destination;
use crate::{Error, Result};

/// The files that a reset forgets.
pub(crate) struct CheckpointReset {
    tracker: Tracker,
    forgotten: Claim,
    /// The files of other sources under the same checkpoint, which stay loaded.
    kept: Loaded,
}

impl CheckpointReset {
    /// The target, as messages name it.
    pub(crate) fn target(&self) -> &str {
        &self.tracker.name
    }

    pub(crate) fn file_count(&self) -> usize {
        self.forgotten.units.len()
    }

    /// Has the target's store forget the files when the run commits.
    pub(crate) async fn forget_in_store(&self) -> Result<()> {
        self.tracker.store.forget(Some(&self.forgotten)).await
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
    source: &Source,
    target: &Destination,
) -> Result<CheckpointReset> {
    let Some(checkpoint) = &source.checkpoint else {
        return Err(Error::invalid(format!(
            "the source `{}` has no checkpoint",
            source.name
        )));
    };
    let tracker = tracker_of(planner, target).await?;
    let mut kept = tracker.store.loaded(&checkpoint.name).await?;
    // All sources with `checkpoint true` share the checkpoint without a name.
    let is_named = !checkpoint.name.is_empty();
    let covers = source.location.covers();
    let units = kept
        .extract_if(|key, _| is_named || covers(key))
        .map(|(key, version)| Unit::new(key, version))
        .collect();
    let forgotten = Claim {
        name: checkpoint.name.clone(),
        units,
    };
    Ok(CheckpointReset {
        tracker,
        forgotten,
        kept,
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
