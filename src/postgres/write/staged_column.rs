//! The types in which a query's columns are staged, for a statement whose own expressions use them.

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use pramen_core::text::{ExtensionType, ServerType};

use super::binding::distinct_names;
use super::key_pair::KeyPair;
use super::stage::StagedType;
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::types::{Encoding, PgType, TEXT_OID};
use crate::sql::ColumnUse;

/// The columns of one stage.
pub(super) struct StagedLayout {
    pub(super) encodings: Vec<Encoding>,
    pub(super) types: Vec<StagedType>,
    /// Those that the statement equates with a column of the table.
    pub(super) keys: Vec<KeyPair>,
}

impl StagedLayout {
    /// For a statement on `table`. `columns` has an entry for each column of `rows`.
    pub(super) fn of(table: &Table, rows: &Schema, columns: &[StagedColumn]) -> Result<Self> {
        let names: Vec<&str> = columns.iter().map(|own| own.name.as_str()).collect();
        let mut layout = Self {
            encodings: Vec::new(),
            types: Vec::new(),
            keys: Vec::new(),
        };
        for ((column, field), name) in columns
            .iter()
            .zip(rows.fields())
            .zip(distinct_names(&names)?)
        {
            let (pg_type, staged) = column.types(table, field)?;
            layout
                .encodings
                .push(Encoding::try_new(field, &name, &pg_type, &staged.declared)?);
            layout.types.push(staged);
            if let ColumnUse::Key(own) = &column.usage {
                layout.keys.push(KeyPair {
                    own: own.clone(),
                    staged: name,
                });
            }
        }
        Ok(layout)
    }
}

impl ColumnUse {
    /// The type that such a column is staged in, unless it keeps its own. A key is never rounded or
    /// cut to fit, for it could then match a row that it does not name.
    pub(crate) fn pg_type(&self, table: &Table) -> Result<Option<PgType>> {
        Ok(match self {
            Self::Key(name) => Some(match &table.column(name)?.pg_type {
                PgType::Int2 | PgType::Int4 => PgType::Int8,
                other => other.unbounded(),
            }),
            Self::Value(name) => Some(table.column(name)?.pg_type.clone()),
            Self::SharedValue(name) => Some(table.column(name)?.pg_type.unbounded()),
            Self::Other => None,
        })
    }
}

/// A column of the query that an update, a delete or a merge stages.
#[derive(Debug, Clone)]
pub(crate) struct StagedColumn {
    pub(crate) name: String,
    pub(crate) usage: ColumnUse,
    /// Its type is one that the target has, and that no file has left open.
    pub(crate) is_exact: bool,
}

impl StagedColumn {
    /// The form in which `field` is sent, and the type of its column in the stage.
    fn types(&self, table: &Table, field: &FieldRef) -> Result<(PgType, StagedType)> {
        Ok(match (&self.usage, self.usage.pg_type(table)?) {
            (ColumnUse::Value(column), Some(pg_type)) => {
                (pg_type, StagedType::of(table.column(column)?))
            }
            // A number that the column could not hold matches no row, and is no error.
            (ColumnUse::Key(_), Some(PgType::Int8)) => {
                let (pg_type, name) = if field.data_type().is_signed_integer() {
                    (PgType::Int8, "bigint")
                } else {
                    (PgType::Numeric(None), "numeric")
                };
                (pg_type, StagedType::named(name.to_owned()))
            }
            // The statement may compute with it too, and the server compares the two types exactly.
            (ColumnUse::Key(_), Some(pg_type)) if is_compared_as_it_is(field, &pg_type) => {
                self.own_types(field)
            }
            // The server converts it for the column, and computes with it as it is.
            (ColumnUse::SharedValue(column), Some(_))
                if self.keeps_own_type(field, &table.column(column)?.pg_type) =>
            {
                self.own_types(field)
            }
            (ColumnUse::Key(column) | ColumnUse::SharedValue(column), Some(pg_type)) => {
                let column = table.column(column)?;
                let staged = StagedType {
                    declared: format!("{}{}", column.unbounded_sql_type, column.collation),
                    ..StagedType::of(column)
                };
                (pg_type, staged)
            }
            _ => self.own_types(field),
        })
    }

    /// [`Self::types`] for a column that keeps the type which it has in the query.
    fn own_types(&self, field: &FieldRef) -> (PgType, StagedType) {
        let (pg_type, name) = match (self.is_exact, ServerType::within(field)) {
            (false, _) => PgType::for_field(field),
            (true, None) => PgType::for_exact_field(field),
            (true, Some(own)) => match field.data_type().is_nested() {
                true => {
                    let texts = PgType::Array(TEXT_OID, Box::new(PgType::Other));
                    (texts, format!("{}[]", own.name))
                }
                false => (PgType::Other, own.name),
            },
        };
        (pg_type, StagedType::named(name))
    }

    /// Whether the server can assign the values of `field` to a column of `target`, as they are.
    fn keeps_own_type(&self, field: &FieldRef, target: &PgType) -> bool {
        let own = field.data_type();
        let is_json = self.is_exact && ExtensionType::of(field) == Some(ExtensionType::Json);
        let is_of_server = self.is_exact && ServerType::within(field).is_some();
        match target {
            PgType::Json { .. } => is_json,
            PgType::Bool | PgType::Other => false,
            PgType::Text(_) if is_json || is_of_server => true,
            _ => own.is_numeric() || own.is_temporal(),
        }
    }
}

/// Whether the server converts a key of `field` by itself, to compare it with a column of `target`.
fn is_compared_as_it_is(field: &FieldRef, target: &PgType) -> bool {
    let own = field.data_type();
    match target {
        PgType::Numeric(_) => own.is_signed_integer(),
        PgType::Float4 | PgType::Float8 => own.is_signed_integer() || own.is_decimal(),
        PgType::Timestamp { .. } => *own == DataType::Date32,
        _ => false,
    }
}
