//! Projections: computing columns, and giving the result's columns their names.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{DFSchema, TableReference};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};

use super::Binder;
use super::scope::{Column, Relation, visible};
use crate::Result;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// More columns than a table of PostgreSQL can have.
const WIDE_TABLE_COLUMNS: usize = 1600;

/// A projection of `input`.
pub(super) fn projection(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    // DataFusion finds each column by a search through all, in every pass over the plan.
    if exprs.len() > WIDE_TABLE_COLUMNS && exprs == all_columns(&input) {
        return Ok(input);
    }
    let projection = Projection::try_new(exprs, Arc::new(input))?;
    Ok(LogicalPlan::Projection(projection))
}

/// Every column of `plan`.
pub(super) fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}

/// The column of a plan that is called `name`, and has no qualifier.
pub(super) fn column_named(name: &str) -> Expr {
    Expr::Column(datafusion::common::Column::from_name(name))
}

/// An aggregate that gives one of a group's values of `column`, under that column's own name.
pub(super) fn sample_of(column: &Expr) -> Expr {
    let (qualifier, name) = column.qualified_name();
    first_value(column.clone(), Vec::new()).alias_qualified(qualifier, name)
}

impl Binder<'_> {
    /// Computes `columns` over `input`, and drops its other columns.
    pub(super) fn project(&mut self, input: LogicalPlan, columns: Vec<Column>) -> Result<Relation> {
        self.project_after(Vec::new(), input, columns)
    }

    /// Computes `columns` over `input`, whose own columns stay in the plan.
    pub(super) fn extend(&mut self, input: LogicalPlan, columns: Vec<Column>) -> Result<Relation> {
        self.project_after(all_columns(&input), input, columns)
    }

    fn project_after(
        &mut self,
        mut exprs: Vec<Expr>,
        input: LogicalPlan,
        mut columns: Vec<Column>,
    ) -> Result<Relation> {
        let mut passed: HashSet<Expr> = exprs.iter().cloned().collect();
        for column in &mut columns {
            if column.value.constant().is_some() {
                column.constant = Some(column.value.clone());
            }
            let value = self.storable(column.value.clone(), input.schema())?;
            if let Expr::Column(_) = &value.expr {
                if passed.insert(value.expr.clone()) {
                    exprs.push(value.expr.clone());
                }
                column.value = value;
                continue;
            }
            let name = self.fresh_name(&column.name);
            exprs.push(value.expr.alias(&name));
            column.value = Typed::new(column_named(&name), value.ty);
        }
        Ok(Relation {
            plan: projection(input, exprs)?,
            columns,
        })
    }

    /// `relation` in a plan that has just its columns, each once, in order and under a new name.
    pub(super) fn positional(&mut self, relation: Relation) -> Result<Relation> {
        let mut exprs = Vec::new();
        let mut columns = Vec::new();
        for column in visible(&relation.columns) {
            let value = self.storable(column.value.clone(), relation.plan.schema())?;
            let name = self.fresh_name(&column.name);
            exprs.push(value.expr.alias(&name));
            columns.push(Column {
                value: Typed::new(column_named(&name), value.ty),
                ..column.clone()
            });
        }
        Ok(Relation {
            plan: projection(relation.plan, exprs)?,
            columns,
        })
    }

    /// `value` as a column can hold it, with its type in its metadata.
    fn storable(&self, value: Typed, schema: &DFSchema) -> Result<Typed> {
        let value = match &value.ty {
            Type::Unknown if value.constant_text().is_some() => self.resolver.known(value)?,
            ty if ty.is_json_union() => self.resolver.normalize(value)?,
            _ => value,
        };
        let is_text = value.ty.data_type().is_string() && !matches!(value.ty, Type::Other(_));
        if !is_text || Type::of(&value.expr.to_field(schema)?.1) == value.ty {
            return Ok(value);
        }
        self.tagged(value)
    }

    /// `value` with its type in its metadata, which is where code outside the dialect looks.
    pub(super) fn tagged(&self, value: Typed) -> Result<Typed> {
        let ty = value.ty.clone();
        match value.expr {
            Expr::Literal(constant, _) => {
                let metadata = FieldMetadata::from(ty.metadata());
                Ok(Typed::new(Expr::Literal(constant, Some(metadata)), ty))
            }
            _ => self.resolver.convert(value, &ty),
        }
    }

    /// The last step of a statement's plan, which gives the columns of `relation` their names.
    ///
    /// A name that nobody chose becomes `columnN` where it would be repeated, so that the rows can
    /// go into a table or a file.
    pub(super) fn result(&mut self, relation: Relation) -> Result<LogicalPlan> {
        let mut names = HashSet::new();
        let mut exprs = Vec::new();
        for (column, number) in visible(&relation.columns).zip(1..) {
            if self.environment.prints_numbers {
                self.resolver.note_printed(&column.value.ty);
            }
            let mut name = column.name.clone();
            if column.has_default_name && names.contains(&name) {
                name = format!("column{number}");
            }
            names.insert(name.clone());
            let value = self.storable(column.value.clone(), relation.plan.schema())?;
            exprs.push((value.expr, name));
        }
        // A plan tells columns of one name apart by their qualifiers.
        let has_repeats = names.len() < exprs.len();
        let mut named = Vec::new();
        for (expr, name) in exprs {
            named.push(match &expr {
                _ if has_repeats => {
                    let qualifier = TableReference::bare(self.fresh_name("result"));
                    expr.alias_qualified(Some(qualifier), name)
                }
                Expr::Column(column) if column.name == name => expr,
                _ => expr.alias(name),
            });
        }
        projection(relation.plan, named)
    }
}
