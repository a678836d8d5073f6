//! The things that a column's qualifier can stand for.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ObjectName, TableFactor};

use crate::sql::names::{normalize, parts};

/// Something in a `FROM`, or a statement's target, by whose name columns can be qualified.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::sql) struct Relation {
    /// Its alias, or else the last part of its name.
    pub(in crate::sql) name: String,
    /// The parts of its name, if it is a table that has no alias; else empty.
    pub(super) path: Vec<String>,
}

impl Relation {
    /// The table `table`. An alias hides its own name.
    pub(in crate::sql) fn of_table(table: &ObjectName, alias: Option<&ast::Ident>) -> Self {
        let path = parts(table);
        match alias {
            Some(alias) => Self::aliased(alias),
            None => Self {
                name: path.last().cloned().unwrap_or_default(),
                path,
            },
        }
    }

    fn aliased(alias: &ast::Ident) -> Self {
        Self {
            name: normalize(alias),
            path: Vec::new(),
        }
    }

    /// The relation that an item of a `FROM` defines, if it has a name.
    pub(in crate::sql) fn of(factor: &TableFactor) -> Option<Self> {
        match factor {
            TableFactor::Table { name, alias, .. } | TableFactor::Function { name, alias, .. } => {
                Some(Self::of_table(
                    name,
                    alias.as_ref().map(|alias| &alias.name),
                ))
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::NestedJoin { alias, .. }
            | TableFactor::JsonTable { alias, .. }
            | TableFactor::XmlTable { alias, .. } => {
                alias.as_ref().map(|alias| Self::aliased(&alias.name))
            }
            _ => None,
        }
    }

    /// Whether `qualifier`, the names before a column's own, may stand for this relation.
    pub(in crate::sql) fn answers_to(&self, qualifier: &[String]) -> bool {
        match (qualifier, &self.path[..]) {
            ([], _) => false,
            ([name], _) => *name == self.name,
            // It was written as `database.table`, so its schema may be any.
            ([.., name], [_, _]) => *name == self.name,
            // The qualifier may leave out the schema: `database.table`.
            ([first, name], [database, _, _]) if first == database => *name == self.name,
            _ => self.path.ends_with(qualifier),
        }
    }

    /// Its schema, if it was written as `database.schema.table`.
    pub(super) fn schema(&self) -> Option<&str> {
        if let [_, schema, _] = &self.path[..] {
            Some(schema)
        } else {
            None
        }
    }
}
