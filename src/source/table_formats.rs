//! The folders of Delta, Iceberg and Hudi tables. Their Parquet files include deleted rows and old
//! versions, and only a log of theirs tells which.

use std::path::Path;

use crate::Error;

/// The hidden folder that each format keeps its log in.
const LOG_FOLDERS: [(&str, &str); 2] = [("_delta_log", "Delta"), (".hoodie", "Hudi")];

/// The format of the table that the entry at `path`, within a listing, gives away.
pub(super) fn shown_by_entry(path: &str) -> Option<&'static str> {
    let has_part = |name| path.split('/').any(|part| part == name);
    let is_iceberg = has_part("metadata") && path.ends_with(".metadata.json");
    let by_log = LOG_FOLDERS.into_iter().find(|(name, _)| has_part(name));
    by_log
        .map(|(_, format)| format)
        .or(is_iceberg.then_some("Iceberg"))
}

/// The format of the table whose folder is the local `folder`, or holds it. It blocks.
pub(super) fn around(folder: &Path) -> Option<&'static str> {
    let folder = folder.canonicalize().ok()?;
    folder.ancestors().find_map(|own| {
        if let Some((_, format)) = LOG_FOLDERS.iter().find(|(name, _)| own.join(name).is_dir()) {
            return Some(*format);
        }
        let table = own.parent().filter(|_| own.ends_with("data"))?;
        let mut entries = table.join("metadata").read_dir().ok()?.flatten();
        entries
            .find_map(|entry| shown_by_entry(&format!("metadata/{}", entry.file_name().display())))
    })
}

/// The error for reading the files of a table in `format` as if they were its rows.
pub(super) fn refusal(format: &str) -> Error {
    Error::invalid(format!(
        "this is a table in the format {format}, whose files may hold rows that it has deleted"
    ))
    .with_help("export the table to plain Parquet first")
}
