//! The reading of a table's files, cut into pieces for all cores.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array,
};
use datafusion::arrow::compute::{concat_batches, filter, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use futures::StreamExt;
use pramen_core::Rejects;

use super::columns::Column;
use super::{File, Format, Source, columnar, text};
use crate::Result;
use crate::checkpoint::Unit;
use crate::run::scan::{Pieces, Scan};
use crate::run::stream::{Batches, blocking};
use crate::run::{Run, StatementContext};

/// Files smaller than this are read whole, several to a piece.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const MOST_FILES_IN_A_PIECE: usize = 128;
const BATCH_ROWS: usize = 4096;

/// Where a column of the scan comes from.
#[derive(Debug)]
pub(super) enum Output {
    /// The files' own column at this position of `wanted`.
    Stored(usize),
    /// The path: one value for each file.
    Path(ArrayRef),
}

#[derive(Debug)]
pub(crate) struct FileScan {
    pub(crate) source: Arc<Source>,
    pub(crate) files: Vec<File>,
    /// How many files the source has in all.
    pub(crate) listed: usize,
    /// All the table's columns that are stored in files.
    pub(super) columns: Vec<Column>,
    /// The folded names of its others.
    pub(super) path_names: HashSet<String>,
    /// The positions in `columns` to read.
    pub(super) wanted: Vec<usize>,
    /// A column that is not among `columns` is an error.
    pub(super) wants_all: bool,
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
    pub(super) pruning: Option<Arc<PruningPredicate>>,
}

impl FileScan {
    /// For a checkpointed source: the scan of one unit, or of no file if the unit is another
    /// source's.
    pub(crate) fn of_unit(&self, name: &str, unit: &Unit) -> Option<Self> {
        let checkpoint = self.source.checkpoint.as_ref()?;
        // The files are in the order of their paths, and so of their keys.
        let found = self
            .files
            .binary_search_by(|file| file.unit(checkpoint).key.cmp(&unit.key));
        Some(self.of_files(found.ok().filter(|_| checkpoint.name == name).as_slice()))
    }

    /// The scan of the files at these places.
    pub(super) fn of_files(&self, places: &[usize]) -> Self {
        let picks = UInt64Array::from_iter_values(places.iter().map(|place| *place as u64));
        // It fails only for a place past the end.
        let picked =
            |values: &ArrayRef| take(values, &picks, None).unwrap_or_else(|_| values.slice(0, 0));
        let output = |output: &Output| match output {
            Output::Stored(place) => Output::Stored(*place),
            Output::Path(values) => Output::Path(picked(values)),
        };
        Self {
            source: Arc::clone(&self.source),
            files: places
                .iter()
                .map(|place| self.files[*place].clone())
                .collect(),
            columns: self.columns.clone(),
            path_names: self.path_names.clone(),
            wanted: self.wanted.clone(),
            outputs: self.outputs.iter().map(output).collect(),
            schema: Arc::clone(&self.schema),
            pruning: self.pruning.clone(),
            ..*self
        }
    }
}

/// One file of a scan that is being executed.
#[derive(Clone)]
pub(super) struct Reading {
    pub(super) scan: Arc<FileScan>,
    index: usize,
    pub(super) run: Arc<Run>,
    pub(super) rejects: Arc<Rejects>,
}

pub(super) type Deliver<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

impl Reading {
    pub(super) fn file(&self) -> &File {
        &self.scan.files[self.index]
    }

    pub(super) fn wanted(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.scan
            .wanted
            .iter()
            .map(|index| &self.scan.columns[*index])
    }

    /// A batch of the scan from `rows` values of each wanted column, less the rows in `rejected`.
    pub(super) fn batch(
        &self,
        mut stored: Vec<ArrayRef>,
        mut rows: usize,
        rejected: &[usize],
    ) -> Result<RecordBatch> {
        if !rejected.is_empty() {
            let mut keep = vec![true; rows];
            rejected.iter().for_each(|row| keep[*row] = false);
            let keep = BooleanArray::from(keep);
            (stored, rows) = (
                stored
                    .iter()
                    .map(|column| filter(column, &keep))
                    .collect::<Result<_, _>>()?,
                keep.true_count(),
            );
        }
        let columns = self.scan.outputs.iter().map(|output| match output {
            Output::Stored(place) => Ok(Arc::clone(&stored[*place])),
            Output::Path(values) => {
                ScalarValue::try_from_array(values, self.index)?.to_array_of_size(rows)
            }
        });
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.scan.schema),
            columns.collect::<Result<_, _>>()?,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        );
        batch.map_err(|error| crate::Error::from(error).at(self.file().shown()))
    }

    fn count(&self) {
        self.run.gauge.lock().files_done += 1;
        self.run.count_file(
            BuildHasherDefault::<DefaultHasher>::default().hash_one(self.file().shown()),
        );
    }

    fn read_whole(&self, send: Deliver) -> Result<()> {
        self.count();
        if self.scan.source.format.is_text() {
            text::read(self, send)
        } else {
            columnar::read(self, send)
        }?;
        self.advance(self.file().size);
        Ok(())
    }

    /// So many more of the file's bytes are read.
    pub(super) fn advance(&self, bytes: u64) {
        self.run.gauge.lock().bytes_done += bytes;
    }

    /// Reads a large file in pieces, if its format allows.
    fn split(self) -> Pieces {
        self.count();
        match self.scan.source.format {
            Format::Csv | Format::Json => text::pieces(self),
            Format::Parquet => columnar::row_groups(self),
            Format::Arrow => futures::stream::iter([Ok(read_in_turn(vec![self]))]).boxed(),
        }
    }
}

/// One piece that reads files one after another, and joins their small batches.
fn read_in_turn(files: Vec<Reading>) -> Batches {
    blocking(move |send| {
        let (mut waiting, mut rows) = (Vec::<RecordBatch>::new(), 0);
        let mut flush = |waiting: &mut Vec<RecordBatch>| match &std::mem::take(waiting)[..] {
            [] => Ok(()),
            [only] => send(only.clone()),
            all @ [first, ..] => send(concat_batches(first.schema_ref(), all)?),
        };
        for file in &files {
            file.read_whole(&mut |batch| {
                rows += batch.num_rows();
                let is_full = rows >= BATCH_ROWS
                    || batch.get_array_memory_size() >= SMALL_FILE_BYTES as usize;
                waiting.push(batch);
                if is_full {
                    rows = 0;
                    flush(&mut waiting)?;
                }
                Ok(())
            })?;
        }
        flush(&mut waiting)
    })
}

/// Small remote files take a round trip each, and little else.
pub(super) fn width(cores: usize, are_remote: bool, files: usize, bytes: u64) -> usize {
    if are_remote && bytes < files as u64 * SMALL_FILE_BYTES {
        cores.max(16)
    } else {
        cores
    }
}

impl fmt::Display for FileScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        write!(
            f,
            "{}, files={} of {}, columns=[{}]",
            self.source.location,
            self.files.len(),
            self.listed,
            names.join(", ")
        )
    }
}

impl Scan for FileScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    fn is_divisible(&self) -> bool {
        self.files.len() > 1
    }

    fn width(&self, cores: usize) -> usize {
        width(
            cores,
            self.files.first().is_some_and(File::is_remote),
            self.files.len(),
            self.bytes(),
        )
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let StatementContext { run, rejects, .. } = match StatementContext::of(&context) {
            Ok(statement) => Arc::unwrap_or_clone(statement),
            Err(error) => return futures::stream::iter([Err(error)]).boxed(),
        };
        {
            let mut gauge = run.gauge.lock();
            gauge.files += self.files.len() as u64;
            gauge.bytes += self.bytes();
        }
        let (mut groups, mut bytes) = (Vec::<Vec<Reading>>::new(), 0);
        for (index, file) in self.files.iter().enumerate() {
            let reading = Reading {
                scan: Arc::clone(&self),
                index,
                run: Arc::clone(&run),
                rejects: Arc::clone(&rejects),
            };
            bytes += file.size;
            match groups.last_mut().filter(|group| {
                bytes < SMALL_FILE_BYTES && group.len() < MOST_FILES_IN_A_PIECE && !file.is_remote()
            }) {
                Some(group) => group.push(reading),
                None => {
                    groups.push(vec![reading]);
                    bytes = file.size;
                }
            }
        }
        // Decompression cannot be split, so several compressed files are better read side by side.
        let are_many = groups.len() >= crate::run::stream::cores();
        let pieces = move |mut group: Vec<Reading>| match group.pop_if(|last| {
            last.file().size >= SMALL_FILE_BYTES
                && !(are_many && text::looks_compressed(last.file()))
        }) {
            Some(large) => large.split(),
            None => futures::stream::iter([Ok(read_in_turn(group))]).boxed(),
        };
        futures::stream::iter(groups).flat_map(pieces).boxed()
    }
}
