//! The schema `pramen`, in which a database keeps pramen's own records. It is made when it is first
//! needed: a plain insert does without it.
//!
//! | Tables | Hold | Used by |
//! |---|---|---|
//! | `format` | the version of this layout | `schema` |
//! | `runs` | whether each run committed | `outcomes` |
//! | `rejects` | rows that were set aside | `rejects` |
//! | `checkpoints` | the units that each table has loaded | `postgres::checkpoints` |
//! | `answers`, `batches`, `batch_keys` | the ledger | `postgres::ledger` |
//! | `history`, `run_journal`, `run_checkpoints` | undo records | `steps`, `postgres::undo` |

mod outcomes;
mod rejects;
mod schema;
pub(super) mod sources;
mod steps;

pub(super) use self::outcomes::{fence, record_commit, record_routine_commit};
pub(super) use self::rejects::add_rejects;
pub(super) use self::schema::{
    FORMAT_VERSION, ensure, ensure_committed, exists, migrate, migrate_committed, version,
};
pub(crate) use self::steps::Checkpoints;
pub(super) use self::steps::{Act, Claims, Columns, Record, State, Step, Widened, saved_table};
