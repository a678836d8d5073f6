//! pramen inside a host's `SessionContext`.
//!
//! The host plans its own queries, and finds our databases, sources and models through DataFusion's
//! extension points. Jobs, and the host's inserts, run in a session that takes over the host's
//! state.

mod catalog;
mod factory;
mod insert;
mod link;
mod models;
mod rule;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use tokio::sync::Mutex;

use self::link::{SessionLink, state_for_jobs};
use self::models::HostModels;
use self::rule::InsertRule;
use super::Session;
use crate::catalog::{Catalog, Resources};
use crate::postgres::PostgresRun;
use crate::run::{Run, StatementContext};
use crate::{Config, Events, Job, Output, Report, Result, dialect};

/// What [`install`] returns. The context works on if this is dropped.
#[derive(Clone)]
pub struct Pramen {
    context: SessionContext,
    session: Arc<Mutex<Session>>,
    resources: Arc<Resources>,
    models: Arc<HostModels>,
}

/// Builds a state whose queries have the operators, casts, functions and subqueries of the `pramen`
/// command, which are PostgreSQL's: overflow is an error, literals are exact, `FLOAT` has 64 bits,
/// times are microseconds in UTC, and the JSON functions are there.
///
/// ```
/// use pramen::datafusion::execution::SessionStateBuilder;
/// use pramen::datafusion::prelude::SessionContext;
///
/// # #[tokio::main]
/// # async fn main() -> pramen::Result<()> {
/// let builder = SessionStateBuilder::new_with_default_features();
/// let context = SessionContext::from(pramen::with_defaults(builder)?);
/// assert!(context.sql("SELECT 9223372036854775807 + 1").await?.collect().await.is_err());
/// # Ok(())
/// # }
/// ```
pub fn with_defaults(builder: SessionStateBuilder) -> Result<SessionState> {
    dialect::build(dialect::add_for_host(builder))
}

/// Adds pramen to `context`, which keeps its catalogs, functions, rules and memory pool.
///
/// Its `sql` then serves the `ai_*` functions, `CREATE EXTERNAL TABLE` with the option
/// `checkpoint`, `SET pramen.*`, and `SELECT`, `INSERT`, `REPLACE INTO` and `INSERT OVERWRITE` on
/// attached databases, each write as one run. A query planner of the host's own stays, and must
/// include [`AiPlanner`](crate::AiPlanner).
pub fn install(context: &SessionContext, config: Config, events: Events) -> Result<Pramen> {
    let session = Session::try_new(config, events)?;
    let resources = Arc::clone(&session.catalog.resources);
    let models = Arc::new(HostModels::new(Arc::clone(&resources)));

    let mut builder = SessionStateBuilder::new_from_existing(context.state())
        .with_session_id(context.session_id());
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    let has_dialect = rules.iter().any(|rule| rule.name() == dialect::HOST_RULE);
    rules.insert(0, Arc::new(InsertRule { has_dialect }));
    factory::add_factories(builder.table_factories().get_or_insert_default());
    let config = builder.config().get_or_insert_default();
    config
        .options_mut()
        .extensions
        .insert(session.catalog.settings());
    // Our column metadata need not survive every operator.
    config
        .options_mut()
        .execution
        .skip_physical_aggregate_schema_check = true;
    StatementContext::install_in_host(config, resources.inflight_bytes);
    // The host's own queries only read, so this run never has a transaction.
    PostgresRun::new(Run::detached(), Arc::clone(&resources.databases)).install(config);
    let mut state = pramen_udfs::install(builder, Arc::clone(&models)).build();

    publish(&session.catalog, &models, context)?;
    let session = Arc::new(Mutex::new(session));
    SessionLink::install(&mut state, Arc::clone(&session), context);
    *context.state_ref().write() = state;
    Ok(Pramen {
        context: context.clone(),
        session,
        resources,
        models,
    })
}

/// Lets the host's own queries see the models and databases of `catalog`.
fn publish(catalog: &Catalog, models: &HostModels, context: &SessionContext) -> Result<()> {
    models.replace(catalog.definitions.models.values().cloned().collect());
    for name in catalog.resources.database_names() {
        catalog::register(context, &catalog.resources, &name)?;
    }
    Ok(())
}

impl Pramen {
    /// Runs `job`, in which the host's tables and functions can be used, and returns a report for
    /// each of its runs. The databases, models and settings that it leaves serve the context too.
    /// Jobs run one at a time, and the context's writes wait for them.
    pub async fn run(&self, job: &Job, output: &mut dyn Output) -> Vec<Report> {
        let mut session = self.session.lock().await;
        session.catalog.state = state_for_jobs(self.context.state());
        let mut reports = session.run(job, output).await;

        let settings = session.catalog.settings();
        self.context
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .extensions
            .insert(settings);
        if let Err(error) = publish(&session.catalog, &self.models, &self.context) {
            reports.push(Report::not_started(error));
        }
        reports
    }

    /// Closes the connections, and waits for any `local:` server to stop.
    pub async fn close(self) {
        self.resources.databases.close().await;
    }
}
