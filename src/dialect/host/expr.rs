//! Resolving one of DataFusion's expressions again, as the binder would have.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, WindowFunctionDefinition, cast,
};

use super::functions::{aggregate_name, literal, scalar_name};
use crate::dialect::destination::with_fixed_scale;
use crate::dialect::registry::{AggregateCall, Resolver, SortItem, Window};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// Resolves the expressions of one step of a plan.
pub(super) struct Adopter<'a> {
    pub(super) resolver: &'a Resolver,
    /// The columns of the step's inputs.
    pub(super) schema: &'a DFSchema,
}

impl Adopter<'_> {
    /// `expr` in a type that DataFusion's own operators take rightly. That is the type which its
    /// planner gave it, if that holds the values.
    pub(super) fn plain(&self, expr: Expr) -> Result<Expr> {
        if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
            return Ok(expr);
        }
        let planned = match &expr {
            Expr::Alias(_) | Expr::GroupingSet(_) => return self.with_plain_parts(expr),
            _ => expr.to_field(self.schema).ok(),
        };
        let value = self.resolver.known(self.typed(expr)?)?;
        if let Some((_, planned)) = planned
            && can_stand_for(&Type::of(&planned).normal(), &value.ty.stored())
        {
            return self.cast_to_field(value, &planned);
        }
        let ty = with_fixed_scale(&value.ty);
        Ok(self.resolver.cast(value, &ty)?.expr)
    }

    /// [`Self::plain`], under the name that `expr` has as a column.
    pub(super) fn named(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::Column(_) => Ok(expr),
            // Each member of a ROLLUP is a column of its own.
            Expr::GroupingSet(_) => {
                let members = expr.map_children(|member| Ok(Transformed::yes(self.named(member)?)));
                Ok(members?.data)
            }
            _ => {
                let (qualifier, name) = expr.qualified_name();
                Ok(self.plain(expr.unalias())?.alias_qualified(qualifier, name))
            }
        }
    }

    /// `expr` in the type of `field`.
    pub(super) fn as_exactly(&self, expr: Expr, field: &Field) -> Result<Expr> {
        match expr {
            Expr::Literal(..) => Ok(expr),
            _ => self.cast_to_field(self.typed(expr)?, field),
        }
    }

    pub(super) fn sort_key(&self, expr: Expr) -> Result<Expr> {
        Ok(self.resolver.sort_key(self.typed(expr)?)?.expr)
    }

    fn cast_to_field(&self, value: Typed, field: &Field) -> Result<Expr> {
        let ty = Type::of(field);
        if value.ty.data_type() == *field.data_type() {
            return Ok(value.expr);
        }
        let value = self.resolver.cast(value, &ty.normal())?;
        Ok(match ty {
            Type::Other(_) => cast(value.expr, field.data_type().clone()),
            _ => value.expr,
        })
    }

    fn with_plain_parts(&self, expr: Expr) -> Result<Expr> {
        let parts = expr.map_children(|part| Ok(Transformed::yes(self.plain(part)?)))?;
        Ok(parts.data)
    }

    fn typed(&self, expr: Expr) -> Result<Typed> {
        if let Some(value) = self.resolved(&expr)? {
            return Ok(value);
        }
        let expr = self.with_plain_parts(expr)?;
        let ty = Type::of(&expr.to_field(self.schema)?.1);
        Ok(Typed::new(expr, ty))
    }

    fn all_typed<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Typed>> {
        let typed = |expr: &Expr| self.typed(expr.clone());
        exprs.into_iter().map(typed).collect()
    }

    /// `expr` in the dialect, or `None` if it is something that only DataFusion has.
    fn resolved(&self, expr: &Expr) -> Result<Option<Typed>> {
        let resolver = self.resolver;
        Ok(match expr {
            Expr::Literal(value, None) => literal(resolver, value)?,
            Expr::BinaryExpr(operation) => self.operation(operation)?,
            Expr::Negative(operand) => resolver.call("-", self.all_typed([&**operand])?).ok(),
            Expr::Cast(Cast { expr, field }) => {
                let value = self.typed(Expr::clone(expr))?;
                refuse_time_zone(&value, field)?;
                resolver.cast(value, &Type::of(field).normal()).ok()
            }
            Expr::TryCast(TryCast { expr, field }) => {
                let value = self.typed(Expr::clone(expr))?;
                resolver.try_cast(value, &Type::of(field).normal()).ok()
            }
            Expr::Between(own) => {
                let [value, low, high] = [&own.expr, &own.low, &own.high].map(|part| *part.clone());
                let is_between = value.clone().gt_eq(low).and(value.lt_eq(high));
                Some(self.typed(if own.negated { !is_between } else { is_between })?)
            }
            Expr::InList(own) => {
                let values = self.all_typed([&*own.expr].into_iter().chain(&own.list))?;
                resolver.comparable(values).ok().map(|mut keys| {
                    let key = keys.remove(0);
                    Typed::condition(key.in_list(keys, own.negated))
                })
            }
            Expr::ScalarFunction(call) if let Some(name) = scalar_name(&call.func) => {
                Some(resolver.call(name, self.all_typed(&call.args)?)?)
            }
            Expr::AggregateFunction(call) => self.aggregate(call)?,
            Expr::WindowFunction(call) => self.window_aggregate(call)?,
            _ => None,
        })
    }

    fn operation(&self, operation: &BinaryExpr) -> Result<Option<Typed>> {
        use Operator::*;
        let BinaryExpr { left, op, right } = operation;
        let operands = || Ok::<_, Error>((self.typed(*left.clone())?, self.typed(*right.clone())?));
        Ok(match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                let (left, right) = operands()?;
                self.resolver.compare(left, *op, right).ok()
            }
            Plus | Minus | Multiply | Divide | Modulo | StringConcat => {
                let (left, right) = operands()?;
                self.resolver.call(&op.to_string(), [left, right]).ok()
            }
            _ => None,
        })
    }

    fn aggregate(&self, call: &AggregateFunction) -> Result<Option<Typed>> {
        let Some(name) = aggregate_name(&call.func) else {
            return Ok(None);
        };
        let mut clauses = AggregateCall {
            is_distinct: call.params.distinct,
            filter: self.condition(call.params.filter.as_deref())?,
            null_treatment: call.params.null_treatment,
            ..AggregateCall::default()
        };
        for key in &call.params.order_by {
            clauses.order_by.push(SortItem {
                value: self.typed(key.expr.clone())?,
                sort: key.with_expr(self.sort_key(key.expr.clone())?),
            });
        }
        let args = self.all_typed(&call.params.args)?;
        Ok(self.resolver.aggregate(name, &clauses, args).ok())
    }

    fn window_aggregate(&self, call: &WindowFunction) -> Result<Option<Typed>> {
        let WindowFunctionDefinition::AggregateUDF(function) = &call.fun else {
            return Ok(None);
        };
        let Some(name) = aggregate_name(function) else {
            return Ok(None);
        };
        let mut window = Window {
            partition_by: Vec::new(),
            order_by: Vec::new(),
            frame: call.params.window_frame.clone(),
        };
        for key in &call.params.partition_by {
            window.partition_by.push(self.plain(key.clone())?);
        }
        for key in &call.params.order_by {
            let key = key.with_expr(self.plain(key.expr.clone())?);
            window.order_by.push(key);
        }
        let clauses = AggregateCall {
            is_distinct: call.params.distinct,
            filter: self.condition(call.params.filter.as_deref())?,
            null_treatment: call.params.null_treatment,
            window: Some(window),
            ..AggregateCall::default()
        };
        let args = self.all_typed(&call.params.args)?;
        Ok(self.resolver.aggregate(name, &clauses, args).ok())
    }

    fn condition(&self, condition: Option<&Expr>) -> Result<Option<Expr>> {
        condition.map(|own| self.plain(own.clone())).transpose()
    }
}

/// Whether a column of the `planned` type may stand for one of the dialect's type `own`. A value
/// that it cannot hold is then an error, or is rounded to a float.
fn can_stand_for(planned: &Type, own: &Type) -> bool {
    let is_whole = |ty: &Type| matches!(ty.digits(), Some((_, 0)));
    planned == own
        || (planned.is_integer() && is_whole(own))
        || (*planned == Type::Float8 && own.is_number())
        || matches!((planned.digits(), own.digits()),
            (Some((_, planned)), Some((_, own))) if planned == own)
}

/// DataFusion plans `AT TIME ZONE` as a cast that changes no instant. Only that has such a type.
fn refuse_time_zone(value: &Typed, to: &Field) -> Result<()> {
    if !matches!(
        to.data_type(),
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_))
    ) || value.ty.data_type() == *to.data_type()
    {
        return Ok(());
    }
    Err(
        Error::invalid("AT TIME ZONE in a context's own query is not supported")
            .with_help("write timezone('zone', x), or run the query as a job"),
    )
}
