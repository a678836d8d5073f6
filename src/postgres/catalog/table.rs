//! A table as the server describes it. Statements are planned against this description, and check
//! before they run that it still holds.

use std::fmt;

use pramen_core::error::shown;
use std::collections::{BTreeMap, HashMap};

use datafusion::arrow::datatypes::{DataType, Field};
use pramen_core::text::ServerType;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::postgres::types::{CatalogType, PgType, base_of_domain, type_marks};
use crate::sql::TableName;
use crate::sql::quote::Ident;
use crate::value::name::listed;
use crate::{Error, Result};

/// The column that says which run wrote a row. A table that has it is called stamped.
pub(crate) const STAMP: &str = "_pramen_run_id";

/// The table that a statement writes, displayed as `table AS alias`. It has an alias only if the
/// user gave one: an alias hides the table's own name, so that `schema.table.column` would no
/// longer mean it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TargetName {
    pub(crate) table: TableName,
    pub(crate) alias: Option<Ident>,
}

impl TargetName {
    /// What stands before the names of its columns.
    pub(crate) fn qualifier(&self) -> &Ident {
        self.alias.as_ref().unwrap_or(&self.table.name)
    }
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)?;
        if let Some(alias) = &self.alias {
            write!(f, " AS {alias}")?;
        }
        Ok(())
    }
}

/// A kind of relation that holds or shows rows. The serialized names are those of
/// `pg_class.relkind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "f")]
    Foreign,
}

/// A column of a [`Table`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: Ident,
    /// Its binary form, which is worked out from `oid` and `modifier` once the description is read.
    #[serde(default = "unresolved")]
    pub(crate) pg_type: PgType,
    /// Its [`type_marks`], which are worked out with `pg_type`.
    #[serde(default)]
    pub(super) marks: BTreeMap<String, String>,
    /// If its type is a domain, the type beneath that, which is worked out with `pg_type`.
    #[serde(default)]
    pub(crate) base_type: Option<String>,
    /// The OID of its type.
    pub(crate) oid: u32,
    /// Its length, or its precision and scale, as `pg_attribute.atttypmod` packs them.
    pub(crate) modifier: i32,
    /// For an array, how many dimensions it was declared with.
    pub(super) dimensions: i32,
    /// Its type in SQL, such as `character varying(8)`.
    pub(crate) sql_type: String,
    /// Its type without a modifier, to which a cast never cuts a value short.
    pub(crate) unbounded_sql_type: String,
    /// A `COLLATE` clause with a space before it; empty for the default collation or none.
    pub(crate) collation: String,
    pub(crate) not_null: bool,
    /// The server computes it from other columns, so it takes no value.
    pub(crate) is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which no update may set.
    pub(crate) is_always_identity: bool,
    /// The SQL for its value in a row that is given none.
    pub(crate) default: Option<String>,
    /// The sequence behind its default, if the role may read both that and the column.
    pub(crate) sequence: Option<String>,
}

impl Column {
    /// A column of a query's result, which has nothing but a name and a type.
    pub(super) fn of_result(name: &str, oid: u32, modifier: i32) -> Self {
        Self {
            name: Ident::new(name),
            pg_type: unresolved(),
            marks: BTreeMap::new(),
            base_type: None,
            oid,
            modifier,
            dimensions: 0,
            sql_type: String::new(),
            unbounded_sql_type: String::new(),
            collation: String::new(),
            not_null: false,
            is_generated: false,
            is_always_identity: false,
            default: None,
            sequence: None,
        }
    }

    /// Works out its type from `types`, which have it and those that it is built on.
    pub(super) fn resolve(&mut self, types: &HashMap<u32, CatalogType>) {
        self.pg_type = PgType::resolve(self.oid, self.modifier, types);
        self.marks = type_marks(self.oid, types);
        self.base_type = base_of_domain(self.oid, types);
        if self.read_type() != self.pg_type {
            let own = ServerType {
                name: self.unbounded_sql_type.clone(),
                labels: None,
            };
            self.marks = BTreeMap::from([own.mark()]);
        }
    }

    /// The column of a query that reads it.
    pub(crate) fn read_field(&self) -> Field {
        let marked = |mut field: Field| {
            field.metadata_mut().extend(self.marks.clone());
            field
        };
        let field = self.read_type().field(self.name.as_str());
        match (&self.pg_type, field.data_type()) {
            (PgType::Vector(_), _) => field,
            (_, DataType::List(element)) => {
                let element = marked(element.as_ref().clone());
                field.with_data_type(DataType::List(element.into()))
            }
            _ => marked(field),
        }
    }

    /// Whether its type is one of these built-in ones. A domain over one of them does not count.
    pub(crate) fn has_type(&self, types: &[Type]) -> bool {
        types.iter().any(|built_in| built_in.oid() == self.oid)
    }

    /// Whether it has the database's collation or none, under which only equal bytes are equal.
    pub(crate) fn has_default_collation(&self) -> bool {
        self.collation.is_empty()
    }
    /// The type that it is read as. An array of several dimensions, or of arrays, is read as its
    /// text.
    pub(crate) fn read_type(&self) -> PgType {
        match &self.pg_type {
            PgType::Array(_, element)
                if self.dimensions > 1 || matches!(**element, PgType::Array(..)) =>
            {
                PgType::Other
            }
            other => other.clone(),
        }
    }
}

fn unresolved() -> PgType {
    PgType::Other
}

/// A unique index over plain columns and all rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    /// The name of the index, which is also that of its constraint if it has one.
    pub(crate) name: Ident,
    pub(crate) columns: Vec<Ident>,
    pub(crate) is_primary: bool,
    /// It is not deferrable.
    pub(crate) is_immediate: bool,
}

impl Key {
    /// Whether it has just these columns, in any order.
    pub(crate) fn is_on(&self, columns: &[Ident]) -> bool {
        self.columns.iter().all(|column| columns.contains(column))
            && columns.iter().all(|column| self.columns.contains(column))
    }
}

/// A table, view or foreign table, as the connected role sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) oid: u32,
    /// The OID of the topmost table of which it is a partition, or else its own.
    pub(crate) root: u32,
    /// With its schema.
    pub(crate) name: TableName,
    pub(crate) kind: Kind,
    /// In their order, without the column [`STAMP`].
    pub(crate) columns: Vec<Column>,
    pub(crate) keys: Vec<Key>,
    /// Its size in pages, with those of its partitions and children.
    pub(crate) pages: u64,
    /// It has partitions, or tables that inherit from it.
    pub(crate) has_children: bool,
    /// Row security applies to the connected role.
    pub(crate) has_row_security: bool,
    pub(crate) has_rules: bool,
    /// It or one of its partitions has triggers, other than those behind constraints.
    pub(crate) has_triggers: bool,
    /// Some of those run before each row is inserted, and so may change it or send it elsewhere.
    pub(crate) has_insert_triggers: bool,
    /// The role may read the whole table, and not only some of its columns.
    pub(crate) is_readable: bool,
    /// The role has the privilege `TRUNCATE`.
    pub(crate) may_truncate: bool,
    /// The other tables whose foreign keys point at it.
    pub(crate) referenced_by: Vec<String>,
    /// One of its foreign keys points at the table itself.
    pub(crate) references_itself: bool,
    /// It has the column [`STAMP`].
    #[serde(default)]
    pub(crate) is_stamped: bool,
}

impl Table {
    /// The name and SQL type of every column, with the column [`STAMP`] last if it has that.
    pub(crate) fn stored_columns(&self) -> Vec<(Ident, String)> {
        let mut columns: Vec<_> = self
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.sql_type.clone()))
            .collect();
        if self.is_stamped {
            columns.push((Ident::new(STAMP), "uuid".to_owned()));
        }
        columns
    }

    /// The column `name`, or the error that there is none.
    pub(crate) fn column(&self, name: &Ident) -> Result<&Column> {
        self.columns
            .iter()
            .find(|column| column.name == *name)
            .ok_or_else(|| self.no_column(name.as_str()))
    }

    /// The error for a `name` that is not one of its columns, with the nearest that is.
    pub(crate) fn no_column(&self, name: &str) -> Error {
        let names = || self.columns.iter().map(|column| column.name.as_str());
        Error::invalid(format!(
            "table `{}` has no column {}",
            self.name.name.as_str(),
            shown(name)
        ))
        .with_help(format!("its columns are {}", listed(names())))
        .about(name, names())
    }

    /// Whether `column` is part of the table's primary key.
    pub(crate) fn is_in_primary_key(&self, column: &Column) -> bool {
        self.keys
            .iter()
            .any(|key| key.is_primary && key.columns.contains(&column.name))
    }

    /// Its size on disk, if the server has the usual size of page.
    pub(crate) fn bytes(&self) -> u64 {
        const PAGE_BYTES: u64 = 8192;
        self.pages * PAGE_BYTES
    }

    /// Fails unless the role may truncate it. `database` is the attached name.
    pub(crate) fn check_may_truncate(&self, database: &str) -> Result<()> {
        if self.may_truncate {
            return Ok(());
        }
        let name = self.name.plain(database);
        Err(Error::invalid(format!(
            "permission denied: this role lacks TRUNCATE on {name}"
        ))
        .with_help(format!("GRANT TRUNCATE ON {} TO this_role", self.name)))
    }

    /// Whether `COPY` into it does what `INSERT` would.
    pub(crate) fn takes_copy(&self) -> bool {
        self.kind != Kind::View && !self.has_row_security && !self.has_rules
    }
}
