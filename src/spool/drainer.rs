//! The spool's side of a drain: handing out batches, and recording what became of them.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uuid::Uuid;

use super::folder::{Attendance, Lock};
use super::index::{Among, Own};
use super::position::SIBLING_REACH;
use super::turns::{Cause, Turns, Verdict};
use super::{Batch, Spool, index, position};
use crate::checkpoint::{Claim, DeliveryOrder, Sequence, Unit, Version};
use crate::run::counted;
use crate::run::stream::off_thread;
use crate::{Class, Error, Events, Fault, Result};

const LONGEST_BACKOFF_SECONDS: i64 = 600;

/// Batches on their way to the destination, in one transaction. They are neither shed nor expired.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) spool: Arc<Spool>,
    /// As they were before they were taken.
    pub(super) batches: Vec<Batch>,
    /// These, and any others that may have arrived already.
    leaving: Vec<Batch>,
    checkpoint: String,
    /// Only for a write that must know of later batches that went before these.
    pub(crate) sequence: Option<Sequence>,
    /// Whether the write's query can tell which batch each of its rows comes from, once that is
    /// known.
    pub(crate) can_tell_batches: Arc<AtomicBool>,
    started: Instant,
    /// The one whose segment the scan found damaged.
    pub(super) damaged: Mutex<Option<Batch>>,
}

impl Delivery {
    fn claim_of(&self, batches: &[Batch]) -> Claim {
        let unit = |batch: &Batch| Unit {
            key: batch.id.to_string(),
            version: Version {
                size: batch.bytes,
                tag: batch.checksum.to_string(),
            },
        };
        Claim {
            name: self.checkpoint.clone(),
            units: batches.iter().map(unit).collect(),
        }
    }

    /// What the delivering transaction records.
    pub(crate) fn claim(&self) -> Claim {
        self.claim_of(&self.batches)
    }

    /// What the destination must be asked about first.
    pub(crate) fn doubtful(&self) -> Claim {
        self.claim_of(&self.leaving)
    }

    pub(crate) fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.rows).sum()
    }
}

/// What became of a delivery.
#[derive(Debug)]
pub(crate) enum Outcome {
    Delivered,
    /// Nothing was sent: the batches with these keys had arrived before.
    Arrived(Vec<String>),
    /// It failed before any row was read, as it would have for any batch.
    NotStarted(Error),
    Failed(Error),
    /// It failed during the commit, which may have happened all the same.
    InDoubt(Error),
}

/// The one drainer of a spool.
#[derive(Debug)]
pub(crate) struct Drainer {
    spool: Arc<Spool>,
    events: Events,
    checkpoint: String,
    /// Parked batches are tried whatever their backoff says.
    is_eager: bool,
    order: DeliveryOrder,
    can_tell_batches: Arc<AtomicBool>,
    state: Mutex<State>,
    _lock: Lock,
    _attendance: Attendance,
}

#[derive(Debug)]
struct State {
    turns: Turns,
    /// The first failure since the last success.
    failure: Option<Error>,
    damage: Option<Error>,
    has_stopped: bool,
    parked_rows: u64,
}

impl Spool {
    pub(crate) async fn attend(self: &Arc<Self>) -> Result<Attendance> {
        self.apart(|this| this.spools.attend(this.identity()?))
            .await
    }

    /// Whether a drain that needs this `order` sets a failing batch aside.
    pub(crate) fn parks(&self, order: DeliveryOrder) -> bool {
        self.max_delivery_attempts > 0 && order != DeliveryOrder::AsStored
    }

    /// The rows that wait, and those that are parked.
    pub(crate) async fn backlog(self: &Arc<Self>) -> Result<(u64, u64)> {
        let read = |this: &Self| match this.exists()? {
            true => this.spools.look(|index| index.of(&this.name)?.held()),
            false => Ok(None),
        };
        let held = self.apart(read).await?.unwrap_or_default();
        Ok((held.rows - held.parked, held.parked))
    }
}

impl Drainer {
    /// Waits for any other drainer to finish.
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        events: &Events,
        is_eager: bool,
        order: DeliveryOrder,
    ) -> Result<Arc<Self>> {
        let mut has_waited = false;
        loop {
            let (own, events_there) = (Arc::clone(spool), events.clone());
            if let Some(this) =
                off_thread(move || Self::try_start(own, events_there, is_eager, order)).await?
            {
                return Ok(Arc::new(this));
            } else if !std::mem::replace(&mut has_waited, true) {
                events.notice(format!("waiting for another drainer of {spool}"));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) fn try_start(
        spool: Arc<Spool>,
        events: Events,
        is_eager: bool,
        order: DeliveryOrder,
    ) -> Result<Option<Self>> {
        let (spools, identity): (_, Uuid) = (&spool.spools, spool.identity()?);
        let Some(lock) = spools.try_drain(identity)? else {
            return Ok(None);
        };
        spools.use_reserve();
        spools.change(false, |index| spools.sweep(index))?;
        let turns = Turns::new(!spool.parks(order));
        Ok(Some(Self {
            checkpoint: format!("spool {identity}"),
            is_eager,
            order,
            can_tell_batches: Arc::default(),
            state: Mutex::new(State {
                turns,
                failure: None,
                damage: None,
                has_stopped: false,
                parked_rows: 0,
            }),
            _lock: lock,
            _attendance: spools.attend(identity)?,
            spool,
            events,
        }))
    }

    /// The batches to deliver next; nothing when the drain is over. It blocks.
    pub(crate) fn take(&self) -> Result<Option<Delivery>> {
        let (mut state, spools) = (self.state.lock(), &self.spool.spools);
        if state.has_stopped {
            return Ok(None);
        }
        let is_as_stored = self.order == DeliveryOrder::AsStored;
        let among = if is_as_stored {
            Among::From(0)
        } else {
            Among::Waiting
        };
        spools.change(false, |index| {
            let (own, turns, mut batches) =
                (index.of(&self.spool.name)?, &mut state.turns, Vec::new());
            loop {
                let mut bytes = 0;
                own.walk(among, |batch, _| {
                    turns.offer(&mut batches, &mut bytes, batch)
                })?;
                if !batches.is_empty() || !turns.single_out() {
                    break;
                }
            }
            if batches.is_empty() && !is_as_stored {
                own.walk(
                    Among::Due(if self.is_eager {
                        i64::MAX
                    } else {
                        spools.now()
                    }),
                    |batch, _| {
                        batches.extend(turns.may_retry(&batch).then_some(batch));
                        if batches.is_empty() {
                            ControlFlow::Continue(())
                        } else {
                            ControlFlow::Break(())
                        }
                    },
                )?;
            }
            let sequence = self.sequence(&own, &mut batches)?;
            batches
                .iter()
                .try_for_each(|batch| own.index.set_leaving(batch, true))?;
            let leaving = own.batches(Among::Leaving)?;
            Ok((!batches.is_empty()).then(|| Delivery {
                spool: Arc::clone(&self.spool),
                batches,
                leaving,
                checkpoint: self.checkpoint.clone(),
                sequence,
                can_tell_batches: Arc::clone(&self.can_tell_batches),
                started: Instant::now(),
                damaged: Mutex::default(),
            }))
        })
    }

    /// Where `group` stands among the spool's batches, if the write needs to know. Unless its rows
    /// will say which batch each is from, it is cut short before any other batch that was stored
    /// between two of its own.
    fn sequence(&self, own: &Own, group: &mut Vec<Batch>) -> index::Result<Option<Sequence>> {
        let Some(first) = group
            .first()
            .map(|batch| batch.place)
            .filter(|_| self.order == DeliveryOrder::LatestWins)
        else {
            return Ok(None);
        };
        let first_other = |from: i64, group: &[Batch]| {
            let mut found = None;
            own.walk(Among::From(from), |batch, _| {
                let is_own = group
                    .binary_search_by_key(&batch.place, |own| own.place)
                    .is_ok();
                found = (!is_own).then_some(batch.place);
                if is_own {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })
            .map(|()| found)
        };
        if !self.can_tell_batches.load(Ordering::Relaxed)
            && let Some(between) = first_other(first, group)?
        {
            group.retain(|batch| batch.place < between);
        }
        let last = group.last().map_or(first, |batch| batch.place);
        let oldest_held = first_other(0, group)?;
        // A batch of another lane just after the last may be its sibling, and hold older rows.
        let mut has_sibling = false;
        own.walk(Among::From(last + 1), |batch, _| {
            let is_near = batch.place <= last + SIBLING_REACH;
            has_sibling |= is_near && group.last().is_some_and(|own| own.lane != batch.lane);
            if is_near {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        let last_overtaking = own.last_overtaking()?;
        let sequence = Sequence {
            checkpoint: format!("keys of {}", self.checkpoint),
            first: position::of_batch(first),
            last: position::of_batch(last),
            oldest_held: oldest_held
                .map_or(i64::MAX, |place| position::of_batch(place - SIBLING_REACH)),
            may_overtake: has_sibling || oldest_held.is_some_and(|place| place < last),
            may_be_late: first < last_overtaking,
        };
        if sequence.may_overtake {
            own.set_last_overtaking(last_overtaking.max(last + SIBLING_REACH + 1))?;
        }
        Ok(Some(sequence))
    }

    /// Records what became of `delivery`. It blocks.
    pub(crate) fn settle(&self, delivery: &Delivery, outcome: Outcome) -> Result<()> {
        let (mut state, batches) = (self.state.lock(), &delivery.batches);
        // A batch that was in doubt before stays so, unless the destination has looked at its rows.
        let release = |is_certain: bool| {
            let mut known = batches
                .iter()
                .filter(|batch| is_certain || !batch.is_leaving);
            self.spool.spools.change(false, |index| {
                known.try_for_each(|batch| index.set_leaving(batch, false))
            })
        };
        match outcome {
            Outcome::Delivered => {
                state.turns.succeeded(batches, delivery.started.elapsed());
                state.failure = None;
                self.remove(batches.iter())
            }
            Outcome::Arrived(keys) => {
                let keys: std::collections::HashSet<String> = keys.into_iter().collect();
                self.remove(
                    delivery
                        .leaving
                        .iter()
                        .filter(|batch| keys.contains(&batch.id.to_string())),
                )?;
                release(false)
            }
            Outcome::NotStarted(error) => {
                self.stop(&mut state, batches, error);
                release(false)
            }
            Outcome::Failed(error) => {
                release(error.class() == Class::InvalidData)?;
                self.judge(&mut state, delivery, error)
            }
            Outcome::InDoubt(error) => self.judge(&mut state, delivery, error),
        }
    }

    /// Synced: the segments go at once, and an index that a power cut brought back would miss them.
    fn remove<'a>(&self, mut batches: impl Iterator<Item = &'a Batch>) -> Result<()> {
        self.spool.spools.change(true, |index| {
            batches.try_for_each(|batch| index.remove(batch))
        })
    }

    /// Parked batches alone never fail a drain, but the user's own limits and signals do.
    fn stop(&self, state: &mut State, batches: &[Batch], error: Error) {
        state.has_stopped = true;
        let is_users = matches!(error.class(), Class::Budget | Class::Cancelled);
        if is_users
            || self.order == DeliveryOrder::AsStored
            || batches.iter().any(|batch| !batch.is_parked)
        {
            state.failure = Some(error);
        } else {
            self.events.notice(format!(
                "{}: parked rows cannot be tried now: {}",
                self.spool,
                error.message()
            ));
        }
    }

    fn judge(&self, state: &mut State, delivery: &Delivery, error: Error) -> Result<()> {
        let cause = match (error.class(), error.fault()) {
            (Class::InvalidData, _) => Cause::Refused,
            (Class::Budget | Class::Cancelled, _) | (_, Some(Fault::Auth | Fault::Quota)) => {
                self.stop(state, &delivery.batches, error);
                return Ok(());
            }
            _ => Cause::Interrupted,
        };
        let most = self.spool.max_delivery_attempts;
        match (&delivery.batches[..], delivery.damaged.lock().take()) {
            ([batch], _) if batch.is_parked && self.order != DeliveryOrder::AsStored => {
                self.park(batch)?;
                self.events.notice(format!(
                    "{}: a parked batch still fails: {}",
                    self.spool,
                    error.message()
                ));

                Ok(())
            }
            (_, Some(damaged)) if self.spool.parks(self.order) => {
                state.damage.get_or_insert(error.clone());
                self.set_aside(state, &damaged, &error)
            }
            (batches, _) => match (state.turns.failed(batches, cause), batches) {
                (Verdict::Blame, [batch]) if batch.attempts + 1 >= most => {
                    self.set_aside(state, batch, &error)
                }
                (Verdict::Blame, [batch]) => self
                    .spool
                    .spools
                    .change(false, |index| index.blame(batch, None)),
                (verdict, _) => {
                    state.has_stopped = verdict == Verdict::Stop;
                    // A group's failure may come of joining its batches.
                    state.failure = state
                        .failure
                        .take()
                        .or((batches.len() == 1).then_some(error));
                    Ok(())
                }
            },
        }
    }

    fn park(&self, batch: &Batch) -> Result<()> {
        let retries = (batch.attempts + 1).saturating_sub(self.spool.max_delivery_attempts);
        let backoff = (1 << retries.min(20)).min(LONGEST_BACKOFF_SECONDS) * 1000;
        self.spool.spools.change(false, |index| {
            index.blame(batch, Some(self.spool.spools.now() + backoff))
        })
    }

    fn set_aside(&self, state: &mut State, batch: &Batch, error: &Error) -> Result<()> {
        self.park(batch)?;
        state.turns.parked(batch);
        state.parked_rows += batch.rows;
        let place = error
            .location()
            .map(|place| format!(" ({place})"))
            .unwrap_or_default();
        let rows = counted(batch.rows, "row");
        self.events.notice(format!(
            "{}: parked a batch of {rows}: {}{place}",
            self.spool,
            error.message()
        ));
        Ok(())
    }

    /// Whether the drain could end here, and go on later, with nothing lost.
    pub(crate) fn can_pause(&self) -> bool {
        self.state.lock().turns.is_settled()
    }

    /// The rows that were parked since this was last asked.
    pub(crate) fn newly_parked(&self) -> u64 {
        std::mem::take(&mut self.state.lock().parked_rows)
    }

    /// Why the drain, which is over, has failed.
    pub(crate) fn failure(&self) -> Option<Error> {
        let state = self.state.lock();
        state
            .failure
            .clone()
            .filter(|_| state.has_stopped || state.turns.is_stuck())
            .or_else(|| state.damage.clone())
    }
}
