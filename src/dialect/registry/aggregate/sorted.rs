//! `ORDER BY` and `DISTINCT` for any aggregate.
//!
//! The wrapper keeps each row with its sort keys. At the end it sorts each group, drops duplicates,
//! and hands what is left to the aggregate. So the calls of one query may all have different
//! orders, and their input may be in any order and in any number of partitions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, LargeBinaryArray, UInt64Array};
use datafusion::arrow::compute::{SortOptions, take_arrays};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::cast::{as_large_binary_array, as_struct_array};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::functions::core::r#struct;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
    SortExpr, lit,
};
use datafusion::physical_expr::expressions::Literal;

use super::grouped_rows::{Gathered, GroupedRows, list_field};
use super::wrapped::{Wrapped, coerce_arguments};

/// How many arguments the wrapper has after those of the aggregate. See [`arguments`].
const OWN_ARGUMENTS: usize = 2;

/// Duplicates are dropped early once there are this many rows, and again whenever the rows double.
const MIN_ROWS_TO_THIN: usize = 1 << 16;

const DISTINCT: u8 = 1;
const DESCENDING: u8 = 1;
const NULLS_FIRST: u8 = 2;

/// The wrapper's own arguments: a struct of the sort keys, and a constant. That has a byte of flags
/// for the call, and then one for each key.
pub(super) fn arguments(order: &[SortExpr], distinct_keys: &[Expr]) -> [Expr; OWN_ARGUMENTS] {
    let mut keys = Vec::new();
    let mut flags = vec![u8::from(!distinct_keys.is_empty()) * DISTINCT];
    for sort in order {
        keys.push(sort.expr.clone());
        flags.push(u8::from(!sort.asc) * DESCENDING + u8::from(sort.nulls_first) * NULLS_FIRST);
    }
    for key in distinct_keys {
        if !keys.contains(key) {
            keys.push(key.clone());
            flags.push(0);
        }
    }
    [r#struct().call(keys), lit(flags)]
}

/// An aggregate over sorted rows.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct SortedFunc {
    name: String,
    function: Arc<AggregateUDF>,
    signature: Signature,
}

impl SortedFunc {
    pub(super) fn wrap(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self {
            name: format!("sorted_{}", function.name()),
            signature: Signature::user_defined(function.signature().volatility),
            function,
        }))
    }

    fn start(&self, args: &AccumulatorArgs) -> Result<SortedRows> {
        let constant = args.exprs.last().and_then(|own| own.downcast_ref());
        let key_type = args
            .expr_fields
            .iter()
            .nth_back(1)
            .map(|own| own.data_type());
        let (Some(ScalarValue::Binary(Some(flags))), Some(DataType::Struct(keys))) =
            (constant.map(Literal::value), key_type)
        else {
            return internal_err!("{} lacks its sort keys", self.name);
        };
        let mut sort_fields = Vec::new();
        for (key, flags) in keys.iter().zip(flags.iter().skip(1)) {
            let options = SortOptions::new(flags & DESCENDING != 0, flags & NULLS_FIRST != 0);
            sort_fields.push(SortField::new_with_options(
                key.data_type().clone(),
                options,
            ));
        }
        Ok(SortedRows {
            inner: Wrapped::new(&self.function, args, passed_on(args.exprs).len()),
            converter: RowConverter::new(sort_fields)?,
            is_distinct: flags.first() == Some(&DISTINCT),
            rows: GroupedRows::new(kept_types(args.expr_fields)),
            thin_at: MIN_ROWS_TO_THIN,
        })
    }
}

/// Those of the wrapper's arguments that are the aggregate's.
fn passed_on<T>(args: &[T]) -> &[T] {
    &args[..args.len().saturating_sub(OWN_ARGUMENTS)]
}

/// What is kept of a row: the aggregate's arguments, and all the keys as one string of bytes.
fn kept_types(args: &[FieldRef]) -> Vec<DataType> {
    let types = passed_on(args).iter().map(|arg| arg.data_type().clone());
    types.chain([DataType::LargeBinary]).collect()
}

impl AggregateUDFImpl for SortedFunc {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let mut coerced = coerce_arguments(&self.function, passed_on(types))?;
        coerced.extend_from_slice(&types[coerced.len()..]);
        Ok(coerced)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(passed_on(types))
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(passed_on(fields))
    }

    fn is_nullable(&self) -> bool {
        self.function.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = kept_types(args.input_fields);
        let field = |(index, own)| list_field(&format!("{}[{index}]", args.name), own);
        Ok(types.iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.start(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.start(&args)?))
    }
}

#[derive(Debug)]
struct SortedRows {
    inner: Wrapped,
    converter: RowConverter,
    is_distinct: bool,
    rows: GroupedRows,
    /// How many rows there may be before duplicates are dropped.
    thin_at: usize,
}

impl SortedRows {
    /// The columns that are kept of `args`.
    fn encode(&self, args: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let mut columns = passed_on(args).to_vec();
        let keys = args.get(columns.len()).ok_or_else(no_keys)?;
        let keys = self
            .converter
            .convert_columns(as_struct_array(keys)?.columns())?;
        columns.push(Arc::new(LargeBinaryArray::from_iter_values(keys.iter())));
        Ok(columns)
    }

    /// `rows` with each group in order, and without duplicates if the call says `DISTINCT`.
    fn sort(&self, rows: &Gathered) -> Result<Gathered> {
        let keys = as_large_binary_array(rows.columns.last().ok_or_else(no_keys)?)?;
        let mut order = Vec::new();
        let mut offsets = vec![0];
        let mut group = Vec::new();
        for ends in rows.offsets.windows(2) {
            group.extend((ends[0]..ends[1]).map(|row| SortEntry::new(keys.value(row), row)));
            group.sort_unstable();
            if self.is_distinct {
                group.dedup_by_key(|entry| entry.key);
            }
            order.extend(group.drain(..).map(|entry| entry.row as u64));
            offsets.push(order.len());
        }
        let columns = take_arrays(&rows.columns, &UInt64Array::from(order), None)?;
        Ok(Gathered { columns, offsets })
    }

    /// Keeps the memory of a `DISTINCT` call in proportion to its distinct rows.
    fn thin(&mut self) -> Result<()> {
        if self.is_distinct && self.rows.len() >= self.thin_at {
            let rows = self.rows.take(EmitTo::All)?;
            let rows = self.sort(&rows)?;
            let group_count = rows.offsets.len() - 1;
            self.rows
                .push(&rows.columns, &rows.groups(), None, group_count)?;
            self.thin_at = MIN_ROWS_TO_THIN.max(2 * self.rows.len());
        }
        Ok(())
    }

    /// The aggregate of the sorted `rows` from `start` up to `end`.
    fn aggregate(&self, rows: &Gathered, start: usize, end: usize) -> Result<ScalarValue> {
        let (_, args) = rows.columns.split_last().ok_or_else(no_keys)?;
        let args: Vec<ArrayRef> = args
            .iter()
            .map(|arg| arg.slice(start, end - start))
            .collect();
        let mut accumulator = self.inner.accumulator()?;
        accumulator.update_batch(&args)?;
        accumulator.evaluate()
    }
}

/// Orders rows by key, and equal ones by arrival.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortEntry<'a> {
    /// The start of the key, which settles most comparisons without a look at other memory.
    prefix: u128,
    key: &'a [u8],
    row: usize,
}

impl<'a> SortEntry<'a> {
    fn new(key: &'a [u8], row: usize) -> Self {
        let mut prefix = [0; 16];
        let length = key.len().min(prefix.len());
        prefix[..length].copy_from_slice(&key[..length]);
        let prefix = u128::from_be_bytes(prefix);
        Self { prefix, key, row }
    }
}

fn no_keys() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("an aggregate lost its sort keys")
}

impl Accumulator for SortedRows {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.rows.push_ungrouped(&self.encode(args)?)?;
        self.thin()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.rows.merge_ungrouped(states)?;
        self.thin()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.rows.ungrouped()?.scalars()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let rows = self.rows.ungrouped()?;
        let rows = self.sort(&rows)?;
        self.aggregate(&rows, 0, rows.offsets[1])
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.size()
    }
}

impl GroupsAccumulator for SortedRows {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.rows
            .push(&self.encode(args)?, groups, filter, group_count)?;
        self.thin()
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.rows.merge(states, groups, count)?;
        self.thin()
    }

    fn convert_to_state(
        &self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        GroupedRows::singletons(&self.encode(args)?, filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.rows.take(emit)?.lists()
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let rows = self.rows.take(emit)?;
        let rows = self.sort(&rows)?;
        let function = &self.inner.function;
        if function.groups_accumulator_supported(self.inner.args()) {
            let (_, args) = rows.columns.split_last().ok_or_else(no_keys)?;
            let groups = rows.groups();
            let group_count = rows.offsets.len() - 1;
            // Without a filter, an accumulator may take it that every group has a row.
            let all = BooleanArray::from(vec![true; groups.len()]);
            let mut accumulator = function.create_groups_accumulator(self.inner.args())?;
            accumulator.update_batch(args, &groups, Some(&all), group_count)?;
            return accumulator.evaluate(EmitTo::All);
        }
        let mut results = Vec::new();
        for ends in rows.offsets.windows(2) {
            results.push(self.aggregate(&rows, ends[0], ends[1])?);
        }
        if results.is_empty() {
            return ScalarValue::try_from(self.inner.args().return_type())?.to_array_of_size(0);
        }
        ScalarValue::iter_to_array(results)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.size()
    }
}
