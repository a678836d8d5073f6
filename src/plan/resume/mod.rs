//! Finding a target's progress for a source, when it is not where the job looks for it.
//!
//! - [`namesake`]: the table is a new one, under the name of the table that loaded the files.
//! - [`naming`]: the source's checkpoint has been given a name.
//! - [`state_folder`]: the job was started from another working folder.
//!
//! A target that has a [`SourceNote`] for the source has been through the first two already.

mod namesake;
mod naming;
mod state_folder;

use parking_lot::Mutex;

use self::namesake::Origin;
pub(super) use self::namesake::TargetTable;
use super::resumed::Resumed;
use super::run_context::RunContext;
use crate::Result;
use crate::catalog::Access;
use crate::checkpoint::{CheckpointStore, Search, SourceNote, StatePointer, Unit};
use crate::source::Source;

/// Why a statement needs a target's progress.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To go on loading, by the statement with this hash.
    Load { statement: i64 },
    /// To forget some of it. The user thereby vouches for the rest.
    Reset,
}

/// The search for the progress of one source in one target.
pub(super) struct Resume<'a> {
    pub(super) context: &'a RunContext,
    /// The target, as messages name it.
    pub(super) target: &'a str,
    pub(super) store: &'a dyn CheckpointStore,
    pub(super) table: Option<&'a TargetTable>,
    pub(super) source: &'a Source,
    pub(super) purpose: Purpose,
    /// The job also has a source of the same files with `checkpoint true`.
    pub(super) has_unnamed_twin: bool,
    /// Set if the progress is in a state folder whose path is relative.
    pub(super) pointer: Option<StatePointer>,
}

impl Resume<'_> {
    /// Takes over any progress that is the source's, or fails if it cannot tell whether some is.
    pub(super) async fn run(&self) -> Result<Resumed> {
        let own_name = self.source.progress_name().unwrap_or_default();
        let wanted = [
            &own_name,
            SourceNote::AFRESH,
            SourceNote::HEIR,
            SourceNote::MADE,
        ]
        .map(str::to_owned);
        let table_name = match self.table {
            Some(table) => table.namesakes.noted_name().await?,
            None => String::new(),
        };
        let mut notes = self.store.notes(wanted.to_vec()).await?;
        let is_migrated =
            notes.iter().all(|note| note.source != own_name) && self.has_progress().await?;
        // What a table has settled under another name says nothing of this name's earlier tables.
        notes.retain(|note| note.table == table_name);
        let note_on = |source: &str| notes.iter().find(|note| note.source == source);
        let mut new_notes = vec![SourceNote {
            statement: match self.purpose {
                Purpose::Load { statement } => statement,
                Purpose::Reset => note_on(&own_name).map_or(0, |note| note.statement),
            },
            table: table_name.clone(),
            source: own_name.clone(),
        }];
        let mut taken = Vec::new();
        if note_on(&own_name).is_none() {
            if let Some(table) = self.table
                && note_on(SourceNote::AFRESH).is_none()
            {
                let origin = match (note_on(SourceNote::HEIR), note_on(SourceNote::MADE)) {
                    (Some(_), _) => Origin::Heir,
                    (_, Some(_)) => Origin::Made,
                    _ => Origin::Unknown,
                };
                let succession = namesake::succeed(self, table, origin).await?;
                taken = succession.taken;
                new_notes.extend(succession.verdict.map(|verdict| SourceNote {
                    source: verdict.to_owned(),
                    table: table_name,
                    statement: 0,
                }));
            }
            if taken.is_empty() {
                taken = naming::carry_over(self).await?;
            }
        }
        if self.may_write() {
            taken.clear();
        }
        new_notes.retain(|note| !notes.contains(note));
        Ok(Resumed {
            notes: Mutex::new(new_notes),
            pointer: state_folder::check(self).await?,
            is_migrated,
            previewed: taken.into(),
        })
    }

    fn may_write(&self) -> bool {
        self.context.access == Access::ReadWrite
    }

    /// The name of the source's checkpoint; empty for `checkpoint true`.
    fn checkpoint(&self) -> &str {
        let checkpoint = self.source.checkpoint.as_ref();
        checkpoint.map_or("", |checkpoint| &checkpoint.name)
    }

    /// Those of `units`, which are under the source's checkpoint, that are the source's files.
    fn own_files(&self, mut units: Vec<Unit>) -> Vec<Unit> {
        let recorded_file = self.source.recorded_file();
        units.retain(|unit| recorded_file(&unit.key).is_some());
        units
    }

    /// Whether the target has loaded any file of the source.
    async fn has_progress(&self) -> Result<bool> {
        let units = self.store.find(self.checkpoint(), &Search::All).await?;
        Ok(!self.own_files(units).is_empty())
    }
}
