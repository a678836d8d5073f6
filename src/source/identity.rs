//! How a checkpoint knows a file: by its key and its version, and after a move by its traits.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use object_store::ObjectStoreExt;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::compression::without_compression_extension;
use super::error::store_error;
use super::file::File;
use super::location::StorePath;
use super::paths::split_name;
use super::{Source, cloud};
use crate::address::is_web_address;
use crate::checkpoint::{Checkpoint, Traits, Unit, Version};
use crate::run::{Digest, Run};
use crate::{Error, Result};

fn nanoseconds(time: SystemTime) -> u128 {
    let since_epoch = time.duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos()
}

impl File {
    /// The key under which `checkpoint` records this file. A named checkpoint leaves the root out,
    /// so that the folder can move.
    pub(crate) fn key(&self, checkpoint: &Checkpoint) -> String {
        let relative = &self.listed().relative;
        if checkpoint.name.is_empty() {
            [self.root.url.as_str(), relative].concat()
        } else {
            relative.clone()
        }
    }

    pub(crate) fn version(&self) -> Version {
        let time = || {
            itoa::Buffer::new()
                .format(nanoseconds(self.modified))
                .into()
        };
        Version {
            size: self.listed().size,
            tag: self.etag.clone().unwrap_or_else(time) + self.unpacked_as,
        }
    }

    /// This version of the file as a unit of `checkpoint`, without its content.
    pub(crate) fn unit(&self, checkpoint: &Checkpoint) -> Unit {
        Unit::new(self.key(checkpoint), self.version())
    }

    pub(crate) fn traits(&self) -> Traits {
        let seed = self.folder_columns_hash();
        let name = without_compression_extension(split_name(&self.relative).1);
        let time = xxh3_64_with_seed(&nanoseconds(self.modified).to_le_bytes(), seed);
        // A number alone is soon given to another file.
        let inode = self.created.map(|created| {
            let both = nanoseconds(created) << 64 | u128::from(self.inode);
            xxh3_64_with_seed(&both.to_le_bytes(), seed)
        });
        Traits {
            name: xxh3_64_with_seed(name.as_bytes(), seed),
            time,
            inode: inode.unwrap_or(time),
        }
    }

    /// A hash of its `key=value` folders; 0 if it has none.
    pub(super) fn folder_columns_hash(&self) -> u64 {
        let folders = split_name(&self.relative).0.split('/');
        let columns = folders.filter(|folder| folder.contains('='));
        columns.fold(0, |hash, folder| xxh3_64_with_seed(folder.as_bytes(), hash))
    }

    /// Whether it is at `key`, but for the extension of a compression.
    pub(crate) fn is_at(&self, checkpoint: &Checkpoint, key: &str) -> bool {
        without_compression_extension(&self.key(checkpoint)) == without_compression_extension(key)
    }

    /// Its digest, if `run` has read it for one.
    pub(crate) fn digest_in(&self, run: &Run) -> Option<Digest> {
        run.digests.lock().get(&self.hash_of_version()).copied()
    }

    pub(super) fn note_digest(&self, run: &Run, digest: Digest) {
        run.digests.lock().insert(self.hash_of_version(), digest);
    }

    fn hash_of_version(&self) -> u64 {
        let seed = xxh3_64(self.root.url.as_bytes()) ^ nanoseconds(self.modified) as u64;
        xxh3_64_with_seed(self.relative.as_bytes(), seed)
    }

    /// Whether it is a local file that seems to stop within a line.
    fn ends_within_line(&self) -> bool {
        let last_bytes = || {
            let mut handle = self.open_local().ok()??;
            // In UTF-16 a line end has two bytes.
            let start = self.size.saturating_sub(2);
            handle.seek(SeekFrom::Start(start)).ok()?;
            let mut bytes = Vec::new();
            handle.take(2).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        let is_line_end =
            |bytes: Vec<u8>| matches!(bytes[..], [] | [.., b'\n' | b'\r'] | [b'\n' | b'\r', 0]);
        !self.looks_compressed() && !last_bytes().is_none_or(is_line_end)
    }

    /// Where a local file really is, and whether its path leads there through a symbolic link.
    fn real_path(&self) -> Option<(PathBuf, bool)> {
        let StorePath::Local(folder) = &self.root.path else {
            return None;
        };
        let folder = Path::new(".").join(folder).canonicalize().ok()?;
        let path = folder.join(&self.relative);
        let real = path.canonicalize().ok()?;
        let is_symbolic = real != path;
        Some((real, is_symbolic))
    }

    /// Whether it is a link to `other`. Two hard links in different partitions are two files: tools
    /// make such links out of equal files, to save space.
    fn is_link_to(&self, other: &Self) -> bool {
        let Some(((real, is_symbolic), (others, _))) = self.real_path().zip(other.real_path())
        else {
            return false;
        };
        let place = |path: &Path| {
            let metadata = path.metadata().ok().filter(|own| own.nlink() > 1)?;
            Some((metadata.dev(), metadata.ino()))
        };
        let may_be_same = [0, other.folder_columns_hash()].contains(&self.folder_columns_hash());
        real == others
            || ((is_symbolic || may_be_same)
                && place(&real).is_some_and(|own| Some(own) == place(&others)))
    }
}

/// The indices of those `files` that are links to others among them. Of several paths to one file,
/// that with the lowest `rank` is the file. Rank 0 is never taken for a link.
pub(crate) fn links_among(files: &[File], rank: impl Fn(&File) -> u8) -> Vec<usize> {
    let mut by_inode: HashMap<u64, Vec<usize>> = HashMap::new();
    let mut inodes: Vec<u64> = files.iter().map(|file| file.inode).collect();
    inodes.sort_unstable();
    for pair in inodes.windows(2) {
        if pair[0] == pair[1] && pair[0] != 0 {
            by_inode.entry(pair[0]).or_default();
        }
    }
    for (index, file) in files.iter().enumerate() {
        if let Some(paths) = by_inode.get_mut(&file.inode) {
            paths.push(index);
        }
    }
    let mut links = Vec::new();
    for mut paths in by_inode.into_values() {
        paths.sort_by_cached_key(|index| {
            let file = &files[*index];
            let is_symbolic = file.real_path().is_some_and(|(_, is_symbolic)| is_symbolic);
            (
                rank(file) > 0,
                is_symbolic,
                rank(file),
                file.folder_columns_hash() == 0,
            )
        });
        let first = &files[paths[0]];
        let is_link = |index: &usize| rank(&files[*index]) > 0 && files[*index].is_link_to(first);
        links.extend(paths[1..].iter().copied().filter(is_link));
    }
    links.sort_unstable();
    links
}

impl Source {
    /// Whether `file` is text whose last line may still be on its way.
    pub(crate) fn may_be_cut_short(&self, file: &File) -> bool {
        self.format.has_lines() && !file.is_archive() && file.ends_within_line()
    }

    /// Whether there is a file at `key`, which is a key of the source's checkpoint. That may be
    /// outside its location.
    pub(crate) async fn has_file_at(&self, key: &str) -> Result<bool> {
        let url = match self.is_checkpoint_named() {
            true => format!("{}/{key}", self.location.url()),
            false => key.to_owned(),
        };
        let Some((scheme, rest)) = url.split_once("://") else {
            return Ok(false);
        };
        if is_web_address(&url) {
            return Ok(false);
        }
        if scheme == "file" {
            return Ok(Path::new(rest).exists());
        }
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let store = cloud::store(&format!("{scheme}://{bucket}")).await?;
        let path = cloud::path_of(path).map_err(Error::invalid)?;
        match store.head(&path).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(store_error(&error, &url)),
        }
    }
}
