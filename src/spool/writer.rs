//! Storing rows, in two steps: staging writes their segments, and one change of the index then
//! admits them. Either step may have to wait for room.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::error::shown;

use super::batch::Batch;
use super::capacity::{Fitted, Limit, Size};
use super::encoder::{Encoded, Encoder};
use super::folder::Durability;
use super::index::{Layout, SpoolIndex};
use super::progress::FileRecord;
use super::{DEFAULT_PRIORITY_FIELD, LostRows, Spool, WhenFull, index, layout, segment};
use crate::run::Run;
use crate::run::stream::{Batches, off_thread};
use crate::{Cause, Error, Fault, Result};

/// How long a write to a full spool waits for a drainer to turn up.
const DRAINER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it sleeps between two looks for room.
const ROOM_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Segments that the index does not list yet. Dropping this deletes them.
#[derive(Debug)]
pub(crate) struct Staged {
    spool: Arc<Spool>,
    /// Emptied when they are admitted.
    batches: Mutex<Vec<Batch>>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.spool.spools.delete_segments(self.batches.get_mut());
    }
}

/// What became of staged rows for which there was room.
#[derive(PartialEq)]
enum Admission {
    Stored,
    /// Another writer has stored their file first.
    Duplicate,
}

/// One statement's write to a spool.
#[derive(Debug)]
pub(crate) struct Writer {
    spool: Arc<Spool>,
    run: Arc<Run>,
    encoder: Encoder,
    /// The encoder's schema, as the index stores it.
    layout: Vec<u8>,
    /// The columns' types are guessed from text, so they may differ from those that are stored.
    are_types_guessed: bool,
    /// The job drains the spool itself, later: to wait for room would be to wait for ever.
    is_drainer: bool,
    /// The rows that have been lost during this write, and that the user has not been told of.
    lost: Mutex<LostRows>,
}

/// The columns of a spool whose batches have these `layouts`; `None` if it is empty.
fn common_schema(layouts: &[Layout]) -> Option<Schema> {
    layout::common(layouts.iter().map(|layout| &layout.schema))
}

impl Writer {
    /// A write of rows of `offered`, which must fit those that the spool holds. It changes nothing
    /// yet. See [`layout::fit`] for `are_types_guessed`.
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        run: &Arc<Run>,
        offered: SchemaRef,
        are_types_guessed: bool,
        is_drainer: bool,
    ) -> Result<Arc<Self>> {
        let read = |spool: &Spool| spool.read(|own| own.layouts(false));
        let held = common_schema(&spool.off_thread(read).await?.unwrap_or_default());
        let (schema, source_columns) = layout::fit(&offered, held.as_ref(), are_types_guessed)
            .map_err(|error| error.at(spool))?;
        let encoder = Encoder::try_new(schema, source_columns, &spool.priority_field)?;
        if encoder.priority_column.is_none() && spool.priority_field != DEFAULT_PRIORITY_FIELD {
            run.events.notice(format!(
                "{spool}: these rows have no column {}, so they are all normal",
                shown(&spool.priority_field)
            ));
        }
        Ok(Arc::new(Self {
            spool: Arc::clone(spool),
            run: Arc::clone(run),
            layout: layout::encode(&encoder.schema)?,
            encoder,
            are_types_guessed,
            is_drainer,
            lost: Mutex::default(),
        }))
    }

    /// Whether the disk has a ceiling, which rows that are staged side by side could pass together.
    pub(crate) fn has_ceiling(&self) -> bool {
        self.spool.spools.ceiling.is_some()
    }

    /// Whether a write that finds the spool full leaves its remaining files for the job's next
    /// pass.
    pub(crate) fn defers(&self) -> bool {
        self.is_drainer && self.spool.when_full != WhenFull::Reject
    }

    /// Makes the folder ready for segments. It must come before the first is staged.
    pub(crate) async fn begin(&self) -> Result<()> {
        let prepare = |spool: &Spool| {
            // Any change takes this writer's lock, without which a sweep could delete what it
            // stages.
            spool
                .spools
                .change_index(Durability::CrashSafe, |_| Ok(()))?;
            spool.spools.keep_reserve()
        };
        self.spool.off_thread(prepare).await
    }

    /// `rows`, cut into batches of about a quarter of the spool's room, so that several fit at
    /// once.
    pub(crate) fn in_portions(&self, rows: Batches) -> Batches {
        let limits = [self.spool.max_bytes, self.spool.spools.ceiling];
        let Some(room) = limits.into_iter().flatten().min() else {
            return rows;
        };
        let cut = move |rows: RecordBatch| {
            let bytes = segment::encode(&rows)?.len() as u64;
            let portions = bytes.div_ceil(room.div_ceil(4)) as usize;
            let step = rows.num_rows().div_ceil(portions.max(1)).max(1);
            let starts = (0..rows.num_rows()).step_by(step);
            Ok(futures::stream::iter(starts.map(move |start| {
                Ok(rows.slice(start, step.min(rows.num_rows() - start)))
            })))
        };
        rows.and_then(move |rows| std::future::ready(cut(rows)))
            .try_flatten()
            .boxed()
    }

    /// Writes the segments of `rows`, which are to be admitted together.
    pub(crate) async fn stage(self: Arc<Self>, mut rows: Batches) -> Result<Arc<Staged>> {
        let staged = Arc::new(Staged {
            spool: Arc::clone(&self.spool),
            batches: Mutex::default(),
        });
        while let Some(rows) = rows.try_next().await? {
            let staged = Arc::clone(&staged);
            self.retry_while_full(move |this| this.try_stage(&rows, &staged))
                .await?;
        }
        Ok(staged)
    }

    /// Adds the segments of `rows` to `staged`, unless the disk's ceiling is in the way.
    fn try_stage(&self, rows: &RecordBatch, staged: &Staged) -> Result<Fitted<()>> {
        let spools = &self.spool.spools;
        let encoded = self.encoder.encode(rows, spools.writer)?;
        let mut batches = staged.batches.lock();
        let size = Size::of(batches.iter().chain(encoded.iter().map(|new| &new.batch)));
        self.spool.check_size(size)?;
        if let Some(ceiling) = spools.ceiling {
            let mut lost = LostRows::default();
            let used = self.spool.change(Durability::CrashSafe, |own| {
                lost.expired = self.spool.expire_in(own)?;
                own.index.disk_usage()
            })?;
            self.count_lost(lost);
            if used + size.disk > ceiling {
                return Ok(Err(Limit::Disk(ceiling)));
            }
        }
        let sync = self.spool.durability == Durability::PowerLossSafe;
        for Encoded { batch, content } in encoded {
            // Listed first, so that a segment which is only partly written is deleted too.
            let path = spools.segment(batches.push_mut(batch));
            segment::write(&path, &content, sync).map_err(|error| spools.failure(&error))?;
        }
        Ok(Ok(()))
    }

    /// Makes staged rows part of the spool, with the record of the `file` that they came from.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        staged: Arc<Staged>,
        file: Option<FileRecord>,
    ) -> Result<()> {
        self.retry_while_full(move |this| this.try_admit(&staged, file.as_ref()))
            .await
    }

    /// Admits `staged` and counts its rows in the run, unless a limit is in the way.
    fn try_admit(&self, staged: &Staged, file: Option<&FileRecord>) -> Result<Fitted<()>> {
        let spools = &self.spool.spools;
        let mut batches = staged.batches.lock();
        if self.spool.durability == Durability::PowerLossSafe {
            // The segments' names must be durable before the index lists them.
            std::fs::File::open(spools.segments())
                .and_then(|folder| folder.sync_all())
                .map_err(|error| spools.failure(&error))?;
        }
        let mut lost = LostRows::default();
        let admission = self.spool.change(self.spool.durability, |own| {
            self.add_to_index(own, &batches, file, &mut lost)
        })?;
        self.count_lost(lost);
        if admission == Ok(Admission::Stored) {
            let rows: u64 = batches.drain(..).map(|batch| batch.rows).sum();
            self.run.count_stored(self.spool.name.clone(), rows);
        }
        Ok(admission.map(|_| ()))
    }

    /// The transaction that admits `batches`. It notes in `lost` what it expires and sheds.
    fn add_to_index(
        &self,
        own: &mut SpoolIndex,
        batches: &[Batch],
        file: Option<&FileRecord>,
        lost: &mut LostRows,
    ) -> index::Result<Fitted<Admission>> {
        if let Some(file) = file
            && file.is_in(own)?
        {
            return Ok(Ok(Admission::Duplicate));
        }
        lost.expired = self.spool.expire_in(own)?;
        let to_shed = match self.spool.batches_to_shed(own, batches)? {
            Ok(to_shed) => to_shed,
            Err(limit) => return Ok(Err(limit)),
        };
        if !batches.is_empty() && !own.has_batches_of(&self.layout)? {
            self.check_layout(own)?;
        }
        for batch in batches {
            own.add(batch, &self.layout, self.spool.spools.now())?;
        }
        lost.shed = own.shed(&to_shed)?;
        if let Some(file) = file {
            file.add_to(own)?;
        }
        Ok(Ok(Admission::Stored))
    }

    /// Fails if another writer has given an empty spool other columns since this one looked.
    fn check_layout(&self, own: &SpoolIndex) -> index::Result<()> {
        let held = common_schema(&own.layouts(false)?);
        let (schema, _) = layout::fit(&self.encoder.schema, held.as_ref(), self.are_types_guessed)?;
        if schema != *self.encoder.schema {
            let message = "another writer has just set the order of its columns";
            return Err(Error::external(Fault::Server, message).into());
        }
        Ok(())
    }

    /// Repeats `attempt`, which may block, for as long as someone may yet make room for it.
    async fn retry_while_full(
        self: &Arc<Self>,
        attempt: impl Fn(&Self) -> Result<Fitted<()>> + Send + Sync + 'static,
    ) -> Result<()> {
        let attempt = Arc::new(attempt);
        // When a drainer was last seen, or else when the waiting began.
        let mut waiting_since: Option<Instant> = None;
        loop {
            let this = Arc::clone(self);
            let attempt = Arc::clone(&attempt);
            let Err(limit) = off_thread(move || attempt(&this)).await? else {
                return Ok(());
            };
            let state = format!("{} is full: it has reached {limit}", self.spool);
            let refusal = |help: &str| {
                Error::external(Fault::Throttled, &state)
                    .caused_by(Cause::SpoolFull)
                    .with_help(help)
            };
            if self.spool.when_full == WhenFull::Reject {
                return Err(refusal(
                    "DRAIN it; or give it when_full 'block' to wait for a drainer",
                ));
            }
            if self.is_drainer {
                return Err(refusal(
                    "this job drains it only afterwards; with a checkpointed source, it would \
                     store the rest in its next pass",
                ));
            }
            if let Some(since) = waiting_since {
                let expects_room = move |spool: &Spool| spool.expects_room(limit);
                if self.spool.off_thread(expects_room).await? {
                    waiting_since = Some(Instant::now());
                } else if since.elapsed() > DRAINER_TIMEOUT {
                    return Err(refusal(
                        "nobody is draining it, or all its rows are parked; start a job with DRAIN",
                    ));
                }
            } else {
                self.run
                    .events
                    .notice(format!("{state}; waiting for a drainer"));
                waiting_since = Some(Instant::now());
            }
            tokio::time::sleep(ROOM_RETRY_DELAY).await;
        }
    }

    /// Counts `lost` in the run, and keeps it for [`Self::report`].
    fn count_lost(&self, lost: LostRows) {
        lost.count(&self.run);
        let mut so_far = self.lost.lock();
        so_far.shed += lost.shed;
        so_far.expired += lost.expired;
    }

    /// Tells the user of the rows that were shed or expired during the write, however it ended.
    pub(crate) fn report(&self) {
        std::mem::take(&mut *self.lost.lock()).report(&self.spool, &self.run);
    }
}
