//! Planning a query so that it can name its bad rows, and set them aside.
//!
//! Both steps come after an optimiser, so the query does the same work in the same order as it
//! would without them.
//!
//! - [`records`] has each row carry the record that it comes from, with [`operands`] moving what
//!   can fail out of joins, aggregates, windows and sorts.
//! - [`operators`] has projections and filters reject the rows for which they fail.

mod operands;
mod operators;
mod records;

pub(super) use self::operators::with_rejecting_operators;
pub(super) use self::records::with_records;
