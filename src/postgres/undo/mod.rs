//! Rolling back a run that has committed.
//!
//! **While the run writes**, each write leaves a [`Step`](super::store::Step), and whatever undoing
//! it will need, in the run's own transaction. `choice` picks the kind of record and `record` makes
//! it: rows that carry the run's id (`stamp`), rows kept by key (`journal`), or a saved copy of the
//! table. `seal` then stores the steps in the `history`.
//!
//! **To roll back**, `plan` turns the steps into actions, and `apply` carries those out, with
//! `appended` for stamped rows, `restore` for journaled ones, and `claims` for what later runs
//! depend on. They share the state in `rollback`.
//!
//! Both halves use `rows`, `fingerprint` and `cascades`.

mod altered;
mod appended;
mod apply;
mod cascades;
mod choice;
mod claims;
mod fingerprint;
mod history;
mod journal;
mod plan;
mod record;
mod restore;
mod rollback;
mod rows;
mod seal;
mod stamp;

pub(crate) use self::altered::alter;
pub use self::apply::Undone;
pub(crate) use self::apply::undo;
pub(crate) use self::choice::key_of;
pub(crate) use self::claims::note_dependence;
pub use self::history::{PastRun, PastWrite};
pub(crate) use self::history::{runs, undone_runs};
pub(super) use self::journal::Journal;
pub(super) use self::record::{PlannedWrite, Recording};
pub(crate) use self::record::{record_definition, record_irreversible};
pub(super) use self::rows::{row_text, with_fixed_settings};
pub(crate) use self::seal::seal;
pub(crate) use self::stamp::prepare_for_stamps;
pub(crate) use super::store::Checkpoints;
pub(crate) use super::transaction::Undoable;
