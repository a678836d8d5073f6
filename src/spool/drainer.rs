//! The spool's side of a drain: handing out batches, and recording what became of them.
//!
//! A batch leaves the spool only when the destination is known to have it. No failure removes one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::batch::Batch;
use super::delivery::{Delivery, Outcome};
use super::folder::Durability;
use super::index::{Selection, SpoolIndex};
use super::lock::{DrainerPresence, Lock};
use super::scheduler::{FailureKind, Group, Scheduler, Verdict};
use super::{Spool, delivery, index};
use crate::checkpoint::DeliveryOrder;
use crate::run::counted;
use crate::run::stream::off_thread;
use crate::{Class, Error, Events, Result};

/// The longest that a parked batch waits for its next try.
const MAX_BACKOFF_SECONDS: i64 = 600;
/// How long a drainer sleeps between two tries at another one's lock.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(50);

impl Spool {
    /// Lets writers know, for as long as the result is held, that this job drains the spool.
    pub(crate) async fn announce_drainer(self: &Arc<Self>) -> Result<DrainerPresence> {
        self.off_thread(|this| this.spools.announce_drainer(this.identity()?))
            .await
    }

    /// Whether a drain that needs this `order` sets a failing batch aside.
    pub(crate) fn parks(&self, order: DeliveryOrder) -> bool {
        self.max_delivery_attempts > 0 && order != DeliveryOrder::AsStored
    }

    /// How many rows wait, and how many are parked.
    pub(crate) async fn backlog(self: &Arc<Self>) -> Result<(u64, u64)> {
        let read = |this: &Self| this.read(|own| own.totals());
        let totals = self.off_thread(read).await?.unwrap_or_default();
        Ok((totals.rows - totals.parked, totals.parked))
    }
}

/// The one drainer of a spool. Its user [takes](Self::take) a delivery, writes it and
/// [settles](Self::settle) it, until there is none left.
#[derive(Debug)]
pub(crate) struct Drainer {
    spool: Arc<Spool>,
    events: Events,
    /// The checkpoint under which the destination records the batches that arrive.
    checkpoint: String,
    /// Parked batches are tried whatever their backoff says.
    is_eager: bool,
    order: DeliveryOrder,
    /// Shared with each [`Delivery`].
    can_tell_batches: Arc<AtomicBool>,
    state: Mutex<State>,
    _lock: Lock,
    _presence: DrainerPresence,
}

#[derive(Debug)]
struct State {
    scheduler: Scheduler,
    /// The error that stopped the drain, or else the first of a single batch since the last
    /// success.
    failure: Option<Error>,
    /// The error of the first damaged segment, which fails the drain though the others go on.
    damage: Option<Error>,
    /// No more batches are handed out.
    has_stopped: bool,
    /// The rows that were parked and have not been reported yet.
    parked_rows: u64,
}

impl Drainer {
    /// Starts a drain of `spool`, once any other drainer has finished.
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        events: &Events,
        is_eager: bool,
        order: DeliveryOrder,
    ) -> Result<Arc<Self>> {
        let mut has_waited = false;
        loop {
            let start = {
                let spool = Arc::clone(spool);
                let events = events.clone();
                move || Self::try_start(spool, events, is_eager, order)
            };
            if let Some(this) = off_thread(start).await? {
                return Ok(Arc::new(this));
            }
            if !has_waited {
                events.notice(format!("waiting for another drainer of {spool}"));
                has_waited = true;
            }
            tokio::time::sleep(LOCK_RETRY_DELAY).await;
        }
    }

    /// Starts a drain of `spool`, or returns `None` if it has another drainer. It blocks.
    pub(super) fn try_start(
        spool: Arc<Spool>,
        events: Events,
        is_eager: bool,
        order: DeliveryOrder,
    ) -> Result<Option<Self>> {
        let spools = &spool.spools;
        let identity = spool.identity()?;
        let Some(lock) = spools.try_lock_for_drain(identity)? else {
            return Ok(None);
        };
        spools.use_reserve();
        spools.change_index(Durability::CrashSafe, |index| spools.sweep(index))?;
        Ok(Some(Self {
            checkpoint: format!("spool {identity}"),
            is_eager,
            order,
            can_tell_batches: Arc::default(),
            state: Mutex::new(State {
                scheduler: Scheduler::new(!spool.parks(order)),
                failure: None,
                damage: None,
                has_stopped: false,
                parked_rows: 0,
            }),
            _lock: lock,
            _presence: spools.announce_drainer(identity)?,
            spool,
            events,
        }))
    }

    /// The batches to deliver next, which are marked as leaving; `None` when the drain is over. It
    /// blocks.
    pub(crate) fn take(&self) -> Result<Option<Delivery>> {
        let mut state = self.state.lock();
        if state.has_stopped {
            return Ok(None);
        }
        self.spool.change(Durability::CrashSafe, |own| {
            let mut batches = self.next_batches(own, &mut state.scheduler)?;
            if batches.is_empty() {
                return Ok(None);
            }
            let mut sequence = None;
            if self.order == DeliveryOrder::LatestWins {
                // Rows that cannot say which batch they are from all get one position.
                if !self.can_tell_batches.load(Ordering::Relaxed) {
                    delivery::cut_at_gap(own, &mut batches)?;
                }
                sequence = delivery::sequence(own, &batches, &self.checkpoint)?;
            }
            for batch in &batches {
                own.index.set_leaving(batch, true)?;
            }
            Ok(Some(Delivery {
                spool: Arc::clone(&self.spool),
                batches,
                leaving: own.batches(Selection::Leaving)?,
                checkpoint: self.checkpoint.clone(),
                sequence,
                can_tell_batches: Arc::clone(&self.can_tell_batches),
                started: Instant::now(),
                damaged: Mutex::default(),
            }))
        })
    }

    /// The next group of waiting batches; or if there is none, one parked batch that is due.
    fn next_batches(
        &self,
        own: &SpoolIndex,
        scheduler: &mut Scheduler,
    ) -> index::Result<Vec<Batch>> {
        let is_as_stored = self.order == DeliveryOrder::AsStored;
        let selection = if is_as_stored {
            Selection::From(0)
        } else {
            Selection::Waiting
        };
        let mut group = Group::default();
        loop {
            own.walk(selection, |batch, _| scheduler.offer(&mut group, batch))?;
            if !group.batches.is_empty() || !scheduler.retry_lone_refusal() {
                break;
            }
        }
        if !group.batches.is_empty() || is_as_stored {
            return Ok(group.batches);
        }
        let now = if self.is_eager {
            i64::MAX
        } else {
            self.spool.spools.now()
        };
        let parked = own.find_batch(Selection::Due(now), |batch| scheduler.try_parked(batch))?;
        Ok(parked.into_iter().collect())
    }

    /// Records what became of `delivery`. It blocks.
    pub(crate) fn settle(&self, delivery: &Delivery, outcome: Outcome) -> Result<()> {
        let mut state = self.state.lock();
        let batches = &delivery.batches;
        match outcome {
            Outcome::Delivered => {
                state
                    .scheduler
                    .succeeded(batches, delivery.started.elapsed());
                state.failure = None;
                self.remove(batches.iter())
            }
            Outcome::Arrived(keys) => {
                let keys: HashSet<String> = keys.into_iter().collect();
                let has_arrived = |batch: &&Batch| keys.contains(&batch.id.to_string());
                self.remove(delivery.leaving.iter().filter(has_arrived))?;
                self.put_back(batches, false)
            }
            Outcome::NotStarted(error) => {
                self.stop(&mut state, batches, error);
                self.put_back(batches, false)
            }
            Outcome::Failed(error) => {
                self.put_back(batches, error.class() == Class::InvalidData)?;
                self.handle_failure(&mut state, delivery, error)
            }
            Outcome::InDoubt(error) => self.handle_failure(&mut state, delivery, error),
        }
    }

    /// Removes `batches`, which have arrived.
    fn remove<'a>(&self, mut batches: impl Iterator<Item = &'a Batch>) -> Result<()> {
        // The segments go at once, and an index that a power cut brought back would miss them.
        self.spool
            .spools
            .change_index(Durability::PowerLossSafe, |index| {
                batches.try_for_each(|batch| index.remove(batch))
            })
    }

    /// Marks `batches` as no longer leaving. One that was in doubt before this delivery stays so,
    /// unless their rows `were_refused`, which shows that the destination did not have them.
    fn put_back(&self, batches: &[Batch], were_refused: bool) -> Result<()> {
        self.spool
            .spools
            .change_index(Durability::CrashSafe, |index| {
                for batch in batches {
                    if were_refused || !batch.is_leaving {
                        index.set_leaving(batch, false)?;
                    }
                }
                Ok(())
            })
    }

    /// Ends the drain for an `error` that is not the fault of `batches`.
    ///
    /// If they are all parked, the drain still succeeds, unless the error is a cap, a signal or a
    /// bug, or nothing may pass them.
    fn stop(&self, state: &mut State, batches: &[Batch], error: Error) {
        state.has_stopped = true;
        let always_fails = matches!(
            error.class(),
            Class::Budget | Class::Cancelled | Class::Internal
        );
        if always_fails
            || self.order == DeliveryOrder::AsStored
            || batches.iter().any(|batch| !batch.is_parked)
        {
            state.failure = Some(error);
        } else {
            self.notice(format_args!(
                "parked rows cannot be tried now: {}",
                error.message()
            ));
        }
    }

    /// Decides whose fault the `error` of `delivery` is, and whether the drain goes on.
    fn handle_failure(&self, state: &mut State, delivery: &Delivery, error: Error) -> Result<()> {
        let batches = &delivery.batches[..];
        let Some(kind) = FailureKind::of(&error) else {
            self.stop(state, batches, error);
            return Ok(());
        };
        let damaged = delivery.damaged.lock().take();
        if let [batch] = batches
            && batch.is_parked
            && self.order != DeliveryOrder::AsStored
        {
            self.back_off(batch)?;
            self.notice(format_args!(
                "a parked batch still fails: {}",
                error.message()
            ));
            return Ok(());
        }
        if let Some(damaged) = damaged
            && self.spool.parks(self.order)
        {
            state.damage.get_or_insert_with(|| error.clone());
            return self.park(state, &damaged, &error);
        }
        match (state.scheduler.failed(batches, kind), batches) {
            (Verdict::Blame, [batch]) if batch.attempts + 1 >= self.spool.max_delivery_attempts => {
                self.park(state, batch, &error)
            }
            (Verdict::Blame, [batch]) => self.blame(batch, None),
            (verdict, _) => {
                state.has_stopped = verdict == Verdict::Stop;
                // A group's error is not kept, for it may come of joining its batches.
                if batches.len() == 1 {
                    state.failure.get_or_insert(error);
                }
                Ok(())
            }
        }
    }

    /// Sets `batch` aside, and tells the user of its `error`.
    fn park(&self, state: &mut State, batch: &Batch, error: &Error) -> Result<()> {
        self.back_off(batch)?;
        state.scheduler.parked(batch);
        state.parked_rows += batch.rows;
        let rows = counted(batch.rows, "row");
        let location = match error.location() {
            Some(location) => format!(" ({location})"),
            None => String::new(),
        };
        self.notice(format_args!(
            "parked a batch of {rows}: {}{location}",
            error.message()
        ));
        Ok(())
    }

    /// Counts a failure against `batch`, and keeps it parked for a time that doubles with each.
    fn back_off(&self, batch: &Batch) -> Result<()> {
        let retries = (batch.attempts + 1).saturating_sub(self.spool.max_delivery_attempts);
        let seconds = (1 << retries.min(20)).min(MAX_BACKOFF_SECONDS);
        self.blame(batch, Some(self.spool.spools.now() + seconds * 1000))
    }

    fn blame(&self, batch: &Batch, retry_at: Option<i64>) -> Result<()> {
        self.spool
            .spools
            .change_index(Durability::CrashSafe, |index| index.blame(batch, retry_at))
    }

    fn notice(&self, text: std::fmt::Arguments) {
        self.events.notice(format!("{}: {text}", self.spool));
    }

    /// Whether the drain could end here, and go on later, with nothing learnt about failing batches
    /// lost.
    pub(crate) fn can_pause(&self) -> bool {
        self.state.lock().scheduler.is_settled()
    }

    /// The rows that were parked since this was last asked.
    pub(crate) fn newly_parked(&self) -> u64 {
        std::mem::take(&mut self.state.lock().parked_rows)
    }

    /// Why the drain has failed, if it has. Ask once it is over.
    pub(crate) fn failure(&self) -> Option<Error> {
        let state = self.state.lock();
        if state.failure.is_some() && (state.has_stopped || state.scheduler.is_stuck()) {
            return state.failure.clone();
        }
        state.damage.clone()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use futures::StreamExt;
    use tempfile::TempDir;

    use super::*;
    use crate::Options;
    use crate::run::Run;
    use crate::spool::{Spools, Writer};

    /// A spool that parks a batch at the first failure which counts against it.
    async fn spool_with_batches(folder: &TempDir, count: i64) -> Arc<Spool> {
        let spools = Spools::new(folder.path().to_owned(), None);
        let options = Options::try_new([("max_delivery_attempts", "1")]).unwrap();
        let spool = Spool::try_new(&spools, "s", options).unwrap();
        spool.create().await.unwrap();
        for id in 0..count {
            let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
            let rows = RecordBatch::try_from_iter([("id", ids)]).unwrap();
            let writer = Writer::try_new(&spool, &Run::detached(), rows.schema(), false, true)
                .await
                .unwrap();
            let rows = futures::stream::iter([Ok(rows)]).boxed();
            let staged = Arc::clone(&writer).stage(rows).await.unwrap();
            writer.admit(staged, None).await.unwrap();
        }
        spool
    }

    /// Drains `spool`, where each delivery of the first batch ever stored has the outcome of
    /// `fail`. Returns the drain's error.
    fn drain(spool: &Arc<Spool>, fail: impl Fn() -> Outcome) -> Option<Error> {
        let drainer = Drainer::try_start(
            Arc::clone(spool),
            Events::default(),
            true,
            DeliveryOrder::Any,
        )
        .unwrap()
        .unwrap();
        while let Some(delivery) = drainer.take().unwrap() {
            let outcome = if delivery.batches[0].ordinal == 1 {
                fail()
            } else {
                Outcome::Delivered
            };
            drainer.settle(&delivery, outcome).unwrap();
        }
        drainer.failure()
    }

    fn batches(spool: &Spool) -> Vec<Batch> {
        spool
            .read(|own| own.batches(Selection::All))
            .unwrap()
            .unwrap()
    }

    #[tokio::test]
    async fn a_bug_fails_the_drain_and_counts_against_no_batch() {
        let bug = Error::internal("oops");
        for outcome in [Outcome::NotStarted, Outcome::Failed, Outcome::InDoubt] {
            let folder = tempfile::tempdir().unwrap();
            let spool = spool_with_batches(&folder, 3).await;

            assert_eq!(drain(&spool, || outcome(bug.clone())), Some(bug.clone()));
            assert_eq!(spool.backlog().await, Ok((3, 0)));
            assert!(batches(&spool).iter().all(|batch| batch.attempts == 0));

            assert_eq!(drain(&spool, || Outcome::Delivered), None);
            assert_eq!(spool.backlog().await, Ok((0, 0)));
        }
    }

    #[tokio::test]
    async fn a_bug_in_the_retry_of_a_parked_batch_is_not_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let spool = spool_with_batches(&folder, 2).await;
        assert_eq!(
            drain(&spool, || Outcome::Failed(Error::invalid("refused"))),
            None
        );
        assert_eq!(spool.backlog().await, Ok((0, 1)));
        let before = batches(&spool);

        let bug = Error::internal("oops");
        assert_eq!(drain(&spool, || Outcome::Failed(bug.clone())), Some(bug));
        assert_eq!(batches(&spool), before);
    }
}
