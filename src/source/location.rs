//! Where files are: a file, a folder or a glob, on this machine or in a bucket. A source may also
//! be one file on the web, or standard input.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use object_store::ObjectStore;

use super::cloud;
use super::paths::is_archive_path;
use crate::address::{Address, is_web_address};
use crate::{Error, Result};

/// What follows `LOCATION` or `COPY ... TO`, taken apart.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    /// The location as it is displayed: as it was written, less the secrets of a URL.
    written: String,
    /// A URL such as `s3://bucket`, or `None` for this machine.
    bucket: Option<String>,
    /// The path, up to the first folder or name that has a wildcard in it.
    pub(super) base: String,
    /// The rest of the path, if it has a wildcard.
    pub(super) glob: Option<Glob>,
    /// Set if it is one file that cannot be listed.
    pub(super) stream: Option<Stream>,
}

/// Where a file comes from that can only be read from its start to its end.
#[derive(Debug, Clone)]
pub(super) enum Stream {
    Web(Address),
    StandardInput,
}

/// A pattern for the paths below a location's base. `*` does not match `/`.
#[derive(Debug, Clone)]
pub(super) struct Glob {
    matcher: GlobMatcher,
    /// How many names a matching path has; `None` if `**` allows any number.
    pub(super) depth: Option<usize>,
}

impl Glob {
    fn try_new(pattern: &str) -> Result<Self, globset::Error> {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build()?;
        Ok(Self {
            matcher: glob.compile_matcher(),
            depth: (!pattern.contains("**")).then(|| pattern.split('/').count()),
        })
    }

    /// Whether `path` matches as it is, or with its last one or two extensions in lower case.
    pub(super) fn matches(&self, path: &str) -> bool {
        let name_start = path.rfind('/').map_or(0, |slash| slash + 1);
        let matches_lowered = |dot: usize| {
            let (stem, extensions) = path.split_at(name_start + dot);
            self.matcher
                .is_match(format!("{stem}{}", extensions.to_lowercase()))
        };
        self.matcher.is_match(path)
            || path[name_start..]
                .rmatch_indices('.')
                .take(2)
                .any(|(dot, _)| matches_lowered(dot))
    }
}

/// A path, with the means to reach it.
#[derive(Debug, Clone)]
pub(crate) enum StorePath {
    /// A path on this machine.
    Local(PathBuf),
    /// The key of an object, or a prefix of keys, in the bucket that `store` is the client for.
    Remote {
        store: Arc<dyn ObjectStore>,
        key: String,
    },
}

/// The bucket that `written` names, if any, and the path in it or on this machine.
fn split_bucket(written: &str) -> Result<(Option<String>, String)> {
    match written.split_once("://") {
        Some(("file", path)) => {
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            Ok((None, path.into_owned()))
        }
        Some((scheme, rest)) if cloud::SCHEMES.contains(&scheme) => {
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
            if bucket.is_empty() || bucket.contains(':') {
                return Err(Error::invalid(
                    "a location must name a bucket, and hold no credentials",
                ));
            }
            Ok((Some(format!("{scheme}://{bucket}")), path.to_owned()))
        }
        Some((scheme, _)) if scheme.chars().all(char::is_alphanumeric) => Err(Error::invalid(
            format!("`{scheme}://` is not supported"),
        )
        .with_help(
            "a location is a local path, or starts with s3://, gs:// or az://; that of a \
                 source may also start with https://",
        )),
        _ if written.is_empty() => Err(Error::invalid("the location is empty")),
        _ => Ok((None, expand_home(written))),
    }
}

/// `path`, with the home folder in place of a `~/` at its start.
fn expand_home(path: &str) -> String {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
        _ => path.to_owned(),
    }
}

/// Where the first folder or name with a wildcard starts in `path`. In a local path, such
/// characters in the name of something that exists stand for themselves.
fn glob_start(path: &str, is_local: bool) -> Option<usize> {
    let is_literal = |index: usize| {
        let name_end = path[index..]
            .find('/')
            .map_or(path.len(), |slash| index + slash);
        is_local && Path::new(&path[..name_end]).exists()
    };
    let (wildcard, _) = path
        .match_indices(['*', '?', '[', '{'])
        .find(|(index, _)| !is_literal(*index))?;
    Some(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1))
}

impl Location {
    /// Reads a local path, a `file://` URL or a URL in a bucket. Any of them may have wildcards.
    pub(crate) fn parse(written: &str) -> Result<Self> {
        let (bucket, mut base) = split_bucket(written)?;
        let mut glob = None;
        if let Some(start) = glob_start(&base, bucket.is_none()) {
            let pattern = base.split_off(start);
            glob =
                Some(Glob::try_new(&pattern).map_err(|error| Error::invalid(error).at(written))?);
        }
        Ok(Self {
            written: written.to_owned(),
            bucket,
            base,
            glob,
            stream: None,
        })
    }

    /// Reads the location of a source, which may also be a URL on the web, or `-`.
    pub(crate) fn of_source(written: &str) -> Result<Self> {
        let (bucket, base, stream) = if is_web_address(written) {
            let address = Address::parse(written)?;
            (Some(address.origin()), address.path(), Stream::Web(address))
        } else if ["-", "/dev/stdin"].contains(&written) {
            (None, "standard input".to_owned(), Stream::StandardInput)
        } else {
            return Self::parse(written);
        };
        Ok(Self {
            written: match &bucket {
                Some(origin) => format!("{origin}/{base}"),
                None => written.to_owned(),
            },
            bucket,
            base,
            glob: None,
            stream: Some(stream),
        })
    }

    /// The location of the archives that its path may lead into, as `a.zip/*.txt` does.
    pub(super) fn archives(&self) -> Option<Self> {
        let mut prefixes = (self.written.match_indices('/')).map(|(end, _)| &self.written[..end]);
        Self::parse(prefixes.find(|prefix| is_archive_path(prefix))?).ok()
    }

    pub(crate) fn is_standard_input(&self) -> bool {
        matches!(self.stream, Some(Stream::StandardInput))
    }

    /// Whether it has a wildcard.
    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// A URL such as `s3://bucket`, or `None` for this machine.
    pub(crate) fn bucket(&self) -> Option<&str> {
        self.bucket.as_deref()
    }

    /// Whether it is on this machine, and nothing is there.
    pub(crate) fn is_missing_folder(&self) -> bool {
        let exists = Path::new(".").join(&self.base).try_exists();
        self.bucket.is_none() && self.stream.is_none() && exists.is_ok_and(|exists| !exists)
    }

    /// Fails if it is in a bucket that does not exist.
    pub(crate) async fn check_bucket(&self) -> Result<()> {
        match &self.bucket {
            Some(bucket) => cloud::check_exists(bucket).await,
            None => Ok(()),
        }
    }

    /// The part before any wildcard, with a client if it is in a bucket.
    pub(crate) async fn resolve(&self) -> Result<StorePath> {
        Ok(match &self.bucket {
            Some(bucket) => StorePath::Remote {
                store: cloud::store(bucket).await?,
                key: self.base.clone(),
            },
            None if self.base.is_empty() => StorePath::Local(".".into()),
            None => StorePath::Local(self.base.clone().into()),
        })
    }

    /// `path`, which is in the same store, as the user would write it.
    pub(crate) fn shown(&self, path: &str) -> String {
        self.bucket
            .as_ref()
            .map_or_else(|| path.to_owned(), |bucket| format!("{bucket}/{path}"))
    }

    /// The part before any wildcard as a URL that is the same from any working folder, with no `/`
    /// at its end.
    pub(crate) fn url(&self) -> String {
        if self.bucket.is_some() {
            return self.shown(&self.base).trim_end_matches('/').to_owned();
        }
        let path = std::path::absolute(Path::new(".").join(&self.base)).unwrap_or_default();
        // Links are followed as far as the path exists.
        let real = path.ancestors().find_map(|folder| {
            let real_folder = folder.canonicalize().ok()?;
            Some(real_folder.join(path.strip_prefix(folder).ok()?))
        });
        format!(
            "file://{}",
            real.unwrap_or(path).to_string_lossy().trim_end_matches('/')
        )
    }

    /// The URL of the folder that has the last name of its path. It ends in `/`.
    pub(super) fn parent_url(&self) -> String {
        let name_start = self.base.rfind('/').map_or(0, |slash| slash + 1);
        let parent = Self {
            base: self.base[..name_start].to_owned(),
            ..self.clone()
        };
        parent.url() + "/"
    }

    /// Whether `other` is this location, or lies within it.
    pub(super) fn contains(&self, other: &Self) -> bool {
        let url_with_glob = |location: &Self| match &location.glob {
            Some(glob) => format!("{}/{}", location.url(), glob.matcher.glob()),
            None => location.url(),
        };
        let other = url_with_glob(other);
        url_with_glob(self) == other || self.covers()(&other)
    }

    /// A test of whether a file's URL is within this location.
    pub(crate) fn covers(&self) -> impl Fn(&str) -> bool {
        let own = self.url();
        move |url| match url.strip_prefix(&own).map(|rest| rest.strip_prefix('/')) {
            Some(Some(relative)) => self.glob.as_ref().is_none_or(|glob| glob.matches(relative)),
            _ => url == own,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
