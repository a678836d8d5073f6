//! Runs a [`Summary`] as one of DataFusion's aggregates: by group, over a window, or on distinct
//! values.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, ListArray};
use datafusion::arrow::compute::sort;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};

use crate::dialect::registry::kernel::downcast;
use crate::{Error, Result};

/// What an aggregate remembers of one or more values. No values have no summary, which is NULL.
pub(super) trait Summary: Debug + Clone + Send + Sync + 'static {
    /// The aggregate's name, by which a worker finds it.
    const NAME: &'static str;

    /// The type of a column of summaries of `input`.
    fn data_type(input: &DataType) -> DataType;

    /// Gives `visit` the number and the summary of each row that is not NULL. The `column` holds
    /// either input values, or summaries.
    fn read(column: &ArrayRef, visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()>;

    /// Takes in the values of `later`.
    fn merge(&mut self, later: &Self) -> Result<()>;

    /// A column of `summaries`.
    fn write(summaries: Vec<Option<Self>>, data_type: &DataType) -> Result<ArrayRef>;
}

/// The aggregate whose result is the summary `S` of its first argument. Under `DISTINCT`, values
/// are told apart by its last argument.
pub(super) fn summary_udf<S: Summary>() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(SummaryFunc::<S> {
        signature: Signature::variadic_any(Volatility::Immutable),
        summary: PhantomData,
    }))
}

#[derive(Debug)]
struct SummaryFunc<S> {
    signature: Signature,
    summary: PhantomData<S>,
}

impl<S> PartialEq for SummaryFunc<S> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<S> Eq for SummaryFunc<S> {}

impl<S: Summary> Hash for SummaryFunc<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        S::NAME.hash(state);
    }
}

impl<S: Summary> AggregateUDFImpl for SummaryFunc<S> {
    fn name(&self) -> &str {
        S::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, inputs: &[DataType]) -> DfResult<DataType> {
        Ok(S::data_type(first(inputs)?))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DfResult<Vec<FieldRef>> {
        if !args.is_distinct {
            let name = format_state_name(args.name, "summary");
            return Ok(vec![
                Field::new(name, args.return_type().clone(), true).into(),
            ]);
        }
        let lists = args.input_fields.iter().enumerate().map(|(index, input)| {
            let name = format_state_name(args.name, &format!("distinct {index}"));
            let element = Field::new_list_field(input.data_type().clone(), true);
            Field::new_list(name, element, true).into()
        });
        Ok(lists.collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        let data_type = args.return_type().clone();
        if args.is_distinct {
            let inputs = args.expr_fields.iter();
            return Ok(Box::new(DistinctAccumulator::<S> {
                data_type,
                input_types: inputs.map(|input| input.data_type().clone()).collect(),
                values: HashMap::new(),
                summary: PhantomData,
            }));
        }
        Ok(Box::new(TotalAccumulator::<S> {
            data_type,
            total: None,
        }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        if args.is_distinct {
            return self.accumulator(args);
        }
        Ok(Box::new(SlidingAccumulator::<S> {
            data_type: args.return_type().clone(),
            older: Vec::new(),
            newer: Vec::new(),
            newer_total: None,
        }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> DfResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(GroupTotals::<S> {
            data_type: args.return_type().clone(),
            totals: Vec::new(),
        }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

fn first<T>(arguments: &[T]) -> Result<&T> {
    let first = arguments.first();
    first.ok_or_else(|| Error::internal("an aggregate has no arguments"))
}

#[inline]
fn add_to<S: Summary>(total: &mut Option<S>, later: &S) -> Result<()> {
    match total {
        Some(total) => total.merge(later)?,
        None => *total = Some(later.clone()),
    }
    Ok(())
}

fn to_scalar<S: Summary>(summary: Option<S>, data_type: &DataType) -> DfResult<ScalarValue> {
    ScalarValue::try_from_array(&S::write(vec![summary], data_type)?, 0)
}

/// Whether `row` passes the aggregate's `FILTER`.
#[inline]
fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

/// The summary of all rows so far.
#[derive(Debug)]
struct TotalAccumulator<S> {
    data_type: DataType,
    total: Option<S>,
}

impl<S: Summary> Accumulator for TotalAccumulator<S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        Ok(S::read(first(columns)?, |_, one| {
            add_to(&mut self.total, &one)
        })?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        to_scalar(self.total.clone(), &self.data_type)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// The summary of each group.
struct GroupTotals<S> {
    data_type: DataType,
    totals: Vec<Option<S>>,
}

impl<S: Summary> GroupsAccumulator for GroupTotals<S> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DfResult<()> {
        self.totals.resize(group_count, None);
        let totals = &mut self.totals[..];
        Ok(S::read(first(columns)?, |row, one| {
            if passes(filter, row) {
                add_to(&mut totals[groups[row]], &one)?;
            }
            Ok(())
        })?)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> DfResult<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DfResult<ArrayRef> {
        Ok(S::write(
            emit_to.take_needed(&mut self.totals),
            &self.data_type,
        )?)
    }

    fn state(&mut self, emit_to: EmitTo) -> DfResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        let column = first(columns)?;
        let mut summaries = vec![None; column.len()];
        S::read(column, |row, one| {
            summaries[row] = passes(filter, row).then_some(one);
            Ok(())
        })?;
        Ok(vec![S::write(summaries, &self.data_type)?])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<Option<S>>()
    }
}

/// The summary of a frame whose start moves.
///
/// Nothing is ever subtracted: a large float, a NaN or a long fraction would leave its mark after
/// it had left the frame. The frame is a queue of two stacks instead, so each row is merged twice.
#[derive(Debug)]
struct SlidingAccumulator<S> {
    data_type: DataType,
    /// For each of the older values, its summary with the later ones here. The oldest is last.
    older: Vec<S>,
    /// The other values, in their order.
    newer: Vec<S>,
    newer_total: Option<S>,
}

impl<S: Summary> SlidingAccumulator<S> {
    fn drop_oldest(&mut self) -> Result<()> {
        if self.older.is_empty() {
            self.newer_total = None;
            while let Some(mut summary) = self.newer.pop() {
                if let Some(later) = self.older.last() {
                    summary.merge(later)?;
                }
                self.older.push(summary);
            }
        }
        self.older.pop();
        Ok(())
    }
}

impl<S: Summary> Accumulator for SlidingAccumulator<S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        Ok(S::read(first(columns)?, |_, one| {
            add_to(&mut self.newer_total, &one)?;
            self.newer.push(one);
            Ok(())
        })?)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        let column = first(columns)?;
        for _ in column.null_count()..column.len() {
            self.drop_oldest()?;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        let mut total = self.older.last().cloned();
        if let Some(newer) = &self.newer_total {
            add_to(&mut total, newer)?;
        }
        to_scalar(total, &self.data_type)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.older.capacity() + self.newer.capacity()) * size_of::<S>()
    }
}

/// The first value that had some key, and how many rows have that key.
#[derive(Debug)]
struct Occurrences {
    value: ScalarValue,
    count: usize,
}

/// The summary of one value for each key.
#[derive(Debug)]
struct DistinctAccumulator<S> {
    data_type: DataType,
    /// The type of the values, and that of their keys unless they are their own.
    input_types: Vec<DataType>,
    values: HashMap<ScalarValue, Occurrences>,
    summary: PhantomData<S>,
}

impl<S: Summary> Accumulator for DistinctAccumulator<S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        let values = first(columns)?;
        let keys = columns.last().unwrap_or(values);
        for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
            let value = ScalarValue::try_from_array(values, row)?;
            let entry = self.values.entry(ScalarValue::try_from_array(keys, row)?);
            entry.or_insert(Occurrences { value, count: 0 }).count += 1;
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        let keys = columns.last().unwrap_or(first(columns)?);
        for row in 0..keys.len() {
            let key = ScalarValue::try_from_array(keys, row)?;
            match self.values.get_mut(&key) {
                Some(occurrences) if occurrences.count > 1 => occurrences.count -= 1,
                _ => drop(self.values.remove(&key)),
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        for row in 0..first(states)?.len() {
            let lists = states
                .iter()
                .map(|lists| Ok(downcast::<ListArray>(lists)?.value(row)));
            self.update_batch(&lists.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        let mut total: Option<S> = None;
        if !self.values.is_empty() {
            let values = self.values.values().map(|own| own.value.clone());
            // Sorted, so that floats are added in the same order on every run.
            let values = sort(&ScalarValue::iter_to_array(values)?, None)?;
            S::read(&values, |_, one| add_to(&mut total, &one))?;
        }
        to_scalar(total, &self.data_type)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        let values: Vec<_> = self.values.values().map(|own| own.value.clone()).collect();
        let keys: Vec<_> = self.values.keys().cloned().collect();
        let lists = [values, keys].into_iter().zip(&self.input_types);
        Ok(lists
            .map(|(items, ty)| ScalarValue::List(ScalarValue::new_list_nullable(&items, ty)))
            .collect())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<(ScalarValue, Occurrences)>()
    }
}
