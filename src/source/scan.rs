//! The reading of a table's files, cut into pieces for all cores. Small files share a piece, and a
//! large one is split if its format can do that.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use futures::StreamExt;
use pramen_core::Rejects;
use pramen_core::error::shown;

use super::Source;
use super::file::{File, Storage};
use super::file_format::FileFormat;
use super::task::{FileScanTask, Output, ScanSpec, SendBatch};
use crate::checkpoint::Unit;
use crate::run::StatementContext;
use crate::run::scan::{Pieces, Scan};
use crate::run::stream::{Batches, blocking, cores, off_thread};
use crate::value::name::folded;
use crate::{Error, Result};

/// Files smaller than this are read whole, and local ones several to a piece.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES_PER_PIECE: usize = 128;
/// The batches of small files are joined until they have this many rows.
const BATCH_ROWS: usize = 4096;
/// How many small remote files are read at once, if there are fewer cores than that.
const SMALL_REMOTE_FILES_AT_ONCE: usize = 16;

/// A planned read of some of a source's files.
#[derive(Debug)]
pub(crate) struct FileScan {
    pub(crate) source: Arc<Source>,
    /// The files to read, in the order of their paths.
    pub(crate) files: Vec<File>,
    /// The path of a loaded file that would be read again too, if it were still there.
    pub(crate) gone: Option<String>,
    /// How many files the source has in all.
    pub(crate) listed: usize,
    pub(super) spec: Arc<ScanSpec>,
}

impl FileScan {
    /// The files whose rows are loaded through this scan.
    pub(crate) fn new_files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|file| !file.is_reread)
    }

    /// Its files as a checkpoint knows them: an archive stands for all its members.
    pub(crate) fn listed_files(&self) -> impl Iterator<Item = File> {
        let is_same = |one: &File, other: &File| {
            one.listed().relative == other.listed().relative && one.is_reread == other.is_reread
        };
        self.files.chunk_by(is_same).map(|files| File {
            is_reread: files[0].is_reread,
            wants_digest: files[0].wants_digest,
            ..files[0].listed().clone()
        })
    }

    /// The names of the files' own columns that it reads.
    pub(crate) fn wanted_names(&self) -> impl Iterator<Item = &str> {
        self.spec.wanted_columns().map(|column| column.name())
    }

    /// The names of the columns that its new files have. Where the source declares its columns, the
    /// start of the last file is asked, and has none if it cannot be read.
    pub(crate) async fn stored_names(&self) -> Vec<String> {
        const HEAD_BYTES: usize = 16 << 10;
        let Some(last) = self.new_files().last().cloned() else {
            return Vec::new();
        };
        if !self.source.declares_columns() {
            return self
                .spec
                .column_names()
                .into_iter()
                .map(str::to_owned)
                .collect();
        }
        let reader = Arc::clone(&self.source.reader);
        let declaration = Arc::clone(&self.source.declaration);
        let columns = off_thread(move || reader.columns(&last, &declaration, HEAD_BYTES)).await;
        let columns = columns.unwrap_or_default().into_iter();
        columns.map(|(name, _)| name).collect()
    }

    /// Whether its columns are those that its new files happen to have, all of which each file must
    /// have.
    pub(crate) fn needs_all_columns(&self) -> bool {
        let source = &self.source;
        self.spec.wants_all
            && source.requires_columns()
            && !source.declares_columns()
            && self.new_files().next().is_some()
    }

    /// Fails unless it has a column for each of the folded `names`, which earlier files had.
    pub(crate) fn check_has_columns(&self, names: &BTreeSet<String>) -> Result<()> {
        let own: BTreeSet<String> = self.spec.column_names().into_iter().map(folded).collect();
        let (Some(lost), Some(file)) = (names.difference(&own).next(), self.new_files().next())
        else {
            return Ok(());
        };
        let message = format!(
            "the file has no column {}, which earlier files had",
            shown(lost)
        );
        Err(Error::invalid(message)
            .at(file.shown())
            .with_help("if it was not renamed, add the option missing_columns 'null'"))
    }

    /// Whether it has left out a part of a file that its filters rule out.
    pub(crate) fn has_skipped_rows(&self) -> bool {
        self.spec.has_skipped_rows.load(Ordering::Relaxed)
    }

    /// The scan of the file or the archive that is `unit` of the checkpoint called `name`, or of no
    /// file if the unit is another source's. `None` if this source has no checkpoint.
    pub(crate) fn of_unit(&self, name: &str, unit: &Unit) -> Option<Self> {
        let checkpoint = self.source.checkpoint.as_ref()?;
        // The files are in the order of their paths, and so of their keys.
        let start = (self.files).partition_point(|file| file.key(checkpoint) < unit.key);
        let is_of_unit = |index: &usize| {
            checkpoint.name == name && self.files[*index].key(checkpoint) == unit.key
        };
        let indices: Vec<usize> = (start..self.files.len()).take_while(is_of_unit).collect();
        Some(self.of_files(&indices))
    }

    /// The scan of the files at these `indices` of `files`.
    pub(super) fn of_files(&self, indices: &[usize]) -> Self {
        let picks = UInt64Array::from_iter_values(indices.iter().map(|index| *index as u64));
        let mut spec = ScanSpec::clone(&self.spec);
        for output in &mut spec.outputs {
            if let Output::Path(values) = output {
                // It fails only for an index past the end.
                *values = take(values, &picks, None).unwrap_or_else(|_| values.slice(0, 0));
            }
        }
        Self {
            source: Arc::clone(&self.source),
            files: indices
                .iter()
                .map(|index| self.files[*index].clone())
                .collect(),
            gone: self.gone.clone(),
            listed: self.listed,
            spec: Arc::new(spec),
        }
    }

    /// The indices of the files in runs: of small local files, or of any other file alone.
    fn groups(&self) -> Vec<Range<usize>> {
        let mut groups: Vec<Range<usize>> = Vec::new();
        let mut group_bytes = 0;
        for (index, file) in self.files.iter().enumerate() {
            group_bytes += file.size;
            let may_join = group_bytes < SMALL_FILE_BYTES && !file.is_remote();
            match groups.last_mut() {
                Some(group) if may_join && group.len() < MAX_FILES_PER_PIECE => group.end += 1,
                _ => {
                    groups.push(index..index + 1);
                    group_bytes = file.size;
                }
            }
        }
        groups
    }

    pub(super) fn task(&self, index: usize, statement: &StatementContext) -> FileScanTask {
        let file = self.files[index].clone();
        let rejects = &statement.rejects;
        let rejects = if file.is_reread && rejects.has_allowance() {
            Arc::new(Rejects::with_allowance(u64::MAX))
        } else {
            Arc::clone(rejects)
        };
        FileScanTask {
            file,
            index,
            spec: Arc::clone(&self.spec),
            declaration: Arc::clone(&self.source.declaration),
            run: Arc::clone(&statement.run),
            rejects,
        }
    }
}

/// The test of statistics for `filter`, which is over the columns of `table`. `None` if it could
/// never rule anything out.
pub(super) fn pruning_predicate(
    filter: Arc<dyn PhysicalExpr>,
    table: SchemaRef,
) -> Option<Arc<PruningPredicate>> {
    PruningPredicateBuilder::new()
        .with_file_schema(table)
        .build(filter)
}

/// Counts the task's file as read, in the run's progress and its report.
fn count_file(task: &FileScanTask) {
    task.run.scan_progress.lock().files_done += 1;
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    task.run.count_file(hasher.hash_one(task.file.shown()));
}

/// The pieces for one group of files. `has_many_groups` means that there is a group for each core.
fn group_pieces(
    format: Arc<dyn FileFormat>,
    tasks: Vec<FileScanTask>,
    has_many_groups: bool,
) -> Pieces {
    // Decompression cannot be split, so several compressed files are better read side by side.
    if let [task] = &tasks[..]
        && task.file.size >= SMALL_FILE_BYTES
        && !(has_many_groups && (task.file.looks_compressed() || task.file.member().is_some()))
        && let Some(pieces) = Arc::clone(&format).split(task)
    {
        count_file(task);
        return pieces;
    }
    futures::stream::iter([Ok(read_in_turn(format, tasks))]).boxed()
}

/// One piece that reads whole files one after another, and joins their small batches.
fn read_in_turn(format: Arc<dyn FileFormat>, tasks: Vec<FileScanTask>) -> Batches {
    blocking(move |send| {
        let mut coalescer = Coalescer {
            send,
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
        };
        for task in &tasks {
            count_file(task);
            format.read(task, &mut |batch| coalescer.push(batch))?;
            task.advance(task.file.size);
        }
        coalescer.flush()
    })
}

/// Holds small batches back, to send them on as one.
struct Coalescer<'a> {
    send: SendBatch<'a>,
    batches: Vec<RecordBatch>,
    /// The number of rows in `batches`.
    rows: usize,
    /// Their size.
    bytes: usize,
}

impl Coalescer<'_> {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes += batch.get_array_memory_size();
        let is_full = self.rows >= BATCH_ROWS || self.bytes >= SMALL_FILE_BYTES as usize;
        self.batches.push(batch);
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.rows = 0;
        self.bytes = 0;
        match &std::mem::take(&mut self.batches)[..] {
            [] => Ok(()),
            [only] => (self.send)(only.clone()),
            all @ [first, ..] => (self.send)(concat_batches(first.schema_ref(), all)?),
        }
    }
}

/// How many pieces to read at once, for a scan of so many `files` and `bytes`. A small remote file
/// takes a round trip and little else, so more of those are read than there are cores.
pub(super) fn width(cores: usize, are_remote: bool, files: usize, bytes: u64) -> usize {
    if are_remote && bytes < files as u64 * SMALL_FILE_BYTES {
        cores.max(SMALL_REMOTE_FILES_AT_ONCE)
    } else {
        cores
    }
}

impl fmt::Display for FileScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.spec.schema.fields();
        let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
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
        Arc::clone(&self.spec.schema)
    }

    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    fn is_divisible(&self) -> bool {
        // A worker finds a file, or the archive that it is in, by its path below the root.
        let is_at_root = |file: &File| matches!(file.listed().storage, Storage::Root);
        self.files.len() > 1 && self.files.iter().all(is_at_root)
    }

    fn width(&self, cores: usize) -> usize {
        let are_remote = self.files.first().is_some_and(File::is_remote);
        width(cores, are_remote, self.files.len(), self.bytes())
    }

    fn held_bytes(&self) -> u64 {
        self.source.held_bytes(&self.files)
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let statement = match StatementContext::of(&context) {
            Ok(statement) => statement,
            Err(error) => return futures::stream::iter([Err(error)]).boxed(),
        };
        {
            let mut gauge = statement.run.scan_progress.lock();
            gauge.files += self.files.len() as u64;
            gauge.bytes += self.bytes();
        }
        let groups = self.groups();
        let has_many_groups = groups.len() >= cores();
        futures::stream::iter(groups)
            .flat_map(move |group| {
                let tasks = group.map(|index| self.task(index, &statement)).collect();
                group_pieces(Arc::clone(&self.source.reader), tasks, has_many_groups)
            })
            .boxed()
    }
}
