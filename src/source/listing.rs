//! Finding a source's files: once in each run, and never from a cache of an earlier one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use super::cloud::failure;
use super::file::{File, Root};
use super::location::{Location, Place};
use super::{Format, Source};
use crate::run::stream::{cores, off_thread};
use crate::{Cause, Error, Events, Result};

/// What is at a location, apart from hidden names.
#[derive(Default)]
struct Found {
    files: Vec<File>,
    /// The location names this one file, so its name need not fit the format.
    is_single: bool,
    /// What was removed or renamed between being seen in its folder and being looked at.
    vanished: Vec<Vanished>,
}

enum Vanished {
    /// With its path within the location.
    File(String),
    /// It may have been a folder.
    Unknown,
}

/// How often a folder is listed in all, while files that are needed keep vanishing from it.
const MAX_LISTINGS: usize = 10;

/// Whether the entry at `path` has gone, and is not a link to something that is missing.
fn has_vanished(path: &Path, error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::NotFound && !path.is_symlink()
}

fn is_hidden(name: &str) -> bool {
    // `_dt=2030` is a column, as it is to Spark; `~$book.csv` is an office program's lock.
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.starts_with("~$")
}

/// The listings that one run has made, by location and format, so that all its statements see the
/// same files.
#[derive(Debug, Default)]
pub(crate) struct Listings(Mutex<HashMap<(String, Format), Listing>>);

type Listing = Arc<[File]>;

impl Source {
    /// The files, in the order of their paths.
    pub(crate) async fn files(&self, listings: &Listings, events: &Events) -> Result<Arc<[File]>> {
        let Listings(listings) = listings;
        let key = (self.location.to_string(), self.format);
        if let Some(files) = listings.lock().get(&key) {
            return Ok(Arc::clone(files));
        }
        let Found {
            mut files,
            is_single,
            ..
        } = self.list().await?;
        let wrong = |message: String| {
            Error::invalid(message)
                .caused_by(Cause::NoFilesYet)
                .at(&self.location)
        };
        if let Some(glob) = &self.location.glob {
            files.retain(|file| glob.matches(&file.relative));
            // An inbox may be empty for a while; any other glob that matches nothing is mistyped.
            if files.is_empty() && self.checkpoint.is_none() {
                return Err(wrong("no file matches this pattern".to_owned()));
            }
        } else if !is_single {
            let mut others: Vec<File> = files
                .extract_if(.., |file| {
                    Format::of_path(&file.relative) != Some(self.format)
                })
                .collect();
            others.retain(|file| self.checkpoint.is_none() || !self.is_arriving(&file.relative));
            if let Some(example) = others.iter().map(|file| &file.relative).min() {
                let (extension, help) = (
                    self.format.extensions()[0],
                    "to read files whatever their names, end the location with a glob such as \
                     /**/*",
                );
                if files.is_empty() {
                    return Err(wrong(format!(
                        "there is no .{extension} file here, only others such as `{example}`"
                    ))
                    .with_help(help));
                }
                events.notice(format!(
                    "{}: {} files such as `{example}` are left out, as they are not .{extension} \
                     files; {help}",
                    self.location,
                    others.len()
                ));
            }
        }
        files.sort_unstable_by(|a, b| a.relative.cmp(&b.relative));
        Ok(Arc::clone(
            listings.lock().entry(key).or_insert(files.into()),
        ))
    }

    /// Whether `path` is that of one of its files under a temporary name, such as `a.csv.part`.
    fn is_arriving(&self, path: &str) -> bool {
        let Some((rest, suffix)) = path.rsplit_once('.') else {
            return false;
        };
        Format::of_path(rest) == Some(self.format)
            || ["part", "partial", "tmp", "temp"].contains(&suffix)
    }

    async fn list(&self) -> Result<Found> {
        let is_needed = |vanished: &Vanished| match (vanished, &self.location.glob) {
            (Vanished::Unknown, _) => true,
            (Vanished::File(path), Some(glob)) => glob.matches(path),
            (Vanished::File(path), None) => Format::of_path(path) == Some(self.format),
        };
        for listing in 1..=MAX_LISTINGS {
            let location = self.location.clone();
            let found = match location.place().await? {
                Place::Local(path) => off_thread(move || list_local(&location, &path)).await?,
                Place::Remote(store, path) => list_remote(&location, store, &path).await?,
            };
            // A renamed file may have been missed under both names. With a checkpoint, a later run
            // finds it.
            if !found.vanished.iter().any(is_needed)
                || (listing == MAX_LISTINGS && self.checkpoint.is_some())
            {
                return Ok(found);
            }
        }
        Err(super::file::changed().at(&self.location))
    }
}

/// `path` up to its last `/`, and its last name.
fn split_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

fn as_folder(path: &str) -> String {
    if path.is_empty() || path.ends_with('/') {
        path.to_owned()
    } else {
        format!("{path}/")
    }
}

fn list_local(location: &Location, path: &Path) -> Result<Found> {
    let unreadable = |path: &Path, error: &std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => {
            Error::invalid("there is nothing at this location").at(path.display())
        }
        _ => Error::io("cannot list the files", error).at(path.display()),
    };
    let file = |root: &Arc<Root>, relative: String, path: &Path| {
        let facts = path.metadata()?;
        Ok(File {
            root: Arc::clone(root),
            relative,
            size: facts.len(),
            modified: facts.modified()?,
            etag: None,
        })
    };
    let kind = path.metadata().map_err(|error| unreadable(path, &error))?;
    if kind.is_file() {
        let (folder, name) = split_name(&location.base);
        let url = Location::parse(if folder.is_empty() { "." } else { folder })?.url() + "/";
        let root = Arc::new(Root {
            place: Place::Local(PathBuf::from(folder)),
            shown: folder.to_owned(),
            url,
        });
        let only = file(&root, name.to_owned(), path).map_err(|error| unreadable(path, &error))?;
        return Ok(Found {
            files: vec![only],
            is_single: true,
            ..Found::default()
        });
    } else if !kind.is_dir() {
        return Err(Error::invalid(
            "this is neither a file nor a folder, and cannot be read twice",
        )
        .at(location)
        .with_help("save it to a file first"));
    }
    let walk = walkdir::WalkDir::new(path)
        .follow_links(true)
        .min_depth(1)
        .max_depth(
            location
                .glob
                .as_ref()
                .and_then(|glob| glob.depth)
                .unwrap_or(usize::MAX),
        );
    let mut paths = Vec::new();
    let mut found = Found::default();
    for entry in walk
        .into_iter()
        .filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy()))
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
            Ok(_) => {}
            Err(error)
                if error
                    .path()
                    .and_then(Path::file_name)
                    .is_some_and(|name| is_hidden(&name.to_string_lossy())) => {}
            Err(error)
                if error
                    .path()
                    .zip(error.io_error())
                    .is_some_and(|(path, error)| has_vanished(path, error)) =>
            {
                found.vanished.push(Vanished::Unknown);
            }
            Err(error) => {
                let place = error.path().unwrap_or(path).to_owned();
                return Err(unreadable(&place, &error.into()));
            }
        }
    }
    let root = Arc::new(Root {
        place: Place::Local(path.to_owned()),
        shown: as_folder(&location.base),
        url: location.url() + "/",
    });
    let describe = |found: &PathBuf| {
        let relative = found
            .strip_prefix(path)
            .ok()
            .and_then(Path::to_str)
            .ok_or_else(|| Error::invalid("the file's name is not UTF-8").at(found.display()))?;
        match file(&root, relative.to_owned(), found) {
            Ok(file) => Ok(Ok(file)),
            Err(error) if has_vanished(found, &error) => {
                Ok(Err(Vanished::File(relative.to_owned())))
            }
            Err(error) => Err(unreadable(found, &error)),
        }
    };
    // Asking for each file's size and time is most of the work.
    let parts: Vec<Result<Vec<Result<File, Vanished>>>> = std::thread::scope(|scope| {
        let threads: Vec<_> = paths
            .chunks(paths.len().div_ceil(cores()).max(1000))
            .map(|part| scope.spawn(|| part.iter().map(describe).collect()))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(Error::cancelled())))
            .collect()
    });
    for described in parts
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
    {
        match described {
            Ok(file) => found.files.push(file),
            Err(vanished) => found.vanished.push(vanished),
        }
    }
    Ok(found)
}

async fn list_remote(
    location: &Location,
    store: Arc<dyn ObjectStore>,
    path: &str,
) -> Result<Found> {
    let failed = |error: object_store::Error| failure(&error, &location.to_string());
    let root = |folder: &str| {
        Arc::new(Root {
            place: Place::Remote(Arc::clone(&store), folder.to_owned()),
            shown: location.shown(folder),
            url: location.shown(folder),
        })
    };
    let file = |root: &Arc<Root>, relative: &str, meta: &ObjectMeta| File {
        root: Arc::clone(root),
        relative: relative.to_owned(),
        size: meta.size,
        modified: meta.last_modified.into(),
        etag: meta.e_tag.clone(),
    };
    let key = object_store::path::Path::parse(path)
        .map_err(|error| Error::invalid(error).at(location))?;
    let folder = as_folder(path);
    let objects: Vec<ObjectMeta> = store.list(Some(&key)).try_collect().await.map_err(failed)?;
    if objects.is_empty() && path != folder {
        let (folder, name) = split_name(path);
        return Ok(Found {
            files: vec![file(
                &root(folder),
                name,
                &store.head(&key).await.map_err(failed)?,
            )],
            is_single: true,
            ..Found::default()
        });
    } else if objects.is_empty() && !path.is_empty() {
        return Err(Error::invalid("there is nothing at this location")
            .caused_by(Cause::NoFilesYet)
            .at(location));
    }
    let root = root(&folder);
    let files = objects.iter().filter_map(|meta| {
        let relative = meta.location.as_ref().strip_prefix(&folder)?;
        // Consoles and Hadoop mark a folder with an empty object.
        let is_marker = meta.size == 0 && Format::of_path(relative).is_none();
        (!is_marker && !relative.split('/').any(is_hidden)).then(|| file(&root, relative, meta))
    });
    Ok(Found {
        files: files.collect(),
        ..Found::default()
    })
}
