//! What a `DRAIN`'s statement asks of its spool, and what each delivery asks of the statement's
//! query.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, TableSource};

use super::planner::Planner;
use super::runs::{Attempt, Part};
use super::statements::query_statement;
use super::{Report, Session};
use crate::checkpoint::{DeliveryOrder, Sequence};
use crate::job::run_state::RunState;
use crate::plan::branches::Filters;
use crate::plan::{branches, lineage};
use crate::run::Run;
use crate::spool::{Delivery, DrainFilter, SpoolTable};
use crate::sql::{Destination, Join, Parsed, Statement, Verb};
use crate::{Error, Result};

pub(super) struct DrainPlan {
    pub(super) order: DeliveryOrder,
    pub(super) filter: DrainFilter,
    /// An update's condition is a part of its filter.
    is_update: bool,
    may_multiply: bool,
}

impl DrainPlan {
    /// For the drain that `part` is. It needs neither the database nor any rows.
    pub(super) fn try_new(session: &Session, part: Part<'_>) -> Result<Self> {
        let no_drain = || Error::invalid("this is not a DRAIN into a table");
        let Parsed {
            statement: Statement::Drain { write, .. },
            references,
            ..
        } = &part.statements[0]
        else {
            return Err(no_drain());
        };
        let Destination::Table(target) = &write.destination else {
            return Err(no_drain());
        };
        let attempt = Attempt::new(RunState::new(session, Run::detached(), false), part);
        let planner = Planner::new(session, &attempt, query_statement(&write.query), references)?;
        let order = match write.delivery_order() {
            // A query that reads its target may combine new values with old ones, and so do more
            // than replace them.
            DeliveryOrder::LatestWins if planner.may_read(target) => DeliveryOrder::AsStored,
            order => order,
        };
        let mut filters = Filters::default();
        planner
            .view_queries()
            .chain([&*write.query])
            .for_each(|query| filters.add(query));
        if let Verb::Update { edit, .. } = &write.verb
            && matches!(
                edit.join,
                Join::From {
                    has_other_conditions: true,
                    ..
                }
            )
        {
            filters.conditions.push(edit.condition.clone());
        }
        Ok(Self {
            order,
            filter: DrainFilter::new(target.name.plain(&target.database), &filters.conditions),
            is_update: matches!(write.verb, Verb::Update { .. }),
            may_multiply: filters.may_multiply,
        })
    }

    /// Whether the filter may have dropped some of the `rows` of the delivery with this `report`.
    pub(super) fn may_have_dropped(&self, rows: u64, report: &Report) -> bool {
        let counts = &report.counts;
        let unchanged = if self.is_update {
            0
        } else {
            counts.rows_unchanged
        };
        self.may_multiply || counts.rows_written + counts.rows_rejected + unchanged < rows
    }
}

/// Checks the `query` of a write with `verb`, and gives it the column [`Sequence::PLACE`] if
/// `delivery` needs that.
pub(super) fn for_delivery(
    query: LogicalPlan,
    verb: &Verb,
    delivery: &Delivery,
    planner: &Planner<'_>,
) -> Result<LogicalPlan> {
    let Delivery {
        spool,
        sequence,
        can_tell_batches,
        ..
    } = delivery;
    let is_drained = |table: &TableReference| planner.is_drained(table);
    if !lineage::check_incremental(&query, &is_drained)? {
        return Err(Error::invalid(format!(
            "this DRAIN does not read {spool}, whose rows would be lost"
        )));
    }
    if matches!(verb, Verb::Append(_)) && branches::without_own_rows(&query, &is_drained)?.is_some()
    {
        return Err(Error::invalid(
            "the other side of this UNION would be appended with each delivery",
        )
        .with_help("give it an INSERT of its own"));
    }
    let (Some(sequence), Some(wider)) = (sequence, spool_with_places(&query)?) else {
        return Ok(query);
    };
    let with_places = branches::with_input_column(&query, &is_drained, &wider, Sequence::PLACE)?;
    can_tell_batches.store(with_places.is_some(), Ordering::Relaxed);
    Ok(with_places
        .filter(|_| sequence.needs_places())
        .unwrap_or(query))
}

/// The spool that `query` delivers from, with the column [`Sequence::PLACE`].
fn spool_with_places(query: &LogicalPlan) -> Result<Option<Arc<dyn TableSource>>> {
    let mut found = None;
    query.apply(|step| {
        if let LogicalPlan::TableScan(scan) = step
            && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<SpoolTable>()
            && table.is_delivery()
        {
            found = Some(provider_as_source(Arc::new(table.with_places())));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
