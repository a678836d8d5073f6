//! Where checkpoints meet sources and targets: which files a write sees, and which it records.
//!
//! - [`survey`] sets the listed files against their records, and finds those that moved.
//! - [`memos`] holds a write to the filters and the types with which files were loaded.
//! - [`bad_files`] and [`new_columns`] remember what a user has been told of already.
//! - [`progress_plan`] records it all, when the write is carried out.

mod bad_files;
mod memos;
mod new_columns;
mod progress_plan;
mod survey;

use std::collections::HashSet;
use std::sync::Arc;

use self::bad_files::Circumstances;
pub(super) use self::bad_files::remembered_bad_files;
pub(crate) use self::progress_plan::ProgressPlan;
use self::survey::{Survey, Surveyor};
use super::column_types::Readings;
use super::filters::RowFilter;
use super::progress::{Route, SpoolTurn};
use super::resume::{Purpose, Resume, TargetTable};
use super::resumed::Resumed;
use super::run_context::RunContext;
use super::statement::WritePlan;
use super::table_log::TableLog;
use crate::catalog::Catalog;
use crate::checkpoint::{
    Checkpoint, CheckpointStore, FileChoice, Namesakes, Preview, SourceNote, StatePointer, Unit,
};
use crate::postgres::{Database, Table, TableCheckpoints};
use crate::source::{BadFiles, ColumnKinds, EarlierFiles, File, Location, Selection, Source};
use crate::spool::SpoolProgress;
use crate::sql::TableName;
use crate::{Cause, Result};

/// One target's progress, as one run sees it.
pub(in crate::plan) struct Tracker {
    /// The target, as messages name it.
    pub(super) name: String,
    /// The target, as `RESET CHECKPOINT` names it.
    sql_name: String,
    pub(super) store: Arc<dyn CheckpointStore>,
    pub(super) choice: Arc<FileChoice>,
    /// The write replaces the target's rows: it reads every file, and the progress starts over.
    pub(super) replaces_target: bool,
    pub(super) table: Option<TargetTable>,
    turn: Option<SpoolTurn>,
    /// The progress is in the state folder.
    is_in_state_folder: bool,
    /// The sources that the write loads.
    pub(super) sources: Vec<Tracked>,
}

/// One checkpointed source of a write.
pub(in crate::plan) struct Tracked {
    pub(super) source: Arc<Source>,
    pub(super) checkpoint: Checkpoint,
    survey: Survey,
    /// The conditions by which the write may leave out rows of a file that it loads.
    filter: RowFilter,
    /// A hash that tells the statement from others which load the same files.
    signature: i64,
    /// `None` if the write replaces its target.
    resumed: Option<Arc<Resumed>>,
    /// The kinds that the loaded files have called for.
    kinds: Arc<ColumnKinds>,
    /// How the write reads the undeclared columns, once it is planned.
    readings: Readings,
    /// Under which its bad files are remembered.
    circumstances: Circumstances,
}

impl Tracked {
    fn is_of(&self, source: &Source) -> bool {
        self.source.name == source.name
            && self.source.location.to_string() == source.location.to_string()
    }

    /// The records of the files that are gone, and whose rows are to be removed.
    pub(super) fn removed_units(&self) -> &[Unit] {
        &self.survey.removed
    }

    /// For each loaded file that has another path now, the path in its rows and the new one.
    pub(super) fn new_paths(&self) -> Vec<(String, String)> {
        let outdated = self.survey.outdated_paths.iter();
        let paths =
            outdated.filter_map(|(unit, new)| Some((unit.content.clone()?.path?, new.clone())));
        paths.collect()
    }
}

impl Tracker {
    fn new(context: &RunContext, name: String, store: Arc<dyn CheckpointStore>) -> Self {
        Self {
            choice: context.progress.choice(&name),
            sql_name: name.clone(),
            name,
            store,
            replaces_target: false,
            table: None,
            turn: None,
            is_in_state_folder: false,
            sources: Vec::new(),
        }
    }

    /// For the table `name` of `database`. Its definition is `table`, unless it is yet to be made.
    pub(super) fn of_table(
        context: &RunContext,
        catalog: &Catalog,
        database: &Arc<Database>,
        name: &TableName,
        table: Option<Arc<Table>>,
    ) -> Self {
        let run = Arc::clone(&context.postgres);
        let database = Arc::clone(database);
        let (store, namesakes): (Arc<dyn CheckpointStore>, Arc<dyn Namesakes>) =
            if catalog.resources.checkpoint_folder.is_some() {
                let log = Arc::new(TableLog {
                    run,
                    database: Arc::clone(&database),
                    name: name.clone(),
                    logs: Arc::clone(&context.logs),
                });
                (Arc::clone(&log) as _, log)
            } else {
                let rows = Arc::new(TableCheckpoints {
                    run,
                    database: Arc::clone(&database),
                    table: name.clone(),
                });
                (Arc::clone(&rows) as _, rows)
            };
        let mut tracker = Self::new(context, name.plain(&database.name), store);
        tracker.table = Some(TargetTable {
            database,
            table,
            namesakes,
        });
        tracker
    }

    pub(super) fn of_folder(context: &RunContext, catalog: &Catalog, location: &Location) -> Self {
        let store = Arc::new(context.logs.of(location.url()));
        Self {
            sql_name: format!("'{location}'"),
            is_in_state_folder: catalog.resources.checkpoint_folder.is_none(),
            ..Self::new(context, location.url(), store)
        }
    }

    pub(super) fn of_spool(context: &RunContext, progress: &Arc<SpoolProgress>) -> Self {
        let name = match progress.turn {
            0 => progress.spool.to_string(),
            turn => format!("{}, turn {turn}", progress.spool),
        };
        Self {
            sql_name: progress.spool.name.clone(),
            is_in_state_folder: true,
            ..Self::new(context, name, Arc::clone(progress) as _)
        }
    }

    /// For a write that goes on from what its table has loaded.
    pub(super) fn continuing(self, context: &RunContext) -> Self {
        let table = self.table.as_ref().and_then(|own| own.table.as_ref());
        context
            .progress
            .note_oid(&self.name, table.map(|table| table.oid));
        self
    }

    /// For a write that replaces the rows of its table, or that makes the table. The run's progress
    /// is left as it is until the write claims its files.
    pub(super) fn replacing_target(self) -> Self {
        Self {
            replaces_target: true,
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

    fn route(&self, source: &Source) -> Route {
        Route {
            source: source.progress_name().unwrap_or_default(),
            target: self.name.clone(),
        }
    }

    /// Notes that a statement has made the table.
    pub(super) async fn note_made(&self) -> Result<()> {
        match &self.table {
            Some(table) => {
                table
                    .note_filled(&*self.store, Vec::new(), Some(SourceNote::MADE))
                    .await
            }
            None => Ok(()),
        }
    }

    /// Finds the progress for `source`, which may be under another name. This is done once in a run.
    pub(super) async fn resume(
        &mut self,
        context: &RunContext,
        catalog: &Catalog,
        source: &Source,
        purpose: Purpose,
    ) -> Result<Arc<Resumed>> {
        let route = self.route(source);
        let resumed = match context.progress.resumed(&route) {
            Some(resumed) => resumed,
            None => {
                let state_dir = catalog.resources.config.state_dir();
                let pointer = || StatePointer::new(state_dir, &source.location.url(), &self.name);
                let resume = Resume {
                    context,
                    target: &self.name,
                    store: &*self.store,
                    table: self.table.as_ref(),
                    source,
                    purpose,
                    has_unnamed_twin: catalog.definitions.has_unnamed_checkpoint_of(source),
                    pointer: self.is_in_state_folder.then(pointer).flatten(),
                };
                let resumed = Arc::new(resume.run().await?);
                context.progress.note_resumed(route, Arc::clone(&resumed));
                resumed
            }
        };
        if !resumed.previewed.is_empty() {
            self.store = Arc::new(Preview {
                store: Arc::clone(&self.store),
                added: Arc::clone(&resumed.previewed),
            });
        }
        Ok(resumed)
    }

    /// Finds out which files of its checkpointed sources `write` has to load.
    pub(super) async fn choose_files(
        &mut self,
        context: &RunContext,
        catalog: &Catalog,
        write: &WritePlan,
        bad_files: &BadFiles,
    ) -> Result<()> {
        let sources: Vec<&Arc<Source>> = write.query.checkpointed_sources().collect();
        for source in sources {
            if let Some(checkpoint) = &source.checkpoint
                && self.tracked(source).is_none()
            {
                let mut tracked = self
                    .track(context, catalog, write, source, checkpoint)
                    .await?;
                if source.skips_bad_files {
                    let max_rejects = catalog.settings().max_rejects;
                    tracked.circumstances =
                        self.circumstances(source, tracked.signature, max_rejects);
                    self.leave_out_bad_files(&mut tracked, bad_files).await?;
                }
                self.sources.push(tracked);
            }
        }
        Ok(())
    }

    /// The files of `source`, and which of them are due; `None` if it has no checkpoint.
    pub(super) fn selection(&self, source: &Source) -> Option<Selection> {
        let Tracked {
            checkpoint,
            survey,
            kinds,
            ..
        } = self.tracked(source)?;
        let quota = self.choice.quota(&source.name, checkpoint);
        Some(Selection {
            all: Arc::clone(&survey.all),
            due: survey.due.clone().into(),
            earlier: Arc::default(),
            kinds: Arc::clone(kinds),
            quota: quota.filter(|_| !self.replaces_target),
            bad_files: Arc::default(),
        })
    }

    fn tracked(&self, source: &Source) -> Option<&Tracked> {
        self.sources.iter().find(|own| own.is_of(source))
    }

    async fn track(
        &mut self,
        context: &RunContext,
        catalog: &Catalog,
        write: &WritePlan,
        source: &Arc<Source>,
        checkpoint: &Checkpoint,
    ) -> Result<Tracked> {
        context.publish_own_files(source).await?;
        // A log is locked by its first reading, which must come before the listing: a run that had
        // to wait would otherwise take its predecessor's newer files for changed ones.
        if !self.replaces_target && !self.store.is_transactional() {
            self.store.notes(Vec::new()).await?;
        }
        let may_remove_all = checkpoint.removes_deleted && catalog.settings().allow_empty_overwrite;
        let listed = self.list(context, source, may_remove_all).await?;
        let filter = RowFilter::of(&write.query, || source.path_column_names(&listed));
        let signature = filter.signature_with(&write.text);
        let mut resumed = None;
        let survey = if self.replaces_target {
            Survey::of_all(listed)
        } else {
            let purpose = Purpose::Load {
                statement: signature,
            };
            resumed = Some(self.resume(context, catalog, source, purpose).await?);
            self.survey(context, source, checkpoint, listed, may_remove_all)
                .await?
        };
        let kinds = self.kinds(context, source, checkpoint, &survey).await?;
        Ok(Tracked {
            kinds: Arc::new(kinds),
            readings: Readings::default(),
            circumstances: Circumstances::default(),
            source: Arc::clone(source),
            checkpoint: checkpoint.clone(),
            survey,
            filter,
            signature,
            resumed,
        })
    }

    /// The files of `source`. With `may_be_missing`, a location that is not there has none.
    async fn list(
        &self,
        context: &RunContext,
        source: &Source,
        may_be_missing: bool,
    ) -> Result<Arc<[File]>> {
        // A bucket has no empty folders, so a watch cannot tell an empty inbox from a missing one.
        let may_be_empty = context.settling.is_some() || may_be_missing;
        match context.files(source).await {
            Err(error) if self.replaces_target => Err(error),
            Err(error) if error.is_caused_by(Cause::NoFilesYet) && may_be_empty => {
                Ok(Arc::default())
            }
            Err(_) if may_be_missing && source.location.is_missing_folder() => Ok(Arc::default()),
            listed => listed,
        }
    }

    fn surveyor<'a>(
        &'a self,
        context: &'a RunContext,
        source: &'a Source,
        checkpoint: &'a Checkpoint,
    ) -> Surveyor<'a> {
        Surveyor {
            context,
            store: &*self.store,
            choice: &self.choice,
            source,
            checkpoint,
        }
    }

    async fn survey(
        &self,
        context: &RunContext,
        source: &Source,
        checkpoint: &Checkpoint,
        listed: Arc<[File]>,
        may_remove_all: bool,
    ) -> Result<Survey> {
        let surveyor = self.surveyor(context, source, checkpoint);
        let mut survey = surveyor.survey(listed).await?;
        if checkpoint.removes_deleted {
            let keys: HashSet<String> =
                survey.all.iter().map(|file| file.key(checkpoint)).collect();
            let gone = surveyor.others(&survey, |key| keys.contains(key)).await?;
            survey.removed.extend(gone);
        }
        if survey.all.is_empty() && !survey.removed.is_empty() && !may_remove_all {
            survey.removed.clear();
            context.run.events.notice(format!(
                "{} has no files, so no rows are removed from {}; if that is meant, SET \
                 pramen.allow_empty_overwrite = true",
                source.location, self.name
            ));
        }
        self.count_skipped(context, source, survey.all.len() - survey.due.len());
        Ok(survey)
    }

    /// The files of `source` that the target has loaded, other than those that are due again.
    pub(super) async fn earlier(
        &self,
        context: &RunContext,
        source: &Source,
    ) -> Result<EarlierFiles> {
        let Some(Tracked {
            checkpoint, survey, ..
        }) = self.tracked(source)
        else {
            return Ok(EarlierFiles::default());
        };
        let files = survey.loaded.iter().chain(&survey.due);
        let mut keys: HashSet<String> = files.map(|file| file.key(checkpoint)).collect();
        keys.extend(survey.removed.iter().map(|unit| unit.key.clone()));
        let surveyor = self.surveyor(context, source, checkpoint);
        let gone = surveyor.others(survey, |key| keys.contains(key)).await?;
        Ok(EarlierFiles {
            present: survey.loaded.clone(),
            gone: source.gone_files(&gone),
        })
    }

    /// Whether the table has rows to delete, or paths to bring up to date.
    pub(super) fn has_edits(&self) -> bool {
        self.sources.iter().any(|own| own.survey.has_edits())
    }

    /// Whether a changed file is loaded again from its start.
    pub(super) fn reloads_files(&self) -> bool {
        self.sources.iter().any(|own| {
            let mut whole = own.survey.due.iter().filter(|file| !file.is_continued());
            whole.any(|file| own.survey.replaced.contains_key(&file.key(&own.checkpoint)))
        })
    }

    /// Whether this run takes rows out of the table because their files have changed or gone.
    pub(super) fn removes_rows(&self) -> bool {
        let removes =
            |own: &Tracked| !own.survey.removed.is_empty() || !own.survey.replaced.is_empty();
        let mut mirrored = self.sources.iter().filter(|own| own.checkpoint.mirrors());
        mirrored.any(|own| removes(own) || self.choice.has_removed_rows())
    }

    fn count_skipped(&self, context: &RunContext, source: &Source, files: usize) {
        let route = Route {
            source: source.name.clone(),
            target: self.name.clone(),
        };
        let total = context.progress.note_skipped(route, files);
        context.run.counts.lock().files_skipped = total;
    }
}
