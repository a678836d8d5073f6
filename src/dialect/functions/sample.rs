//! The draw of `TABLESAMPLE ... REPEATABLE`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use pramen_core::text::Printer;

use crate::Result;
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns};
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    let draw = Overload::kernel([Param::Any], Returns::Is(Type::Float8), repeatable_draw);
    registry.internal("repeatable_draw").add(draw.variadic());
}

/// For each row, a number from 0 up to 1 that depends on nothing but its arguments' values.
fn repeatable_draw(call: &Call) -> Result<ArrayRef> {
    let columns = (0..call.args.len()).map(|index| call.column(index));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut printers = Vec::new();
    for (column, ty) in columns.iter().zip(call.types) {
        printers.push(Printer::try_new(&Arc::new(ty.field("")), column)?);
    }
    let mut draws = Vec::with_capacity(call.rows);
    let mut text = String::new();
    for row in 0..call.rows {
        text.clear();
        for printer in &printers {
            if !printer.is_null(row) {
                printer.write(row, &mut text)?;
            }
            text.push('\0');
        }
        let [a, b, c, d, ..] = *blake3::hash(text.as_bytes()).as_bytes();
        draws.push(f64::from(u32::from_le_bytes([a, b, c, d])) / 2_f64.powi(32));
    }
    Ok(Arc::new(Float64Array::from(draws)))
}
