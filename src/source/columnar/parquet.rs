//! Parquet, a row group to a piece. A local file is read page by page, so its row groups may be of
//! any size; of a remote one, only the wanted columns of the wanted row groups are fetched.

use std::collections::HashSet;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::{SchemaRef, TimeUnit};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::file_format::parquet::{Int96Coercer, transform_schema_to_view};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use futures::{StreamExt, TryStreamExt};

use super::{adapt, damaged, places};
use crate::Result;
use crate::run::scan::{BATCH_BYTES, Pieces};
use crate::run::stream::{blocking, off_thread};
use crate::source::File;
use crate::source::scan::{Deliver, Reading};

/// A remote footer is usually within this much of the end; a file this small is read at once.
const TAIL_BYTES: u64 = 256 << 10;

/// A file's bytes, or those of them that are needed.
enum Contents {
    Local(std::fs::File),
    Parts { size: u64, parts: Vec<(u64, Bytes)> },
}

impl Length for Contents {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.len(),
            Self::Parts { size, .. } => *size,
        }
    }
}

fn from(parts: &[(u64, Bytes)], start: u64) -> ParquetResult<Bytes> {
    let holding = parts.iter().filter_map(|(offset, bytes)| {
        Some(
            bytes.slice(
                usize::try_from(start.checked_sub(*offset)?)
                    .ok()
                    .filter(|skip| *skip <= bytes.len())?..,
            ),
        )
    });
    holding
        .max_by_key(Bytes::len)
        .ok_or_else(|| ParquetError::EOF(format!("no data at byte {start}")))
}

impl ChunkReader for Contents {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(match self {
            Self::Local(file) => Box::new(file.get_read(start)?),
            Self::Parts { parts, .. } => Box::new(from(parts, start)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        match self {
            Self::Local(file) => file.get_bytes(start, length),
            Self::Parts { parts, .. } => from(parts, start)?.get_bytes(0, length),
        }
    }
}

struct Opened {
    metadata: ArrowReaderMetadata,
    /// All of a small file.
    whole: Option<Bytes>,
}

impl Opened {
    fn try_new(file: &File) -> Result<Self> {
        let mut whole = None;
        let contents = if file.size <= TAIL_BYTES {
            let mut bytes = Vec::with_capacity(file.size as usize);
            file.open()?
                .read_to_end(&mut bytes)
                .map_err(|error| file.failure(&error))?;
            Contents::Parts {
                size: file.size,
                parts: vec![(0, whole.insert(Bytes::from(bytes)).clone())],
            }
        } else {
            let tail = |bytes: u64| {
                contents(
                    file,
                    std::iter::once(file.size.saturating_sub(bytes)..file.size).collect(),
                )
            };
            let first = tail(TAIL_BYTES)?;
            let footer = first
                .get_bytes(file.size - 8, 8)
                .ok()
                .filter(|end| end.ends_with(b"PAR1"))
                .map_or(0, |mut end| u64::from(end.get_u32_le()) + 8);
            if footer > TAIL_BYTES {
                tail(footer)?
            } else {
                first
            }
        };
        let load = || {
            let stored = ArrowReaderMetadata::load(&contents, ArrowReaderOptions::new())?;
            // In nanoseconds, the usual reading, INT96 wraps outside the years 1677 to 2262.
            let exact = Int96Coercer::new(
                stored.parquet_schema(),
                stored.schema(),
                &TimeUnit::Microsecond,
            )
            .coerce();
            let schema = transform_schema_to_view(exact.as_ref().unwrap_or(stored.schema()));
            ArrowReaderMetadata::try_new(
                Arc::clone(stored.metadata()),
                ArrowReaderOptions::new().with_schema(Arc::new(schema)),
            )
        };
        Ok(Self {
            metadata: load().map_err(|error| damaged(file, &error))?,
            whole,
        })
    }

    /// The row groups that may hold rows which pass the scan's filters, each with the count of rows
    /// before it.
    fn row_groups(&self, reading: &Reading) -> Vec<(usize, usize)> {
        let may_pass = reading.scan.pruning.as_ref().and_then(|pruning| {
            pruning
                .prune(&Statistics {
                    metadata: &self.metadata,
                    table: pruning.schema(),
                })
                .ok()
        });
        let starts = self
            .metadata
            .metadata()
            .row_groups()
            .iter()
            .scan(0_usize, |rows, group| {
                Some(std::mem::replace(
                    rows,
                    rows.saturating_add(group.num_rows() as usize),
                ))
            });
        starts
            .enumerate()
            .filter(|(index, _)| may_pass.as_ref().is_none_or(|may_pass| may_pass[*index]))
            .collect()
    }

    fn read(
        &self,
        reading: &Reading,
        (index, mut rows_before): (usize, usize),
        send: Deliver,
    ) -> Result<()> {
        let file = reading.file();
        let in_file = places(reading, self.metadata.schema())?;
        let mut roots: Vec<usize> = in_file.iter().flatten().copied().collect();
        roots.sort_unstable();
        let in_batch: Vec<Option<usize>> = in_file
            .iter()
            .map(|place| roots.binary_search(&(*place)?).ok())
            .collect();
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots);
        let group = self.metadata.metadata().row_group(index);
        let chunks: Vec<_> = group
            .columns()
            .iter()
            .enumerate()
            .filter(|(leaf, _)| mask.leaf_included(*leaf))
            .map(|(_, chunk)| chunk)
            .collect();
        let bytes = chunks.iter().fold(1_usize, |sum, chunk| {
            sum.saturating_add(chunk.uncompressed_size() as usize)
        });
        let batch_rows =
            ((group.num_rows() as usize).saturating_mul(BATCH_BYTES) / bytes).clamp(1, 8192);
        let contents = match &self.whole {
            Some(whole) => Contents::Parts {
                size: file.size,
                parts: vec![(0, whole.clone())],
            },
            None => contents(
                file,
                joined(
                    chunks
                        .iter()
                        .map(|chunk| chunk.byte_range())
                        .map(|(start, length)| start..start + length),
                ),
            )?,
        };
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(contents, self.metadata.clone());
        for batch in builder
            .with_row_groups(vec![index])
            .with_projection(mask)
            .with_batch_size(batch_rows)
            .build()
            .map_err(|error| damaged(file, &error))?
        {
            send(adapt(
                reading,
                &batch.map_err(|error| damaged(file, &error))?,
                &in_batch,
                &mut rows_before,
            )?)?;
        }
        if self.whole.is_none() {
            file.open_local()?;
        }
        Ok(())
    }
}

fn contents(file: &File, ranges: Vec<Range<u64>>) -> Result<Contents> {
    Ok(match file.open_local()? {
        Some(handle) => Contents::Local(handle),
        None => Contents::Parts {
            size: file.size,
            parts: ranges
                .iter()
                .map(|range| range.start)
                .zip(file.fetch_all(ranges.clone())?)
                .collect(),
        },
    })
}

/// Neighbouring ranges as one request, up to a size that is still worth fetching side by side.
fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut all: Vec<Range<u64>> = Vec::new();
    for range in ranges.filter(|range| !range.is_empty()) {
        match all.last_mut().filter(|last| {
            (last.end..last.end + TAIL_BYTES).contains(&range.start)
                && range.end - last.start < 8 << 20
        }) {
            Some(last) => last.end = range.end,
            None => all.push(range),
        }
    }
    all
}

pub(super) fn schema(file: &File) -> Result<SchemaRef> {
    Ok(Arc::clone(Opened::try_new(file)?.metadata.schema()))
}

pub(super) fn read(reading: &Reading, send: Deliver) -> Result<()> {
    let opened = Opened::try_new(reading.file())?;
    opened
        .row_groups(reading)
        .into_iter()
        .try_for_each(|group| opened.read(reading, group, send))
}

pub(in crate::source) fn row_groups(reading: Reading) -> Pieces {
    let open = off_thread(move || {
        let opened = Arc::new(Opened::try_new(reading.file())?);
        let groups = opened.row_groups(&reading);
        let share = reading.file().size / groups.len().max(1) as u64;
        let pieces = groups.into_iter().map(move |group| {
            let (opened, reading) = (Arc::clone(&opened), reading.clone());
            Ok(blocking(move |send| {
                opened
                    .read(&reading, group, send)
                    .map(|()| reading.advance(share))
            }))
        });
        Ok(futures::stream::iter(pieces))
    });
    futures::stream::once(open).try_flatten().boxed()
}

/// The test of row groups' statistics for `filter`, if it can rule any out.
pub(in crate::source) fn pruning(
    filter: Arc<dyn PhysicalExpr>,
    table: SchemaRef,
) -> Option<Arc<PruningPredicate>> {
    PruningPredicateBuilder::new()
        .with_file_schema(table)
        .build(filter)
}

struct Statistics<'a> {
    metadata: &'a ArrowReaderMetadata,
    table: &'a SchemaRef,
}

impl Statistics<'_> {
    /// Only for a column that is read as it is stored. Bounds of floats leave NaN out, and those of
    /// old writers may be in another order.
    fn of(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let (stored, wanted) = (
            self.metadata.schema().field_with_name(column.name()).ok()?,
            self.table.field_with_name(column.name()).ok()?,
        );
        let converter = StatisticsConverter::try_new(
            stored.name(),
            self.metadata.schema(),
            self.metadata.parquet_schema(),
        )
        .ok()?;
        let leaf = converter.parquet_column_index()?;
        let is_old = self.groups().any(|group| {
            group
                .column(leaf)
                .statistics()
                .is_some_and(|statistics| statistics.is_min_max_deprecated())
        });
        let is_as_stored = stored.data_type() == wanted.data_type()
            && pramen_core::text::ExtensionType::of(wanted).is_none();
        (is_as_stored && !stored.data_type().is_floating() && !is_old)
            .then(|| converter.with_missing_null_counts_as_zero(false))
    }

    fn groups(
        &self,
    ) -> std::slice::Iter<'_, datafusion::parquet::file::metadata::RowGroupMetaData> {
        self.metadata.metadata().row_groups().iter()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column)?.row_group_mins(self.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column)?.row_group_maxes(self.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(
            self.of(column)?.row_group_null_counts(self.groups()).ok()?,
        ))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(
            self.groups().map(|group| group.num_rows() as u64),
        )))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
