//! The file formats, a folder for each, and the one list of them.
//!
//! In each folder, `mod.rs` has the [`Descriptor`] and the [`FileFormat`], `read.rs` the reading,
//! and `write.rs` the encoder for `COPY ... TO`. A text format finds out in `sniff.rs` how a file
//! is written.

mod arrow;
pub(super) mod csv;
#[cfg(feature = "documents")]
mod document;
#[cfg(test)]
mod example;
pub(super) mod json;
mod parquet;
#[cfg(feature = "workbooks")]
mod xlsx;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::compression::is_compression_extension;
use super::file_format::{Descriptor, EncoderFactory, FileFormat, Rows};
use super::paths::is_archive_path;
use crate::address::without_query_mark;
use crate::{Error, Options, Result};

/// Every format, in the order in which messages list them.
const FORMATS: &[&Descriptor] = &[
    &parquet::FORMAT,
    &csv::FORMAT,
    &json::FORMAT,
    &arrow::FORMAT,
    #[cfg(feature = "workbooks")]
    &xlsx::FORMAT,
    #[cfg(feature = "documents")]
    &document::FORMAT,
    #[cfg(test)]
    &example::FORMAT,
];

/// One of the file formats, without any options.
#[derive(Clone, Copy)]
pub(crate) struct Format(&'static Descriptor);

impl Format {
    /// What `COPY` writes into a folder when nothing names a format.
    pub(crate) const DEFAULT_FOR_FOLDERS: Self = Self(&parquet::FORMAT);

    fn all() -> impl Iterator<Item = Self> {
        FORMATS.iter().copied().map(Self)
    }

    /// Every word that may follow `STORED AS`, in upper case, aliases included.
    pub(crate) fn all_names() -> impl Iterator<Item = &'static str> {
        Self::all().flat_map(|format| format.0.names.iter().copied())
    }

    /// The format for a word after `STORED AS`, in any letter case. The word is read as an
    /// extension would be, so `csv.gz` names CSV too.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let as_path = format!(".{name}");
        extension_of(&as_path)
            .and_then(|word| Self::all().find(|format| contains(format.0.names, word)))
            .ok_or_else(|| {
                Error::invalid(format!("`{name}` is not a format"))
                    .with_help(format!("the formats are {}", list(Self::all(), "and")))
            })
    }

    /// The format that the extension of `path` stands for, in any letter case.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        // `a.csv.zip` tells what is in it.
        let path = match path.rsplit_once('.') {
            Some((stem, _)) if is_archive_path(path) => stem,
            _ => path,
        };
        let extension = extension_of(path)?;
        Self::all().find(|format| contains(format.0.extensions, extension))
    }

    /// The format in which `COPY` writes a file at `path`, if that tells one.
    pub(crate) fn to_write(path: &str) -> Option<Self> {
        Self::of_path(path).filter(|format| format.0.writer.is_some() && !is_archive_path(path))
    }

    /// Its usual word after `STORED AS`.
    pub(crate) fn name(self) -> &'static str {
        self.0.names[0]
    }

    /// Its usual extension, without a dot.
    pub(crate) fn extension(self) -> &'static str {
        self.0.extensions[0]
    }

    /// Whether `path` has one of its extensions.
    pub(super) fn matches_path(self, path: &str) -> bool {
        self.takes_any_file()
            || extension_of(path).is_some_and(|extension| contains(self.0.extensions, extension))
    }

    /// Whether a folder's files are all its own, whatever their names.
    pub(super) fn takes_any_file(self) -> bool {
        matches!(self.0.rows, Rows::Files { .. })
    }

    /// Whether its own files may be zip files.
    pub(super) fn is_zip_itself(self) -> bool {
        matches!(self.0.rows, Rows::Cells | Rows::Files { .. })
    }

    /// The column that has each row's path, even if the source names none.
    pub(super) fn path_column(self) -> Option<&'static str> {
        match self.0.rows {
            Rows::Files { path_column } => Some(path_column),
            _ => None,
        }
    }

    /// Roughly how much memory it takes to read a file of `size` bytes; 0 if that is a stream.
    pub(super) fn held_bytes(self, size: u64) -> u64 {
        match self.0.rows {
            Rows::Lines | Rows::Columns => 0,
            // The strings of a workbook, unpacked; or the bytes of a document, and its text.
            Rows::Cells | Rows::Files { .. } => size.saturating_mul(3),
        }
    }

    /// Whether its records are counted by their lines, and a file may grow by more of them.
    pub(super) fn has_lines(self) -> bool {
        self.0.rows == Rows::Lines
    }

    /// Whether its files state no types, so that these are inferred from values.
    pub(crate) fn is_text(self) -> bool {
        matches!(self.0.rows, Rows::Lines | Rows::Cells)
    }

    /// Whether its files can hold an interval's months, days and time.
    pub(crate) fn holds_intervals(self) -> bool {
        self != Self(&parquet::FORMAT)
    }

    /// Sets it up for reading, with those of a source's `options` that it knows.
    pub(super) fn reader(self, options: &mut Options) -> Result<Arc<dyn FileFormat>> {
        (self.0.reader)(options)
    }

    /// Sets it up for `COPY ... TO path`, or fails if it can only be read.
    pub(crate) fn writer(
        self,
        path: &str,
        options: &mut Options,
    ) -> Result<Arc<dyn EncoderFactory>> {
        match self.0.writer {
            Some(writer) => writer(path, options),
            None => Err(
                Error::invalid(format!("COPY cannot write {} files", self.name()))
                    .at(path)
                    .with_help(format!("it writes {}", Self::writable_names("and"))),
            ),
        }
    }

    /// The formats that `COPY` can write, for a message. `conjunction` stands before the last.
    pub(crate) fn writable_names(conjunction: &str) -> String {
        list(
            Self::all().filter(|format| format.0.writer.is_some()),
            conjunction,
        )
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Format {}

impl Hash for Format {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The extension of `path`, before that of any compression: `csv` for both `a.csv` and `a.csv.gz`.
fn extension_of(path: &str) -> Option<&str> {
    let (stem, last) = without_query_mark(path).rsplit_once('.')?;
    if is_compression_extension(last) {
        Some(stem.rsplit_once('.')?.1)
    } else {
        Some(last)
    }
}

fn contains(words: &[&str], word: &str) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// The names of `formats` as `A, B and C`.
fn list(formats: impl Iterator<Item = Format>, conjunction: &str) -> String {
    let names: Vec<&str> = formats.map(Format::name).collect();
    match names.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} {conjunction} {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_name_and_extension_stands_for_one_format() {
        for format in Format::all() {
            assert_eq!(Format::named(format.name()), Ok(format));
            for name in format.0.names {
                assert_eq!(*name, name.to_uppercase());
                assert_eq!(Format::named(&name.to_lowercase()), Ok(format));
            }
            assert!(format.matches_path(&format!("a.{}", format.extension())));
            for extension in format.0.extensions {
                let path = format!("in/a.{}.gz", extension.to_uppercase());
                assert_eq!(Format::of_path(&path), Some(format));
            }
        }
        let names: HashSet<&str> = Format::all_names().collect();
        assert_eq!(names.len(), Format::all_names().count());
        assert!(names.contains("NDJSON"));
    }

    #[test]
    fn a_format_with_no_writer_is_refused_by_name() {
        const READ_ONLY: Descriptor = Descriptor {
            names: &["TOY"],
            writer: None,
            ..arrow::FORMAT
        };
        let refused = Format(&READ_ONLY).writer("out.toy", &mut Options::default());
        assert_eq!(
            refused.unwrap_err().message(),
            "COPY cannot write TOY files"
        );
    }
}
