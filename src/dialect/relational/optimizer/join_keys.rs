//! Which conditions of a join become the keys of a hash table.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, JoinType, ScalarValue};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, lit};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::dialect::relational::steps::{as_equality, when};
use crate::dialect::relational::volatility::is_random;

/// Makes keys of the equalities between the two sides of a join.
///
/// DataFusion has one flag for whether all keys of a join match NULL with NULL, and its rules add
/// and move keys without regard to it. So the flag is never set: `IS NOT DISTINCT FROM` becomes two
/// keys that are never NULL.
#[derive(Debug)]
pub(super) struct ExtractJoinKeys;

impl OptimizerRule for ExtractJoinKeys {
    fn name(&self) -> &str {
        "extract_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else {
            return Ok(Transformed::no(plan));
        };
        let mut equalities = Vec::new();
        let mut others = Vec::new();
        let conditions = join.filter.take().map(split_conjunction_owned);
        for condition in conditions.unwrap_or_default() {
            match as_equalities(&condition, &join)? {
                Some(found) => equalities.extend(found),
                None => others.push(condition),
            }
        }
        join.filter = conjunction(equalities);
        let extracted = ExtractEquijoinPredicate::new().rewrite(LogicalPlan::Join(join), config)?;
        Ok(extracted.update_data(|mut plan| {
            if let LogicalPlan::Join(join) = &mut plan {
                for key in std::mem::take(&mut join.on) {
                    if join.on.iter().any(|earlier| is_named_alike(earlier, &key)) {
                        others.push(key.0.eq(key.1));
                    } else if !join.on.contains(&key) {
                        join.on.push(key);
                    }
                }
                join.filter = conjunction(join.filter.take().into_iter().chain(others));
            }
            plan
        }))
    }
}

/// Whether two pairs of keys have different expressions under one name, which leaves casts out.
/// DataFusion could not make a column of each.
fn is_named_alike(one: &(Expr, Expr), other: &(Expr, Expr)) -> bool {
    let clash =
        |a: &Expr, b: &Expr| a != b && a.schema_name().to_string() == b.schema_name().to_string();
    clash(&one.0, &other.0) || clash(&one.1, &other.1)
}

/// `condition` as comparisons by `=`, if it equates the two sides of `join`.
fn as_equalities(condition: &Expr, join: &Join) -> DfResult<Option<Vec<Expr>>> {
    let Some(equality) = as_equality(condition).filter(|_| !is_random(condition)) else {
        return Ok(None);
    };
    let left_schema = join.left.schema();
    let right_schema = join.right.schema();
    let sides =
        find_valid_equijoin_key_pair(&equality.left, &equality.right, left_schema, right_schema)?;
    let Some((left, right)) = sides else {
        return Ok(None);
    };
    if equality.op == Operator::Eq
        || !left.nullable(left_schema)?
        || !right.nullable(right_schema)?
    {
        return Ok(Some(vec![left.eq(right)]));
    }
    let (Some(left_value), Some(right_value)) = (
        never_null(&left, left_schema)?,
        never_null(&right, right_schema)?,
    ) else {
        return Ok(None);
    };
    let both_null = left.is_null().eq(right.is_null());
    Ok(Some(vec![left_value.eq(right_value), both_null]))
}

/// `value`, with some constant in the place of NULL, if its type has one.
fn never_null(value: &Expr, schema: &DFSchema) -> DfResult<Option<Expr>> {
    let data_type = value.get_type(schema)?;
    let constant = ScalarValue::new_default(&data_type).ok();
    let constant = constant.filter(|own| !own.is_null() && own.data_type() == data_type);
    Ok(constant.map(|own| when(value.clone().is_not_null(), value.clone(), Some(lit(own)))))
}

/// Repeats a key such as `a.x + b.x = c.x` in its join's filter. DataFusion's reordering of inner
/// joins forgets a key that fits none of the new joins, but it keeps every filter.
#[derive(Debug)]
pub(super) struct RepeatCompoundKeys;

impl OptimizerRule for RepeatCompoundKeys {
    fn name(&self) -> &str {
        "repeat_compound_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        let mut compound = Vec::new();
        if let LogicalPlan::Join(join) = &mut plan
            && join.join_type == JoinType::Inner
        {
            for (left, right) in &join.on {
                if left.column_refs().len() != 1 || right.column_refs().len() != 1 {
                    compound.push(left.clone().eq(right.clone()));
                }
            }
            join.filter = conjunction(join.filter.take().into_iter().chain(compound.clone()));
        }
        Ok(Transformed::new_transformed(plan, !compound.is_empty()))
    }
}
