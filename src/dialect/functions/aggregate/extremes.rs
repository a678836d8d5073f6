//! `min` and `max`.
//!
//! DataFusion's own serve the types that are their own sort keys, and floats by way of integers.
//! Any other value is kept beside its key.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::compute::{not, nullif, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{Result as DfResult, ScalarValue, internal_err};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::{aggregate, exactly};
use crate::Result;
use crate::dialect::registry::kernel::{Float8, Int8};
use crate::dialect::registry::{AggregateCall, Overload, Param, Registry, Resolver, scalar};
use crate::dialect::typed::{Typed, scalar_at};
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    aggregate(registry, "min", "The smallest value.").add(Overload::aggregate(
        [Param::Any],
        |resolver, clauses, args| extreme(resolver, clauses, args, false),
    ));
    aggregate(registry, "max", "The largest value.").add(Overload::aggregate(
        [Param::Any],
        |resolver, clauses, args| extreme(resolver, clauses, args, true),
    ));
    registry
        .internal("float_to_ordinal")
        .add(scalar!(|value: Float8| -> Int8 {
            let value = if value.is_nan() {
                f64::NAN.abs()
            } else {
                value
            };
            flip_negative(value.to_bits().cast_signed())
        }));
    registry
        .internal("ordinal_to_float")
        .add(scalar!(|ordinal: Int8| -> Float8 {
            f64::from_bits(flip_negative(ordinal).cast_unsigned())
        }));
}

/// Turns the bits of a float into an integer that has the same order, and back.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn extreme(
    resolver: &Resolver,
    clauses: &AggregateCall,
    args: Vec<Typed>,
    is_max: bool,
) -> Result<Typed> {
    let [value] = exactly(args)?;
    let clauses = clauses.as_set();
    let ty = match value.ty.clone() {
        Type::Varchar => Type::Text,
        ty => ty,
    };
    let function = if is_max { max_udaf() } else { min_udaf() };
    if ty.is_float() {
        let ordinal = resolver.call("float_to_ordinal", [value])?;
        let best = Typed::new(clauses.apply(function, vec![ordinal.expr]), Type::Int8);
        return resolver.cast(resolver.call("ordinal_to_float", [best])?, &ty);
    }
    if !resolver.needs_key(&ty)? && !ty.data_type().is_nested() {
        return Ok(Typed::new(clauses.apply(function, vec![value.expr]), ty));
    }
    let key = resolver.sort_key(value.clone())?;
    let best = clauses.apply(by_key_udf(is_max), vec![value.expr, key.expr]);
    Ok(Typed::new(best, ty))
}

/// `max_by_key(value, key)` or `min_by_key(value, key)`.
pub(super) fn by_key_udf(is_max: bool) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(ByKeyFunc {
        is_max,
        signature: Signature::any(2, Volatility::Immutable),
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ByKeyFunc {
    is_max: bool,
    signature: Signature,
}

impl ByKeyFunc {
    fn start(&self, args: &AccumulatorArgs) -> DfResult<Extremes> {
        let [value, key] = args.expr_fields else {
            return internal_err!("{} takes a value and its key", self.name());
        };
        Ok(Extremes {
            is_max: self.is_max,
            values: Encoding::try_new(value.data_type())?,
            keys: Encoding::try_new(key.data_type())?,
            best: Vec::new(),
            bytes: 0,
        })
    }
}

impl AggregateUDFImpl for ByKeyFunc {
    fn name(&self) -> &str {
        if self.is_max {
            "max_by_key"
        } else {
            "min_by_key"
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> DfResult<DataType> {
        Ok(types.first().cloned().unwrap_or(DataType::Null))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DfResult<Vec<FieldRef>> {
        let mut fields = Vec::new();
        for (part, arg) in ["value", "key"].into_iter().zip(args.input_fields) {
            let name = format!("{}[{part}]", args.name);
            fields.push(Arc::new(Field::new(name, arg.data_type().clone(), true)));
        }
        Ok(fields)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        let mut extremes = self.start(&args)?;
        extremes.best.push(None);
        Ok(Box::new(extremes))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> DfResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.start(&args)?))
    }
}

/// Turns the values of one type into bytes that have their order, and back.
#[derive(Debug)]
struct Encoding {
    converter: RowConverter,
    null: OwnedRow,
}

impl Encoding {
    fn try_new(data_type: &DataType) -> DfResult<Self> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let null = converter.convert_columns(&[new_null_array(data_type, 1)])?;
        let null = null.row(0).owned();
        Ok(Self { converter, null })
    }

    fn decode<'a>(&self, rows: impl Iterator<Item = Option<&'a OwnedRow>>) -> DfResult<ArrayRef> {
        let rows: Vec<_> = rows.map(|row| row.unwrap_or(&self.null).row()).collect();
        Ok(self.converter.convert_rows(rows)?.swap_remove(0))
    }
}

#[derive(Debug)]
struct Best {
    value: OwnedRow,
    key: OwnedRow,
}

impl Best {
    fn size(&self) -> usize {
        self.value.as_ref().len() + self.key.as_ref().len()
    }
}

/// The best value of each group so far. Of equal ones it is the last, as in PostgreSQL.
#[derive(Debug)]
struct Extremes {
    is_max: bool,
    values: Encoding,
    keys: Encoding,
    best: Vec<Option<Best>>,
    /// The memory that the values and keys in `best` take.
    bytes: usize,
}

impl Extremes {
    /// Considers the values and keys in `args`, of which a NULL value counts for nothing.
    fn update(&mut self, args: &[ArrayRef], group_of: impl Fn(usize) -> usize) -> DfResult<()> {
        let (values, keys) = args.split_at(1);
        let encoded_values = self.values.converter.convert_columns(values)?;
        let encoded_keys = self.keys.converter.convert_columns(keys)?;
        for (row, key) in encoded_keys.iter().enumerate() {
            let best = &mut self.best[group_of(row)];
            let is_worse = best.as_ref().is_some_and(|best| match self.is_max {
                true => key < best.key.row(),
                false => key > best.key.row(),
            });
            if !is_worse && values[0].is_valid(row) {
                let better = Best {
                    value: encoded_values.row(row).owned(),
                    key: key.owned(),
                };
                self.bytes += better.size();
                self.bytes -= best.replace(better).map_or(0, |old| old.size());
            }
        }
        Ok(())
    }

    /// The values and the keys of `best`.
    fn decode(&self, best: &[Option<Best>]) -> DfResult<Vec<ArrayRef>> {
        let values = best.iter().map(|own| own.as_ref().map(|own| &own.value));
        let keys = best.iter().map(|own| own.as_ref().map(|own| &own.key));
        Ok(vec![self.values.decode(values)?, self.keys.decode(keys)?])
    }
}

impl Accumulator for Extremes {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DfResult<()> {
        self.update(args, |_| 0)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.update(states, |_| 0)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        let columns = self.decode(&self.best)?;
        let first = |column: &ArrayRef| scalar_at(column, 0);
        columns.iter().map(first).collect()
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        Ok(Accumulator::state(self)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

impl GroupsAccumulator for Extremes {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DfResult<()> {
        let states = self.convert_to_state(args, filter)?;
        GroupsAccumulator::merge_batch(self, &states, groups, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.best.resize_with(count, || None);
        self.update(states, |row| groups[row])
    }

    fn convert_to_state(
        &self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        let mut states = args.to_vec();
        if let Some(filter) = filter {
            let is_dropped = match filter.nulls() {
                Some(_) => not(&prep_null_mask_filter(filter))?,
                None => not(filter)?,
            };
            states[0] = nullif(&states[0], &is_dropped)?;
        }
        Ok(states)
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        let best = emit.take_needed(&mut self.best);
        self.bytes -= best.iter().flatten().map(Best::size).sum::<usize>();
        self.decode(&best)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        Ok(GroupsAccumulator::state(self, emit)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes + self.best.capacity() * size_of::<Option<Best>>()
    }
}
