//! What each kind of statement does.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as Setting, WriteOp};
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::parser::{CreateExternalTable, Statement as DfStatement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt};
use pramen_core::Rejects;
use pramen_udfs::{Ai, AiSettings, Caps, calls_models, waits_for_batches};

use super::definitions::{Relation, View, define};
use super::planner::Planner;
use super::runs::{Attempt, without_restart};
use super::savepoint::Savepoint;
use super::settings::Settings;
use super::standing::Standing;
use super::{Output, Session, settings};
use crate::postgres::undo::Undoable;
use crate::run::{ModelAccess, StatementContext};
use crate::source::{Format, Source};
use crate::sql::{IfExists, Parsed, References, Statement};
use crate::{Error, Model, Options, Result};

/// Nothing where an earlier attempt has output the statement's rows already.
pub(super) type MaybeOutput<'a, 'b> = Option<&'a mut (dyn Output + 'b)>;

pub(super) fn query_statement(query: &Query) -> DfStatement {
    DfStatement::Statement(Box::new(ast::Statement::Query(Box::new(query.clone()))))
}

impl Session {
    pub(super) async fn execute(
        &mut self,
        parsed: &Parsed,
        attempt: &mut Attempt<'_>,
        output: MaybeOutput<'_, '_>,
    ) -> Result<()> {
        if parsed.statement.written_database().is_some() {
            Undoable::set(&attempt.run, self.settings().rollback);
        }
        let again = |given: &IfExists| match given {
            IfExists::Fail if attempt.part.pass.job.may_redefine => IfExists::Replace,
            given => *given,
        };
        match &parsed.statement {
            Statement::Attach { .. } | Statement::Commit | Statement::Rollback => Ok(()),
            Statement::Begin if attempt.tally.has_written => Err(Error::invalid(
                "BEGIN comes after writes of the same run, which ROLLBACK would undo too",
            )
            .with_help("put COMMIT; before it")),
            Statement::Begin => {
                Savepoint::begin(&attempt.run);
                Ok(())
            }
            Statement::CreateModel {
                name,
                options,
                if_exists,
            } => define(
                &mut self.definitions.models,
                name,
                Model::try_new(name, Options::try_new(options.iter().cloned())?)?,
                again(if_exists),
            ),
            Statement::CreateSource {
                name,
                definition,
                options,
                if_exists,
            } => {
                let source = self.source(name, definition, options).await?;
                define(
                    &mut self.definitions.relations,
                    name,
                    Relation::Source(source),
                    again(if_exists),
                )
            }
            Statement::CreateView {
                name,
                query,
                columns,
                if_exists,
            } => {
                let view = View {
                    query: query.clone(),
                    columns: columns.clone(),
                    references: parsed.references.clone(),
                };
                define(
                    &mut self.definitions.relations,
                    name,
                    Relation::View(Arc::new(view)),
                    again(if_exists),
                )
            }
            Statement::CreateSpool { name, options } => {
                self.create_spool(name, Options::try_new(options.iter().cloned())?, attempt)
                    .await
            }
            Statement::DropSpool {
                name,
                if_exists,
                cascade,
            } => self.drop_spool(name, *if_exists, *cascade, attempt).await,
            Statement::Drain { spool, write } => {
                self.deliver(spool, write, &parsed.references, attempt)
                    .await
            }
            Statement::CreateStanding {
                name,
                options,
                query,
                if_exists,
            } => {
                let standing = Standing::try_new(
                    name,
                    query,
                    &parsed.references,
                    Options::try_new(options.iter().cloned())?,
                )?;
                self.create_standing(standing, again(if_exists), attempt)
                    .await
            }
            Statement::DropStanding { name, if_exists } => {
                self.outlets.forget(name);
                match self.definitions.standing.remove(name) {
                    None if !if_exists => Err(Error::invalid(format!(
                        "there is no standing query `{name}`"
                    ))),
                    _ => Ok(()),
                }
            }
            Statement::Drop { names, .. } if names.iter().any(|name| self.spool(name).is_ok()) => {
                Err(Error::invalid("that is a spool").with_help("use DROP SPOOL"))
            }
            Statement::Drop { names, if_exists } => {
                if let Some(name) = names
                    .iter()
                    .find(|name| !if_exists && !self.definitions.relations.contains_key(*name))
                {
                    return Err(Error::invalid(format!(
                        "there is no source, view or table `{name}`"
                    )));
                }
                for name in names {
                    Savepoint::keep(&attempt.run, &self.definitions, name);
                    self.definitions.relations.remove(name);
                }
                Ok(())
            }
            Statement::Write(write) => match self.wholly_on_server(write, attempt).await? {
                Some(server) => self.on_server(&server, &parsed.written, attempt).await,
                None => self
                    .write(write, &parsed.references, attempt)
                    .await
                    .map(drop),
            },
            Statement::Explain { write, analyze } => {
                let Some(server) = self.wholly_on_server(write, attempt).await? else {
                    return self
                        .explain(write, *analyze, &parsed.references, attempt, output)
                        .await;
                };
                if *analyze {
                    self.on_server(&server, &parsed.written, attempt).await?;
                }
                output_plan("the server runs the whole statement", output).await
            }
            Statement::Server(server) => self.on_server(server, &parsed.written, attempt).await,
            Statement::ResetCheckpoint { source, target } => {
                self.reset_checkpoint(source, target, attempt).await
            }
            Statement::Assert { query, message } => {
                self.assert(
                    query,
                    if message.is_empty() {
                        &parsed.written
                    } else {
                        message
                    },
                    &parsed.references,
                    attempt,
                )
                .await
            }
            Statement::Show(listing) => {
                output_batch(self.show(listing, attempt).await?, output).await
            }
            Statement::Describe(query) => {
                output_batch(
                    self.describe(query, &parsed.references, attempt).await?,
                    output,
                )
                .await
            }
            Statement::DataFusion(statement) => {
                self.in_datafusion(statement, &parsed.references, attempt, output)
                    .await
            }
        }
    }

    pub(super) async fn source(
        &self,
        name: &str,
        definition: &CreateExternalTable,
        options: &[(String, String)],
    ) -> Result<Arc<Source>> {
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(planned)) = self
            .state
            .statement_to_plan(DfStatement::CreateExternalTable(definition.clone()))
            .await?
        else {
            return Err(Error::invalid("cannot read the table's columns"));
        };
        source_of(name, &planned, options.to_vec())
    }

    /// DataFusion's state for one statement of `attempt`.
    pub(super) fn statement_state(&self, attempt: &Attempt) -> SessionState {
        let ai = self.ai_for(
            self.definitions.models.values(),
            self.settings(),
            attempt.imagined.is_some(),
        );
        let consent = attempt
            .part
            .pass
            .job
            .consent
            .as_ref()
            .map(|consent| consent());
        let context = StatementContext {
            models: Some(ModelAccess { ai, consent }),
            ..StatementContext::new(Arc::clone(&attempt.run.run), self.inflight_bytes)
        };
        let mut state = self.state.clone();
        state.mark_start_execution();
        context.install(state.config_mut());
        attempt.run.postgres.install(state.config_mut());
        state
    }

    pub(super) fn ai_for<'a>(
        &self,
        models: impl Iterator<Item = &'a Model>,
        settings: Settings,
        dry_run: bool,
    ) -> Arc<Ai> {
        let Settings {
            max_calls,
            max_tokens,
            max_cost_usd,
            model,
            retry_failed,
            ledger,
            ..
        } = settings;
        let caps = Caps {
            max_calls,
            max_tokens,
            max_cost_usd,
        };
        let ai = Ai::in_runtime(self.ai.clone(), self.ledger_in(ledger.as_deref(), dry_run))
            .with_settings(AiSettings {
                default_model: model,
                retry_failed,
                caps,
                dry_run,
            });
        for model in models {
            ai.define(model.clone());
        }
        Arc::new(ai)
    }

    /// Starts `plan`, whose bad rows go to `rejects`.
    pub(super) fn start(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        mut state: SessionState,
        attempt: &Attempt,
        rejects: &Arc<Rejects>,
    ) -> Result<SendableRecordBatchStream> {
        let context = StatementContext::in_config(state.config())?;
        StatementContext {
            rejects: Arc::clone(rejects),
            calls_models: calls_models(&plan),
            ..Arc::unwrap_or_clone(context)
        }
        .install(state.config_mut());
        if attempt.tally.has_written && waits_for_batches(&plan) {
            return Err(Error::invalid(
                "a batch can take a day, and the run's earlier writes would stay uncommitted all \
                 that time",
            )
            .with_help("put COMMIT; before this statement"));
        }
        if calls_models(&plan) && attempt.tally.has_written && attempt.run.has_transaction() {
            self.events.notice(
                "this statement waits for a model while the run's earlier writes hold their \
                 locks; COMMIT; before it would let them go",
            );
        }
        Ok(execute_stream(plan, state.task_ctx())?)
    }

    /// Runs a query whose rows go to `take`. A dry run only counts the calls that it would make.
    async fn query<F: Future<Output = Result<()>>>(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        state: SessionState,
        attempt: &Attempt<'_>,
        take: impl FnOnce(SendableRecordBatchStream) -> F,
    ) -> Result<()> {
        let plan = self.on_workers(plan, attempt)?;
        if attempt.imagined.is_some() {
            return self.rehearse(plan, state, attempt).await;
        }
        let rejects = Arc::new(Rejects::default());
        take(self.start(plan, state, attempt, &rejects)?).await?;
        attempt.run.drop_rejects(&rejects);
        Ok(())
    }

    pub(super) async fn rehearse(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        state: SessionState,
        attempt: &Attempt<'_>,
    ) -> Result<()> {
        super::tracker::list_files(&plan, &attempt.run);
        if calls_models(&plan) {
            let rejects = Arc::new(Rejects::with_allowance(self.settings().max_rejects));
            drain(self.start(plan, state, attempt, &rejects)?).await?;
        }
        Ok(())
    }

    async fn assert(
        &self,
        query: &Query,
        message: &str,
        references: &References,
        attempt: &Attempt<'_>,
    ) -> Result<()> {
        let planner = Planner::new(self, attempt, query_statement(query), references)?;
        let (plan, state) = planner.physical(planner.logical(None).await?).await?;
        if !matches!(
            plan.schema().field(0).data_type(),
            DataType::Boolean | DataType::Null
        ) {
            return Err(Error::invalid(
                "ASSERT needs a condition that is true or false",
            ));
        }
        let check = |rows| async move {
            let holds = |batch: &RecordBatch| {
                batch
                    .column(0)
                    .as_boolean_opt()
                    .is_some_and(|values| values.true_count() == values.len())
            };
            if collect(rows).await?.iter().all(holds) {
                Ok(())
            } else {
                Err(Error::invalid(format!("assertion failed: {message}")))
            }
        };
        self.query(plan, state, attempt, check).await
    }

    async fn in_datafusion(
        &mut self,
        statement: &DfStatement,
        references: &References,
        attempt: &Attempt<'_>,
        output: MaybeOutput<'_, '_>,
    ) -> Result<()> {
        let fills_memory = matches!(statement, DfStatement::Statement(own) if matches!(**own, ast::Statement::CreateTable(_) | ast::Statement::Insert(_)));
        let planner =
            Planner::new(self, attempt, statement.clone(), references)?.for_later(fills_memory);
        let (name, input, if_exists, mut rows) = match planner.logical(None).await? {
            LogicalPlan::Statement(Setting::SetVariable(set))
                if set.variable.ends_with("time_zone") =>
            {
                return Err(Error::invalid("the session's time zone is always UTC")
                    .with_help("convert with AT TIME ZONE"));
            }
            LogicalPlan::Statement(Setting::SetVariable(set)) => {
                return settings::set(
                    self.state.config_mut().options_mut(),
                    &set.variable,
                    &set.value,
                );
            }
            LogicalPlan::Statement(_) => {
                return Err(Error::invalid("RESET is not supported")
                    .with_help("SET the value that you want"));
            }
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => (
                create.name,
                create.input,
                IfExists::new(
                    create.or_replace
                        || (attempt.part.pass.job.may_redefine && !create.if_not_exists),
                    create.if_not_exists,
                ),
                Vec::new(),
            ),
            LogicalPlan::Dml(insert) => match (
                self.definitions.relations.get(insert.table_name.table()),
                &insert.op,
            ) {
                (Some(Relation::Memory(_, rows)), WriteOp::Insert(InsertOp::Append)) => (
                    insert.table_name,
                    insert.input,
                    IfExists::Replace,
                    rows.clone(),
                ),
                _ => {
                    return Err(Error::invalid(format!(
                        "`{}` cannot be written this way",
                        insert.table_name
                    ))
                    .with_help(
                        "write to a table of an attached database, as in pg.table, or COPY ... TO \
                         files",
                    ));
                }
            },
            query => {
                if let LogicalPlan::Explain(explain) = &query {
                    // DataFusion would show a refusal as if it were a plan.
                    planner.physical(explain.plan.as_ref().clone()).await?;
                }
                let (plan, state) = planner.physical(query).await?;
                let show = |rows| async move {
                    match output {
                        Some(output) => output_once(rows, output).await,
                        None => drain(rows).await,
                    }
                };
                return self.query(plan, state, attempt, show).await;
            }
        };
        if name.schema().is_some() {
            return Err(
                Error::invalid(format!("`{name}` cannot be written this way")).with_help(
                    "a table in memory has a plain name; for a database, start with INSERT INTO \
                     or CREATE TABLE",
                ),
            );
        }
        let (plan, state) = planner.physical(Arc::unwrap_or_clone(input)).await?;
        let schema = match self.definitions.relations.get(name.table()) {
            Some(Relation::Memory(schema, _)) if !rows.is_empty() => Arc::clone(schema),
            _ => Arc::new(datafusion::arrow::datatypes::Schema::new(
                plan.schema()
                    .fields()
                    .iter()
                    .map(|field| field.as_ref().clone().with_nullable(true))
                    .collect::<Fields>(),
            )),
        };
        // A dry run needs these rows too, for the calls that later statements make on them.
        let rejects = Arc::new(Rejects::default());
        for batch in
            collect(self.start(self.on_workers(plan, attempt)?, state, attempt, &rejects)?).await?
        {
            rows.push(RecordBatch::try_new(
                Arc::clone(&schema),
                batch.columns().to_vec(),
            )?);
        }
        attempt.run.drop_rejects(&rejects);
        self.events.progress(format!(
            "{name}: {} rows, in memory only",
            rows.iter().map(RecordBatch::num_rows).sum::<usize>()
        ));
        Savepoint::keep(&attempt.run, &self.definitions, name.table());
        define(
            &mut self.definitions.relations,
            name.table(),
            Relation::Memory(schema, rows),
            if_exists,
        )
    }
}

pub(super) fn source_of(
    name: &str,
    table: &logical_expr::CreateExternalTable,
    options: Vec<(String, String)>,
) -> Result<Arc<Source>> {
    let ([location], true) = (
        &table.locations[..],
        table.column_defaults.is_empty() && table.constraints.is_empty() && !table.unbounded,
    ) else {
        return Err(
            Error::invalid("a source has one LOCATION, and no defaults or keys")
                .with_help("a glob such as 'in/{a,b}/*.csv' can name several places"),
        );
    };
    Source::try_new(
        name,
        Format::named(&table.file_type)?,
        location,
        table.schema.fields().clone(),
        options,
    )
}

pub(super) async fn drain(rows: SendableRecordBatchStream) -> Result<()> {
    Ok(rows.try_for_each(|_| std::future::ready(Ok(()))).await?)
}

/// A query starts over, as after a concurrent `ALTER TABLE`, only until `output` has heard of it.
async fn output_once(
    rows: SendableRecordBatchStream,
    output: &mut (dyn Output + '_),
) -> Result<()> {
    let schema = rows.schema();
    let mut rows = rows.fuse();
    let first = rows.try_next().await?;
    let rows = futures::stream::iter(first.map(Ok)).chain(rows);
    output
        .rows(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
        .await
        .map_err(without_restart)
}

pub(super) async fn output_batch(batch: RecordBatch, output: MaybeOutput<'_, '_>) -> Result<()> {
    match output {
        Some(output) => output.rows(stream_of(batch)?).await,
        None => Ok(()),
    }
}

pub(super) async fn output_plan(text: &str, output: MaybeOutput<'_, '_>) -> Result<()> {
    let lines: ArrayRef = Arc::new(text.lines().map(Some).collect::<StringArray>());
    output_batch(RecordBatch::try_from_iter([("plan", lines)])?, output).await
}

/// Rows that are ready, as a query's.
pub(crate) fn stream_of(batch: RecordBatch) -> Result<SendableRecordBatchStream> {
    Ok(
        MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?
            .execute(0, Arc::default())?,
    )
}
