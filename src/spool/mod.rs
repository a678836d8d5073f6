//! Spools: durable, bounded buffers in the state folder, with three lanes each.
//!
//! A batch is one Arrow file, its segment, and one row of a SQLite index that all spools share. It
//! is stored from the moment that its row commits, and its segment is whole before that. Any number
//! of processes may store, and one at a time drains.
//!
//! - On the disk: the [`folder`] holds the [`index`], each [`segment`], and the [`lock`] files.
//! - Going in: the [`writer`] stores rows, with the [`progress`] of their files. The [`encoder`]
//!   makes batches of them, and [`capacity`] says whether they fit, if need be by [`shedding`].
//! - Going out: the [`drainer`] hands out each [`delivery`] as its [`scheduler`] decides, and the
//!   rows are read as a [`table`].

mod batch;
mod capacity;
mod delivery;
mod drainer;
mod encoder;
mod filter;
mod folder;
mod index;
mod layout;
mod lock;
#[cfg(test)]
mod model_test;
mod position;
mod progress;
mod scheduler;
mod segment;
mod shedding;
mod table;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use uuid::Uuid;

pub(crate) use self::delivery::{Delivery, Outcome};
pub(crate) use self::drainer::Drainer;
pub(crate) use self::filter::DrainFilter;
use self::folder::Durability;
pub(crate) use self::folder::Spools;
use self::index::SpoolIndex;
pub(crate) use self::lock::DrainerPresence;
pub(crate) use self::progress::SpoolProgress;
pub(crate) use self::table::SpoolTable;
pub(crate) use self::writer::Writer;
use crate::dialect::History;
use crate::run::stream::off_thread;
use crate::run::{Run, counted};
use crate::{Error, Options, Result};

/// The column that gives each row its lane, unless `priority_field` names another.
const DEFAULT_PRIORITY_FIELD: &str = "priority";
const DEFAULT_MAX_DELIVERY_ATTEMPTS: u32 = 10;

/// What a write does when the spool has no room for its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WhenFull {
    /// Give up the oldest rows of lower lanes, or else block.
    Shed,
    /// Wait for a drainer.
    Block,
    /// Fail.
    Reject,
}

/// A handle on one spool, with what `CREATE SPOOL` says. The options are not stored: each job works
/// by its own.
#[derive(Debug)]
pub(crate) struct Spool {
    pub(crate) name: String,
    spools: Arc<Spools>,
    priority_field: String,
    /// What stored rows survive.
    durability: Durability,
    when_full: WhenFull,
    /// The bound on the size of its segments.
    max_bytes: Option<u64>,
    /// A batch is parked after this many failures; 0 turns parking off.
    max_delivery_attempts: u32,
    /// How long a batch may stay.
    ttl: Option<Duration>,
    /// The changed computations in the rows that this session has stored.
    pub(crate) history: parking_lot::Mutex<History>,
}

impl Spool {
    /// The spool `name` in the folder `spools`, with these `options`. Touches no file.
    pub(crate) fn try_new(
        spools: &Arc<Spools>,
        name: &str,
        mut options: Options,
    ) -> Result<Arc<Self>> {
        let durability = [
            ("crash_safe", Durability::CrashSafe),
            ("power_loss_safe", Durability::PowerLossSafe),
        ];
        let when_full = [
            ("shed", WhenFull::Shed),
            ("block", WhenFull::Block),
            ("reject", WhenFull::Reject),
        ];
        let size = |text: &str| {
            let size = text.parse::<ByteSize>().ok()?.as_u64();
            (size > 0).then_some(size)
        };
        let attempts = |text: &str| text.parse().ok().filter(|attempts| *attempts <= 1000);
        let ttl = |text: &str| {
            let ttl = humantime::parse_duration(text).ok()?;
            (!ttl.is_zero()).then_some(ttl)
        };
        let this = Self {
            history: Default::default(),
            name: name.to_owned(),
            spools: Arc::clone(spools),
            priority_field: options
                .text("priority_field")
                .unwrap_or_else(|| DEFAULT_PRIORITY_FIELD.to_owned()),
            durability: options
                .choice("durability", &durability)?
                .unwrap_or(Durability::CrashSafe),
            when_full: options
                .choice("when_full", &when_full)?
                .unwrap_or(WhenFull::Shed),
            max_bytes: options.read("max_bytes", "a size above zero, such as '512MiB'", size)?,
            max_delivery_attempts: options
                .read("max_delivery_attempts", "from 0 to 1000", attempts)?
                .unwrap_or(DEFAULT_MAX_DELIVERY_ATTEMPTS),
            ttl: options.read("ttl", "a duration above zero, such as '24h'", ttl)?,
        };
        options.finish()?;
        Ok(Arc::new(this))
    }

    /// Runs `work` on a thread that may block, as every use of the folder does.
    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = Arc::clone(self);
        off_thread(move || work(&this)).await
    }

    /// Reads its part of the index. Returns `None` if the spool does not exist.
    fn read<T>(&self, read: impl FnOnce(&SpoolIndex) -> index::Result<T>) -> Result<Option<T>> {
        let found = self
            .spools
            .read_index(|index| match index.find(&self.name)? {
                Some(own) => read(&own).map(Some),
                None => Ok(None),
            });
        Ok(found?.flatten())
    }

    /// Changes its part of the index, in one transaction. Fails if the spool does not exist.
    fn change<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut SpoolIndex) -> index::Result<T>,
    ) -> Result<T> {
        self.spools
            .change_index(durability, |index| change(&mut index.spool(&self.name)?))
    }

    /// Makes the spool if it is not there yet.
    pub(crate) async fn create(self: &Arc<Self>) -> Result<()> {
        self.off_thread(|this| {
            if this.exists()? {
                return Ok(());
            }
            this.spools
                .change_index(Durability::PowerLossSafe, |index| index.create(&this.name))
        })
        .await
    }

    /// Whether some job has made the spool. It blocks.
    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self.read(|_| Ok(()))?.is_some())
    }

    /// Removes the spool with its checkpoints, and returns how many rows it held. Without `cascade`
    /// it must be empty.
    pub(crate) async fn remove(self: &Arc<Self>, cascade: bool) -> Result<u64> {
        self.off_thread(move |this| {
            let Some(lock) = this.spools.try_lock_for_drain(this.identity()?)? else {
                let error = Error::invalid(format!("{this} is being drained"));
                return Err(error.with_help("stop its drainer first"));
            };
            let rows = this.change(Durability::PowerLossSafe, |own| {
                let rows = own.totals()?.rows;
                if rows > 0 && !cascade {
                    let error =
                        Error::invalid(format!("{this} still holds {}", counted(rows, "row")))
                            .with_help("DRAIN it first; or add CASCADE, and lose them");
                    return Err(error.into());
                }
                own.remove_all()?;
                Ok(rows)
            })?;
            lock.remove();
            Ok(rows)
        })
        .await
    }

    /// The random id that tells this spool from any other of its name.
    fn identity(&self) -> Result<Uuid> {
        self.read(|own| Ok(own.identity))?
            .ok_or_else(|| index::no_such_spool(&self.name))
    }

    /// Removes the batches that are past the `ttl` from `own`, and returns how many rows they had.
    fn expire_in(&self, own: &mut SpoolIndex) -> index::Result<u64> {
        let Some(ttl) = self.ttl else { return Ok(0) };
        let ttl = i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX);
        own.expire(self.spools.now().saturating_sub(ttl))
    }

    /// Removes the batches that are past the `ttl`, and counts them in `run`.
    pub(crate) async fn expire(self: &Arc<Self>, run: &Run) -> Result<()> {
        if self.ttl.is_none() {
            return Ok(());
        }
        let expire = |this: &Self| this.change(Durability::CrashSafe, |own| this.expire_in(own));
        let lost = LostRows {
            expired: self.off_thread(expire).await?,
            shed: 0,
        };
        lost.count(run);
        lost.report(self, run);
        Ok(())
    }
}

impl fmt::Display for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spool `{}`", self.name)
    }
}

/// The numbers of rows that were removed undelivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct LostRows {
    shed: u64,
    expired: u64,
}

impl LostRows {
    /// Adds them to the report of `run`.
    fn count(self, run: &Run) {
        let mut counts = run.counts.lock();
        counts.rows_shed += self.shed;
        counts.rows_expired += self.expired;
    }

    /// Tells the user that `spool` has lost them, if there are any.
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
