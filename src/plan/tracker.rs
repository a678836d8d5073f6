//! Where checkpoints meet sources and targets: which files a write sees, and which it records.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::progress::{Route, SpoolTurn};
use super::run_context::RunContext;
use super::table_log::TableLog;
use crate::catalog::Resources;
use crate::checkpoint::{Checkpoint, CheckpointStore, Claim, FileChoice, Loaded, Unit};
use crate::postgres::{Database, TableCheckpoints};
use crate::run::scan::scans_of;
use crate::source::{EarlierFiles, File, FileScan, Location, Selection, Source};
use crate::spool::SpoolProgress;
use crate::sql::TableName;
use crate::write::Progress;
use crate::{Cause, Result};

/// One target's progress, as one run sees it.
pub(super) struct Tracker {
    /// The target, as messages name it.
    pub(super) name: String,
    pub(super) store: Arc<dyn CheckpointStore>,
    pub(super) choice: Arc<FileChoice>,
    /// The write replaces the target's rows: it reads every file, and the progress starts over.
    pub(super) replaces_target: bool,
    /// The OID of a table that is replaced, unless the write makes it.
    replaced_oid: Option<u32>,
    turn: Option<SpoolTurn>,
}

impl Tracker {
    fn new(context: &RunContext, name: String, store: Arc<dyn CheckpointStore>) -> Self {
        Self {
            choice: context.progress.choice(&name),
            name,
            store,
            replaces_target: false,
            replaced_oid: None,
            turn: None,
        }
    }

    pub(super) fn of_table(
        context: &RunContext,
        resources: &Resources,
        database: &Arc<Database>,
        table: &TableName,
    ) -> Self {
        let name = table.plain(&database.name);
        let run = Arc::clone(&context.postgres);
        let database = Arc::clone(database);
        let store: Arc<dyn CheckpointStore> = if resources.checkpoint_folder.is_some() {
            Arc::new(TableLog {
                run,
                database,
                name: table.clone(),
                logs: Arc::clone(&context.logs),
            })
        } else {
            Arc::new(TableCheckpoints {
                run,
                database,
                table: table.clone(),
            })
        };
        Self::new(context, name, store)
    }

    pub(super) fn of_folder(context: &RunContext, location: &Location) -> Self {
        let store = Arc::new(context.logs.of(location.url()));
        Self::new(context, location.url(), store)
    }

    pub(super) fn of_spool(context: &RunContext, progress: &Arc<SpoolProgress>) -> Self {
        let name = match progress.turn {
            0 => progress.spool.to_string(),
            turn => format!("{}, turn {turn}", progress.spool),
        };
        Self::new(context, name, Arc::clone(progress) as _)
    }

    /// For a write that goes on from what the table with `oid` has loaded.
    pub(super) fn continuing(self, context: &RunContext, oid: Option<u32>) -> Self {
        context.progress.note_oid(&self.name, oid);
        self
    }

    /// For a write that replaces the rows of the table with `oid`, or that makes the table. The
    /// run's progress is left as it is until the write claims its files.
    pub(super) fn replacing_target(self, oid: Option<u32>) -> Self {
        Self {
            replaces_target: true,
            replaced_oid: oid,
            ..self
        }
    }

    /// For a write that uses up `turn`.
    pub(super) fn in_turn(self, turn: SpoolTurn) -> Self {
        Self {
            turn: Some(turn),
            ..self
        }
    }

    /// The files of `source`, and which of them the target has yet to load.
    pub(super) async fn select(
        &self,
        context: &RunContext,
        source: &Source,
        checkpoint: &Checkpoint,
    ) -> Result<Selection> {
        context.publish_own_files(source).await?;
        if self.replaces_target {
            return Ok(Selection::of(context.files(source).await?));
        }
        let list = async {
            match context.files(source).await {
                // A bucket has no empty folders, so a watch cannot tell an empty inbox from a
                // missing one.
                Err(error)
                    if error.is_caused_by(Cause::NoFilesYet) && context.settling.is_some() =>
                {
                    Ok(Arc::default())
                }
                listed => listed,
            }
        };
        let read = self.choice.loaded(&*self.store, &checkpoint.name);
        let (all, loaded) = if self.store.is_transactional() {
            futures::try_join!(list, read)?
        } else {
            // A log is locked by its first reading, which must come before the listing: a run that
            // had to wait would otherwise take its predecessor's newer files for changed ones.
            let loaded = read.await?;
            (list.await?, loaded)
        };
        let mut due = Vec::new();
        for file in all.iter() {
            if self.is_due(context, checkpoint, &loaded, file)? {
                due.push(file.clone());
            }
        }
        self.count_skipped(context, source, all.len() - due.len());
        Ok(Selection {
            all,
            due: due.into(),
            earlier: Arc::default(),
            quota: self.choice.quota(&source.name, checkpoint),
        })
    }

    /// The files of `source` that the target has loaded, other than those that are due again.
    pub(super) async fn earlier(&self, source: &Source, selection: &Selection) -> Result<EarlierFiles> {
        let Some(checkpoint) = &source.checkpoint else {
            return Ok(EarlierFiles::default());
        };
        let mut loaded = Loaded::clone(&*self.choice.loaded(&*self.store, &checkpoint.name).await?);
        for file in selection.due.iter() {
            loaded.remove(&file.unit(checkpoint).key);
        }
        let mut present = Vec::new();
        for file in selection.all.iter() {
            let unit = file.unit(checkpoint);
            if loaded.get(&unit.key) == Some(&unit.version) {
                loaded.remove(&unit.key);
                present.push(file.clone());
            }
        }
        let gone = source.gone_files(loaded.keys().map(String::as_str));
        Ok(EarlierFiles { present, gone })
    }

    fn is_due(
        &self,
        context: &RunContext,
        checkpoint: &Checkpoint,
        loaded: &Loaded,
        file: &File,
    ) -> Result<bool> {
        let unit = file.unit(checkpoint);
        let is_new = self
            .choice
            .is_due(checkpoint, loaded, &unit, file.modified)
            .map_err(|error| error.at(file.shown()))?;
        Ok(match &context.settling {
            Some(settling) if is_new && !file.is_remote() => {
                settling.has_settled(file.shown(), &unit.version, file.modified)
            }
            _ => is_new,
        })
    }

    fn count_skipped(&self, context: &RunContext, source: &Source, files: usize) {
        let route = Route {
            source: source.name.clone(),
            target: self.name.clone(),
        };
        let total = context.progress.note_skipped(route, files);
        context.run.counts.lock().files_skipped = total;
    }

    /// What a write would record, if `query` is its query. With no query it reads no file.
    pub(super) fn plan(self, query: Option<&Arc<dyn ExecutionPlan>>) -> ProgressPlan {
        let mut scans = query.map(scans_of::<FileScan>).unwrap_or_default();
        // A scan that only reads files again has no bearing on the progress.
        let is_repeat = |scan: &FileScan| !scan.files.is_empty() && scan.new_files().next().is_none();
        scans.retain(|scan| scan.source.checkpoint.is_some() && !is_repeat(scan));
        ProgressPlan {
            tracker: self,
            scans,
        }
    }
}

/// What a write would do to its target's progress. Nothing is claimed until [`Self::claim`].
pub(crate) struct ProgressPlan {
    tracker: Tracker,
    /// The query's scans of checkpointed sources, with the files that its filters have left them.
    scans: Vec<Arc<FileScan>>,
}

impl ProgressPlan {
    /// Whether the write reads any checkpointed file at all.
    pub(super) fn has_files(&self) -> bool {
        self.scans.iter().any(|scan| !scan.files.is_empty())
    }

    /// Whether `max_files` has left files for a later run.
    pub(crate) fn has_backlog(&self) -> bool {
        self.tracker.choice.has_backlog()
    }

    /// Claims the write's files within its run, so that no later statement records them a second
    /// time. Returns what the write's commit operator is to record in the store.
    pub(crate) fn claim(&self, context: &RunContext) -> Result<Progress> {
        let tracker = &self.tracker;
        if tracker.replaces_target {
            context
                .progress
                .note_oid(&tracker.name, tracker.replaced_oid);
            tracker.choice.start_over();
        }
        if let Some(turn) = &tracker.turn {
            context.progress.take_turn(turn);
        }
        let mut claims = Vec::new();
        for scan in &self.scans {
            let Some(checkpoint) = &scan.source.checkpoint else {
                continue;
            };
            tracker.count_skipped(context, &scan.source, scan.listed - scan.new_files().count());
            let units: Vec<Unit> = scan.new_files().map(|file| file.unit(checkpoint)).collect();
            let claim: Claim =
                tracker
                    .choice
                    .claim(&checkpoint.name, &scan.source.location.url(), units)?;
            claims.push(claim);
        }
        Ok(Progress {
            store: Arc::clone(&tracker.store),
            claims,
            replaces_target: tracker.replaces_target,
        })
    }
}
