//! From a parsed statement to its [`StatementPlan`].

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::ToDFSchema;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::{CreateExternalTable, Statement as DfStatement};
use datafusion::sql::sqlparser::ast;

use super::effects::Effects;
use super::names::{Scope, adopt_hosted_sources};
use super::query::{Query, statement_of};
use super::statement::{Action, ResetPlan, SessionAction, StatementPlan, WritePlan};
use crate::catalog::{Catalog, Change, Definitions, Relation, StandingQuery, View, source_of};
use crate::dialect::declared_field;
use crate::source::Source;
use crate::spool::{Spool, Spools};
use crate::sql::secrets::without_secrets;
use crate::sql::{Destination, IfExists, Parsed, References, Statement, Verb, Write};
use crate::{Error, Model, Options, Result};

/// Resolves the names in statements. It opens no file, and reaches no server.
pub(crate) struct Binder<'a> {
    scope: Scope<'a>,
    spools: &'a Arc<Spools>,
}

impl<'a> Binder<'a> {
    /// For the next statement of the session that has `catalog`.
    pub(crate) fn new(catalog: &'a Catalog) -> Self {
        let scope = Scope {
            definitions: &catalog.definitions,
            databases: catalog.resources.database_names(),
            state: &catalog.state,
        };
        Self {
            scope,
            spools: &catalog.resources.spools,
        }
    }

    /// For a later statement, which will see `definitions`, and `databases` too.
    pub(super) fn assuming(mut self, definitions: &'a Definitions, databases: &[String]) -> Self {
        self.scope.definitions = definitions;
        self.scope.databases.extend(databases.iter().cloned());
        self
    }

    /// The plan of `parsed`.
    pub(crate) async fn bind(&self, parsed: &Parsed) -> Result<StatementPlan> {
        let plan = self.bind_unchecked(parsed).await?;
        match &plan.action {
            // The server may run this query, and knows names that we do not, such as its own
            // functions'.
            Action::Write(write) | Action::Explain { write, .. }
                if matches!(write.verb, Verb::Delete { whole: Some(_), .. }) => {}
            _ => plan.query().map_or(Ok(()), Query::check)?,
        }
        Ok(plan)
    }

    /// The plan of `parsed`, even if some names in its query stand for nothing.
    pub(super) async fn bind_unchecked(&self, parsed: &Parsed) -> Result<StatementPlan> {
        let change = self.change(parsed).await?;
        Ok(StatementPlan {
            action: self.action(parsed, change.as_ref()).await?,
            change,
            effects: Effects::of(&parsed.statement),
            text: parsed.written.clone(),
        })
    }

    /// The query of `standing`, over the definitions as they are now.
    pub(crate) async fn bind_standing(&self, standing: &StandingQuery) -> Result<Query> {
        let query = self
            .incremental_query(&standing.query, &standing.references)
            .await?;
        query.check()?;
        Ok(query)
    }

    /// What the statement does to the session's definitions, if anything.
    async fn change(&self, parsed: &Parsed) -> Result<Option<Change>> {
        let create = |name: &str, relation, if_exists| Change::CreateRelation {
            name: name.to_owned(),
            relation,
            if_exists,
        };
        let change = match &parsed.statement {
            Statement::CreateModel {
                name,
                options,
                if_exists,
            } => Change::CreateModel {
                name: name.clone(),
                model: Box::new(Model::try_new(name, options_of(options)?)?),
                if_exists: *if_exists,
            },
            Statement::CreateSource {
                name,
                definition,
                options,
                if_exists,
            } => {
                let source = self.source(name, definition, options).await?;
                create(name, Relation::Source(source), *if_exists)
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
                create(name, Relation::View(Arc::new(view)), *if_exists)
            }
            Statement::CreateMacro {
                name,
                definition,
                if_exists,
            } => Change::CreateMacro {
                name: name.clone(),
                definition: Arc::clone(definition),
                if_exists: *if_exists,
            },
            Statement::CreateSpool { name, options } => {
                let spool = Spool::try_new(self.spools, name, options_of(options)?)?;
                // `CREATE SPOOL` also opens a spool that exists, so it may be repeated.
                let if_exists = if self.scope.definitions.is_spool(name) {
                    IfExists::Replace
                } else {
                    IfExists::Fail
                };
                create(name, Relation::Spool(spool), if_exists)
            }
            Statement::CreateStanding {
                name,
                options,
                query,
                if_exists,
            } => {
                let standing =
                    StandingQuery::try_new(name, query, &parsed.references, options_of(options)?)?;
                Change::CreateStanding {
                    standing: Arc::new(standing),
                    if_exists: *if_exists,
                }
            }
            Statement::Drop { names, if_exists } => Change::DropRelations {
                names: names.clone(),
                if_exists: *if_exists,
            },
            Statement::DropSpool { name, .. } => Change::DropSpool { name: name.clone() },
            Statement::DropStanding { name, if_exists } => Change::DropStanding {
                name: name.clone(),
                if_exists: *if_exists,
            },
            _ => return Ok(None),
        };
        Ok(Some(change))
    }

    /// The statement's work, besides its `change` to the definitions.
    async fn action(&self, parsed: &Parsed, change: Option<&Change>) -> Result<Action> {
        let references = &parsed.references;
        Ok(match &parsed.statement {
            Statement::Attach { .. }
            | Statement::CreateModel { .. }
            | Statement::CreateSource { .. }
            | Statement::CreateView { .. }
            | Statement::CreateMacro { .. }
            | Statement::CreateSpool { .. }
            | Statement::CreateStanding { .. }
            | Statement::Drop { .. }
            | Statement::DropStanding { .. } => self.action_of_change(change).await?,
            Statement::Begin => Action::Session(SessionAction::Begin),
            Statement::Commit => Action::Session(SessionAction::Commit),
            Statement::Rollback => Action::Session(SessionAction::Rollback),
            Statement::Show(listing) => Action::Session(SessionAction::Show(listing.clone())),
            Statement::Describe(query) => {
                Action::Session(SessionAction::Describe(self.query(query, references)?))
            }
            Statement::DataFusion(statement) => {
                Action::DataFusion(self.scope.resolve(statement.clone(), references)?)
            }
            Statement::Assert { query, message } => Action::Assert {
                query: self.query(query, references)?,
                message: if message.is_empty() {
                    without_secrets(&parsed.written)
                } else {
                    message.clone()
                },
            },
            Statement::Write(write) => Action::Write(self.job_write(write, parsed).await?),
            Statement::Explain { write, analyze } => Action::Explain {
                write: self.job_write(write, parsed).await?,
                analyze: *analyze,
            },
            Statement::Drain { spool, write } => Action::Drain {
                spool: self.scope.definitions.spool(spool)?,
                write: self.write(write, parsed).await?,
            },
            Statement::Server(server) => Action::Server(server.clone()),
            Statement::DropSpool {
                name,
                if_exists,
                cascade,
            } => Action::DropSpool {
                spool: Spool::try_new(self.spools, name, Options::default())?,
                if_exists: *if_exists,
                cascade: *cascade,
            },
            Statement::ResetCheckpoint {
                source,
                target,
                chosen,
            } => {
                let chosen = chosen.as_ref().map(|query| self.query(query, references));
                self.reset(source, target, chosen.transpose()?)?
            }
        })
    }

    /// The work that goes with a definition: most need none.
    async fn action_of_change(&self, change: Option<&Change>) -> Result<Action> {
        let action = match change {
            Some(Change::CreateRelation {
                relation: Relation::Spool(spool),
                ..
            }) => return Ok(Action::CreateSpool(Arc::clone(spool))),
            Some(Change::CreateStanding { standing, .. }) => {
                let query = self.bind_standing(standing).await?;
                if query.sources().next().is_none() {
                    return Err(Error::invalid(
                        "a standing query must read a source: it sees the files that each run \
                         loads",
                    ));
                }
                SessionAction::OpenStanding {
                    standing: Arc::clone(standing),
                    query,
                }
            }
            Some(Change::DropStanding { name, .. }) => {
                SessionAction::CloseStanding { name: name.clone() }
            }
            _ => SessionAction::None,
        };
        Ok(Action::Session(action))
    }

    fn query(&self, query: &ast::Query, references: &References) -> Result<Query> {
        self.scope.resolve(statement_of(query), references)
    }

    /// A query that may be given only some of its sources' files.
    async fn incremental_query(
        &self,
        query: &ast::Query,
        references: &References,
    ) -> Result<Query> {
        let mut query = self.query(query, references)?;
        adopt_hosted_sources(&mut query).await;
        Ok(query)
    }

    async fn write(&self, write: &Write, parsed: &Parsed) -> Result<WritePlan> {
        Ok(WritePlan {
            query: self
                .incremental_query(&write.query, &parsed.references)
                .await?,
            target: write.destination.clone(),
            verb: write.verb.clone(),
            is_ordered: write.is_ordered(),
            text: parsed.written.clone(),
        })
    }

    /// A write that is not a drain's, and so has files of its own.
    async fn job_write(&self, write: &Write, parsed: &Parsed) -> Result<WritePlan> {
        let mut plan = self.write(write, parsed).await?;
        plan.follow_derivations();
        Ok(plan)
    }

    /// Has DataFusion read the declared columns and their types.
    async fn source(
        &self,
        name: &str,
        definition: &CreateExternalTable,
        options: &[(String, String)],
    ) -> Result<Arc<Source>> {
        let statement = DfStatement::CreateExternalTable(definition.clone());
        match self.scope.state.statement_to_plan(statement).await? {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(mut table)) => {
                let columns = table.schema.fields().iter().zip(&definition.columns);
                let fields: Vec<Field> = columns
                    .map(|(planned, column)| declared_field(planned, &column.data_type))
                    .collect();
                table.schema = Schema::new(fields).to_dfschema_ref()?;
                source_of(name, &table, options.to_vec())
            }
            _ => Err(Error::internal(
                "CREATE EXTERNAL TABLE is planned as another statement",
            )),
        }
    }

    /// `RESET CHECKPOINT name FOR target`, where `name` is a source's or a spool's.
    fn reset(&self, name: &str, target: &Destination, chosen: Option<Query>) -> Result<Action> {
        match self.scope.definitions.relations.get(name) {
            Some(Relation::Spool(_)) if chosen.is_some() => Err(Error::invalid(format!(
                "`{name}` is a spool, which has no files for WHERE to choose from"
            ))
            .with_help("leave the condition out")),
            Some(Relation::Spool(spool)) => Ok(Action::ResetDrainFilter(Arc::clone(spool))),
            Some(Relation::Source(source)) => Ok(Action::ResetCheckpoint(ResetPlan {
                source: Arc::clone(source),
                target: target.clone(),
                chosen,
            })),
            _ => Err(Error::invalid(format!("there is no source `{name}`"))),
        }
    }
}

fn options_of(pairs: &[(String, String)]) -> Result<Options> {
    Options::try_new(pairs.iter().cloned())
}
