//! Deciding what a write reads, from the shape of its query and what it does to its target.

use datafusion::logical_expr::{Expr, LogicalPlan};

use super::groups::{Groups, Kind};
use super::shape::{Flow, Shape};
use super::value::{SortKey, Value, follows_from};
use super::walk::{Identity, IsInput, Walk};
use crate::{Error, Result};

/// What a write does with its query's rows.
#[derive(Debug, Clone)]
pub(in crate::plan) enum Effect {
    Appends,
    /// It adds them to the values that are there, or has asked for each run's part.
    Combines,
    /// It deletes the rows that they name.
    Deletes,
    /// They take the place of the rows with their keys.
    Replaces(Keyed),
    /// They are added unless a row has their key.
    KeepsFirst(Keyed),
    /// They are added after a `DELETE` of the rows that share these columns with a new row.
    Reloads(Vec<usize>),
}

/// How a write matches its rows with its target's. Columns are given by their index in the query.
#[derive(Debug, Clone, Default)]
pub(in crate::plan) struct Keyed {
    pub(in crate::plan) key: Vec<usize>,
    /// The columns that the target keeps as they are, and sorts as the query does.
    pub(in crate::plan) comparable: Vec<usize>,
    /// The query's `ORDER BY` decides between rows with one key.
    pub(in crate::plan) is_ordered: bool,
    /// The same run deletes the rows of the target that the new files name.
    pub(in crate::plan) has_delete: bool,
    /// The target may not show the latest row of a key: the same run deletes rows, or the write may
    /// turn a later row away.
    pub(in crate::plan) loses_rows: bool,
    /// The write has a condition of its own on the query's rows.
    pub(in crate::plan) selects_rows: bool,
}

/// What a write reads, and how that comes to give the rows of a rebuild.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::plan) enum Strategy {
    /// The new files, whose rows depend on no others.
    NewRows,
    /// The new files, since the SQL asks for each run's part.
    EachRunsPart,
    /// The new files. The row that is there stays if it comes first by these columns.
    LatestRows(Vec<Ranking>),
    /// All the rows of each group that a new file touches.
    WholeGroups,
    /// The new files, less the groups that earlier ones have.
    UnseenGroups,
    /// The new files, provided that no earlier one has any of their groups.
    SeparateGroups,
}

/// A column by which the better of two rows comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::plan) struct Ranking {
    pub(in crate::plan) column: usize,
    pub(in crate::plan) is_descending: bool,
    pub(in crate::plan) nulls_first: bool,
}

/// A strategy, and the shape that it rests on.
pub(in crate::plan) struct Decision {
    pub(in crate::plan) strategy: Strategy,
    pub(in crate::plan) shape: Shape,
    /// No group has rows of two files.
    pub(in crate::plan) is_within_files: bool,
}

/// How a write with `effect` is kept equal to a rebuild, if its query is `plan`. `stays_in_a_file`
/// says whether all rows that share a value of some lineage are in one file.
pub(in crate::plan) fn decide(
    plan: &LogicalPlan,
    is_input: IsInput,
    stays_in_a_file: &dyn Fn(&Expr) -> bool,
    effect: &Effect,
) -> Result<Decision> {
    let decide_by = |identity| {
        let mut shape = Walk::new(is_input, identity).shape(plan);
        match effect {
            Effect::Replaces(keyed) => keep_one_row(&mut shape, keyed, SortKey::reversed),
            Effect::KeepsFirst(keyed) => keep_one_row(&mut shape, keyed, SortKey::clone),
            _ => {}
        }
        let keys = shape.groups().map(Groups::lineages).unwrap_or_default();
        let is_within_files = keys.iter().any(stays_in_a_file);
        let strategy = match &shape.flow {
            Flow::Fixed | Flow::Rows => Strategy::NewRows,
            Flow::Unsafe(error) => return Err(error.clone()),
            Flow::Groups(groups) => strategy_for(groups, &shape.columns, effect, is_within_files)?,
        };
        Ok(Decision {
            strategy,
            shape,
            is_within_files,
        })
    };
    decide_by(Identity::Slot).or_else(|_| decide_by(Identity::Row))
}

fn strategy_for(
    groups: &Groups,
    columns: &[Value],
    effect: &Effect,
    is_within_files: bool,
) -> Result<Strategy> {
    // A row that the new files give is then one that all the files give, and the other way round.
    let is_settled =
        columns.iter().all(Value::is_steady) && !groups.has_changing_filter && !groups.has_slots;
    let keeps_first_row = matches!(groups.kind, Kind::FirstRow(_));
    match effect {
        Effect::Combines => Ok(Strategy::EachRunsPart),
        Effect::Appends if groups.has_totals => Ok(Strategy::EachRunsPart),
        Effect::Appends => strategy_for_append(groups),
        Effect::Deletes if is_settled || keeps_first_row => Ok(Strategy::NewRows),
        Effect::Deletes => Ok(Strategy::WholeGroups),
        Effect::Reloads(key) => {
            check_key(key, columns)?;
            check_clears_whole_groups(key, columns, groups)?;
            Ok(Strategy::WholeGroups)
        }
        Effect::Replaces(_) | Effect::KeepsFirst(_) if is_settled => Ok(Strategy::NewRows),
        Effect::Replaces(keyed) | Effect::KeepsFirst(keyed) => {
            if !is_within_files {
                check_key(&keyed.key, columns)?;
                check_no_withdrawal(groups, keyed)?;
            }
            Ok(match rankings(groups, columns, keyed) {
                Some(rankings) if rankings.is_empty() => Strategy::NewRows,
                Some(rankings) => Strategy::LatestRows(rankings),
                None => Strategy::WholeGroups,
            })
        }
    }
}

fn strategy_for_append(groups: &Groups) -> Result<Strategy> {
    if !groups.can_be_compared() {
        return Err(Error::invalid(
            "which rows this query gives depends on all the files, so the rows that one run \
             appends would repeat or outdate those of another",
        )
        .with_help(
            "use INSERT OVERWRITE; or give the table a key, and use INSERT OR REPLACE; or work on \
             each file by itself, as in PARTITION BY the source's file_column",
        ));
    }
    Ok(match &groups.kind {
        Kind::Distinct => Strategy::UnseenGroups,
        Kind::FirstRow(order) if deciding(order, &groups.lineages()).is_empty() => {
            Strategy::UnseenGroups
        }
        _ => Strategy::SeparateGroups,
    })
}

fn check_key(key: &[usize], columns: &[Value]) -> Result<()> {
    let is_steady = |index: &usize| columns.get(*index).is_some_and(Value::is_steady);
    if key.iter().all(is_steady) {
        return Ok(());
    }
    Err(Error::invalid(
        "a later file may change the key by which this write matches rows, and the row with the \
         old key would stay",
    )
    .with_help("match rows on the columns that the query groups by, or use INSERT OVERWRITE"))
}

/// Fails unless all the rows of a group agree on `key`, by which a `DELETE` has cleared rows.
fn check_clears_whole_groups(key: &[usize], columns: &[Value], groups: &Groups) -> Result<()> {
    let shared = groups.lineages();
    let key = lineages_of(key, columns);
    if key.iter().all(|own| follows_from(own, &shared)) {
        return Ok(());
    }
    Err(Error::invalid(
        "a new file may change rows that the DELETE before this insert has left: it matches rows on \
         a column that the query does not group by",
    )
    .with_help("delete by the columns of the GROUP BY or PARTITION BY, or use INSERT OR REPLACE"))
}

fn check_no_withdrawal(groups: &Groups, keyed: &Keyed) -> Result<()> {
    // A feed of changes has a row for each key that is to go, which its `DELETE` then finds.
    let is_feed = keyed.has_delete && matches!(groups.kind, Kind::FirstRow(_));
    if is_feed || !(groups.may_withdraw || keyed.selects_rows) {
        return Ok(());
    }
    Err(Error::invalid(
        "a later file may take a row out of this query's result, and that row would stay in the \
         table: the statement filters, joins or groups by an aggregate, a window or a latest row",
    )
    .with_help(
        "load all the rows, and filter them in a view; or DELETE the keys that the files name, and \
         then use a plain INSERT; \
         or use INSERT OVERWRITE",
    ))
}

/// Those items of `order` that can tell two rows apart which agree on `keys`.
fn deciding(order: &[SortKey], keys: &[Expr]) -> Vec<SortKey> {
    let decides = |item: &&SortKey| !follows_from(&item.lineage, keys);
    order.iter().filter(decides).cloned().collect()
}

fn lineages_of(key: &[usize], columns: &[Value]) -> Vec<Expr> {
    let values = key.iter().filter_map(|index| columns.get(*index));
    values.map(|value| value.lineage.clone()).collect()
}

/// The order in which `groups` keep the first row of each value of `key`, if that is all they do.
fn order_within<'a>(groups: &'a Groups, key: &[Expr]) -> Option<&'a [SortKey]> {
    let Kind::FirstRow(order) = &groups.kind else {
        return None;
    };
    let is_unique = groups
        .keys
        .iter()
        .all(|own| follows_from(&own.lineage, key));
    is_unique.then_some(order)
}

/// The columns of the target that show which of two rows the query would keep, if it has them all.
fn rankings(groups: &Groups, columns: &[Value], keyed: &Keyed) -> Option<Vec<Ranking>> {
    let order = order_within(groups, &lineages_of(&keyed.key, columns))?;
    let ranking = |item: SortKey| {
        let is_stored = |index: &&usize| {
            let column = columns.get(**index);
            column.is_some_and(|column| column.lineage == item.lineage)
        };
        Some(Ranking {
            column: *keyed.comparable.iter().find(is_stored)?,
            is_descending: item.is_descending,
            nulls_first: item.nulls_first,
        })
    };
    let items = deciding(order, &groups.lineages()).into_iter();
    items.map(ranking).collect()
}

/// Adds the step by which an ordered write keeps one row of each key. `best_first` turns an item of
/// its `ORDER BY` into one by which that row comes first.
fn keep_one_row(shape: &mut Shape, keyed: &Keyed, best_first: fn(&SortKey) -> SortKey) {
    let Some(order) = shape.order.take().filter(|_| keyed.is_ordered) else {
        return;
    };
    let key = lineages_of(&keyed.key, &shape.columns);
    let items: Vec<SortKey> = deciding(&order.keys, &key).iter().map(best_first).collect();
    let is_unique = shape
        .groups()
        .and_then(|own| order_within(own, &key))
        .is_some();
    if items.is_empty() || is_unique {
        return;
    }
    let mut keys = Vec::new();
    let mut are_all_sorted = true;
    for value in keyed
        .key
        .iter()
        .filter_map(|index| shape.columns.get(*index))
    {
        let mut sorted = order.step.schema().iter().zip(&order.columns);
        let found = sorted.find(|(_, own)| own.lineage == value.lineage);
        are_all_sorted &= found.is_some();
        let expr = found.map(|(column, _)| Expr::from(column));
        keys.push((expr.unwrap_or_default(), value.clone()));
    }
    let mut groups = Groups::of_step(&order.step, Kind::FirstRow(items), keys);
    if !are_all_sorted {
        groups.first_step = None;
    }
    shape.fill_slots(groups);
}

impl Decision {
    /// Whether the target has a row with the `key` of each group that earlier runs have seen. A key
    /// that it lacks then shows that no earlier file had a part of the group.
    pub(in crate::plan) fn is_told_by(&self, key: &[usize]) -> bool {
        let Some(groups) = self.shape.groups() else {
            return true;
        };
        let has_row_for_each = !groups.has_changing_filter
            && (!groups.has_slots || matches!(groups.kind, Kind::FirstRow(_)));
        let shared = groups.lineages();
        let key = lineages_of(key, &self.shape.columns);
        has_row_for_each && key.iter().all(|own| follows_from(own, &shared))
    }

    /// Whether the strategy counts on the target to show the latest row of each key, though a write
    /// with `effect` deletes such rows, or leaves them out. Earlier files then tell what it cannot.
    pub(in crate::plan) fn may_miss_latest_rows(&self, effect: &Effect) -> bool {
        let Some(groups) = self.shape.groups() else {
            return false;
        };
        let has_order = matches!(groups.kind, Kind::FirstRow(_)) && self.leading_order().is_some();
        let is_partial = match effect {
            Effect::Deletes => groups.may_withdraw,
            Effect::Replaces(keyed) => groups.may_withdraw || keyed.loses_rows,
            _ => false,
        };
        has_order && is_partial && !self.is_within_files && self.strategy != Strategy::WholeGroups
    }

    /// The columns whose values a later file may change.
    pub(in crate::plan) fn changing_columns(&self) -> Vec<usize> {
        let columns = &self.shape.columns;
        (0..columns.len())
            .filter(|index| !columns[*index].is_steady())
            .collect()
    }

    /// If the query keeps one row of each group: the first thing that it chooses that row by.
    pub(in crate::plan) fn leading_order(&self) -> Option<SortKey> {
        let groups = self.shape.groups()?;
        let Kind::FirstRow(order) = &groups.kind else {
            return None;
        };
        deciding(order, &groups.lineages()).into_iter().next()
    }

    /// Has every group count as touched, so that none may be read only in part.
    pub(in crate::plan) fn keep_all_groups(&mut self) {
        if let Flow::Groups(groups) = &mut self.shape.flow {
            groups.first_step = None;
        }
    }

    /// Keeps only the keys on which rows agree if they agree on each of `lineages`.
    pub(in crate::plan) fn keep_keys_within(&mut self, lineages: &[Expr]) {
        if let Flow::Groups(groups) = &mut self.shape.flow {
            groups.keep_keys_within(lineages);
            // A group may now hold several of those whose first rows are kept.
            groups.kind = Kind::Other;
        }
    }
}
