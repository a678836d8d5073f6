//! Finding a source's files: once in each run, and never from a cache of an earlier one.

mod local;
mod remote;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::local::list_local;
use self::remote::list_remote;
use super::archive::ZIP_MAGIC;
use super::download::download;
use super::error::file_changed;
use super::file::{File, Root, Storage};
use super::formats::Format;
use super::location::{Location, StorePath, Stream};
use super::paths::{is_archive_path, split_name};
use super::{Source, standard_input, table_formats};
use crate::run::Run;
use crate::run::stream::off_thread;
use crate::{Cause, Error, Result};

/// How often a folder is listed in all, while files that are needed keep vanishing from it.
const MAX_LISTINGS: usize = 10;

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
