//! What a write does to its target's progress: before its rows, with them, and after them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::{Tracked, Tracker};
use crate::Result;
use crate::checkpoint::{Amendment, Claim, Content, SourceNote, Unit};
use crate::plan::run_context::RunContext;
use crate::run::Run;
use crate::run::scan::scans_of;
use crate::source::{File, FileScan};
use crate::write::{Forgetting, Progress};

/// What a write would do to its target's progress. Nothing is claimed until [`Self::claim`].
pub(crate) struct ProgressPlan {
    pub(in crate::plan) tracker: Tracker,
    /// The query's scans of checkpointed sources, with the files that its filters have left them.
    scans: Vec<Arc<FileScan>>,
    /// The names of the sources whose `file_column` the write stores in its table.
    pub(in crate::plan) stored_paths: HashSet<String>,
    /// The write replaces a table's rows with rows of that table, so the progress still holds.
    pub(in crate::plan) keeps_progress: bool,
}

impl Tracker {
    /// What a write would record, if `query` is its query. With no query it reads no file.
    pub(in crate::plan) fn plan(self, query: Option<&Arc<dyn ExecutionPlan>>) -> ProgressPlan {
        let mut scans = query.map(scans_of::<FileScan>).unwrap_or_default();
        scans.retain(|scan| scan.source.checkpoint.is_some());
        ProgressPlan {
            tracker: self,
            scans,
            stored_paths: HashSet::new(),
            keeps_progress: false,
        }
    }
}

impl ProgressPlan {
    /// Whether the write has a filter that may drop rows of the files that it loads.
    pub(crate) fn has_filter(&self) -> bool {
        self.has_files()
            && self
                .tracker
                .sources
                .iter()
                .any(|own| !own.filter.is_empty())
    }

    /// Whether the write loads any checkpointed file at all.
    pub(in crate::plan) fn has_files(&self) -> bool {
        self.scans
            .iter()
            .any(|scan| scan.new_files().next().is_some())
    }

    /// Whether the write's rows are right only together with those of earlier runs: it reads their
    /// files again, or goes on within one.
    pub(in crate::plan) fn builds_on_earlier_runs(&self) -> bool {
        let mut files = self.scans.iter().flat_map(|scan| &scan.files);
        files.any(|file| file.is_reread || file.is_continued())
    }

    /// Whether `max_files` has left files for a later run.
    pub(crate) fn has_backlog(&self) -> bool {
        self.tracker.choice.has_backlog()
    }

    /// The files of `tracked` that the write reads.
    fn files_of<'a>(&'a self, tracked: &'a Tracked) -> impl Iterator<Item = File> {
        self.scans_of(tracked).flat_map(|scan| scan.listed_files())
    }

    pub(super) fn scans_of<'a>(
        &'a self,
        tracked: &'a Tracked,
    ) -> impl Iterator<Item = &'a Arc<FileScan>> {
        self.scans.iter().filter(|scan| tracked.is_of(&scan.source))
    }

    /// The records of those changed files of `tracked` that the write loads anew, and that no
    /// earlier statement of the run has.
    pub(in crate::plan) fn reloaded<'a>(&'a self, tracked: &'a Tracked) -> Vec<&'a Unit> {
        let checkpoint = &tracked.checkpoint;
        let files = self.files_of(tracked);
        let whole = files.filter(|file| !file.is_reread && !file.is_continued());
        let records = whole.filter_map(|file| tracked.survey.replaced.get(&file.key(checkpoint)));
        let is_new = |unit: &&Unit| !self.tracker.choice.has_claimed(&checkpoint.name, &unit.key);
        records.filter(is_new).collect()
    }

    /// Claims the write's files within its run, so that no later statement records them a second
    /// time. Returns what the write's commit operator is to record in the store.
    pub(crate) fn claim(&self, context: &RunContext) -> Result<Progress> {
        let tracker = &self.tracker;
        let forgetting = match (tracker.replaces_target, self.keeps_progress) {
            (false, _) => Forgetting::Nothing,
            (true, true) => Forgetting::Claimed,
            (true, false) => Forgetting::All,
        };
        if tracker.replaces_target {
            let oid = tracker.table.as_ref().and_then(|own| own.table.as_ref());
            context
                .progress
                .note_oid(&tracker.name, oid.map(|table| table.oid));
        }
        if forgetting == Forgetting::All {
            tracker.choice.start_over();
            context.progress.forget_memos(&tracker.name);
        }
        if let Some(turn) = &tracker.turn {
            context.progress.take_turn(turn);
        }
        let mut claims = Vec::new();
        for tracked in &tracker.sources {
            claims.push(self.claim_of(context, tracked)?);
        }
        Ok(Progress {
            store: Arc::clone(&tracker.store),
            claims,
            forgetting,
        })
    }

    fn claim_of(&self, context: &RunContext, tracked: &Tracked) -> Result<Claim> {
        let Tracked {
            source,
            checkpoint,
            survey,
            ..
        } = tracked;
        let choice = &self.tracker.choice;
        choice.amend(&checkpoint.name, &survey.amendments);
        choice.amend(
            &checkpoint.name,
            &tracked.path_amendments(self.stores_path(tracked)),
        );
        choice.forget(&tracked.removed());

        let new_files = self.files_of(tracked).filter(|file| !file.is_reread);
        let mut units: Vec<Unit> = new_files.map(|file| file.unit(checkpoint)).collect();
        units.sort_by(|one, other| one.key.cmp(&other.key));
        units.dedup();
        self.tracker
            .count_skipped(context, source, survey.all.len() - units.len());
        if !survey.removed.is_empty() || !self.reloaded(tracked).is_empty() {
            choice.note_removed_rows();
        }
        let mut claim = choice.claim(&checkpoint.name, &source.location.url(), units)?;
        let replaced = claim
            .units
            .iter()
            .filter_map(|unit| survey.replaced.get(&unit.key));
        claim.replaced = replaced.cloned().collect();
        choice.hide(&claim);
        Ok(claim)
    }

    fn stores_path(&self, tracked: &Tracked) -> bool {
        self.stored_paths.contains(&tracked.source.name)
    }

    /// Corrects the records of the files that were touched or moved. That is true whatever becomes
    /// of the run.
    pub(crate) async fn correct_records(&self) -> Result<()> {
        for Tracked {
            checkpoint, survey, ..
        } in &self.tracker.sources
        {
            if !survey.amendments.is_empty() {
                let amendments = survey.amendments.clone();
                self.tracker
                    .store
                    .amend(&checkpoint.name, amendments)
                    .await?;
            }
        }
        Ok(())
    }

    /// `unit`, which is one that the write loads, with its content if `run` has read it.
    pub(crate) async fn with_content(&self, run: &Arc<Run>, unit: &Unit) -> Result<Unit> {
        for tracked in &self.tracker.sources {
            let due = &tracked.survey.due;
            let found = due.binary_search_by(|file| file.key(&tracked.checkpoint).cmp(&unit.key));
            if let Ok(index) = found {
                tracked
                    .source
                    .complete_digests(run, &due[index..=index])
                    .await?;
                return Ok(self.unit_of(run, tracked, &due[index]));
            }
        }
        Ok(unit.clone())
    }

    fn unit_of(&self, run: &Run, tracked: &Tracked, file: &File) -> Unit {
        let content = file.digest_in(run).map(|digest| Content {
            traits: file.traits(),
            digest,
            path: self.stores_path(tracked).then(|| file.shown()),
        });
        Unit {
            content,
            ..file.unit(&tracked.checkpoint)
        }
    }

    /// Records what the write has learnt of the files that it has read, once it has succeeded.
    /// `claimed` are the units that it has recorded itself, and `put_off` those that it has yet to.
    pub(crate) async fn record_contents(
        &self,
        run: &Arc<Run>,
        claimed: &[Claim],
        put_off: Vec<Claim>,
    ) -> Result<()> {
        let claimed = claimed.iter().flat_map(|own| &own.units);
        let claimed: HashSet<&str> = claimed.map(|own| &*own.key).collect();
        let mut put_off = put_off.into_iter();
        for tracked in &self.tracker.sources {
            let checkpoint = &tracked.checkpoint;
            let mut late = put_off.next().map(|own| own.units).unwrap_or_default();
            let late_index = |late: &[Unit], file: &File| {
                let key = file.key(checkpoint);
                late.binary_search_by(|unit| unit.key.cmp(&key)).ok()
            };
            // Another statement has recorded the others, but perhaps without their paths.
            let lacks_content = |file: &File| match file.is_reread {
                true => file.digest_in(run).is_some(),
                false => {
                    self.stores_path(tracked)
                        || late_index(&late, file).is_some()
                        || claimed.contains(&*file.key(checkpoint))
                }
            };
            let files = self.files_of(tracked).filter(|file| file.wants_digest);
            let files: Vec<File> = files.filter(lacks_content).collect();
            tracked.source.complete_digests(run, &files).await?;
            let mut amendments = Vec::new();
            for file in &files {
                let unit = self.unit_of(run, tracked, file);
                match late_index(&late, file) {
                    Some(index) => late[index] = unit,
                    None => amendments.push(Amendment::within(unit)),
                }
            }
            let store = &self.tracker.store;
            if !late.is_empty() {
                store.claim(&Claim::new(&checkpoint.name, late)).await?;
            }
            if !amendments.is_empty() {
                store.amend(&checkpoint.name, amendments).await?;
            }
        }
        Ok(())
    }

    /// Records all else, once the write has succeeded or has found nothing to do. `has_dropped` says
    /// whether its filter may have left rows out.
    pub(crate) async fn finish(&self, context: &RunContext, has_dropped: bool) -> Result<()> {
        let Tracker {
            store,
            table,
            sources,
            ..
        } = &self.tracker;
        for tracked in sources {
            self.record_edits(tracked).await?;
            if let Some(resumed) = &tracked.resumed {
                resumed.record(&**store).await?;
            }
            let was_migrated = tracked.resumed.as_ref().is_some_and(|own| own.is_migrated);
            let has_dropped = !tracked.filter.is_empty() && (has_dropped || was_migrated);
            let memos = self.tracker.memos(context, &tracked.source).await?;
            let filter = tracked.filter.hash();
            memos.filters.add(&**store, &filter, has_dropped).await?;
            if self.files_of(tracked).next().is_some() {
                memos.types.add(&**store, &tracked.readings).await?;
                self.note_new_columns(context, tracked).await?;
            }
        }
        if let Some(table) = table.as_ref().filter(|_| self.tracker.replaces_target) {
            let verdict = match (self.keeps_progress, &table.table) {
                (true, Some(_)) => None,
                (true, None) => Some(SourceNote::HEIR),
                (false, None) if sources.is_empty() => Some(SourceNote::MADE),
                (false, _) => Some(SourceNote::AFRESH),
            };
            let notes = sources.iter().map(|own| (&*own.source, own.signature));
            table
                .note_filled(&**store, notes.collect(), verdict)
                .await?;
        }
        Ok(())
    }

    /// Records that the rows of files have been deleted, or have got other paths. These records are
    /// the run's own, so that its rollback takes them back together with the rows.
    async fn record_edits(&self, tracked: &Tracked) -> Result<()> {
        let store = &self.tracker.store;
        let name = &tracked.checkpoint.name;
        if !tracked.survey.removed.is_empty() {
            store.forget(Some(&tracked.removed())).await?;
        }
        let stores_path = self.stores_path(tracked);
        let mut amendments = tracked.path_amendments(stores_path);
        amendments.retain(|own| !self.tracker.choice.has_claimed(name, &own.key));
        if amendments.is_empty() {
            return Ok(());
        }
        if !stores_path {
            return store.amend(name, amendments).await;
        }
        let mut claim = Claim::new(name, amendments.into_iter().map(|own| own.unit).collect());
        claim.replaced = claim.units.clone();
        store.claim(&claim).await
    }
}

impl Tracked {
    fn removed(&self) -> Claim {
        Claim::new(&self.checkpoint.name, self.survey.removed.clone())
    }

    /// Gives each record whose path is out of date the present one, or else none.
    fn path_amendments(&self, stores_path: bool) -> Vec<Amendment> {
        let amendment = |(record, path): &(Unit, String)| {
            let mut unit = record.clone();
            if let Some(content) = &mut unit.content {
                content.path = stores_path.then(|| path.clone());
            }
            Amendment::within(unit)
        };
        self.survey.outdated_paths.iter().map(amendment).collect()
    }
}
