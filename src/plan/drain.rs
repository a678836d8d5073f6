//! What a `DRAIN`'s write asks of its spool: the order of delivery, and the filter to remember.

use super::filters::Filters;
use super::statement::WritePlan;
use crate::checkpoint::DeliveryOrder;
use crate::run::Counts;
use crate::spool::DrainFilter;
use crate::sql::{AttachedTable, Destination, Join, OnConflict, Verb};
use crate::{Error, Result};

/// What holds for all the deliveries of one `DRAIN`. It needs neither the database nor any rows.
pub(crate) struct DrainPlan {
    pub(crate) target: AttachedTable,
    pub(crate) order: DeliveryOrder,
    pub(crate) filter: DrainFilter,
    /// An update or a merge counts a row that its condition leaves out as unchanged.
    is_update: bool,
    /// One row of the spool may give several, so the count of rows cannot show that none was
    /// dropped.
    may_multiply: bool,
}

impl DrainPlan {
    pub(crate) fn try_new(write: &WritePlan) -> Result<Self> {
        let Destination::Table(target) = &write.target else {
            return Err(Error::invalid("this is not a DRAIN into a table"));
        };
        let order = match order_of(&write.verb) {
            // A query that reads its target may combine new values with old ones, and so do more
            // than replace them.
            DeliveryOrder::LatestWins if write.query.may_read(target) => DeliveryOrder::AsStored,
            order => order,
        };
        let mut filters = Filters::default();
        write.query.visit(&mut filters);
        if let Verb::Update { edit, .. } = &write.verb
            && matches!(
                edit.join,
                Join::From {
                    has_other_conditions: true,
                    ..
                }
            )
        {
            filters.conditions.push(edit.condition.to_string());
        }
        if let Verb::Merge(merge) = &write.verb {
            let conditions = merge
                .clauses
                .iter()
                .filter_map(|when| when.condition.as_ref());
            filters
                .conditions
                .extend(conditions.map(ToString::to_string));
        }
        Ok(Self {
            target: target.clone(),
            order,
            filter: DrainFilter::new(target.name.plain(&target.database), &filters.conditions),
            is_update: matches!(write.verb, Verb::Update { .. } | Verb::Merge(_)),
            may_multiply: filters.may_multiply,
        })
    }

    /// Whether the filter may have dropped some of the `rows` of a delivery that ended with
    /// `counts`.
    pub(crate) fn may_have_dropped(&self, rows: u64, counts: &Counts) -> bool {
        let unchanged = if self.is_update {
            0
        } else {
            counts.rows_unchanged
        };
        self.may_multiply || counts.rows_written + counts.rows_rejected + unchanged < rows
    }
}

/// The orders in which `verb` by itself may be given its batches.
fn order_of(verb: &Verb) -> DeliveryOrder {
    match verb {
        Verb::Upsert(_, _, OnConflict::Replace) => DeliveryOrder::LatestWins,
        Verb::Upsert(_, _, OnConflict::Update(update)) => update.order,
        Verb::Update { order, .. } => *order,
        Verb::Merge(_) => DeliveryOrder::AsStored,
        _ => DeliveryOrder::Any,
    }
}
