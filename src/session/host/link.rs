//! The way from a host's query to our session, and the state that the session takes over from the
//! host.

use std::sync::{Arc, Weak};

use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::prelude::SessionContext;
use parking_lot::RwLock;
use tokio::sync::Mutex;

use crate::catalog::{Catalog, Definitions};
use crate::postgres::PushToServer;
use crate::{Error, Result, Session, dialect};

/// The name of the analyzer rule that takes over a host's inserts.
pub(super) const INSERT_RULE: &str = "pramen_host";

/// An extension of the host's configuration.
pub(super) enum SessionLink {
    Linked {
        session: Arc<Mutex<Session>>,
        host: Weak<RwLock<SessionState>>,
    },
    /// In the session's own copy of the host's state, through which it would otherwise own itself.
    Unlinked,
}

impl SessionLink {
    /// Links `state`, which is to become that of `context`, to `session`.
    pub(super) fn install(
        state: &mut SessionState,
        session: Arc<Mutex<Session>>,
        context: &SessionContext,
    ) {
        let link = Self::Linked {
            session,
            host: context.state_weak_ref(),
        };
        state.config_mut().set_extension(Arc::new(link));
    }
}

/// A catalog for one write of the host's, which executes in `context`. It has the session's
/// databases and models, and the settings that the host's query was planned with. This waits for
/// any job that is running.
pub(super) async fn catalog_for_write(context: &TaskContext) -> Result<Catalog> {
    let link = context.session_config().get_extension::<SessionLink>();
    let Some(SessionLink::Linked { session, host }) = link.as_deref() else {
        return Err(Error::invalid("pramen is not installed in this context"));
    };
    let session = session.lock().await;
    let catalog = &session.catalog;
    let mut state = match host.upgrade() {
        Some(host) => host.read().clone(),
        // The plan has outlived its context.
        None => catalog.state.clone(),
    };
    *state.config_mut() = context.session_config().clone();
    Ok(Catalog {
        resources: Arc::clone(&catalog.resources),
        definitions: Definitions::with_models(catalog.definitions.models.values().cloned()),
        state: state_for_jobs(state),
    })
}

/// The state of a `host`, less what serves only the host's own queries.
pub(super) fn state_for_jobs(host: SessionState) -> SessionState {
    let mut builder = SessionStateBuilder::new_from_existing(host);
    if let Some(analyzer) = builder.analyzer() {
        let for_host = [INSERT_RULE, dialect::HOST_RULE];
        analyzer
            .rules
            .retain(|rule| !for_host.contains(&rule.name()));
    }
    builder
        .config()
        .get_or_insert_default()
        .set_extension(Arc::new(SessionLink::Unlinked));
    let builder = builder.with_physical_optimizer_rule(Arc::new(PushToServer));
    // This puts our optimizer rule last again, after any that the host has added since.
    pramen_udfs::register_all(dialect::configure(builder)).build()
}
