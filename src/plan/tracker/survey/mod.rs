//! Setting a source's files against the records of those that a target has loaded.

mod archives;
mod moves;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::moves::Records;
use crate::checkpoint::{
    Amendment, Checkpoint, CheckpointStore, Content, FileChoice, OnChange, Search, Unit,
};
use crate::plan::run_context::RunContext;
use crate::source::{File, Likeness, Source, links_among};
use crate::{Error, Result};

/// What has become of a source's files since its target last loaded some.
#[derive(Debug, Default)]
pub(in crate::plan) struct Survey {
    /// Every file that was listed, less the links to others.
    pub(super) all: Arc<[File]>,
    /// The files to load, and the new lines of those that have grown.
    pub(super) due: Vec<File>,
    /// The files that are loaded, and the loaded lines of those that have grown.
    pub(super) loaded: Vec<File>,
    /// The corrections for the files that were touched or moved.
    pub(super) amendments: Vec<Amendment>,
    /// By key, the amended records of the due files that have grown or changed.
    pub(super) replaced: HashMap<String, Unit>,
    /// The amended records of loaded files whose rows have another path than the file has now, each
    /// with the present path.
    pub(super) outdated_paths: Vec<(Unit, String)>,
    /// The records of the files that are gone, if their rows are to be removed.
    pub(super) removed: Vec<Unit>,
}

/// Makes the [`Survey`] of one source for one target. It changes nothing.
pub(super) struct Surveyor<'a> {
    pub(super) context: &'a RunContext,
    pub(super) store: &'a dyn CheckpointStore,
    pub(super) choice: &'a FileChoice,
    pub(super) source: &'a Source,
    pub(super) checkpoint: &'a Checkpoint,
}

/// A file that is not recorded as it is listed.
pub(super) struct Unsettled {
    pub(super) file: File,
    /// The record under its key, which is of another version.
    pub(super) record: Option<Unit>,
    /// The digests of records that its content fits, the longest first.
    pub(super) likenesses: Vec<Likeness>,
    /// It may still be growing, and is left for a later run.
    pub(super) is_young: bool,
}

impl Unsettled {
    /// How it fits the record under its own key, if it does.
    pub(super) fn own_likeness(&self) -> Option<Likeness> {
        let digest = self.record.as_ref()?.content.as_ref()?.digest;
        let mut likenesses = self.likenesses.iter();
        likenesses.find(|own| own.digest == digest).copied()
    }
}

impl Surveyor<'_> {
    pub(super) async fn find(&self, search: &Search) -> Result<Vec<Unit>> {
        let name = &self.checkpoint.name;
        self.choice.find(self.store, name, search).await
    }

    /// The survey of the `listed` files. It opens only those that are not recorded as they are, and
    /// that some record may be of.
    pub(super) async fn survey(&self, listed: Arc<[File]>) -> Result<Survey> {
        let keys = listed.iter().map(|file| file.key(self.checkpoint));
        let found = self.find(&Search::Keys(keys.collect())).await?;
        let by_key = found.iter().map(|own| (own.key.as_str(), own));
        let records: datafusion::common::HashMap<&str, &Unit> = by_key.collect();
        let rank = |file: &File| match records.get(&*file.key(self.checkpoint)) {
            Some(record) => u8::from(record.version != file.version()),
            None => 2,
        };
        let mut survey = Survey {
            all: without_links(listed, rank),
            ..Survey::default()
        };
        let mut unsettled = Vec::new();
        for file in Arc::clone(&survey.all).iter() {
            match records.get(&*file.key(self.checkpoint)).copied() {
                Some(record) if record.version == file.version() => {
                    survey.add_loaded(file.clone(), record);
                }
                Some(_) if self.checkpoint.on_change == Some(OnChange::Skip) => {}
                record => unsettled.push(Unsettled {
                    is_young: self.is_young(file),
                    file: file.clone(),
                    record: record.cloned(),
                    likenesses: Vec::new(),
                }),
            }
        }
        if !unsettled.is_empty() {
            self.settle(unsettled, &mut survey).await?;
            archives::settle(self, &mut survey).await?;
        }
        Ok(survey)
    }

    async fn settle(&self, mut files: Vec<Unsettled>, survey: &mut Survey) -> Result<()> {
        let mut records = Records::similar_to(self, &files, &survey.all).await?;
        records.compare(self.source, &mut files).await?;
        let origins = records.origins(self, &files).await?;
        let moved: HashSet<&str> = origins.iter().flatten().map(|own| &*own.0.key).collect();
        for (unsettled, origin) in files.into_iter().zip(&origins) {
            let likeness = unsettled.own_likeness();
            let Unsettled { file, is_young, .. } = unsettled;
            let record = unsettled.record.filter(|own| !moved.contains(&*own.key));
            let (record, likeness) = match (origin, record) {
                (Some((record, likeness)), _) => (record.clone(), Some(*likeness)),
                (None, Some(record)) => (record, likeness),
                (None, None) => {
                    survey.due.extend((!is_young).then(|| file.to_load(0)));
                    continue;
                }
            };
            let record = self.amended(record, &file, likeness, survey);
            self.add_recorded(file, record, likeness, is_young, survey)?;
        }
        let followers = records.followers(self, survey).await?;
        survey.amendments.extend(followers);
        Ok(())
    }

    /// `record` as it must be for `file`, which it is of. A correction is added to `survey`.
    fn amended(
        &self,
        record: Unit,
        file: &File,
        likeness: Option<Likeness>,
        survey: &mut Survey,
    ) -> Unit {
        let mut unit = Unit {
            key: file.key(self.checkpoint),
            ..record.clone()
        };
        if likeness.is_some_and(|own| !own.has_grown) {
            unit.version = file.version();
            unit.content = unit.content.map(|content| Content {
                traits: file.traits(),
                ..content
            });
        }
        if unit != record {
            survey.amendments.push(Amendment {
                key: record.key,
                version: record.version,
                unit: unit.clone(),
            });
        }
        unit
    }

    /// Takes in a `file` that has a `record`, to which it has this `likeness`, or none.
    fn add_recorded(
        &self,
        file: File,
        record: Unit,
        likeness: Option<Likeness>,
        is_young: bool,
        survey: &mut Survey,
    ) -> Result<()> {
        let start = match (likeness, self.checkpoint.on_change) {
            (Some(likeness), _) if !likeness.has_grown => {
                survey.add_loaded(file, &record);
                return Ok(());
            }
            (Some(Likeness { digest, .. }), None) => {
                survey.add_loaded(file.cut_at(digest.length), &record);
                digest.length
            }
            (_, Some(OnChange::Skip)) => return Ok(()),
            (_, Some(OnChange::Reload | OnChange::Replace)) => 0,
            _ if is_young => return Ok(()),
            _ => return Err(changed_file().at(file.shown())),
        };
        if !is_young {
            survey.due.push(file.to_load(start).into_changed());
            survey.replaced.insert(record.key.clone(), record);
        }
        Ok(())
    }

    /// Whether `file` may still be growing, by `min_age` or under `--watch`.
    fn is_young(&self, file: &File) -> bool {
        let settling = self.context.settling.as_ref();
        self.choice.is_too_young(self.checkpoint, file.modified)
            || (!file.is_remote()
                && !file.is_copy()
                && settling.is_some_and(|own| !own.has_settled(self.source, file)))
    }

    /// The amended records of the source's files, less those that `is_here` picks by their keys.
    pub(super) async fn others(
        &self,
        survey: &Survey,
        is_here: impl Fn(&str) -> bool,
    ) -> Result<Vec<Unit>> {
        let amendments = survey.amendments.iter();
        let amended: HashMap<&str, &Unit> = amendments.map(|own| (&*own.key, &own.unit)).collect();
        let recorded_file = self.source.recorded_file();
        let mut units = self.find(&Search::All).await?;
        for unit in &mut units {
            if let Some(new) = amended.get(&*unit.key) {
                unit.clone_from(new);
            }
        }
        units.retain(|unit| !is_here(&unit.key) && recorded_file(&unit.key).is_some());
        Ok(units)
    }
}

impl Survey {
    /// The survey for a write that reads all the `listed` files, whatever is loaded.
    pub(super) fn of_all(listed: Arc<[File]>) -> Self {
        let all = without_links(listed, |_| 1);
        Self {
            due: all.iter().map(|file| file.to_load(0)).collect(),
            all,
            ..Self::default()
        }
    }

    fn add_loaded(&mut self, mut file: File, record: &Unit) {
        match &record.content {
            None => file.wants_digest = true,
            Some(Content {
                path: Some(path), ..
            }) if *path != file.shown() => {
                self.outdated_paths.push((record.clone(), file.shown()));
            }
            Some(_) => {}
        }
        self.loaded.push(file);
    }

    /// Whether the table has rows to delete, or paths to bring up to date.
    pub(super) fn has_edits(&self) -> bool {
        !self.removed.is_empty() || !self.outdated_paths.is_empty()
    }
}

fn without_links(files: Arc<[File]>, rank: impl Fn(&File) -> u8) -> Arc<[File]> {
    let links = links_among(&files, rank);
    if links.is_empty() {
        return files;
    }
    let others = (0..files.len()).filter(|index| links.binary_search(index).is_err());
    others.map(|index| files[index].clone()).collect()
}

fn changed_file() -> Error {
    Error::invalid("this file has changed since it was loaded").with_help(
        "add the option on_change 'replace' to swap its rows for the new ones (the table needs the \
         source's file_column); or on_change 'reload' to load all of it again, which suits an \
         upsert; or on_change 'skip'",
    )
}
