//! Settling the types of columns that depend on what a statement does with them.
//!
//! A query is first planned over its tables' provisional types. That plan shows which columns go
//! straight into a target's, and which are computed with. The tables then take the types that suit
//! those uses, and the query is planned again.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::QueryPlanner;
use super::byte_ids::hash_bytes;
use super::logical::Attempt;
use super::reading::{Use, read_as};
use super::tables::{OpenTable, Tables};
use crate::Result;
use crate::plan::used_names::UsedNames;
use crate::plan::{lineage, thread};

/// Gives, for each column of a query's plan, the column that it goes into, if that has a type.
pub(in crate::plan::physical) type TargetFields<'a> =
    &'a (dyn Fn(&LogicalPlan) -> Result<Vec<Option<Field>>> + Sync);

/// What a query does with the columns of its tables.
struct ColumnUses {
    /// By table and column, the type of the target that it goes into unchanged.
    wanted: HashMap<TableReference, HashMap<String, Field>>,
    used: UsedNames,
    /// The names of the columns that are in the result as they are.
    shown: HashSet<String>,
    /// The names of those that only go into a file whose decimals need one scale.
    exported: HashSet<String>,
}

/// The query's final plan, given its first `plan` over `tables`.
pub(super) async fn settle(
    planner: &QueryPlanner<'_>,
    tables: Tables,
    plan: LogicalPlan,
    targets: Option<TargetFields<'_>>,
) -> Result<LogicalPlan> {
    let sources = (0..plan.schema().fields().len()).flat_map(|at| lineage::sources_of(&plan, at));
    let mut uses = ColumnUses {
        wanted: HashMap::new(),
        used: UsedNames::of(&plan)?,
        shown: sources.map(|(_, column)| column).collect(),
        exported: HashSet::new(),
    };
    if planner.requirements.fixes_scales {
        uses.exported = &lineage::passed_names(&plan)? - &uses.used.all;
    }
    let mut prints_numbers = false;
    if let Some(targets) = targets {
        let targets = targets(&plan)?;
        prints_numbers = loads_decimal_as_text(&plan, &targets);
        uses.add_targets(&plan, targets);
    }

    let mut attempt = Attempt {
        loads_numbers_as_text: prints_numbers,
        is_reviewed: false,
    };
    let mut tables = tables;
    let mut plan = plan;
    let retyped = retype(planner, &tables, &uses).await?;
    if let Some(retyped) = retyped.or_else(|| prints_numbers.then(|| tables.clone())) {
        if let Ok(retyped_plan) = planner.logical_over(&retyped, attempt).await
            && type_checks(&retyped_plan, &planner.planner.state).await?
        {
            tables = retyped;
            plan = retyped_plan;
        } else {
            // The query computes with a column in a way that its target's type does not allow.
            uses.forget_used();
            tables = retype(planner, &tables, &uses).await?.unwrap_or(tables);
            plan = planner.logical_over(&tables, attempt).await?;
        }
    }
    if !uses.used.has_stored_calls && !planner.is_kept_for_later() {
        return Ok(plan);
    }
    attempt.is_reviewed = true;
    let plan = planner.logical_over(&tables, attempt).await?;
    match uses.used.has_stored_calls {
        true => hash_bytes(plan, &tables).await,
        false => Ok(plan),
    }
}

/// Whether a decimal among the columns of `plan` goes into one of `targets` that keeps its digits as
/// they are: text, JSON, or a `numeric` with no scale.
fn loads_decimal_as_text(plan: &LogicalPlan, targets: &[Option<Field>]) -> bool {
    let is_text = |target: &Field| match target.data_type() {
        DataType::List(element) => element.data_type().is_string(),
        own => own.is_string(),
    };
    let mut pairs = plan.schema().fields().iter().zip(targets);
    pairs.any(|(field, target)| {
        let may_hold_decimal = field.data_type().is_decimal() || field.data_type().is_nested();
        may_hold_decimal && target.as_ref().is_some_and(is_text)
    })
}

impl ColumnUses {
    /// Traces each column of `plan` that has a target back to the tables' columns.
    fn add_targets(&mut self, plan: &LogicalPlan, targets: Vec<Option<Field>>) {
        for (index, target) in targets.iter().enumerate() {
            let Some(target) = target else { continue };
            for (table, column) in lineage::sources_of(plan, index) {
                match self.wanted.entry(table).or_default().entry(column) {
                    Entry::Vacant(entry) => {
                        entry.insert(target.clone());
                    }
                    Entry::Occupied(mut entry) => {
                        // A column that goes into two types stays text, from which each reads its
                        // own.
                        if entry.get().clone().with_name(target.name()) != *target {
                            entry.insert(Field::new("", DataType::Utf8View, true));
                        }
                    }
                }
            }
        }
    }

    /// Lets the columns that the query uses keep their own types.
    fn forget_used(&mut self) {
        for columns in self.wanted.values_mut() {
            columns.retain(|name, _| !self.used.all.contains(name));
        }
        self.used.as_text.clear();
    }

    /// The types in which to read those of the `columns` of `table` that do not keep their own.
    fn types_to_read(&self, table: &TableReference, columns: &Fields) -> HashMap<String, Field> {
        let mut types = HashMap::new();
        for column in columns {
            let name = column.name();
            let target = self.wanted.get(table).and_then(|wanted| wanted.get(name));
            let usage = Use {
                is_used: self.used.all.contains(name),
                as_text: self.used.as_text.contains(name),
                as_value: self.used.as_value.contains(name),
                is_stored: self.used.stored.contains(name),
                is_shown: self.shown.contains(name),
            };
            if let Some(field) = read_as(column, target, usage) {
                types.insert(name.clone(), field);
            }
        }
        types
    }
}

/// Whether DataFusion's analyzer accepts the types in `plan`.
async fn type_checks(plan: &LogicalPlan, state: &SessionState) -> Result<bool> {
    let plan = plan.clone();
    let analyzer = state.analyzer().clone();
    let options = Arc::clone(state.config_options());
    thread::run(async move {
        analyzer
            .execute_and_check(plan, &options, |_, _| {})
            .is_ok()
    })
    .await
}

/// `tables` with the types that `uses` call for; `None` if that changes nothing.
async fn retype(
    planner: &QueryPlanner<'_>,
    tables: &Tables,
    uses: &ColumnUses,
) -> Result<Option<Tables>> {
    let mut retyped = tables.clone();
    let mut has_changed = false;
    for (name, table) in &mut retyped {
        match table {
            OpenTable::Files(table) => {
                let before = table.schema();
                let types = uses.types_to_read(name, before.fields());
                if types.is_empty() {
                    continue;
                }
                *table = Arc::new(table.with_target_types(&types));
                // A text file reads its values differently for a target, even into the same type.
                has_changed |= table.schema() != before || table.source.is_text();
            }
            OpenTable::Postgres(database, table) if !uses.exported.is_empty() => {
                let run = &planner.planner.context.postgres;
                let is_exported = |name: &str| uses.exported.contains(name);
                *table = Arc::new(table.with_decimals(database, run, is_exported).await?);
                has_changed = true;
            }
            _ => {}
        }
    }
    Ok(has_changed.then_some(retyped))
}
