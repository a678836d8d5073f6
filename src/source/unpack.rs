//! Reading archives as folders of their members.
//!
//! A listing has the archive, which is also what a checkpoint records. A statement unpacks the
//! archives that it is to read, and from then on each member is a [`File`] like any other.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::Source;
use super::archive::members;
use super::file::File;
use super::formats::Format;
use super::listing::list_local;
use super::location::Location;
use super::paths::{is_archive_path, split_name};
use super::selection::{EarlierFiles, Selection};
use crate::run::Run;
use crate::{Error, Result};

/// Some files, with members in place of archives.
#[derive(Default)]
pub(super) struct Unpacked {
    pub(super) files: Vec<File>,
    /// The members that are not of the source's format.
    others: Vec<File>,
    /// The archives that cannot be read, if the source skips bad files.
    pub(super) bad: Vec<(File, Error)>,
}

/// The one format that the members of the local archive at `location` have, if any. It blocks.
pub(super) fn format_within(location: &Location) -> Option<Format> {
    if location.bucket().is_some() || !is_archive_path(&location.base) {
        return None;
    }
    let listing = list_local(location, Path::new(&location.base)).ok()?;
    let members = members(listing.files.first()?).ok()?;
    let mut formats: Vec<Format> = (members.iter())
        .filter_map(|member| Format::of_path(&member.relative))
        .collect();
    // Data often comes with a description.
    if !formats.iter().all(|format| format.takes_any_file()) {
        formats.retain(|format| !format.takes_any_file());
    }
    let first = *formats.first()?;
    formats.iter().all(|own| *own == first).then_some(first)
}

impl Source {
    /// `selection`, with members in place of the archives that its statement may read.
    pub(crate) async fn unpack(&self, selection: Selection, run: &Run) -> Result<Selection> {
        let mut in_view = selection.due.iter().chain(&selection.earlier.present);
        if !in_view.any(File::is_archive) {
            return Ok(selection);
        }
        let due = self.unpacked(&selection.due).await?;
        for (archive, error) in due.bad {
            selection.bad_files.add(self, &archive, Some(error));
        }
        let help = "to read members whatever their names, name them, as in 'a.zip/*.txt'";
        self.leave_out(
            &due.others,
            due.files.is_empty() && self.checkpoint.is_none(),
            help,
            run,
        )?;

        let earlier = self.unpacked(&selection.earlier.present).await?;
        if let Some((_, error)) = earlier.bad.into_iter().next() {
            return Err(error);
        }
        // Where a checkpoint loads some files and not others, it has refused such copies already.
        let mut due = due.files;
        let mut copied = HashSet::new();
        for Copied { member, file } in self.copies(&due, &selection.all).await? {
            let reason = format!("it is also there as {}", file.shown());
            run.events
                .notice(format!("{} is left out, as {reason}", member.shown()));
            run.ignore_file(member.shown(), reason);
            copied.insert(member.relative);
        }
        due.retain(|file| !copied.contains(&file.relative));
        Ok(Selection {
            due: due.into(),
            earlier: Arc::new(EarlierFiles {
                present: earlier.files,
                gone: selection.earlier.gone.clone(),
            }),
            ..selection
        })
    }

    /// Its members in the archives among `files`. An archive that cannot be read has none here.
    pub(crate) async fn members_among(&self, files: &[File]) -> Vec<File> {
        let archives: Vec<File> = files
            .iter()
            .filter(|file| file.is_archive())
            .cloned()
            .collect();
        self.unpacked(&archives).await.unwrap_or_default().files
    }

    /// `files`, with those members in place of each archive that are of the source's format.
    pub(super) async fn unpacked(&self, files: &[File]) -> Result<Unpacked> {
        let archives = files.iter().filter(|file| file.is_archive()).cloned();
        let contents = self.for_each_file(archives.collect(), |_, archive| members(archive));
        let mut contents = contents.await?.into_iter();
        let mut unpacked = Unpacked::default();
        for file in files {
            if !file.is_archive() {
                unpacked.files.push(file.clone());
                continue;
            }
            let members = match contents.next().unwrap_or(Ok(Vec::new())) {
                Err(error) if self.skips_file_for(&error) => {
                    unpacked.bad.push((file.clone(), error));
                    continue;
                }
                members => members?,
            };
            // A file that the location names is read whatever its name, in an archive too.
            let is_named = self.location.is_glob() || is_archive_path(&self.location.base);
            let is_alone = members.len() == 1 && (is_named || file.is_copy());
            for member in members {
                if is_archive_path(&member.relative) {
                    let error = Error::invalid("an archive within an archive is not read")
                        .at(member.shown())
                        .with_help("unpack the outer one, or name members, as in 'a.zip/*.csv'");
                    match self.skips_bad_files {
                        true => unpacked.bad.push((file.clone(), error)),
                        false => return Err(error),
                    }
                } else if is_alone || self.format.matches_path(&member.relative) {
                    unpacked.files.push(member);
                } else {
                    unpacked.others.push(member);
                }
            }
        }
        Ok(unpacked)
    }

    /// Whether `archive` can be read, and has none of its members.
    pub(crate) async fn has_no_members(&self, archive: &File) -> bool {
        let unpacked = self.unpacked(std::slice::from_ref(archive)).await;
        unpacked.is_ok_and(|own| own.files.is_empty() && own.bad.is_empty())
    }

    /// Those of `members` that someone has unpacked among `files`: they have the same name and the
    /// same bytes. Reading both would double their rows.
    pub(crate) async fn copies(&self, members: &[File], files: &[File]) -> Result<Vec<Copied>> {
        // The same bytes under other `key=value` folders are other rows.
        let key = |file: &File| {
            let name = split_name(&file.relative).1.to_owned();
            (name, file.size, file.folder_columns_hash())
        };
        let mut plain = HashMap::<_, Vec<File>>::new();
        for file in files.iter().filter(|file| file.member().is_none()) {
            plain.entry(key(file)).or_default().push(file.clone());
        }
        let mut copies = Vec::new();
        for member in members {
            let Some((own, alike)) = member.member().zip(plain.get(&key(member))) else {
                continue;
            };
            let checksums = self.for_each_file(alike.clone(), |_, file| checksum_of(file));
            let is_same =
                |sum: &Result<u32>| sum.as_ref().is_ok_and(|sum| *sum == own.entry.checksum);
            if let Some(index) = checksums.await?.iter().position(is_same) {
                copies.push(Copied {
                    member: member.clone(),
                    file: alike[index].clone(),
                });
            }
        }
        Ok(copies)
    }
}

/// A member of an archive, and the file outside it that is the same.
pub(crate) struct Copied {
    pub(crate) member: File,
    pub(crate) file: File,
}

fn checksum_of(file: &File) -> Result<u32> {
    let mut bytes = flate2::CrcReader::new(file.open()?);
    std::io::copy(&mut bytes, &mut std::io::sink()).map_err(|error| file.read_error(&error))?;
    Ok(bytes.crc().sum())
}
