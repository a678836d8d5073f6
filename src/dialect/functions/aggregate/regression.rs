//! The statistics of two variables: `corr`, `covar_*` and `regr_*`.
//!
//! One aggregate gathers the [`Moments`] of the pairs in which neither is NULL, and a kernel for
//! each function computes its result from them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, ListArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::cast::{as_float64_array, as_list_array};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::aggregate;
use crate::dialect::registry::kernel::{ArrayOf, Float8};
use crate::dialect::registry::{AggregateCall, Overload, Registry, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// Registers the aggregate `$name`, whose result is `$formula` of the moments of at least one pair.
macro_rules! statistic {
    ($registry:ident, $name:literal, $summary:literal, |$moments:ident| $formula:expr) => {
        $registry
            .internal(concat!($name, "_of_moments"))
            .add(scalar!(|numbers: ArrayOf<Float8>| -> Option<Float8> {
                let $moments = Moments::from_numbers(numbers.into_iter());
                if $moments.count > 0.0 { $formula } else { None }
            }));
        aggregate($registry, $name, $summary).add(Overload::aggregate(
            [Type::Float8, Type::Float8],
            |resolver, clauses, args| {
                resolver.call(concat!($name, "_of_moments"), [moments(clauses, args)])
            },
        ));
    };
}

#[rustfmt::skip]
pub(super) fn register(registry: &mut Registry) {
    statistic!(registry, "regr_avgx", "The average of x, in `regr_avgx(y, x)`.",
        |own| Some(own.x / own.count));
    statistic!(registry, "regr_avgy", "The average of y, in `regr_avgy(y, x)`.",
        |own| Some(own.y / own.count));
    statistic!(registry, "regr_sxx", "The sum of the squared deviations of x.", |own| Some(own.xx));
    statistic!(registry, "regr_syy", "The sum of the squared deviations of y.", |own| Some(own.yy));
    statistic!(registry, "regr_sxy", "The sum of the products of the deviations of x and y.",
        |own| Some(own.xy));
    statistic!(registry, "covar_pop", "The covariance of a population.",
        |own| Some(own.xy / own.count));
    statistic!(registry, "covar_samp", "The covariance of a sample.",
        |own| (own.count > 1.0).then(|| own.xy / (own.count - 1.0)));
    statistic!(registry, "corr", "The correlation coefficient.",
        |own| (own.xx != 0.0 && own.yy != 0.0).then(|| own.xy / (own.xx * own.yy).sqrt()));
    statistic!(registry, "regr_r2", "The square of the correlation coefficient.",
        |own| (own.xx != 0.0).then(|| own.determination()));
    statistic!(registry, "regr_slope", "The slope of the least-squares line.",
        |own| (own.xx != 0.0).then(|| own.xy / own.xx));
    statistic!(registry, "regr_intercept", "Where the least-squares line meets the y axis.",
        |own| (own.xx != 0.0).then(|| (own.y - own.x * own.xy / own.xx) / own.count));

    aggregate(registry, "regr_count", "How many pairs there are in which neither is NULL.").add(
        Overload::aggregate([Type::Float8, Type::Float8], super::counting::count),
    );
}

fn moments(clauses: &AggregateCall, args: Vec<Typed>) -> Typed {
    let args = args.into_iter().map(|arg| arg.expr).collect();
    Typed::new(
        clauses.apply(moments_udf(), args),
        Type::array(Type::Float8),
    )
}

/// The sums of some pairs, and of the products of their deviations from the means.
#[derive(Debug, Clone, Copy, Default)]
struct Moments {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    fn from_numbers(mut numbers: impl Iterator<Item = Option<f64>>) -> Self {
        let mut next = || numbers.next().flatten().unwrap_or_default();
        Self {
            count: next(),
            x: next(),
            y: next(),
            xx: next(),
            yy: next(),
            xy: next(),
        }
    }

    fn numbers(&self) -> [Option<f64>; 6] {
        [self.count, self.x, self.y, self.xx, self.yy, self.xy].map(Some)
    }

    fn determination(&self) -> f64 {
        if self.yy == 0.0 {
            return 1.0;
        }
        self.xy * self.xy / (self.xx * self.yy)
    }

    /// Adds a pair, by the method of Youngs and Cramer.
    fn add(&mut self, x: f64, y: f64) -> Result<()> {
        let before = *self;
        self.count += 1.0;
        self.x += x;
        self.y += y;
        if before.count > 0.0 {
            let dx = x * self.count - self.x;
            let dy = y * self.count - self.y;
            let scale = 1.0 / (self.count * before.count);
            self.xx += dx * dx * scale;
            self.yy += dy * dy * scale;
            self.xy += dx * dy * scale;
        }
        if !x.is_finite() {
            self.xx = f64::NAN;
            self.xy = f64::NAN;
        }
        if !y.is_finite() {
            self.yy = f64::NAN;
            self.xy = f64::NAN;
        }
        self.check_overflow()
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let dx = self.x / self.count - other.x / other.count;
            let dy = self.y / self.count - other.y / other.count;
            let weight = self.count * other.count / (self.count + other.count);
            self.count += other.count;
            self.x += other.x;
            self.y += other.y;
            self.xx += other.xx + weight * dx * dx;
            self.yy += other.yy + weight * dy * dy;
            self.xy += other.xy + weight * dx * dy;
        }
        self.check_overflow()
    }

    /// An infinite argument makes the products NaN, so an infinite product has overflowed.
    fn check_overflow(&self) -> Result<()> {
        if self.xx.is_infinite() || self.yy.is_infinite() || self.xy.is_infinite() {
            return Err(
                Error::invalid("a sum of squares is too large for double precision")
                    .with_help("divide the values by a constant first"),
            );
        }
        Ok(())
    }
}

/// `pair_moments(y, x)`, whose result and state are the numbers of the [`Moments`].
pub(super) fn moments_udf() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(MomentsFunc {
        signature: Signature::exact(vec![DataType::Float64; 2], Volatility::Immutable),
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MomentsFunc {
    signature: Signature,
}

impl AggregateUDFImpl for MomentsFunc {
    fn name(&self) -> &str {
        "pair_moments"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::new_list(DataType::Float64, true))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        Ok(Box::new(GroupMoments(vec![Moments::default()])))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> DfResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(GroupMoments(Vec::new())))
    }
}

/// The moments of each group.
#[derive(Debug)]
struct GroupMoments(Vec<Moments>);

impl GroupMoments {
    fn add(
        &mut self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
        group_of: impl Fn(usize) -> usize,
    ) -> DfResult<()> {
        let pairs = as_float64_array(&args[0])?
            .iter()
            .zip(as_float64_array(&args[1])?);
        for (row, pair) in pairs.enumerate() {
            if let (Some(y), Some(x)) = pair
                && filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
            {
                self.0[group_of(row)].add(x, y)?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], group_of: impl Fn(usize) -> usize) -> DfResult<()> {
        let lists = as_list_array(&states[0])?;
        let numbers = as_float64_array(lists.values())?;
        for (row, ends) in lists.value_offsets().windows(2).enumerate() {
            let own = &numbers.values()[ends[0] as usize..ends[1] as usize];
            self.0[group_of(row)].merge(Moments::from_numbers(own.iter().copied().map(Some)))?;
        }
        Ok(())
    }
}

fn as_lists(moments: &[Moments]) -> ListArray {
    ListArray::from_iter_primitive::<Float64Type, _, _>(
        moments.iter().map(|own| Some(own.numbers())),
    )
}

impl Accumulator for GroupMoments {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DfResult<()> {
        self.add(args, None, |_| 0)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        self.merge(states, |_| 0)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        Ok(ScalarValue::List(Arc::new(as_lists(&self.0))))
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

impl GroupsAccumulator for GroupMoments {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DfResult<()> {
        self.0.resize(group_count, Moments::default());
        self.add(args, filter, |row| groups[row])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.0.resize(count, Moments::default());
        self.merge(states, |row| groups[row])
    }

    fn convert_to_state(
        &self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DfResult<Vec<ArrayRef>> {
        let mut each = Self(vec![Moments::default(); args[0].len()]);
        each.add(args, filter, |row| row)?;
        GroupsAccumulator::state(&mut each, EmitTo::All)
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        Ok(Arc::new(as_lists(&emit.take_needed(&mut self.0))))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.0.capacity() * size_of::<Moments>()
    }
}
