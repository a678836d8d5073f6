//! PostgreSQL's meaning for types, casts, operators and functions, where DataFusion's defaults
//! would give another value.
//!
//! | Module | Has one file for each |
//! |---|---|
//! | [`operators`] | operator that is planned in a way of our own |
//! | [`functions`] | function of our own |
//! | [`rules`] | change to a logical plan, before it is optimised |
//!
//! [`types`] gives SQL's type names their Arrow types, and [`build`] installs all of it.

mod functions;
mod operators;
mod plain_json;
mod rules;
mod types;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};

#[cfg(feature = "cluster")]
pub(crate) use self::functions::internal_functions;
pub(crate) use self::plain_json::with_plain_json;
use crate::Result;

/// Builds a session that has the dialect, the JSON functions, and the settings that our operators
/// need. Any rules and planners that `builder` has already are kept.
pub(crate) fn build(mut builder: SessionStateBuilder) -> Result<SessionState> {
    let options = builder.config().get_or_insert_default().options_mut();
    options.execution.time_zone = Some("UTC".to_owned());
    // Our scans feed every partition themselves, and this operator's queues are not bounded.
    options.optimizer.enable_round_robin_repartition = false;
    // Our column metadata need not survive every operator.
    options.execution.skip_physical_aggregate_schema_check = true;

    let existing_rules = builder.analyzer().take().unwrap_or_default().rules;
    // The first planner that takes an operator decides, so ours go before any others.
    builder
        .expr_planners()
        .get_or_insert_default()
        .splice(0..0, operators::planners());
    let mut state = builder
        .with_type_planner(Arc::new(types::PostgresTypes))
        .with_analyzer_rules(rules::around(existing_rules))
        .build();
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}
