//! [`StatementPlan`]: one statement with its names resolved.

use std::sync::Arc;

use super::effects::Effects;
use super::query::Query;
use crate::catalog::{Change, StandingQuery};
use crate::source::Source;
use crate::spool::{Delivery, Spool};
use crate::sql::{Destination, IfExists, Listing, OnServer, Verb};

/// What a statement reads, writes and changes. Making one has no effect on anything.
#[derive(Clone)]
pub(crate) struct StatementPlan {
    pub(crate) action: Action,
    /// What it does to the session's definitions, once its action has succeeded.
    pub(crate) change: Option<Change>,
    pub(crate) effects: Effects,
    /// The statement as it was written, for messages only. Parameters are not filled in.
    pub(crate) text: String,
}

/// The work of a statement.
#[derive(Clone)]
pub(crate) enum Action {
    Session(SessionAction),
    /// A statement in DataFusion's own grammar: a query, `SET`, or a write to a table in memory.
    DataFusion(Query),
    /// Fails with `message` unless the query's one column is true in every row.
    Assert {
        query: Query,
        message: String,
    },
    Write(WritePlan),
    Explain {
        write: WritePlan,
        analyze: bool,
    },
    /// Delivers the rows of `spool` through `write`.
    Drain {
        spool: Arc<Spool>,
        write: WritePlan,
    },
    /// A statement that a database runs by itself.
    Server(OnServer),
    CreateSpool(Arc<Spool>),
    DropSpool {
        spool: Arc<Spool>,
        if_exists: bool,
        cascade: bool,
    },
    ResetCheckpoint(ResetPlan),
    /// Has a spool forget the filter of its earlier drains.
    ResetDrainFilter(Arc<Spool>),
}

/// Work that changes nothing outside the session, and so is the same in a dry run.
#[derive(Clone)]
pub(crate) enum SessionAction {
    /// The statement only defines or attaches something.
    None,
    Begin,
    Commit,
    Rollback,
    /// Checks a standing query, and opens its output.
    OpenStanding {
        standing: Arc<StandingQuery>,
        query: Query,
    },
    CloseStanding {
        name: String,
    },
    Show(Listing),
    Describe(Query),
}

/// A query, where its rows go, and how they get there.
#[derive(Clone)]
pub(crate) struct WritePlan {
    pub(crate) query: Query,
    pub(crate) target: Destination,
    pub(crate) verb: Verb,
    /// The query ends in `ORDER BY`, which then decides between rows of one key.
    pub(crate) is_ordered: bool,
    /// The statement as it was written, by which it is told from others that load the same files.
    pub(crate) text: String,
}

/// Has `target` forget files of `source` that it has loaded.
#[derive(Clone)]
pub(crate) struct ResetPlan {
    pub(crate) source: Arc<Source>,
    pub(crate) target: Destination,
    /// The query that picks the files, if not all are meant. In it, the source stands for a table
    /// of their paths.
    pub(crate) chosen: Option<Query>,
}

impl StatementPlan {
    /// The plan of a write that came from no text of ours, such as a host's `INSERT`.
    pub(crate) fn of_write(write: WritePlan) -> Self {
        Self {
            effects: Effects::of_write(&write.target, &write.verb),
            action: Action::Write(write),
            change: None,
            text: String::new(),
        }
    }

    /// The query that it plans, with all that this reads.
    pub(crate) fn query(&self) -> Option<&Query> {
        match &self.action {
            Action::DataFusion(query)
            | Action::Assert { query, .. }
            | Action::Session(
                SessionAction::OpenStanding { query, .. } | SessionAction::Describe(query),
            ) => Some(query),
            Action::Write(write) | Action::Explain { write, .. } | Action::Drain { write, .. } => {
                Some(&write.query)
            }
            Action::ResetCheckpoint(reset) => reset.chosen.as_ref(),
            _ => None,
        }
    }
}

impl WritePlan {
    /// Whether it replaces all of its target's rows, and so reads every file, whatever the target
    /// has loaded.
    pub(crate) fn replaces_target(&self) -> bool {
        match (&self.verb, &self.target) {
            (Verb::Copy { partition_by, .. }, Destination::Files(path)) => {
                !crate::export::is_folder(path, partition_by)
            }
            (verb, _) => matches!(verb, Verb::Overwrite(_) | Verb::Create(_)),
        }
    }

    /// Whether it is a `CREATE TABLE IF NOT EXISTS ... AS`, which writes only the first time.
    pub(super) fn is_done_once(&self) -> bool {
        matches!(self.verb, Verb::Create(IfExists::Skip))
    }

    /// The same write, over only the rows of `delivery` in place of all those of its spool.
    pub(crate) fn of_delivery(&self, delivery: Arc<Delivery>) -> Self {
        let mut write = self.clone();
        write.query.delivery = Some(delivery);
        write
    }
}
