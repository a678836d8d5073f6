//! Turning the chunks of one text file into batches, and rejecting its bad records.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};

use super::cells::{BadRecord, Cells};
use super::chunk::Chunk;
use super::chunker::Chunker;
use super::layout::{Layout, TextFormat};
use crate::Result;
use crate::run::counted;
use crate::run::scan::Pieces;
use crate::run::stream::{blocking, off_thread};
use crate::source::convert::{BadCell, BadRows, convert};
use crate::source::task::{FileScanTask, SendBatch};

/// Reads the whole file on this thread, a batch for each chunk.
pub(in crate::source) fn read(
    format: &impl TextFormat,
    task: &FileScanTask,
    send: SendBatch,
) -> Result<()> {
    let (reader, mut chunks) = ChunkReader::open(format, task.clone())?;
    for chunk in chunks.by_ref() {
        send(reader.batch(format, &chunk?)?)?;
    }
    reader.note_digest(&chunks);
    Ok(())
}

/// A piece for each chunk of the file. One thread cuts the chunks, and any converts them.
pub(in crate::source) fn pieces<F: TextFormat>(format: Arc<F>, task: FileScanTask) -> Pieces {
    let chunks = blocking({
        let format = Arc::clone(&format);
        move |send| {
            let (reader, mut chunks) = ChunkReader::open(&*format, task)?;
            let reader = Arc::new(reader);
            for chunk in chunks.by_ref() {
                send((Arc::clone(&reader), chunk?))?;
            }
            reader.note_digest(&chunks);
            Ok(())
        }
    });
    chunks
        .map_ok(move |(reader, chunk)| {
            let format = Arc::clone(&format);
            let batch = off_thread(move || {
                // The bytes of a chunk tell nothing of how much of a compressed file is done.
                if !reader.task.file.looks_compressed() {
                    reader.task.advance(chunk.bytes.len() as u64);
                }
                reader.batch(&*format, &chunk)
            });
            futures::stream::once(batch).boxed()
        })
        .boxed()
}

/// Converts the chunks of one file, in any order and on any thread.
struct ChunkReader<L: Layout> {
    task: FileScanTask,
    layout: Arc<L>,
    binding: L::Binding,
    empty_rows: AtomicU64,
}

/// Only now are all of the file's chunks converted.
impl<L: Layout> Drop for ChunkReader<L> {
    fn drop(&mut self) {
        let rows = *self.empty_rows.get_mut();
        if rows > 0 && !self.task.file.is_reread {
            self.task.run.events.notice(format!(
                "{}: skipped {} between others; the option empty_rows 'keep' loads such rows as \
                 NULLs, and 'skip' does without this notice",
                self.task.file.shown(),
                counted(rows, "empty row")
            ));
        }
    }
}

impl<L: Layout> ChunkReader<L> {
    fn open(
        format: &impl TextFormat<Layout = L>,
        task: FileScanTask,
    ) -> Result<(Self, Chunker<L>)> {
        let chunks = Chunker::open(
            format,
            &task.file,
            &task.declaration,
            &task.spec.column_names(),
            task.spec.wanted.len(),
        )?;
        let reader = Self {
            binding: chunks.layout.bind(&task)?,
            layout: Arc::clone(&chunks.layout),
            task,
            empty_rows: AtomicU64::new(0),
        };
        Ok((reader, chunks))
    }

    fn note_digest(&self, chunks: &Chunker<L>) {
        if let Some(digest) = chunks.digest() {
            self.task.file.note_digest(&self.task.run, digest);
        }
    }

    /// The scan's batch for `chunk`, without the records that were rejected.
    fn batch(&self, format: &impl TextFormat, chunk: &Chunk) -> Result<RecordBatch> {
        let task = &self.task;
        let text = chunk.text(&task.file)?;
        let mut cells = self.layout.split(text, chunk, &self.binding, task);
        (self.empty_rows).fetch_add(cells.empty_rows, Ordering::Relaxed);
        let options = format
            .text_options()
            .parse_options(self.layout.decimal_mark());
        let mut columns = Vec::with_capacity(task.spec.wanted.len());
        let mut bad_rows = BadRows::default();
        for (index, column) in task.spec.wanted_columns().enumerate() {
            let mut bad_values = Vec::new();
            columns.push(convert(
                column,
                &options,
                cells.column(index),
                &mut bad_values,
            )?);
            bad_rows.add(index, bad_values);
        }
        let bad_cells = bad_rows.first_of_each_row();

        // Both kinds are rejected in the order of the file, as far as the first that fails the run.
        let mut malformed = std::mem::take(&mut cells.bad_records)
            .into_iter()
            .peekable();
        for cell in &bad_cells {
            let unconverted = bad_record(task, &cells, cell);
            while let Some(earlier) = malformed.next_if(|bad| bad.offset < unconverted.offset) {
                reject(task, chunk, text, earlier)?;
            }
            reject(task, chunk, text, unconverted)?;
        }
        for bad in malformed {
            reject(task, chunk, text, bad)?;
        }

        let rejected: Vec<usize> = bad_cells.iter().map(|cell| cell.row).collect();
        let lines = || chunk.lines_at(cells.records.iter().map(|record| record.start));
        task.batch(columns, cells.records.len(), &rejected, lines)
    }
}

/// The record that has the bad value `cell`, with the error for it.
fn bad_record(task: &FileScanTask, cells: &Cells, cell: &BadCell) -> BadRecord {
    let column = &task.spec.columns[task.spec.wanted[cell.column]];
    let text = cells.value(cell.column, cell.row).text();
    let error = task.misfit_error(cell, text);
    let record = cells.records[cell.row].clone();
    BadRecord {
        offset: cells.offset(cell.column, cell.row).unwrap_or(record.start),
        record,
        column: Some(column.name().to_owned()),
        error,
        is_fatal: false,
    }
}

/// Sets a record of `chunk` aside, or fails if it is fatal or the statement allows no more rejects.
fn reject(task: &FileScanTask, chunk: &Chunk, text: &str, bad: BadRecord) -> Result<()> {
    let line = chunk.location(&task.file, bad.offset);
    let reason = bad.error.at(match bad.column {
        Some(name) => format!("{line}, column `{name}`"),
        None => line,
    });
    if bad.is_fatal {
        return Err(reason);
    }
    task.rejects.bad_row(reason, || {
        text.get(bad.record).unwrap_or_default().to_owned()
    })
}
