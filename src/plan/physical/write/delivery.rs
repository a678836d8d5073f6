//! What one delivery of a drain asks of the write's query.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, TableSource};

use crate::checkpoint::Sequence;
use crate::plan::branches;
use crate::plan::statement::WritePlan;
use crate::spool::{Delivery, SpoolTable};
use crate::sql::Verb;
use crate::{Error, Result};

/// Checks the `plan` of the query of `write`, and gives it the column [`Sequence::POSITION_COLUMN`]
/// if `delivery` needs that.
pub(super) fn adapt(
    plan: LogicalPlan,
    write: &WritePlan,
    delivery: &Delivery,
) -> Result<LogicalPlan> {
    let is_drained = |table: &TableReference| write.query.delivery_of(table).is_some();
    if !branches::reads(&plan, &is_drained)? {
        return Err(Error::invalid(format!(
            "this DRAIN does not read {}, whose rows would be lost",
            delivery.spool
        )));
    }
    if matches!(write.verb, Verb::Append(_))
        && branches::without_own_rows(&plan, &is_drained)?.is_some()
    {
        return Err(Error::invalid(
            "the other side of this UNION would be appended with each delivery",
        )
        .with_help("give it an INSERT of its own"));
    }
    let Some(sequence) = &delivery.sequence else {
        return Ok(plan);
    };
    let Some(spool) = spool_with_positions(&plan)? else {
        return Ok(plan);
    };
    let with_positions =
        branches::with_input_column(&plan, &is_drained, &spool, Sequence::POSITION_COLUMN)?;
    delivery
        .can_tell_batches
        .store(with_positions.is_some(), Ordering::Relaxed);
    Ok(match with_positions {
        Some(with_positions) if sequence.needs_positions() => with_positions,
        _ => plan,
    })
}

/// The spool that `plan` delivers from, with the column [`Sequence::POSITION_COLUMN`].
fn spool_with_positions(plan: &LogicalPlan) -> Result<Option<Arc<dyn TableSource>>> {
    let mut found = None;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<SpoolTable>()
            && table.is_delivery()
        {
            found = Some(provider_as_source(Arc::new(table.with_positions())));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
