//! What the text of a path tells.

use crate::address::without_query_mark;

/// Whether a file or a folder called `name` is left out of every listing.
pub(super) fn is_hidden(name: &str) -> bool {
    // `_dt=2030` is a column, as it is to Spark; `~$book.csv` is an office program's lock.
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.starts_with("~$")
}

/// `path` up to and including its last `/`, and the name after that.
pub(super) fn split_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// `path` with a `/` at its end, unless it is empty.
pub(super) fn as_folder(path: &str) -> String {
    if path.is_empty() || path.ends_with('/') {
        path.to_owned()
    } else {
        format!("{path}/")
    }
}

/// Whether `path` is that of an archive.
pub(crate) fn is_archive_path(path: &str) -> bool {
    let extension = without_query_mark(path).rsplit_once('.');
    extension.is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("zip"))
}
