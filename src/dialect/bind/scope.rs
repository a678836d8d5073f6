//! The names that a query's expressions can use, and the columns of the plan that they stand for.

use std::rc::Rc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use pramen_core::error::shown;

use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::normalize;
use crate::{Error, Result};

/// A column as SQL sees it.
#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) name: String,
    /// In a [`Relation`] or a [`Scope`], this is a column of the plan.
    pub(super) value: Typed,
    /// The constant that a select list gave for it. A `UNION` chooses its types by these.
    pub(super) constant: Option<Typed>,
    /// Nobody chose the name: it follows from the expression.
    pub(super) has_default_name: bool,
    /// `*` leaves it out, and any other column of its name goes before it.
    pub(super) is_hidden: bool,
}

impl Column {
    pub(super) fn new(name: impl Into<String>, value: Typed) -> Self {
        Self {
            name: name.into(),
            value,
            constant: None,
            has_default_name: false,
            is_hidden: false,
        }
    }
}

/// The result of a query. Its plan may have other columns too, or one for several of these.
#[derive(Debug, Clone)]
pub(super) struct Relation {
    pub(super) plan: LogicalPlan,
    pub(super) columns: Vec<Column>,
}

impl Relation {
    /// All the columns of `plan`, under their own names.
    pub(super) fn of(plan: LogicalPlan) -> Self {
        let columns = plan.schema().iter().map(|(qualifier, field)| {
            let value = Typed::new(Expr::from((qualifier, field)), Type::of(field));
            Column::new(field.name(), value)
        });
        Self {
            columns: columns.collect(),
            plan,
        }
    }

    /// Gives its first columns `names`.
    pub(super) fn rename(&mut self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let mut columns = self.columns.iter_mut().filter(|column| !column.is_hidden);
        for name in names {
            let Some(column) = columns.next() else {
                let message = format!("there is no column left to be named {}", shown(&name));
                return Err(Error::invalid(message).with_help("give fewer names"));
            };
            column.name = name;
            column.has_default_name = false;
        }
        Ok(())
    }

    /// It as an item of a `FROM`, under `alias` or else as the table `path`.
    pub(super) fn into_source(
        mut self,
        alias: Option<&ast::TableAlias>,
        mut path: Vec<String>,
    ) -> Result<Source> {
        if let Some(alias) = alias {
            self.rename(alias.columns.iter().map(|column| normalize(&column.name)))?;
            path = vec![normalize(&alias.name)];
        }
        for column in &mut self.columns {
            column.constant = None;
        }
        let table = Table {
            path,
            columns: self.columns.as_slice().into(),
            presence: Presence::Always,
        };
        Ok(Source {
            plan: self.plan,
            scope: Scope {
                columns: Rc::clone(&table.columns),
                tables: vec![table],
                ..Scope::default()
            },
        })
    }
}

/// The rows of a `FROM`, or of a part of one.
#[derive(Debug, Clone)]
pub(super) struct Source {
    pub(super) plan: LogicalPlan,
    pub(super) scope: Scope,
}

/// An item of a `FROM`, as qualified names see it.
#[derive(Debug, Clone)]
pub(super) struct Table {
    /// Its alias, or the parts of its name. Any last parts of that will do as a qualifier.
    pub(super) path: Vec<String>,
    pub(super) columns: Rc<[Column]>,
    pub(super) presence: Presence,
}

/// Whether a row has a real row of a table, or the NULLs that an outer join pads with.
#[derive(Debug, Clone)]
pub(super) enum Presence {
    Always,
    /// The plan does not say.
    Unmarked,
    /// This column is NULL just where the row is padding.
    Marked(Typed),
}

/// The names of one level of a query.
#[derive(Debug, Clone, Default)]
pub(super) struct Scope {
    pub(super) tables: Vec<Table>,
    /// The columns that need no qualifier, in the order of `*`.
    pub(super) columns: Rc<[Column]>,
    /// The select list, for the clauses that may use its names where no column has them.
    pub(super) outputs: Rc<[Column]>,
    /// The windows of a `WINDOW` clause.
    pub(super) windows: Rc<[ast::NamedWindowDefinition]>,
}

impl Scope {
    /// The table that `qualifier` names.
    pub(super) fn table(&self, qualifier: &[String]) -> Result<Option<&Table>> {
        let mut found = self
            .tables
            .iter()
            .filter(|table| table.path.ends_with(qualifier));
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                let name = qualifier.join(".");
                Err(
                    Error::invalid(format!("two tables are named {}", shown(&name)))
                        .with_help("give them different aliases"),
                )
            }
            (table, _) => Ok(table),
        }
    }

    /// The names of both sides of a join, one after the other.
    pub(super) fn beside(&self, right: &Scope) -> Scope {
        Scope {
            tables: [&self.tables[..], &right.tables[..]].concat(),
            columns: [&self.columns[..], &right.columns[..]].concat().into(),
            ..Scope::default()
        }
    }
}

/// The one among `columns` that has `name`.
pub(super) fn find<'a>(columns: &'a [Column], name: &str) -> Result<Option<&'a Column>> {
    for is_hidden in [false, true] {
        let mut found = columns
            .iter()
            .filter(|column| column.is_hidden == is_hidden && column.name == name);
        let Some(first) = found.next() else { continue };
        if found.any(|other| other.value != first.value) {
            return Err(
                Error::invalid(format!("several columns are named {}", shown(name)))
                    .with_help("put its table's name before it, or give the columns other names")
                    .about(name, None::<&str>),
            );
        }
        return Ok(Some(first));
    }
    Ok(None)
}

/// Those of `columns` that `*` stands for.
pub(super) fn visible(columns: &[Column]) -> impl Iterator<Item = &Column> {
    columns.iter().filter(|column| !column.is_hidden)
}
