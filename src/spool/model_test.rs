//! Stores, drains, failures, expiry and restarts in a seeded order, beside a reference that is a
//! list.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Int64Type;
use fastrand::Rng;
use futures::StreamExt;

use super::batch::{Batch, Lane};
use super::index::Selection;
use super::*;
use crate::checkpoint::{Claim, DeliveryOrder};
use crate::{Cause, Events, Fault};

const TTL: i64 = 60_000;

/// A batch, which is known by its first row.
#[derive(Debug, Clone, PartialEq)]
struct Entry {
    first: i64,
    rows: u64,
    bytes: u64,
    lane: Lane,
    stored_at: i64,
    is_leaving: bool,
}

/// What the spool should hold, in the order of storing, and the rows of each fate so far.
#[derive(Default)]
struct Reference {
    held: Vec<Entry>,
    stored: u64,
    delivered: u64,
    lost: LostRows,
}

impl Reference {
    fn expire(&mut self, now: i64) {
        let old = self
            .held
            .extract_if(.., |entry| entry.stored_at < now - TTL && !entry.is_leaving);
        self.lost.expired += old.map(|entry| entry.rows).sum::<u64>();
    }

    /// Returns whether `new` fits.
    fn store(&mut self, new: Entry, max_bytes: u64, sheds: bool) -> bool {
        let mut after = self.held.clone();
        after.push(new.clone());
        let mut shed = 0;
        while after.iter().map(|entry| entry.bytes).sum::<u64>() > max_bytes {
            let candidates = (0..after.len())
                .filter(|at| sheds && after[*at].lane > new.lane && !after[*at].is_leaving);
            let Some(victim) = candidates.min_by_key(|at| std::cmp::Reverse(after[*at].lane))
            else {
                return false;
            };
            shed += after.remove(victim).rows;
        }
        self.held = after;
        self.stored += new.rows;
        self.lost.shed += shed;
        true
    }
}

/// A spool, its reference, and a pretended database that it is drained into.
struct World {
    random: Rng,
    spool: Arc<Spool>,
    reference: Reference,
    /// The ids of the batches that the database has recorded.
    arrived: HashSet<String>,
    /// The first rows of the batches that it refuses.
    poison: HashSet<i64>,
    /// The first rows of all that it has ever refused.
    ever_poison: HashSet<i64>,
    parked_rows: u64,
}

/// The spool as a new process would open it.
fn open(folder: &Path, clock: &Arc<AtomicI64>, when_full: &str) -> Arc<Spool> {
    let mut spools = Spools::new(folder.to_owned(), None);
    Arc::get_mut(&mut spools).unwrap().clock = Arc::clone(clock);
    let options = [
        ("max_bytes", "9KiB"),
        ("ttl", "60s"),
        ("max_delivery_attempts", "2"),
        ("when_full", when_full),
    ];
    Spool::try_new(&spools, "s", Options::try_new(options).unwrap()).unwrap()
}

impl World {
    fn first_row(&self, batch: &Batch) -> i64 {
        segment::read(&self.spool.spools.segment(batch), batch)
            .unwrap()
            .column(0)
            .as_primitive::<Int64Type>()
            .value(0)
    }

    async fn store(&mut self, first: i64) {
        let lane = Lane::ALL[self.random.usize(..3)];
        let count = self.random.i64(1..40);
        let now = self.spool.spools.now();
        let columns: [(_, ArrayRef); 2] = [
            (
                "id",
                Arc::new(Int64Array::from_iter_values(first..first + count)),
            ),
            (
                "priority",
                Arc::new(StringArray::from(vec![lane.name(); count as usize])),
            ),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        let bytes = segment::encode(&rows).unwrap().len() as u64;
        let writer = Writer::try_new(&self.spool, &Run::detached(), rows.schema(), false, true)
            .await
            .unwrap();
        writer.begin().await.unwrap();
        let staged = Arc::clone(&writer)
            .stage(futures::stream::iter([Ok(rows)]).boxed())
            .await
            .unwrap();
        let outcome = writer.admit(staged, None).await;
        self.reference.expire(now);
        let entry = Entry {
            first,
            rows: count as u64,
            bytes,
            lane,
            stored_at: now,
            is_leaving: false,
        };
        let fits = self
            .reference
            .store(entry, 9 << 10, self.spool.when_full == WhenFull::Shed);
        assert!(if fits {
            outcome.is_ok()
        } else {
            outcome.unwrap_err().is_caused_by(Cause::SpoolFull)
        });
        if self.random.u8(..8) == 0 {
            self.poison.insert(first);
            self.ever_poison.insert(first);
        }
    }

    /// The database is down from some try on, and the drainer may die.
    async fn drain(&mut self, next_row: &mut i64) {
        let spool = Arc::clone(&self.spool);
        let start = || {
            Drainer::try_start(
                Arc::clone(&spool),
                Events::default(),
                true,
                DeliveryOrder::Any,
            )
            .unwrap()
        };
        let drainer = start().unwrap();
        assert!(start().is_none());
        let outage = self.random.usize(..30);
        let down = || Error::external(Fault::Transport, "down");
        for turn in 0.. {
            assert!(turn < 500, "the drain does not end");
            let Some(delivery) = drainer.take().unwrap() else {
                break;
            };
            let firsts: Vec<i64> = delivery
                .batches
                .iter()
                .map(|batch| self.first_row(batch))
                .collect();
            let is_calm = self.poison.is_empty() && turn < outage;
            let waiting = self
                .reference
                .held
                .iter()
                .filter(|entry| !self.ever_poison.contains(&entry.first));
            if let Some(head) = waiting.min_by_key(|entry| entry.lane)
                && is_calm
                && !self.ever_poison.contains(&firsts[0])
            {
                assert_eq!(
                    firsts[0], head.first,
                    "the highest lane's oldest batch goes first"
                );
            }
            let were_leaving: Vec<i64> = self
                .entries(&firsts)
                .filter(|entry| entry.is_leaving)
                .map(|entry| entry.first)
                .collect();
            for entry in self.entries(&firsts) {
                entry.is_leaving = true;
            }
            if self.random.u8(..4) == 0 {
                *next_row += 100;
                self.pass_time();
                self.store(*next_row).await;
            }
            let keys = |claim: Claim| claim.units.into_iter().map(|unit| unit.key);
            let known: Vec<String> = keys(delivery.in_doubt())
                .filter(|key| self.arrived.contains(key))
                .collect();
            let mut gone = Vec::new();
            let mut is_certain = false;
            let outcome = if turn >= outage {
                if self.random.bool() {
                    Outcome::NotStarted(down())
                } else {
                    Outcome::Failed(down())
                }
            } else if !known.is_empty() {
                let held = self
                    .spool
                    .read(|own| own.batches(Selection::All))
                    .unwrap()
                    .unwrap();
                gone = held
                    .iter()
                    .filter(|batch| known.contains(&batch.id.to_string()))
                    .map(|batch| self.first_row(batch))
                    .collect();
                Outcome::Arrived(known)
            } else if firsts.iter().any(|first| self.poison.contains(first)) {
                is_certain = true;
                Outcome::Failed(Error::invalid("refused"))
            } else {
                for key in keys(delivery.claim()) {
                    assert!(self.arrived.insert(key), "a batch arrived twice");
                }
                match self.random.u8(..10) {
                    0 => return,
                    1 => {
                        drainer.settle(&delivery, Outcome::InDoubt(down())).unwrap();
                        continue;
                    }
                    _ => gone.clone_from(&firsts),
                }
                Outcome::Delivered
            };
            drainer.settle(&delivery, outcome).unwrap();
            for entry in self.entries(&firsts) {
                entry.is_leaving = !is_certain && were_leaving.contains(&entry.first);
            }
            let delivered = self
                .reference
                .held
                .extract_if(.., |entry| gone.contains(&entry.first));
            self.reference.delivered += delivered.map(|entry| entry.rows).sum::<u64>();
            self.parked_rows += drainer.newly_parked();
            self.check();
        }
    }

    fn entries(&mut self, firsts: &[i64]) -> impl Iterator<Item = &mut Entry> {
        self.reference
            .held
            .iter_mut()
            .filter(|entry| firsts.contains(&entry.first))
    }

    fn pass_time(&mut self) {
        self.spool.spools.clock.fetch_add(
            self.random.i64(0..2) * self.random.i64(0..30_000),
            Ordering::Relaxed,
        );
    }

    /// Compares the spool with the reference.
    fn check(&self) {
        let read = |own: &SpoolIndex| Ok((own.batches(Selection::All)?, own.totals()?));
        let (batches, totals) = self.spool.read(read).unwrap().unwrap();
        let mut expected = self.reference.held.clone();
        expected.sort_by_key(|entry| entry.lane);
        let found: Vec<_> = batches
            .iter()
            .map(|batch| (self.first_row(batch), batch.rows, batch.is_leaving))
            .collect();
        assert_eq!(
            found,
            expected
                .iter()
                .map(|entry| (entry.first, entry.rows, entry.is_leaving))
                .collect::<Vec<_>>()
        );
        assert_eq!(
            LostRows {
                shed: totals.shed,
                expired: totals.expired
            },
            self.reference.lost
        );
        let parked = totals.parked;
        let waiting = totals.rows - parked;
        assert_eq!(
            self.reference.stored,
            self.reference.delivered + waiting + parked + totals.shed + totals.expired
        );
        for batch in batches.iter().filter(|batch| batch.is_parked) {
            assert!(
                self.ever_poison.contains(&self.first_row(batch)),
                "a sound batch is parked"
            );
        }
        assert_eq!(
            self.spool.spools.segments().read_dir().unwrap().count(),
            batches.len()
        );
    }
}

#[tokio::test]
async fn every_stored_row_is_delivered_waiting_parked_shed_or_expired() {
    let mut seen = [0; 4];
    for seed in 0..12 {
        let folder = tempfile::tempdir().unwrap();
        let clock = Arc::default();
        let when_full = ["shed", "shed", "block", "reject"][seed as usize % 4];
        let mut world = World {
            random: Rng::with_seed(seed),
            spool: open(folder.path(), &clock, when_full),
            reference: Reference::default(),
            arrived: HashSet::new(),
            poison: HashSet::new(),
            ever_poison: HashSet::new(),
            parked_rows: 0,
        };
        let mut next_row = 0;
        world.spool.create().await.unwrap();
        for _ in 0..150 {
            next_row += 100;
            match world.random.u8(..20) {
                0 | 1 => world.drain(&mut next_row).await,
                2 => world.spool = open(folder.path(), &clock, when_full),
                3 => world.poison.clear(),
                4 | 5 => {
                    world.pass_time();
                    world.spool.expire(&Run::detached()).await.unwrap();
                    world.reference.expire(world.spool.spools.now());
                }
                _ => world.store(next_row).await,
            }
            world.check();
        }
        let Reference {
            delivered, lost, ..
        } = world.reference;
        let fates = [delivered, world.parked_rows, lost.shed, lost.expired];
        for (all, rows) in seen.iter_mut().zip(fates) {
            *all += rows;
        }
    }
    assert!(
        seen.iter().all(|rows| *rows > 0),
        "some fate never occurred: {seen:?}"
    );
}
