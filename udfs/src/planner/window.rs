//! Rows through a model that answers online: a window of pieces in progress, which are handed on
//! in their order.
//!
//! The window spans input batches, so the endpoint stays busy while one slow call holds up the
//! piece at the front. It is bounded in rows and in bytes, and by what DataFusion's memory pool
//! grants.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::{BoxStream, FuturesOrdered};
use pramen_core::memory::{can_spare, share_of};
use pramen_core::{Error, Result};
use tokio_util::sync::DropGuard;

use super::evaluate::{Evaluator, PIECE_ROWS};
use super::group::holds_bytes;

/// How far the other pieces may run ahead of one slow call.
const MAX_ROWS: usize = 64 * PIECE_ROWS;
/// No piece is started once the rows in progress take this much.
const MAX_BYTES: usize = 64 << 20;
/// A piece of several rows takes no more than this. Pictures make rows large.
const MAX_PIECE_BYTES: usize = 16 << 20;
/// While a picture is sent it is in memory so many times: in its row, in the input, and in Base64.
const COPIES_OF_BYTES: usize = 4;
/// A window reserves at most one part in so many of a pool. It can do with less and only be slower,
/// whereas a join that finds the pool empty fails.
const POOL_SHARE: usize = 8;

/// The rows of `input` with their answers. Dropping the stream stops new requests.
pub(super) fn answered(
    evaluator: Arc<Evaluator>,
    input: SendableRecordBatchStream,
    pool: &Arc<dyn MemoryPool>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let schema = input.schema();
    let types = evaluator
        .expressions
        .iter()
        .map(|own| own.data_type(&schema));
    let sends_bytes = types.flatten().any(|own| holds_bytes(&own));
    let mut held = Held::new(pool);
    if sends_bytes {
        // With the usual share, only a few pictures would be in flight.
        held.max_reserved = share_of(&**pool, POOL_SHARE / 2);
    }
    let window = Window {
        copies: if sends_bytes { COPIES_OF_BYTES } else { 1 },
        _halt: evaluator.invoker.halt_on_drop(),
        evaluator,
        input: Some(input),
        rest: None,
        pieces: FuturesOrdered::new(),
        held,
        done_rows: 0,
    };
    let batches = futures::stream::try_unfold(window, |mut window| async move {
        Ok::<_, Error>(window.next().await?.map(|batch| (batch, window)))
    });
    batches.boxed()
}

struct Window {
    evaluator: Arc<Evaluator>,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    rest: Option<Rest>,
    /// Tasks, so that a piece never sits on a model's permit while nobody polls it.
    pieces: FuturesOrdered<SpawnedTask<Result<(RecordBatch, Load)>>>,
    held: Held,
    /// How many times its own size a row takes.
    copies: usize,
    /// The input rows that have left the window, those that were rejected included.
    done_rows: usize,
    _halt: DropGuard,
}

/// The rows of the last input batch that are in no piece yet. There is at least one.
struct Rest {
    batch: RecordBatch,
    /// Roughly what each row will take in memory, with its answer.
    row_bytes: usize,
}

impl Window {
    /// The next piece with its answers. Meanwhile it reads input, and starts pieces as room allows.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.start_pieces();
            let wants_input = self.rest.is_none() && self.room() > 0;
            let read = match &mut self.input {
                Some(input) if wants_input => Some(input.next()),
                _ => None,
            };
            tokio::select! {
                biased;
                Some(done) = self.pieces.next() => {
                    let stage = self.evaluator.step.call.function.name();
                    let (batch, load) = done?.map_err(|error| error.in_stage(stage))?;
                    self.done_rows += load.rows;
                    self.held.remove(load);
                    return Ok(Some(batch));
                }
                Some(read) = OptionFuture::from(read) => match read.transpose()? {
                    Some(batch) => self.receive(batch),
                    None => {
                        self.input = None;
                        self.evaluator.end_input();
                    }
                },
                else => return Ok(None),
            }
        }
    }

    /// Takes a batch of the input as the rows to start next.
    fn receive(&mut self, batch: RecordBatch) {
        let rows = batch.num_rows();
        if rows == 0 {
            return;
        }
        self.evaluator.invoker.run.rows.lock().asked += rows as u64;
        let answer_bytes = self.evaluator.step.call.function.typical_answer_bytes();
        let row_bytes = self.copies * batch.get_array_memory_size() / rows + answer_bytes;
        self.rest = Some(Rest { batch, row_bytes });
    }

    /// Cuts pieces off the waiting rows and starts them, for as long as there is room and memory.
    fn start_pieces(&mut self) {
        while let Some(Rest { batch, row_bytes }) = &self.rest {
            let fitting = (MAX_PIECE_BYTES / row_bytes).max(1);
            let rows = self.room().min(batch.num_rows()).min(fitting);
            if rows == 0 {
                return;
            }
            let Some(load) = self.held.try_add(rows, rows * row_bytes) else {
                return;
            };
            let piece = batch.slice(0, rows);
            let rows_left = batch.num_rows() - rows;
            self.rest = (rows_left > 0).then(|| Rest {
                batch: batch.slice(rows, rows_left),
                row_bytes: *row_bytes,
            });
            let evaluator = Arc::clone(&self.evaluator);
            self.pieces.push_back(SpawnedTask::spawn(async move {
                Ok((evaluator.answer(piece).await?, load))
            }));
        }
    }

    /// How many rows the next piece may have, by the window's own bounds. It is 0 if the piece
    /// would be too small to be worth starting before another has ended.
    fn room(&self) -> usize {
        let max_rows = match self.evaluator.step.demand {
            // Under a LIMIT, the rows that were not enough so far suggest how many more it takes.
            Some(demand) => demand.max(self.done_rows / 2).clamp(1, MAX_ROWS),
            None => MAX_ROWS,
        };
        let free_rows = max_rows.saturating_sub(self.held.rows);
        let is_full =
            self.held.bytes >= self.copies * MAX_BYTES || free_rows < PIECE_ROWS.min(max_rows) / 2;
        if is_full && !self.pieces.is_empty() {
            0
        } else {
            free_rows.min(PIECE_ROWS)
        }
    }
}

/// The size of one piece in progress.
#[derive(Debug)]
struct Load {
    rows: usize,
    bytes: usize,
    /// Whether the pool granted its bytes.
    is_reserved: bool,
}

/// The size of all the pieces in progress, and their reservation in the memory pool.
struct Held {
    rows: usize,
    bytes: usize,
    reservation: MemoryReservation,
    /// The most that the reservation may grow to.
    max_reserved: usize,
    pool: Arc<dyn MemoryPool>,
}

impl Held {
    fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        Self {
            rows: 0,
            bytes: 0,
            reservation: MemoryConsumer::new("AskExec").register(pool),
            max_reserved: share_of(&**pool, POOL_SHARE),
            pool: Arc::clone(pool),
        }
    }

    /// Adds a piece, or returns `None` if there is no memory for it until another is removed.
    ///
    /// As much as one full piece is always added, so that calls go on side by side. If it is
    /// refused, it stays outside the reservation: overdrawing the pool could make another operator
    /// fail.
    fn try_add(&mut self, rows: usize, bytes: usize) -> Option<Load> {
        let is_reserved = bytes <= self.max_reserved - self.reservation.size()
            && can_spare(&*self.pool, bytes)
            && self.reservation.try_grow(bytes).is_ok();
        let is_over_a_piece = self.rows + rows > PIECE_ROWS || self.bytes + bytes > MAX_PIECE_BYTES;
        if !is_reserved && self.rows > 0 && is_over_a_piece {
            return None;
        }
        self.rows += rows;
        self.bytes += bytes;
        Some(Load {
            rows,
            bytes,
            is_reserved,
        })
    }

    /// Removes a piece, and gives its memory back to the pool.
    fn remove(&mut self, load: Load) {
        self.rows -= load.rows;
        self.bytes -= load.bytes;
        if load.is_reserved {
            self.reservation.shrink(load.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    fn pool(bytes: usize) -> Arc<dyn MemoryPool> {
        Arc::new(GreedyMemoryPool::new(bytes))
    }

    #[test]
    fn a_piece_is_reserved_for_as_long_as_it_is_held() {
        let pool = pool(8000);
        let mut held = Held::new(&pool);
        let first = held.try_add(PIECE_ROWS, 300).unwrap();
        held.try_add(PIECE_ROWS, 400).unwrap();
        assert_eq!(pool.reserved(), 700);

        held.remove(first);
        assert_eq!(pool.reserved(), 400);
        drop(held);
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn most_of_the_pool_is_left_to_other_operators() {
        let pool = pool(8000);
        let mut held = Held::new(&pool);
        held.try_add(PIECE_ROWS, 1000).unwrap();
        assert!(held.try_add(PIECE_ROWS, 1).is_none());
    }

    #[test]
    fn a_full_pool_allows_one_piece_at_a_time_and_is_not_overdrawn() {
        let pool = pool(8000);
        let other = MemoryConsumer::new("other").register(&pool);
        other.grow(7950);
        let mut held = Held::new(&pool);

        let first = held.try_add(PIECE_ROWS, 100).unwrap();
        assert!(held.try_add(PIECE_ROWS, 100).is_none());
        held.remove(first);
        held.try_add(PIECE_ROWS, 100).unwrap();
        assert_eq!(pool.reserved(), 7950);

        other.free();
        held.try_add(PIECE_ROWS, 100).unwrap();
        assert_eq!(pool.reserved(), 100);
    }

    #[test]
    fn a_full_pool_still_allows_small_pieces_side_by_side() {
        let pool = pool(0);
        let mut held = Held::new(&pool);

        for _ in 0..PIECE_ROWS {
            held.try_add(1, 100).unwrap();
        }
        assert!(held.try_add(1, 100).is_none());
    }

    #[test]
    fn many_calls_together_leave_half_of_the_pool() {
        let pool = pool(8000);
        let mut windows: Vec<Held> = (0..8).map(|_| Held::new(&pool)).collect();

        for window in &mut windows {
            window.try_add(PIECE_ROWS, 1000).unwrap();
        }

        assert_eq!(pool.reserved(), 4000);
    }
}
