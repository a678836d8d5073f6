//! Writing the rows of one `COPY` into drafts: a single file, or one for each partition.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pramen_core::Rejects;

use super::draft::Draft;
use super::pending::PendingFiles;
use crate::run::Run;
use crate::run::TargetCounts;
use crate::run::stream::{Batches, off_thread};
use crate::source::{Encoder, EncoderFactory, Location, NULL_FOLDER, StorePath, printers};
use crate::write::Sink;
use crate::{Error, Result};

/// Each partition holds a file open, and some memory, until the statement ends.
const MAX_PARTITIONS: usize = 900;
/// The bytes of a key or a value that are percent-encoded in the name of its folder.
const ESCAPED_IN_FOLDERS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b' ');

/// Takes a statement's rows, and hands the finished drafts to the run's pending files.
pub(super) struct FileSink {
    pub(super) run: Arc<Run>,
    pub(super) writer: Arc<FileWriter>,
    pub(super) pending: Arc<PendingFiles>,
    /// The rows come from a checkpointed source.
    pub(super) is_checkpointed: bool,
}

#[async_trait]
impl Sink for FileSink {
    async fn write(&self, mut batches: Batches) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                rows += batch.num_rows() as u64;
                let writer = Arc::clone(&self.writer);
                off_thread(move || writer.write(&batch)).await?;
            }
        }
        Ok(rows)
    }

    async fn finish(&self, rows: u64, rejects: &Rejects) -> Result<TargetCounts> {
        self.run.report_dropped(rejects)?;
        let writer = Arc::clone(&self.writer);
        if !writer.is_folder && !self.pending.may_replace(&writer.location.url(), rows)? {
            return Ok(TargetCounts::default());
        }
        let drafts = off_thread(move || writer.close()).await?;
        self.pending
            .add(&self.run, drafts, self.is_checkpointed)
            .await?;
        Ok(TargetCounts::inserted(rows))
    }
}

/// What becomes of each column of the query, by its index.
pub(super) struct Partitioning {
    /// The columns that become `key=value` folders, outermost first.
    pub(super) keys: Vec<usize>,
    /// The columns that go into the files.
    pub(super) stored: Vec<usize>,
}

/// Routes rows to their files, and opens each file on its first row. Its methods block.
pub(super) struct FileWriter {
    pub(super) location: Location,
    /// What `location` resolves to.
    pub(super) path: StorePath,
    /// Files get new names under `location`, rather than there being one at `location` itself.
    pub(super) is_folder: bool,
    /// The extension for those names, such as `csv.gz`.
    pub(super) extension: String,
    pub(super) encoders: Arc<dyn EncoderFactory>,
    /// The schema of the stored columns.
    pub(super) schema: SchemaRef,
    pub(super) partitioning: Partitioning,
    /// By their folders, such as `year=2030/month=3/`. With no partitions, the one key is empty.
    pub(super) open_files: Mutex<BTreeMap<String, OpenFile>>,
}

/// A draft, and the encoder that is writing it.
pub(super) struct OpenFile {
    draft: Draft,
    encoder: Box<dyn Encoder>,
}

impl FileWriter {
    fn write(&self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.project(&self.partitioning.stored)?;
        if self.partitioning.keys.is_empty() {
            return self.write_to(String::new(), &rows);
        }
        for (folders, indices) in rows_by_folders(&batch.project(&self.partitioning.keys)?)? {
            self.write_to(
                folders,
                &take_record_batch(&rows, &UInt32Array::from(indices))?,
            )?;
        }
        Ok(())
    }

    fn write_to(&self, folders: String, rows: &RecordBatch) -> Result<()> {
        let mut open_files = self.open_files.lock();
        let is_full = open_files.len() == MAX_PARTITIONS;
        let OpenFile { draft, encoder } = match open_files.entry(folders) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if is_full => {
                return Err(Error::invalid(format!(
                    "COPY would write more than {MAX_PARTITIONS} partitions"
                ))
                .with_help("partition by something coarser"));
            }
            Entry::Vacant(entry) => {
                let file = self.open(entry.key())?;
                entry.insert(file)
            }
        };
        encoder
            .write(rows)
            .map_err(|error| draft.write_error(error))
    }

    fn open(&self, folders: &str) -> Result<OpenFile> {
        let name = self
            .is_folder
            .then(|| format!("{folders}{}.{}", uuid::Uuid::now_v7(), self.extension));
        let draft = Draft::try_new(&self.location, &self.path, name.as_deref())?;
        let encoder = self
            .encoders
            .encoder(draft.handle()?, &self.schema)
            .map_err(|error| draft.write_error(error))?;
        Ok(OpenFile { draft, encoder })
    }

    /// Ends every file. With no rows, a single file is still written, and a folder gains none.
    fn close(&self) -> Result<Vec<Draft>> {
        if !self.is_folder && self.open_files.lock().is_empty() {
            self.write_to(
                String::new(),
                &RecordBatch::new_empty(Arc::clone(&self.schema)),
            )?;
        }
        let open_files = std::mem::take(&mut *self.open_files.lock());
        let mut drafts = Vec::with_capacity(open_files.len());
        for OpenFile { draft, encoder } in open_files.into_values() {
            encoder.close().map_err(|error| draft.write_error(error))?;
            drafts.push(draft);
        }
        Ok(drafts)
    }
}

/// The indices of the rows of `keys`, grouped by the `key=value/` folders that they go to.
fn rows_by_folders(keys: &RecordBatch) -> Result<BTreeMap<String, Vec<u32>>> {
    let fields = keys.schema_ref().fields();
    let printers = printers(keys)?;
    let mut groups = BTreeMap::<String, Vec<u32>>::new();
    for row in 0..keys.num_rows() {
        let mut folders = String::new();
        for (field, printer) in fields.iter().zip(&printers) {
            folders.extend(utf8_percent_encode(field.name(), ESCAPED_IN_FOLDERS));
            folders.push('=');
            match printer.text(row) {
                Some(value) => folders.extend(utf8_percent_encode(&value, ESCAPED_IN_FOLDERS)),
                None => folders.push_str(NULL_FOLDER),
            }
            folders.push('/');
        }
        groups.entry(folders).or_default().push(row as u32);
    }
    Ok(groups)
}
