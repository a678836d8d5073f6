//! DataFusion's check that each operator gets its rows in the order and the partitions it needs.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result as DfResult;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::Error;

type Plan = Arc<dyn ExecutionPlan>;

/// Makes a refusal of the check's failure, which prints the whole plan. It fails for some sort keys
/// that compare with a constant, of which DataFusion loses track.
#[derive(Debug)]
pub(super) struct LastCheck(pub(super) Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for LastCheck {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> DfResult<Plan> {
        self.0.optimize(plan, options).map_err(|_| {
            Error::invalid("a key of ORDER BY or PARTITION BY in this query is not supported")
                .with_help("compute the keys first, into a table in memory: CREATE TABLE t AS ...")
                .into()
        })
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        false
    }
}
