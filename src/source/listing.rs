//! Finding a source's files: once in each run, and never from a cache of an earlier one.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use super::archive::ZIP_MAGIC;
use super::cloud::{key_of, path_of};
use super::download::download;
use super::error::{file_changed, nothing_in_bucket, store_error};
use super::file::{File, Root, Storage};
use super::formats::Format;
use super::location::{Location, StorePath, Stream};
use super::paths::{as_folder, is_archive_path, is_hidden, split_name};
use super::{Source, standard_input, table_formats};
use crate::run::Run;
use crate::run::stream::{cores, off_thread};
use crate::{Cause, Error, Fault, Result};

/// How often a folder is listed in all, while files that are needed keep vanishing from it.
const MAX_LISTINGS: usize = 10;
/// Fewer files than this are not worth another thread to ask for their sizes and times.
const MIN_FILES_PER_THREAD: usize = 1000;

/// The listings that one run has made, so that all its statements see the same files.
#[derive(Debug, Default)]
pub(crate) struct Listings(Mutex<HashMap<ListingKey, Arc<[File]>>>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct ListingKey {
    /// As it was written.
    location: String,
    format: Format,
}

/// Everything at a location but hidden names, before a glob or a format has chosen among it.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<File>,
    /// The location names this one file, so its name need not fit the format.
    is_single: bool,
    vanished: Vec<Vanished>,
    /// The format of a table, such as Delta, that the files belong to.
    table_format: Option<&'static str>,
}

/// An entry that was removed or renamed between being seen in its folder and being examined.
enum Vanished {
    /// A file, with its path within the location.
    File(String),
    /// It may have been a folder.
    Unknown,
}

impl Source {
    /// The source's files, in the order of their paths. They are listed on the first call with
    /// these `listings`.
    pub(crate) async fn files(&self, listings: &Listings, run: &Run) -> Result<Arc<[File]>> {
        let Listings(listings) = listings;
        let key = ListingKey {
            location: self.location.to_string(),
            format: self.format,
        };
        if let Some(files) = listings.lock().get(&key) {
            return Ok(Arc::clone(files));
        }
        let Listing {
            mut files,
            is_single,
            table_format,
            ..
        } = self.list_anywhere().await?;
        if let Some(format) = table_format.filter(|_| self.format.extension() == "parquet") {
            return Err(table_formats::refusal(format).at(&self.location));
        }
        if let Some(glob) = &self.location.glob {
            files.retain(|file| glob.matches(&file.relative));
            // A checkpointed folder may be empty for a while; any other such glob is mistyped.
            if files.is_empty() && self.checkpoint.is_none() {
                return Err(self.no_files("no file matches this pattern"));
            }
        } else if !is_single {
            self.retain_own_format(&mut files, run)?;
        }
        for archive in files.iter_mut().filter(|file| file.is_archive()) {
            archive.unpacked_as = self.format.name();
        }
        files.sort_unstable_by(|a, b| a.relative.cmp(&b.relative));
        Ok(Arc::clone(
            listings.lock().entry(key).or_insert(files.into()),
        ))
    }

    fn no_files(&self, message: &str) -> Error {
        Error::invalid(message)
            .caused_by(Cause::NoFilesYet)
            .at(&self.location)
    }

    /// Whether a folder's file at `path` is one of the source's.
    pub(super) fn takes(&self, path: &str) -> bool {
        self.format.matches_path(path) || is_archive_path(path)
    }

    /// Drops the files of a folder that lack the format's extensions, with a notice; or fails, if
    /// that leaves none.
    fn retain_own_format(&self, files: &mut Vec<File>, run: &Run) -> Result<()> {
        const HELP: &str =
            "to read files whatever their names, end the location with a glob such as /**/*";
        let is_other = |file: &mut File| !self.takes(&file.relative);
        let mut others: Vec<File> = files.extract_if(.., is_other).collect();
        if self.checkpoint.is_some() {
            others.retain(|file| !self.is_arriving(&file.relative));
        }
        self.leave_out(&others, files.is_empty(), HELP, run)
    }

    /// Tells `run` of the files that are left out for their extensions, or fails if those `others`
    /// `are_all` that there is.
    pub(super) fn leave_out(
        &self,
        others: &[File],
        are_all: bool,
        help: &str,
        run: &Run,
    ) -> Result<()> {
        let Some(example) = others.iter().map(|file| &file.relative).min() else {
            return Ok(());
        };
        let extension = self.format.extension();
        if are_all {
            let message =
                format!("there is no .{extension} file here, only others such as `{example}`");
            return Err(self.no_files(&message).with_help(help));
        }
        let mut is_news = false;
        for file in others {
            is_news |= run.ignore_file(file.shown(), format!("it is not a .{extension} file"));
        }
        if is_news {
            run.events.notice(format!(
                "{}: {} files such as `{example}` are left out, as they are not .{extension} \
                 files; {help}",
                self.location,
                others.len()
            ));
        }
        Ok(())
    }

    /// Whether `path` is that of one of its files under a temporary name, such as `a.csv.part`.
    fn is_arriving(&self, path: &str) -> bool {
        let Some((rest, suffix)) = path.rsplit_once('.') else {
            return false;
        };
        self.takes(rest) || ["part", "partial", "tmp", "temp"].contains(&suffix)
    }

    /// Lists the source's location, whichever kind it is of.
    async fn list_anywhere(&self) -> Result<Listing> {
        let location = &self.location;
        let copy = match &location.stream {
            Some(Stream::Web(address)) => download(address).await,
            Some(Stream::StandardInput) => standard_input::copy().await,
            None => {
                return match self.list_within_archives().await? {
                    Some(listing) => Ok(listing),
                    None => self.list(location).await,
                };
            }
        };
        let copy = copy.map_err(|error| error.at(location.shown(&location.base)))?;
        let (folder, name) = split_name(&location.base);
        let root = Arc::new(Root {
            path: StorePath::Local(PathBuf::new()),
            shown: location.shown(folder),
            url: location.parent_url(),
        });
        let mut file = File {
            storage: Storage::Copy(copy.handle),
            etag: copy.tag,
            ..File::new(&root, name, copy.size, copy.modified)
        };
        // A stream's name need not tell what it is.
        let is_zip = file.read_range(0..4)?.starts_with(ZIP_MAGIC);
        if is_zip && !file.is_archive() && !self.format.is_zip_itself() {
            file.relative += ".zip";
        }
        Ok(Listing::single(file))
    }

    /// The members that the location names, if it leads into archives.
    async fn list_within_archives(&self) -> Result<Option<Listing>> {
        let Some(outer) = self.location.archives() else {
            return Ok(None);
        };
        // A folder may have a name such as `a.zip` too.
        let mut archives = match self.list(&outer).await {
            Ok(listing) if listing.is_single || outer.is_glob() => listing.files,
            Err(error) if error.fault().is_some() => return Err(error),
            _ => return Ok(None),
        };
        archives.retain(|file| (outer.glob.as_ref()).is_none_or(|own| own.matches(&file.relative)));
        if archives.is_empty() {
            return Ok(None);
        }
        let files = self.named_members(archives).await?;
        let whole = self.location.shown(&self.location.base);
        Ok(Some(Listing {
            is_single: files.first().is_some_and(|file| file.shown() == whole),
            files,
            ..Listing::default()
        }))
    }

    /// Lists `location`, and does so again if a file that may be the source's vanished meanwhile:
    /// one that was renamed may have been missed under both its names.
    async fn list(&self, location: &Location) -> Result<Listing> {
        let is_needed = |vanished: &Vanished| match (vanished, &location.glob) {
            (Vanished::Unknown, _) => true,
            (Vanished::File(path), Some(glob)) => glob.matches(path),
            (Vanished::File(path), None) => self.takes(path),
        };
        for attempt in 1..=MAX_LISTINGS {
            let location = location.clone();
            let listing = match location.resolve().await? {
                StorePath::Local(path) => off_thread(move || list_local(&location, &path)).await?,
                StorePath::Remote { store, key } => list_remote(&location, store, &key).await?,
            };
            // With a checkpoint, a later run finds what this one misses.
            let may_be_incomplete = attempt == MAX_LISTINGS && self.checkpoint.is_some();
            if may_be_incomplete || !listing.vanished.iter().any(is_needed) {
                return Ok(listing);
            }
        }
        Err(file_changed().at(&self.location))
    }
}

impl Listing {
    fn single(file: File) -> Self {
        Self {
            files: vec![file],
            is_single: true,
            ..Self::default()
        }
    }

    /// Notes what the entry at `path` shows of a table's format.
    fn see(&mut self, path: &str) {
        self.table_format = (self.table_format).or_else(|| table_formats::shown_by_entry(path));
    }
}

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
pub(super) fn list_local(location: &Location, path: &Path) -> Result<Listing> {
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

/// Lists the objects under `path` in `store`, or else finds the one object of that name.
async fn list_remote(
    location: &Location,
    store: Arc<dyn ObjectStore>,
    path: &str,
) -> Result<Listing> {
    let failed = |error: object_store::Error| store_error(&error, &location.to_string());
    let root_at = |folder: &str| {
        Arc::new(Root {
            path: StorePath::Remote {
                store: Arc::clone(&store),
                key: folder.to_owned(),
            },
            shown: location.shown(folder),
            url: location.shown(folder),
        })
    };
    let key = path_of(path).map_err(|error| Error::invalid(error).at(location))?;
    let folder = as_folder(path);
    let listed = store.list(Some(&key)).try_collect().await.map_err(failed);
    // A role may be allowed to read an object, and not to list any.
    let is_refused = |error: &Error| error.fault() == Some(Fault::Auth);
    if path != folder && listed.as_ref().map_or_else(is_refused, Vec::is_empty) {
        let (folder, name) = split_name(path);
        return match store.head(&key).await {
            Ok(object) => Ok(Listing::single(remote_file(
                &root_at(folder),
                name,
                &object,
            ))),
            Err(error) => Err(listed.err().unwrap_or_else(|| failed(error))),
        };
    }
    let objects: Vec<ObjectMeta> = listed?;
    if objects.is_empty() && !path.is_empty() {
        return Err(nothing_in_bucket().at(location));
    }
    let root = root_at(&folder);
    let mut listing = Listing::default();
    let keys: Vec<String> = objects.iter().map(|own| key_of(&own.location)).collect();
    let parents = keys
        .iter()
        .flat_map(|key| key.match_indices('/').map(|(end, _)| &key[..end]));
    let parents: HashSet<&str> = parents.collect();
    for (object, key) in objects.iter().zip(&keys) {
        let Some(relative) = key.strip_prefix(&folder) else {
            continue;
        };
        listing.see(relative);
        // Consoles and Hadoop mark a folder with an empty object, which may be named as a file is.
        let may_be_folder = Format::of_path(relative).is_none() || parents.contains(&**key);
        let is_marker = key.ends_with('/') || (object.size == 0 && may_be_folder);
        if !is_marker && !relative.split('/').any(is_hidden) {
            listing.files.push(remote_file(&root, relative, object));
        }
    }
    Ok(listing)
}

fn remote_file(root: &Arc<Root>, relative: &str, object: &ObjectMeta) -> File {
    File {
        etag: object.e_tag.clone(),
        ..File::new(root, relative, object.size, object.last_modified.into())
    }
}
