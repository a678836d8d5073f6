//! Remembering the files that a target has set aside, so that they are neither read nor reported
//! again until they change.
//!
//! A file is also tried again when anything else changes that could make it readable: the
//! statement, its source's definition, the table's columns, or `pramen.max_rejects`.

use super::{ProgressPlan, Tracked, Tracker};
use crate::Result;
use crate::checkpoint::{Checkpoint, CheckpointStore, Claim, Search, Unit, Version};
use crate::source::{BadFile, BadFiles, File, Source};

/// The checkpoint that has a unit for each time that a file was set aside. It is a stored format.
const CHECKPOINT: &str = "pramen: bad files";

/// The key of a unit is a hash of the file's version and of these circumstances, and its tag is the
/// [name of the source's progress](Source::progress_name).
#[derive(Debug, Default)]
pub(super) struct Circumstances(String);

impl Circumstances {
    fn unit(&self, source: &Source, checkpoint: &Checkpoint, file: &File) -> Unit {
        let Version { size, tag } = file.version();
        let described = format!("{}\0{}\0{size}\0{tag}", self.0, file.key(checkpoint));
        let version = Version {
            size,
            tag: source.progress_name().unwrap_or_default(),
        };
        Unit::new(blake3::hash(described.as_bytes()).to_string(), version)
    }
}

impl Tracker {
    /// The circumstances under which the statement with this `signature` reads `source`.
    pub(super) fn circumstances(
        &self,
        source: &Source,
        signature: i64,
        max_rejects: u64,
    ) -> Circumstances {
        let table = self.table.as_ref().and_then(|own| own.table.as_ref());
        let columns = table.iter().flat_map(|table| &table.columns);
        let types: Vec<&str> = columns.map(|column| &*column.sql_type).collect();
        let definition = source.definition();
        Circumstances(format!("{signature} {max_rejects} {types:?} {definition}"))
    }

    /// Takes the `bad` files out of `tracked`, after adding those that earlier runs have set aside.
    pub(super) async fn leave_out_bad_files(
        &self,
        tracked: &mut Tracked,
        bad: &BadFiles,
    ) -> Result<()> {
        let Tracked {
            source,
            checkpoint,
            circumstances,
            survey,
            ..
        } = tracked;
        if !self.replaces_target && !survey.due.is_empty() {
            let key_of = |file| circumstances.unit(source, checkpoint, file).key;
            let keys: Vec<String> = survey.due.iter().map(key_of).collect();
            let search = Search::Keys(keys.clone());
            let known = self.choice.find(&*self.store, CHECKPOINT, &search).await?;
            for (file, key) in survey.due.iter().zip(&keys) {
                if known.iter().any(|unit| unit.key == *key) {
                    bad.add(source, file, None);
                }
            }
        }
        survey.due = bad.others(source, &survey.due);
        let quota = self.choice.quota(&source.name, checkpoint);
        for own in bad.all().iter().filter(|own| own.source == source.name) {
            survey.replaced.remove(&own.file.key(checkpoint));
            if let Some(quota) = &quota {
                quota.give_back(&own.file.relative);
            }
        }
        Ok(())
    }
}

impl ProgressPlan {
    /// Records that the run sets `files` aside.
    pub(crate) async fn record_bad_files(&self, files: &[BadFile]) -> Result<()> {
        let Tracker { store, sources, .. } = &self.tracker;
        let mut units = Vec::new();
        for tracked in sources {
            let own = files.iter().filter(|own| own.source == tracked.source.name);
            let unit = |own: &BadFile| {
                let circumstances = &tracked.circumstances;
                circumstances.unit(&tracked.source, &tracked.checkpoint, &own.file)
            };
            units.extend(own.map(unit));
        }
        let claim = self.tracker.choice.claim(CHECKPOINT, "", units)?;
        match &self.tracker.table {
            _ if claim.units.is_empty() => Ok(()),
            // A rollback then forgets them, as it removes their rejects.
            Some(_) => store.claim(&claim).await,
            None => store.adopt(&claim).await,
        }
    }
}

/// All that `store` remembers of the bad files of `source`.
pub(in crate::plan) async fn remembered_bad_files(
    store: &dyn CheckpointStore,
    source: &Source,
) -> Result<Claim> {
    let mut units = store.find(CHECKPOINT, &Search::All).await?;
    units.retain(|unit| Some(&unit.version.tag) == source.progress_name().as_ref());
    Ok(Claim::new(CHECKPOINT, units))
}
