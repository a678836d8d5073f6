//! The rows of every group, for the aggregates that must see them all before they can answer.
//!
//! Rows are kept in batches as they arrive, and brought together by group only when they are asked
//! for. Between the steps of an aggregation, they travel as one list for each column.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt64Array, new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{concat, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::EmitTo;

/// Rows, each of which belongs to a group.
#[derive(Debug)]
pub(crate) struct GroupedRows {
    types: Vec<DataType>,
    /// The columns of each batch.
    batches: Vec<Vec<ArrayRef>>,
    /// The group of each row, through all batches.
    groups: Vec<usize>,
    group_count: usize,
    /// The memory that `batches` take.
    bytes: usize,
}

/// The rows of some groups, one group after another. Those of a group are in order of arrival.
pub(crate) struct Gathered {
    pub(super) columns: Vec<ArrayRef>,
    /// Where each group starts, and where the last one ends.
    pub(super) offsets: Vec<usize>,
}

impl GroupedRows {
    /// No rows yet, with columns of `types`.
    pub(crate) fn new(types: Vec<DataType>) -> Self {
        Self {
            types,
            batches: Vec::new(),
            groups: Vec::new(),
            group_count: 0,
            bytes: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<usize>()
    }

    /// Adds the rows that pass `filter`. There are `group_count` groups in all.
    pub(crate) fn push(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        let mut rows = Vec::with_capacity(groups.len());
        for (row, group) in groups.iter().enumerate() {
            if passes(filter, row) {
                rows.push(row as u64);
                self.groups.push(*group);
            }
        }
        self.store(columns, rows)
    }

    /// Adds rows to the only group.
    pub(crate) fn push_ungrouped(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.push(columns, &vec![0; row_count(columns)], None, 1)
    }

    /// Adds the rows in `lists`, which came from [`Gathered::lists`] or [`Self::singletons`].
    pub(crate) fn merge(
        &mut self,
        lists: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        for (index, list) in lists.iter().enumerate() {
            let list = datafusion::common::cast::as_list_array(list)?;
            let offsets = list.value_offsets();
            let mut rows = Vec::new();
            for (row, group) in groups.iter().enumerate() {
                if list.is_valid(row) {
                    let range = offsets[row] as u64..offsets[row + 1] as u64;
                    if index == 0 {
                        self.groups.extend(range.clone().map(|_| *group));
                    }
                    rows.extend(range);
                }
            }
            let column = copy(list.values(), &rows.into())?;
            self.bytes += column.get_array_memory_size();
            match self.batches.last_mut() {
                Some(batch) if index > 0 => batch.push(column),
                _ => self.batches.push(vec![column]),
            }
        }
        Ok(())
    }

    /// Adds the rows in `lists` to the only group.
    pub(crate) fn merge_ungrouped(&mut self, lists: &[ArrayRef]) -> Result<()> {
        self.merge(lists, &vec![0; row_count(lists)], 1)
    }

    fn store(&mut self, columns: &[ArrayRef], rows: Vec<u64>) -> Result<()> {
        let rows = UInt64Array::from(rows);
        let mut batch = Vec::new();
        for column in columns {
            let column = copy(column, &rows)?;
            self.bytes += column.get_array_memory_size();
            batch.push(column);
        }
        self.batches.push(batch);
        Ok(())
    }

    /// Each column, as one array.
    fn columns(&self) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for (index, data_type) in self.types.iter().enumerate() {
            let parts: Vec<&dyn Array> = self.batches.iter().map(|own| &*own[index]).collect();
            columns.push(match parts[..] {
                [] => new_empty_array(data_type),
                _ => concat(&parts)?,
            });
        }
        Ok(columns)
    }

    /// The rows of the only group. They are kept, because a window asks again.
    pub(crate) fn ungrouped(&mut self) -> Result<Gathered> {
        let columns = self.columns()?;
        self.batches = vec![columns.clone()];
        Ok(Gathered {
            columns,
            offsets: vec![0, self.len()],
        })
    }

    /// Removes the groups that `emit` names. The others are numbered from zero again.
    pub(crate) fn take(&mut self, emit: EmitTo) -> Result<Gathered> {
        let count = match emit {
            EmitTo::All => self.group_count,
            EmitTo::First(count) => count,
        };
        let columns = self.columns()?;
        let groups = std::mem::take(&mut self.groups);
        self.batches.clear();
        self.bytes = 0;
        self.group_count -= count;

        let mut offsets = vec![0; count + 1];
        for group in groups.iter().filter(|group| **group < count) {
            offsets[group + 1] += 1;
        }
        for group in 0..count {
            offsets[group + 1] += offsets[group];
        }
        let mut next = offsets.clone();
        let mut taken = vec![0; offsets[count]];
        let mut kept = Vec::new();
        for (row, group) in groups.into_iter().enumerate() {
            if group < count {
                taken[next[group]] = row as u64;
                next[group] += 1;
            } else {
                kept.push(row as u64);
                self.groups.push(group - count);
            }
        }
        self.store(&columns, kept)?;
        let columns = take_arrays(&columns, &UInt64Array::from(taken), None)?;
        Ok(Gathered { columns, offsets })
    }

    /// Lists for [`Self::merge`], in which each row that passes `filter` is a group of its own.
    pub(crate) fn singletons(
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let count = row_count(columns);
        let nulls = (0..count).map(|row| passes(filter, row)).collect();
        let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(1, count));
        as_lists(columns, &offsets, &nulls)
    }
}

impl Gathered {
    /// For each column, a list for each group. That of a group without rows is NULL.
    pub(crate) fn lists(&self) -> Result<Vec<ArrayRef>> {
        let offsets: std::result::Result<Vec<i32>, _> =
            self.offsets.iter().map(|end| i32::try_from(*end)).collect();
        let offsets =
            offsets.map_err(|_| exec_datafusion_err!("an aggregate has too many rows"))?;
        let nulls = offsets.windows(2).map(|ends| ends[0] < ends[1]).collect();
        as_lists(&self.columns, &OffsetBuffer::new(offsets.into()), &nulls)
    }

    /// The [`Self::lists`] of the first group.
    pub(crate) fn scalars(&self) -> Result<Vec<ScalarValue>> {
        let first = |list: &ArrayRef| match list.as_list_opt() {
            Some(list) => Ok(ScalarValue::List(Arc::new(list.slice(0, 1)))),
            None => ScalarValue::try_from_array(list, 0),
        };
        self.lists()?.iter().map(first).collect()
    }

    /// The group of each row.
    pub(super) fn groups(&self) -> Vec<usize> {
        let mut groups = Vec::new();
        for (group, end) in self.offsets.iter().skip(1).enumerate() {
            groups.resize(*end, group);
        }
        groups
    }
}

/// The field that holds the lists of a column of `element`s.
pub(crate) fn list_field(name: &str, element: &DataType) -> FieldRef {
    let data_type = DataType::new_list(element.clone(), true);
    Arc::new(Field::new(name, data_type, true))
}

fn as_lists(
    columns: &[ArrayRef],
    offsets: &OffsetBuffer<i32>,
    nulls: &NullBuffer,
) -> Result<Vec<ArrayRef>> {
    let mut lists: Vec<ArrayRef> = Vec::new();
    for column in columns {
        let field = Arc::new(Field::new_list_field(column.data_type().clone(), true));
        let values = Arc::clone(column);
        let list = ListArray::try_new(field, offsets.clone(), values, Some(nulls.clone()))?;
        lists.push(Arc::new(list));
    }
    Ok(lists)
}

pub(super) fn row_count(columns: &[ArrayRef]) -> usize {
    columns.first().map_or(0, |column| column.len())
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

/// The `rows` of `column`, in memory of their own. A view would keep all of its batch's text alive.
fn copy(column: &ArrayRef, rows: &UInt64Array) -> Result<ArrayRef> {
    let taken = take(column, rows, None)?;
    Ok(match taken.data_type() {
        DataType::Utf8View => Arc::new(taken.as_string_view().gc()),
        DataType::BinaryView => Arc::new(taken.as_binary_view().gc()),
        _ => taken,
    })
}
