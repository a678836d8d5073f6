//! Calls of functions, aggregates and window functions.

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::when;
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};

use super::cast::type_by_name;
use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, refusal};
use crate::dialect::registry::{AggregateCall, FunctionKind, MarkFunc};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{normalize, parts};
use crate::{Error, Result};

/// The arguments of a call.
#[derive(Default)]
pub(in crate::dialect::bind) struct Arguments {
    pub(in crate::dialect::bind) values: Vec<Typed>,
    /// The names of the last ones.
    pub(super) names: Vec<String>,
}

/// The name by which a function is looked up.
pub(in crate::dialect::bind) fn function_name(name: &ast::ObjectName) -> String {
    match &parts(name)[..] {
        [schema, name] if schema == "pg_catalog" => name.clone(),
        path => path.join("."),
    }
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: &ast::Function, scope: &Scope) -> Result<Typed> {
        let name = function_name(&call.name);
        let list = match &call.args {
            FunctionArguments::Subquery(query) if name == "array" => {
                return self.array_subquery(query, scope);
            }
            FunctionArguments::List(list) => Some(list),
            FunctionArguments::None => None,
            FunctionArguments::Subquery(_) => {
                return Err(refusal(
                    "a query as an argument",
                    "put it in parentheses of its own",
                ));
            }
        };
        if call.parameters != FunctionArguments::None {
            return Err(refusal("a second list of arguments", "write one list"));
        }
        let written = list.map_or(&[][..], |list| &list.args);
        let mut arguments = match written {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => Arguments::default(),
            _ if name == "row" => return self.row_constructor(written, scope),
            _ if name == "normalize" => self.normalize_arguments(written, scope)?,
            _ => self.arguments(written, scope)?,
        };
        // In DataFusion's dialect, a series is a list until it is unnested.
        if name == "unnest"
            && let [series] = &arguments.values[..]
            && matches!(MarkFunc::inside(&series.expr), Expr::Unnest(_))
            && !series.ty.data_type().is_nested()
        {
            return Ok(series.clone());
        }
        let kind = self.kind_of(&name, call.over.is_some());
        let Some(clauses) = self.clauses(call, list, kind, scope)? else {
            let value = self.scalar_call(&name, arguments)?;
            return Ok(match (kind, value.ty) {
                (FunctionKind::SetReturning { .. }, Type::Array(element)) => {
                    if name != "unnest" {
                        self.note_row(&element);
                    }
                    Typed::new(Expr::Unnest(Unnest::new(value.expr)), *element)
                }
                (_, ty) => Typed::new(value.expr, ty),
            });
        };
        if self.resolver.registry.public(&name).is_none() {
            return self.foreign_aggregate(&name, &clauses, arguments.values, call);
        }
        if let Some(filter) = clauses
            .filter
            .as_ref()
            .filter(|_| call.within_group.is_empty())
        {
            for value in &mut arguments.values {
                guard(value, filter)?;
            }
        }
        if !call.within_group.is_empty() {
            if !matches!(kind, FunctionKind::OrderedSet | FunctionKind::Window) {
                return Err(Error::invalid(format!("{name} takes no WITHIN GROUP"))
                    .with_help("write ORDER BY after its arguments"));
            }
            arguments
                .values
                .extend(clauses.order_by.iter().map(|item| item.value.clone()));
        }
        self.resolver
            .call_named(&name, arguments.values, &arguments.names, Some(&clauses))
    }

    /// A call that has nothing but arguments. A set-returning function gives its array.
    pub(in crate::dialect::bind) fn scalar_call(
        &mut self,
        name: &str,
        mut arguments: Arguments,
    ) -> Result<Typed> {
        if self.resolver.registry.public(name).is_some() {
            if !matches!(
                self.kind_of(name, false),
                FunctionKind::Scalar | FunctionKind::SetReturning { .. }
            ) {
                return Err(Error::invalid(format!("{name} cannot stand in FROM"))
                    .with_help("call it in a select list"));
            }
            return self
                .resolver
                .call_named(name, arguments.values, &arguments.names, None);
        }
        // A type's name is also a function that casts to it.
        if let Some(ty) = type_by_name(name)
            && arguments.values.len() == 1
        {
            return self.cast_to(arguments.values.remove(0), ty);
        }
        if name == "make_map" {
            let keys = arguments.values.iter().step_by(2).cloned().collect();
            let values = arguments
                .values
                .iter()
                .skip(1)
                .step_by(2)
                .cloned()
                .collect();
            return self.map_of(keys, values);
        }
        let values = self.in_declared_order(name, arguments)?;
        self.foreign_scalar(name, values)
    }

    fn kind_of(&self, name: &str, has_window: bool) -> FunctionKind {
        let state = &self.environment.state;
        match self.resolver.registry.public(name) {
            Some(function) => function.kind,
            None if has_window && state.window_functions().contains_key(name) => {
                FunctionKind::Window
            }
            None if !has_window && state.scalar_functions().contains_key(name) => {
                FunctionKind::Scalar
            }
            None if state.aggregate_functions().contains_key(name) => FunctionKind::Aggregate,
            None => FunctionKind::Scalar,
        }
    }

    pub(in crate::dialect::bind) fn arguments(
        &mut self,
        written: &[FunctionArg],
        scope: &Scope,
    ) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            let value = match argument {
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg,
                    ..
                } => {
                    arguments.names.push(normalize(name));
                    arg
                }
                FunctionArg::Unnamed(value) if arguments.names.is_empty() => value,
                _ => {
                    return Err(Error::invalid(
                        "an argument without a name follows one with a name",
                    )
                    .with_help("write the named ones last, as name => value"));
                }
            };
            match value {
                FunctionArgExpr::Expr(expr) if let Some(array) = variadic_array(expr) => {
                    arguments.values.extend(self.spread(array, scope)?);
                }
                FunctionArgExpr::Expr(expr) => arguments.values.push(self.expr(expr, scope)?),
                FunctionArgExpr::QualifiedWildcard(table) => {
                    arguments.values.push(self.whole_row(&parts(table), scope)?);
                }
                _ => return Err(refusal("* among other arguments", "name the columns")),
            }
        }
        Ok(arguments)
    }

    /// The elements of `VARIADIC array`, each as an argument.
    fn spread(&mut self, array: &ast::Expr, scope: &Scope) -> Result<Vec<Typed>> {
        let array = self.expr(array, scope)?;
        let (Some(datafusion::common::ScalarValue::List(list)), Some(element)) =
            (array.constant(), array.ty.element())
        else {
            return Err(variadic_refusal());
        };
        let elements = list.value(0);
        if array.is_null() || elements.is_empty() || element.element().is_some() {
            return Err(variadic_refusal());
        }
        let mut values = Vec::new();
        for index in 0..elements.len() {
            let value = datafusion::common::ScalarValue::try_from_array(&elements, index)?;
            values.push(Typed::new(
                datafusion::logical_expr::lit(value),
                element.clone(),
            ));
        }
        Ok(values)
    }

    /// `ROW(a, t.*)`.
    fn row_constructor(&mut self, written: &[FunctionArg], scope: &Scope) -> Result<Typed> {
        let mut values = Vec::new();
        for argument in written {
            if let FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) = argument {
                let columns = self.columns_of(&parts(table), scope)?;
                values.extend(columns.into_iter().map(|column| column.value));
            } else {
                values.extend(
                    self.arguments(std::slice::from_ref(argument), scope)?
                        .values,
                );
            }
        }
        self.anonymous_record(values)
    }

    /// The clauses of `call`, if its function is of a `kind` that takes any.
    fn clauses(
        &mut self,
        call: &ast::Function,
        list: Option<&ast::FunctionArgumentList>,
        kind: FunctionKind,
        scope: &Scope,
    ) -> Result<Option<AggregateCall>> {
        let mut clauses = AggregateCall {
            is_distinct: list.and_then(|list| list.duplicate_treatment)
                == Some(DuplicateTreatment::Distinct),
            null_treatment: call.null_treatment.map(Into::into),
            order_by: self.sort_items(&call.within_group, scope)?,
            ..AggregateCall::default()
        };
        for clause in list.map_or(&[][..], |list| &list.clauses) {
            match clause {
                FunctionArgumentClause::OrderBy(items) if clauses.order_by.is_empty() => {
                    clauses.order_by = self.sort_items(items, scope)?;
                }
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => {
                    clauses.null_treatment = Some((*treatment).into());
                }
                other => return Err(refusal(format!("`{other}` in a call"), "leave it out")),
            }
        }
        if let Some(condition) = &call.filter {
            clauses.filter = Some(self.condition(condition, scope)?);
        }
        if let Some(over) = &call.over {
            if !clauses.order_by.is_empty() {
                return Err(refusal(
                    "ORDER BY in the arguments of a window function",
                    "put it in OVER",
                ));
            }
            clauses.window = Some(self.window(over, scope)?);
        }
        if !matches!(
            kind,
            FunctionKind::Scalar | FunctionKind::SetReturning { .. }
        ) {
            return Ok(Some(clauses));
        }
        let has_clauses = clauses.is_distinct
            || clauses.filter.is_some()
            || clauses.window.is_some()
            || clauses.null_treatment.is_some()
            || !clauses.order_by.is_empty();
        if has_clauses {
            let name = function_name(&call.name);
            self.require_function(&name)?;
            return Err(
                Error::invalid(format!("{name} is not an aggregate or a window function"))
                    .with_help("leave out DISTINCT, ORDER BY, FILTER and OVER"),
            );
        }
        Ok(None)
    }
}

/// Has an aggregate's argument `value` computed only for the rows that pass its `filter`, because
/// it may fail for the others.
fn guard(value: &mut Typed, filter: &Expr) -> Result<()> {
    let is_computed = !matches!(
        MarkFunc::inside(&value.expr),
        Expr::Column(_) | Expr::Literal(..)
    );
    let is_plain = value.ty.is_number()
        || matches!(value.ty, Type::Date | Type::Timestamp | Type::Timestamptz);
    if is_computed && is_plain && !filter.is_volatile() {
        value.expr = when(filter.clone(), value.expr.clone()).end()?;
    }
    Ok(())
}

/// The array of an argument that is written `VARIADIC array`, which the grammar wraps in a call.
fn variadic_array(expr: &ast::Expr) -> Option<&ast::Expr> {
    if let ast::Expr::Function(call) = expr
        && parts(&call.name) == ["variadic"]
        && let FunctionArguments::List(list) = &call.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(array))] = &list.args[..]
    {
        return Some(array);
    }
    None
}

fn variadic_refusal() -> Error {
    refusal("VARIADIC with this array", "list the arguments one by one")
}
