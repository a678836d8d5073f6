//! The user's expressions that PostgreSQL evaluates: those in the `SET` and `WHERE` of an `UPDATE`,
//! a `DELETE` or an `ON CONFLICT`.
//!
//! The server resolves names itself, so they go to it as they were written, less the attached
//! database's name before a table's. Where leaving that out could make a name mean something else,
//! the statement is refused.

mod absence;
mod checked;
mod checker;
mod conditions;
mod relation;
mod scope;

pub(crate) use self::checked::{Conjunction, ServerExpr, SetList};
pub(super) use self::relation::Relation;
pub(super) use self::scope::Scope;
