//! Choosing how a write is to be recorded, from what it does and what its table is like. Nothing
//! here talks to a server.

use super::plan::Precedent;
use crate::postgres::catalog::{Kind, STAMP, Table};
use crate::postgres::store::{Act, Record, State};
use crate::sql::quote::Ident;

/// The record of a write that cannot be undone. `why` is shown to the user.
pub(super) fn irreversible(why: impl ToString) -> Record {
    Record::Irreversible {
        why: why.to_string(),
    }
}

/// Why no write to `table` can be undone, if none can.
pub(super) fn obstacle(table: &Table) -> Option<&'static str> {
    match table.kind {
        Kind::View | Kind::MaterializedView | Kind::Foreign => {
            Some("it is a view or a foreign table")
        }
        Kind::Table if table.has_children => Some("other tables inherit from it"),
        _ if table.has_rules => Some("it has rules"),
        _ if table.has_row_security => Some("row security may hide some of its rows"),
        _ => None,
    }
}

/// Columns that single out every row: the primary key, or else a unique key that is never NULL.
pub(crate) fn key_of(table: &Table) -> Option<&[Ident]> {
    let is_never_null = |name: &Ident| table.column(name).is_ok_and(|column| column.not_null);
    let keys = table
        .keys
        .iter()
        .filter(|key| key.columns.iter().all(is_never_null));
    keys.max_by_key(|key| key.is_primary)
        .map(|key| &key.columns[..])
}

/// The cheapest record from which `act` on `table` can be undone. `matched_on` serves as the key if
/// the table has none.
pub(super) fn choose(
    table: &Table,
    act: Act,
    precedent: Precedent,
    matched_on: &[Ident],
) -> Record {
    let key = key_of(table).unwrap_or(matched_on).to_vec();
    match (act, obstacle(table)) {
        (_, Some(why)) => irreversible(why),
        _ if precedent == Precedent::Covered => Record::Covered,
        (Act::Overwrite, _) => Record::Saved {
            state: State::default(),
        },
        (Act::Append, _) if table.is_stamped && precedent == Precedent::None => Record::Stamped,
        _ if act == Act::Delete || !key.is_empty() => Record::Journaled {
            columns: table.stored_columns(),
            key,
        },
        (Act::Append, _) if !table.is_stamped => irreversible(format!(
            "it has no primary key, and pramen cannot safely add the column {STAMP} uuid"
        )),
        _ => irreversible("it has no primary key to find its rows by"),
    }
}
