//! In place of `workers`, in a build without the cluster.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::Session;
use super::runs::Attempt;
use crate::Result;
use crate::postgres::write::PostgresTarget;

type Plan = Arc<dyn ExecutionPlan>;

impl Session {
    pub(super) fn on_workers(&self, query: Plan, _: &Attempt<'_>) -> Result<Plan> {
        Ok(query)
    }

    pub(super) async fn copied_by_workers(
        &self,
        _: &Plan,
        _: &Arc<PostgresTarget>,
        _: &Attempt<'_>,
    ) -> Result<Option<Plan>> {
        Ok(None)
    }
}
