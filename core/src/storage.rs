//! Rules for everything that pramen stores.

use std::fmt::Display;
use std::path::Path;

use crate::error::{Error, Result};

/// Makes `folder`, and any parents that it lacks, for their owner's eyes only.
pub fn create_private_folder(folder: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| {
        Error::io(
            format!("cannot make the folder {}", folder.display()),
            &error,
        )
    })
}

/// The refusal of something that a later release wrote.
pub fn newer_format(what: impl Display, found: i64, known: i64) -> Error {
    Error::invalid(format!(
        "{what} has format {found}, and this release of pramen reads formats up to {known}"
    ))
    .with_help("upgrade pramen")
}
