//! Rows through a model that works in batches: hold them, buy what they need, then read their
//! answers from the ledger. All the rows are one wave, unless a `LIMIT` may need only the first of
//! them.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanBufferBuilder, RecordBatch};
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pramen_core::spill::Spill;
use pramen_core::{Error, Result};

use super::evaluate::{Evaluator, PIECE_ROWS};
use crate::invoke::batch::BatchInvoker;

type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Waves {
    evaluator: Arc<Evaluator>,
    input: futures::stream::Fuse<SendableRecordBatchStream>,
    /// What the last wave left of an input batch.
    rest: Option<RecordBatch>,
    demand: Option<usize>,
    rows: usize,
}

pub(super) fn answered(
    evaluator: Arc<Evaluator>,
    input: SendableRecordBatchStream,
    demand: Option<usize>,
    stage: &'static str,
) -> Batches {
    let waves = Waves {
        evaluator,
        input: input.fuse(),
        rest: None,
        demand,
        rows: 0,
    };
    let waves = futures::stream::try_unfold(waves, move |mut waves| async move {
        let Some((rows, count)) = waves.hold().await? else {
            return Ok(None);
        };
        let staged = move |error: Error| error.in_stage(stage);
        let answered = answer(Arc::clone(&waves.evaluator), rows, count)
            .await
            .map_err(staged)?;
        Ok::<_, Error>(Some((answered.map_err(staged), waves)))
    });
    waves.try_flatten().boxed()
}

impl Waves {
    /// The next wave's rows, and their count. Each wave doubles the rows tried so far.
    async fn hold(&mut self) -> Result<Option<(Spill, usize)>> {
        let before = self.rows;
        let end = self.demand.map_or(usize::MAX, |demand| {
            before.saturating_add(demand.max(before).max(1))
        });
        let pieces = futures::stream::try_unfold(&mut *self, |this| async move {
            if this.rest.is_none() && this.rows < end {
                this.rest = this.input.try_next().await?;
            }
            let Some(batch) = this.rest.take_if(|_| this.rows < end) else {
                return Ok(None);
            };
            let rows = batch.num_rows().min(end - this.rows);
            this.rest =
                Some(batch.slice(rows, batch.num_rows() - rows)).filter(|rest| rest.num_rows() > 0);
            this.rows += rows;
            Ok(Some((batch.slice(0, rows), this)))
        });
        let rows = Spill::of(pieces).await?;
        Ok((self.rows > before).then_some((rows, self.rows - before)))
    }
}

/// Each piece, with the number of its first row.
fn pieces(rows: Spill) -> BoxStream<'static, Result<(usize, RecordBatch)>> {
    let mut before = 0;
    let slices = rows.replay().map_ok(move |batch| {
        let (first, rows) = (before, batch.num_rows());
        before += rows;
        let slice = move |start: usize| {
            Ok((
                first + start,
                batch.slice(start, PIECE_ROWS.min(rows - start)),
            ))
        };
        futures::stream::iter((0..rows).step_by(PIECE_ROWS).map(slice))
    });
    slices.try_flatten().boxed()
}

async fn answer(evaluator: Arc<Evaluator>, rows: Spill, count: usize) -> Result<Batches> {
    let mut purchase = BatchInvoker::new(Arc::clone(&evaluator.invoker));
    let mut is_bought = BooleanBufferBuilder::new(count);
    is_bought.append_n(count, false);
    loop {
        let mut pieces = pieces(rows.clone());
        while let Some((first, piece)) = pieces.try_next().await? {
            evaluator
                .want(&piece, &mut purchase)
                .await?
                .into_iter()
                .for_each(|row| is_bought.set_bit(first + row, true));
        }
        if purchase.end_round().await? {
            break;
        }
    }
    let is_bought = is_bought.finish();
    let answered = pieces(rows).map_ok(move |(first, piece)| {
        let (evaluator, is_bought) = (
            Arc::clone(&evaluator),
            is_bought.slice(first, piece.num_rows()),
        );
        async move { evaluator.recall(piece, &is_bought).await }
    });
    Ok(answered.try_buffered(4).boxed())
}
