//! `array_agg` and `string_agg`, and the aggregate under both, which collects a group's values.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, ListArray,
    StructArray,
};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::functions::core::r#struct;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::{aggregate, exactly};
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{
    AggregateCall, COLLECTING_AGGREGATE, Call, GroupedRows, Overload, Param, Registry, Resolver,
    Returns, compact, list_field, with_elements,
};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The most bytes that `string_agg` gives, as in PostgreSQL.
const MAX_JOINED_BYTES: usize = 1 << 30;

pub(super) fn register(registry: &mut Registry) {
    let summary = "An array of the values, NULLs included.";
    aggregate(registry, "array_agg", summary).add(Overload::aggregate([Param::Any], array_agg));
    registry.internal("as_array").add(Overload::kernel(
        [Param::Any],
        Returns::From(|args| Ok(args[0].ty.clone())),
        as_array,
    ));

    let summary = "The values that are not NULL, with a delimiter between them.";
    aggregate(registry, "string_agg", summary)
        .add(Overload::aggregate([Type::Text, Type::Text], string_agg))
        .add(Overload::aggregate([Type::Bytea, Type::Bytea], string_agg));
    registry.internal("join_values").add(Overload::kernel(
        [Param::Any, Param::Any],
        Returns::From(|args| Ok(args[1].ty.clone())),
        join_values,
    ));
}

/// The values of a group as a list, or NULL if there are none. The list's field lacks the metadata
/// of its type, so it is fit only for a kernel's argument.
pub(super) fn collect(clauses: &AggregateCall, value: Typed) -> Typed {
    let list = clauses.apply(collect_udf(), vec![value.expr]);
    Typed::new(list, Type::array(value.ty))
}

/// `clauses` without the rows where `value` is NULL.
pub(super) fn skipping_nulls(clauses: &AggregateCall, value: &Typed) -> AggregateCall {
    super::filtered(clauses, value.expr.clone().is_not_null())
}

fn array_agg(resolver: &Resolver, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let [value] = exactly(args)?;
    let list = match clauses.null_treatment {
        Some(NullTreatment::IgnoreNulls) => collect(&skipping_nulls(clauses, &value), value),
        _ => collect(clauses, value),
    };
    resolver.call("as_array", [list])
}

/// Gives collected lists the field of their type.
fn as_array(call: &Call) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let lists: &ListArray = downcast(&lists)?;
    let element = call.result.element().unwrap_or(&Type::Unknown);
    if element.element().is_some() {
        check_rectangular(&compact(lists)?)?;
    }
    with_elements(lists, element, Arc::clone(lists.values()))
}

/// Arrays that are collected become the rows of one array, so they must have one shape.
fn check_rectangular(lists: &ListArray) -> Result<()> {
    for mut level in lists.iter().flatten() {
        while let Some(arrays) = level.as_list_opt::<i32>().cloned() {
            let mut lengths = arrays.offsets().lengths();
            let first = lengths.next().unwrap_or(0);
            if arrays.null_count() > 0 || first == 0 || lengths.any(|length| length != first) {
                let message = "array_agg takes only arrays of one length, and none NULL or empty";
                return Err(Error::invalid(message)
                    .with_help("collect them with jsonb_agg, or wrap each in a row: ROW(a)"));
            }
            let start = arrays.value_offsets()[0] as usize;
            level = arrays.values().slice(start, first * arrays.len());
        }
    }
    Ok(())
}

fn string_agg(resolver: &Resolver, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let [value, delimiter] = exactly(args)?;
    if delimiter.constant().is_some() {
        return resolver.call("join_values", [collect(clauses, value), delimiter]);
    }
    let ty = value.ty;
    let fields = vec![("c0".to_owned(), ty.clone()), ("c1".to_owned(), ty.clone())];
    let pair = r#struct().call(vec![value.expr, delimiter.expr]);
    let pairs = collect(clauses, Typed::new(pair, Type::Record(fields)));
    resolver.call("join_values", [pairs, Typed::null(ty)?])
}

/// Joins each list with the second argument, or with the delimiter that each value is paired with.
fn join_values(call: &Call) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let lists: &ListArray = downcast(&lists)?;
    let pairs: Option<&StructArray> = lists.values().as_struct_opt();
    let values = as_bytes(pairs.map_or(lists.values(), |pairs| pairs.column(0)))?;
    let delimiters = as_bytes(pairs.map_or(call.arg(1)?, |pairs| pairs.column(1)))?;

    let mut results = BinaryViewBuilder::with_capacity(call.rows);
    let mut joined = Vec::new();
    for (row, ends) in lists.value_offsets().windows(2).enumerate() {
        let mut has_value = false;
        joined.clear();
        for index in ends[0] as usize..ends[1] as usize {
            if lists.is_null(row) || values.is_null(index) {
                continue;
            }
            let delimiter = if pairs.is_some() { index } else { 0 };
            if has_value && delimiters.is_valid(delimiter) {
                joined.extend_from_slice(delimiters.value(delimiter));
            }
            joined.extend_from_slice(values.value(index));
            has_value = true;
            if joined.len() > MAX_JOINED_BYTES {
                return Err(Error::invalid("the result of string_agg is over 1 GB")
                    .with_help("make the groups smaller"));
            }
        }
        results.append_option(has_value.then_some(&joined));
    }
    Ok(match call.result {
        Type::Bytea => Arc::new(results.finish()),
        _ => Arc::new(results.finish().to_string_view()?),
    })
}

fn as_bytes(values: &ArrayRef) -> Result<BinaryViewArray> {
    match values.as_string_view_opt() {
        Some(texts) => Ok(texts.clone().to_binary_view()),
        None => downcast(values).cloned(),
    }
}

/// `collect_values(value)`, which keeps the values in their order of arrival.
pub(super) fn collect_udf() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(CollectFunc {
        signature: Signature::any(1, Volatility::Immutable),
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CollectFunc {
    signature: Signature,
}

impl AggregateUDFImpl for CollectFunc {
    fn name(&self) -> &str {
        COLLECTING_AGGREGATE
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> DfResult<DataType> {
        let element = types.first().cloned().unwrap_or(DataType::Null);
        Ok(DataType::new_list(element, true))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DfResult<Vec<FieldRef>> {
        let name = format!("{}[values]", args.name);
        let field = |arg: &FieldRef| list_field(&name, arg.data_type());
        Ok(args.input_fields.iter().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        Ok(Box::new(Collector::new(&args)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> DfResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Collector::new(&args)))
    }
}

#[derive(Debug)]
struct Collector(GroupedRows);

impl Collector {
    fn new(args: &AccumulatorArgs) -> Self {
        let types = args.expr_fields.iter().map(|arg| arg.data_type().clone());
        Self(GroupedRows::new(types.collect()))
    }
}

impl Accumulator for Collector {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        self.0.push_ungrouped(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.0.merge_ungrouped(states)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        self.0.ungrouped()?.scalars()
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        Ok(Accumulator::state(self)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.size()
    }
}

impl GroupsAccumulator for Collector {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DfResult<()> {
        self.0.push(values, groups, filter, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.0.merge(states, groups, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        GroupedRows::singletons(values, filter)
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        self.0.take(emit)?.lists()
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        Ok(GroupsAccumulator::state(self, emit)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.size()
    }
}
