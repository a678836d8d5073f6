//! Keys with an empty name in them, such as `in//a.csv`. S3 allows those, and the paths of
//! `object_store` do not. So a path has a placeholder for each, which requests are rid of.

use std::sync::LazyLock;

use object_store::path::{Error, Path};
use regex::{Captures, Regex};

/// A character that Unicode keeps for private use, and how a URL writes it.
const PLACEHOLDER: &str = "\u{10fffd}";
pub(super) const PLACEHOLDER_IN_URL: &str = "%F4%8F%BF%BD";

fn with_placeholders(key: &str) -> String {
    let names = key.split('/');
    let names = names.map(|name| if name.is_empty() { PLACEHOLDER } else { name });
    names.collect::<Vec<_>>().join("/")
}

/// The path for an object's `key`, or for a folder if that is empty or ends in `/`.
pub(in crate::source) fn path_of(key: &str) -> Result<Path, Error> {
    match key {
        "" => Ok(Path::default()),
        _ => Path::parse(with_placeholders(key.strip_suffix('/').unwrap_or(key))),
    }
}

/// The key that a listing's `path` stands for.
pub(in crate::source) fn key_of(path: &Path) -> String {
    path.as_ref().replace(PLACEHOLDER, "")
}

/// S3's answer to a listing, with placeholders in its keys.
pub(super) fn listing_with_placeholders(xml: &str) -> String {
    static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("<Key>([^<]+)</Key>").ok());
    let replace = |found: &Captures| format!("<Key>{}</Key>", with_placeholders(&found[1]));
    match &*KEY {
        Some(key) => key.replace_all(xml, replace).into_owned(),
        None => xml.to_owned(),
    }
}
