//! Names in expressions: columns, fields of columns, and whole rows.

use datafusion::logical_expr::{Expr, when};
use datafusion::sql::sqlparser::ast;
use pramen_core::error::shown;

use crate::dialect::bind::Binder;
use crate::dialect::bind::scope::{Column, Presence, Scope, Table, find, visible};
use crate::dialect::typed::Typed;
use crate::sql::normalize;
use crate::{Cause, Error, Result};

/// The error for the column `name`, which is not among `known`.
pub(in crate::dialect::bind) fn no_such_column<'a>(
    name: &str,
    known: impl Iterator<Item = &'a Column>,
) -> Error {
    if name == "default" {
        return Error::invalid("DEFAULT as a value is not supported")
            .caused_by(Cause::UnknownColumn)
            .with_help("leave that column out of the INSERT's list of columns");
    }
    let known: Vec<&String> = known.map(|column| &column.name).collect();
    let error = Error::invalid(format!("there is no column {}", shown(name)))
        .caused_by(Cause::UnknownColumn);
    match known.iter().find(|own| own.eq_ignore_ascii_case(name)) {
        Some(own) => error
            .with_help(format!("write it in double quotes, as \"{own}\""))
            .about(name, None::<&str>),
        None => error.about(name, known),
    }
}

/// `value`, a column of an enclosing query, as a subquery refers to it.
fn from_outside(value: Typed) -> Typed {
    match value.expr {
        Expr::Column(column) => {
            let field = value.ty.field(&column.name).into();
            Typed::new(Expr::OuterReferenceColumn(field, column), value.ty)
        }
        _ => value,
    }
}

/// One level of a query, as an expression sees it.
#[derive(Clone, Copy)]
struct Level<'a> {
    scope: &'a Scope,
    is_outer: bool,
}

impl Level<'_> {
    fn refer_to(self, value: &Typed) -> Typed {
        if self.is_outer {
            from_outside(value.clone())
        } else {
            value.clone()
        }
    }
}

impl Binder<'_> {
    pub(super) fn identifier(&mut self, name: &ast::Ident, scope: &Scope) -> Result<Typed> {
        self.name(&[normalize(name)], scope)
    }

    /// `scope`, and then those around it.
    fn levels<'s>(&'s self, scope: &'s Scope) -> impl Iterator<Item = Level<'s>> {
        let outer = self.outer.iter().rev().map(|scope| Level {
            scope,
            is_outer: true,
        });
        let own = Level {
            scope,
            is_outer: false,
        };
        std::iter::once(own).chain(outer)
    }

    /// The value of a dotted name. Its first parts may name a table, and its last parts fields.
    pub(in crate::dialect::bind) fn name(
        &mut self,
        path: &[String],
        scope: &Scope,
    ) -> Result<Typed> {
        let (mut value, fields) = match self.column(path, scope)? {
            Some(found) => found,
            None if self.find_table(path, scope)?.is_some() => return self.whole_row(path, scope),
            None => match path.split_first() {
                Some((name, fields)) if let Some(output) = find(&scope.outputs, name)? => {
                    (output.value.clone(), fields)
                }
                _ => return Err(self.unknown_name(path, scope)),
            },
        };
        for field in fields {
            value = self.field(value, field)?;
        }
        Ok(value)
    }

    /// The column that `path` starts with, and the rest of `path`.
    fn column<'p>(
        &self,
        path: &'p [String],
        scope: &Scope,
    ) -> Result<Option<(Typed, &'p [String])>> {
        for split in (1..path.len()).rev() {
            let (qualifier, rest) = path.split_at(split);
            if let Some((level, table)) = self.find_table(qualifier, scope)?
                && let Some(column) = find(&table.columns, &rest[0])?
            {
                return Ok(Some((level.refer_to(&column.value), &rest[1..])));
            }
        }
        let Some((name, fields)) = path.split_first() else {
            return Ok(None);
        };
        for level in self.levels(scope) {
            if let Some(column) = find(&level.scope.columns, name)? {
                return Ok(Some((level.refer_to(&column.value), fields)));
            }
        }
        Ok(None)
    }

    fn find_table<'s>(
        &'s self,
        qualifier: &[String],
        scope: &'s Scope,
    ) -> Result<Option<(Level<'s>, &'s Table)>> {
        for level in self.levels(scope) {
            if let Some(table) = level.scope.table(qualifier)? {
                return Ok(Some((level, table)));
            }
        }
        Ok(None)
    }

    fn unknown_name(&self, path: &[String], scope: &Scope) -> Error {
        let name = path.join(".");
        if let Some((last, qualifier @ [_, ..])) = path.split_last() {
            return match self.find_table(qualifier, scope) {
                Ok(Some((_, table))) => no_such_column(last, table.columns.iter()),
                _ => no_such_table(qualifier, scope),
            };
        }
        let known = self
            .levels(scope)
            .flat_map(|level| level.scope.columns.iter());
        no_such_column(&name, known)
    }

    /// The columns that `qualifier.*` stands for: a table's, or else the fields of a record.
    pub(in crate::dialect::bind) fn columns_of(
        &mut self,
        qualifier: &[String],
        scope: &Scope,
    ) -> Result<Vec<Column>> {
        if let Some((level, table)) = self.find_table(qualifier, scope)? {
            let own = |column: &Column| Column::new(&column.name, level.refer_to(&column.value));
            return Ok(visible(&table.columns).map(own).collect());
        }
        if self.column(qualifier, scope)?.is_none() {
            return Err(no_such_table(qualifier, scope));
        }
        let record = self.name(qualifier, scope)?;
        self.fields_of(record)
    }

    /// A row of the table `qualifier` as a record. It is NULL where an outer join has padded.
    pub(super) fn whole_row(&mut self, qualifier: &[String], scope: &Scope) -> Result<Typed> {
        let presence = match self.find_table(qualifier, scope)? {
            Some((level, table)) => match &table.presence {
                Presence::Marked(marker) => Presence::Marked(level.refer_to(marker)),
                other => other.clone(),
            },
            None => Presence::Always,
        };
        let columns = self.columns_of(qualifier, scope)?;
        let fields = columns
            .into_iter()
            .map(|column| (column.name, column.value));
        let record = self.record(fields.collect())?;
        match presence {
            Presence::Always => {}
            Presence::Unmarked => self.needed.row_markers = true,
            Presence::Marked(marker) => {
                let expr = when(marker.expr.is_not_null(), record.expr).end()?;
                return Ok(Typed::new(expr, record.ty));
            }
        }
        Ok(record)
    }
}

fn no_such_table(qualifier: &[String], scope: &Scope) -> Error {
    let name = qualifier.join(".");
    let known = scope.tables.iter().filter_map(|table| table.path.last());
    Error::invalid(format!("there is no table or column {}", shown(&name)))
        .caused_by(Cause::UnknownColumn)
        .about(&name, known)
}
