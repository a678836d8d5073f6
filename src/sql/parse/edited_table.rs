//! The table that an `UPDATE` or a `DELETE` changes.

use datafusion::sql::sqlparser::ast::{Expr, TableFactor, TableWithJoins};

use super::assignments::{Assignment, checked_values, expressions};
use super::columns::Column;
use super::known_names::Names;
use crate::sql::names::{AttachedTable, server_ident};
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, Relation, Scope, SetList};
use crate::sql::statement::{Edit, EditForm, Join, OnServer, Statement};
use crate::{Error, Result};

/// One plain table of an attached database, with the names by which a statement refers to it.
pub(super) struct EditedTable {
    pub(super) table: AttachedTable,
    pub(super) alias: Option<Ident>,
    pub(super) relation: Relation,
}

impl EditedTable {
    /// Fails unless `table` is a name, with an alias at most.
    pub(super) fn try_new(table: &TableWithJoins, names: &Names) -> Result<Self> {
        let not_plain = || Error::invalid("only one plain table can be changed");
        let TableFactor::Table {
            name,
            alias,
            args: None,
            sample: None,
            with_hints,
            partitions,
            ..
        } = &table.relation
        else {
            return Err(not_plain());
        };
        let renames_columns = alias
            .as_ref()
            .is_some_and(|alias| !alias.columns.is_empty());
        if renames_columns
            || !table.joins.is_empty()
            || !with_hints.is_empty()
            || !partitions.is_empty()
        {
            return Err(not_plain());
        }
        let alias = alias.as_ref().map(|alias| &alias.name);
        Ok(Self {
            table: names.table(name)?,
            alias: alias.map(server_ident),
            relation: Relation::of_table(name, alias),
        })
    }

    /// The column of this table that `expr` may be. A column with no qualifier is taken for one.
    pub(super) fn column(&self, expr: &Expr) -> Option<Ident> {
        let Column { qualifier, name } = Column::of(expr)?;
        if !qualifier.is_empty() && !self.relation.answers_to(&qualifier) {
            return None;
        }
        name.as_deref().map(Ident::new)
    }

    /// The scope of a statement on this table, in which the server evaluates `expressions`.
    pub(super) fn scope(&self, source: Option<Relation>, expressions: &[&Expr]) -> Scope {
        let target = self.relation.clone();
        Scope::new(
            &self.table.database,
            target,
            source,
            expressions.iter().copied(),
        )
    }

    /// The edit of the rows that meet all `conditions`, with no query. `assignments` is `None` for
    /// a delete. Fails if the server cannot evaluate a part.
    pub(super) fn edit(
        &self,
        assignments: Option<&[Assignment]>,
        conditions: &[&Expr],
    ) -> Result<Edit> {
        let scope = self.scope(
            None,
            &expressions(assignments.unwrap_or_default(), conditions),
        );
        self.edit_in(&scope, assignments, conditions)
    }

    /// [`Self::edit`], in a `scope` that was made from these expressions.
    pub(super) fn edit_in(
        &self,
        scope: &Scope,
        assignments: Option<&[Assignment]>,
        conditions: &[&Expr],
    ) -> Result<Edit> {
        let values = assignments.map(|all| checked_values(all, scope));
        Ok(Edit {
            alias: self.alias.clone(),
            assignments: values.transpose()?.map(SetList),
            condition: Conjunction::try_new(conditions, scope)?,
            join: Join::None,
            form: EditForm::Plain,
        })
    }

    /// The statement for an `edit` that reads no query of ours, so that the server runs it alone.
    pub(super) fn on_server(self, edit: Edit) -> Statement {
        Statement::Server(OnServer::rows(self.table.database, self.table.name, edit))
    }
}
