//! Planning one query with DataFusion. Its tables are opened anew each time, because which files a
//! source has, and which types its columns take, depend on the statement.

mod bad_rows;
mod byte_ids;
mod condition_limit;
mod logical;
mod reading;
mod review;
mod tables;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use pramen_udfs::is_call_step;

use self::logical::Attempt;
use self::tables::{OpenTable, Tables};
pub(super) use self::types::TargetFields;
use super::PhysicalPlanner;
use crate::catalog::Relation;
use crate::dialect::HistorySlot;
use crate::plan::query::Query;
use crate::plan::tracker::Tracker;
use crate::plan::{lineage, thread};
use crate::postgres::compute_vectors_first;
use crate::postgres::write::with_probes;
use crate::run::StatementContext;
use crate::source::{EarlierFiles, File, InferenceScope, Selection, Source};
use crate::sql::AttachedTable;
use crate::{Cause, Error, Result};

/// A query that is ready to execute.
#[derive(Clone)]
pub(crate) struct PhysicalQuery {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    /// The options that it was planned with, and the statement's context.
    pub(crate) state: SessionState,
}

/// What the destination of a query's rows asks of its plan.
#[derive(Debug, Clone, Default)]
pub(super) struct Requirements {
    /// The rows must keep their order, whatever that costs.
    pub(super) keeps_order: bool,
    /// The rows go into a table, which workers can do even if they only pass the rows on.
    pub(super) loads_table: bool,
    /// The rows go into a file whose decimals have one scale for a whole column.
    pub(super) fixes_scales: bool,
    /// The rows become text, which shows how many zeros a number ends in.
    pub(super) prints_numbers: bool,
    /// A later statement may make ids of the rows.
    pub(super) is_followed_by_ids: bool,
    /// The names of the columns of the table that the rows go into, if that exists.
    pub(super) target_columns: Vec<String>,
}

/// Loaded files, by the name under which a query reads their source. None of the lists is empty.
pub(super) type EarlierByTable = HashMap<TableReference, EarlierFiles>;

pub(super) struct QueryPlanner<'a> {
    planner: &'a PhysicalPlanner<'a>,
    query: &'a Query,
    requirements: Requirements,
    /// The files of those sources that are not read whole.
    selections: HashMap<TableReference, Selection>,
    /// For a statement that fills a table in memory or a spool, gets the history of its rows.
    pub(super) filled: HistorySlot,
}

impl<'a> QueryPlanner<'a> {
    pub(super) fn new(
        planner: &'a PhysicalPlanner<'a>,
        query: &'a Query,
        requirements: Requirements,
    ) -> Self {
        Self {
            planner,
            query,
            requirements,
            selections: HashMap::new(),
            filled: HistorySlot::default(),
        }
    }

    /// Leaves each checkpointed source the files that the target of `tracker` has yet to load.
    pub(super) fn select_new_files(&mut self, tracker: &Tracker) {
        for (table, source) in self.query.sources() {
            if let Some(selection) = tracker.selection(source) {
                self.selections.insert(table.clone(), selection);
            }
        }
    }

    /// The tables of databases that the query reads, also through tables in memory.
    pub(super) fn origins(&self) -> Vec<AttachedTable> {
        let relations = &self.planner.catalog.definitions.relations;
        let mut origins: Vec<AttachedTable> = self.query.attached_tables().cloned().collect();
        for name in self
            .query
            .inputs
            .keys()
            .filter(|name| name.schema().is_none())
        {
            if let Some(Relation::Memory(table)) = relations.get(name.table()) {
                origins.extend(table.origins.iter().cloned());
            }
        }
        origins
    }

    /// Leaves each source the files that `files_of` gives for it, if it gives any.
    pub(super) fn restrict_files(&mut self, files_of: impl Fn(&Source) -> Option<Arc<[File]>>) {
        for (table, source) in self.query.sources() {
            if let Some(files) = files_of(source) {
                self.selections.insert(table.clone(), Selection::of(files));
            }
        }
    }

    /// Whether any source that is not read whole has a file to read.
    pub(super) fn has_due_files(&self) -> bool {
        self.selections
            .values()
            .any(|selection| !selection.due.is_empty())
    }

    /// The files of the checkpointed sources that the target of `tracker` has loaded.
    pub(super) async fn earlier_files(&self, tracker: &Tracker) -> Result<EarlierByTable> {
        let mut all = EarlierByTable::new();
        let sources: Vec<_> = self.query.sources().collect();
        for (table, source) in sources {
            all.insert(
                table.clone(),
                tracker.earlier(self.planner.context, source).await?,
            );
        }
        all.retain(|_, files| !files.is_empty());
        Ok(all)
    }

    /// Has the query read `earlier` files as well as the new ones.
    pub(super) fn select_earlier_files(&mut self, earlier: EarlierByTable) {
        for (table, files) in earlier {
            if let Some(selection) = self.selections.get_mut(&table) {
                selection.earlier = Arc::new(files);
            }
        }
    }

    /// Whether a later statement may need to know how the rows were computed.
    fn is_kept_for_later(&self) -> bool {
        self.query.writes_memory() || self.requirements.is_followed_by_ids
    }

    pub(super) async fn can_open_tables(&self) -> bool {
        tables::open(self, InferenceScope::Sample).await.is_ok()
    }

    /// Both steps, for a query whose rows go into no typed columns.
    pub(super) async fn plan(&self) -> Result<PhysicalQuery> {
        self.physical(self.logical(None).await?).await
    }

    /// The query's plan before optimisation. With `targets`, a column of a text file that goes
    /// straight into another column is read as that one's type.
    pub(super) async fn logical(&self, targets: Option<TargetFields<'_>>) -> Result<LogicalPlan> {
        let mut tables = tables::open(self, self.planner.inference).await?;
        let mut plan = self.logical_over(&tables, Attempt::default()).await;
        // The column may be in rows that were not sampled, or in files that are loaded already.
        let lacks_column = |error: &Error| error.is_caused_by(Cause::UnknownColumn);
        if plan.as_ref().is_err_and(lacks_column) && self.query.sources().next().is_some() {
            tables = tables::open(self, InferenceScope::Full).await?;
            plan = self.logical_over(&tables, Attempt::default()).await;
        }
        let with_help = |error: Error| {
            if !lacks_column(&error) && !error.message().contains("unnest(json)") {
                return error;
            }
            tables.values().fold(error, |error, table| match table {
                OpenTable::Files(files) => files.suggest_records(error),
                _ => error,
            })
        };
        let settled = types::settle(self, tables.clone(), plan.map_err(with_help)?, targets);
        settled.await.map_err(with_help)
    }

    async fn logical_over(&self, tables: &Tables, attempt: Attempt) -> Result<LogicalPlan> {
        let prints_numbers = attempt.loads_numbers_as_text || self.requirements.prints_numbers;
        let review = attempt.is_reviewed.then(|| review::review_of(self));
        logical::plan(self.planner, self.query, tables, prints_numbers, review).await
    }

    /// `plan` as the optimiser leaves it.
    pub(super) async fn optimized(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let state = self.planner.state.clone();
        thread::run(async move { Ok(state.optimize(&plan)?) }).await?
    }

    /// Optimises `plan`, and makes its operators.
    pub(super) async fn physical(&self, plan: LogicalPlan) -> Result<PhysicalQuery> {
        self.operators(plan, false).await
    }

    /// Like [`Self::physical`]. If the query names its bad rows, the records that each row comes
    /// from are its last columns.
    pub(super) async fn physical_with_records(&self, plan: LogicalPlan) -> Result<PhysicalQuery> {
        self.operators(plan, true).await
    }

    async fn operators(&self, plan: LogicalPlan, returns_records: bool) -> Result<PhysicalQuery> {
        let has_fixed_order = crate::dialect::collects_for_model(&plan)?;
        let state = self.state_for(&plan, has_fixed_order)?;
        let settings = self.planner.catalog.settings();
        let may_reject = self.requirements.loads_table && settings.max_rejects > 0;
        let names_bad_rows = self.planner.names_bad_rows || may_reject;
        thread::run(async move {
            condition_limit::check_conditions(&plan)?;
            let mut plan = compute_vectors_first(plan)?;
            #[cfg(feature = "cluster")]
            if settings.has_workers() {
                plan = crate::dialect::portable(plan)?;
            }
            plan = state.optimize(&plan)?;
            // A model's failure could not be traced afterwards without paying for it again.
            let names_bad_rows = names_bad_rows || plan.exists(|step| Ok(is_call_step(step)))?;
            if names_bad_rows {
                plan = bad_rows::with_records(&plan, returns_records)?;
            }
            let planner = state.query_planner();
            let mut operators = planner.create_physical_plan(&plan, &state).await?;
            operators = with_probes(operators)?;
            if names_bad_rows {
                operators = bad_rows::with_rejecting_operators(operators)?;
            }
            #[cfg(feature = "cluster")]
            if settings.has_workers() {
                operators = crate::dialect::kept_here_if_needed(&plan, operators, has_fixed_order)?;
            }
            Ok(PhysicalQuery {
                plan: operators,
                state,
            })
        })
        .await?
    }

    /// The statement's state, with the count of partitions that suits `plan`. If it
    /// `has_fixed_order`, its rows must arrive in the same order in every run.
    fn state_for(&self, plan: &LogicalPlan, has_fixed_order: bool) -> Result<SessionState> {
        let mut state = self.planner.state.clone();
        let config = state.config_mut();
        let has_workers = self.planner.catalog.settings().has_workers();
        let is_worth_sharing =
            !lineage::is_plain(plan) || (has_workers && self.requirements.loads_table);
        if has_fixed_order {
            let context = Arc::unwrap_or_clone(StatementContext::in_config(config)?);
            StatementContext {
                has_fixed_order,
                ..context
            }
            .install(config);
        }
        if has_fixed_order || self.requirements.keeps_order || !is_worth_sharing {
            // The scan is parallel within itself, and one partition keeps the rows in their order.
            config.options_mut().execution.target_partitions = 1;
        } else if has_workers {
            let context = Arc::unwrap_or_clone(StatementContext::in_config(config)?);
            StatementContext {
                has_workers,
                ..context
            }
            .install(config);
            let execution = &mut config.options_mut().execution;
            execution.target_partitions = execution.target_partitions.max(2);
        }
        Ok(state)
    }
}
