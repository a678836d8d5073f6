//! Functions in a `FROM`, such as `unnest(t.tags) WITH ORDINALITY`.

use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{NullHandling, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, TableFactor};

use super::output::{all_columns, column_named, projection};
use super::pending::filter;
use super::scope::{Column, Presence, Relation, Scope, Source};
use super::set_returning::unnest;
use super::{Binder, refusal};
use crate::Result;
use crate::dialect::registry::FunctionKind;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{FileCall, ServerQuery, normalize};

/// The functions that take their columns from the alias, and the internal one for each.
const RECORD_FUNCTIONS: [(&str, &str); 4] = [
    ("json_to_record", "json_to_columns"),
    ("jsonb_to_record", "json_to_columns"),
    ("json_to_recordset", "json_to_column_sets"),
    ("jsonb_to_recordset", "json_to_column_sets"),
];

/// A call that is an item of a `FROM`.
pub(super) struct FromCall<'a> {
    name: String,
    args: Vec<ast::FunctionArg>,
    alias: Option<&'a ast::TableAlias>,
    with_ordinality: bool,
}

impl<'a> FromCall<'a> {
    /// The call that `factor` is, if it is one.
    pub(super) fn of(factor: &'a TableFactor) -> Result<Option<Self>> {
        let call = |name, args, alias: &'a Option<_>, with_ordinality: &bool| {
            Ok(Some(Self {
                name,
                args,
                alias: alias.as_ref(),
                with_ordinality: *with_ordinality,
            }))
        };
        let name_of = |name| super::expr::function_name(name);
        match factor {
            _ if ServerQuery::of(factor)?.is_some() || FileCall::of(factor)?.is_some() => Ok(None),
            TableFactor::Table {
                args: Some(_),
                sample: Some(_),
                ..
            } => Err(refusal("TABLESAMPLE of a function", "put it in a subquery")),
            TableFactor::Table {
                name,
                args: Some(args),
                alias,
                with_ordinality,
                ..
            } => call(name_of(name), args.args.clone(), alias, with_ordinality),
            TableFactor::Function {
                name,
                args,
                alias,
                with_ordinality,
                ..
            } => call(name_of(name), args.clone(), alias, with_ordinality),
            TableFactor::UNNEST {
                with_offset: true, ..
            } => Err(refusal(
                "WITH OFFSET",
                "write WITH ORDINALITY, which counts from 1",
            )),
            TableFactor::UNNEST {
                array_exprs,
                alias,
                with_ordinality,
                ..
            } => {
                let argument = |expr: &ast::Expr| {
                    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr.clone()))
                };
                let args = array_exprs.iter().map(argument).collect();
                call("unnest".to_owned(), args, alias, with_ordinality)
            }
            _ => Ok(None),
        }
    }

    /// The name of its table.
    fn label(&self) -> String {
        self.alias
            .map_or(self.name.clone(), |alias| normalize(&alias.name))
    }

    fn column_aliases(&self) -> &[ast::TableAliasColumnDef] {
        self.alias.map_or(&[], |alias| &alias.columns)
    }
}

/// What a call gives for each row of its input.
struct Results {
    /// Several for `unnest(a, b)`, and else one.
    values: Vec<Typed>,
    /// They are arrays, whose elements are rows.
    are_sets: bool,
}

impl Binder<'_> {
    /// The rows of `call`, which uses no columns but those of outer scopes.
    pub(super) fn table_function(&mut self, call: &FromCall) -> Result<Source> {
        if let Some(source) = self.provided_table(call)? {
            return Ok(source);
        }
        let results = self.results(call, &Scope::default())?;
        let one_row = LogicalPlanBuilder::empty(true).build()?;
        self.rows_of(one_row, call, results, NullHandling::Drop)
    }

    /// The join of `left` with `factor`, if that is a function of its columns. Each row is then
    /// expanded where it is, and no join is needed.
    pub(super) fn expand_rows_of(
        &mut self,
        left: &Source,
        factor: &TableFactor,
        join_type: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Option<Source>> {
        let Some(call) = FromCall::of(factor)? else {
            return Ok(None);
        };
        let is_always_true = |condition: &ast::Expr| match condition {
            ast::Expr::Value(literal) => literal.value == ast::Value::Boolean(true),
            _ => false,
        };
        let null_handling = match (join_type, constraint) {
            (JoinType::Inner, JoinConstraint::None | JoinConstraint::On(_)) => NullHandling::Drop,
            (JoinType::Left, JoinConstraint::On(on))
                if is_always_true(on) && !self.given.row_markers =>
            {
                NullHandling::PreserveAndExpandEmpty
            }
            _ => return Ok(None),
        };
        if self.resolver.registry.public(&call.name).is_none()
            && self
                .environment
                .state
                .table_functions()
                .contains_key(&call.name)
        {
            return Ok(None);
        }
        let has_columns = call.args.iter().any(|arg| {
            let is_name = |expr: &ast::Expr| match expr {
                ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
                    std::ops::ControlFlow::Break(())
                }
                _ => std::ops::ControlFlow::Continue(()),
            };
            ast::visit_expressions(arg, is_name).is_break()
        });
        if !has_columns {
            return Ok(None);
        }
        let results = self.results(&call, &left.scope)?;
        let mut right = self.rows_of(left.plan.clone(), &call, results, null_handling)?;
        if join_type == JoinType::Left {
            for table in &mut right.scope.tables {
                table.presence = Presence::Unmarked;
            }
        }
        let scope = left.scope.beside(&right.scope);
        let condition = match constraint {
            JoinConstraint::On(on) if !is_always_true(on) => {
                Some(self.plain_condition(on, &scope, "ON")?)
            }
            _ => None,
        };
        let plan = filter(right.plan, condition)?;
        Ok(Some(Source { plan, scope }))
    }

    /// The rows of `call`, if a table function of DataFusion's kind gives them as a stream.
    fn provided_table(&mut self, call: &FromCall) -> Result<Option<Source>> {
        let state = &self.environment.state;
        let Some(function) = state.table_functions().get(&call.name) else {
            return Ok(None);
        };
        let (arguments, marked) =
            self.with_operands(|binder| binder.arguments(&call.args, &Scope::default()))?;
        let mut args = arguments.values;
        let is_series = self.resolver.registry.public(&call.name).is_some();
        let is_narrow = args.iter().all(|arg| arg.ty != Type::Int8);
        if is_series {
            let mut bounds = args.iter().chain(&marked);
            if call.with_ordinality || bounds.any(|arg| arg.constant_integer().is_none()) {
                return Ok(None);
            }
            let as_int8 = |arg| self.resolver.cast(arg, &Type::Int8);
            args = args.into_iter().map(as_int8).collect::<Result<_>>()?;
        } else if call.with_ordinality {
            return Err(refusal(
                "WITH ORDINALITY for this function",
                "write row_number() OVER ()",
            ));
        }
        let mut exprs = Vec::new();
        for arg in args {
            exprs.push(self.foreign_argument(arg, false)?.expr);
        }
        let provider =
            function.create_table_provider_with_args(TableFunctionArgs::new(&exprs, state))?;
        let name = TableReference::bare(self.fresh_qualifier(&format!("{}()", call.name)));
        let plan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?;
        let mut relation = Relation::of(plan);
        if is_series && let Some(column) = relation.columns.pop() {
            let ty = if is_narrow {
                Type::WideInt4
            } else {
                Type::Int8
            };
            relation.columns = series_columns(call, Typed::new(column.value.expr, ty));
        }
        relation
            .into_source(call.alias, vec![call.name.clone()])
            .map(Some)
    }

    fn results(&mut self, call: &FromCall, scope: &Scope) -> Result<Results> {
        let (mut results, operands) =
            self.with_operands(|binder| binder.untraced_results(call, scope))?;
        let operation = self.call_operation(&call.name);
        for value in &mut results.values {
            *value = self.resolver.traced(&operation, &operands, value.clone())?;
        }
        Ok(results)
    }

    fn untraced_results(&mut self, call: &FromCall, scope: &Scope) -> Result<Results> {
        let arguments = self.arguments(&call.args, scope)?;
        for value in &arguments.values {
            super::expr::refuse_misplaced(&value.expr, "a function in FROM")?;
        }
        if let Some((_, internal)) = RECORD_FUNCTIONS.iter().find(|(own, _)| *own == call.name)
            && let Some(record) = self.declared_record(call)?
        {
            let mut args = arguments.values;
            args.push(Typed::null(record)?);
            return Ok(Results {
                values: vec![self.resolver.call(internal, args)?],
                are_sets: call.name.ends_with("set"),
            });
        }
        if call
            .column_aliases()
            .iter()
            .any(|column| column.data_type.is_some())
        {
            return Err(refusal(
                "a list of column types for this function",
                "list only the names",
            ));
        }
        let kind = self
            .resolver
            .registry
            .public(&call.name)
            .map(|function| function.kind);
        let are_sets = matches!(kind, Some(FunctionKind::SetReturning { .. }));
        let values = if call.name == "unnest" {
            let each = arguments.values.into_iter();
            each.map(|array| self.resolver.call("unnest", [array]))
                .collect::<Result<_>>()?
        } else {
            vec![self.scalar_call(&call.name, arguments)?]
        };
        Ok(Results { values, are_sets })
    }

    /// The record of the columns that the alias of `call` lists with their types.
    fn declared_record(&mut self, call: &FromCall) -> Result<Option<Type>> {
        let mut fields = Vec::new();
        for column in call.column_aliases() {
            let Some(data_type) = &column.data_type else {
                return Ok(None);
            };
            let mut ty = self.unmodified_type(data_type)?;
            // No value shows how many dimensions such a column has, so its brackets must.
            for _ in 1..data_type.to_string().matches('[').count() {
                ty = Type::array(ty);
            }
            fields.push((normalize(&column.name), ty));
        }
        Ok((!fields.is_empty()).then_some(Type::Record(fields)))
    }

    /// The rows of `input`, each with the rows that `results` has for it. The scope has only the
    /// columns of `call`.
    fn rows_of(
        &mut self,
        input: LogicalPlan,
        call: &FromCall,
        results: Results,
        null_handling: NullHandling,
    ) -> Result<Source> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        let mut exprs = all_columns(&input);
        for result in results.values {
            let name = self.fresh_name(&call.name);
            exprs.push(result.expr.alias(&name));
            values.push(Typed::new(column_named(&name), result.ty));
            names.push(name);
        }
        let mut plan = projection(input, exprs)?;
        let mut ordinal = Typed::int8(1);
        if results.are_sets {
            if call.with_ordinality {
                let name = self.fresh_name("ordinality");
                let mut exprs = all_columns(&plan);
                exprs.push(
                    self.resolver
                        .call("ordinals", values.clone())?
                        .expr
                        .alias(&name),
                );
                plan = projection(plan, exprs)?;
                ordinal = Typed::new(column_named(&name), Type::Int8);
                names.push(name);
            }
            plan = unnest(plan, &names, null_handling)?;
            for value in &mut values {
                value.ty = value.ty.element().cloned().unwrap_or(Type::Unknown);
            }
        }

        let mut columns = self.result_columns(call, values)?;
        if call.with_ordinality {
            columns.push(Column::new("ordinality", ordinal));
        }
        let is_computed = |column: &Column| !matches!(column.value.expr, Expr::Column(_));
        let relation = if columns.iter().any(is_computed) {
            self.extend(plan, columns)?
        } else {
            Relation { plan, columns }
        };
        relation.into_source(call.alias, vec![call.name.clone()])
    }

    /// The columns that `values`, the elements of a call's results, make.
    fn result_columns(&mut self, call: &FromCall, mut values: Vec<Typed>) -> Result<Vec<Column>> {
        if values.len() != 1 {
            return Ok(values
                .into_iter()
                .map(|value| Column::new(&call.name, value))
                .collect());
        }
        let value = values.remove(0);
        // One name for the elements of a list of structs is a name for the whole struct.
        let names_element = call.name == "unnest"
            && call.column_aliases().len() == 1 + usize::from(call.with_ordinality);
        if matches!(value.ty.normal(), Type::Record(_)) && !names_element {
            return self.fields_of(value);
        }
        if call.name == "generate_series" {
            return Ok(series_columns(call, value));
        }
        let own_name = match self
            .resolver
            .registry
            .public(&call.name)
            .map(|own| own.kind)
        {
            Some(FunctionKind::SetReturning { column }) => column,
            _ => None,
        };
        let name = own_name.map_or(call.label(), str::to_owned);
        let mut columns = vec![Column::new(name, value.clone())];
        // The name of a table of one plain column stands for that column, and not for a row.
        if !call.with_ordinality {
            columns.push(hidden(call.label(), value));
        }
        Ok(columns)
    }
}

/// The column of a series, which also goes by `value`, its name in DataFusion.
fn series_columns(call: &FromCall, value: Typed) -> Vec<Column> {
    vec![
        Column::new(call.label(), value.clone()),
        hidden(call.label(), value.clone()),
        hidden("value".to_owned(), value),
    ]
}

fn hidden(name: String, value: Typed) -> Column {
    Column {
        is_hidden: true,
        ..Column::new(name, value)
    }
}
