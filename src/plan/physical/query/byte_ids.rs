//! Keeping the ids of the columns that files store as bytes, and that are read as text: Parquet's
//! `UUID` and `ENUM`. Users have stored ids that were made from those bytes.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference};
use datafusion::functions::expr_fn::{decode, replace};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit};
use pramen_core::error::shown;

use super::tables::{OpenTable, Tables};
use crate::dialect::{is_id, unconverted};
use crate::plan::used_names::UsedNames;
use crate::plan::{lineage, thread};
use crate::{Error, Result};

/// By table and column, the type in which each such column is stored; `Null` for a list or a
/// struct that has such values within it.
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
    let rewrite = async move {
        let with_arguments = |argument: Replacement| {
            let rewrite = |step| rewrite_step(step, &stored, argument);
            Ok::<_, Error>(plan.clone().transform_up_with_subqueries(rewrite)?.data)
        };
        let others = UsedNames::of(&with_arguments(|_, _| lit(0))?)?.in_ids;
        match stored
            .keys()
            .map(|(_, name)| name)
            .filter(|name| others.contains(*name))
            .min()
        {
            Some(name) => Err(changed_ids(name)),
            None => with_arguments(as_bytes),
        }
    };
    thread::run(rewrite).await?
}

/// The refusal of ids that are computed from the column `name` by way of other expressions.
fn changed_ids(name: &str) -> Error {
    Error::invalid(format!(
        "id_from takes a value that comes from a UUID or an ENUM in column {}, which could be \
         hashed \
         as bytes or as text",
        shown(name)
    ))
    .with_help(
        "declare the column in CREATE EXTERNAL TABLE: with BYTEA for those, to get the ids of \
         pramen's \
         first version; or else with UUID or TEXT",
    )
}

/// What takes the place of an argument, given the type that its column is stored in.
type Replacement = fn(Expr, &DataType) -> Expr;

fn rewrite_step(
    step: LogicalPlan,
    stored: &StoredTypes,
    replacement: Replacement,
) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    let inputs: Vec<LogicalPlan> = step.inputs().into_iter().cloned().collect();
    let stored_type = |column: &Column| {
        let source_in = |input: &LogicalPlan| {
            let index = input.schema().maybe_index_of_column(column)?;
            lineage::sources_of(input, index).into_iter().next()
        };
        let stored = stored.get(&inputs.iter().find_map(source_in)?);
        stored.filter(|data_type| data_type.is_binary())
    };
    let rewrite_call = |mut expr: Expr| {
        let makes_id = is_id(&expr);
        if let (true, Expr::ScalarFunction(call)) = (makes_id, &mut expr) {
            for argument in &mut call.args {
                if let Some(data_type) = unconverted(argument).try_as_col().and_then(stored_type) {
                    *argument = replacement(argument.clone(), data_type);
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
