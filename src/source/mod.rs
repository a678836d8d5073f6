//! Files as tables: listing them, learning their columns, and reading them without changing a
//! value.

pub(crate) mod cloud;
mod columnar;
mod columns;
mod file;
mod listing;
mod location;
mod path_columns;
mod scan;
#[cfg(feature = "cluster")]
mod slice;
mod table;
mod text;

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;

pub(crate) use self::columns::Depth;
pub(crate) use self::file::File;
pub(crate) use self::listing::Listings;
pub(crate) use self::location::{Location, Place};
pub(crate) use self::path_columns::NULL_FOLDER;
pub(crate) use self::scan::FileScan;
#[cfg(feature = "cluster")]
pub(crate) use self::slice::Description as SliceDescription;
#[cfg(feature = "cluster")]
pub(crate) use self::slice::Slice;
pub(crate) use self::table::{FileTable, Selection};
use self::text::TextOptions;
pub(crate) use self::text::{BOOLEANS, character};
use crate::checkpoint::Checkpoint;
use crate::{Error, Options, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Format {
    Parquet,
    Csv,
    Json,
    Arrow,
}

impl Format {
    const ALL: [Self; 4] = [Self::Parquet, Self::Csv, Self::Json, Self::Arrow];

    /// The usual one first.
    pub(crate) fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Parquet => &["parquet", "parq", "pq"],
            Self::Csv => &["csv", "tsv", "tab", "psv"],
            Self::Json => &["json", "jsonl", "ndjson"],
            Self::Arrow => &["arrow", "arrows", "feather", "ipc"],
        }
    }

    /// The word after `STORED AS`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        Self::of_path(&format!(".{name}")).ok_or_else(|| {
            Error::invalid(format!("`{name}` is not a format"))
                .with_help("the formats are PARQUET, CSV, JSON and ARROW")
        })
    }

    /// By the extension, in any letter case, before that of any compression.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        let (stem, last) = path.rsplit_once('.')?;
        let extension = if is_compression(last) {
            stem.rsplit_once('.')?.1
        } else {
            last
        };
        Self::ALL
            .into_iter()
            .find(|format| is_any(extension, format.extensions()))
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }
}

fn is_any(extension: &str, known: &[&str]) -> bool {
    known
        .iter()
        .any(|known| known.eq_ignore_ascii_case(extension))
}

fn is_compression(extension: &str) -> bool {
    is_any(extension, &["gz", "gzip", "zst", "zstd"])
}

/// What `CREATE EXTERNAL TABLE` says. Each statement that reads it makes a [`FileTable`] of it.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) name: String,
    format: Format,
    pub(crate) location: Location,
    declared: Fields,
    pub(crate) checkpoint: Option<Checkpoint>,
    text: TextOptions,
    /// A column that a CSV file lacks is NULL there.
    allows_missing_columns: bool,
    file_column: Option<String>,
    /// As they were given.
    #[cfg(feature = "cluster")]
    options: Vec<(String, String)>,
}

impl Source {
    pub(crate) fn try_new(
        name: &str,
        format: Format,
        location: &str,
        declared: Fields,
        given: Vec<(String, String)>,
    ) -> Result<Arc<Self>> {
        let mut options =
            Options::try_new(given.iter().map(|(key, value)| (plain_option(key), value)))?;
        let source = Self {
            name: name.to_owned(),
            format,
            location: Location::parse(location)?,
            declared,
            checkpoint: Checkpoint::read(&mut options)?,
            text: TextOptions::read(format, &mut options)?,
            allows_missing_columns: options
                .choice("missing_columns", &[("error", false), ("null", true)])?
                .unwrap_or(false),
            file_column: options.text("file_column"),
            #[cfg(feature = "cluster")]
            options: given,
        };
        options.finish()?;
        Ok(Arc::new(source))
    }

    pub(crate) fn is_text(&self) -> bool {
        self.format.is_text()
    }

    /// If it is checkpointed, a text that is the same for two sources that share their progress.
    pub(crate) fn progress_name(&self) -> Option<String> {
        let name = &self.checkpoint.as_ref()?.name;
        Some(if name.is_empty() {
            self.location.url()
        } else {
            name.clone()
        })
    }

    /// Whether a target that has loaded a file of one may pass over a file of the other.
    pub(crate) fn shares_units_with(&self, other: &Self) -> bool {
        self.checkpoint
            .as_ref()
            .zip(other.checkpoint.as_ref())
            .is_some_and(|(own, others)| {
                let has_same_files = self.format == other.format
                    && (self.location.contains(&other.location)
                        || other.location.contains(&self.location));
                own.name == others.name && (!own.name.is_empty() || has_same_files)
            })
    }

    pub(crate) fn declares_columns(&self) -> bool {
        !self.declared.is_empty()
    }

    /// The source that `FROM 'in/*.csv'` names.
    pub(crate) fn of_path(path: &str) -> Result<Arc<Self>> {
        let unknown = || {
            Error::invalid(format!("cannot tell the format of '{path}' from its name")).with_help(
                "use a glob such as 'folder/**/*.csv', or CREATE EXTERNAL TABLE ... STORED AS",
            )
        };
        Self::try_new(
            "t",
            Format::of_path(path).ok_or_else(unknown)?,
            path,
            Fields::empty(),
            Vec::new(),
        )
    }
}

/// Our name for an option that may be spelled DataFusion's way.
pub(crate) fn plain_option(key: &str) -> String {
    match key.to_lowercase().trim_start_matches("format.") {
        "has_header" => "header",
        "null_value" => "null",
        other => other,
    }
    .to_owned()
}
