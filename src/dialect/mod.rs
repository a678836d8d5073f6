//! PostgreSQL's meaning for queries: a query gives PostgreSQL's answer, or is refused by name.
//!
//! | Module | Owns |
//! |---|---|
//! | [`bind`] | from a syntax tree to a plan in which every type is settled |
//! | [`relational`] | subqueries as joins, and the optimiser's rules |
//! | [`functions`] | each function, operator and cast, in a folder for each family of types |
//! | [`registry`] | the table of those, and the choice among overloads |
//! | [`host`] | the same meaning for a plan that DataFusion has made for a host |
//! | [`types`], [`typed`] | SQL's types, and expressions that have one |

mod bind;
mod declared_types;
mod describe;
mod destination;
mod functions;
mod host;
mod inspect;
mod limits;
#[cfg(feature = "cluster")]
mod portable;
mod registry;
mod relational;
mod typed;
mod types;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};

pub(crate) use self::bind::{
    Environment, History, HistorySlot, Review, ViewQuery, is_id, is_stored_by_arguments,
    plan_statement,
};
pub(crate) use self::declared_types::declared_field;
pub(crate) use self::describe::{function_summaries, has_function, returns_set};
pub(crate) use self::destination::{
    refuse_rows, with_durations, with_fixed_scales, with_open_numerics, with_text_for, with_types,
};
pub(crate) use self::functions::parse_interval;
pub(crate) use self::host::{HOST_RULE, add_for_host, adopt};
pub(crate) use self::inspect::{
    holds_json, is_distance, is_exact_arithmetic, is_read_from_text, is_sort_key, keyed_constant,
    keyed_value, order_preserving_operand, prints_arguments, unconverted, widened_number,
};
#[cfg(feature = "cluster")]
pub(crate) use self::portable::{kept_here_if_needed, portable, register_for_worker};
pub(crate) use self::registry::COLLECTING_AGGREGATE;
pub(crate) use self::relational::collects_for_model;
#[cfg(feature = "cluster")]
pub(crate) use self::relational::{BarrierExec, RowNumberExec, SharedExec};
pub(crate) use self::relational::{
    KeyedRows, can_fail, configure, has_random, is_domain, is_limit, is_random, is_repeatable,
    is_shared, project_as, unshared,
};
use crate::Result;

/// Builds a session that can run the binder's plans, with the JSON functions and the settings that
/// our operators need. Any rules and planners that `builder` has already are kept.
pub(crate) fn build(mut builder: SessionStateBuilder) -> Result<SessionState> {
    let options = builder.config().get_or_insert_default().options_mut();
    options.execution.time_zone = Some("UTC".to_owned());
    // Our scans feed every partition themselves, and this operator's queues are not bounded.
    options.optimizer.enable_round_robin_repartition = false;
    // Our column metadata need not survive every operator.
    options.execution.skip_physical_aggregate_schema_check = true;

    let mut state = configure(builder)
        .with_type_planner(Arc::new(declared_types::PostgresTypes))
        .build();
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}
