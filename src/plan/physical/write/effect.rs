//! What a write's verb does with its rows, in the terms that the choice of a strategy needs.

use datafusion::arrow::datatypes::{FieldRef, Fields};

use crate::Result;
use crate::plan::increment::{Effect, Keyed, Ranking};
use crate::plan::physical::write::table_write::column_uses;
use crate::postgres::write::Rank;
use crate::postgres::{Column, Table};
use crate::sql::quote::Ident;
use crate::sql::{ColumnUse, Join, Merge, MergeAction, OnConflict, Verb};

/// Where the columns of a query go in a table. It is empty for any other target.
#[derive(Default)]
pub(super) struct Storage {
    /// For each column of the query, the table's column that it is stored in or matched with.
    pub(super) columns: Vec<Option<StoredColumn>>,
}

pub(super) struct StoredColumn {
    pub(super) name: Ident,
    /// The write matches rows on it.
    is_key: bool,
    /// The table always has the query's value in it, and sorts that as the query does.
    is_comparable: bool,
    /// The table may keep another value than the query's, as when it has fewer digits.
    pub(super) may_round: bool,
}

impl StoredColumn {
    fn new(column: &Column, field: &FieldRef) -> Self {
        let is_exact = column.keeps_order_of(field);
        Self {
            name: column.name.clone(),
            is_key: false,
            is_comparable: is_exact,
            may_round: !is_exact && !field.data_type().is_string(),
        }
    }
}

impl Storage {
    /// Where `verb` puts the `fields` of its query in `table`.
    pub(super) fn of(table: &Table, verb: &Verb, fields: &Fields) -> Result<Self> {
        let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
        let mut columns = Vec::new();
        match verb {
            Verb::Append(binding) | Verb::Upsert(binding, ..) | Verb::Overwrite(binding) => {
                let keys = match verb {
                    Verb::Upsert(_, conflict, _) => conflict.keys(table)?,
                    _ => Vec::new(),
                };
                for (column, field) in binding.columns(table, &names)?.into_iter().zip(fields) {
                    let is_copied = match verb {
                        Verb::Upsert(_, _, OnConflict::Update(own)) => {
                            own.copied.contains(&column.name)
                        }
                        _ => true,
                    };
                    let mut stored = StoredColumn::new(column, field);
                    stored.is_key = keys.contains(&column.name);
                    stored.is_comparable &= is_copied;
                    columns.push(Some(stored));
                }
            }
            _ => {
                for (usage, field) in column_uses(verb, &names)?.into_iter().zip(fields) {
                    columns.push(match usage {
                        Some(ColumnUse::Key(name)) => Some(StoredColumn {
                            name,
                            is_key: true,
                            is_comparable: false,
                            may_round: false,
                        }),
                        Some(ColumnUse::Value(name) | ColumnUse::SharedValue(name)) => {
                            let mut stored = StoredColumn::new(table.column(&name)?, field);
                            if let Verb::Merge(merge) = verb {
                                stored.is_comparable &= merge.always_copies(field.name(), &name);
                            }
                            Some(stored)
                        }
                        Some(ColumnUse::Other) | None => None,
                    });
                }
            }
        }
        Ok(Self { columns })
    }

    /// The index of the query's column that goes into the table's column `name`.
    pub(super) fn index_of(&self, name: &Ident) -> Option<usize> {
        self.indices(|column| column.name == *name).first().copied()
    }

    /// The same, if the table keeps that column's values exactly.
    pub(super) fn exact_index_of(&self, name: &Ident) -> Option<usize> {
        let is_it = |column: &StoredColumn| column.name == *name && column.is_comparable;
        self.indices(is_it).first().copied()
    }

    /// The table's column that the query's column at `index` goes into.
    pub(super) fn name_of(&self, index: usize) -> Option<Ident> {
        Some(self.columns.get(index)?.as_ref()?.name.clone())
    }

    /// Each of the query's columns that rows are matched on: its index, and the table's column.
    pub(super) fn keys(&self) -> Vec<(usize, Ident)> {
        let indices = self.indices(|column| column.is_key).into_iter();
        indices
            .filter_map(|index| Some((index, self.name_of(index)?)))
            .collect()
    }

    /// For each of the query's columns, the table's column that its values go into, if any.
    pub(super) fn destinations(&self, verb: &Verb) -> Vec<Option<Ident>> {
        let is_stored = |column: &&StoredColumn| !column.is_key || verb.inserts();
        let columns = self
            .columns
            .iter()
            .map(|own| own.as_ref().filter(is_stored));
        columns.map(|own| Some(own?.name.clone())).collect()
    }

    pub(super) fn rank(&self, ranking: &Ranking) -> Option<Rank> {
        Some(Rank {
            column: ranking.column,
            stored_in: self.name_of(ranking.column)?,
            is_descending: ranking.is_descending,
            nulls_first: ranking.nulls_first,
        })
    }

    fn indices(&self, test: impl Fn(&StoredColumn) -> bool) -> Vec<usize> {
        let passes = |index: &usize| self.columns[*index].as_ref().is_some_and(&test);
        (0..self.columns.len()).filter(passes).collect()
    }
}

/// The effect of `verb` on a target with `storage`. `is_ordered` says that its query has an order.
pub(super) fn effect_of(verb: &Verb, storage: &Storage, is_ordered: bool) -> Effect {
    let keyed = Keyed {
        key: storage.indices(|column| column.is_key),
        comparable: storage.indices(|column| column.is_comparable),
        is_ordered,
        selects_rows: selects_new_rows(verb),
        ..Keyed::default()
    };
    match verb {
        Verb::Upsert(_, _, OnConflict::Nothing) => Effect::KeepsFirst(keyed),
        Verb::Upsert(_, _, OnConflict::Update(update)) if update.takes_parts => Effect::Combines,
        Verb::Update { edit, .. }
            if matches!(
                edit.join,
                Join::From {
                    takes_parts: true,
                    ..
                }
            ) =>
        {
            Effect::Combines
        }
        Verb::Upsert(..) | Verb::Update { .. } => Effect::Replaces(keyed),
        Verb::Delete { .. } => Effect::Deletes,
        Verb::Merge(merge) => effect_of_merge(merge, keyed),
        Verb::Append(_) | Verb::Copy { .. } | Verb::Overwrite(_) | Verb::Create(_) => {
            Effect::Appends
        }
    }
}

fn effect_of_merge(merge: &Merge, mut keyed: Keyed) -> Effect {
    let deletes = merge.has(MergeAction::Delete);
    // Its order never decides between two rows of one key.
    keyed.is_ordered = false;
    // In a feed of changes, the rows that are not written are those that delete their keys.
    keyed.selects_rows = merge.selects_new_rows && !deletes;
    match (
        merge.has(MergeAction::Insert),
        merge.has(MergeAction::Update),
    ) {
        _ if merge.takes_parts => Effect::Combines,
        (false, false) => Effect::Deletes,
        (true, false) if !deletes => Effect::KeepsFirst(keyed),
        _ => Effect::Replaces(keyed),
    }
}

fn selects_new_rows(verb: &Verb) -> bool {
    match verb {
        Verb::Upsert(_, _, OnConflict::Update(update)) => update.selects_new_rows,
        Verb::Update { edit, .. } => matches!(
            edit.join,
            Join::From {
                selects_new_rows: true,
                ..
            }
        ),
        _ => false,
    }
}
