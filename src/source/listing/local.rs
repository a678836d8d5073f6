//! Listing the files in a folder on this machine.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Listing, Vanished};
use crate::run::stream::cores;
use crate::source::file::{File, Root};
use crate::source::location::{Location, StorePath};
use crate::source::paths::{as_folder, is_hidden, split_name};
use crate::source::table_formats;
use crate::{Error, Result};

/// Fewer files than this are not worth another thread to ask for their sizes and times.
const MIN_FILES_PER_THREAD: usize = 1000;

/// Whether the entry at `path` has gone, and is not a link to something that is missing.
fn has_vanished(path: &Path, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound && !path.is_symlink()
}

fn cannot_list(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::invalid("there is nothing at this location"),
        _ => Error::io("cannot list the files", error),
    }
    .at(path.display())
}

/// Lists `path`, which is the part of `location` before any wildcard. It blocks.
pub(in crate::source) fn list_local(location: &Location, path: &Path) -> Result<Listing> {
    let metadata = path.metadata().map_err(|error| cannot_list(path, &error))?;
    if metadata.is_file() {
        let (folder, name) = split_name(&location.base);
        let root = Arc::new(Root {
            path: StorePath::Local(PathBuf::from(folder)),
            shown: folder.to_owned(),
            url: location.parent_url(),
        });
        let file = local_file(&root, name, path).map_err(|error| cannot_list(path, &error))?;
        return Ok(Listing::single(file));
    }
    if !metadata.is_dir() {
        return Err(Error::invalid(
            "this is neither a file nor a folder, and cannot be read twice",
        )
        .at(location)
        .with_help("save it to a file first; or pipe it in, and use the location '-'"));
    }

    let mut listing = Listing {
        table_format: table_formats::around(path),
        ..Listing::default()
    };
    let max_depth = location.glob.as_ref().and_then(|glob| glob.depth);
    let paths = walk(path, max_depth, &mut listing)?;
    let root = Arc::new(Root {
        path: StorePath::Local(path.to_owned()),
        shown: as_folder(&location.base),
        url: location.url() + "/",
    });
    // Asking for each file's size and time is most of the work, so threads share it.
    let parts: Vec<Result<Listing>> = std::thread::scope(|scope| {
        let threads: Vec<_> = paths
            .chunks(paths.len().div_ceil(cores()).max(MIN_FILES_PER_THREAD))
            .map(|part| scope.spawn(|| examine(&root, path, part)))
            .collect();
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
            })
            .collect()
    });
    for part in parts {
        let part = part?;
        listing.files.extend(part.files);
        listing.vanished.extend(part.vanished);
    }
    Ok(listing)
}

/// The paths of the files under `folder` that are not hidden. Links are followed.
fn walk(folder: &Path, max_depth: Option<usize>, listing: &mut Listing) -> Result<Vec<PathBuf>> {
    let mut vanished = Vec::new();
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .min_depth(1)
        .max_depth(max_depth.unwrap_or(usize::MAX))
        .into_iter()
        .filter_entry(|entry| {
            let name = entry.file_name().to_string_lossy();
            if is_hidden(&name) || name.ends_with(".metadata.json") {
                listing.see(&entry.path().to_string_lossy());
            }
            !is_hidden(&name)
        });
    let mut paths = Vec::new();
    for entry in entries {
        match entry {
            Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => {
                let name = error.path().and_then(Path::file_name);
                if name.is_some_and(|name| is_hidden(&name.to_string_lossy())) {
                    continue;
                }
                if let (Some(path), Some(cause)) = (error.path(), error.io_error())
                    && has_vanished(path, cause)
                {
                    vanished.push(Vanished::Unknown);
                    continue;
                }
                let path = error.path().unwrap_or(folder).to_owned();
                return Err(cannot_list(&path, &error.into()));
            }
        }
    }
    listing.vanished = vanished;
    Ok(paths)
}

/// Asks for the size and the time of each of `paths`, which are under `folder`.
fn examine(root: &Arc<Root>, folder: &Path, paths: &[PathBuf]) -> Result<Listing> {
    let mut listing = Listing::default();
    for path in paths {
        let relative = path
            .strip_prefix(folder)
            .ok()
            .and_then(Path::to_str)
            .ok_or_else(|| Error::invalid("the file's name is not UTF-8").at(path.display()))?;
        match local_file(root, relative, path) {
            Ok(file) => listing.files.push(file),
            Err(error) if has_vanished(path, &error) => {
                listing.vanished.push(Vanished::File(relative.to_owned()));
            }
            Err(error) => return Err(cannot_list(path, &error)),
        }
    }
    Ok(listing)
}

fn local_file(root: &Arc<Root>, relative: &str, path: &Path) -> io::Result<File> {
    let metadata = path.metadata()?;
    Ok(File {
        inode: metadata.ino(),
        created: metadata.created().ok(),
        ..File::new(root, relative, metadata.len(), metadata.modified()?)
    })
}
