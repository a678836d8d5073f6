//! What a session keeps open from job to job: databases, ledgers, spools and the models' clients.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pramen_udfs::ledger::{Ledger, SqliteLedger};
use pramen_udfs::{Ai, AiRuntime, AiSettings, Caps};

use crate::config::{Config, Settings};
use crate::postgres::{Database, Databases, PostgresLedger};
use crate::spool::Spools;
use crate::sql::secrets::redact;
use crate::{Error, Event, Events, Model, Result};

const LEDGER_FILE: &str = "ledger.sqlite";

/// Whether ledgers and checkpoint logs may be written, and answers bought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    ReadWrite,
    /// No file is made or locked, and calls to models are only counted.
    ReadOnly,
}

/// The part of a session that no statement redefines. A host's own queries share it.
pub(crate) struct Resources {
    pub(crate) config: Config,
    /// Masks passwords in all that passes through it.
    pub(crate) events: Events,
    pub(crate) databases: Arc<Databases>,
    pub(crate) spools: Arc<Spools>,
    pub(crate) ai: AiRuntime,
    /// Set if tables keep their progress in logs in this folder, rather than in their database.
    pub(crate) checkpoint_folder: Option<PathBuf>,
    /// The configured limit on the bytes of batches that a scan may hold ready.
    pub(crate) inflight_bytes: Option<usize>,
    ledgers: Mutex<HashMap<LedgerKey, Arc<dyn Ledger>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct LedgerKey {
    /// `None` for the file in the state folder.
    database: Option<String>,
    access: Access,
}

impl Resources {
    pub(super) fn try_new(config: Config, events: Events) -> Result<Self> {
        let events = redacting(events);
        Ok(Self {
            databases: Arc::default(),
            spools: Spools::new(config.state_dir().join("spools"), config.max_disk_usage()?),
            ai: AiRuntime::new(events.clone()),
            checkpoint_folder: config.checkpoint_folder()?,
            inflight_bytes: config.max_inflight_bytes()?,
            ledgers: Mutex::default(),
            config,
            events,
        })
    }

    /// The names of the databases that are attached or configured.
    pub(crate) fn database_names(&self) -> BTreeSet<String> {
        let configured = self.config.databases().map(|(name, _)| name.clone());
        configured.chain(self.databases.names()).collect()
    }

    /// Carries out `ATTACH`. A configured database of that name must have the same address.
    pub(crate) fn attach(&self, name: &str, address: &str) -> Result<()> {
        self.attach_if_configured(name)?;
        self.databases.attach(name, address, &self.events)
    }

    /// The database that `name` stands for. A configured one is attached when it is first named.
    pub(crate) fn database(&self, name: &str) -> Result<Arc<Database>> {
        self.attach_if_configured(name)?;
        self.databases
            .get(name)
            .ok_or_else(|| Error::invalid(format!("no database is attached as `{name}`")))
    }

    fn attach_if_configured(&self, name: &str) -> Result<()> {
        if self.databases.get(name).is_some() {
            return Ok(());
        }
        match self.config.databases().find(|(own, _)| *own == name) {
            Some((_, address)) => self.databases.attach(name, &address?, &self.events),
            None => Ok(()),
        }
    }

    /// Where runs record the exported files that they have yet to publish.
    pub(crate) fn export_folder(&self) -> PathBuf {
        self.config.state_dir().join("exports")
    }

    /// The ledger that `settings` name. If its database cannot be attached, it fails when it is
    /// first used, so that a statement without calls is not held up.
    pub(crate) fn ledger(&self, settings: &Settings, access: Access) -> Arc<dyn Ledger> {
        let name = settings.ledger.clone().filter(|name| !name.is_empty());
        let is_read_only = access == Access::ReadOnly;
        let database = match name.as_deref().map(|name| self.database(name)).transpose() {
            Ok(database) => database,
            Err(error) => {
                return Arc::new(PostgresLedger::new(
                    Err(error.at("pramen.ledger")),
                    is_read_only,
                ));
            }
        };
        let open = || -> Arc<dyn Ledger> {
            if let Some(database) = database {
                return Arc::new(PostgresLedger::new(Ok(database), is_read_only));
            }
            let file = SqliteLedger::new(
                self.config.state_dir().join(LEDGER_FILE),
                self.events.clone(),
            );
            Arc::new(if is_read_only { file.read_only() } else { file })
        };
        let key = LedgerKey {
            database: name,
            access,
        };
        Arc::clone(self.ledgers.lock().entry(key).or_insert_with(open))
    }

    /// What the calls of one statement work with.
    pub(crate) fn ai_for<'a>(
        &self,
        models: impl IntoIterator<Item = &'a Model>,
        settings: Settings,
        access: Access,
    ) -> Arc<Ai> {
        let ledger = self.ledger(&settings, access);
        let settings = AiSettings {
            default_model: settings.model,
            retry_failed: settings.retry_failed,
            caps: Caps {
                max_calls: settings.max_calls,
                max_tokens: settings.max_tokens,
                max_cost_usd: settings.max_cost_usd,
            },
            dry_run: access == Access::ReadOnly,
        };
        let ai = Ai::in_runtime(self.ai.clone(), ledger).with_settings(settings);
        for model in models {
            ai.define(model.clone());
        }
        Arc::new(ai)
    }
}

/// `events`, with passwords masked in every message.
fn redacting(events: Events) -> Events {
    Events::new(move |event| {
        events.emit(match event {
            Event::Notice { message } => Event::Notice {
                message: redact(&message),
            },
            Event::Progress { message } => Event::Progress {
                message: redact(&message),
            },
            other => other,
        });
    })
}
