//! Files as tables: listing them, learning their columns, and reading them without changing a
//! value.
//!
//! A [`Source`] is what `CREATE EXTERNAL TABLE` defines. For each statement its files are listed
//! (`listing`) and their columns found (`infer`, `path_columns`), which gives a [`FileTable`]. The
//! table plans a [`FileScan`], and the scan hands each file to the source's format as a `task`.
//! The members of an `archive`, a `download` and `standard_input` are files too.
//! A checkpoint knows a file by its `identity` and its `content`.
//!
//! Each format is a folder in `formats`, behind the trait in `file_format`. What formats share lies
//! below them, and knows none of them: `text` for records in text, `columnar` for files that hold
//! Arrow arrays, and `convert` for turning text into typed values.

mod archive;
mod bad_files;
mod bounds;
pub(crate) mod cloud;
mod column;
mod columnar;
mod compression;
mod content;
mod convert;
mod declaration;
mod digest;
mod download;
mod error;
mod expansion;
mod file;
mod file_format;
mod formats;
mod headings;
mod identity;
mod infer;
mod kind;
mod listing;
mod location;
mod named_members;
mod path_columns;
mod paths;
mod recorded;
mod scan;
mod selection;
#[cfg(feature = "cluster")]
mod slice;
mod standard_input;
mod table;
mod table_formats;
mod task;
mod text;
mod unpack;
#[cfg(any(feature = "documents", feature = "workbooks"))]
mod xml;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields};

pub(crate) use self::bad_files::{BadFile, BadFiles};
pub(crate) use self::content::Likeness;
use self::declaration::Declaration;
pub(crate) use self::error::store_error;
pub(crate) use self::file::File;
use self::file_format::FileFormat;
pub(crate) use self::file_format::{EncodeError, Encoder, EncoderFactory};
pub(crate) use self::formats::Format;
#[cfg(feature = "cli")]
pub(crate) use self::formats::csv::write::Csv;
pub(crate) use self::formats::json::write::ndjson;
pub(crate) use self::identity::links_among;
pub(crate) use self::infer::InferenceScope;
pub(crate) use self::kind::{ColumnKind, ColumnKinds};
pub(crate) use self::listing::Listings;
use self::location::Stream;
pub(crate) use self::location::{Location, StorePath};
pub(crate) use self::path_columns::NULL_FOLDER;
pub(crate) use self::paths::is_archive_path;
pub(crate) use self::recorded::RecordedFile;
pub(crate) use self::scan::FileScan;
pub(crate) use self::selection::{EarlierFiles, Selection};
#[cfg(feature = "cluster")]
pub(crate) use self::slice::Slice;
#[cfg(feature = "cluster")]
pub(crate) use self::slice::SliceDescription;
#[cfg(feature = "cli")]
pub(crate) use self::standard_input::note_job_on_standard_input;
pub(crate) use self::table::FileTable;
pub(crate) use self::text::write::printers;
use crate::checkpoint::Checkpoint;
use crate::sql::FileCall;
use crate::value::name::folded;
use crate::{Error, Options, Result};

/// What `CREATE EXTERNAL TABLE` says. Each statement that reads it makes a [`FileTable`] of it.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) location: Location,
    /// Set if a target is to load each file only once.
    pub(crate) checkpoint: Option<Checkpoint>,
    /// `on_bad_file 'skip'`: a file that cannot be read is left out.
    pub(crate) skips_bad_files: bool,
    format: Format,
    /// The format, set up with the source's options.
    reader: Arc<dyn FileFormat>,
    declaration: Arc<Declaration>,
    /// The options as they were written, from which a worker makes the same source.
    options: Vec<(String, String)>,
}

impl Source {
    /// Checks a definition, without reading any file. `declared` is empty if the columns are to be
    /// inferred. An option that `format` does not know is an error.
    pub(crate) fn try_new(
        name: &str,
        format: Format,
        location: &str,
        declared: Fields,
        given: Vec<(String, String)>,
    ) -> Result<Arc<Self>> {
        let mut options = Options::try_new(
            given
                .iter()
                .map(|(key, value)| (canonical_option(key), value)),
        )?;
        let location = Location::of_source(location)?;
        let source = Self {
            name: name.to_owned(),
            location: location.clone(),
            checkpoint: Checkpoint::read(&mut options)?,
            skips_bad_files: options
                .choice("on_bad_file", &[("error", false), ("skip", true)])?
                .unwrap_or(false),
            format,
            reader: format.reader(&mut options)?,
            declaration: Arc::new(Declaration {
                // A source that is defined in place has no name that a statement could repeat.
                table: if name.contains('(') { "t" } else { name }.to_owned(),
                stored_as: format.name(),
                location: location.to_string(),
                columns: declared,
                target_columns: HashSet::new(),
                allows_missing_columns: options
                    .choice("missing_columns", &[("error", false), ("null", true)])?
                    .unwrap_or(false),
                file_column: (options.text("file_column"))
                    .or(format.path_column().map(str::to_owned)),
            }),
            options: given,
        };
        options.finish()?;
        source.check_checkpoint()?;
        Ok(Arc::new(source))
    }

    /// Fails if its location cannot do what its checkpoint asks for.
    fn check_checkpoint(&self) -> Result<()> {
        match (&self.location.stream, &self.checkpoint) {
            (Some(Stream::StandardInput), Some(_)) => Err(Error::invalid(
                "standard input cannot have a checkpoint, as a pipe cannot be known again",
            )
            .with_help("save it to a file first, or make the write an upsert")),
            (Some(Stream::Web(_)), Some(checkpoint)) if checkpoint.min_age.is_some() => Err(
                Error::invalid("a URL cannot have min_age, as its server need not tell its age"),
            ),
            _ => Ok(()),
        }
    }

    /// The source that `call` defines in place.
    pub(crate) fn of_call(call: FileCall) -> Result<Arc<Self>> {
        let name = call.table_name();
        let format = Format::named(call.stored_as)?;
        Self::try_new(
            name.table(),
            format,
            &call.location,
            Fields::empty(),
            call.options,
        )
    }

    /// The source that `FROM 'in/*.csv'` names, whose format is known from the extension.
    pub(crate) fn of_path(path: &str) -> Result<Arc<Self>> {
        let location = Location::of_source(path)?;
        let format = Format::of_path(&location.to_string());
        let format = format.or_else(|| unpack::format_within(&location));
        let format = format.ok_or_else(|| {
            Error::invalid(format!(
                "cannot tell the format of '{location}' from its name"
            ))
            .with_help(
                "use a glob such as 'folder/**/*.csv', a function such as read_csv('...'), or \
                     CREATE EXTERNAL TABLE ... STORED AS",
            )
        })?;
        Self::try_new("t", format, path, Fields::empty(), Vec::new())
    }

    /// The source as it is examined for a table with these `columns`, whose names tell a header
    /// from a title.
    fn for_target(&self, columns: &[String]) -> Self {
        let declaration = Declaration {
            target_columns: columns.iter().map(|name| folded(name)).collect(),
            ..Declaration::clone(&self.declaration)
        };
        Self {
            declaration: Arc::new(declaration),
            ..self.clone()
        }
    }

    /// A text that differs if its declared columns or its options do.
    pub(crate) fn definition(&self) -> String {
        let fields = self.declaration.columns.iter().map(|own| Field::clone(own));
        format!("{} {:?}", self.declaration.suggest(fields), self.options)
    }

    /// Whether its files state no types, so that these are inferred from values.
    pub(crate) fn is_text(&self) -> bool {
        self.format.is_text()
    }

    /// Whether its definition has a list of columns.
    pub(crate) fn declares_columns(&self) -> bool {
        !self.declaration.columns.is_empty()
    }

    /// Roughly the most memory that it takes to read one of `files`; 0 if they are streams.
    fn held_bytes(&self, files: &[File]) -> u64 {
        let largest = files.iter().map(|file| file.size).max();
        self.format.held_bytes(largest.unwrap_or(0))
    }

    /// How many of `files` to read at once while a statement is planned, if `wanted` could be.
    fn width_for_planning(&self, files: &[File], wanted: usize) -> usize {
        const MAX_HELD_BYTES: u64 = 128 << 20;
        let that_fit = MAX_HELD_BYTES / self.held_bytes(files).max(1);
        wanted.min(that_fit as usize).max(1)
    }

    fn has_option(&self, name: &str) -> bool {
        self.options
            .iter()
            .any(|(key, _)| canonical_option(key) == name)
    }

    /// Whether reading a file fails if it lacks a wanted column.
    fn requires_columns(&self) -> bool {
        self.reader.reports_missing_columns() && !self.declaration.allows_missing_columns
    }

    /// The columns that its definition lists.
    pub(crate) fn declared_columns(&self) -> &Fields {
        &self.declaration.columns
    }

    /// The name of the column that has each row's path, if it has one.
    pub(crate) fn file_column(&self) -> Option<&str> {
        self.declaration.file_column.as_deref()
    }

    /// The names of the columns that come from the paths of `files`.
    pub(crate) fn path_column_names(&self, files: &[File]) -> Vec<String> {
        let fields = path_columns::path_fields(&self.declaration, files);
        fields.iter().map(|field| field.name().clone()).collect()
    }

    /// The name of its checkpoint, or its URL if the checkpoint has none. Two sources with the same
    /// one share their progress. `None` if it has no checkpoint.
    pub(crate) fn progress_name(&self) -> Option<String> {
        let name = &self.checkpoint.as_ref()?.name;
        Some(if name.is_empty() {
            self.location.url()
        } else {
            name.clone()
        })
    }

    /// Whether a target that has loaded a file of one source may skip a file of the other.
    pub(crate) fn shares_units_with(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.checkpoint, &other.checkpoint) else {
            return false;
        };
        own.name == others.name && (!own.name.is_empty() || self.overlaps(other))
    }

    /// Whether the files of one source are among those of the other.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.format == other.format
            && (self.location.contains(&other.location) || other.location.contains(&self.location))
    }
}

/// Our name for an option that may be spelled DataFusion's way, such as `format.has_header`.
pub(crate) fn canonical_option(key: &str) -> String {
    match key.to_lowercase().trim_start_matches("format.") {
        "has_header" => "header",
        "null_value" => "null",
        other => other,
    }
    .to_owned()
}
