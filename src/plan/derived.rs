//! A table in memory that was filled from a checkpointed source counts as that source: a write that
//! reads it sees the files that its target needs, and records them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::TableReference;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::sql::sqlparser::ast;

use super::increment::files_in;
use super::query::{Input, Query, may_be_same_table};
use super::statement::WritePlan;
use crate::catalog::{Definitions, Derivation, MemoryTable, Relation};
use crate::dialect::{has_random, project_as};
use crate::source::FileTable;
use crate::sql::{AttachedTable, Destination};
use crate::{Error, Result};

impl Query {
    pub(super) fn derivations(&self) -> impl Iterator<Item = (&TableReference, &Arc<Derivation>)> {
        self.inputs.iter().filter_map(|(name, input)| match input {
            Input::Memory(_, Some(derivation)) | Input::Derived(_, derivation) => {
                Some((name, derivation))
            }
            _ => None,
        })
    }

    pub(super) fn has_derived_tables(&self) -> bool {
        self.inputs
            .values()
            .any(|input| matches!(input, Input::Derived(..)))
    }

    /// Has it read `plan`, which is that of the query `source`, in the place of `table`.
    pub(super) fn derive_table(
        &mut self,
        table: &AttachedTable,
        plan: LogicalPlan,
        source: &Self,
    ) -> Result<()> {
        let plan = with_own_names(plan)?;
        let rows = Arc::new(EmptyTable::new(Arc::clone(plan.schema().inner())));
        let derivation = Arc::new(Derivation {
            sources: sources_of(&plan)?,
            statements: Vec::new(),
            attached: Vec::new(),
            has_union: source.has_union,
            reads_only_checkpoints: source.reads_only_checkpoints(),
            obstacle: OnceLock::new(),
            plan,
        });
        for input in self.inputs.values_mut() {
            if matches!(input, Input::Attached(own) if may_be_same_table(own, table)) {
                *input = Input::Derived(Arc::clone(&rows) as _, Arc::clone(&derivation));
            }
        }
        self.add_sources_of(&derivation);
        Ok(())
    }

    fn add_sources_of(&mut self, derivation: &Derivation) {
        self.has_union |= derivation.has_union;
        for (name, files) in derivation.sources.iter().cloned() {
            self.inputs.insert(name, Input::Settled(files));
        }
    }

    /// `plan`, which is this query's, with each derived table's own plan in the place of its rows.
    pub(super) fn with_derivations(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        splice(plan, |name| match self.inputs.get(name) {
            Some(Input::Derived(_, derivation)) => Some(derivation),
            _ => None,
        })
    }
}

impl WritePlan {
    /// Has the write read the sources of its tables in memory, and not the rows that those hold.
    pub(super) fn follow_derivations(&mut self) {
        let query = &self.query;
        let obstacle = query.derivations().find_map(|(name, derivation)| {
            let obstacle = derivation.obstacle.get()?.clone();
            Some(obstacle.at(format!("the table in memory `{name}`")))
        });
        // A write that replaces its target is right with the rows as they are.
        let is_one_file = matches!(self.target, Destination::Files(_));
        if self.replaces_target() && (is_one_file || obstacle.is_some()) {
            return;
        }
        let query = &mut self.query;
        query.refusal = query.refusal.take().or(obstacle);
        let mut followed = Vec::new();
        for input in query.inputs.values_mut() {
            if let Input::Memory(rows, Some(derivation)) = input {
                followed.push(Arc::clone(derivation));
                *input = Input::Derived(Arc::clone(rows), Arc::clone(derivation));
            }
        }
        for derivation in followed {
            query.add_sources_of(&derivation);
        }
    }
}

fn sources_of(plan: &LogicalPlan) -> Result<Vec<(TableReference, Arc<FileTable>)>> {
    let sources = files_in(plan)?.into_iter();
    Ok(sources.map(|(name, own)| (name, Arc::new(own))).collect())
}

/// The derivation of `table` once the rows of `plan`, which is that of `query`, are added to it.
/// `None` if no checkpointed source has a part in them.
pub(super) fn derivation_after(
    table: &MemoryTable,
    query: &Query,
    plan: &LogicalPlan,
) -> Result<Option<Arc<Derivation>>> {
    let mut parts: Vec<&Arc<Derivation>> = query.derivations().map(|(_, own)| own).collect();
    parts.extend(&table.derivation);
    if parts.is_empty() && !query.has_checkpoints() {
        return Ok(None);
    }
    let of_table = |name: &TableReference| {
        let found = query.derivations().find(|(own, _)| *own == name);
        found.map(|(_, derivation)| derivation)
    };
    let mut plan = splice(plan.clone(), of_table)?;
    let before = plan_of(table)?;
    let has_union = query.has_union || before.is_some();
    if let Some(before) = before {
        let columns = plan.schema().iter().map(Expr::from).collect();
        let added = project_as(plan, columns, before.schema())?;
        plan = LogicalPlanBuilder::new(before).union(added)?.build()?;
    }
    let plan = with_own_names(plan)?;

    let mut attached: Vec<AttachedTable> = query.attached_tables().cloned().collect();
    attached.extend(parts.iter().flat_map(|part| part.attached.iter().cloned()));
    let views = query.views.iter().map(|(_, view)| view.query.clone());
    let mut statements: Vec<_> = views.map(ast::Statement::Query).collect();
    statements.extend(query.syntax().cloned());
    statements.extend(
        parts
            .iter()
            .flat_map(|part| part.statements.iter().cloned()),
    );
    let obstacle = OnceLock::new();
    if let Some(inherited) = parts.iter().find_map(|part| part.obstacle.get()) {
        obstacle.get_or_init(|| inherited.clone());
    } else if has_random(&plan)? {
        obstacle.get_or_init(|| cannot_repeat("its query calls a function such as random()"));
    }
    Ok(Some(Arc::new(Derivation {
        sources: sources_of(&plan)?,
        statements,
        attached,
        has_union: has_union || parts.iter().any(|part| part.has_union),
        reads_only_checkpoints: query.reads_only_checkpoints()
            && parts.iter().all(|part| part.reads_only_checkpoints),
        obstacle,
        plan,
    })))
}

/// Notes that `table` may have changed, so that no query which has read it can be run anew.
pub(super) fn note_write(definitions: &Definitions, table: &AttachedTable) {
    for relation in definitions.relations.values() {
        if let Relation::Memory(memory) = relation
            && let Some(derivation) = &memory.derivation
            && derivation
                .attached
                .iter()
                .any(|own| may_be_same_table(own, table))
        {
            let name = table.name.plain(&table.database);
            let reason = format!("its query reads {name}, which has been written since");
            derivation.obstacle.get_or_init(|| cannot_repeat(&reason));
        }
    }
}

fn cannot_repeat(reason: &str) -> Error {
    Error::invalid(format!(
        "a write computes a table that comes from a checkpointed source anew, for the files that \
         its target needs; but {reason}"
    ))
    .with_help(
        "stage the rows in a table of the database, and DELETE them at the end of the job; or \
         fill the table from a source without `checkpoint`",
    )
}

/// A plan of the rows that `table` has so far; `None` if it has none, whatever the files.
fn plan_of(table: &MemoryTable) -> Result<Option<LogicalPlan>> {
    if let Some(derivation) = &table.derivation {
        return Ok(Some(derivation.plan.clone()));
    }
    if table.batches.is_empty() {
        return Ok(None);
    }
    let scan = LogicalPlanBuilder::scan("rows", provider_as_source(table.provider()?), None)?;
    Ok(Some(scan.build()?))
}

fn splice<'a>(
    plan: LogicalPlan,
    derivation_of: impl Fn(&TableReference) -> Option<&'a Arc<Derivation>>,
) -> Result<LogicalPlan> {
    let spliced = plan.transform_up_with_subqueries(|step| {
        let LogicalPlan::TableScan(scan) = &step else {
            return Ok(Transformed::no(step));
        };
        let Some(derivation) = derivation_of(&scan.table_name) else {
            return Ok(Transformed::no(step));
        };
        Ok(Transformed::yes(in_place_of(
            scan,
            derivation.plan.clone(),
        )?))
    })?;
    Ok(spliced.data)
}

/// `plan`, with its columns under the names of those of `scan`.
fn in_place_of(scan: &TableScan, plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = plan.schema().iter().map(Expr::from).collect();
    project_as(plan, columns, &scan.projected_schema)
}

/// `plan` with each table under a name that no other query has, so that it can become a part of any.
fn with_own_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let renamed = plan.transform_up_with_subqueries(|step| {
        let LogicalPlan::TableScan(scan) = &step else {
            return Ok(Transformed::no(step));
        };
        let name = TableReference::bare(format!("{}\0{number}", scan.table_name));
        let own = LogicalPlanBuilder::scan(name, Arc::clone(&scan.source), None)?.build()?;
        Ok(Transformed::yes(in_place_of(scan, own)?))
    })?;
    Ok(renamed.data)
}
