//! Where files are: a file, a folder or a glob, on this machine or in a bucket.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use object_store::ObjectStore;

use super::cloud;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Location {
    /// As it was written.
    written: String,
    /// `s3://bucket`, or nothing for this machine.
    bucket: Option<String>,
    /// The part before any folder or name with a wildcard in it.
    pub(super) base: String,
    /// The rest.
    pub(super) glob: Option<Glob>,
}

#[derive(Debug, Clone)]
pub(super) struct Glob {
    matcher: GlobMatcher,
    /// How many names deep a match is; nothing with `**`.
    pub(super) depth: Option<usize>,
}

impl Glob {
    /// Extensions match in any letter case.
    pub(super) fn matches(&self, path: &str) -> bool {
        let name = path.rfind('/').map_or(0, |slash| slash + 1);
        let lowered = |dot: usize| {
            format!(
                "{}{}",
                &path[..name + dot],
                path[name + dot..].to_lowercase()
            )
        };
        self.matcher.is_match(path)
            || path[name..]
                .rmatch_indices('.')
                .take(2)
                .any(|(dot, _)| self.matcher.is_match(lowered(dot)))
    }
}

/// A path, with the means to reach it.
#[derive(Debug, Clone)]
pub(crate) enum Place {
    Local(PathBuf),
    Remote(Arc<dyn ObjectStore>, String),
}

impl Location {
    pub(crate) fn parse(written: &str) -> Result<Self> {
        let (bucket, path) = match written.split_once("://") {
            Some(("file", path)) => (
                None,
                percent_encoding::percent_decode_str(path)
                    .decode_utf8_lossy()
                    .into_owned(),
            ),
            Some((scheme, rest)) if cloud::SCHEMES.contains(&scheme) => {
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || bucket.contains(':') {
                    return Err(Error::invalid(
                        "a location must name a bucket, and hold no credentials",
                    ));
                }
                (Some(format!("{scheme}://{bucket}")), path.to_owned())
            }
            Some((scheme, _)) if scheme.chars().all(char::is_alphanumeric) => {
                return Err(
                    Error::invalid(format!("`{scheme}://` is not supported")).with_help(
                        "a location is a local path, or starts with s3://, gs:// or az://",
                    ),
                );
            }
            _ if written.is_empty() => return Err(Error::invalid("the location is empty")),
            _ => (
                None,
                written
                    .strip_prefix("~/")
                    .zip(std::env::home_dir())
                    .map_or_else(
                        || written.to_owned(),
                        |(rest, home)| home.join(rest).to_string_lossy().into_owned(),
                    ),
            ),
        };
        // Brackets in the name of something that exists are only brackets.
        let is_plain = |prefix: &str| bucket.is_none() && Path::new(prefix).exists();
        let mut wildcards = path
            .match_indices(['*', '?', '[', '{'])
            .map(|(index, _)| index);
        let Some(wildcard) = wildcards.find(|index| {
            !is_plain(
                path[*index..]
                    .find('/')
                    .map_or(&path, |slash| &path[..index + slash]),
            )
        }) else {
            return Ok(Self {
                written: written.to_owned(),
                bucket,
                base: path,
                glob: None,
            });
        };
        let (base, pattern) =
            path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let glob = GlobBuilder::new(pattern)
            .literal_separator(true)
            .build()
            .map_err(|error| Error::invalid(error).at(written))?;
        let depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
        Ok(Self {
            written: written.to_owned(),
            bucket,
            base: base.to_owned(),
            glob: Some(Glob {
                matcher: glob.compile_matcher(),
                depth,
            }),
        })
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// `s3://bucket`, or nothing for this machine.
    pub(crate) fn bucket(&self) -> Option<&str> {
        self.bucket.as_deref()
    }

    /// Fails if it is in a bucket that does not exist.
    pub(crate) async fn check_bucket(&self) -> Result<()> {
        match &self.bucket {
            Some(bucket) => cloud::check_exists(bucket).await,
            None => Ok(()),
        }
    }

    /// Where the part before any wildcard is.
    pub(crate) async fn place(&self) -> Result<Place> {
        Ok(match &self.bucket {
            Some(bucket) => Place::Remote(cloud::store(bucket).await?, self.base.clone()),
            None => Place::Local(if self.base.is_empty() {
                ".".into()
            } else {
                self.base.clone().into()
            }),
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
            Some(
                folder
                    .canonicalize()
                    .ok()?
                    .join(path.strip_prefix(folder).ok()?),
            )
        });
        format!(
            "file://{}",
            real.unwrap_or(path).to_string_lossy().trim_end_matches('/')
        )
    }

    /// Whether `other` is this, or within it.
    pub(super) fn contains(&self, other: &Self) -> bool {
        let whole = |location: &Self| {
            location.glob.iter().fold(location.url(), |base, glob| {
                format!("{base}/{}", glob.matcher.glob())
            })
        };
        whole(self) == whole(other) || self.covers()(&whole(other))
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
