//! What a `COPY ... TO` statement says: where to write, in which format, and how to partition.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;

use super::pending::PendingFiles;
use super::sink::{FileSink, FileWriter, Partitioning};
use crate::run::StatementContext;
use crate::source::{EncoderFactory, Format, Location, canonical_option};
use crate::value::name::bind;
use crate::write::{Sink, Target};
use crate::{Error, Options, Result};

/// The file or the folder that a `COPY` writes to.
#[derive(Debug, Clone)]
pub(crate) struct FileTarget {
    pub(crate) location: Location,
    /// It gains new files; otherwise it is one file, which is replaced.
    pub(crate) is_folder: bool,
    format: Format,
    /// The format, set up with the statement's options.
    encoders: Arc<dyn EncoderFactory>,
    /// The names of the columns that become `key=value` folders.
    partition_by: Vec<String>,
    /// The run's files that are yet to be published, which these will join.
    pending: Arc<PendingFiles>,
    /// Its rows come from files that count as loaded only once it is published.
    is_checkpointed: bool,
}

/// Whether `COPY ... TO path` adds files to a folder, rather than replacing one file.
pub(crate) fn is_folder(path: &str, partition_by: &[String]) -> bool {
    let has_extension = path
        .rsplit('/')
        .next()
        .is_some_and(|name| name.contains('.'));
    !has_extension || !partition_by.is_empty() || std::path::Path::new(path).is_dir()
}

impl FileTarget {
    /// Checks the statement, without writing anything. `stored_as` is its word after `STORED AS`.
    pub(crate) fn try_new(
        path: &str,
        stored_as: Option<&str>,
        partition_by: Vec<String>,
        options: &[(String, String)],
        pending: Arc<PendingFiles>,
    ) -> Result<Self> {
        let location = Location::parse(path)?;
        if location.is_glob() {
            return Err(
                Error::invalid("COPY writes to a file or a folder, not to a pattern").at(path),
            );
        }
        let is_folder = is_folder(path, &partition_by);
        let stored_as = stored_as.map(Format::named).transpose()?;
        let mut options = Options::try_new(
            options
                .iter()
                .map(|(key, value)| (canonical_option(key), value)),
        )?;
        let in_options = options
            .text("format")
            .as_deref()
            .map(Format::named)
            .transpose()?;
        let format = match stored_as.or(in_options) {
            Some(format) => format,
            None => format_of(path, is_folder)?,
        };
        let encoders = format.writer(path, &mut options)?;
        options.finish()?;
        Ok(Self {
            location,
            is_folder,
            format,
            encoders,
            partition_by,
            pending,
            is_checkpointed: false,
        })
    }

    /// Sets whether its rows come from a checkpointed source. A rerun writes such files again if
    /// they were not published, so they need no recovery.
    pub(crate) fn with_checkpoint(self, is_checkpointed: bool) -> Self {
        Self {
            is_checkpointed,
            ..self
        }
    }

    /// Whether its files hold values as text, and state no types.
    pub(crate) fn is_text(&self) -> bool {
        self.format.is_text()
    }

    pub(crate) fn holds_intervals(&self) -> bool {
        self.format.holds_intervals()
    }

    /// Divides the columns of `schema` into those that become folders and those that are stored.
    fn partitioning(&self, schema: &Schema) -> Result<Partitioning> {
        let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let mut keys = Vec::new();
        for (index, name) in bind(&self.partition_by, &names)?
            .into_iter()
            .zip(&self.partition_by)
        {
            keys.push(index.ok_or_else(|| {
                Error::invalid(format!("the query has no column `{name}` to partition by"))
            })?);
        }
        let stored: Vec<usize> = (0..names.len())
            .filter(|index| !keys.contains(index))
            .collect();
        if stored.is_empty() {
            return Err(Error::invalid("the files would have no columns"));
        }
        Ok(Partitioning { keys, stored })
    }
}

/// The format for a statement that names none: that of the extension, or the default for a folder.
fn format_of(path: &str, is_folder: bool) -> Result<Format> {
    match Format::to_write(path.trim_end_matches('/')) {
        Some(format) => Ok(format),
        None if is_folder => Ok(Format::DEFAULT_FOR_FOLDERS),
        None => Err(Error::invalid("cannot tell the format from this name")
            .at(path)
            .with_help(format!("add STORED AS {}", Format::writable_names("or")))),
    }
}

impl fmt::Display for FileTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copy to {}", self.location)
    }
}

#[async_trait]
impl Target for FileTarget {
    fn name(&self) -> String {
        self.location.to_string()
    }

    /// A mistyped bucket is found before the query is run, or a model is paid.
    async fn before_reading(&self, _: &TaskContext) -> Result<()> {
        self.location.check_bucket().await
    }

    async fn open(&self, schema: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>> {
        let partitioning = self.partitioning(&schema)?;
        let writer = FileWriter {
            location: self.location.clone(),
            path: self.location.resolve().await?,
            is_folder: self.is_folder,
            extension: format!("{}{}", self.format.extension(), self.encoders.suffix()),
            encoders: Arc::clone(&self.encoders),
            schema: Arc::new(schema.project(&partitioning.stored)?),
            partitioning,
            open_files: Default::default(),
        };
        Ok(Box::new(FileSink {
            run: Arc::clone(&StatementContext::of(context)?.run),
            writer: Arc::new(writer),
            pending: Arc::clone(&self.pending),
            is_checkpointed: self.is_checkpointed,
        }))
    }
}
