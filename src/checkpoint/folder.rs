//! Searching a folder of logs for those of the tables that have had one name.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::note::NOTES;
use super::record::{Change, Record, decode, failure};
use super::{Namesake, SourceNote};
use crate::Result;

/// The targets with a log in `folder` that has a note for the name `table`, the last written first.
/// Each one's `id` is the target that its log names. It takes no lock, and it blocks.
pub(super) fn namesakes(folder: &Path, table: &str) -> Result<Vec<Namesake>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| failure(folder, &error))?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.map_err(|error| failure(folder, &error))?.path();
        if path
            .extension()
            .is_none_or(|extension| extension != "jsonl")
        {
            continue;
        }
        let read = || {
            let file = File::open(&path)?;
            Ok((file.metadata()?.modified()?, read_notes(file)?))
        };
        let (modified, (id, notes)) = read().map_err(|error| failure(&path, &error))?;
        if notes.iter().any(|note| note.table == table) {
            let namesake = Namesake {
                id,
                oid: None,
                sources: notes.into_iter().map(|note| note.source).collect(),
            };
            found.push((modified, namesake));
        }
    }
    found.sort_by_key(|(modified, _)| Reverse(*modified));
    Ok(found.into_iter().map(|(_, namesake)| namesake).collect())
}

/// The target of the log in `file`, and all the notes that it has had. No other line is parsed.
fn read_notes(file: File) -> io::Result<(String, Vec<SourceNote>)> {
    let mut target = String::new();
    let mut notes = Vec::new();
    let marker = memchr::memmem::Finder::new(NOTES);
    for (index, line) in BufReader::new(file).split(b'\n').enumerate() {
        let line = line?;
        if index > 0 && marker.find(&line).is_none() {
            continue;
        }
        match decode(&line) {
            Some(Record::Log { target: own, .. }) => target = own,
            Some(Record::Completed { changes, .. }) => {
                for change in changes {
                    if let Change::Adopted(claim) = change
                        && claim.name == NOTES
                    {
                        notes.extend(claim.units.into_iter().map(SourceNote::from_unit));
                    }
                }
            }
            _ => {}
        }
    }
    Ok((target, notes))
}
