//! A file's bytes as the `parquet` crate takes them: from the disk, or from the ranges that were
//! fetched from a bucket.

use std::io::Read;
use std::ops::Range;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};

use crate::Result;
use crate::source::file::File;

/// Two ranges with less than this between them are fetched in one request.
const MAX_GAP_BYTES: u64 = 256 << 10;
/// Ranges are not joined beyond this size, at which requests are better made side by side.
const MAX_REQUEST_BYTES: u64 = 8 << 20;

/// A file's bytes, or those of them that are needed.
pub(super) enum Contents {
    Local(std::fs::File),
    /// Parts of a file of `size` bytes, in memory.
    Parts {
        size: u64,
        parts: Vec<Part>,
    },
}

/// The bytes of a file from `offset` on.
pub(super) struct Part {
    offset: u64,
    bytes: Bytes,
}

impl Contents {
    /// For a file of `size` bytes that is all in memory.
    pub(super) fn whole(size: u64, bytes: Bytes) -> Self {
        let parts = vec![Part { offset: 0, bytes }];
        Self::Parts { size, parts }
    }

    /// Contents that have at least `ranges` of `file`. It blocks.
    pub(super) fn of_ranges(
        file: &File,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Self> {
        if let Some(handle) = file.open_local()? {
            return Ok(Self::Local(handle));
        }
        let ranges = coalesce(ranges);
        let fetched = file.read_ranges(ranges.clone())?;
        let parts = ranges.iter().zip(fetched).map(|(range, bytes)| Part {
            offset: range.start,
            bytes,
        });
        Ok(Self::Parts {
            size: file.size,
            parts: parts.collect(),
        })
    }
}

/// Joins each range to the one before it, if it follows closely enough.
fn coalesce(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        match joined.last_mut() {
            Some(last)
                if (last.end..last.end + MAX_GAP_BYTES).contains(&range.start)
                    && range.end - last.start < MAX_REQUEST_BYTES =>
            {
                last.end = range.end;
            }
            _ => joined.push(range),
        }
    }
    joined
}

/// The longest run of bytes from the offset `start` that one of `parts` has.
fn bytes_from(parts: &[Part], start: u64) -> ParquetResult<Bytes> {
    let rest_of = |part: &Part| {
        let skip = usize::try_from(start.checked_sub(part.offset)?).ok()?;
        (skip <= part.bytes.len()).then(|| part.bytes.slice(skip..))
    };
    parts
        .iter()
        .filter_map(rest_of)
        .max_by_key(Bytes::len)
        .ok_or_else(|| ParquetError::EOF(format!("no data at byte {start}")))
}

impl Length for Contents {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.len(),
            Self::Parts { size, .. } => *size,
        }
    }
}

impl ChunkReader for Contents {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(match self {
            Self::Local(file) => Box::new(file.get_read(start)?),
            Self::Parts { parts, .. } => Box::new(bytes_from(parts, start)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        match self {
            Self::Local(file) => file.get_bytes(start, length),
            Self::Parts { parts, .. } => bytes_from(parts, start)?.get_bytes(0, length),
        }
    }
}
