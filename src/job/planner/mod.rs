//! Planning one statement's query. Its tables are looked up anew each time, as its run sees them:
//! which files a source has, and which types its columns take, depend on the statement.

mod names;
mod tables;
mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast::Query;

use super::definitions::View;
use super::runs::Attempt;
use super::tracker::Tracker;
use super::{Session, hosted, planning_thread};
use crate::plan::lineage;
use crate::postgres::{Database, PostgresTable};
use crate::run::StatementContext;
use crate::source::{Depth, File, FileTable, Selection, Source};
use crate::spool::{Spool, SpoolTable, Spools};
use crate::sql::{AttachedTable, References, TableName, limits};
use crate::{Error, Result};

/// What a name in the statement stands for.
#[derive(Clone)]
enum Input {
    Source(Arc<Source>),
    Attached(Arc<Database>, TableName),
    Spool(Arc<Spool>),
    /// `pramen.spools`, with those that the session has opened.
    Spools(Arc<Spools>, Vec<Arc<Spool>>),
    /// In this schema of a host's catalog.
    Hosted(Arc<dyn SchemaProvider>),
    /// A host's checkpointed table, whose columns are settled.
    Settled(Arc<FileTable>),
    Other(Arc<dyn TableProvider>),
}

/// The same, looked at.
#[derive(Clone)]
enum Opened {
    Files(Arc<FileTable>),
    Postgres(Arc<Database>, Arc<PostgresTable>),
    Spool(Arc<SpoolTable>),
    Other(Arc<dyn TableProvider>),
}

type Tables = BTreeMap<TableReference, Opened>;

/// For each column of a query, the column that it goes into.
pub(in crate::job) type TargetsOf<'a> =
    &'a (dyn Fn(&LogicalPlan) -> Result<Vec<Option<Field>>> + Sync);

enum Asked {
    Text(DfStatement),
    /// A host has planned it already.
    Planned(LogicalPlan),
}

pub(in crate::job) struct Planner<'a> {
    attempt: &'a Attempt<'a>,
    state: SessionState,
    asked: Asked,
    /// Of the statement and its views together.
    references: References,
    inputs: BTreeMap<TableReference, Input>,
    /// For each name that stands for nothing that we know, what to say if DataFusion does not know
    /// it either.
    unknown: Vec<(String, Error)>,
    /// Each after the views that it reads.
    views: Vec<(TableReference, Arc<View>)>,
    selections: HashMap<TableReference, Selection>,
    /// The rows must keep their order, whatever that costs.
    is_in_order: bool,
    has_workers: bool,
    /// They keep their types for later queries, which may compute with any column.
    is_for_later: bool,
    /// They go into a table, which workers can do even if they only pass them on.
    is_loading: bool,
}

impl<'a> Planner<'a> {
    pub(in crate::job) fn new(
        session: &Session,
        attempt: &'a Attempt<'a>,
        statement: DfStatement,
        references: &References,
    ) -> Result<Self> {
        let mut this = Self::empty(
            session,
            attempt,
            Asked::Text(statement.clone()),
            references.clone(),
        );
        this.resolve(session, &statement, &mut Vec::new())?;
        let mut sizes = limits::Sizes::default();
        for (name, view) in &this.views {
            sizes.add_view(name.table(), &view.query)?;
        }
        match &statement {
            DfStatement::Explain(explain)
                if let DfStatement::Statement(inner) = &*explain.statement =>
            {
                sizes.check(inner)?
            }
            DfStatement::Statement(statement) => sizes.check(statement)?,
            _ => {}
        }
        Ok(this)
    }

    /// For a query that a host has planned.
    pub(in crate::job) fn of_plan(
        session: &Session,
        attempt: &'a Attempt<'a>,
        plan: &LogicalPlan,
    ) -> Result<Self> {
        let mut this = Self::empty(
            session,
            attempt,
            Asked::Planned(plan.clone()),
            References::default(),
        );
        plan.apply_with_subqueries(|step| {
            match step {
                LogicalPlan::Union(_) => drop(this.references.words.insert("union".to_owned())),
                LogicalPlan::TableScan(scan) => {
                    let provider = source_as_provider(&scan.source)?;
                    let input = hosted::files_of(&provider)
                        .map_or_else(|| Input::Other(provider), Input::Settled);
                    this.inputs.insert(scan.table_name.clone(), input);
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(this)
    }

    fn empty(
        session: &Session,
        attempt: &'a Attempt<'a>,
        asked: Asked,
        references: References,
    ) -> Self {
        Self {
            attempt,
            state: session.statement_state(attempt),
            asked,
            references,
            inputs: BTreeMap::new(),
            unknown: Vec::new(),
            views: Vec::new(),
            selections: HashMap::new(),
            has_workers: session.settings().has_workers(),
            is_loading: false,
            is_for_later: false,
            is_in_order: attempt.part.sending.is_some(),
        }
    }

    pub(in crate::job) fn loading(self) -> Self {
        Self {
            is_loading: true,
            ..self
        }
    }

    pub(in crate::job) fn for_later(self, is_for_later: bool) -> Self {
        Self {
            is_for_later,
            ..self
        }
    }

    pub(in crate::job) fn in_order(self) -> Self {
        Self {
            is_in_order: true,
            ..self
        }
    }

    pub(in crate::job) fn sources(&self) -> impl Iterator<Item = (&TableReference, &Arc<Source>)> {
        self.inputs
            .iter()
            .filter_map(|(reference, input)| match input {
                Input::Source(source) => Some((reference, source)),
                Input::Settled(table) => Some((reference, &table.source)),
                _ => None,
            })
    }

    pub(in crate::job) fn is_checkpointed(&self, reference: &TableReference) -> bool {
        self.sources()
            .any(|(own, source)| own == reference && source.checkpoint.is_some())
    }

    /// Whether the statement sees only some of its rows, and earlier runs have seen others.
    pub(in crate::job) fn is_partial(&self, reference: &TableReference) -> bool {
        self.is_drained(reference)
            || self
                .selections
                .get(reference)
                .is_some_and(|files| files.due.len() < files.all.len())
    }

    /// Whether it is the spool that this run delivers from.
    pub(in crate::job) fn is_drained(&self, reference: &TableReference) -> bool {
        matches!((self.inputs.get(reference), self.attempt.part.sending), (Some(Input::Spool(spool)), Some(sending)) if Arc::ptr_eq(spool, &sending.delivery.spool))
    }

    /// Whether it reads a table of `target`'s name, in any schema.
    pub(in crate::job) fn may_read(&self, target: &AttachedTable) -> bool {
        self.inputs
            .values()
            .any(|input| matches!(input, Input::Attached(_, name) if name.name == target.name.name))
    }

    /// The queries of the views that it reads.
    pub(in crate::job) fn view_queries(&self) -> impl Iterator<Item = &Query> {
        self.views.iter().map(|(_, view)| &*view.query)
    }

    pub(in crate::job) fn checkpoints(&self) -> Vec<String> {
        self.sources()
            .filter_map(|(_, source)| source.progress_name())
            .collect()
    }

    /// Leaves each source the files that `files` gives for it, if any. Says whether it gave any.
    pub(in crate::job) fn keep_to(
        &mut self,
        files: impl Fn(&Source) -> Option<Arc<[File]>>,
    ) -> bool {
        let selection = |(reference, source): (&TableReference, &Arc<Source>)| {
            Some((reference.clone(), Selection::of(files(source)?)))
        };
        self.selections = self.sources().filter_map(selection).collect();
        self.has_due_files()
    }

    /// Whether each source declares its columns, or has files to learn them from.
    pub(in crate::job) async fn knows_its_columns(&self) -> bool {
        self.open(Depth::Sample).await.is_ok()
    }

    pub(in crate::job) fn has_checkpoints(&self) -> bool {
        self.inputs
            .keys()
            .any(|reference| self.is_checkpointed(reference))
    }

    /// Leaves each checkpointed source the files that `tracker`'s target has yet to load.
    pub(in crate::job) async fn choose_files(&mut self, tracker: &Tracker) -> Result<()> {
        let sources: Vec<_> = self
            .sources()
            .map(|(reference, source)| (reference.clone(), Arc::clone(source)))
            .collect();
        for (reference, source) in sources {
            if let Some(checkpoint) = &source.checkpoint {
                self.attempt
                    .run
                    .exports
                    .publish_within(&source.location)
                    .await?;
                self.selections.insert(
                    reference,
                    tracker
                        .select(&self.attempt.run, &source, checkpoint)
                        .await?,
                );
            }
        }
        Ok(())
    }

    /// Whether all the rows of the statement come from its checkpointed sources, so that it has
    /// nothing to do when they have no new files. A `UNION` with another input may have rows of its
    /// own.
    pub(in crate::job) fn is_driven_by_checkpoints(&self) -> bool {
        self.has_checkpoints()
            && (!self.references.words.contains("union")
                || self
                    .inputs
                    .keys()
                    .all(|reference| self.is_checkpointed(reference)))
    }

    pub(in crate::job) fn has_due_files(&self) -> bool {
        self.selections
            .values()
            .any(|selection| !selection.due.is_empty())
    }

    pub(in crate::job) async fn physical(
        &self,
        plan: LogicalPlan,
    ) -> Result<(Arc<dyn ExecutionPlan>, SessionState)> {
        let mut state = self.state.clone();
        if self.is_in_order || (lineage::is_plain(&plan) && !(self.has_workers && self.is_loading))
        {
            // The scan is parallel within itself, and one partition keeps the rows in their order.
            state.config_mut().options_mut().execution.target_partitions = 1;
        } else if self.has_workers {
            let context = StatementContext::in_config(state.config())?;
            StatementContext {
                has_workers: true,
                ..Arc::unwrap_or_clone(context)
            }
            .install(state.config_mut());
            let options = state.config_mut().options_mut();
            options.execution.target_partitions = options.execution.target_partitions.max(2);
        }
        planning_thread::run(async move {
            limits::check_conditions(&plan)?;
            Ok((
                state
                    .create_physical_plan(&crate::dialect::with_plain_json(plan)?)
                    .await?,
                state,
            ))
        })
        .await?
    }
}
