//! `value operator ANY (array)` and `ALL`, for any operator that gives a boolean.
//!
//! The kernel pairs each value with each element of its array, and evaluates the operator over a
//! batch of such pairs. One pair that is true decides `ANY`, and one that is false decides `ALL`.
//! Short of that, a pair that is NULL makes the result NULL.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{not, take};
use datafusion::common::DFSchema;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Operator, col};
use datafusion::physical_expr::create_physical_expr;

use super::keys::encode;
use super::layout::{Arrays, position, reader};
use crate::dialect::registry::kernel::{Text, downcast};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// How many pairs are evaluated at once.
const BATCH_PAIRS: usize = 32_768;

/// The name of the column of the pairs' left operands.
const VALUE: &str = "value";

/// The name of the column of the pairs' right operands.
const ELEMENT: &str = "element";

pub(super) fn register(registry: &mut Registry) {
    // The arguments are the value, the array, and the operator's symbol as a constant.
    let kernel = |kernel| {
        let params = [Param::Any, Param::Array, Param::Is(Type::Text)];
        Overload::kernel(params, Returns::Is(Type::Bool), kernel)
    };
    registry
        .internal("any_element")
        .add(kernel(|call| quantify(call, true)));
    registry
        .internal("all_elements")
        .add(kernel(|call| quantify(call, false)));
}

/// `decisive` is the result of a pair that decides its row.
fn quantify(call: &Call, decisive: bool) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 1)?;
    let symbol = reader::<Text>(call, 2)?.get(0).unwrap_or_default();
    // An operator that reads the clock is not immutable, so none needs the run's instant.
    let resolver = Resolver::new(call.registry, 0, true);
    let value = Typed::new(col(VALUE), call.type_of(0)?.clone());
    let element = Typed::new(col(ELEMENT), arrays.element_type.clone());

    let is_membership = symbol == if decisive { "=" } else { "<>" };
    if is_membership && arrays.is_constant() && !arrays.elements.is_empty() {
        let keys = resolver.comparable(vec![value, element])?;
        let is_member = membership(call, &arrays, &keys)?;
        return Ok(Arc::new(if decisive {
            is_member
        } else {
            not(&is_member)?
        }));
    }

    let mut pairs = Pairs {
        test: operate(&resolver, value, symbol, element)?.expr,
        decisive,
        rows: Vec::new(),
        elements: Vec::new(),
        results: vec![Some(!decisive); call.rows],
    };
    for row in 0..call.rows {
        let Some(array) = arrays.get(row) else {
            pairs.results[row] = None;
            continue;
        };
        for index in array.range {
            pairs.rows.push(row);
            pairs.elements.push(index as u32);
            if pairs.rows.len() == BATCH_PAIRS {
                pairs.flush(call, &arrays)?;
            }
        }
    }
    pairs.flush(call, &arrays)?;
    Ok(Arc::new(BooleanArray::from(pairs.results)))
}

/// `left symbol right`.
fn operate(resolver: &Resolver, left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
    let comparison = match symbol {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => return resolver.call(symbol, [left, right]),
    };
    resolver.compare(left, comparison, right)
}

/// The pairs that wait to be tested, and what those before them gave.
struct Pairs {
    test: Expr,
    decisive: bool,
    /// The row of each pair.
    rows: Vec<usize>,
    /// The position of each pair's element.
    elements: Vec<u32>,
    /// The result of each row so far.
    results: Vec<Option<bool>>,
}

impl Pairs {
    fn flush(&mut self, call: &Call, arrays: &Arrays) -> Result<()> {
        let values = call.arg(0)?;
        let rows = self.rows.iter().map(|row| position(values, *row) as u32);
        let values = take(values, &UInt32Array::from_iter_values(rows), None)?;
        let elements = UInt32Array::from_iter_values(self.elements.drain(..));
        let elements = take(&arrays.elements, &elements, None)?;
        let tested = evaluate(&self.test, [(VALUE, values), (ELEMENT, elements)])?;
        for (row, outcome) in self.rows.drain(..).zip(downcast::<BooleanArray>(&tested)?) {
            if self.results[row] != Some(self.decisive) && outcome != Some(!self.decisive) {
                self.results[row] = outcome;
            }
        }
        Ok(())
    }
}

/// `= ANY` of one array for all rows, through a hash table. `keys` give the sort keys of the values
/// and of the elements.
fn membership(call: &Call, arrays: &Arrays, keys: &[Expr]) -> Result<BooleanArray> {
    let [value_key, element_key] = keys else {
        return Err(Error::internal("a comparison lost an operand"));
    };
    let values = call.column(0)?;
    let elements = &arrays.elements;
    let value_keys = encode(evaluate(value_key, [(VALUE, Arc::clone(&values))])?)?;
    let element_keys = encode(evaluate(element_key, [(ELEMENT, Arc::clone(elements))])?)?;
    let table: HashSet<&[u8]> = element_keys.iter().map(|key| key.data()).collect();
    let when_absent = (elements.null_count() == 0).then_some(false);
    let is_member = |row: usize| {
        if values.is_null(row) {
            None
        } else if table.contains(value_keys.row(row).data()) {
            Some(true)
        } else {
            when_absent
        }
    };
    Ok((0..call.rows).map(is_member).collect())
}

/// The values of `expr` over `columns`, each of which has a name.
fn evaluate<const N: usize>(expr: &Expr, columns: [(&str, ArrayRef); N]) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter(columns)?;
    let schema = DFSchema::try_from(batch.schema())?;
    let context = PhysicalPlanningContext::default();
    let physical = create_physical_expr(expr, &schema, &ExecutionProps::new(), &context)?;
    Ok(physical.evaluate(&batch)?.into_array(batch.num_rows())?)
}
