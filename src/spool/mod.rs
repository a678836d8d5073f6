//! Spools: durable, bounded buffers in the state folder, with three lanes each.
//!
//! A batch is one Arrow file, its segment, and one row of a SQLite index that all spools share. It
//! is stored from the moment that its row commits, and its segment is whole before that. Any number
//! of processes may store, and one at a time drains.

mod drainer;
mod filter;
mod folder;
mod index;
mod layout;
#[cfg(test)]
mod model_test;
mod position;
mod room;
mod segment;
mod table;
mod turns;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use uuid::Uuid;

pub(crate) use self::drainer::{Delivery, Drainer, Outcome};
pub(crate) use self::filter::DrainFilter;
pub(crate) use self::folder::{Attendance, Spools};
pub(crate) use self::table::SpoolTable;
pub(crate) use self::writer::{SpoolProgress, Writer};
use crate::run::stream::off_thread;
use crate::run::{Run, counted};
use crate::{Error, Options, Result};

/// In the order of delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    High,
    Normal,
    Low,
}

impl Lane {
    const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    fn name(self) -> &'static str {
        ["high", "normal", "low"][self as usize]
    }

    fn named(name: Option<&str>) -> Self {
        let is_it =
            |lane: &Self| name.is_some_and(|name| name.trim().eq_ignore_ascii_case(lane.name()));
        Self::ALL.into_iter().find(is_it).unwrap_or(Self::Normal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WhenFull {
    Shed,
    Block,
    Reject,
}

/// What the index knows of a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Batch {
    /// Random, and recorded in the transaction that delivers it.
    id: Uuid,
    /// A batch that was stored later has a greater one.
    place: i64,
    /// The process that wrote its segment.
    writer: i64,
    lane: Lane,
    /// Which columns and types it has.
    layout: i64,
    rows: u64,
    bytes: u64,
    checksum: u32,
    /// The failures that count against it.
    attempts: u32,
    is_parked: bool,
    /// It is in delivery, or was when its drainer lost sight of it.
    is_leaving: bool,
}

/// Rows that were removed undelivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Lost {
    shed: u64,
    expired: u64,
}

/// What `CREATE SPOOL` says. The options are not stored: each job works by its own.
#[derive(Debug)]
pub(crate) struct Spool {
    pub(crate) name: String,
    spools: Arc<Spools>,
    priority_field: Option<String>,
    survives_power_loss: bool,
    when_full: WhenFull,
    max_bytes: Option<u64>,
    max_delivery_attempts: u32,
    ttl: Option<Duration>,
}

impl Spool {
    /// Touches no file.
    pub(crate) fn try_new(
        spools: &Arc<Spools>,
        name: &str,
        mut options: Options,
    ) -> Result<Arc<Self>> {
        let when_full = [
            ("shed", WhenFull::Shed),
            ("block", WhenFull::Block),
            ("reject", WhenFull::Reject),
        ];
        let size = |text: &str| {
            text.parse::<ByteSize>()
                .ok()
                .map(|size| size.as_u64())
                .filter(|size| *size > 0)
        };
        let attempts = |text: &str| text.parse().ok().filter(|attempts| *attempts <= 1000);
        let ttl = |text: &str| {
            humantime::parse_duration(text)
                .ok()
                .filter(|ttl| !ttl.is_zero())
        };
        let this = Self {
            name: name.to_owned(),
            spools: Arc::clone(spools),
            priority_field: options.text("priority_field"),
            survives_power_loss: options
                .choice(
                    "durability",
                    &[("crash_safe", false), ("power_loss_safe", true)],
                )?
                .unwrap_or(false),
            when_full: options
                .choice("when_full", &when_full)?
                .unwrap_or(WhenFull::Shed),
            max_bytes: options.read("max_bytes", "a size above zero, such as '512MiB'", size)?,
            max_delivery_attempts: options
                .read("max_delivery_attempts", "from 0 to 1000", attempts)?
                .unwrap_or(10),
            ttl: options.read("ttl", "a duration above zero, such as '24h'", ttl)?,
        };
        options.finish()?;
        Ok(Arc::new(this))
    }

    /// Runs `work`, which may block.
    async fn apart<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = Arc::clone(self);
        off_thread(move || work(&this)).await
    }

    /// Makes the spool if it is not there yet.
    pub(crate) async fn create(self: &Arc<Self>) -> Result<()> {
        self.apart(|this| match this.exists()? {
            true => Ok(()),
            false => this.spools.change(true, |index| index.create(&this.name)),
        })
        .await
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self
            .spools
            .look(|index| index.find(&self.name))?
            .flatten()
            .is_some())
    }

    /// Removes the spool with its checkpoints, and says how many rows it held.
    pub(crate) async fn remove(self: &Arc<Self>, cascade: bool) -> Result<u64> {
        self.apart(move |this| {
            let busy = || {
                Error::invalid(format!("{this} is being drained"))
                    .with_help("stop its drainer first")
            };
            let lock = this.spools.try_drain(this.identity()?)?.ok_or_else(busy)?;
            let rows = this.spools.change(true, |index| {
                let mut own = index.of(&this.name)?;
                let rows = own.held()?.rows;
                if rows > 0 && !cascade {
                    return Err(Error::invalid(format!(
                        "{this} still holds {}",
                        counted(rows, "row")
                    ))
                    .with_help("DRAIN it first; or add CASCADE, and lose them")
                    .into());
                }
                own.remove_all().map(|()| rows)
            })?;
            lock.remove();
            Ok(rows)
        })
        .await
    }

    /// Random: it tells this spool from any other of its name.
    fn identity(&self) -> Result<Uuid> {
        self.spools
            .look(|index| Ok(index.of(&self.name)?.identity))?
            .ok_or_else(|| index::missing(&self.name))
    }

    /// The time of storing before which a batch has expired.
    fn expiry(&self) -> Option<i64> {
        self.ttl.map(|ttl| {
            self.spools
                .now()
                .saturating_sub(i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX))
        })
    }

    /// Removes the batches that are past the `ttl`, and counts them in `run`.
    pub(crate) async fn expire(self: &Arc<Self>, run: &Run) -> Result<()> {
        if let Some(before) = self.expiry() {
            let expire = move |this: &Self| {
                this.spools
                    .change(false, |index| index.of(&this.name)?.expire(before))
            };
            let lost = Lost {
                expired: self.apart(expire).await?,
                shed: 0,
            };
            lost.count(run);
            lost.report(self, run);
        }
        Ok(())
    }
}

impl fmt::Display for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spool `{}`", self.name)
    }
}

impl Lost {
    fn count(self, run: &Run) {
        let mut counts = run.counts.lock();
        counts.rows_shed += self.shed;
        counts.rows_expired += self.expired;
    }

    fn report(self, spool: &Spool, run: &Run) {
        for (rows, fate) in [
            (self.shed, "shed, to stay within max_bytes"),
            (self.expired, "expired undelivered"),
        ] {
            if rows > 0 {
                run.events
                    .notice(format!("{spool}: {} {fate}", counted(rows, "row")));
            }
        }
    }
}
