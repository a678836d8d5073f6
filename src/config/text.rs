//! Reading the text files that users write: jobs and the configuration.

use std::fmt;
use std::path::Path;

use crate::{Error, Result};

/// The text of a file, by its byte order mark or else as UTF-8.
pub(crate) fn decode(bytes: &[u8], name: impl fmt::Display) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        (_, _, false) => Err(Error::invalid(format!("{name} holds a NUL character"))
            .with_help("if it is UTF-16, save it as UTF-8")),
        _ => Err(Error::invalid(format!("{name} is not UTF-8 text"))
            .with_help("save it with the encoding UTF-8")),
    }
}

/// The text of the file at `path`.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    decode(
        &std::fs::read(path)
            .map_err(|error| Error::io(format!("cannot read {}", path.display()), &error))?,
        path.display(),
    )
}
