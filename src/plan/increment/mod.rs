//! What a write must read so that its target ends as if the job had run once, over all the files.
//!
//! A checkpoint lets a write see only new files. That is an optimisation, and is used only where a
//! walk of the query's plan shows it to be safe. A step that the walk does not know is unsafe.
//!
//! - [`walk`] finds the plan's [`shape`]: whether it works row by row, or combines rows into
//!   [`groups`], and what becomes of each column's [`value`] as rows arrive.
//! - [`strategy`] decides from that, and from what the write does to its target, what is read.
//! - [`rewrite`] makes the plans that leave out the groups which the new files do not touch.
//! - [`implication`] proves that an insert's rows lie within what a `DELETE` has cleared.
//!
//! Nothing here opens a file or asks a server.

mod groups;
mod implication;
mod rewrite;
mod shape;
mod strategy;
mod value;
mod walk;

pub(super) use self::implication::lies_within;
pub(super) use self::rewrite::{Files, checkpointed_table, files_in, over_files};
pub(super) use self::strategy::{Decision, Effect, Keyed, Ranking, Strategy, decide};
pub(super) use self::walk::shape_of;
