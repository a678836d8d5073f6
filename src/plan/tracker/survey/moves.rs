//! Telling a loaded file that has moved from a new one.
//!
//! A new path is a loaded file if the old path is gone, and the content and one of the file's
//! [traits](crate::checkpoint::Traits) are equal. Otherwise it is new, so two equal files are two.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::{Survey, Surveyor, Unsettled};
use crate::Result;
use crate::checkpoint::{Amendment, OnChange, Search, Unit};
use crate::run::Digest;
use crate::source::{File, Likeness, Source};

/// The records that files at new paths may be of.
#[derive(Default)]
pub(super) struct Records {
    /// Those whose paths are not listed, by their digest and each of their traits.
    unlisted: HashMap<(Digest, u64), Vec<Unit>>,
    /// The traits of those.
    traits: HashSet<u64>,
    /// The keys of the records that have been given to a file.
    taken: HashSet<String>,
}

/// The record that a file at a new path is of, and how the file fits it.
pub(super) type Origin = Option<(Unit, Likeness)>;

impl Records {
    /// The records that share a trait with a new one of `files`, and are of none of the `listed`.
    pub(super) async fn similar_to(
        surveyor: &Surveyor<'_>,
        files: &[Unsettled],
        listed: &[File],
    ) -> Result<Self> {
        let new = files.iter().filter(|own| own.record.is_none());
        let hashes: Vec<u64> = new.flat_map(|own| own.file.traits().hashes()).collect();
        let mut records = Self::default();
        if hashes.is_empty() {
            return Ok(records);
        }
        let similar = surveyor.find(&Search::Similar(hashes)).await?;
        if similar.is_empty() {
            return Ok(records);
        }
        let keys = listed.iter().map(|file| file.key(surveyor.checkpoint));
        let listed: HashSet<String> = keys.collect();
        for unit in similar.iter().filter(|unit| !listed.contains(&unit.key)) {
            records.add(unit);
        }
        Ok(records)
    }

    fn add(&mut self, unit: &Unit) {
        let Some(content) = &unit.content else {
            return;
        };
        for hash in content.traits.hashes() {
            let alike = self.unlisted.entry((content.digest, hash)).or_default();
            alike.push(unit.clone());
            self.traits.insert(hash);
        }
    }

    /// Finds the likenesses of those `files` that some record may be of.
    pub(super) async fn compare(&self, source: &Source, files: &mut [Unsettled]) -> Result<()> {
        let contents = files
            .iter()
            .flat_map(|own| &own.record)
            .flat_map(|own| &own.content);
        let mut traits = self.traits.clone();
        let mut digests: Vec<Digest> = self.unlisted.keys().map(|(digest, _)| *digest).collect();
        for content in contents {
            traits.extend(content.traits.hashes());
            digests.push(content.digest);
        }
        let is_wanted = |own: &&mut Unsettled| match &own.record {
            Some(record) => record.content.is_some(),
            None => own
                .file
                .traits()
                .hashes()
                .iter()
                .any(|hash| traits.contains(hash)),
        };
        let wanted: Vec<&mut Unsettled> = files.iter_mut().filter(is_wanted).collect();
        let copies = wanted.iter().map(|own| own.file.clone()).collect();
        let results = source
            .compare(copies, digests.into_iter().collect())
            .await?;
        for (file, likenesses) in wanted.into_iter().zip(results) {
            match likenesses {
                Ok(likenesses) => file.likenesses = likenesses,
                // It may be only half there.
                Err(_) if file.is_young => {}
                // Its reading will set it aside.
                Err(error) if source.skips_file_for(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The origin of each of `files`. No record is given to two of them.
    pub(super) async fn origins(
        &mut self,
        surveyor: &Surveyor<'_>,
        files: &[Unsettled],
    ) -> Result<Vec<Origin>> {
        // When a log is rotated, another file takes the path of the one that has moved.
        let mut vacated = HashSet::new();
        if matches!(
            surveyor.checkpoint.on_change,
            None | Some(OnChange::Replace)
        ) {
            let changed = files.iter().filter(|own| own.own_likeness().is_none());
            for record in changed.flat_map(|own| &own.record) {
                self.add(record);
                vacated.insert(record.key.as_str());
            }
        }
        let mut origins = vec![None; files.len()];
        // The surest sign comes first, so that no copy takes the record of a file that has moved.
        for sign in [Sign::Inode, Sign::Name, Sign::Time] {
            for (file, origin) in files.iter().zip(&mut origins) {
                if origin.is_none() && file.record.is_none() {
                    *origin = self.origin(surveyor, file, sign, &vacated).await?;
                }
            }
        }
        Ok(origins)
    }

    async fn origin(
        &mut self,
        surveyor: &Surveyor<'_>,
        unsettled: &Unsettled,
        sign: Sign,
        vacated: &HashSet<&str>,
    ) -> Result<Origin> {
        let file = &unsettled.file;
        for likeness in &unsettled.likenesses {
            let Some(alike) = self
                .unlisted
                .get_mut(&(likeness.digest, sign.hash_of(file)))
            else {
                continue;
            };
            // A new export that starts with the lines of an old one has not grown out of it.
            let may_be_it = |unit: &Unit| {
                !likeness.has_grown
                    || sign == Sign::Inode
                    || file.is_at(surveyor.checkpoint, &unit.key)
            };
            while let Some(index) = alike.iter().rposition(may_be_it) {
                let unit = alike.swap_remove(index);
                if self.taken.contains(&unit.key) {
                    continue;
                }
                if vacated.contains(&*unit.key) || !surveyor.source.has_file_at(&unit.key).await? {
                    self.taken.insert(unit.key.clone());
                    return Ok(Some((unit, *likeness)));
                }
            }
        }
        Ok(None)
    }

    /// If the moves in `survey` show that a local folder has moved, the amendments by which the
    /// records of its other files follow it. Those files are gone, but may still be missed.
    pub(super) async fn followers(
        &self,
        surveyor: &Surveyor<'_>,
        survey: &Survey,
    ) -> Result<Vec<Amendment>> {
        let root = surveyor.source.location.url();
        let mut old_roots = BTreeSet::new();
        for amendment in &survey.amendments {
            let relative = amendment.unit.key.strip_prefix(&root);
            old_roots.extend(relative.and_then(|own| amendment.key.strip_suffix(own)));
        }
        let is_gone = |url: &&str| {
            url.strip_prefix("file://")
                .is_some_and(|own| !Path::new(own).exists())
        };
        let Some(old_root) = old_roots.into_iter().find(is_gone) else {
            return Ok(Vec::new());
        };
        let units = surveyor.find(&Search::All).await?;
        let mut used: HashSet<String> = units.iter().map(|unit| unit.key.clone()).collect();
        used.extend(survey.all.iter().map(|file| file.key(surveyor.checkpoint)));
        let mut amendments = Vec::new();
        for unit in units {
            let relative = unit
                .key
                .strip_prefix(old_root)
                .filter(|own| own.starts_with('/'));
            if let Some(key) = relative.map(|relative| format!("{root}{relative}"))
                && !used.contains(&key)
                && !self.taken.contains(&unit.key)
            {
                amendments.push(Amendment {
                    key: unit.key.clone(),
                    version: unit.version.clone(),
                    unit: Unit { key, ..unit },
                });
            }
        }
        Ok(amendments)
    }
}

/// One of the traits that a file keeps when it moves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Inode,
    Name,
    Time,
}

impl Sign {
    fn hash_of(self, file: &File) -> u64 {
        let traits = file.traits();
        match self {
            Self::Inode => traits.inode,
            Self::Name => traits.name,
            Self::Time => traits.time,
        }
    }
}
