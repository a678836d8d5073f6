//! Which of a source's files a statement sees.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::bad_files::BadFiles;
use super::file::{File, Root};
use super::kind::ColumnKinds;
use super::location::StorePath;
use super::paths::as_folder;
use super::{RecordedFile, Source};
use crate::checkpoint::{Quota, Unit};

/// The files of a source that a statement sees.
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    /// Every file that was listed.
    pub(crate) all: Arc<[File]>,
    /// The files to load: those that the checkpoint has not loaded, or all if there is none.
    pub(crate) due: Arc<[File]>,
    /// The loaded files whose rows the statement needs too.
    pub(crate) earlier: Arc<EarlierFiles>,
    /// The kinds of value that the columns have had in the files that were loaded.
    pub(crate) kinds: Arc<ColumnKinds>,
    /// Limits how many of the due files one run takes.
    pub(crate) quota: Option<Arc<Quota>>,
    /// Takes the due files that turn out to be bad while their columns are learnt.
    pub(crate) bad_files: Arc<BadFiles>,
}

/// Files that earlier runs have loaded.
#[derive(Debug, Clone, Default)]
pub(crate) struct EarlierFiles {
    /// Those that can be read again, as they were then.
    pub(crate) present: Vec<File>,
    /// The others. Only their paths mean anything.
    pub(crate) gone: Vec<File>,
}

impl Selection {
    /// The selection in which all the files are due.
    pub(crate) fn of(all: Arc<[File]>) -> Self {
        Self {
            due: Arc::clone(&all),
            all,
            earlier: Arc::default(),
            kinds: Arc::default(),
            quota: None,
            bad_files: Arc::default(),
        }
    }

    /// The selection of `source` without its `bad_files`.
    pub(crate) fn without(self, source: &Source, bad_files: &Arc<BadFiles>) -> Self {
        if !source.skips_bad_files {
            return self;
        }
        Self {
            all: bad_files.others(source, &self.all).into(),
            due: bad_files.others(source, &self.due).into(),
            bad_files: Arc::clone(bad_files),
            ..self
        }
    }

    /// Only the due files.
    pub(crate) fn without_earlier(&self) -> Self {
        Self {
            earlier: Arc::default(),
            ..self.clone()
        }
    }

    /// Only the due files, for a second scan beside the one that loads them.
    pub(crate) fn due_again(&self) -> Self {
        let again = |file: &File| File {
            wants_digest: false,
            ..file.to_reread()
        };
        Self {
            due: self.due.iter().map(again).collect(),
            ..self.without_earlier()
        }
    }

    /// Only the earlier files.
    pub(crate) fn without_due(&self) -> Self {
        Self {
            due: Arc::default(),
            ..self.clone()
        }
    }

    /// Whether a due file has grown, so that an earlier run has loaded some of its rows.
    pub(crate) fn has_grown_files(&self) -> bool {
        self.due.iter().any(File::is_continued)
    }

    /// The files that the statement may read, whose columns it must therefore know.
    pub(super) fn files_in_view(&self) -> Vec<File> {
        in_order(&self.earlier.present, self.due.to_vec())
    }
}

/// The `earlier` files, which are read again, and the `due` ones, in the order of their paths.
pub(super) fn in_order(earlier: &[File], due: Vec<File>) -> Vec<File> {
    if earlier.is_empty() {
        return due;
    }
    let mut files: Vec<File> = earlier.iter().map(File::to_reread).chain(due).collect();
    files.sort_by(|one, other| one.listed().relative.cmp(&other.listed().relative));
    files
}

impl EarlierFiles {
    pub(crate) fn is_empty(&self) -> bool {
        self.present.is_empty() && self.gone.is_empty()
    }
}

impl File {
    fn to_reread(&self) -> Self {
        Self {
            is_reread: true,
            ..self.clone()
        }
    }
}

impl Source {
    /// Stand-ins for the files of those `units` that are this source's. They cannot be read.
    pub(crate) fn gone_files(&self, units: &[Unit]) -> Vec<File> {
        let root = Arc::new(Root {
            path: StorePath::Local(Default::default()),
            shown: as_folder(&self.location.shown(&self.location.base)),
            url: self.location.url() + "/",
        });
        let recorded_file = self.recorded_file();
        let recorded = units.iter().filter_map(|unit| recorded_file(&unit.key));
        let stand_in = |own: RecordedFile| File::new(&root, &own.relative, 0, UNIX_EPOCH);
        let mut files: Vec<File> = recorded.map(stand_in).collect();
        files.sort_by(|one, other| one.relative.cmp(&other.relative));
        files
    }
}
