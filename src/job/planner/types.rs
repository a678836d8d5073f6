//! Settling the types of columns that depend on what a statement does with them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::common::{SchemaError, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use pramen_core::text::ExtensionType;

use super::{Opened, Planner, Tables, TargetsOf};
use crate::Result;
use crate::job::planning_thread;
use crate::plan::lineage;
use crate::source::Depth;

impl Planner<'_> {
    /// The statement's plan. With `targets`, a column of a text file that goes straight into
    /// another is read as that one's type.
    pub(in crate::job) async fn logical(
        &self,
        targets: Option<TargetsOf<'_>>,
    ) -> Result<LogicalPlan> {
        let mut tables = self.open(Depth::Sample).await?;
        let plan = match self.plan_over(&tables).await {
            // The column may be in rows that were not sampled, or in files that are loaded already.
            Err(error) if is_unknown_column(&error) && self.sources().next().is_some() => {
                tables = self.open(Depth::Everything).await?;
                self.plan_over(&tables).await?
            }
            planned => planned.map_err(|error| {
                let known = self
                    .unknown
                    .iter()
                    .find(|(end, _)| error.find_root().message().ends_with(end));
                known.map_or_else(|| error.into(), |(_, ours)| ours.clone())
            })?,
        };
        let mut computed = lineage::computed_names(&plan)?;
        if self.is_for_later {
            computed.extend(lineage::passed_names(&plan)?);
        }
        let mut wanted = HashMap::<TableReference, HashMap<String, Field>>::new();
        for (index, target) in targets
            .map(|targets| targets(&plan))
            .transpose()?
            .into_iter()
            .flatten()
            .enumerate()
        {
            for ((table, column), target) in lineage::sources_of(&plan, index)
                .into_iter()
                .zip(std::iter::repeat(target).map_while(|target| target))
            {
                // A column that goes into two types stays text, from which each reads its own.
                let as_text = |known: &mut Field| {
                    *known = if known.clone().with_name(target.name()) == target {
                        known.clone()
                    } else {
                        Field::new("", datafusion::arrow::datatypes::DataType::Utf8View, true)
                    }
                };
                wanted
                    .entry(table)
                    .or_default()
                    .entry(column)
                    .and_modify(as_text)
                    .or_insert_with(|| target.clone());
            }
        }
        // Its digits as text would neither add up nor sort.
        wanted.values_mut().for_each(|columns| {
            columns.retain(|name, target| {
                ExtensionType::of(target) != Some(ExtensionType::Numeric)
                    || !computed.contains(name)
            })
        });
        let Some(refined) = self.refine(&tables, &wanted, &computed).await? else {
            return Ok(plan);
        };
        if let Ok(plan) = self.plan_over(&refined).await {
            let analyzer = self.state.analyzer().clone();
            let options = Arc::clone(self.state.config_options());
            let analyze = async move {
                analyzer
                    .execute_and_check(plan.clone(), &options, |_, _| {})
                    .map(|_| plan)
            };
            if let Ok(plan) = planning_thread::run(analyze).await? {
                return Ok(plan);
            }
        }
        // The query computes with a column in a way that its target's type does not allow.
        wanted
            .values_mut()
            .for_each(|columns| columns.retain(|name, _| !computed.contains(name)));
        Ok(self
            .plan_over(
                &self
                    .refine(&tables, &wanted, &computed)
                    .await?
                    .unwrap_or(tables),
            )
            .await?)
    }

    /// `tables` with the types that the statement's use of them calls for, if any differ.
    async fn refine(
        &self,
        tables: &Tables,
        wanted: &HashMap<TableReference, HashMap<String, Field>>,
        computed: &HashSet<String>,
    ) -> Result<Option<Tables>> {
        let (mut refined, mut has_changed) = (tables.clone(), false);
        for (reference, opened) in &mut refined {
            match (opened, wanted.get(reference)) {
                (Opened::Files(table), Some(wanted)) => {
                    let before = table.schema();
                    *table = Arc::new(table.with_target_types(wanted));
                    has_changed |= table.schema() != before || table.source.is_text();
                }
                (Opened::Spool(table), _) => {
                    let before = table.schema();
                    *table = Arc::new(table.for_computing(|name| computed.contains(name)));
                    has_changed |= table.schema() != before;
                }
                (Opened::Postgres(database, table), _) if table.is_provisional() => {
                    *table = Arc::new(table.fitted(database, &self.attempt.run, computed).await?);
                    has_changed = true;
                }
                _ => {}
            }
        }
        Ok(has_changed.then_some(refined))
    }
}

fn is_unknown_column(error: &DataFusionError) -> bool {
    error.iter().any(|error| matches!(error.find_root(), DataFusionError::SchemaError(error, _) if matches!(**error, SchemaError::FieldNotFound { .. })))
}
