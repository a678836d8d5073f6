//! The state that the operators of one write share while it executes: its sink, and when its
//! checkpoints are recorded.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use tokio::sync::OnceCell;

use super::{Forgetting, Progress, Sink, Target};
use crate::Result;

/// One execution of a write, which its partitions find among their context's extensions.
pub(super) struct OpenWrite {
    target: Arc<dyn Target>,
    /// The columns of the rows that are written.
    row_schema: SchemaRef,
    progress: Option<Arc<Progress>>,
    context: Arc<TaskContext>,
    /// A failure to open is kept too, so that every partition reports it and none tries again.
    sink: OnceCell<Result<Box<dyn Sink>>>,
}

/// The moments at which a write may record its progress, in the order in which they come.
#[derive(PartialEq)]
pub(super) enum Moment {
    /// Before the query starts.
    BeforeReading,
    /// Just before the target is opened.
    BeforeWriting,
    /// After the sink has finished.
    AfterWriting,
}

impl Moment {
    /// The one moment at which `progress` is recorded.
    fn of(progress: &Progress) -> Self {
        if progress.forgetting != Forgetting::Nothing {
            // The table may not exist any earlier.
            Self::AfterWriting
        } else if progress.store.is_transactional() {
            // The loser of a race then learns of it before its rows can break a constraint.
            Self::BeforeWriting
        } else {
            Self::BeforeReading
        }
    }
}

impl OpenWrite {
    pub(super) fn new(
        target: Arc<dyn Target>,
        row_schema: SchemaRef,
        progress: Option<Arc<Progress>>,
        context: Arc<TaskContext>,
    ) -> Self {
        Self {
            target,
            row_schema,
            progress,
            context,
            sink: OnceCell::new(),
        }
    }

    /// The write's sink. The first caller opens it, and the others wait for that.
    pub(super) async fn sink(&self) -> Result<&dyn Sink> {
        let open = || async {
            self.record_progress(Moment::BeforeWriting).await?;
            let schema = Arc::clone(&self.row_schema);
            self.target.open(schema, &self.context).await
        };
        let sink = self.sink.get_or_init(open).await;
        sink.as_deref().map_err(Clone::clone)
    }

    /// Records the write's checkpoints, if it has any and `now` is the moment for them.
    pub(super) async fn record_progress(&self, now: Moment) -> Result<()> {
        let Some(progress) = &self.progress else {
            return Ok(());
        };
        if now != Moment::of(progress) {
            return Ok(());
        }
        match progress.forgetting {
            Forgetting::Nothing => {}
            Forgetting::All => progress.store.forget(None).await?,
            Forgetting::Claimed => progress.store.keep_through_overwrite().await?,
        }
        for claim in progress.claims.iter().filter(|own| !own.units.is_empty()) {
            if progress.forgetting == Forgetting::Claimed {
                progress.store.forget(Some(claim)).await?;
            }
            progress.store.claim(claim).await?;
        }
        Ok(())
    }
}
