//! Running jobs: the session, the loop over runs and statements, and the wiring of all other
//! modules.

mod activity;
#[cfg(not(feature = "cluster"))]
mod alone;
pub(crate) mod config;
mod definitions;
mod drain;
mod drain_plan;
mod exports;
mod hosted;
mod ledger;
mod maintenance;
mod on_server;
mod overlap;
mod pass;
mod planner;
mod planning_thread;
#[cfg(feature = "cli")]
mod prompt;
mod report;
mod run_state;
mod runs;
mod savepoint;
mod settings;
mod show;
mod standing;
mod statements;
mod store;
mod targets;
mod tracker;
mod watch;
#[cfg(feature = "cluster")]
mod workers;
mod writes;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use pramen_udfs::ledger::Ledger;
use pramen_udfs::{AiRuntime, Consent};
use tokio_util::sync::CancellationToken;

pub use self::config::Config;
use self::definitions::Definitions;
pub use self::hosted::{Pramen, install, with_defaults};
pub use self::ledger::LedgerTools;
pub use self::maintenance::RollbackOptions;
use self::pass::Pass;
#[cfg(feature = "cli")]
pub(crate) use self::prompt::Block;
#[cfg(feature = "cli")]
pub(crate) use self::prompt::Prompt;
pub use self::report::{Report, Status};
use self::settings::Settings;
use self::standing::Outlets;
#[cfg(feature = "cli")]
pub(crate) use self::statements::stream_of;
use crate::postgres::{Database, Databases};
use crate::spool::Spools;
use crate::sql::secrets::redact;
use crate::sql::{Names, Parsed};
use crate::{Error, Event, Events, Result};

/// A job's text, and how to run it.
#[derive(Clone, Default)]
pub struct Job {
    sql: String,
    name: Option<String>,
    parameters: HashMap<String, String>,
    dry_run: bool,
    cancel: CancellationToken,
    /// Gives each statement someone to ask before it buys answers.
    pub(crate) consent: Option<Arc<dyn Fn() -> Arc<dyn Consent> + Send + Sync>>,
    /// It was written for a new session, so its definitions replace those of this one.
    pub(crate) may_redefine: bool,
    /// In place of the query of its one write: what a host has planned.
    planned: Option<LogicalPlan>,
}

impl Job {
    /// A job of one or more statements.
    pub fn new(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            ..Self::default()
        }
    }

    /// What [`Session::runs`] calls it.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Gives `$name` a value. One that is not given is looked for in the environment.
    #[must_use]
    pub fn with_parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// Only says what the job would do: nothing is written, and no model is called.
    #[must_use]
    pub fn with_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Rolls the current run back, and ends the job, when `cancel` is cancelled.
    #[must_use]
    pub fn with_cancellation(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }
}

/// Takes what a job produces, as it comes.
#[async_trait]
pub trait Output: Send {
    /// The rows of one query. They come before their run commits.
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()>;

    /// Rows of a standing query whose output is `stdout`, as lines of JSON. They come after the
    /// commit.
    async fn standing_rows(&mut self, _query: &str, _lines: String) -> Result<()> {
        Ok(())
    }

    /// A run has ended.
    fn report(&mut self, _report: &Report) {}
}

/// Keeps every batch.
#[async_trait]
impl Output for Vec<datafusion::arrow::array::RecordBatch> {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()> {
        self.extend(datafusion::physical_plan::common::collect(rows).await?);
        Ok(())
    }
}

/// Runs jobs. What one job attaches, defines or sets is still there for the next.
pub struct Session {
    config: Config,
    checkpoint_folder: Option<PathBuf>,
    events: Events,
    databases: Arc<Databases>,
    ai: AiRuntime,
    inflight_bytes: Option<usize>,
    ledgers: Arc<Mutex<Ledgers>>,
    /// DataFusion's part, with the settings.
    state: SessionState,
    definitions: Definitions,
    spools: Arc<Spools>,
    outlets: Outlets,
}

/// By their database's name, and whether they are only read.
type Ledgers = HashMap<(String, bool), Arc<dyn Ledger>>;

/// What statements define and set, at one moment.
type Snapshot = (Definitions, SessionConfig);

impl Session {
    /// Connects to nothing, and makes no file, until a job needs it.
    pub fn try_new(config: Config, events: Events) -> Result<Self> {
        let events = Events::new(move |event| {
            events.emit(match event {
                Event::Notice { message } => Event::Notice {
                    message: redact(&message),
                },
                Event::Progress { message } => Event::Progress {
                    message: redact(&message),
                },
                other => other,
            });
        });
        let databases = Arc::new(Databases::default());
        let ai = AiRuntime::new(events.clone());
        let mut options = SessionConfig::new().with_option_extension(Settings::default());
        options.options_mut().sql_parser.collect_spans = true;
        for (name, value) in config.settings()? {
            settings::set(options.options_mut(), &format!("pramen.{name}"), &value)
                .map_err(|error| error.at("runtime in the configuration"))?;
        }
        let limit = config.memory_limit()?;
        // Each sort sets this much aside, in each partition.
        let execution = &mut options.options_mut().execution;
        execution.sort_spill_reservation_bytes = execution
            .sort_spill_reservation_bytes
            .min(limit / 16 / execution.target_partitions.max(1));
        // In DataFusion's usual pool, an operator that could spill keeps what it has, and the next
        // one fails.
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(limit)));
        // Unbounded, one sort's merge takes all the memory that is free, and starves the others.
        let runtime = runtime
            .with_disk_manager_builder(DiskManagerBuilder::default().with_max_spill_merge_fan_in(8))
            .build_arc()?;
        let builder = SessionStateBuilder::new_with_default_features()
            .with_config(options)
            .with_runtime_env(runtime);
        let state = crate::dialect::build(pramen_udfs::register_all(builder))?;
        let definitions = Definitions::with_models(config.models()?);
        Ok(Self {
            inflight_bytes: config.max_inflight_bytes()?,
            checkpoint_folder: config.checkpoint_folder()?,
            spools: Spools::new(config.state_dir().join("spools"), config.max_disk_usage()?),
            outlets: Outlets::default(),
            config,
            events,
            databases,
            ai,
            ledgers: Arc::default(),
            state,
            definitions,
        })
    }

    /// Runs `job`, and returns a report for each of its runs. Only the last can be a failure.
    pub async fn run(&mut self, job: &Job, output: &mut dyn Output) -> Vec<Report> {
        match self.parse(job, false).await {
            Ok(statements) => self.pass(&Pass::new(job, &statements, None), output).await,
            Err(error) => {
                let report = Report::not_started(error);
                output.report(&report);
                vec![report]
            }
        }
    }

    async fn parse(&self, job: &Job, each_commits: bool) -> Result<Vec<Parsed>> {
        let parameters = job.parameters.clone();
        let parameter = move |name: &str| {
            parameters
                .get(name)
                .cloned()
                .or_else(|| std::env::var(name).ok())
        };
        let names = Names {
            databases: self.database_names().into_iter().collect(),
            spools: self
                .definitions
                .spools()
                .map(|spool| spool.name.clone())
                .collect(),
        };
        let sql = job.sql.clone();
        let parse =
            planning_thread::run(async move { crate::sql::parse_job(&sql, &parameter, names) });
        let statements = job
            .cancel
            .run_until_cancelled(parse)
            .await
            .unwrap_or_else(|| Err(Error::cancelled()))??;
        self.refuse_overlaps(&job.sql, &statements, each_commits)
            .await?;
        Ok(statements)
    }

    /// Attached or configured.
    fn database_names(&self) -> BTreeSet<String> {
        self.databases
            .names()
            .into_iter()
            .chain(self.config.databases().map(|(name, _)| name.clone()))
            .collect()
    }

    fn snapshot(&self) -> Snapshot {
        (self.definitions.clone(), self.state.config().clone())
    }

    fn restore(&mut self, snapshot: &Snapshot) {
        (self.definitions, *self.state.config_mut()) = snapshot.clone();
    }

    /// Closes the connections, and waits for any `local:` server to stop.
    pub async fn close(self) {
        self.databases.close().await;
    }

    /// The database that `name` stands for, if any. A configured one is attached when it is first
    /// named.
    fn database(&self, name: &str) -> Result<Option<Arc<Database>>> {
        if let Some((_, address)) = self
            .config
            .databases()
            .find(|(own, _)| *own == name)
            .filter(|_| self.databases.get(name).is_none())
        {
            self.databases.attach(name, &address?, &self.events)?;
        }
        Ok(self.databases.get(name))
    }

    fn attached(&self, name: &str) -> Result<Arc<Database>> {
        self.database(name)?
            .ok_or_else(|| Error::invalid(format!("no database is attached as `{name}`")))
    }

    fn settings(&self) -> Settings {
        self.state
            .config_options()
            .extensions
            .get::<Settings>()
            .cloned()
            .unwrap_or_default()
    }
}
