//! Storing rows: their segments are written first, and one change of the index then admits them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytesize::ByteSize;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::text::to_text;
use uuid::Uuid;

use super::index::{Among, Own};
use super::room::Shedding;
use super::{Batch, Lane, Lost, Spool, WhenFull, index, layout, position, segment};
use crate::checkpoint::{CheckpointStore, Claim, Loaded, Unit};
use crate::run::Run;
use crate::run::stream::{Batches, off_thread};
use crate::value::name::bind;
use crate::{Cause, Error, Fault, Result};

/// How long a full spool waits for a drainer to turn up.
const PATIENCE: Duration = Duration::from_secs(10);

/// The bound that is in the way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Full {
    Spool(u64),
    Disk(u64),
}

impl std::fmt::Display for Full {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Spool(bytes) => write!(f, "max_bytes ({})", ByteSize(*bytes)),
            Self::Disk(bytes) => write!(f, "runtime.spool.maxDiskUsage ({})", ByteSize(*bytes)),
        }
    }
}

/// Segments that the index does not list yet. Dropping this deletes them.
#[derive(Debug)]
pub(crate) struct Staged {
    spool: Arc<Spool>,
    batches: Mutex<Vec<Batch>>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.batches
            .get_mut()
            .iter()
            .for_each(|batch| drop(std::fs::remove_file(self.spool.spools.segment(batch))));
    }
}

/// A file's checkpoint, which is stored with its rows.
#[derive(Debug, Clone)]
pub(crate) struct Receipt {
    checkpoint: String,
    turn: u32,
    unit: Unit,
}

/// One statement's write to a spool.
#[derive(Debug)]
pub(crate) struct Writer {
    spool: Arc<Spool>,
    run: Arc<Run>,
    schema: SchemaRef,
    layout: Vec<u8>,
    /// The query's column for each of the spool's.
    places: Vec<usize>,
    priority: Option<usize>,
    are_types_guessed: bool,
    /// The job drains the spool itself, later: to wait for room would be to wait for ever.
    is_drainer: bool,
    lost: Mutex<Lost>,
}

impl Writer {
    /// For rows of `offered`. See [`layout::fit`] for `are_types_guessed`.
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        run: &Arc<Run>,
        offered: SchemaRef,
        are_types_guessed: bool,
        is_drainer: bool,
    ) -> Result<Arc<Self>> {
        let held = spool.apart(Spool::layouts).await?;
        let (schema, places) = layout::fit(
            &offered,
            layout::common(held.iter().map(|(_, schema)| schema)).as_ref(),
            are_types_guessed,
        )
        .map_err(|error| error.at(spool))?;
        let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let priority = bind(
            &[spool.priority_field.as_deref().unwrap_or("priority")],
            &names,
        )?[0];
        if let (Some(name), None) = (
            spool
                .priority_field
                .as_ref()
                .filter(|name| *name != "priority"),
            priority,
        ) {
            run.events.notice(format!(
                "{spool}: these rows have no column {}, so they are all normal",
                shown(name)
            ));
        }
        Ok(Arc::new(Self {
            spool: Arc::clone(spool),
            run: Arc::clone(run),
            layout: layout::encode(&schema)?,
            schema: schema.into(),
            places,
            priority,
            are_types_guessed,
            is_drainer,
            lost: Mutex::default(),
        }))
    }

    /// Whether the disk has a ceiling, which rows that are staged side by side could pass together.
    pub(crate) fn has_ceiling(&self) -> bool {
        self.spool.spools.ceiling.is_some()
    }

    /// Must come before the first row.
    pub(crate) async fn begin(&self) -> Result<()> {
        self.spool
            .apart(|spool| {
                spool
                    .spools
                    .change(false, |_| Ok(()))
                    .and_then(|()| spool.spools.keep_reserve())
            })
            .await
    }

    /// `rows`, cut so that several batches fit in the spool at once.
    pub(crate) fn in_portions(&self, rows: Batches) -> Batches {
        let Some(room) = self
            .spool
            .max_bytes
            .into_iter()
            .chain(self.spool.spools.ceiling)
            .min()
        else {
            return rows;
        };
        let cut = move |rows: RecordBatch| {
            let portions =
                (segment::encode(&rows)?.len() as u64).div_ceil(room.div_ceil(4)) as usize;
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

    /// The segment of each lane that `rows` has rows for.
    fn encode(&self, rows: &RecordBatch) -> Result<Vec<(Batch, Vec<u8>)>> {
        let rows = layout::convert(rows, &self.places, &self.schema)?;
        let lanes: Vec<Lane> = match self.priority {
            Some(place) => to_text(&self.schema.fields()[place], rows.column(place))?
                .iter()
                .map(Lane::named)
                .collect(),
            None => vec![Lane::Normal; rows.num_rows()],
        };
        // For a drain that cannot tell single rows apart, the lane of the last row counts as stored
        // last.
        let mut present: Vec<Lane> = Lane::ALL
            .into_iter()
            .filter(|lane| lanes.contains(lane))
            .collect();
        present.sort_by_key(|lane| lanes.iter().rposition(|own| own == lane));
        let encode = |(before, &lane): (usize, &Lane)| {
            let rows = if present.len() > 1 {
                position::with_distances(&rows, before)?
            } else {
                rows.clone()
            };
            let rows = filter_record_batch(
                &rows,
                &BooleanArray::from_iter(lanes.iter().map(|own| *own == lane)),
            )?;
            let content = segment::encode(&rows)?;
            let batch = Batch {
                id: Uuid::now_v7(),
                place: 0,
                writer: self.spool.spools.writer,
                lane,
                layout: 0,
                rows: rows.num_rows() as u64,
                bytes: content.len() as u64,
                checksum: crc32fast::hash(&content),
                attempts: 0,
                is_parked: false,
                is_leaving: false,
            };
            Ok((batch, content))
        };
        present.iter().enumerate().map(encode).collect()
    }

    /// Writes the segments of `rows`, which are to be admitted together.
    pub(crate) async fn stage(self: Arc<Self>, mut rows: Batches) -> Result<Arc<Staged>> {
        let staged = Arc::new(Staged {
            spool: Arc::clone(&self.spool),
            batches: Mutex::default(),
        });
        while let Some(rows) = rows.try_next().await? {
            let staged = Arc::clone(&staged);
            self.when_there_is_room(move |this| this.try_stage(&rows, &staged))
                .await?;
        }
        Ok(staged)
    }

    pub(super) fn try_stage(
        &self,
        rows: &RecordBatch,
        staged: &Staged,
    ) -> Result<Result<(), Full>> {
        let (segments, spools, mut batches) = (
            self.encode(rows)?,
            &self.spool.spools,
            staged.batches.lock(),
        );
        let sizes = || {
            batches
                .iter()
                .chain(segments.iter().map(|(batch, _)| batch))
                .map(|batch| batch.bytes)
        };
        let too_large = |bound: Full| {
            Error::invalid(format!(
                "these rows must be stored together, and they alone pass {bound}"
            ))
            .with_help("raise it, or make the files smaller")
        };
        if let Some(most) = self
            .spool
            .max_bytes
            .filter(|most| sizes().sum::<u64>() > *most)
        {
            return Err(too_large(Full::Spool(most)));
        }
        if let Some(ceiling) = spools.ceiling {
            let disk: u64 = sizes().map(segment::on_disk).sum();
            if disk > ceiling {
                return Err(too_large(Full::Disk(ceiling)));
            }
            let (expired, used) = spools.change(false, |index| {
                let expired = self.expire(&mut index.of(&self.spool.name)?)?;
                Ok((expired, index.disk()?))
            })?;
            self.count(Lost { expired, shed: 0 });
            if used + disk > ceiling {
                return Ok(Err(Full::Disk(ceiling)));
            }
        }
        for (batch, content) in segments {
            let path = spools.segment(batches.push_mut(batch));
            segment::write(&path, &content, self.spool.survives_power_loss)
                .map_err(|error| spools.failure(&error))?;
        }
        Ok(Ok(()))
    }

    /// Makes staged rows part of the spool, with the checkpoint of the file that they came from.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        staged: Arc<Staged>,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        self.when_there_is_room(move |this| this.try_admit(&staged, receipt.as_ref()))
            .await
    }

    pub(super) fn try_admit(
        &self,
        staged: &Staged,
        receipt: Option<&Receipt>,
    ) -> Result<Result<(), Full>> {
        let (spools, mut batches) = (&self.spool.spools, staged.batches.lock());
        if self.spool.survives_power_loss {
            let folder = std::fs::File::open(spools.segments());
            folder
                .and_then(|folder| folder.sync_all())
                .map_err(|error| spools.failure(&error))?;
        }
        let mut lost = Lost::default();
        let admitted = spools.change(self.spool.survives_power_loss, |index| {
            let mut own = index.of(&self.spool.name)?;
            if let Some(Receipt {
                checkpoint,
                turn,
                unit,
            }) = receipt
                && own.version(checkpoint, *turn, &unit.key)?.as_ref() == Some(&unit.version)
            {
                // Another writer was first.
                return Ok(Ok(false));
            }
            lost.expired = self.expire(&mut own)?;
            let victims = match self.make_room(&own, &batches)? {
                Ok(victims) => victims,
                Err(full) => return Ok(Err(full)),
            };
            if !batches.is_empty() && !matches!(own.find_layout(&self.layout)?, Some((_, true))) {
                self.check_layout(&own)?;
            }
            batches
                .iter()
                .try_for_each(|batch| own.add(batch, &self.layout, spools.now()))?;
            lost.shed = own.shed(&victims)?;
            receipt.iter().try_for_each(|receipt| {
                own.record(&receipt.checkpoint, receipt.turn, &receipt.unit)
            })?;
            Ok(Ok(true))
        })?;
        self.count(lost);
        if admitted == Ok(true) {
            let (rows, mut counts) = (
                batches.drain(..).map(|batch| batch.rows).sum::<u64>(),
                self.run.counts.lock(),
            );
            counts.rows_written += rows;
            counts.rows_spooled += rows;
        }
        Ok(admitted.map(drop))
    }

    /// Another writer may have given an empty spool other columns since this one looked.
    fn check_layout(&self, own: &Own) -> index::Result<()> {
        let held = layout::common(own.layouts(false)?.iter().map(|(_, schema)| schema));
        let (schema, _): (Schema, _) =
            layout::fit(&self.schema, held.as_ref(), self.are_types_guessed)?;
        if schema != *self.schema {
            return Err(Error::external(
                Fault::Server,
                "another writer has just set the order of its columns",
            )
            .into());
        }
        Ok(())
    }

    fn expire(&self, own: &mut Own) -> index::Result<u64> {
        self.spool
            .expiry()
            .map_or(Ok(0), |before| own.expire(before))
    }

    /// The batches to shed for `new`.
    fn make_room(&self, own: &Own, new: &[Batch]) -> index::Result<Result<Vec<Batch>, Full>> {
        let sizes = || new.iter().map(|batch| batch.bytes);
        if let Some(ceiling) = self.spool.spools.ceiling.filter(|_| !new.is_empty())
            && own.index.disk()? + sizes().map(segment::on_disk).sum::<u64>() > ceiling
        {
            return Ok(Err(Full::Disk(ceiling)));
        }
        let Some(most) = self.spool.max_bytes.filter(|_| !new.is_empty()) else {
            return Ok(Ok(Vec::new()));
        };
        let mut shedding =
            Shedding::new((own.held()?.bytes + sizes().sum::<u64>()).saturating_sub(most));
        for lane in Shedding::lanes(new).filter(|_| self.spool.when_full == WhenFull::Shed) {
            own.walk(Among::Lane(lane), |batch, _| shedding.offer(batch))?;
            let _ = new
                .iter()
                .filter(|batch| batch.lane == lane)
                .try_for_each(|batch| shedding.offer(batch.clone()));
        }
        Ok(shedding.finish().ok_or(Full::Spool(most)))
    }

    /// Whether a write that finds the spool full leaves its remaining files for the job's next
    /// pass.
    pub(crate) fn defers(&self) -> bool {
        self.is_drainer && self.spool.when_full != WhenFull::Reject
    }

    /// Repeats `attempt` for as long as someone may yet make room for it.
    async fn when_there_is_room(
        self: &Arc<Self>,
        attempt: impl Fn(&Self) -> Result<Result<(), Full>> + Send + Sync + 'static,
    ) -> Result<()> {
        let (attempt, mut last_hope) = (Arc::new(attempt), None::<Instant>);
        loop {
            let (this, attempt) = (Arc::clone(self), Arc::clone(&attempt));
            let Err(full) = off_thread(move || attempt(&this)).await? else {
                return Ok(());
            };
            let state = format!("{} is full: it has reached {full}", self.spool);
            let refusal = |help: &str| {
                Err(Error::external(Fault::Throttled, &state)
                    .caused_by(Cause::SpoolFull)
                    .with_help(help))
            };
            if self.spool.when_full == WhenFull::Reject {
                return refusal("DRAIN it; or give it when_full 'block' to wait for a drainer");
            } else if self.is_drainer {
                return refusal(
                    "this job drains it only afterwards; with a checkpointed source, it would \
                     store the rest in its next pass",
                );
            } else if last_hope.is_none() {
                self.run
                    .events
                    .notice(format!("{state}; waiting for a drainer"));
            }
            if last_hope.is_none()
                || self
                    .spool
                    .apart(move |spool| spool.expects_room(full))
                    .await?
            {
                last_hope = Some(Instant::now());
            } else if last_hope.is_some_and(|then| then.elapsed() > PATIENCE) {
                return refusal(
                    "nobody is draining it, or all its rows are parked; start a job with DRAIN",
                );
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn count(&self, lost: Lost) {
        lost.count(&self.run);
        let mut so_far = self.lost.lock();
        *so_far = Lost {
            shed: so_far.shed + lost.shed,
            expired: so_far.expired + lost.expired,
        };
    }

    /// Says what the write has cost, however it ended.
    pub(crate) fn report(&self) {
        std::mem::take(&mut *self.lost.lock()).report(&self.spool, &self.run);
    }
}

impl Spool {
    /// Of the batches that it holds.
    pub(super) fn layouts(&self) -> Result<Vec<(i64, Schema)>> {
        let layouts = |index: &mut index::Index| match index.find(&self.name)? {
            Some(_) => index.of(&self.name)?.layouts(false),
            None => Ok(Vec::new()),
        };
        Ok(self.spools.look(layouts)?.unwrap_or_default())
    }

    /// Whether a drainer attends to rows that are in the way.
    fn expects_room(&self, full: Full) -> Result<bool> {
        let mut drainable: HashSet<Uuid> = self
            .spools
            .look(|index| index.drainable())?
            .into_iter()
            .flatten()
            .collect();
        if let Full::Spool(_) = full {
            let own = self.identity()?;
            drainable.retain(|spool| *spool == own);
        }
        drainable.into_iter().try_fold(false, |found, spool| {
            Ok(found || self.spools.is_attended(spool)?)
        })
    }
}

/// The files that one statement has stored in a spool. Each is recorded as it is stored, so a run's
/// second statement over one source needs progress of its own: it has the next `turn`.
#[derive(Debug)]
pub(crate) struct SpoolProgress {
    pub(crate) spool: Arc<Spool>,
    pub(crate) turn: u32,
}

impl SpoolProgress {
    pub(crate) fn receipt(&self, checkpoint: &str, unit: Unit) -> Receipt {
        Receipt {
            checkpoint: checkpoint.to_owned(),
            turn: self.turn,
            unit,
        }
    }
}

#[async_trait]
impl CheckpointStore for SpoolProgress {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn loaded(&self, name: &str) -> Result<Loaded> {
        let (name, turn) = (name.to_owned(), self.turn);
        let read = move |spool: &Spool| match spool.exists()? {
            true => spool
                .spools
                .look(|index| index.of(&spool.name)?.loaded(&name, turn)),
            false => Ok(None),
        };
        Ok(self.spool.apart(read).await?.unwrap_or_default())
    }

    async fn claim(&self, _: &Claim) -> Result<()> {
        Err(Error::invalid(
            "a spool records a file only together with its rows",
        ))
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        let Claim { name, units } = units
            .ok_or_else(|| Error::invalid("a spool cannot be overwritten"))?
            .clone();
        self.spool
            .apart(move |spool| {
                spool
                    .spools
                    .change(true, |index| index.of(&spool.name)?.forget(&name, &units))
            })
            .await
    }
}
