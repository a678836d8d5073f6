//! Which state folders a user's jobs have kept their progress in.
//!
//! The progress of a spool or of a `COPY` is in the state folder, whose path is relative unless it
//! is given. Started from another working folder, the job would find none, and load every file
//! again. So each job leaves a pointer to its state folder in one place for each user. Pointers are
//! only hints: one that cannot be read or written is no error.

use std::path::{Path, PathBuf};

/// The pointer from one source and one target to a state folder.
#[derive(Debug, Clone)]
pub(crate) struct StatePointer {
    /// The folder of all the user's pointers.
    folder: PathBuf,
    /// How the names of the pointers for this source and target start.
    prefix: String,
    /// The absolute path of the state folder.
    state_dir: PathBuf,
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..24].to_owned()
}

impl StatePointer {
    /// For a job that loads the URL `source` into `target`. `None` if `state_dir` is the same from
    /// any working folder, or the user has no home.
    pub(crate) fn new(state_dir: &Path, source: &str, target: &str) -> Option<Self> {
        if state_dir.is_absolute() {
            return None;
        }
        let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let home = configured
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
        let absolute = std::path::absolute(state_dir).ok()?;
        Some(Self {
            folder: home.join("pramen/state-folders"),
            prefix: hash(format!("{source}\n{target}").as_bytes()),
            state_dir: absolute.canonicalize().unwrap_or(absolute),
        })
    }

    pub(crate) fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    fn path(&self) -> PathBuf {
        let state_dir = hash(self.state_dir.as_os_str().as_encoded_bytes());
        self.folder.join(format!("{}-{state_dir}", self.prefix))
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.path().exists()
    }

    /// Each pointer's path, with the state folder that it names.
    fn all(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let text = std::fs::read_to_string(entry.path()).ok()?;
            Some((entry.path(), text.strip_suffix('\n')?.into()))
        })
    }

    /// Another state folder that the same source and target have used, and that is still there.
    pub(crate) fn other_state_dir(&self) -> Option<PathBuf> {
        let is_for_job = |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(self.prefix.as_bytes())
        };
        self.all()
            .find(|(path, state_dir)| {
                is_for_job(path) && *state_dir != self.state_dir && state_dir.is_dir()
            })
            .map(|(_, state_dir)| state_dir)
    }

    /// Saves it, and removes the pointers to folders that are gone.
    pub(crate) fn save(&self) {
        for (path, state_dir) in self.all() {
            if state_dir.try_exists().is_ok_and(|exists| !exists) {
                let _ = std::fs::remove_file(path);
            }
        }
        if pramen_core::create_private_folder(&self.folder).is_ok() {
            let _ = std::fs::write(self.path(), format!("{}\n", self.state_dir.display()));
        }
    }
}
