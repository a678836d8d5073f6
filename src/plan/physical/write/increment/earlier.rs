//! Leaving out the earlier files whose paths or statistics show that they have no part in the new
//! files' groups.

use datafusion::arrow::compute::SortOptions;
use datafusion::catalog::Session;
use datafusion::common::TableReference;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::Result;
use crate::plan::increment::{Decision, Strategy, files_in};
use crate::plan::physical::query::EarlierByTable;

/// Whether all the columns that `lineage` reads are those of `table`.
pub(super) fn is_of(lineage: &Expr, table: &TableReference) -> bool {
    let columns = lineage.column_refs();
    columns
        .iter()
        .all(|column| column.relation.as_ref() == Some(table))
}

/// Those of the `earlier` files that `plan` needs, to carry out `decision`.
pub(super) async fn needed(
    session: &dyn Session,
    plan: &LogicalPlan,
    decision: &Decision,
    mut earlier: EarlierByTable,
) -> Result<EarlierByTable> {
    let Some(groups) = decision.shape.groups() else {
        return Ok(earlier);
    };
    for (name, table) in files_in(plan)? {
        let Some(mut files) = earlier.remove(&name) else {
            continue;
        };
        let is_on_paths = |key: &Expr| is_of(key, &name) && table.is_on_paths(key);
        let own_keys = groups
            .lineages()
            .into_iter()
            .filter(|key| is_of(key, &name));
        let (path_keys, other_keys): (Vec<Expr>, Vec<Expr>) = own_keys.partition(is_on_paths);
        if !path_keys.is_empty() {
            files = table.sharing_keys(session, &path_keys, files);
        }
        // A file whose rows lose to those of every new file cannot have the row that is kept.
        if let Some(order) = decision.leading_order()
            && decision.strategy == Strategy::WholeGroups
            && is_on_paths(&order.lineage)
        {
            let options = SortOptions::new(order.is_descending, order.nulls_first);
            files = table.not_outranked(session, &order.lineage, options, files);
        }
        // The files that are left may have only parts of the groups that no new file touches.
        if !files.present.is_empty() && groups.can_drop_untouched()? {
            files.present = table.overlapping(&other_keys, files.present).await?;
        }
        if !files.is_empty() {
            earlier.insert(name, files);
        }
    }
    Ok(earlier)
}
