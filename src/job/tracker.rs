//! Where checkpoints meet sources and targets: which files a write sees, and which it records.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;

use super::Session;
use super::definitions::Relation;
use super::planner::Planner;
use super::runs::Attempt;
use super::watch::Watch;
use crate::checkpoint::{Checkpoint, CheckpointStore, Choice, Claim, Loaded, LogStore, Logs, Unit};
use crate::job::run_state::RunState;
use crate::postgres::{Database, TableStore, undo};
use crate::run::scan::scans_of;
use crate::source::{File, FileScan, Location, Selection, Source};
use crate::spool::SpoolProgress;
use crate::sql::{Destination, TableName};
use crate::write::Progress;
use crate::{Cause, Error, Result};

/// One target's progress, as one run sees it.
pub(super) struct Tracker {
    name: String,
    store: Arc<dyn CheckpointStore>,
    choice: Arc<Choice>,
    is_afresh: bool,
    watch: Option<Arc<Watch>>,
}

impl Session {
    /// `oid` is nothing for a table that the write itself makes.
    pub(super) fn table_tracker(
        &self,
        attempt: &Attempt,
        database: &Arc<Database>,
        name: &TableName,
        oid: Option<u32>,
    ) -> Tracker {
        let store: Arc<dyn CheckpointStore> = match self.checkpoint_folder {
            Some(_) => Arc::new(TableLog {
                database: Arc::clone(database),
                name: name.clone(),
                logs: Arc::clone(&attempt.run.logs),
                run: Arc::clone(&attempt.run.postgres),
            }),
            None => Arc::new(TableStore {
                run: Arc::clone(&attempt.run.postgres),
                database: Arc::clone(database),
                table: name.clone(),
            }),
        };
        let name = name.plain(&database.name);

        // A table that the run has dropped and made again starts afresh.
        let oids = &attempt.run.oids;
        if oids
            .lock()
            .insert(name.clone(), oid)
            .flatten()
            .is_some_and(|known| Some(known) != oid)
        {
            attempt.run.choice(&name).reset();
        }
        Tracker::new(name, store, attempt)
    }

    pub(super) fn folder_tracker(&self, attempt: &Attempt, location: &Location) -> Tracker {
        let name = location.url();
        Tracker::new(name.clone(), Arc::new(attempt.run.logs.of(name)), attempt)
    }

    pub(super) async fn reset_checkpoint(
        &self,
        source: &str,
        target: &Destination,
        attempt: &mut Attempt<'_>,
    ) -> Result<()> {
        if let Ok(spool) = self.spool(source) {
            return if attempt.imagined.is_some() {
                Ok(())
            } else {
                spool.forget_filter().await
            };
        }
        let Some(Relation::Source(source)) = self.definitions.relations.get(source) else {
            return Err(Error::invalid(format!("there is no source `{source}`")));
        };
        let checkpoint = source.checkpoint.as_ref().ok_or_else(|| {
            Error::invalid(format!("the source `{}` has no checkpoint", source.name))
        })?;
        let tracker = match target {
            Destination::Files(folder) => self.folder_tracker(attempt, &Location::parse(folder)?),
            Destination::Spool(spool) => Tracker::of_spool(
                &Arc::new(SpoolProgress {
                    spool: self.spool(spool)?,
                    turn: 0,
                }),
                attempt,
            ),
            Destination::Table(table) => {
                let database = self.attached(&table.database)?;
                let table = Planner::existing_table(attempt, &database, &table.name).await?;
                self.table_tracker(attempt, &database, &table.name, Some(table.oid))
            }
        };
        let covers = source.location.covers();
        let mut loaded = tracker.store.loaded(&checkpoint.name).await?;
        let units: Vec<Unit> = loaded
            .extract_if(|key, _| !checkpoint.name.is_empty() || covers(key))
            .map(|(key, version)| Unit { key, version })
            .collect();
        let is_dry = attempt.imagined.is_some();
        self.events.progress(format!(
            "{}: {} {} files of `{}`",
            tracker.name,
            if is_dry { "would forget" } else { "forgetting" },
            units.len(),
            source.name
        ));
        if !is_dry && !units.is_empty() {
            tracker
                .store
                .forget(Some(&Claim {
                    name: checkpoint.name.clone(),
                    units: units.clone(),
                }))
                .await?;
            attempt.tally.has_written = true;
        }
        tracker.choice.forget(&checkpoint.name, &units, loaded);
        Ok(())
    }
}

impl Tracker {
    fn new(name: String, store: Arc<dyn CheckpointStore>, attempt: &Attempt) -> Self {
        Self {
            choice: attempt.run.choice(&name),
            name,
            store,
            is_afresh: false,
            watch: attempt.part.pass.watch.clone(),
        }
    }

    pub(super) fn of_spool(progress: &Arc<SpoolProgress>, attempt: &Attempt) -> Self {
        let turn = if progress.turn == 0 {
            String::new()
        } else {
            format!(", turn {}", progress.turn)
        };
        Self::new(
            format!("{}{turn}", progress.spool),
            Arc::clone(progress) as _,
            attempt,
        )
    }

    /// The write replaces the target's rows: it reads every file, and its progress starts over.
    pub(super) fn afresh(self) -> Self {
        self.choice.start_afresh();
        Self {
            is_afresh: true,
            ..self
        }
    }

    pub(super) fn is_afresh(&self) -> bool {
        self.is_afresh
    }

    pub(super) async fn select(
        &self,
        run: &Arc<RunState>,
        source: &Source,
        checkpoint: &Checkpoint,
    ) -> Result<Selection> {
        // A log is locked by its first reading, which must come before the listing: a run that had
        // to wait would otherwise take its predecessor's newer files for changed ones.
        let files = async {
            match source.files(&run.listings, &run.events).await {
                // A bucket has no empty folders, so a watch cannot tell an empty inbox from a
                // missing one.
                Err(error)
                    if error.is_caused_by(Cause::NoFilesYet)
                        && self.watch.is_some()
                        && !self.is_afresh =>
                {
                    Ok(Arc::default())
                }
                listed => listed,
            }
        };
        let (all, loaded) = if self.store.is_transactional() {
            futures::try_join!(files, self.choice.loaded(&*self.store, &checkpoint.name))?
        } else {
            let loaded = self.choice.loaded(&*self.store, &checkpoint.name).await?;
            (files.await?, loaded)
        };
        if self.is_afresh {
            return Ok(Selection::of(all));
        }
        let is_due = |file: &File| {
            let unit = file.unit(checkpoint);
            let is_due = self
                .choice
                .is_due(checkpoint, &loaded, &unit, file.modified)
                .map_err(|error| error.at(file.shown()))?;
            let has_settled = |watch: &Arc<Watch>| {
                file.is_remote() || watch.has_settled(file.shown(), &unit, file.modified)
            };
            Ok(is_due && self.watch.as_ref().is_none_or(has_settled))
        };
        let due = all
            .iter()
            .filter_map(|file| {
                is_due(file)
                    .map(|is_due| is_due.then(|| file.clone()))
                    .transpose()
            })
            .collect::<Result<Arc<[File]>>>()?;
        self.count_skipped(run, source, all.len() - due.len());
        Ok(Selection {
            all,
            due,
            quota: self.choice.quota(&source.name, checkpoint),
        })
    }

    /// Once for each source and target, however many statements join the two.
    fn count_skipped(&self, run: &RunState, source: &Source, files: usize) {
        let counted = &run.skipped;
        let mut counted = counted.lock();
        counted.insert((self.name.clone(), source.name.clone()), files as u64);
        run.counts.lock().files_skipped = counted.values().sum();
    }

    /// What the write of `plan` records, and whether it reads any checkpointed file at all.
    pub(super) fn progress(
        &self,
        attempt: &Attempt,
        plan: &Arc<dyn ExecutionPlan>,
    ) -> Result<(Progress, bool)> {
        let (mut claims, mut has_files) = (Vec::<Claim>::new(), false);
        for scan in scans_of::<FileScan>(plan) {
            let Some(checkpoint) = &scan.source.checkpoint else {
                continue;
            };
            has_files |= !scan.files.is_empty();
            self.count_skipped(&attempt.run, &scan.source, scan.listed - scan.files.len());
            claims.push(
                self.choice.claim(
                    &checkpoint.name,
                    &scan.source.location.url(),
                    scan.files
                        .iter()
                        .map(|file| file.unit(checkpoint))
                        .collect(),
                )?,
            );
        }
        attempt
            .part
            .pass
            .has_backlog
            .fetch_or(self.choice.has_backlog(), Ordering::Relaxed);
        Ok((
            Progress {
                store: Arc::clone(&self.store),
                claims,
                is_afresh: self.is_afresh,
            },
            has_files,
        ))
    }
}

/// The log of a table. Which log that is depends on the table's number, so that one which is
/// dropped and made again starts afresh; and a new table has no number until it is written.
#[derive(Debug)]
struct TableLog {
    database: Arc<Database>,
    name: TableName,
    logs: Arc<Logs>,
    run: Arc<crate::postgres::PostgresRun>,
}

impl TableLog {
    async fn log(&self) -> Result<LogStore> {
        let run = &self.run;
        let oid = self
            .database
            .table(run, &self.name)
            .await?
            .map_or(0, |table| table.oid);
        let log = self.logs.of(format!(
            "table {oid} of database {}",
            self.database.identity(run).await?
        ));
        Ok(log.without(undo::undone_runs(run, &self.database).await?))
    }
}

#[async_trait]
impl CheckpointStore for TableLog {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn loaded(&self, name: &str) -> Result<Loaded> {
        self.log().await?.loaded(name).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        self.log().await?.claim(claim).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        self.log().await?.forget(units).await
    }
}

/// Says which files a dry run would read.
pub(super) fn list_files(plan: &Arc<dyn ExecutionPlan>, run: &RunState) {
    const MOST_LISTED: usize = 100;
    for scan in scans_of::<FileScan>(plan) {
        let mut lines = vec![format!(
            "would read {} of {} files at {}",
            scan.files.len(),
            scan.listed,
            scan.source.location
        )];
        lines.extend(scan.files.iter().take(MOST_LISTED).map(File::shown));
        lines.extend(
            (scan.files.len() > MOST_LISTED)
                .then(|| format!("and {} more", scan.files.len() - MOST_LISTED)),
        );
        run.events.progress(lines.join("\n  "));
    }
}
