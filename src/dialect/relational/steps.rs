//! Small steps of a logical plan, and names for the columns that they add.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    BinaryExpr, EmptyRelation, Expr, ExprFunctionExt, Filter, Join, Limit, LogicalPlan, Operator,
    Projection, SortExpr, Union, Unnest, Values, Window, binary_expr, cast, lit,
};

use crate::Result;

const NAME_PREFIX: &str = "__subquery_";

/// Hands out column names that a query does not have yet.
pub(super) struct Names {
    last: Cell<u64>,
}

impl Names {
    /// Names that are in none of `plans`.
    pub(super) fn after(plans: &[&LogicalPlan]) -> Result<Self> {
        let mut last = 0;
        for plan in plans {
            plan.apply_with_subqueries(|step| {
                for field in step.schema().fields() {
                    let digits = field.name().strip_prefix(NAME_PREFIX).unwrap_or_default();
                    last = digits.parse::<u32>().unwrap_or(0).max(last);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(Self {
            last: Cell::new(last.into()),
        })
    }

    /// `exprs` under new names, and the columns that have those names.
    pub(super) fn assign(&self, exprs: Vec<Expr>) -> (Vec<Expr>, Vec<Expr>) {
        let assign = |expr: Expr| {
            let name = self.fresh();
            let column = Expr::Column(Column::from_name(&name));
            (expr.unalias().alias(name), column)
        };
        exprs.into_iter().map(assign).unzip()
    }

    pub(super) fn fresh(&self) -> String {
        self.last.set(self.last.get() + 1);
        format!("{NAME_PREFIX}{}", self.last.get())
    }

    /// Adds a column for `expr` to `plan`, and returns it.
    pub(super) fn add_column(&self, plan: &mut LogicalPlan, expr: Expr) -> Result<Expr> {
        let name = self.fresh();
        let mut exprs = columns(plan.schema());
        exprs.push(expr.alias(&name));
        *plan = project(std::mem::take(plan), exprs)?;
        Ok(Expr::Column(Column::from_name(name)))
    }

    /// Adds a column to `plan` that numbers the rows of each partition from 1, and returns it.
    pub(super) fn add_row_number(
        &self,
        plan: &mut LogicalPlan,
        partition: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<Expr> {
        let name = self.fresh();
        let mut call = row_number().partition_by(partition);
        if !order.is_empty() {
            call = call.order_by(order);
        }
        let exprs = vec![call.build()?.alias(&name)];
        *plan = LogicalPlan::Window(Window::try_new(exprs, Arc::new(std::mem::take(plan)))?);
        Ok(Expr::Column(Column::from_name(name)))
    }
}

/// Whether `step` is a `LIMIT`, or numbers rows as that of a correlated subquery does.
pub(crate) fn is_limit(step: &LogicalPlan) -> bool {
    match step {
        LogicalPlan::Window(window) => window
            .window_expr
            .iter()
            .any(|call| matches!(call, Expr::Alias(alias) if alias.name.starts_with(NAME_PREFIX))),
        other => matches!(other, LogicalPlan::Limit(_)),
    }
}

pub(super) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Whether `schema` has `column`, under exactly that qualifier.
pub(super) fn has_column(schema: &DFSchema, column: &Column) -> bool {
    position(schema, column).is_some()
}

pub(super) fn position(schema: &DFSchema, column: &Column) -> Option<usize> {
    schema.iter().position(|(qualifier, field)| {
        *field.name() == column.name && qualifier == column.relation.as_ref()
    })
}

/// `expr`, with each column for which `replacement` has an expression replaced by that.
pub(super) fn replace_columns(
    expr: Expr,
    replacement: impl Fn(&Column) -> Option<Expr>,
) -> Result<Expr> {
    let replaced = expr.transform_up(|part| {
        Ok(match part.try_as_col().and_then(&replacement) {
            Some(new) => Transformed::yes(new),
            None => Transformed::no(part),
        })
    })?;
    Ok(replaced.data)
}

/// One row without columns.
pub(super) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: true,
        schema: Arc::new(DFSchema::empty()),
    })
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    let projection = Projection::try_new(exprs, Arc::new(input))?;
    Ok(LogicalPlan::Projection(projection))
}

/// A projection of `exprs` under the names of `schema`.
pub(crate) fn project_as(
    input: LogicalPlan,
    exprs: Vec<Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let name = |(expr, column): (Expr, Column)| match expr.try_as_col() == Some(&column) {
        true => expr,
        false => expr.unalias().alias_qualified(column.relation, column.name),
    };
    let named = exprs.into_iter().zip(schema.columns()).map(name);
    project(input, named.collect())
}

pub(super) fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match conjunction(conditions) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?),
        None => input,
    })
}

pub(super) fn limit(input: LogicalPlan, rows: i64) -> LogicalPlan {
    LogicalPlan::Limit(Limit {
        skip: None,
        fetch: Some(Box::new(lit(rows))),
        input: Arc::new(input),
    })
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    // DataFusion takes a join without any condition for a cross join.
    let always = (join_type != JoinType::Inner).then(|| lit(true));
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        conjunction(conditions).or(always),
        join_type,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )?))
}

/// All that a pair of rows must satisfy in `join`.
pub(super) fn join_condition(join: &Join) -> Expr {
    let operator = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().cloned();
    let keys = keys.map(|(left, right)| binary_expr(left, operator, right));
    conjunction(keys.chain(join.filter.clone())).unwrap_or(lit(true))
}

/// The rows of all `inputs`, under the names of `schema`.
pub(super) fn union(inputs: Vec<Arc<LogicalPlan>>, schema: &DFSchema) -> Result<LogicalPlan> {
    let mut fields = Vec::new();
    for (index, (qualifier, field)) in schema.iter().enumerate() {
        let has_nulls = |input: &Arc<LogicalPlan>| input.schema().field(index).is_nullable();
        let field = field.as_ref().clone();
        let field = field.with_nullable(inputs.iter().any(has_nulls));
        fields.push((qualifier.cloned(), Arc::new(field)));
    }
    let schema = DFSchema::new_with_metadata(fields, schema.metadata().clone())?;
    Ok(LogicalPlan::Union(Union {
        inputs,
        schema: Arc::new(schema),
    }))
}

/// `values` as one projection for each row, because `VALUES` itself can hold only constants.
pub(super) fn values_as_union(values: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| project_as(one_row(), row.clone(), &values.schema);
    if let [row] = &values.values[..] {
        return select(row);
    }
    let rows = values.values.iter().map(|row| select(row).map(Arc::new));
    union(rows.collect::<Result<_>>()?, &values.schema)
}

/// `value` where `condition` is true, and else `otherwise` or NULL. Only one of them is evaluated.
pub(super) fn when(condition: Expr, value: Expr, otherwise: Option<Expr>) -> Expr {
    let branches = vec![(Box::new(condition), Box::new(value))];
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

pub(super) fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// `expr` as a comparison by `=` or `IS NOT DISTINCT FROM`, if it is one.
pub(super) fn as_equality(expr: &Expr) -> Option<&BinaryExpr> {
    match expr {
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Operator::Eq | Operator::IsNotDistinctFrom).then_some(binary)
        }
        _ => None,
    }
}

/// The distinct columns in `expr`, from left to right.
pub(super) fn columns_in(expr: &Expr) -> Vec<Column> {
    let mut found = Vec::new();
    // The visitor never fails.
    let _ = expr.apply(|part| {
        if let Some(column) = part.try_as_col().filter(|own| !found.contains(*own)) {
            found.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The conditions under which the row with the number `position` is within `OFFSET skip LIMIT
/// fetch`. Either may be NULL, which is the same as leaving it out.
pub(super) fn within_limit(position: Expr, skip: Option<Expr>, fetch: Option<Expr>) -> Vec<Expr> {
    let mut position = cast(position, DataType::Int64);
    let mut conditions = Vec::new();
    if let Some(skip) = skip {
        let skip = cast(skip, DataType::Int64);
        position = position - when(skip.clone().gt(lit(0_i64)), skip, Some(lit(0_i64)));
        conditions.push(position.clone().gt(lit(0_i64)));
    }
    if let Some(fetch) = fetch {
        conditions.push(position.lt_eq(cast(fetch, DataType::Int64)).is_not_false());
    }
    conditions
}

/// Whether `unnest` only replaces lists by their elements.
pub(super) fn is_plain_unnest(unnest: &Unnest) -> bool {
    let mut lists = unnest.list_type_columns.iter();
    unnest.struct_type_columns.is_empty()
        && unnest.schema.fields().len() == unnest.input.schema().fields().len()
        && lists.all(|(_, list)| list.depth == 1)
}

pub(super) fn count_rows() -> Expr {
    count(lit(1_i64))
}
