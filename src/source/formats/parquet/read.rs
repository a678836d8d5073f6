//! Reading a Parquet file: its footer, and then each row group that its statistics do not rule out.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};
use datafusion::datasource::file_format::parquet::{Int96Coercer, transform_schema_to_view};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::parquet::file::reader::ChunkReader;
use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::xxh3_64;

use super::annotations::hashed_as_bytes;
use super::contents::Contents;
use super::intervals::Intervals;
use super::quirks::{check_legacy_dates, has_legacy_calendar, mended};
use super::statistics::RowGroupStatistics;
use crate::run::Digest;
use crate::run::scan::{BATCH_BYTES, Pieces};
use crate::run::stream::{blocking, off_thread};
use crate::source::columnar::BatchAdapter;
use crate::source::digest::{digest_by_footer, hash_of_bytes};
use crate::source::file::File;
use crate::source::task::{FileScanTask, SendBatch};
use crate::{Error, Result};

/// A footer is usually within this much of the end, and a file this small is read all at once.
const TAIL_BYTES: u64 = 256 << 10;
/// A file ends with the length of its footer, in four bytes, and `PAR1`.
const TRAILER_BYTES: u64 = 8;
const MAX_BATCH_ROWS: usize = 8192;

/// Reads the task's file on this thread, one row group after another.
pub(super) fn read(task: &FileScanTask, send: SendBatch) -> Result<()> {
    let parquet = ParquetFile::open(&task.file)?;
    for group in parquet.row_groups(task) {
        parquet.read_row_group(task, group, send)?;
    }
    parquet.note_digest(task)
}

/// A piece for each row group of the task's file.
pub(super) fn pieces(task: FileScanTask) -> Pieces {
    let open = off_thread(move || {
        let parquet = Arc::new(ParquetFile::open(&task.file)?);
        let groups = parquet.row_groups(&task);
        let bytes_per_group = task.file.size / groups.len().max(1) as u64;
        let digest = {
            let parquet = Arc::clone(&parquet);
            let task = task.clone();
            std::iter::once_with(|| Ok(blocking(move |_| parquet.note_digest(&task))))
        };
        let pieces = groups.into_iter().map(move |group| {
            let parquet = Arc::clone(&parquet);
            let task = task.clone();
            Ok(blocking(move |send| {
                parquet.read_row_group(&task, group, send)?;
                task.advance(bytes_per_group);
                Ok(())
            }))
        });
        Ok(futures::stream::iter(digest.chain(pieces)))
    });
    futures::stream::once(open).try_flatten().boxed()
}

/// A Parquet file whose footer has been read.
pub(super) struct ParquetFile {
    /// The file, or its copy if it is in an archive.
    file: File,
    metadata: ArrowReaderMetadata,
    intervals: Intervals,
    /// That of the batches that it is decoded into.
    schema: Schema,
    /// All the bytes of a small file.
    whole: Option<Bytes>,
    pub(super) footer: Bytes,
    pub(super) hashed_as_bytes: Vec<Field>,
}

#[derive(Clone, Copy)]
struct RowGroup {
    index: usize,
    /// How many of the file's rows come before it.
    rows_before: usize,
}

impl ParquetFile {
    /// Reads the footer of `file`. It blocks.
    pub(super) fn open(file: &File) -> Result<Self> {
        let mut whole = None;
        let file = &match file.member() {
            Some(_) if file.size > TAIL_BYTES => file.local()?,
            _ => file.clone(),
        };
        let contents = if file.size <= TAIL_BYTES {
            let bytes = Bytes::from(file.read_to_end()?);
            whole = Some(bytes.clone());
            Contents::whole(file.size, bytes)
        } else {
            footer_contents(file)?
        };
        let stored = ParquetMetaDataReader::new().parse_and_finish(&contents);
        let stored = stored.map_err(|error| file.decode_error(&error))?;
        let hashed_as_bytes = hashed_as_bytes(stored.file_metadata());
        let (metadata, intervals) =
            load_metadata(&Arc::new(stored)).map_err(|error| file.decode_error(&error))?;
        let length = footer_length(&contents, file.size).min(file.size);
        let footer = contents.get_bytes(file.size - length, length as usize);
        Ok(Self {
            file: file.clone(),
            schema: intervals.decoded_schema(metadata.schema()),
            metadata,
            intervals,
            whole,
            hashed_as_bytes,
            footer: footer.map_err(|error| file.decode_error(&error))?,
        })
    }

    /// The digest of `file`. It is of the footer alone unless the file is small, or `reads_all`.
    pub(super) fn digest(&self, file: &File, reads_all: bool) -> Result<Digest> {
        let hash = match &self.whole {
            Some(bytes) => Some(xxh3_64(bytes)),
            None => reads_all.then(|| hash_of_bytes(file)).transpose()?,
        };
        Ok(digest_by_footer(file, &self.footer, hash))
    }

    /// A value can change while the footer stays the same, so all the bytes of a local file go into
    /// its digest if the scan reads a good part of them anyway.
    fn note_digest(&self, task: &FileScanTask) -> Result<()> {
        let file = &task.file;
        if file.wants_digest {
            let is_wide = task.spec.wanted.len() * 4 >= self.schema().fields().len();
            let digest = self.digest(file, is_wide && !file.is_remote())?;
            file.note_digest(&task.run, digest);
        }
        Ok(())
    }

    /// The Arrow schema of the batches that it is decoded into.
    pub(super) fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Its statistics for the columns of `table`.
    pub(super) fn statistics<'a>(&'a self, table: &'a SchemaRef) -> RowGroupStatistics<'a> {
        RowGroupStatistics {
            metadata: &self.metadata,
            table,
        }
    }

    /// The row groups that may hold rows which pass the scan's filters.
    fn row_groups(&self, task: &FileScanTask) -> Vec<RowGroup> {
        let pruning = task.spec.pruning.as_ref();
        let may_pass = pruning.and_then(|own| own.prune(&self.statistics(own.schema())).ok());
        let mut groups = Vec::new();
        let mut rows_before = 0_usize;
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            if may_pass.as_ref().is_none_or(|may_pass| may_pass[index]) {
                groups.push(RowGroup { index, rows_before });
            } else if !task.file.is_reread {
                task.spec.has_skipped_rows.store(true, Ordering::Relaxed);
            }
            rows_before = rows_before.saturating_add(group.num_rows() as usize);
        }
        groups
    }

    fn read_row_group(&self, task: &FileScanTask, group: RowGroup, send: SendBatch) -> Result<()> {
        let file = &self.file;
        let mut adapter =
            BatchAdapter::try_new(task, self.schema())?.starting_at(group.rows_before);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), adapter.project());
        if self
            .intervals
            .nested
            .iter()
            .any(|leaf| mask.leaf_included(*leaf))
        {
            let message = "an INTERVAL within a list or a struct cannot be read without loss";
            return Err(Error::invalid(message).at(file.shown()));
        }
        let metadata = self.metadata.metadata().row_group(group.index);
        let chunks: Vec<&ColumnChunkMetaData> = metadata
            .columns()
            .iter()
            .enumerate()
            .filter(|(leaf, _)| mask.leaf_included(*leaf))
            .map(|(_, chunk)| chunk)
            .collect();
        let contents = match &self.whole {
            Some(whole) => Contents::whole(file.size, whole.clone()),
            None => {
                let ranges = chunks.iter().map(|chunk| chunk.byte_range());
                Contents::of_ranges(file, ranges.map(|(start, length)| start..start + length))?
            }
        };
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(contents, self.metadata.clone())
                .with_row_groups(vec![group.index])
                .with_projection(mask)
                .with_batch_size(batch_rows(metadata.num_rows() as usize, &chunks))
                .build()
                .map_err(|error| file.decode_error(&error))?;
        let has_legacy_calendar = has_legacy_calendar(self.metadata.metadata().file_metadata());
        for batch in batches {
            let batch = batch.map_err(|error| file.decode_error(&error))?;
            if has_legacy_calendar {
                check_legacy_dates(&batch).map_err(|error| error.at(file.shown()))?;
            }
            send(adapter.adapt(&self.intervals.decode(batch)?)?)?;
        }
        if self.whole.is_none() {
            file.check_unchanged()?;
        }
        Ok(())
    }
}

/// How many of a row group's `rows` make a batch of about [`BATCH_BYTES`], if `chunks` are read.
fn batch_rows(rows: usize, chunks: &[&ColumnChunkMetaData]) -> usize {
    let bytes = chunks.iter().fold(1_usize, |sum, chunk| {
        sum.saturating_add(chunk.uncompressed_size() as usize)
    });
    (rows.saturating_mul(BATCH_BYTES) / bytes).clamp(1, MAX_BATCH_ROWS)
}

/// Contents that hold the footer of a large file. It takes a second request only if the footer is
/// longer than usual.
fn footer_contents(file: &File) -> Result<Contents> {
    let tail = |bytes: u64| {
        Contents::of_ranges(
            file,
            std::iter::once(file.size.saturating_sub(bytes)..file.size),
        )
    };
    let contents = tail(TAIL_BYTES)?;
    let footer_bytes = footer_length(&contents, file.size);
    if footer_bytes > TAIL_BYTES {
        tail(footer_bytes)
    } else {
        Ok(contents)
    }
}

/// The length of the footer, with its trailer, in a file of `size` bytes whose end is in `contents`.
fn footer_length(contents: &Contents, size: u64) -> u64 {
    match contents.get_bytes(size.saturating_sub(TRAILER_BYTES), TRAILER_BYTES as usize) {
        Ok(mut trailer) if trailer.ends_with(b"PAR1") => {
            u64::from(trailer.get_u32_le()) + TRAILER_BYTES
        }
        // Parsing the footer reports what is wrong.
        _ => 0,
    }
}

/// Takes a footer, and sets the types to decode into: views for strings and binaries, and
/// microseconds for INT96.
fn load_metadata(footer: &Arc<ParquetMetaData>) -> ParquetResult<(ArrowReaderMetadata, Intervals)> {
    let intervals = Intervals::of(footer.file_metadata());
    let stored =
        ArrowReaderMetadata::try_new(mended(footer, &intervals)?, ArrowReaderOptions::new())?;
    // In nanoseconds, the usual reading, INT96 wraps outside the years 1677 to 2262.
    let coerced = Int96Coercer::new(
        stored.parquet_schema(),
        stored.schema(),
        &TimeUnit::Microsecond,
    )
    .coerce();
    let schema = transform_schema_to_view(coerced.as_ref().unwrap_or(stored.schema()));
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    let metadata = ArrowReaderMetadata::try_new(Arc::clone(stored.metadata()), options)?;
    Ok((metadata, intervals))
}
