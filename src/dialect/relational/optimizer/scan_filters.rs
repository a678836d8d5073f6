//! Keeps DataFusion's physical pushdown of filters within one table.
//!
//! It finds a filter's columns by their names, so above a join it can give one table the condition
//! of another. The logical rule has moved every filter as far as it can go by then, and this one is
//! needed only to hand a filter to a host's scan.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

type Plan = Arc<dyn ExecutionPlan>;

/// Applies a rule to each largest part of a plan that has no join, and no name twice.
#[derive(Debug)]
pub(super) struct WithinOneTable(pub(super) Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for WithinOneTable {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> DfResult<Plan> {
        let plan = plan.transform_down(|step| {
            if step.exists(|below| Ok(is_ambiguous(below)))? {
                return Ok(Transformed::no(step));
            }
            let step = self.0.optimize(step, options)?;
            Ok(Transformed::new(step, true, TreeNodeRecursion::Jump))
        })?;
        Ok(plan.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn is_ambiguous(step: &Plan) -> bool {
    let schema = step.schema();
    let names: HashSet<&String> = schema.fields().iter().map(|field| field.name()).collect();
    step.children().len() > 1 || names.len() < schema.fields().len()
}
