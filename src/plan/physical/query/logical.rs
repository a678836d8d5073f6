//! Making a query's logical plan over tables that are open.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::sql::parser::{ExplainStatement, Statement as DfStatement};
use datafusion::sql::sqlparser::ast;

use super::tables::Tables;
use crate::catalog::hosted;
use crate::dialect::{self, Environment, Review, ViewQuery};
use crate::plan::increment::checkpointed_table;
use crate::plan::physical::PhysicalPlanner;
use crate::plan::query::{Body, Query, statement_of};
use crate::plan::thread;
use crate::{Cause, Error, Result};

/// What is known of a query by the time that it is planned once more.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Attempt {
    /// A number in the result goes into a column of text.
    pub(super) loads_numbers_as_text: bool,
    /// Its columns have their final types, so the arguments of `id_from` and `ai.*` are reviewed.
    pub(super) is_reviewed: bool,
}

/// The plan of `query`, in which each name stands for its entry in `tables`. With `prints_numbers`,
/// the numbers in its result are going to be text.
pub(super) async fn plan(
    planner: &PhysicalPlanner<'_>,
    query: &Query,
    tables: &Tables,
    prints_numbers: bool,
    review: Option<Review>,
) -> Result<LogicalPlan> {
    let statement = match &query.body {
        Body::Syntax(statement) => statement.clone(),
        Body::Planned(plan) => return with_chosen_files(plan, tables),
    };
    let views = query.views.iter().map(|(name, view)| {
        let view = ViewQuery {
            query: ast::Query::clone(&view.query),
            columns: view.columns.clone(),
        };
        (name.clone(), view)
    });
    let environment = Environment {
        state: planner.state.clone(),
        tables: tables
            .iter()
            .map(|(name, table)| (name.clone(), table.provider()))
            .collect(),
        views: views.collect(),
        now: planner.context.run.started_at.timestamp_micros(),
        prints_numbers,
        review,
    };
    let plan = thread::run(async move { plan_statement(*statement, &environment).await }).await?;
    let plan = plan.map_err(|error| match &query.missing_table {
        Some(explained) if error.is_caused_by(Cause::UnknownTable) => explained.clone(),
        _ => error,
    })?;
    if !query.has_derived_tables() {
        return Ok(plan);
    }
    with_chosen_files(&query.with_derivations(plan)?, tables)
}

async fn plan_statement(statement: DfStatement, environment: &Environment) -> Result<LogicalPlan> {
    match statement {
        DfStatement::Statement(statement) if !matches!(*statement, ast::Statement::Set(_)) => {
            dialect::plan_statement(&statement, environment)
        }
        DfStatement::Explain(explain) => {
            let DfStatement::Statement(query) = &*explain.statement else {
                return Err(Error::internal("EXPLAIN holds no query"));
            };
            let plan = dialect::plan_statement(query, environment)?;
            explained(plan, explain, &environment.state).await
        }
        setting => Ok(environment.state.statement_to_plan(setting).await?),
    }
}

/// `plan` under the `EXPLAIN` of `explain`. DataFusion reads its options, around a stand-in query.
async fn explained(
    plan: LogicalPlan,
    mut explain: ExplainStatement,
    state: &SessionState,
) -> Result<LogicalPlan> {
    explain.statement = Box::new(statement_of(&*crate::sql::select_one()?));
    let mut explained = state
        .statement_to_plan(DfStatement::Explain(explain))
        .await?;
    match &mut explained {
        LogicalPlan::Explain(explain) => {
            explain.stringified_plans = vec![plan.to_stringified(PlanType::InitialLogicalPlan)];
            explain.plan = Arc::new(plan);
        }
        LogicalPlan::Analyze(analyze) => analyze.input = Arc::new(plan),
        _ => return Err(Error::internal("EXPLAIN is planned as another statement")),
    }
    Ok(explained)
}

/// `plan`, which was made earlier, with the files that were chosen for each checkpointed table.
fn with_chosen_files(plan: &LogicalPlan, tables: &Tables) -> Result<LogicalPlan> {
    let rebound = plan.clone().transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = tables.get(&scan.table_name)
            && (checkpointed_table(scan).is_some()
                || hosted::files_of(&source_as_provider(&scan.source)?).is_some())
        {
            scan.source = provider_as_source(table.provider());
        }
        Ok(Transformed::yes(node))
    })?;
    Ok(rebound.data)
}
