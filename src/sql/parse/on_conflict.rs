//! `ON CONFLICT ... DO UPDATE`.

use datafusion::sql::sqlparser::ast::{DoUpdate, Expr};

use super::assignments::{Assignment, assignments, checked_values};
use super::columns::{Column, columns_in};
use super::combination::Combination;
use crate::Result;
use crate::sql::expr::{conjuncts, is_default};
use crate::sql::quote::Ident;
use crate::sql::server::{Relation, Scope, ServerExpr};
use crate::sql::statement::ConflictUpdate;

/// The server's name for the row that was to be inserted.
const EXCLUDED: &str = "excluded";

/// Checks `update`, which is for the table `target` of `database`, and finds what it reads.
pub(super) fn conflict_update(
    update: &DoUpdate,
    database: &str,
    target: Relation,
    alias: Option<Ident>,
) -> Result<ConflictUpdate> {
    let assignments = assignments(&update.assignments, &target)?;
    let condition = update.selection.as_ref();
    let values = assignments.iter().map(|assignment| assignment.value);
    let expressions: Vec<&Expr> = values.chain(condition).collect();
    let scope = Scope::new(database, target, None, expressions.iter().copied());

    let columns: Vec<Column> = expressions.into_iter().flat_map(columns_in).collect();
    let combination = Combination {
        assignments: &assignments,
        conditions: &conjuncts(condition),
        is_new: &is_excluded,
    };
    Ok(ConflictUpdate {
        alias,
        assignments: checked_values(&assignments, &scope)?,
        condition: condition
            .map(|condition| ServerExpr::try_new(condition, &scope))
            .transpose()?,
        sets_default: assignments
            .iter()
            .any(|assignment| is_default(assignment.value)),
        excluded: excluded_columns(&columns),
        counts_repeats: combination.counts_repeats(),
        takes_parts: combination.takes_parts(),
        selects_new_rows: combination.selects_new_rows(),
        may_skip_newer_rows: combination.may_skip_newer_rows(),
        copied: assignments.iter().filter_map(copied_column).collect(),
        order: combination.delivery_order(),
    })
}

/// The column of `assignment`, if that is `a = excluded.a`.
fn copied_column(assignment: &Assignment) -> Option<Ident> {
    let value = Column::of(assignment.value)?;
    let is_copy = value.qualifier == [EXCLUDED] && value.name.as_ref() == Some(&assignment.column);
    is_copy.then(|| Ident::new(&assignment.column))
}

fn is_excluded(column: &Column) -> bool {
    column.qualifier == [EXCLUDED] || column.may_be_row_of(EXCLUDED)
}

/// The columns of `excluded` among `columns`, or `None` if one may stand for the whole row.
fn excluded_columns(columns: &[Column]) -> Option<Vec<Ident>> {
    if columns.iter().any(|column| column.may_be_row_of(EXCLUDED)) {
        return None;
    }
    columns
        .iter()
        .filter(|column| is_excluded(column))
        .map(|column| column.name.as_deref().map(Ident::new))
        .collect()
}
