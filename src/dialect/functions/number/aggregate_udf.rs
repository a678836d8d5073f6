//! Runs a [`Summary`] as one of DataFusion's aggregates: over all rows, by group, or over a frame.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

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

/// The aggregate whose result is the summary `S` of its argument.
pub(super) fn summary_udf<S: Summary>() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(SummaryFunc::<S> {
        signature: Signature::any(1, Volatility::Immutable),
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
        let name = format_state_name(args.name, "summary");
        Ok(vec![
            Field::new(name, args.return_type().clone(), true).into(),
        ])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        Ok(Box::new(TotalAccumulator::<S> {
            data_type: args.return_type().clone(),
            total: None,
        }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        Ok(Box::new(SlidingAccumulator::<S> {
            data_type: args.return_type().clone(),
            older: Vec::new(),
            newer: Vec::new(),
            newer_total: None,
        }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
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
