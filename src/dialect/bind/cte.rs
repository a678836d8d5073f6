//! `WITH` queries and views: queries that have a name, and may be read several times.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use super::scope::{Column, Relation, visible};
use super::{Binder, point_at, refusal};
use crate::dialect::relational;
use crate::dialect::types::Type;
use crate::sql::normalize;
use crate::{Error, Result};

/// A bound query whose plan has just its columns, in order.
#[derive(Clone)]
pub(super) struct NamedQuery(Relation);

impl Binder<'_> {
    /// Binds the queries of `with`, each of which sees those before it.
    pub(super) fn define_ctes(&mut self, with: &ast::With) -> Result<()> {
        for (index, cte) in with.cte_tables.iter().enumerate() {
            let name = normalize(&cte.alias.name);
            let mut later = with.cte_tables[index + 1..].iter();
            if with.recursive && later.any(|own| reads(&cte.query, &normalize(&own.alias.name))) {
                let error = refusal(
                    "a query of WITH RECURSIVE that reads a later one",
                    "put each query after those that it reads",
                );
                return Err(point_at(error, cte.alias.name.span));
            }
            let query = self
                .cte(cte, &name, with.recursive)
                .map_err(|error| point_at(error, cte.alias.name.span))?;
            self.ctes.push((name, query));
        }
        Ok(())
    }

    fn cte(&mut self, cte: &ast::Cte, name: &str, may_recurse: bool) -> Result<NamedQuery> {
        let names = cte
            .alias
            .columns
            .iter()
            .map(|column| normalize(&column.name));
        let names: Vec<String> = names.collect();
        if may_recurse && reads(&cte.query, name) {
            return self.recursive(&cte.query, name, names);
        }
        let mut relation = self.query(&cte.query)?;
        relation.rename(names)?;
        let mut relation = self.positional(relation)?;
        let is_materialized = cte.materialized == Some(ast::CteAsMaterialized::Materialized);
        relation.plan = relational::shared(relation.plan, is_materialized)?;
        Ok(NamedQuery(relation))
    }

    fn recursive(
        &mut self,
        query: &ast::Query,
        name: &str,
        names: Vec<String>,
    ) -> Result<NamedQuery> {
        let is_plain = query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
            && query.fetch.is_none();
        let (first, step, quantifier) = match &*query.body {
            SetExpr::Query(inner) if is_plain => return self.recursive(inner, name, names),
            SetExpr::SetOperation {
                op: SetOperator::Union,
                left,
                right,
                set_quantifier,
            } if is_plain => (left, right, *set_quantifier),
            _ => {
                return Err(refusal(
                    "this form of recursive query",
                    "write the first rows, UNION [ALL], and the query that reads them",
                ));
            }
        };
        let mut first = self.body(first)?;
        first.rename(names)?;
        for column in &mut first.columns {
            column.value = self.resolver.known(column.value.clone())?;
            // Later rows may have more digits.
            if column.value.ty.is_numeric() {
                let numeric = Type::Numeric;
                column.value = self.resolver.cast(column.value.clone(), &numeric)?;
            }
        }
        let first = self.positional(first)?;

        let fields = first.plan.schema().fields().iter();
        let fields: Vec<_> = fields
            .map(|field| field.as_ref().clone().with_nullable(true))
            .collect();
        let schema = Arc::new(datafusion::arrow::datatypes::Schema::new(fields));
        let table = self.fresh_qualifier(name);
        let work_table = provider_as_source(Arc::new(CteWorkTable::new(&table, schema)));
        let last_rows = Relation {
            plan: LogicalPlanBuilder::scan(TableReference::bare(&*table), work_table, None)?
                .build()?,
            columns: first.columns.clone(),
        };
        self.ctes.push((name.to_owned(), NamedQuery(last_rows)));
        let step = self.body(step);
        self.ctes.pop();
        let mut step = step?;

        if visible(&step.columns).count() != first.columns.len() {
            return Err(Error::invalid(
                "the two sides of UNION differ in their count of columns",
            ));
        }
        for (column, wanted) in step.columns.iter_mut().zip(&first.columns) {
            let value = column.constant.clone().unwrap_or(column.value.clone());
            column.value = self.resolver.cast(value, &wanted.value.ty)?;
        }
        let step = self.positional(step)?;
        let is_distinct = quantifier != SetQuantifier::All;
        // DataFusion tells repeated rows by their bytes, in which `1.0` differs from `1.00`.
        let has_several_forms = |column: &Column| {
            let ty = column.value.ty.innermost();
            ty.is_numeric() || *ty == Type::Interval
        };
        if is_distinct && first.columns.iter().any(has_several_forms) {
            return Err(refusal(
                "a recursive UNION of numeric or interval columns",
                "write UNION ALL, or cast the column to bigint or text",
            ));
        }
        let plan = LogicalPlanBuilder::new(first.plan).to_recursive_query(
            table,
            step.plan,
            is_distinct,
        )?;
        Ok(NamedQuery(Relation {
            plan: plan.build()?,
            columns: first.columns,
        }))
    }

    /// The rows of `table`, if that is a `WITH` query or a view. `label` is for the plan.
    pub(super) fn named_query(
        &mut self,
        table: &TableReference,
        label: &str,
    ) -> Result<Option<Relation>> {
        let is_named =
            |(name, _): &&(String, NamedQuery)| table.schema().is_none() && name == table.table();
        let query = match self.ctes.iter().rev().find(is_named) {
            Some((_, query)) => query.clone(),
            None => match self.view(table)? {
                Some(query) => query,
                None => return Ok(None),
            },
        };
        let NamedQuery(relation) = query;
        let qualifier = TableReference::bare(self.fresh_qualifier(label));
        let plan = LogicalPlanBuilder::new(relation.plan)
            .alias(qualifier)?
            .build()?;
        let mut columns: Vec<Column> = relation.columns;
        for (column, own) in columns.iter_mut().zip(plan.schema().iter()) {
            column.value.expr = Expr::from(own);
        }
        Ok(Some(Relation { plan, columns }))
    }

    /// The view `table`, which sees nothing of the query that reads it.
    fn view(&mut self, table: &TableReference) -> Result<Option<NamedQuery>> {
        if let Some(known) = self.views.get(table) {
            return Ok(Some(known.clone()));
        }
        let Some(view) = self.environment.views.get(table) else {
            return Ok(None);
        };
        let ctes = std::mem::take(&mut self.ctes);
        let outer = std::mem::take(&mut self.outer);
        let relation = self.query(&view.query);
        self.ctes = ctes;
        self.outer = outer;

        let mut relation = relation?;
        relation.rename(view.columns.iter().cloned())?;
        let query = NamedQuery(self.positional(relation)?);
        self.views.insert(table.clone(), query.clone());
        Ok(Some(query))
    }
}

/// Whether `query` names a table `name`.
fn reads(query: &ast::Query, name: &str) -> bool {
    let found = ast::visit_relations(query, |table| match &crate::sql::parts(table)[..] {
        [only] if only == name => std::ops::ControlFlow::Break(()),
        _ => std::ops::ControlFlow::Continue(()),
    });
    found.is_break()
}
