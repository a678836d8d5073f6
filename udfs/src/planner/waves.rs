//! Rows through a model that works in batches: hold them, buy what they need, then read their
//! answers from the ledger. All the rows are one wave, unless a `LIMIT` may need only the first of
//! them.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanBufferBuilder, RecordBatch};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryPool;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pramen_core::spill::Spill;
use pramen_core::{Error, Result};

use super::evaluate::{Evaluator, PIECE_ROWS};
use crate::invoke::batch::BatchInvoker;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// How many pieces are looked up in the ledger at once.
const CONCURRENT_LOOK_UPS: usize = 4;

/// The rows of `input` with their answers.
pub(super) fn answered(
    evaluator: Arc<Evaluator>,
    input: SendableRecordBatchStream,
    pool: &Arc<dyn MemoryPool>,
) -> Batches {
    let waves = Waves {
        input: input.fuse(),
        pool: Arc::clone(pool),
        rest: None,
        demand: evaluator.step.demand,
        rows: 0,
    };
    let stage = evaluator.step.call.function.name();
    let in_stage = move |error: Error| error.in_stage(stage);
    let answered = futures::stream::try_unfold(waves, move |mut waves| {
        let evaluator = Arc::clone(&evaluator);
        async move {
            let Some(wave) = waves.next().await? else {
                return Ok(None);
            };
            let batches = wave.answer(evaluator).await.map_err(in_stage)?;
            Ok::<_, Error>(Some((batches.map_err(in_stage), waves)))
        }
    });
    answered.try_flatten().boxed()
}

/// Cuts the input into waves.
struct Waves {
    input: futures::stream::Fuse<SendableRecordBatchStream>,
    /// A wave reserves here what it keeps in memory.
    pool: Arc<dyn MemoryPool>,
    /// What the last wave left of an input batch.
    rest: Option<RecordBatch>,
    /// The rows that a `LIMIT` above wants.
    demand: Option<usize>,
    /// The rows in all waves so far.
    rows: usize,
}

impl Waves {
    /// Reads the next wave. Under a `LIMIT`, each wave doubles the rows tried so far.
    async fn next(&mut self) -> Result<Option<Wave>> {
        let start = self.rows;
        let end = match self.demand {
            Some(demand) => start.saturating_add(demand.max(start).max(1)),
            None => usize::MAX,
        };
        let pool = Arc::clone(&self.pool);
        let batches = futures::stream::try_unfold(&mut *self, |this| async move {
            Ok(this.read_up_to(end).await?.map(|batch| (batch, this)))
        });
        let rows = Spill::of(batches, &pool).await?;
        let count = self.rows - start;
        Ok((count > 0).then_some(Wave { rows, count }))
    }

    /// The next batch of the input, cut so that no more than `end` rows are read in all.
    async fn read_up_to(&mut self, end: usize) -> Result<Option<RecordBatch>> {
        if self.rows >= end {
            return Ok(None);
        }
        if self.rest.is_none() {
            self.rest = self.input.try_next().await?;
        }
        let Some(batch) = self.rest.take() else {
            return Ok(None);
        };
        let rows = batch.num_rows().min(end - self.rows);
        if rows < batch.num_rows() {
            self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
        }
        self.rows += rows;
        Ok(Some(batch.slice(0, rows)))
    }
}

/// Rows whose answers are bought together.
struct Wave {
    rows: Spill,
    count: usize,
}

/// Some rows of a [`Wave`].
struct Piece {
    /// The index of its first row in the wave.
    offset: usize,
    batch: RecordBatch,
}

impl Wave {
    /// Buys what the rows need, in as many rounds as that takes, and then streams them with their
    /// answers.
    async fn answer(self, evaluator: Arc<Evaluator>) -> Result<Batches> {
        let mut batches = BatchInvoker::new(Arc::clone(&evaluator.invoker));
        let mut is_bought = BooleanBufferBuilder::new(self.count);
        is_bought.append_n(self.count, false);
        loop {
            let mut pieces = self.pieces();
            while let Some(Piece { offset, batch }) = pieces.try_next().await? {
                for row in evaluator.enqueue(&batch, &mut batches).await? {
                    is_bought.set_bit(offset + row, true);
                }
            }
            if batches.end_round().await? {
                break;
            }
        }
        let is_bought = is_bought.finish();
        let answered = self.pieces().map_ok(move |Piece { offset, batch }| {
            let evaluator = Arc::clone(&evaluator);
            let is_bought = is_bought.slice(offset, batch.num_rows());
            async move { evaluator.answer_from_ledger(batch, &is_bought).await }
        });
        Ok(answered.try_buffered(CONCURRENT_LOOK_UPS).boxed())
    }

    /// Reads the rows from the start. Only one such stream may be read at a time.
    fn pieces(&self) -> BoxStream<'static, Result<Piece>> {
        let mut rows_before = 0;
        let pieces = self.rows.clone().replay().map_ok(move |batch| {
            let first = rows_before;
            let rows = batch.num_rows();
            rows_before += rows;
            let piece = move |start: usize| {
                Ok(Piece {
                    offset: first + start,
                    batch: batch.slice(start, PIECE_ROWS.min(rows - start)),
                })
            };
            futures::stream::iter((0..rows).step_by(PIECE_ROWS).map(piece))
        });
        pieces.try_flatten().boxed()
    }
}
