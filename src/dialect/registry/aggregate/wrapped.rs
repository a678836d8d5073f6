//! An aggregate inside another, which makes as many accumulators of it as it needs.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;

/// A function and the arguments of one call of it.
#[derive(Debug)]
pub(super) struct Wrapped {
    pub(super) function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    ignore_nulls: bool,
    is_distinct: bool,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
}

impl Wrapped {
    /// A call of `function` with the first `count` arguments of `outer`.
    pub(super) fn new(function: &Arc<AggregateUDF>, outer: &AccumulatorArgs, count: usize) -> Self {
        Self {
            function: Arc::clone(function),
            return_field: Arc::clone(&outer.return_field),
            schema: outer.schema.clone(),
            ignore_nulls: outer.ignore_nulls,
            is_distinct: outer.is_distinct,
            exprs: outer.exprs.iter().take(count).cloned().collect(),
            fields: outer.expr_fields.iter().take(count).cloned().collect(),
        }
    }

    pub(super) fn args(&self) -> AccumulatorArgs<'_> {
        AccumulatorArgs {
            return_field: Arc::clone(&self.return_field),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        }
    }

    pub(super) fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(self.args())
    }
}

/// The types that `function` takes arguments of `types` as.
pub(super) fn coerce_arguments(
    function: &AggregateUDF,
    types: &[DataType],
) -> Result<Vec<DataType>> {
    let field = |own: &DataType| Arc::new(Field::new("", own.clone(), true));
    let fields: Vec<FieldRef> = types.iter().map(field).collect();
    let coerced = fields_with_udf(&fields, function)?;
    Ok(coerced.iter().map(|own| own.data_type().clone()).collect())
}
