//! Work for the server that depends on a value which is known only once the query runs: a condition
//! with a scalar subquery, and the rows that are nearest to a vector.
//!
//! DataFusion computes its scalar subqueries before it starts any scan. The filter or the sort
//! stays in the plan, so a scan that cannot use the value reads all its rows and is still right.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{self, Expr, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column as ColumnExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::scan::TableScan;
use super::select::{LateCondition, Nearest};
use crate::Result;
use crate::dialect::{is_distance, is_sort_key};
use crate::postgres::catalog::Column;
use crate::postgres::types::PgType;
use crate::run::scan::{ScanExec, scans_of, with_scans};

type Plan = Arc<dyn ExecutionPlan>;

/// `plan`, in which a model's vector that is the same for every row of a distance, as in
/// `emb <=> ai.embed('text')`, is a scalar subquery.
pub(crate) fn compute_vectors_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|step| {
        // Only the binder's projections name their columns without regard to the expressions.
        if !matches!(step, LogicalPlan::Projection(_)) {
            return Ok(Transformed::no(step));
        }
        step.map_expressions(|expr| match expr {
            Expr::Alias(_) => expr.transform_up(with_vector_first),
            other => Ok(Transformed::no(other)),
        })
    })?;
    Ok(plan.data)
}

fn with_vector_first(mut expr: Expr) -> DfResult<Transformed<Expr>> {
    let mut has_changed = false;
    if let Expr::ScalarFunction(call) = &mut expr
        && is_distance(&call.func)
    {
        for vector in call.args.iter_mut().filter(|arg| is_constant_call(arg)) {
            let one_row =
                LogicalPlanBuilder::empty(true).project([vector.clone().alias("vector")])?;
            *vector = logical_expr::scalar_subquery(Arc::new(one_row.build()?));
            has_changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Whether `expr` calls a model, and depends on nothing but constants.
fn is_constant_call(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        Ok(match part {
            Expr::Literal(..) | Expr::Cast(_) => false,
            Expr::ScalarFunction(_) => part.is_volatile_node() && !pramen_udfs::is_model_call(part),
            _ => true,
        })
    };
    let calls_model = expr.exists(|part| Ok(pramen_udfs::is_model_call(part)));
    calls_model.unwrap_or(false) && !expr.exists(varies).unwrap_or(true)
}

/// The last rule. It tells each scan of a database of the filter or the sort right above it.
#[derive(Debug)]
pub(crate) struct PushToServer;

impl PhysicalOptimizerRule for PushToServer {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        let plan = plan.transform_up(|step| {
            let narrowed = if let Some(filter) = step.downcast_ref::<FilterExec>() {
                with_conditions(filter)
            } else {
                step.downcast_ref::<SortExec>().and_then(with_nearest)
            };
            Ok(match narrowed {
                Some(scan) => Transformed::yes(with_scans(&step, |_| Some(scan.clone()))?),
                None => Transformed::no(step),
            })
        })?;
        Ok(plan.data)
    }

    fn name(&self) -> &str {
        "PushToServer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The scan that `plan` is, to be read in one piece.
fn scan_of(plan: &Plan) -> Option<TableScan> {
    if let Some(wrapper) = plan.downcast_ref::<CooperativeExec>() {
        return scan_of(wrapper.input());
    }
    plan.downcast_ref::<ScanExec>()?;
    let scan = Arc::unwrap_or_clone(scans_of::<TableScan>(plan).pop()?);
    scan.select
        .limit
        .is_none()
        .then_some(TableScan { pieces: 1, ..scan })
}

/// The column of `scan` that `expr` is, or is a wider integer for.
fn column_of(expr: &Arc<dyn PhysicalExpr>, scan: &TableScan) -> Option<Column> {
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let column = column_of(cast.expr(), scan)?;
        let is_wider = match column.pg_type {
            PgType::Int2 | PgType::Int4 => {
                cast.cast_type() == &datafusion::arrow::datatypes::DataType::Int64
            }
            _ => false,
        };
        return is_wider.then_some(column);
    }
    let name = scan
        .schema
        .fields()
        .get(expr.downcast_ref::<ColumnExpr>()?.index())?
        .name();
    let mut columns = scan.origin.columns().iter();
    columns.find(|column| column.name.as_str() == name).cloned()
}

/// Whether `expr` has one value for all rows.
fn is_fixed(expr: &Arc<dyn PhysicalExpr>) -> bool {
    collect_columns(expr).is_empty() && !is_volatile(expr)
}

fn with_conditions(filter: &FilterExec) -> Option<TableScan> {
    let mut scan = scan_of(filter.input())?;
    for condition in split_conjunction(filter.predicate()) {
        if let Some(late) = late_condition(condition, &scan) {
            scan.select.late_conditions.push(late);
        }
    }
    (!scan.select.late_conditions.is_empty()).then_some(scan)
}

fn late_condition(condition: &Arc<dyn PhysicalExpr>, scan: &TableScan) -> Option<LateCondition> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let (column, operator, value) = match column_of(comparison.left(), scan) {
        Some(column) => (column, *comparison.op(), comparison.right()),
        None => (
            column_of(comparison.right(), scan)?,
            comparison.op().swap()?,
            comparison.left(),
        ),
    };
    // A constant has been pushed down already, if it can be.
    let is_late = is_fixed(value) && !value.is::<datafusion::physical_expr::expressions::Literal>();
    (is_late && matches!(operator, Eq | Gt | GtEq | Lt | LtEq)).then(|| LateCondition {
        column,
        operator,
        value: Arc::clone(value),
    })
}

fn with_nearest(sort: &SortExec) -> Option<TableScan> {
    let [key] = &sort.expr()[..] else {
        return None;
    };
    if key.options.descending || key.options.nulls_first {
        return None;
    }
    // Write the key out over the scan's own columns.
    let mut distance = Arc::clone(&key.expr);
    let mut input = sort.input();
    while let Some(projection) = input.downcast_ref::<ProjectionExec>() {
        let written_out = distance.transform_up(|part| {
            let computed = part
                .downcast_ref::<ColumnExpr>()
                .and_then(|own| projection.expr().get(own.index()));
            Ok(match computed {
                Some(computed) => Transformed::yes(Arc::clone(&computed.expr)),
                None => Transformed::no(part),
            })
        });
        distance = written_out.ok()?.data;
        input = projection.input();
    }
    let mut scan = scan_of(input)?;

    let mut call = distance.downcast_ref::<ScalarFunctionExpr>()?;
    if is_sort_key(call.fun()) {
        call = call.args().first()?.downcast_ref()?;
    }
    let (column, vector) = match call.args() {
        _ if !is_distance(call.fun()) => return None,
        [column, vector] | [vector, column] if is_fixed(vector) => (column, vector),
        _ => return None,
    };
    let column = column_of(column, &scan)?;
    if !matches!(column.pg_type, PgType::Vector(_)) {
        return None;
    }
    scan.select.nearest = Some(Nearest {
        column,
        operator: call.name().to_owned(),
        vector: Arc::clone(vector),
        count: sort.fetch()?,
    });
    Some(scan)
}
