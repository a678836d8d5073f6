//! The changes that `pramen.evolve_schema` may make to a table: those under which none of its
//! values changes.

use tokio_postgres::types::Type;

use super::table::{Column, Table};
use crate::postgres::types::PgType;
use crate::sql::quote::{Ident, list};

const MAX_VARCHAR_LENGTH: usize = 10 << 20;
const MAX_NUMERIC_PRECISION: u16 = 1000;

/// A type that a column may be given.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewType {
    pub(crate) pg_type: PgType,
    /// As the server's catalog would print it.
    pub(crate) sql: String,
}

impl NewType {
    fn new(pg_type: PgType, sql: impl Into<String>) -> Self {
        Self {
            pg_type,
            sql: sql.into(),
        }
    }
}

impl Column {
    /// The types that hold each of its values as it is, and more. The narrowest comes first.
    pub(crate) fn wider_types(&self) -> Vec<NewType> {
        let integers = [
            NewType::new(PgType::Int4, "integer"),
            NewType::new(PgType::Int8, "bigint"),
            NewType::new(PgType::Numeric(None), "numeric"),
        ];
        match self.pg_type {
            _ if self.is_generated || self.base_type.is_some() => Vec::new(),
            PgType::Int2 => integers.to_vec(),
            PgType::Int4 => integers[1..].to_vec(),
            PgType::Int8 => integers[2..].to_vec(),
            // The scale stays, so that later values are rounded as earlier ones were.
            PgType::Numeric(Some((precision, scale))) => {
                let with = |digits| {
                    let pg_type = PgType::Numeric(Some((digits as u16, scale)));
                    NewType::new(pg_type, format!("numeric({digits},{scale})"))
                };
                doublings(precision.into(), MAX_NUMERIC_PRECISION.into())
                    .map(with)
                    .collect()
            }
            PgType::Text(Some(length)) if self.has_type(&[Type::VARCHAR]) => {
                let with = |length| {
                    NewType::new(
                        PgType::Text(Some(length)),
                        format!("character varying({length})"),
                    )
                };
                let unbounded = NewType::new(PgType::Text(None), "character varying");
                doublings(length, MAX_VARCHAR_LENGTH)
                    .map(with)
                    .chain([unbounded])
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Twice `size`, four times, and so on, up to `most`.
fn doublings(size: usize, most: usize) -> impl Iterator<Item = usize> {
    let next = move |size: &usize| (*size < most).then(|| (size * 2).clamp(1, most));
    std::iter::successors(next(&size), next)
}

/// The columns to add to one table, and those to widen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Alteration {
    pub(crate) added: Vec<(Ident, NewType)>,
    /// Each column as it is now, with its new type.
    pub(crate) widened: Vec<(Column, NewType)>,
}

impl Alteration {
    pub(crate) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.widened.is_empty()
    }

    /// Its `ALTER TABLE`, for the table that goes by `name`.
    pub(crate) fn statement(&self, name: impl std::fmt::Display) -> String {
        let added = self.added.iter();
        let added = added.map(|(name, new)| format!("ADD COLUMN {name} {}", new.sql));
        let widened = self.widened.iter().map(|(column, new)| {
            format!(
                "ALTER COLUMN {} TYPE {}{}",
                column.name, new.sql, column.collation
            )
        });
        format!("ALTER TABLE {name} {}", list(added.chain(widened)))
    }

    /// `table` as it would be afterwards, as far as planning a query for it needs to know.
    pub(crate) fn imagine(&self, table: &Table) -> Table {
        let mut table = table.clone();
        let retyped = |column: Column, new: &NewType| Column {
            pg_type: new.pg_type.clone(),
            sql_type: new.sql.clone(),
            unbounded_sql_type: new.sql.clone(),
            ..column
        };
        for column in &mut table.columns {
            if let Some((_, new)) = self.widened.iter().find(|(old, _)| old.name == column.name) {
                *column = retyped(column.clone(), new);
            }
        }
        for (name, new) in &self.added {
            let column = Column::of_result(name.as_str(), 0, -1);
            table.columns.push(retyped(column, new));
        }
        table
    }
}
