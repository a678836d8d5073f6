//! Keeping the rows that a write would drop from reaching its query's models.

use std::sync::Arc;

use datafusion::common::Column as QueryColumn;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use pramen_udfs::is_model_call;

use super::effect::Storage;
use crate::Result;
use crate::postgres::write::{Probe, Wanted};
use crate::postgres::{Kind, Table, TargetName};
use crate::sql::quote::{Ident, joined};
use crate::sql::{Conflict, Join, Match, MergeAction, OnConflict, ServerExpr, Verb};

/// The probe by which `verb` can learn which rows of `plan` it would drop, and the indices of the
/// key's columns in `plan`. `None` if that would save no call.
pub(super) fn probe_for(
    database: &str,
    table: &Table,
    verb: &Verb,
    plan: &LogicalPlan,
) -> Result<Option<(Arc<Probe>, Vec<usize>)>> {
    let can_be_asked = table.is_readable && matches!(table.kind, Kind::Table | Kind::Partitioned);
    if !can_be_asked || !plan.exists(|step| Ok(has_calls(step)))? {
        return Ok(None);
    }
    let Some((target, wanted)) = wanted_by(verb, table) else {
        return Ok(None);
    };
    let fields = plan.schema().fields();
    let mut indices = Vec::new();
    let mut columns = Vec::new();
    for (index, name) in Storage::of(table, verb, fields)?.keys() {
        let column = table.column(&name)?;
        if is_answer(plan, index) || !Probe::can_look_up(&fields[index], column) {
            return Ok(None);
        }
        indices.push(index);
        columns.push(column);
    }
    if columns.is_empty() {
        return Ok(None);
    }
    let probe = Probe::new(database, &target, &columns, wanted);
    Ok(Some((Arc::new(probe), indices)))
}

/// The rows that `verb` may act on, and its name for `table`. `None` if it may need every row.
fn wanted_by(verb: &Verb, table: &Table) -> Option<(TargetName, Wanted)> {
    let target = |alias: &Option<Ident>| TargetName {
        table: table.name.clone(),
        alias: alias.clone(),
    };
    let (target, new_keys, matches_if) = match verb {
        Verb::Upsert(_, Conflict::Partial { .. }, _) => return None,
        Verb::Upsert(_, _, OnConflict::Nothing) => (target(&None), true, "false".to_owned()),
        Verb::Upsert(_, _, OnConflict::Update(update)) => {
            let target = target(&update.alias);
            let condition = about_table(&update.condition, &target, table);
            (target, true, condition)
        }
        Verb::Update { edit, .. }
            if matches!(edit.join, Join::From { .. }) && !verb.is_in_place() =>
        {
            let target = target(&edit.alias);
            let condition = about_table(edit.condition.iter(), &target, table);
            (target, false, condition)
        }
        Verb::Merge(merge) if merge.matches_by_keys && !merge.acts_on_absence() => {
            let target = target(&merge.alias);
            let clauses = merge.clauses_for(Match::Both);
            let acting = clauses.filter(|when| when.action != MergeAction::Nothing);
            let conditions = acting.map(|when| about_table(&when.condition, &target, table));
            let conditions: Vec<String> = conditions.collect();
            let condition = match conditions.iter().any(|own| own == "true") {
                true => "true".to_owned(),
                false => format!(
                    "({})",
                    joined(conditions.iter().map(|own| &**own).chain(["false"]), " OR ")
                ),
            };
            (target, merge.has(MergeAction::Insert), condition)
        }
        _ => return None,
    };
    let wants_all = new_keys && matches_if == "true";
    (!wants_all).then_some((
        target,
        Wanted {
            new_keys,
            matches_if,
        },
    ))
}

/// SQL for those parts of `conditions` that test only the row of `table`.
fn about_table<'a>(
    conditions: impl IntoIterator<Item = &'a ServerExpr>,
    target: &TargetName,
    table: &Table,
) -> String {
    let is_own = |name: &[String]| match name {
        [column] => table.column(&Ident::new(column)).is_ok(),
        [qualifier, _] => qualifier == target.qualifier().as_str(),
        _ => false,
    };
    let parts = conditions
        .into_iter()
        .flat_map(|own| own.plain_tests_of(is_own));
    let parts: Vec<String> = parts.map(|own| format!("({own})")).collect();
    match parts.is_empty() {
        true => "true".to_owned(),
        false => joined(parts, " AND "),
    }
}

fn has_calls(step: &LogicalPlan) -> bool {
    step.expressions().iter().any(has_call)
}

fn has_call(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_model_call(part))).unwrap_or(true)
}

/// Whether the column at `index` of `plan` may be computed from a model's answer.
fn is_answer(plan: &LogicalPlan, index: usize) -> bool {
    let is_in_input = |column: &QueryColumn| {
        plan.inputs().into_iter().any(|input| {
            let index = input.schema().maybe_index_of_column(column);
            index.is_some_and(|index| is_answer(input, index))
        })
    };
    match plan {
        LogicalPlan::Projection(projection) => projection
            .expr
            .get(index)
            .is_none_or(|expr| has_call(expr) || expr.column_refs().into_iter().any(is_in_input)),
        LogicalPlan::SubqueryAlias(alias) => is_answer(&alias.input, index),
        LogicalPlan::Values(_) => has_calls(plan),
        _ => is_in_input(&plan.schema().qualified_field(index).into()),
    }
}
