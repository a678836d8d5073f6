//! Takes the place of `workers.rs` in a build without the feature `cluster`: every query runs here.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::attempt::Attempt;
use crate::Result;
use crate::plan::physical::PhysicalQuery;
use crate::postgres::write::PostgresTarget;

pub(super) fn check(_: &Attempt<'_>, _: &PhysicalQuery) -> Result<()> {
    Ok(())
}

pub(super) fn distribute(_: &Attempt<'_>, query: PhysicalQuery) -> Result<PhysicalQuery> {
    Ok(query)
}

pub(super) async fn copy_on_workers(
    _: &Attempt<'_>,
    _: &PhysicalQuery,
    _: &Arc<PostgresTarget>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    Ok(None)
}
