//! The files of `--file`, which run as one job.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::config::{decode, read_text};
use crate::source::note_job_on_standard_input;
use crate::{Error, Result};

/// Ends a file's last statement, and any comment on its last line.
const SEPARATOR: &str = "\n;\n";

/// The name and the text of each file, in order.
#[derive(Default)]
pub(super) struct JobFiles(Vec<(String, String)>);

impl JobFiles {
    /// Reads `paths`, among which `-` is standard input. It blocks.
    pub(super) fn read(paths: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| match path == Path::new("-") {
            true => Ok(("standard input".to_owned(), standard_input()?)),
            false => Ok((path.to_string_lossy().into_owned(), read_text(path)?)),
        };
        paths.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The job's text.
    pub(super) fn text(&self) -> String {
        let texts: Vec<&str> = self.0.iter().map(|(_, text)| &**text).collect();
        texts.join(SEPARATOR)
    }

    /// `error` as it points into one of several files, with that file's text. `None` if there is
    /// only one, or if it points into none.
    pub(super) fn locate(&self, error: &Error) -> Option<(Error, &str)> {
        let (mut line, column) = error.position().filter(|_| self.0.len() > 1)?;
        for (name, text) in &self.0 {
            let lines = format!("{text}{SEPARATOR}").matches('\n').count() as u64;
            if line <= lines {
                return Some((error.clone().within_file(name, line, column), text));
            }
            line -= lines;
        }
        None
    }
}

fn standard_input() -> Result<String> {
    note_job_on_standard_input();
    let mut bytes = Vec::new();
    std::io::stdin()
        .read_to_end(&mut bytes)
        .map_err(|error| Error::io("cannot read standard input", &error))?;
    decode(&bytes, "standard input")
}
