//! The options with which a source asks for a checkpoint.

use std::time::Duration;

use crate::{Error, Options, Result};

/// What to do with a loaded file that has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnChange {
    /// Fail the run.
    Error,
    /// Load all of it again.
    Reload,
    /// Delete its rows from the table, and load all of it again.
    Replace,
    /// Leave it out.
    Skip,
}

/// A source's checkpoint options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Empty for `checkpoint true`.
    pub(crate) name: String,
    /// With `None`, a text file that has only grown gives its new lines, and any other is an error.
    pub(crate) on_change: Option<OnChange>,
    /// `on_delete 'remove'`: the rows of a loaded file that is gone are deleted from the table.
    pub(crate) removes_deleted: bool,
    /// How many files one run may take.
    pub(crate) max_files: Option<usize>,
    /// A file that was modified more recently than this waits for a later run.
    pub(crate) min_age: Option<Duration>,
}

impl Checkpoint {
    /// Takes its options out of `options`. Returns `None` for a source without a checkpoint.
    pub(crate) fn read(options: &mut Options) -> Result<Option<Self>> {
        let name = options
            .text("checkpoint")
            .filter(|name| !name.eq_ignore_ascii_case("false"));
        let on_change = options.choice(
            "on_change",
            &[
                ("error", OnChange::Error),
                ("reload", OnChange::Reload),
                ("replace", OnChange::Replace),
                ("skip", OnChange::Skip),
            ],
        )?;
        let on_delete = options.choice("on_delete", &[("keep", false), ("remove", true)])?;
        let max_files = options.number("max_files", 1)?;
        let min_age = options.duration("min_age")?;
        let Some(mut name) = name else {
            if on_change.is_some()
                || on_delete.is_some()
                || max_files.is_some()
                || min_age.is_some()
            {
                return Err(Error::invalid(
                    "`on_change`, `on_delete`, `max_files` and `min_age` need the option `checkpoint`",
                ));
            }
            return Ok(None);
        };
        if name.eq_ignore_ascii_case("true") {
            name.clear();
        }
        Ok(Some(Self {
            name,
            on_change,
            removes_deleted: on_delete.unwrap_or(false),
            max_files,
            min_age,
        }))
    }

    /// Whether it deletes the rows of files that have changed or gone.
    pub(crate) fn mirrors(&self) -> bool {
        self.on_change == Some(OnChange::Replace) || self.removes_deleted
    }
}
