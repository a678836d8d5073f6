//! Zip archives, by the list of members at their end. Workbooks and Word documents have one too.

use std::collections::HashSet;
use std::sync::Arc;

use pramen_core::error::shown;
use zip::{CompressionMethod, ZipArchive};

use super::expansion::check_expansion;
use super::file::{Encoding, Entry, File, Member, Seekable};
use super::paths::is_hidden;
use crate::{Error, Result};

/// How a zip file starts.
pub(super) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// How Office's older container starts, in which it also keeps a file that has a password.
#[cfg(any(feature = "documents", feature = "workbooks"))]
pub(super) const COMPOUND_FILE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";

/// The files in one archive, in the order of their names.
struct Directory {
    entries: Vec<Entry>,
}

impl Directory {
    /// Reads the directory of `archive`, and fails if that would expand too far. It blocks.
    fn read(archive: &File) -> Result<Self> {
        let damaged = |error: zip::result::ZipError| archive.decode_error(&error);
        let zip = ZipArchive::new(Seekable::new(archive)).map_err(damaged)?;
        let mut entries = Vec::with_capacity(zip.len());
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(damaged)?;
            if !entry.is_file() {
                continue;
            }
            let encoding = match entry.compression() {
                _ if entry.encrypted() => Encoding::Encrypted,
                CompressionMethod::STORE => Encoding::Stored,
                CompressionMethod::DEFLATE => Encoding::Deflate,
                CompressionMethod::DEFLATE64 => Encoding::Deflate64,
                other => Encoding::Other(other.to_string()),
            };
            entries.push(Entry {
                name: path_of(&entry.name().map_err(damaged)?),
                size: entry.size(),
                checksum: entry.crc32(),
                encoding,
                start: entry.header_start(),
                end: archive.size,
                compressed_size: entry.compressed_size(),
            });
        }
        entries.sort_unstable_by_key(|entry| entry.start);
        for next in 1..entries.len() {
            entries[next - 1].end = entries[next].start.min(archive.size);
        }
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));

        let directory = Self { entries };
        let checked = directory.check(archive.size, zip.has_duplicate_names());
        checked.map_err(|error| error.at(archive.shown()))?;
        Ok(directory)
    }

    fn check(&self, archive_size: u64, has_duplicate_names: bool) -> Result<()> {
        let sizes = self.entries.iter().map(|entry| entry.size);
        check_expansion(archive_size, sizes.fold(0, u64::saturating_add))?;
        let mut names = HashSet::new();
        let repeated = self.entries.iter().find(|entry| !names.insert(&entry.name));
        if repeated.is_none() && !has_duplicate_names {
            return Ok(());
        }
        let name = repeated.map_or("the same".to_owned(), |entry| shown(&entry.name));
        Err(Error::invalid(format!(
            "two members of the archive are named {name}"
        )))
    }
}

/// What a checkpoint knows `archive` by: the format that is read of it, and the names, sizes and
/// checksums of its members. It blocks.
pub(super) fn summary(archive: &File) -> Result<Vec<u8>> {
    let mut summary = archive.unpacked_as.to_owned();
    for entry in Directory::read(archive)?.entries {
        summary += &format!("\0{} {} {}", entry.checksum, entry.size, entry.name);
    }
    Ok(summary.into_bytes())
}

/// All the members of the zip file `archive`. It blocks.
pub(super) fn parts(archive: &File) -> Result<Vec<File>> {
    let entries = Directory::read(archive)?.entries.into_iter();
    let archive = Arc::new(archive.clone());
    Ok(entries.map(|entry| Member::file(&archive, entry)).collect())
}

/// The members of `archive` that are not hidden. It blocks.
pub(super) fn members(archive: &File) -> Result<Vec<File>> {
    let mut files = parts(archive)?;
    let within = archive.relative.len();
    files.retain(|file| !file.relative[within..].split('/').any(is_hidden));
    Ok(files)
}

/// A member's `name` as a plain path. Some programs write `\`, or start with `./` or `/`.
fn path_of(name: &str) -> String {
    let parts = name.split(['/', '\\']);
    let parts: Vec<&str> = parts
        .filter(|part| !["", ".", ".."].contains(part))
        .collect();
    parts.join("/")
}
