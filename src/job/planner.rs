//! Planning one statement's query. Its tables are looked up anew each time, as its run sees them:
//! which files a source has, and which types its columns take, depend on the statement.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider, TableProvider,
};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{SchemaError, TableReference};
use datafusion::datasource::{MemTable, ViewTable, provider_as_source, source_as_provider};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement as DfStatement;
use pramen_udfs::text::Meaning;

use super::definitions::{Relation, View};
use super::progress::Tracker;
use super::runs::Attempt;
use super::statements::query_statement;
use super::{Session, hosted};
use crate::export::Pending;
use crate::postgres::{Database, PostgresTable, Table, TableName};
use crate::run::scan::HasWorkers;
use crate::source::{Depth, File, FileTable, Selection, Source};
use crate::spool::{Spool, SpoolTable, Spools};
use crate::sql::{Mentions, attached, lineage};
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
pub(super) type TargetsOf<'a> = &'a (dyn Fn(&LogicalPlan) -> Result<Vec<Option<Field>>> + Sync);

enum Asked {
    Text(DfStatement),
    /// A host has planned it already.
    Planned(LogicalPlan),
}

pub(super) struct Planner<'a> {
    attempt: &'a Attempt<'a>,
    state: SessionState,
    asked: Asked,
    /// Of the statement and its views together.
    mentions: Mentions,
    inputs: BTreeMap<TableReference, Input>,
    /// For each name that stands for nothing that we know, what to say if DataFusion does not know it either.
    unknown: Vec<(String, Error)>,
    /// Each after the views that it reads.
    views: Vec<(TableReference, Arc<View>)>,
    selections: HashMap<TableReference, Selection>,
    /// The rows must keep their order, whatever that costs.
    is_in_order: bool,
    has_workers: bool,
    /// They go into a table, which workers can do even if they only pass them on.
    is_loading: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        session: &Session,
        attempt: &'a Attempt<'a>,
        statement: DfStatement,
        mentions: &Mentions,
    ) -> Result<Self> {
        let mut this = Self::empty(session, attempt, Asked::Text(statement.clone()), mentions.clone());
        this.resolve(session, &statement, &mut Vec::new())?;
        Ok(this)
    }

    /// For a query that a host has planned.
    pub(super) fn of_plan(session: &Session, attempt: &'a Attempt<'a>, plan: &LogicalPlan) -> Result<Self> {
        let mut this = Self::empty(session, attempt, Asked::Planned(plan.clone()), Mentions::default());
        plan.apply_with_subqueries(|step| {
            match step {
                LogicalPlan::Union(_) => drop(this.mentions.words.insert("union".to_owned())),
                LogicalPlan::TableScan(scan) => {
                    let provider = source_as_provider(&scan.source)?;
                    let input = hosted::files_of(&provider).map_or_else(|| Input::Other(provider), Input::Settled);
                    this.inputs.insert(scan.table_name.clone(), input);
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(this)
    }

    fn empty(session: &Session, attempt: &'a Attempt<'a>, asked: Asked, mentions: Mentions) -> Self {
        Self {
            attempt,
            state: session.statement_state(attempt),
            asked,
            mentions,
            inputs: BTreeMap::new(),
            unknown: Vec::new(),
            views: Vec::new(),
            selections: HashMap::new(),
            has_workers: session.settings().has_workers(),
            is_loading: false,
            is_in_order: attempt.part.sending.is_some(),
        }
    }

    /// The table of a database, if the statement reads that and nothing else.
    pub(super) async fn only_table(&self) -> Result<Option<Arc<Table>>> {
        match (&self.inputs.values().collect::<Vec<_>>()[..], &self.views[..]) {
            ([Input::Attached(database, name)], []) => {
                Self::existing_table(self.attempt, database, name).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Finds the checkpointed tables among a host's.
    pub(super) async fn with_hosts_sources(mut self) -> Result<Self> {
        for (reference, input) in &mut self.inputs {
            if let Input::Hosted(schema) = input
                && let Some(table) = schema.table(reference.table()).await?.as_ref().and_then(hosted::files_of)
            {
                *input = Input::Source(Arc::clone(&table.source));
            }
        }
        Ok(self)
    }

    pub(super) fn loading(self) -> Self {
        Self { is_loading: true, ..self }
    }

    pub(super) fn in_order(self) -> Self {
        Self { is_in_order: true, ..self }
    }

    /// `within` are the views that are being resolved.
    fn resolve(&mut self, session: &Session, statement: &DfStatement, within: &mut Vec<TableReference>) -> Result<()> {
        for reference in self.state.resolve_table_references(statement)? {
            let (parts, defaults) = (reference.to_vec(), &session.state.config_options().catalog);
            let database = if parts.len() > 1 { session.database(&parts[0])? } else { None };
            let input = match (
                &parts[..],
                session.definitions.relations.get(reference.table()),
                database.zip(attached(&parts, |_| true)),
            ) {
                (_, _, Some((database, table))) => Input::Attached(database, table.name),
                ([schema, name], ..) if schema == "pramen" && name == "ledger" => {
                    Input::Other(pramen_udfs::ledger::ledger_table(session.ai.ledger())?)
                }
                ([schema, name], ..) if schema == "pramen" && name == "spools" => {
                    Input::Spools(Arc::clone(&session.spools), session.definitions.spools().cloned().collect())
                }
                ([_], Some(Relation::Spool(spool)), _) => Input::Spool(Arc::clone(spool)),
                ([_], Some(Relation::Source(source)), _) => Input::Source(Arc::clone(source)),
                ([_], Some(Relation::Memory(schema, rows)), _) => {
                    Input::Other(Arc::new(MemTable::try_new(Arc::clone(schema), vec![rows.clone()])?))
                }
                ([name], Some(Relation::View(_)), _) if within.contains(&reference) => {
                    return Err(Error::invalid(format!("the view `{name}` reads itself")));
                }
                ([_], Some(Relation::View(view)), _) => {
                    if !self.views.iter().any(|(known, _)| *known == reference) {
                        within.push(reference);
                        self.resolve(session, &query_statement(&view.query), within)?;
                        self.mentions.words.extend(view.mentions.words.iter().cloned());
                        self.mentions.has_wildcard |= view.mentions.has_wildcard;
                        self.views.extend(within.pop().map(|reference| (reference, Arc::clone(view))));
                    }
                    continue;
                }
                (_, None, _) if let Some(schema) = hosted::schema_with(&self.state, &reference) => {
                    Input::Hosted(schema)
                }
                ([path], None, _) if path.contains(['.', '/']) => Input::Source(Source::of_path(path)?),
                ([name, _, ..], None, _) if ![&defaults.default_catalog, &defaults.default_schema].contains(&name) => {
                    return Err(Error::invalid(format!(
                        "there is no table `{reference}`: no database is attached as `{name}`"
                    ))
                    .about(name, session.database_names()));
                }
                // A table function, a table about to be made, or a mistake.
                _ => {
                    let (name, error) = (reference.table(), Error::invalid(format!("there is no table `{reference}`")));
                    let error = error.with_help("SHOW TABLES lists them; a database's are named as in pg.table");
                    self.unknown
                        .push((format!(".{name}' not found"), error.about(name, session.definitions.relations.keys())));
                    continue;
                }
            };
            self.inputs.insert(reference, input);
        }
        Ok(())
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = (&TableReference, &Arc<Source>)> {
        self.inputs.iter().filter_map(|(reference, input)| match input {
            Input::Source(source) => Some((reference, source)),
            Input::Settled(table) => Some((reference, &table.source)),
            _ => None,
        })
    }

    pub(super) fn is_checkpointed(&self, reference: &TableReference) -> bool {
        self.sources().any(|(own, source)| own == reference && source.checkpoint.is_some())
    }

    /// Whether it is the spool that this run delivers from.
    pub(super) fn is_drained(&self, reference: &TableReference) -> bool {
        matches!((self.inputs.get(reference), self.attempt.part.sending), (Some(Input::Spool(spool)), Some(sending)) if Arc::ptr_eq(spool, &sending.delivery.spool))
    }

    /// A text for each checkpointed source, which is the same for two that share their progress.
    pub(super) fn checkpoints(&self) -> Vec<String> {
        let name = |source: &Source| {
            Some(source.checkpoint.as_ref()?.name.clone())
                .map(|name| if name.is_empty() { source.location.url() } else { name })
        };
        self.sources().filter_map(|(_, source)| name(source)).collect()
    }

    /// Leaves each source the files that `files` gives for it, if any. Says whether it gave any.
    pub(super) fn keep_to(&mut self, files: impl Fn(&Source) -> Option<Arc<[File]>>) -> bool {
        let selection = |(reference, source): (&TableReference, &Arc<Source>)| {
            Some((reference.clone(), Selection::of(files(source)?)))
        };
        self.selections = self.sources().filter_map(selection).collect();
        self.has_due_files()
    }

    /// Whether each source declares its columns, or has files to learn them from.
    pub(super) async fn knows_its_columns(&self) -> bool {
        self.open(Depth::Sample).await.is_ok()
    }

    pub(super) fn has_checkpoints(&self) -> bool {
        self.inputs.keys().any(|reference| self.is_checkpointed(reference))
    }

    /// Leaves each checkpointed source the files that `tracker`'s target has yet to load.
    pub(super) async fn choose_files(&mut self, tracker: &Tracker) -> Result<()> {
        let sources: Vec<_> =
            self.sources().map(|(reference, source)| (reference.clone(), Arc::clone(source))).collect();
        for (reference, source) in sources {
            if let Some(checkpoint) = &source.checkpoint {
                Pending::publish_within(&self.attempt.run, &source.location).await?;
                self.selections.insert(reference, tracker.select(&self.attempt.run, &source, checkpoint).await?);
            }
        }
        Ok(())
    }

    /// Whether all the rows of the statement come from its checkpointed sources, so that it has
    /// nothing to do when they have no new files. A `UNION` with another input may have rows of its own.
    pub(super) fn is_driven_by_checkpoints(&self) -> bool {
        self.has_checkpoints()
            && (!self.mentions.words.contains("union")
                || self.inputs.keys().all(|reference| self.is_checkpointed(reference)))
    }

    pub(super) fn has_due_files(&self) -> bool {
        self.selections.values().any(|selection| !selection.due.is_empty())
    }

    /// A table of `database`; in a dry run, as it would be after the job's DDL so far.
    pub(super) async fn table(
        attempt: &Attempt<'_>,
        database: &Database,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        let imagined = attempt.imagined.iter().flat_map(|imagined| imagined.iter());
        let definitions: Vec<String> =
            imagined.filter(|(own, _)| **own == *database.name).filter_map(|(_, sql)| sql.clone()).collect();
        if definitions.is_empty() {
            database.table(&attempt.run, name).await
        } else {
            database.table_after(&definitions, name).await
        }
    }

    pub(super) async fn existing_table(
        attempt: &Attempt<'_>,
        database: &Database,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        if let Some(table) = Self::table(attempt, database, name).await? {
            return Ok(table);
        }
        let others = database.tables(&attempt.run).await.unwrap_or_default();
        Err(Error::invalid(format!("there is no table {}", name.plain(&database.name)))
            .with_help("names are read in lower case unless they are in double quotes")
            .about(
                name.name.as_str(),
                others.iter().map(|(other, _)| other.name.as_str()).filter(|other| *other != name.name.as_str()),
            ))
    }

    async fn open(&self, depth: Depth) -> Result<Tables> {
        let (run, mut tables) = (&self.attempt.run, Tables::new());
        for (reference, input) in &self.inputs {
            let opened = match input {
                Input::Source(source) => {
                    let selection = self.selection(reference, source).await?;
                    Opened::Files(Arc::new(
                        FileTable::try_new(
                            Arc::clone(source),
                            selection,
                            &self.mentions.words,
                            self.mentions.has_wildcard,
                            depth,
                        )
                        .await?,
                    ))
                }
                Input::Attached(database, name) => {
                    let table = Self::existing_table(self.attempt, database, name).await?;
                    let is_real = self.attempt.imagined.is_none()
                        || database
                            .table(run, name)
                            .await?
                            .is_some_and(|real| real.oid == table.oid && real.columns.len() == table.columns.len());
                    match PostgresTable::provisional(database, table) {
                        provider if is_real => Opened::Postgres(Arc::clone(database), Arc::new(provider)),
                        provider => Opened::Other(Arc::new(MemTable::try_new(provider.schema(), vec![Vec::new()])?)),
                    }
                }
                Input::Spool(spool) => {
                    let sending = self.attempt.part.sending.filter(|_| self.is_drained(reference));
                    self.expire(std::slice::from_ref(spool)).await?;
                    let table = SpoolTable::try_new(spool, sending.map(|sending| Arc::clone(&sending.delivery)));
                    Opened::Spool(Arc::new(table.await?))
                }
                Input::Spools(all, open) => {
                    self.expire(open).await?;
                    Opened::Other(all.table().await?)
                }
                Input::Hosted(schema) => match schema.table(reference.table()).await? {
                    Some(table) => Opened::Other(table),
                    None => continue,
                },
                Input::Settled(table) => {
                    Opened::Other(Arc::new(table.with_selection(self.selection(reference, &table.source).await?)))
                }
                Input::Other(provider) => Opened::Other(Arc::clone(provider)),
            };
            tables.insert(reference.clone(), opened);
        }
        Ok(tables)
    }

    async fn selection(&self, reference: &TableReference, source: &Source) -> Result<Selection> {
        if let Some(selection) = self.selections.get(reference) {
            return Ok(selection.clone());
        }
        Pending::publish_within(&self.attempt.run, &source.location).await?;
        Ok(Selection::of(source.files(&self.attempt.run).await?))
    }

    /// No query sees a row that has expired. A drain sees to its own spool.
    async fn expire(&self, spools: &[Arc<Spool>]) -> Result<()> {
        for spool in spools.iter().filter(|_| self.attempt.imagined.is_none() && self.attempt.part.sending.is_none()) {
            spool.expire(&self.attempt.run).await?;
        }
        Ok(())
    }

    async fn plan_over(&self, tables: &Tables) -> Result<LogicalPlan, DataFusionError> {
        let statement = match &self.asked {
            Asked::Text(statement) => statement,
            Asked::Planned(plan) => {
                let rebound = plan.clone().transform_up_with_subqueries(|mut step| {
                    if let LogicalPlan::TableScan(scan) = &mut step
                        && let Some(Opened::Other(table)) = tables.get(&scan.table_name)
                        && hosted::files_of(&source_as_provider(&scan.source)?).is_some()
                    {
                        scan.source = provider_as_source(Arc::clone(table));
                    }
                    Ok(Transformed::yes(step))
                });
                return Ok(rebound?.data);
            }
        };
        let (mut state, catalogs) = (self.state.clone(), Arc::new(MemoryCatalogProviderList::new()));
        state.register_catalog_list(Arc::clone(&catalogs) as _);
        let defaults = &self.state.config_options().catalog;
        let register = |reference: &TableReference, table: Arc<dyn TableProvider>| {
            let name = reference.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
            let catalog: Arc<dyn CatalogProvider> =
                catalogs.catalog(&name.catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
            let schema = catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            schema.register_table(name.table.to_string(), table)?;
            catalog.register_schema(&name.schema, schema)?;
            catalogs.register_catalog(name.catalog.to_string(), catalog);
            Ok::<_, DataFusionError>(())
        };
        for (reference, opened) in tables {
            match opened.clone() {
                Opened::Files(table) => register(reference, table)?,
                Opened::Postgres(_, table) => register(reference, table)?,
                Opened::Spool(table) => register(reference, table)?,
                Opened::Other(table) => register(reference, table)?,
            }
        }
        for (reference, view) in &self.views {
            let mut plan = state.statement_to_plan(query_statement(&view.query)).await?;
            if !view.columns.is_empty() {
                let names = view.columns.iter().map(Some).chain(std::iter::repeat(None));
                let columns: Vec<Expr> = plan
                    .schema()
                    .iter()
                    .zip(names)
                    .map(|(column, name)| name.into_iter().fold(Expr::from(column), Expr::alias))
                    .collect();
                plan = LogicalPlanBuilder::new(plan).project(columns)?.build()?;
            }
            register(reference, Arc::new(ViewTable::new(plan, None)))?;
        }
        state.statement_to_plan(statement.clone()).await
    }

    /// The statement's plan. With `targets`, a column of a text file that goes straight into another
    /// is read as that one's type.
    pub(super) async fn logical(&self, targets: Option<TargetsOf<'_>>) -> Result<LogicalPlan> {
        let mut tables = self.open(Depth::Sample).await?;
        let plan = match self.plan_over(&tables).await {
            // The column may be in rows that were not sampled, or in files that are loaded already.
            Err(error) if is_unknown_column(&error) && self.sources().next().is_some() => {
                tables = self.open(Depth::Everything).await?;
                self.plan_over(&tables).await?
            }
            planned => planned.map_err(|error| {
                let known = self.unknown.iter().find(|(end, _)| error.find_root().message().ends_with(end));
                known.map_or_else(|| error.into(), |(_, ours)| ours.clone())
            })?,
        };
        let computed = lineage::computed_names(&plan)?;
        let mut wanted = HashMap::<TableReference, HashMap<String, Field>>::new();
        for (index, target) in targets.map(|targets| targets(&plan)).transpose()?.into_iter().flatten().enumerate() {
            for ((table, column), target) in
                lineage::sources_of(&plan, index).into_iter().zip(std::iter::repeat(target).map_while(|target| target))
            {
                // A column that goes into two types stays text, from which each reads its own.
                let as_text = |known: &mut Field| {
                    *known = if known.clone().with_name(target.name()) == target {
                        known.clone()
                    } else {
                        Field::new("", datafusion::arrow::datatypes::DataType::Utf8View, true)
                    }
                };
                wanted.entry(table).or_default().entry(column).and_modify(as_text).or_insert_with(|| target.clone());
            }
        }
        // Its digits as text would neither add up nor sort.
        wanted.values_mut().for_each(|columns| {
            columns.retain(|name, target| Meaning::of(target) != Some(Meaning::Numeric) || !computed.contains(name))
        });
        let Some(refined) = self.refine(&tables, &wanted, &computed).await? else { return Ok(plan) };
        let analyzed = |plan: LogicalPlan| {
            self.state.analyzer().execute_and_check(plan.clone(), self.state.config_options(), |_, _| {}).map(|_| plan)
        };
        if let Ok(plan) = self.plan_over(&refined).await.and_then(analyzed) {
            return Ok(plan);
        }
        // The query computes with a column in a way that its target's type does not allow.
        wanted.values_mut().for_each(|columns| columns.retain(|name, _| !computed.contains(name)));
        Ok(self.plan_over(&self.refine(&tables, &wanted, &computed).await?.unwrap_or(tables)).await?)
    }

    /// `tables` with the types that the statement's use of them calls for, if any differ.
    async fn refine(
        &self,
        tables: &Tables,
        wanted: &HashMap<TableReference, HashMap<String, Field>>,
        computed: &HashSet<String>,
    ) -> Result<Option<Tables>> {
        let (mut refined, mut has_changed) = (tables.clone(), false);
        for (reference, opened) in &mut refined {
            match (opened, wanted.get(reference)) {
                (Opened::Files(table), Some(wanted)) => {
                    let before = table.schema();
                    *table = Arc::new(table.with_target_types(wanted));
                    has_changed |= table.schema() != before || table.source.is_text();
                }
                (Opened::Spool(table), _) => {
                    let before = table.schema();
                    *table = Arc::new(table.for_computing(|name| computed.contains(name)));
                    has_changed |= table.schema() != before;
                }
                (Opened::Postgres(database, table), _) if table.is_provisional() => {
                    *table = Arc::new(table.fitted(database, &self.attempt.run, computed).await?);
                    has_changed = true;
                }
                _ => {}
            }
        }
        Ok(has_changed.then_some(refined))
    }

    pub(super) async fn physical(&self, plan: LogicalPlan) -> Result<(Arc<dyn ExecutionPlan>, SessionState)> {
        let mut state = self.state.clone();
        if self.is_in_order || (lineage::is_plain(&plan) && !(self.has_workers && self.is_loading)) {
            // The scan is parallel within itself, and one partition keeps the rows in their order.
            state.config_mut().options_mut().execution.target_partitions = 1;
        } else if self.has_workers {
            state.config_mut().set_extension(Arc::new(HasWorkers));
            let options = state.config_mut().options_mut();
            options.execution.target_partitions = options.execution.target_partitions.max(2);
            // Such a subquery hands its value over in memory.
            options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
        }
        Ok((state.create_physical_plan(&crate::sql::defaults::with_plain_json(plan)?).await?, state))
    }
}

fn is_unknown_column(error: &DataFusionError) -> bool {
    error.iter().any(|error| matches!(error.find_root(), DataFusionError::SchemaError(error, _) if matches!(**error, SchemaError::FieldNotFound { .. })))
}
