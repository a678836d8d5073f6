//! Storing a query's rows in a spool, and dropping a spool. Neither waits for the run's commit.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use futures::{FutureExt, StreamExt, TryStreamExt};
use pramen_core::Rejects;
use pramen_udfs::calls_models;

use crate::checkpoint::{Claim, Unit};
use crate::exec::attempt::Attempt;
use crate::plan::ProgressPlan;
use crate::plan::physical::{PhysicalQuery, SpoolWrite};
use crate::run::counted;
use crate::run::scan::with_scans;
use crate::run::stream::{Batches, cores};
use crate::source::FileScan;
use crate::spool::{Spool, Writer};
use crate::write::Progress;
use crate::{Cause, Error, Result};

/// Small files whose rows wait for a model are worked on side by side.
const FILES_AT_ONCE_WITH_MODELS: usize = 32;

pub(super) async fn drop_spool(
    attempt: &Attempt<'_>,
    spool: &Arc<Spool>,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    if attempt.is_done_already || (if_exists && !spool.exists()?) {
        return Ok(());
    }
    let lost = spool.remove(cascade).await?;
    if lost > 0 {
        attempt.run().events.notice(format!(
            "dropped {spool}, and the {} that it held",
            counted(lost, "row")
        ));
    }
    Ok(())
}

/// Stores the rows of `write`: file by file if it has `progress` to record, and otherwise batch by
/// batch.
pub(super) async fn store(
    attempt: &mut Attempt<'_>,
    write: &SpoolWrite,
    progress: Option<(Progress, &ProgressPlan)>,
) -> Result<()> {
    let spool = &write.progress.spool;
    let run = Arc::clone(attempt.run());
    let is_drainer = attempt.spec.iteration.drains(&spool.name);
    let writer = Writer::try_new(
        spool,
        &run,
        write.query.plan.schema(),
        write.has_guessed_types(),
        is_drainer,
    )
    .await?;
    writer.begin().await?;
    let before = *run.counts.lock();
    let store = Store {
        attempt,
        write,
        writer,
        rejects: Arc::new(Rejects::default()),
    };
    let outcome = match &progress {
        Some((progress, plan)) => store.files(&progress.claims, plan).await,
        None => store.batches().await,
    };
    store.writer.report();
    run.drop_rejects(&store.rejects)?;
    outcome?;
    attempt.state.stats.has_stored = true;
    run.events.progress(format!(
        "store in {spool}: {}",
        run.counts.lock().rows_since(&before)
    ));
    Ok(())
}

/// One statement's rows on their way into a spool. Each portion is first staged, which writes its
/// segments, and then admitted, which makes it a part of the spool.
struct Store<'a> {
    attempt: &'a Attempt<'a>,
    write: &'a SpoolWrite,
    writer: Arc<Writer>,
    rejects: Arc<Rejects>,
}

impl Store<'_> {
    fn rows_of(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let query = PhysicalQuery {
            plan: Arc::clone(plan),
            state: self.write.query.state.clone(),
        };
        Ok(self.attempt.start(query, &self.rejects)?.err_into().boxed())
    }

    async fn batches(&self) -> Result<()> {
        let plan = &self.write.query.plan;
        let writer = &self.writer;
        let stage = |batch| Arc::clone(writer).stage(futures::stream::iter([Ok(batch)]).boxed());
        let at_once = if writer.has_ceiling() { 1 } else { 2 };
        let mut staged = writer
            .in_portions(self.rows_of(plan)?)
            .map_ok(stage)
            .try_buffered(at_once);
        let mut has_stored = false;
        while let Some(portion) = staged.next().await {
            match portion {
                Ok(portion) => writer.admit(portion, None).await?,
                // Starting the run over would store the first batches twice.
                Err(error) if has_stored => return Err(error.without_restart()),
                Err(error) => return Err(error),
            }
            has_stored = true;
        }
        self.attempt.state.consumed.add_stored(plan);
        Ok(())
    }

    /// Each file's rows are admitted together with the record that it is stored.
    async fn files(&self, claims: &[Claim], progress: &ProgressPlan) -> Result<()> {
        let mut files: Vec<(&Claim, &Unit)> = Vec::new();
        for claim in claims {
            files.extend(claim.units.iter().map(|unit| (claim, unit)));
        }
        let stage = async |index: usize| {
            let (claim, unit) = files[index];
            let plan = self.plan_for_file(index, &claim.name, unit)?;
            let rows = Arc::clone(&self.writer).stage(self.rows_of(&plan)?).await?;
            Ok::<_, Error>((rows, plan))
        };
        let mut staged = futures::stream::iter(0..files.len())
            .map(|index| stage(index).boxed())
            .buffered(self.files_at_once());
        for (index, (claim, unit)) in files.iter().enumerate() {
            let admit = async {
                if let Some((rows, plan)) = staged.try_next().await? {
                    let unit = progress.with_content(self.attempt.run(), unit).await?;
                    let receipt = self.write.progress.receipt(claim, unit);
                    self.writer.admit(rows, Some(receipt)).await?;
                    self.attempt.state.consumed.add_stored(&plan);
                }
                Ok::<_, Error>(())
            };
            match admit.await {
                Ok(()) => {}
                Err(error) if error.is_caused_by(Cause::SpoolFull) && self.writer.defers() => {
                    let left = counted((files.len() - index) as u64, "file");
                    self.attempt.run().events.notice(format!(
                        "{}; {left} left for the next pass",
                        error.message()
                    ));
                    self.attempt.spec.iteration.note_backlog();
                    break;
                }
                Err(error) => return Err(error.at(&unit.key)),
            }
        }
        Ok(())
    }

    /// The query over only `unit`, which is the statement's file at `index`.
    fn plan_for_file(
        &self,
        index: usize,
        checkpoint: &str,
        unit: &Unit,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = match &self.write.first_query {
            Some(first) if index == 0 => first,
            _ => &self.write.query.plan,
        };
        if self.write.is_stored_at_once {
            return Ok(match index {
                0 => Arc::clone(plan),
                _ => Arc::new(EmptyExec::new(plan.schema())),
            });
        }
        with_scans(plan, |scan: &FileScan| scan.of_unit(checkpoint, unit))
    }

    fn files_at_once(&self) -> usize {
        if self.writer.has_ceiling() {
            // Files that are staged side by side could pass the limit on disk usage together.
            1
        } else if calls_models(&self.write.query.plan) {
            FILES_AT_ONCE_WITH_MODELS
        } else {
            2 * cores()
        }
    }
}
