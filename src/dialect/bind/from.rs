//! The items of a `FROM`: tables, views, `WITH` queries and subqueries.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast::{self, Spanned, TableFactor};

use super::scope::{Column, Relation, Source, visible};
use super::{Binder, point_at, refusal};
use crate::address::without_secrets;
use crate::dialect::declared_types::declared_length;
use crate::dialect::registry::{Change, Operation};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{FileCall, ServerQuery, parts};
use crate::{Error, Result};

/// `name` as the key of a table in the environment.
pub(super) fn table_reference(name: &ast::ObjectName) -> Result<TableReference> {
    let path = parts(name);
    Ok(match &path[..] {
        [table] => TableReference::bare(table.as_str()),
        [schema, table] => TableReference::partial(schema.as_str(), table.as_str()),
        [database, schema, table] => {
            TableReference::full(database.as_str(), schema.as_str(), table.as_str())
        }
        _ => return Err(no_such_table(&TableReference::bare(path.join(".")))),
    })
}

pub(super) fn no_such_table(name: &TableReference) -> Error {
    Error::invalid(format!("there is no table `{name}`")).caused_by(crate::Cause::UnknownTable)
}

impl Binder<'_> {
    /// One item of a `FROM`. The items before it are in the outer scope, if it may see them.
    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Source> {
        self.table_factor_unlocated(factor)
            .map_err(|error| point_at(error, factor.span()))
    }

    fn table_factor_unlocated(&mut self, factor: &TableFactor) -> Result<Source> {
        if let TableFactor::Table { alias, .. } = factor
            && let Some(call) = ServerQuery::of(factor)?
        {
            let relation = self.scan(call.table_name(), ServerQuery::FUNCTION)?;
            return relation.into_source(alias.as_ref(), vec![ServerQuery::FUNCTION.to_owned()]);
        }
        if let TableFactor::Table { alias, sample, .. } = factor
            && let Some(call) = FileCall::of(factor)?
        {
            let relation = self.scan(call.table_name(), call.function)?;
            let source = relation.into_source(alias.as_ref(), vec![call.function.to_owned()])?;
            return match sample {
                Some(sample) => self.sample(source, sample),
                None => Ok(source),
            };
        }
        if let Some(call) = super::table_function::FromCall::of(factor)? {
            return self.table_function(&call);
        }
        let (source, sample) = match factor {
            TableFactor::Table {
                name,
                alias,
                sample,
                with_hints,
                version: None,
                partitions,
                json_path: None,
                index_hints,
                with_ordinality: false,
                args: None,
            } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                let relation = self.named_table(name, alias.as_ref())?;
                (relation.into_source(alias.as_ref(), parts(name))?, sample)
            }
            TableFactor::Derived {
                subquery,
                alias,
                sample,
                ..
            } => {
                let relation = self.query(subquery)?;
                (relation.into_source(alias.as_ref(), Vec::new())?, sample)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let source = self.joined_tables(table_with_joins)?;
                if alias.is_none() {
                    return Ok(source);
                }
                let relation = Relation {
                    columns: visible(&source.scope.columns).cloned().collect(),
                    plan: source.plan,
                };
                return relation.into_source(alias.as_ref(), Vec::new());
            }
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
                return Err(refusal(
                    "PIVOT or UNPIVOT",
                    "write aggregates with FILTER, or a lateral VALUES",
                ));
            }
            _ => {
                return Err(refusal(
                    "this form of table",
                    "FROM takes tables, subqueries, functions and joins of them",
                ));
            }
        };
        match sample {
            Some(sample) => self.sample(source, sample),
            None => Ok(source),
        }
    }

    fn named_table(
        &mut self,
        name: &ast::ObjectName,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Relation> {
        let table = without_secrets(table_reference(name)?);
        let label = match alias {
            Some(alias) => crate::sql::normalize(&alias.name),
            None => table.table().to_owned(),
        };
        if let Some(relation) = self.named_query(&table, &label)? {
            return Ok(relation);
        }
        self.scan(table, &label)
    }

    /// The rows of the environment's `table`. `label` is for the plan.
    fn scan(&mut self, table: TableReference, label: &str) -> Result<Relation> {
        let Some(provider) = self.environment.tables.get(&table) else {
            return Err(no_such_table(&table));
        };
        let source = provider_as_source(Arc::clone(provider));
        let mut plan = LogicalPlanBuilder::scan(table.clone(), source, None)?;
        let qualifier = self.fresh_qualifier(label);
        if qualifier != table.table() {
            plan = plan.alias(TableReference::bare(qualifier))?;
        }
        let schema = Arc::clone(plan.schema());
        let mut relation = Relation::of(plan.build()?);
        for (column, field) in relation.columns.iter_mut().zip(schema.fields()) {
            // A file need not have the spaces that a declared `char(n)` ends in.
            if let Some(length) = declared_length(field) {
                let args = [column.value.clone(), Typed::int4(length)];
                let padded = self.resolver.call("pad_to_length", args)?;
                let operation = Operation::Changed(Change::DeclaredLength);
                column.value = self.resolver.traced(&operation, &[], padded)?;
            }
        }
        self.mark_origins(&table, &mut relation.columns)?;
        let is_computed = |column: &Column| column.value.expr.try_as_col().is_none();
        match relation.columns.iter().any(is_computed) {
            true => self.project(relation.plan, relation.columns),
            false => Ok(relation),
        }
    }

    /// While changes are traced, marks those that went into the `columns` of `table`.
    fn mark_origins(&self, table: &TableReference, columns: &mut [Column]) -> Result<()> {
        let Some(review) = &self.environment.review else {
            return Ok(());
        };
        for (index, column) in columns.iter_mut().enumerate() {
            let value = column.value.clone();
            if let Some(history) = review.histories.get(table) {
                column.value = self.resolver.with_history(value, history.of_column(index));
            } else if let Some(history) = review.spool_histories.get(table) {
                column.value = self.resolver.with_findings(value, history.of_column(index));
            } else if review
                .declared_numerics
                .contains(&(table.clone(), column.name.clone()))
            {
                let operation = Operation::Cast {
                    to: Type::Numeric,
                    length: None,
                    is_try: false,
                };
                let operands = [value.clone()];
                column.value = self.resolver.traced(&operation, &operands, value)?;
            }
        }
        Ok(())
    }
}
