//! Evaluating the condition of a `RESET CHECKPOINT`.

use std::sync::Arc;

use datafusion::physical_plan::common::collect;

use super::attempt::Attempt;
use crate::Result;
use crate::plan::ResetPlan;
use crate::plan::physical::CheckpointReset;

/// The files that `plan` forgets. Nothing is forgotten yet.
pub(super) async fn choose_files(
    attempt: &Attempt<'_>,
    plan: &ResetPlan,
) -> Result<CheckpointReset> {
    let mut reset = attempt.planner().reset(plan).await?;
    if let Some(query) = reset.condition.take() {
        let rows = collect(attempt.start(query, &Arc::default())?).await?;
        reset.keep_only(&rows)?;
    }
    Ok(reset)
}
