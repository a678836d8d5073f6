//! Locations that lead into archives, as `a.zip/*.txt` does. Each member that they name is listed,
//! and recorded by a checkpoint, as a file of its own.

use std::sync::Arc;

use super::Source;
use super::archive::members;
use super::file::{File, Member, Root, Storage};
use super::paths::{as_folder, split_name};
use crate::{Cause, Error, Result};

impl Source {
    /// The members of `archives` that the source's location names, as in `a.zip/*.txt`. Their paths
    /// start from the location, as those of a folder's files do.
    pub(super) async fn named_members(&self, archives: Vec<File>) -> Result<Vec<File>> {
        let location = &self.location;
        let contents = self.for_each_file(archives, |_, archive| members(archive));
        let all = contents.await?.into_iter().collect::<Result<Vec<_>>>()?;
        let all: Vec<File> = all.into_iter().flatten().collect();
        let whole = location.shown(&location.base);
        let single = all.iter().find(|member| member.shown() == whole);
        let (shown, url) = match single {
            Some(_) => (split_name(&whole).0.to_owned(), location.parent_url()),
            None => (as_folder(&whole), location.url() + "/"),
        };
        let Some(first) = all.first() else {
            return Ok(Vec::new());
        };
        let path = first.root.path.clone();
        let root = Arc::new(Root { path, shown, url });
        let listed = |file: &File| {
            let member = file.member()?;
            let shown = file.shown();
            let relative = shown.strip_prefix(&root.shown)?;
            Some(File {
                etag: Some(format!("crc32 {}", member.entry.checksum)),
                storage: Storage::Member(Arc::new(Member {
                    archive: Arc::clone(&member.archive),
                    entry: member.entry.clone(),
                    is_listed: true,
                })),
                ..File::new(&root, relative, file.size, file.modified)
            })
        };
        let files: Vec<File> = match single {
            Some(member) => listed(member).into_iter().collect(),
            None => all.iter().filter_map(listed).collect(),
        };
        if files.is_empty() {
            let names = all
                .iter()
                .filter_map(|file| Some(&file.member()?.entry.name));
            return Err(Error::invalid("the archive has no such member")
                .caused_by(Cause::NoFilesYet)
                .at(location)
                .with_help(format!("it has {}", crate::value::name::listed(names))));
        }
        Ok(files)
    }
}
