//! SQL functions that call language models, for DataFusion.
//!
//! Calls run concurrently and as late in the plan as they can, and every answer is recorded in a
//! ledger before it is used, so none is bought twice.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use pramen_udfs::ledger::SqliteLedger;
//! use pramen_udfs::{Ai, Events, Model, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ledger = SqliteLedger::new("ledger.sqlite", Events::default());
//! let ai = Ai::new(Arc::new(ledger), Events::default());
//! let options = Options::try_new([("provider", "openai"), ("model", "gpt-6-luna")])?;
//! ai.define(Model::try_new("triage", options)?);
//!
//! let builder = SessionStateBuilder::new_with_default_features();
//! let context = SessionContext::from(pramen_udfs::install(builder, Arc::new(ai)).build());
//! let sql = "SELECT ai_classify('I was charged twice', ['billing', 'outage'])";
//! let query = context.sql(sql).await?;
//! assert!(pramen_udfs::calls_models(&query.create_physical_plan().await?));
//! # Ok(())
//! # }
//! ```

// How a call goes through the modules:
//
// - `functions` defines each function: its prompt, and what makes an answer valid.
// - `planner` turns calls in expressions into operators, which turn rows into a `task`'s inputs.
// - `invoke` gets each input's answer: from the `ledger`, or from a `provider`, within the `budget`
//   and at the rate that `pacing` allows.
//
// State is kept by how long it lives: `runtime` for a process, `ai` for a set of models and
// settings, and `run` for one run. `context` carries all three to the operators.

#![warn(missing_docs)]

mod ai;
mod attachment;
mod budget;
mod consent;
mod context;
mod functions;
mod invoke;
pub mod ledger;
mod model;
mod pacing;
mod planner;
mod provider;
mod run;
mod runtime;
pub mod syntax;
mod task;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
pub use pramen_core::{
    Activity, Class, Error, Event, Events, Fault, Options, Result, Usage, UsageByModel,
};

pub use self::ai::{Ai, AiSettings};
pub use self::budget::{Caps, RemoteBudget, Reservation, Spend};
pub use self::consent::Consent;
pub use self::context::{AiProvider, CallContext};
pub use self::functions::{aggregated_group, is_model_call};
pub use self::model::Model;
pub use self::planner::{
    AiPlanner, ModelCall, calls_models, is_bound_to_process, is_call_step, spread_calls,
    waits_for_batches,
};
pub use self::run::{AiRun, Rows};
pub use self::runtime::AiRuntime;

/// Adds the functions and their planning to a session. A builder that has a query planner of its
/// own keeps it, and that planner must include [`AiPlanner`].
pub fn install(
    builder: SessionStateBuilder,
    ai: Arc<impl AiProvider + 'static>,
) -> SessionStateBuilder {
    let mut builder = register_all(builder);
    context::install_provider(builder.config().get_or_insert_default(), ai);
    builder
}

/// As [`install`], for a session that gives each of its statements a [`CallContext`].
pub fn register_all(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    builder
        .scalar_functions()
        .get_or_insert_default()
        .extend(functions::all());
    builder
        .query_planner()
        .take_if(|planner| is_datafusions_own(planner.as_ref()));
    builder
        .query_planner()
        .get_or_insert_with(|| Arc::new(AiQueryPlanner));
    let config = builder.config().get_or_insert_default();
    // DataFusion's pushdown of leaf expressions copies a call for each field that is read from it,
    // and gets some plain queries wrong.
    config
        .options_mut()
        .optimizer
        .enable_leaf_expression_pushdown = false;
    let rule = planner::PlanCalls;
    // The rule must come last, and only once, even if the session has been through here before.
    if let Some(optimizer) = builder.optimizer() {
        optimizer.rules.retain(|other| other.name() != rule.name());
    }
    builder.with_optimizer_rule(Arc::new(rule))
}

/// Whether `planner` is DataFusion's default one. That type is private, so an empty session is
/// asked for it.
fn is_datafusions_own(planner: &dyn QueryPlanner) -> bool {
    let empty = SessionStateBuilder::new().build();
    let default: &dyn Any = empty.query_planner().as_ref();
    (planner as &dyn Any).type_id() == default.type_id()
}

/// DataFusion's own physical planning, with [`AiPlanner`] added.
#[derive(Debug)]
struct AiQueryPlanner;

#[async_trait]
impl QueryPlanner for AiQueryPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(AiPlanner)])
            .create_physical_plan(plan, session)
            .await
    }
}
