//! pramen inside a host's `SessionContext`.

mod catalog;
mod insert;
mod source;

use std::sync::{Arc, Weak};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use tokio::sync::Mutex;

pub(super) use self::catalog::schema_with;
use self::insert::HostRule;
pub(super) use self::source::{files_of, source_named};
use super::settings::Settings;
use super::{Config, Job, Output, Report, Session};
use crate::{Events, Result};

/// Among a host's extensions. A session's own copy of the host's state has none, or it would own
/// itself.
#[derive(Default)]
struct Installed(Option<(Arc<Mutex<Session>>, HostState)>);

struct HostModels {
    session: Arc<Session>,
    models: parking_lot::Mutex<Vec<crate::Model>>,
}

impl std::fmt::Debug for HostModels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostModels")
    }
}

impl pramen_udfs::AiProvider for HostModels {
    fn ai(
        self: Arc<Self>,
        options: &datafusion::common::config::ConfigOptions,
    ) -> Arc<pramen_udfs::Ai> {
        let settings = options
            .extensions
            .get::<Settings>()
            .cloned()
            .unwrap_or_default();
        self.session
            .ai_for(self.models.lock().iter(), settings, false)
    }
}

type HostState = Weak<parking_lot::RwLock<SessionState>>;

/// What [`install`] returns. The context works on if this is dropped.
#[derive(Clone)]
pub struct Pramen {
    context: SessionContext,
    session: Arc<Mutex<Session>>,
    /// The one that serves the host's own queries.
    plain: Arc<HostModels>,
}

/// Builds a state with the defaults of the `pramen` command: overflow is an error, literals keep
/// their digits, `FLOAT` has 64 bits, times are microseconds in UTC, and the JSON functions are
/// there.
///
/// ```
/// use pramen::datafusion::execution::SessionStateBuilder;
/// use pramen::datafusion::prelude::SessionContext;
///
/// # #[tokio::main]
/// # async fn main() -> pramen::Result<()> {
/// let context = SessionContext::from(pramen::with_defaults(SessionStateBuilder::new_with_default_features())?);
/// assert!(context.sql("SELECT 9223372036854775807 + 1").await?.collect().await.is_err());
/// # Ok(())
/// # }
/// ```
pub fn with_defaults(builder: SessionStateBuilder) -> Result<SessionState> {
    crate::dialect::build(builder)
}

/// Adds pramen to `context`, which keeps its catalogs, functions, rules and memory pool.
///
/// Its `sql` then serves the `ai_*` functions, `CREATE EXTERNAL TABLE` with the option
/// `checkpoint`, `SET pramen.*`, and `SELECT`, `INSERT`, `REPLACE INTO` and `INSERT OVERWRITE` on
/// attached databases, each write as one run. A query planner of the host's own stays, and must
/// include [`AiPlanner`](crate::AiPlanner).
pub fn install(context: &SessionContext, config: Config, events: Events) -> Result<Pramen> {
    let mut session = Session::try_new(config, events)?;
    let plain = Arc::new(session.fork());
    let mut builder = SessionStateBuilder::new_from_existing(context.state())
        .with_session_id(context.session_id());
    builder
        .analyzer()
        .get_or_insert_default()
        .rules
        .insert(0, Arc::new(HostRule));
    source::add_factories(builder.table_factories().get_or_insert_default());
    let options = builder.config().get_or_insert_default();
    options.options_mut().extensions.insert(session.settings());
    // Our column metadata need not survive every operator.
    options
        .options_mut()
        .execution
        .skip_physical_aggregate_schema_check = true;
    let run = crate::run::Run::detached();
    crate::run::StatementContext::new(Arc::clone(&run), session.inflight_bytes).install(options);
    crate::postgres::PostgresRun::new(run, Arc::clone(&session.databases)).install(options);
    let models = Arc::new(HostModels {
        session: Arc::clone(&plain),
        models: Default::default(),
    });
    let mut state = pramen_udfs::install(builder, Arc::clone(&models)).build();
    session.adopt(&state);
    publish(&session, &models, context)?;
    let session = Arc::new(Mutex::new(session));
    state.config_mut().set_extension(Arc::new(Installed(Some((
        Arc::clone(&session),
        context.state_weak_ref(),
    )))));
    *context.state_ref().write() = state;
    Ok(Pramen {
        context: context.clone(),
        session,
        plain: models,
    })
}

/// Lets the host's own queries see the session's models and databases.
fn publish(session: &Session, plain: &HostModels, context: &SessionContext) -> Result<()> {
    *plain.models.lock() = session.definitions.models.values().cloned().collect();
    session
        .database_names()
        .iter()
        .try_for_each(|name| catalog::register(context, &plain.session, name))
}

impl Pramen {
    /// Runs `job`, in which the host's tables and functions can be used, and returns a report for
    /// each of its runs. The databases, models and settings that it leaves serve the context too.
    /// Jobs run one at a time, and the context's writes wait for them.
    pub async fn run(&self, job: &Job, output: &mut dyn Output) -> Vec<Report> {
        let mut session = self.session.lock().await;
        session.adopt(&self.context.state());
        let mut reports = session.run(job, output).await;
        self.context
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .extensions
            .insert::<Settings>(session.settings());
        reports.extend(
            publish(&session, &self.plain, &self.context)
                .err()
                .map(Report::not_started),
        );
        reports
    }

    /// Closes the connections, and waits for any `local:` server to stop.
    pub async fn close(self) {
        self.plain.session.databases.close().await;
    }
}

impl Session {
    /// Another session with the same databases, ledgers and spending.
    fn fork(&self) -> Self {
        Self {
            config: self.config.clone(),
            checkpoint_folder: self.checkpoint_folder.clone(),
            events: self.events.clone(),
            databases: Arc::clone(&self.databases),
            ai: self.ai.clone(),
            inflight_bytes: self.inflight_bytes,
            ledgers: Arc::clone(&self.ledgers),
            state: self.state.clone(),
            definitions: super::Definitions::with_models(
                self.definitions.models.values().cloned().collect(),
            ),
            spools: Arc::clone(&self.spools),
            outlets: super::Outlets::default(),
        }
    }

    /// Works on with the host's state as it is now.
    fn adopt(&mut self, host: &SessionState) {
        let mut builder = SessionStateBuilder::new_from_existing(host.clone());
        builder.analyzer().iter_mut().for_each(|analyzer| {
            analyzer
                .rules
                .retain(|other| other.name() != HostRule::NAME)
        });
        builder
            .config()
            .get_or_insert_default()
            .set_extension(Arc::new(Installed(None)));
        self.state = pramen_udfs::register_all(builder).build();
    }
}
