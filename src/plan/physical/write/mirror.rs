//! Keeping a table's rows in step with their files, through its copy of the source's `file_column`.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::{PhysicalWrite, Storage, TargetPlanner, Work};
use crate::checkpoint::{Checkpoint, OnChange, Unit};
use crate::plan::increment::{checkpointed_table, files_in, shape_of};
use crate::plan::resume::TargetTable;
use crate::plan::statement::WritePlan;
use crate::plan::tracker::{ProgressPlan, Tracked, Tracker};
use crate::postgres::{Database, Table};
use crate::source::{Source, is_archive_path};
use crate::sql::quote::Ident;
use crate::sql::{Destination, Edit};
use crate::{Error, Result};

/// What a write must do to its table before it adds its own rows: delete the rows of the files that
/// have changed or gone, and give those of moved files their new paths.
#[derive(Debug)]
pub(crate) struct TableEdits {
    pub(crate) database: Arc<Database>,
    pub(crate) table: Arc<Table>,
    pub(crate) edits: Vec<Edit>,
}

/// A column of a table that has the path of each row's file.
pub(super) struct PathColumn {
    /// The name of the source.
    pub(super) source: String,
    /// Its index in the query.
    pub(super) index: usize,
    /// `None` if the write makes the table.
    name: Option<Ident>,
}

/// The columns of the query's `plan` that are a checkpointed source's `file_column`, as it is.
pub(super) fn path_columns(plan: &LogicalPlan, storage: &Storage) -> Result<Vec<PathColumn>> {
    let mut tables = files_in(plan)?;
    tables.retain(|(_, table)| table.source.file_column().is_some());
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let shape = shape_of(plan, &|scan| checkpointed_table(scan).is_some());
    let mut found = Vec::new();
    for (index, value) in shape.columns.iter().enumerate() {
        let relation = value
            .lineage
            .try_as_col()
            .and_then(|own| own.relation.as_ref());
        for (name, table) in &tables {
            if relation == Some(name) && table.is_file_column(&value.lineage) {
                found.push(PathColumn {
                    source: table.source.name.clone(),
                    index,
                    name: storage.name_of(index),
                });
            }
        }
    }
    Ok(found)
}

/// The columns in which `write` puts paths into a table, if `plan` is its query.
pub(super) fn stored_paths(
    write: &WritePlan,
    target: &dyn TargetPlanner,
    plan: &LogicalPlan,
) -> Result<Vec<PathColumn>> {
    match inserts_into_table(write) {
        true => path_columns(plan, &target.storage(plan)?),
        false => Ok(Vec::new()),
    }
}

fn inserts_into_table(write: &WritePlan) -> bool {
    matches!(write.target, Destination::Table(_))
        && (write.verb.inserts() || write.replaces_target())
}

/// Fails if `write` has a source that mirrors its files, and is no insert into a table.
pub(super) fn check_verb(write: &WritePlan) -> Result<()> {
    let mirrors = |source: &&Arc<Source>| source.checkpoint.iter().any(Checkpoint::mirrors);
    match write.query.checkpointed_sources().find(mirrors) {
        Some(source) if !inserts_into_table(write) => {
            Err(cannot_mirror(source, "this is no INSERT into a table"))
        }
        _ => Ok(()),
    }
}

/// The write for sources whose files are all gone, and which therefore have no columns. Its table's
/// column for the paths is then found by its name.
pub(super) fn without_files(tracker: Tracker) -> Result<PhysicalWrite> {
    let mut columns = Vec::new();
    let table = tracker.table.as_ref().and_then(|own| own.table.as_ref());
    for Tracked { source, .. } in &tracker.sources {
        let name = source.file_column().map(Ident::new);
        if table
            .zip(name.as_ref())
            .is_some_and(|(table, name)| table.column(name).is_ok())
        {
            columns.push(PathColumn {
                source: source.name.clone(),
                index: 0,
                name,
            });
        }
    }
    let mut progress = tracker.plan(None);
    Ok(PhysicalWrite {
        edits: plan(&mut progress, &columns)?,
        ..PhysicalWrite::without_query(Work::Nothing, Some(progress))
    })
}

/// The edits for a write with this `progress`, which has its paths in `columns`.
pub(super) fn plan(
    progress: &mut ProgressPlan,
    columns: &[PathColumn],
) -> Result<Option<TableEdits>> {
    progress.stored_paths = columns.iter().map(|own| own.source.clone()).collect();
    let tracker = &progress.tracker;
    let Some(TargetTable {
        database,
        table: Some(table),
        ..
    }) = &tracker.table
    else {
        return Ok(None);
    };
    let mut edits = Vec::new();
    for tracked in tracker.sources.iter().filter(|_| !tracker.replaces_target) {
        let own = columns
            .iter()
            .filter(|own| own.source == tracked.source.name);
        let names: Vec<&Ident> = own.flat_map(|own| &own.name).collect();
        edits.extend(edits_of(progress, tracked, &names)?);
    }
    Ok((!edits.is_empty()).then(|| TableEdits {
        database: Arc::clone(database),
        table: Arc::clone(table),
        edits,
    }))
}

/// The edits for one source, whose paths are in the table's columns `names`.
fn edits_of(progress: &ProgressPlan, tracked: &Tracked, names: &[&Ident]) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    let Some(first) = names.first() else {
        return match tracked.checkpoint.mirrors() {
            true => Err(cannot_mirror(
                &tracked.source,
                "the table does not get its file_column",
            )),
            false => Ok(edits),
        };
    };
    let mut units: Vec<&Unit> = tracked.removed_units().iter().collect();
    if tracked.checkpoint.on_change == Some(OnChange::Replace) {
        units.extend(progress.reloaded(tracked));
    }
    if !units.is_empty() {
        let paths = paths_of(tracked, &units)?;
        let has_archives = paths.iter().any(|path| is_archive_path(path));
        edits.push(Edit::delete_among(first, &paths, has_archives));
    }
    let new_paths = tracked.new_paths();
    if !new_paths.is_empty() {
        let has_archives = new_paths.iter().any(|(old, _)| is_archive_path(old));
        edits.extend(
            names
                .iter()
                .map(|name| Edit::translate(name, &new_paths, has_archives)),
        );
    }
    Ok(edits)
}

/// The path that the rows of each of `units` have.
fn paths_of(tracked: &Tracked, units: &[&Unit]) -> Result<Vec<String>> {
    let recorded_file = tracked.source.recorded_file();
    let mut paths = Vec::new();
    for unit in units {
        let shown = recorded_file(&unit.key).map_or_else(|| unit.key.clone(), |file| file.shown);
        paths.push(
            match unit.content.as_ref().map(|content| content.path.clone()) {
                Some(Some(path)) => path,
                // A record of format 1 does not say, and its file has not moved since.
                None => shown,
                Some(None) => {
                    let message =
                        "this file was loaded without its file_column, so its rows cannot be found";
                    let error = Error::invalid(message).at(shown);
                    return Err(error.with_help("load the table anew once, with INSERT OVERWRITE"));
                }
            },
        );
    }
    Ok(paths)
}

/// The refusal of a write that cannot mirror `source`, for this `reason`.
pub(super) fn cannot_mirror(source: &Source, reason: &str) -> Error {
    Error::invalid(format!(
        "`{}` has on_change 'replace' or on_delete 'remove', which delete the rows of a file; but \
         {reason}",
        source.name
    ))
    .with_help(
        "give the source a file_column, and INSERT it into a column of the table; or use INSERT \
         OVERWRITE; or read the files through a source without those options",
    )
}
