//! Keeping the ids of the columns that files store as bytes, and that are read as text: Parquet's
//! `UUID` and `ENUM`. Users have stored ids that were made from those bytes.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference};
use datafusion::functions::expr_fn::{decode, replace};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit};

use super::tables::{OpenTable, Tables};
use crate::Result;
use crate::dialect::{is_id, unconverted};
use crate::plan::{lineage, thread};

/// By table and column, the type in which each such column is stored.
type StoredTypes = HashMap<(TableReference, String), DataType>;

/// `plan`, in which `id_from` takes those columns of `tables` as their bytes.
pub(super) async fn hash_bytes(plan: LogicalPlan, tables: &Tables) -> Result<LogicalPlan> {
    let mut stored = StoredTypes::new();
    for (name, table) in tables {
        if let OpenTable::Files(table) = table {
            for (column, data_type) in table.hashed_as_bytes().await? {
                stored.insert((name.clone(), column), data_type);
            }
        }
    }
    if stored.is_empty() {
        return Ok(plan);
    }
    let rewritten = thread::run(async move {
        plan.transform_up_with_subqueries(|step| rewrite_step(step, &stored))
    });
    Ok(rewritten.await??.data)
}

fn rewrite_step(
    step: LogicalPlan,
    stored: &StoredTypes,
) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    let inputs: Vec<LogicalPlan> = step.inputs().into_iter().cloned().collect();
    let stored_type = |column: &Column| {
        let source_in = |input: &LogicalPlan| {
            let index = input.schema().maybe_index_of_column(column)?;
            lineage::sources_of(input, index).into_iter().next()
        };
        stored.get(&inputs.iter().find_map(source_in)?)
    };
    let rewrite_call = |mut expr: Expr| {
        let makes_id = is_id(&expr);
        if let (true, Expr::ScalarFunction(call)) = (makes_id, &mut expr) {
            for argument in &mut call.args {
                if let Some(data_type) = unconverted(argument).try_as_col().and_then(stored_type) {
                    *argument = as_bytes(argument.clone(), data_type);
                }
            }
        }
        Ok(Transformed::new_transformed(expr, makes_id))
    };
    let names = NamePreserver::new(&step);
    step.map_expressions(|expr| {
        let name = names.save(&expr);
        let rewritten = expr.transform_up(rewrite_call)?;
        Ok(rewritten.update_data(|expr| name.restore(expr)))
    })
}

/// The bytes of `text`, which a file stores in the type `stored`.
fn as_bytes(text: Expr, stored: &DataType) -> Expr {
    match stored {
        DataType::FixedSizeBinary(_) => decode(replace(text, lit("-"), lit("")), lit("hex")),
        _ => cast(text, DataType::BinaryView),
    }
}
