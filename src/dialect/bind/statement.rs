//! The statements that hold a query: a query itself, and writes to a table in memory.

use std::sync::Arc;

use datafusion::common::{Constraints, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;
use pramen_core::error::shown;

use super::expr::cast_operation;
use super::scope::{Column, Relation, visible};
use super::{Binder, Environment, bind_with, refusal};
use crate::dialect::destination::{with_open_numerics, with_text_for_nulls};
use crate::dialect::registry::Operation;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{normalize, parts};
use crate::{Error, Result};

/// The plan of a query, or of a `CREATE TABLE` or an `INSERT` for a table in memory.
pub(crate) fn plan_statement(
    statement: &ast::Statement,
    environment: &Environment,
) -> Result<LogicalPlan> {
    match statement {
        ast::Statement::Query(query) => bind_with(environment, |binder| {
            let relation = binder.query(query)?;
            binder.result(relation)
        }),
        ast::Statement::CreateTable(create) => {
            let input = bind_with(environment, |binder| binder.first_rows(create))?;
            let create = CreateMemoryTable {
                name: super::from::table_reference(&create.name)?,
                constraints: Constraints::default(),
                input: Arc::new(input),
                if_not_exists: create.if_not_exists,
                or_replace: create.or_replace,
                column_defaults: Vec::new(),
                temporary: create.temporary,
            };
            Ok(LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)))
        }
        ast::Statement::Insert(insert) => plan_insert(insert, environment),
        _ => Err(Error::internal("a statement without a query was bound")),
    }
}

fn plan_insert(insert: &ast::Insert, environment: &Environment) -> Result<LogicalPlan> {
    let in_database = "do that in a table of an attached database";
    let (ast::TableObject::TableName(name), Some(query)) = (&insert.table, &insert.source) else {
        return Err(refusal("an INSERT without VALUES or a query", in_database));
    };
    if insert.on.is_some() || insert.or.is_some() || insert.returning.is_some() {
        return Err(refusal(
            "ON CONFLICT or RETURNING for a table in memory",
            in_database,
        ));
    }
    let name: TableReference = super::from::table_reference(name)?;
    let Some(table) = environment.tables.get(&name) else {
        return Err(super::from::no_such_table(&name));
    };
    let schema = table.schema();
    let targets: Vec<(String, Type)> = schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), Type::of(field)))
        .collect();
    let named: Vec<String> = insert
        .columns
        .iter()
        .map(|column| parts(column).join("."))
        .collect();
    let input = bind_with(environment, |binder| {
        let rows = binder.query(query)?;
        binder.inserted_rows(rows, &targets, &named)
    })?;
    let operation = match (insert.overwrite, insert.replace_into) {
        (true, _) => InsertOp::Overwrite,
        (_, true) => InsertOp::Replace,
        _ => InsertOp::Append,
    };
    let target = provider_as_source(Arc::clone(table));
    Ok(LogicalPlanBuilder::insert_into(input, name, target, operation)?.build()?)
}

impl Binder<'_> {
    /// The rows that a new table starts with, in the types that it declares.
    fn first_rows(&mut self, create: &ast::CreateTable) -> Result<LogicalPlan> {
        let rows = match &create.query {
            Some(query) => self.query(query)?,
            None => Relation::of(LogicalPlanBuilder::empty(false).build()?),
        };
        if create.columns.is_empty() {
            // Any later query may print them.
            for column in &rows.columns {
                self.resolver.note_printed(&column.value.ty);
            }
            return with_open_numerics(with_text_for_nulls(self.result(rows)?)?);
        }
        let given: Vec<&Column> = visible(&rows.columns).collect();
        if create.query.is_some() && given.len() != create.columns.len() {
            return Err(count_mismatch(given.len(), create.columns.len()));
        }
        let mut columns = Vec::new();
        for (index, definition) in create.columns.iter().enumerate() {
            let has_default = |option: &ast::ColumnOptionDef| {
                matches!(
                    option.option,
                    ast::ColumnOption::Default(_) | ast::ColumnOption::Generated { .. }
                )
            };
            if definition.options.iter().any(has_default) {
                return Err(refusal(
                    "GENERATED or DEFAULT for a table in memory",
                    "give the value in each INSERT",
                ));
            }
            let value = match given.get(index) {
                Some(column) => written_value(column),
                None => Typed::null(Type::Unknown)?,
            };
            let operands = [value.clone()];
            let value = self.cast_to_named_type(value, &definition.data_type)?;
            let operation = cast_operation(&definition.data_type, false);
            let value = self.resolver.traced(&operation, &operands, value)?;
            // A constant's own digits must not narrow the column.
            let value = match self.named_type(&definition.data_type)? {
                Type::Numeric => self.resolver.cast(value, &Type::Numeric)?,
                _ => value,
            };
            columns.push(Column::new(normalize(&definition.name), value));
        }
        self.result(Relation {
            plan: rows.plan,
            columns,
        })
    }

    /// `rows` in the columns `targets`. They fill those that are `named`, or else the first ones.
    fn inserted_rows(
        &mut self,
        rows: Relation,
        targets: &[(String, Type)],
        named: &[String],
    ) -> Result<LogicalPlan> {
        let all: Vec<String> = targets.iter().map(|(name, _)| name.clone()).collect();
        if let Some(unknown) = named.iter().find(|name| !all.contains(name)) {
            let message = format!("the table has no column {}", shown(unknown));
            return Err(Error::invalid(message).about(unknown, &all));
        }
        let filled = if named.is_empty() { &all } else { named };
        let given: Vec<&Column> = visible(&rows.columns).collect();
        if given.len() != filled.len() {
            return Err(count_mismatch(given.len(), filled.len()));
        }
        let mut columns = Vec::new();
        for (name, ty) in targets {
            let value = match filled.iter().position(|own| own == name) {
                Some(index) => self.assigned(written_value(given[index]), ty)?,
                None => Typed::null(ty.clone())?,
            };
            columns.push(Column::new(name, value));
        }
        self.result(Relation {
            plan: rows.plan,
            columns,
        })
    }

    /// `value` as a column of type `ty` takes it.
    fn assigned(&self, value: Typed, ty: &Type) -> Result<Typed> {
        if value.ty == *ty {
            return Ok(value);
        }
        let operation = Operation::Cast {
            to: ty.clone(),
            length: None,
            is_try: false,
        };
        let result = self.resolver.cast(value.clone(), ty)?;
        self.resolver.traced(&operation, &[value], result)
    }
}

/// The value of `column`; a constant as it was written, so that its target gives it its type.
fn written_value(column: &Column) -> Typed {
    column.constant.as_ref().unwrap_or(&column.value).clone()
}

fn count_mismatch(given: usize, wanted: usize) -> Error {
    Error::invalid(format!("the query gives {given} columns for {wanted}"))
        .with_help("give a value for each column")
}
