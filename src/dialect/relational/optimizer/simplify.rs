//! The simplifications of expressions that hold for every value, NULL included.
//!
//! DataFusion's own simplifier takes NULL for false in `IN` lists, drops casts that round, and
//! turns `CASE` into `AND` and `OR`, which evaluate every branch. It is used here only on constants
//! and on casts that lose nothing.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{
    conjunction, disjunction, merge_schema, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    Between, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// A list of up to this many values is quicker to test by `=` than by hashing.
const MAX_SHORT_LIST: usize = 3;

#[derive(Debug)]
pub(super) struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        let schema = match &plan {
            LogicalPlan::TableScan(scan) => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
            }
            _ => merge_schema(&plan.inputs()),
        };
        let simplifier = Simplifier::new(Arc::new(schema), config);
        let names = NamePreserver::new(&plan);
        let simplify = |expr: Expr| {
            let name = names.save(&expr);
            Ok(simplifier
                .simplify(expr)?
                .update_data(|new| name.restore(new)))
        };
        plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(simplify),
            _ => simplify(expr),
        })
    }
}

/// Simplifies expressions over the columns of one schema.
pub(super) struct Simplifier {
    context: SimplifyContext,
    datafusion: ExprSimplifier,
}

impl Simplifier {
    pub(super) fn new(schema: DFSchemaRef, config: &dyn OptimizerConfig) -> Self {
        let context = SimplifyContext::builder()
            .with_schema(schema)
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time())
            .build();
        Self {
            datafusion: ExprSimplifier::new(context.clone()),
            context,
        }
    }

    pub(super) fn simplify(&self, expr: Expr) -> DfResult<Transformed<Expr>> {
        expr.transform_up(|part| self.simplify_top(part))
    }

    /// Simplifies an expression whose parts are simplified already.
    fn simplify_top(&self, expr: Expr) -> DfResult<Transformed<Expr>> {
        if is_operation_on_constants(&expr)? || self.compares_widened_column(&expr) {
            return Ok(Transformed::yes(self.datafusion.simplify(expr)?));
        }
        let simpler = match &expr {
            Expr::BinaryExpr(binary) => simplify_binary(binary),
            Expr::Not(operand) => negation(operand),
            Expr::Between(between) => as_comparisons(between),
            Expr::InList(list) => as_equalities(list),
            Expr::ScalarFunction(call) => self.expand_call(call)?,
            _ => None,
        };
        match simpler {
            Some(simpler) => Ok(Transformed::yes(simpler)),
            None => Ok(Transformed::no(expr)),
        }
    }

    /// Some functions, such as `coalesce`, can be evaluated only as what they rewrite themselves
    /// to.
    fn expand_call(&self, call: &ScalarFunction) -> DfResult<Option<Expr>> {
        match call.func.simplify(call.args.clone(), &self.context)? {
            ExprSimplifyResult::Simplified(new) => Ok(Some(new)),
            ExprSimplifyResult::Original(_) => Ok(None),
        }
    }

    /// Whether `expr` compares a constant with a column under a cast that keeps every value apart
    /// and in order. Without the cast, a scan can use the comparison.
    fn compares_widened_column(&self, expr: &Expr) -> bool {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
            return false;
        };
        let (Expr::Cast(cast), Some(constant)) = (left.as_ref(), right.as_literal()) else {
            return false;
        };
        let (Some(_), Ok(from)) = (
            cast.expr.try_as_col(),
            cast.expr.get_type(self.context.schema()),
        ) else {
            return false;
        };
        let is_lossless = match constant.data_type() {
            DataType::Int64 => from.is_signed_integer(),
            DataType::Int32 => matches!(from, DataType::Int8 | DataType::Int16),
            to => to.is_string() && from.is_string(),
        };
        is_comparison(*op) && is_lossless
    }
}

fn is_operation_on_constants(expr: &Expr) -> DfResult<bool> {
    let mut are_constants = !matches!(
        expr,
        Expr::Literal(..)
            | Expr::Column(_)
            | Expr::Alias(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::GroupingSet(_)
            | Expr::ScalarSubquery(_)
    );
    expr.apply_children(|child| {
        are_constants &= child.as_literal().is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(are_constants && !expr.is_volatile_node())
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

fn as_bool(expr: &Expr) -> Option<bool> {
    match expr.as_literal()? {
        ScalarValue::Boolean(value) => *value,
        _ => None,
    }
}

fn simplify_binary(binary: &BinaryExpr) -> Option<Expr> {
    let left = binary.left.as_ref();
    let right = binary.right.as_ref();
    if is_comparison(binary.op) {
        let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
        if is_null(left) || is_null(right) {
            return Some(lit(ScalarValue::Boolean(None)));
        }
        let swapped = binary.op.swap().filter(|_| left.as_literal().is_some())?;
        return Some(binary_expr(right.clone(), swapped, left.clone()));
    }
    // The value of one side that decides the whole.
    let decisive = match binary.op {
        Operator::And => false,
        Operator::Or => true,
        _ => return None,
    };
    match (as_bool(left), as_bool(right)) {
        (Some(value), _) | (_, Some(value)) if value == decisive => Some(lit(decisive)),
        (Some(_), _) => Some(right.clone()),
        (_, Some(_)) => Some(left.clone()),
        _ if binary.op == Operator::Or => factor_out(left, right),
        _ => None,
    }
}

/// `(a AND b) OR (a AND c)` as `a AND (b OR c)`, in which `a` may be the key of a join.
fn factor_out(left: &Expr, right: &Expr) -> Option<Expr> {
    let in_right = split_conjunction(right);
    let mut common = split_conjunction(left);
    common.retain(|part| in_right.contains(part) && !part.is_volatile());
    let factor = conjunction(common.iter().copied().cloned())?;
    let rest = |side: &Expr| {
        let parts = split_conjunction_owned(side.clone()).into_iter();
        conjunction(parts.filter(|part| !common.contains(&part)))
    };
    Some(match (rest(left), rest(right)) {
        (Some(left), Some(right)) => factor.and(left.or(right)),
        _ => factor,
    })
}

/// `NOT operand`, without that `NOT` at its top.
fn negation(operand: &Expr) -> Option<Expr> {
    let negate = |part: &Expr| negation(part).unwrap_or_else(|| !part.clone());
    Some(match operand {
        Expr::Not(inner) => inner.as_ref().clone(),
        Expr::IsNull(inner) => Expr::IsNotNull(inner.clone()),
        Expr::IsNotNull(inner) => Expr::IsNull(inner.clone()),
        Expr::InList(list) => Expr::InList(InList {
            negated: !list.negated,
            ..list.clone()
        }),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => negate(left).or(negate(right)),
            Operator::Or => negate(left).and(negate(right)),
            _ => binary_expr(*left.clone(), op.negate()?, *right.clone()),
        },
        _ => return None,
    })
}

fn as_comparisons(between: &Between) -> Option<Expr> {
    let value = between.expr.as_ref();
    let compare = |op, bound: &Expr| {
        let binary = BinaryExpr::new(value.clone().into(), op, bound.clone().into());
        simplify_binary(&binary).unwrap_or(Expr::BinaryExpr(binary))
    };
    Some(match between.negated {
        true => compare(Operator::Lt, &between.low).or(compare(Operator::Gt, &between.high)),
        false => compare(Operator::GtEq, &between.low).and(compare(Operator::LtEq, &between.high)),
    })
}

fn as_equalities(list: &InList) -> Option<Expr> {
    let column = list.expr.try_as_col()?;
    let is_value = |item: &Expr| item.as_literal().is_some_and(|value| !value.is_null());
    if list.list.len() > MAX_SHORT_LIST || !list.list.iter().all(is_value) {
        return None;
    }
    let items = list.list.iter().cloned();
    let column = || Expr::Column(column.clone());
    match list.negated {
        true => conjunction(items.map(|item| column().not_eq(item))),
        false => disjunction(items.map(|item| column().eq(item))),
    }
}
