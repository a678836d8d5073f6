//! What a session has attached, defined and set. The planner reads it, and executing a statement
//! may change it.

mod definitions;
mod derivation;
pub(crate) mod hosted;
mod resources;
mod standing;

use std::sync::Arc;

use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

pub(crate) use self::definitions::{Change, Definitions, MemoryTable, Relation, View, source_of};
pub(crate) use self::derivation::Derivation;
pub(crate) use self::resources::{Access, Resources};
pub(crate) use self::standing::StandingQuery;
use crate::config::{Config, Settings, settings};
use crate::{Events, Result};

/// Without a bound, one sort's merge takes all the free memory, and starves the other sorts.
const MAX_SPILL_MERGE_FAN_IN: usize = 8;

/// Everything that a name in a statement can stand for, and the settings.
pub(crate) struct Catalog {
    pub(crate) resources: Arc<Resources>,
    pub(crate) definitions: Definitions,
    /// DataFusion's functions, rules and options. Our own settings are among the options.
    pub(crate) state: SessionState,
}

/// The definitions and settings at one moment, from which a run can start over.
pub(crate) struct Snapshot {
    definitions: Definitions,
    config: SessionConfig,
}

impl Catalog {
    /// Connects to nothing, and makes no file.
    pub(crate) fn try_new(config: Config, events: Events) -> Result<Self> {
        Ok(Self {
            state: initial_state(&config)?,
            definitions: Definitions::with_models(config.models()?),
            resources: Arc::new(Resources::try_new(config, events)?),
        })
    }

    /// The `pramen.*` settings as they stand.
    pub(crate) fn settings(&self) -> Settings {
        Settings::of(self.state.config_options())
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            definitions: self.definitions.clone(),
            config: self.state.config().clone(),
        }
    }

    pub(crate) fn restore(&mut self, snapshot: &Snapshot) {
        self.definitions = snapshot.definitions.clone();
        *self.state.config_mut() = snapshot.config.clone();
    }
}

/// DataFusion with our dialect, our functions, and the settings and memory limit of `config`.
fn initial_state(config: &Config) -> Result<SessionState> {
    let mut session_config = SessionConfig::new().with_option_extension(Settings::default());
    let options = session_config.options_mut();
    options.sql_parser.collect_spans = true;
    for (name, value) in config.settings()? {
        settings::set(options, &format!("pramen.{name}"), &value)
            .map_err(|error| error.at("runtime in the configuration"))?;
    }

    // Each sort sets this much aside in each partition, so it must be small beside the limit.
    let memory_limit = config.memory_limit()?;
    let execution = &mut options.execution;
    let sort_share = memory_limit / 16 / execution.target_partitions.max(1);
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(sort_share);

    // In DataFusion's usual pool, an operator that could spill keeps what it has, and the next one
    // fails.
    let disk = DiskManagerBuilder::default().with_max_spill_merge_fan_in(MAX_SPILL_MERGE_FAN_IN);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(memory_limit)))
        .with_disk_manager_builder(disk)
        .build_arc()?;
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(session_config)
        .with_runtime_env(runtime)
        .with_physical_optimizer_rule(Arc::new(crate::postgres::PushToServer));
    crate::dialect::build(pramen_udfs::register_all(builder))
}
