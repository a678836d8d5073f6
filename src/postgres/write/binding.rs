//! Which column of the target each column of the query goes into.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::Schema;
use pramen_core::error::shown;

use crate::postgres::catalog::{Column, Kind, Table};
use crate::postgres::types::Encoding;
use crate::sql::Binding;
use crate::sql::quote::Ident;
use crate::value::name::{bind, folded, listed};
use crate::{Error, Result};

/// The names of the columns of `rows`.
pub(super) fn field_names(rows: &Schema) -> Vec<&str> {
    rows.fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

/// `names` as the server would store them. It fails if two would then be alike.
pub(super) fn distinct_names(names: &[&str]) -> Result<Vec<Ident>> {
    let mut seen = HashMap::new();
    let mut stored = Vec::new();
    for name in names {
        if let Some(other) = seen.insert(Ident::new(name), name) {
            let message = if other == name {
                format!("the query has two columns named {}", shown(name))
            } else {
                format!(
                    "the columns `{other}` and `{name}` have one name in PostgreSQL, which keeps \
                     only the first 63 bytes"
                )
            };
            return Err(Error::invalid(message).with_help("rename one with AS"));
        }
        stored.push(Ident::new(name));
    }
    Ok(stored)
}

impl Binding {
    /// The column of `table` for each of the query's `names`.
    pub(crate) fn columns<'a>(&self, table: &'a Table, names: &[&str]) -> Result<Vec<&'a Column>> {
        let columns: Vec<&Column> = match self {
            Self::Listed(list) | Self::ByName(list)
                if !list.is_empty() && list.len() != names.len() =>
            {
                return Err(Error::invalid(format!(
                    "{} columns are listed, but the query has {}",
                    list.len(),
                    names.len()
                )));
            }
            Self::Listed(list) => list
                .iter()
                .map(|name| table.column(name))
                .collect::<Result<_>>()?,
            Self::ByName(list) => by_name(table, list, names)?,
            Self::Positional => positional(table, names)?,
        };
        let mut seen = HashSet::new();
        for column in &columns {
            if column.is_generated {
                return Err(Error::invalid(format!(
                    "column {} is generated, and takes no value",
                    shown(column.name.as_str())
                ))
                .with_help("leave it out of the query, as in SELECT * EXCEPT (name)"));
            } else if !seen.insert(&column.name) {
                return Err(Error::invalid(format!(
                    "column {} is given two values",
                    shown(column.name.as_str())
                )));
            }
        }
        if columns.is_empty() {
            Err(Error::invalid("the query has no columns"))
        } else {
            Ok(columns)
        }
    }

    /// How each column of `rows` is sent to its column of `table`.
    pub(super) fn encodings(&self, table: &Table, rows: &Schema) -> Result<Vec<Encoding>> {
        if table.kind == Kind::MaterializedView {
            return Err(Error::invalid(format!(
                "`{}` is a materialized view, which cannot be written",
                table.name.name.as_str()
            )));
        }
        let columns = self.columns(table, &field_names(rows))?;
        let encoding = |(field, column): (_, &Column)| {
            // A trigger may yet fill the column in.
            let never_null = (column.not_null && !table.has_triggers)
                .then(|| "is not allowed: the column is NOT NULL".to_owned());
            Ok(Encoding {
                never_null,
                ..Encoding::try_new(field, &column.name, &column.pg_type, &column.sql_type)?
            })
        };
        rows.fields().iter().zip(columns).map(encoding).collect()
    }
}

/// Matches `names` with the names of the `listed` columns of `table`, or else of all its columns.
fn by_name<'a>(table: &'a Table, listed: &[Ident], names: &[&str]) -> Result<Vec<&'a Column>> {
    let offered: Vec<&Column> = if listed.is_empty() {
        table.columns.iter().collect()
    } else {
        listed
            .iter()
            .map(|name| table.column(name))
            .collect::<Result<_>>()?
    };
    let stored = distinct_names(names)?;
    let query_names: Vec<&str> = stored.iter().map(Ident::as_str).collect();
    let offered_names: Vec<&str> = offered.iter().map(|column| column.name.as_str()).collect();
    let indexes = bind(&query_names, &offered_names)?;
    let column = |(index, name): (Option<usize>, &&str)| match index {
        Some(index) => Ok(offered[index]),
        None => Err(table.no_column(name)),
    };
    indexes.into_iter().zip(names).map(column).collect()
}

/// The first columns of `table`, one for each of `names`. It fails if one of `names` is that of
/// another column than the one in its position, which is most likely a mistake.
fn positional<'a>(table: &'a Table, names: &[&str]) -> Result<Vec<&'a Column>> {
    let writable = table
        .columns
        .iter()
        .filter(|column| !column.is_generated)
        .count();
    let columns: Vec<&Column> = table
        .columns
        .iter()
        .filter(|column| !column.is_generated || names.len() > writable)
        .collect();
    let help =
        "write BY NAME after the table to match columns by name, or list the table's columns";
    if names.len() > columns.len() {
        return Err(Error::invalid(format!(
            "the query has {} columns ({}), and the table only {}",
            names.len(),
            listed(names),
            columns.len()
        ))
        .with_help(help));
    }
    let known: HashSet<String> = table
        .columns
        .iter()
        .map(|column| folded(column.name.as_str()))
        .collect();
    match names.iter().zip(&columns).find(|(name, column)| {
        known.contains(&folded(name)) && folded(name) != folded(column.name.as_str())
    }) {
        Some((name, column)) => Err(Error::invalid(format!(
            "by position, the query's column {} would go into the table's column {}",
            shown(name),
            shown(column.name.as_str())
        ))
        .with_help(help)),
        None => Ok(columns[..names.len()].to_vec()),
    }
}
