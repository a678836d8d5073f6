//! What a keyed write does about the row that is there, when its query has not seen the files that
//! the row came from.

use datafusion::arrow::datatypes::FieldRef;
use tokio_postgres::types::Type;

use super::rounds::ROW;
use super::upsert::{Forbidden, differs};
use super::{PostgresTarget, Verb};
use crate::postgres::catalog::{Column, Table};
use crate::postgres::types::{Encoding, PgType};
use crate::sql::Join;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// A rule for a row of the query whose key is in the table already.
#[derive(Debug, Clone)]
pub(crate) enum Guard {
    /// The table's row stays if it comes before the new one in this order.
    KeepsBetter(Vec<Rank>),
    /// The write fails if the two rows clash. `reason` says why that would leave the table wrong.
    Refuses { clash: Clash, reason: Error },
}

/// What makes a new row clash with the one that has its key.
#[derive(Debug, Clone)]
pub(crate) enum Clash {
    Always,
    /// They differ in one of these columns of the query.
    Differs(Vec<usize>),
    /// The new one comes first in this order.
    IsBetter(Vec<Rank>),
}

/// One item of an order in which the better of two rows comes first.
#[derive(Debug, Clone)]
pub(crate) struct Rank {
    /// The index of the query's column.
    pub(crate) column: usize,
    /// The table's column that it goes into.
    pub(crate) stored_in: Ident,
    pub(crate) is_descending: bool,
    pub(crate) nulls_first: bool,
}

impl Column {
    /// Whether it keeps the values of `field` as they are, so that they sort the same in it.
    pub(crate) fn keeps_order_of(&self, field: &FieldRef) -> bool {
        use PgType::*;
        let is_unbounded = self.modifier < 0;
        match (PgType::for_field(field).0, &self.pg_type) {
            _ if self.is_always_identity => false,
            (Int2 | Int4 | Int8, Int2 | Int4 | Int8 | Numeric(None))
            | (Numeric(_), Numeric(None))
            | (Float4, Float4 | Float8)
            | (Float8, Float8)
            | (Bool, Bool)
            | (Date, Date | Timestamp { .. })
            | (Uuid, Uuid) => true,
            (Numeric(own), Numeric(stored)) => own == *stored,
            (Timestamp { .. }, Timestamp { .. }) | (Time, Time) => is_unbounded,
            (Text(_), _) => self.has_type(&[Type::TEXT, Type::VARCHAR]),
            _ => false,
        }
    }
}

/// The names by which a statement knows the table's row and the staged one.
struct Rows<'a> {
    table: &'a Table,
    own: &'a Ident,
    staged: &'a str,
    encodings: &'a [Encoding],
}

impl Rows<'_> {
    /// SQL that is true if the table's row comes strictly first in `order`, or else the staged one.
    fn comes_first(&self, order: &[Rank], is_own_row: bool) -> Result<String> {
        let mut sql = "false".to_owned();
        for rank in order.iter().rev() {
            let is_text = matches!(self.table.column(&rank.stored_in)?.pg_type, PgType::Text(_));
            // Queries sort text by its bytes.
            let collation = if is_text { r#" COLLATE "C""# } else { "" };
            let own = format!("{}.{}{collation}", self.own, rank.stored_in);
            let staged = format!("{}.{}{collation}", self.staged, self.name(rank.column)?);
            let [one, other] = if is_own_row {
                [own, staged]
            } else {
                [staged, own]
            };
            let before = if rank.is_descending { ">" } else { "<" };
            let null = if rank.nulls_first { "NULL" } else { "NOT NULL" };
            sql = format!(
                "CASE WHEN {one} IS DISTINCT FROM {other} \
                 THEN coalesce({one} {before} {other}, {one} IS {null}) ELSE {sql} END"
            );
        }
        Ok(sql)
    }

    fn clash(&self, clash: &Clash) -> Result<String> {
        match clash {
            Clash::Always => Ok("true".to_owned()),
            Clash::IsBetter(order) => self.comes_first(order, false),
            Clash::Differs(columns) => {
                let mut pairs = Vec::new();
                for index in columns {
                    let name = self.name(*index)?;
                    pairs.push((self.table.column(name)?, format!("{}.{name}", self.staged)));
                }
                let pairs: Vec<_> = pairs.iter().map(|(own, new)| (*own, &**new)).collect();
                Ok(differs(self.own, &pairs))
            }
        }
    }

    fn name(&self, column: usize) -> Result<&Ident> {
        let name = self.encodings.get(column).map(|encoding| &encoding.name);
        name.ok_or_else(|| Error::internal("a guard names a column that the query lacks"))
    }
}

impl PostgresTarget {
    /// Has an upsert or a merge follow `guard`. An update can only keep the better row.
    pub(crate) fn guarded(mut self, guard: &Guard) -> Result<Self> {
        let encodings = &self.encodings;
        match (&mut self.verb, guard) {
            (Verb::Upsert(upsert), _) => {
                let rule = &mut upsert.rule;
                let rows = Rows {
                    table: &rule.table,
                    own: rule.target.qualifier(),
                    staged: ROW,
                    encodings,
                };
                match guard {
                    Guard::KeepsBetter(order) => {
                        let stays = rows.comes_first(order, true)?;
                        rule.changes =
                            format!("CASE WHEN {stays} THEN false ELSE {} END", rule.changes);
                    }
                    Guard::Refuses { clash, reason } => {
                        upsert.forbidden = Some(Forbidden {
                            condition: rows.clash(clash)?,
                            reason: reason.clone(),
                        });
                    }
                }
            }
            (Verb::Change(change), Guard::KeepsBetter(order))
                if let Join::From { alias, .. } = &change.edit.join =>
            {
                let target = change.edit.target(&change.table.name);
                let rows = Rows {
                    table: &change.table,
                    own: target.qualifier(),
                    staged: &alias.to_string(),
                    encodings,
                };
                change.guard = Some(format!("NOT {}", rows.comes_first(order, true)?));
            }
            (Verb::Merge(plan), _) => {
                let rows = Rows {
                    table: &plan.table,
                    own: plan.target.qualifier(),
                    staged: &plan.merge.source.to_string(),
                    encodings,
                };
                match guard {
                    Guard::KeepsBetter(order) => plan.stays = Some(rows.comes_first(order, true)?),
                    Guard::Refuses { clash, reason } => {
                        // Its staged columns need not be the table's, so any row counts as
                        // different.
                        let clash = match clash {
                            Clash::Differs(_) => &Clash::Always,
                            other => other,
                        };
                        plan.forbidden = Some(Forbidden {
                            condition: rows.clash(clash)?,
                            reason: reason.clone(),
                        });
                    }
                }
            }
            _ => return Err(Error::internal("this write cannot be guarded")),
        }
        Ok(self)
    }
}
