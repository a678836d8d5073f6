//! `COPY ... TO`: rows into files. Each is written under a hidden name, and appears whole when the
//! run commits.

mod draft;
mod format;
mod manifest;
mod pending;
pub(crate) mod text;
mod upload;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pramen_core::Reject;
use pramen_core::text::Printer;

use self::draft::Draft;
use self::format::{Encoder, Settings};
pub(crate) use self::manifest::Unfinished;
pub(crate) use self::pending::Pending;
use crate::run::stream::{Batches, off_thread};
use crate::run::{Run, StatementContext};
use crate::source::{Format, Location, NULL_FOLDER, Place};
use crate::value::name::bind;
use crate::write::{Sink, Target, Written};
use crate::{Error, Result};

/// Each is an open file, and some memory.
const MOST_PARTITIONS: usize = 900;
const ESCAPED_IN_FOLDERS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b' ');

#[derive(Debug, Clone)]
pub(crate) struct FileTarget {
    pub(crate) location: Location,
    /// It gains new files; otherwise it is one file, which is replaced.
    pub(crate) is_folder: bool,
    settings: Settings,
    partition_by: Vec<String>,
    /// The run's files that are yet to be published.
    pending: Arc<Pending>,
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
    pub(crate) fn try_new(
        path: &str,
        format: Option<&str>,
        partition_by: Vec<String>,
        options: &[(String, String)],
        pending: Arc<Pending>,
    ) -> Result<Self> {
        let location = Location::parse(path)?;
        if location.is_glob() {
            return Err(
                Error::invalid("COPY writes to a file or a folder, not to a pattern").at(path),
            );
        }
        let is_folder = is_folder(path, &partition_by);
        Ok(Self {
            location,
            is_folder,
            settings: Settings::try_new(
                format.map(Format::named).transpose()?,
                path,
                is_folder,
                options,
            )?,
            partition_by,
            pending,
            is_checkpointed: false,
        })
    }

    pub(crate) fn with_checkpoint(self, is_checkpointed: bool) -> Self {
        Self {
            is_checkpointed,
            ..self
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        self.settings.format.is_text()
    }

    /// The positions of the columns that become folders, and of the others.
    fn columns(&self, schema: &Schema) -> Result<(Vec<usize>, Vec<usize>)> {
        let places = bind(
            &self.partition_by,
            &schema
                .fields()
                .iter()
                .map(|field| field.name())
                .collect::<Vec<_>>(),
        )?;
        let keys = places
            .iter()
            .zip(&self.partition_by)
            .map(|(place, name)| {
                place.ok_or_else(|| {
                    Error::invalid(format!("the query has no column `{name}` to partition by"))
                })
            })
            .collect::<Result<Vec<_>>>()?;
        let others: Vec<usize> = (0..schema.fields().len())
            .filter(|index| !keys.contains(index))
            .collect();
        if others.is_empty() {
            Err(Error::invalid("the files would have no columns"))
        } else {
            Ok((keys, others))
        }
    }
}

impl fmt::Display for FileTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copy to {}", self.location)
    }
}

#[async_trait]
impl Target for FileTarget {
    /// A mistyped bucket is found before the query is run, or a model is paid.
    async fn before_reading(&self, _: &TaskContext) -> Result<()> {
        self.location.check_bucket().await
    }

    async fn open(&self, schema: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>> {
        let (keys, others) = self.columns(&schema)?;
        let files = Files {
            target: self.clone(),
            place: self.location.place().await?,
            schema: Arc::new(schema.project(&others)?),
            keys,
            others,
            open: Mutex::default(),
        };
        Ok(Box::new(FileSink {
            run: Arc::clone(&StatementContext::of(context)?.run),
            files: Arc::new(files),
        }))
    }
}

type OpenFile = (Draft, Box<dyn Encoder>);

struct Files {
    target: FileTarget,
    place: Place,
    schema: SchemaRef,
    keys: Vec<usize>,
    others: Vec<usize>,
    /// By their `key=value/` folders.
    open: Mutex<BTreeMap<String, OpenFile>>,
}

impl Files {
    fn write(&self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.project(&self.others)?;
        if self.keys.is_empty() {
            return self.write_to(String::new(), &rows);
        }
        let fields = batch.schema_ref().fields();
        let printers = self
            .keys
            .iter()
            .map(|key| {
                Ok((
                    fields[*key].name(),
                    Printer::try_new(&fields[*key], batch.column(*key))?,
                ))
            })
            .collect::<Result<Vec<_>>>()?;
        let mut groups = BTreeMap::<String, Vec<u32>>::new();
        for row in 0..batch.num_rows() {
            let escaped = |text: &str| utf8_percent_encode(text, ESCAPED_IN_FOLDERS).to_string();
            let folders = printers.iter().map(|(name, printer)| {
                format!(
                    "{}={}/",
                    escaped(name),
                    printer
                        .text(row)
                        .map_or_else(|| NULL_FOLDER.to_owned(), |value| escaped(&value))
                )
            });
            groups
                .entry(folders.collect())
                .or_default()
                .push(row as u32);
        }
        groups.into_iter().try_for_each(|(folders, group)| {
            self.write_to(
                folders,
                &take_record_batch(&rows, &UInt32Array::from(group))?,
            )
        })
    }

    fn write_to(&self, folders: String, rows: &RecordBatch) -> Result<()> {
        let mut open = self.open.lock();
        if !open.contains_key(&folders) {
            if open.len() == MOST_PARTITIONS {
                return Err(Error::invalid(format!(
                    "COPY would write more than {MOST_PARTITIONS} partitions"
                ))
                .with_help("partition by something coarser"));
            }
            let name = self.target.is_folder.then(|| {
                format!(
                    "{folders}{}.{}",
                    uuid::Uuid::now_v7(),
                    self.target.settings.extension()
                )
            });
            let draft = Draft::try_new(&self.target.location, &self.place, name.as_deref())?;
            let encoder = self
                .target
                .settings
                .encoder(draft.handle()?, &self.schema)
                .map_err(|error| draft.failure(error))?;
            open.insert(folders.clone(), (draft, encoder));
        }
        open.get_mut(&folders).map_or(Ok(()), |(draft, encoder)| {
            encoder.write(rows).map_err(|error| draft.failure(error))
        })
    }

    fn close(&self) -> Result<Vec<Draft>> {
        if !self.target.is_folder && self.open.lock().is_empty() {
            self.write_to(
                String::new(),
                &RecordBatch::new_empty(Arc::clone(&self.schema)),
            )?;
        }
        let open = std::mem::take(&mut *self.open.lock());
        open.into_values()
            .map(|(draft, encoder)| {
                encoder
                    .close()
                    .map_err(|error| draft.failure(error))
                    .map(|()| draft)
            })
            .collect()
    }
}

struct FileSink {
    run: Arc<Run>,
    files: Arc<Files>,
}

#[async_trait]
impl Sink for FileSink {
    async fn write(&self, batches: Batches) -> Result<u64> {
        let write = |rows: u64, batch: RecordBatch| {
            let files = Arc::clone(&self.files);
            off_thread(move || {
                Ok(rows
                    + if batch.num_rows() > 0 {
                        files.write(&batch).map(|()| batch.num_rows() as u64)?
                    } else {
                        0
                    })
            })
        };
        batches.try_fold(0, write).await
    }

    async fn finish(&self, rows: u64, rejects: &[Reject]) -> Result<Written> {
        self.run.report_dropped(rejects);
        let files = Arc::clone(&self.files);
        let FileTarget {
            location,
            is_folder,
            pending,
            is_checkpointed,
            ..
        } = &self.files.target;
        if !is_folder && !pending.may_replace(&location.url(), rows)? {
            return Ok(Written::default());
        }
        let drafts = off_thread(move || files.close()).await?;
        pending.add(&self.run, drafts, *is_checkpointed).await?;
        Ok(Written { rows, unchanged: 0 })
    }
}
