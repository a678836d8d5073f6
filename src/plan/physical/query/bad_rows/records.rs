//! Carrying each row's record from the scan of its file up through an optimised plan. It ends at a
//! step that makes one row out of several.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result as DfResult;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{
    Aggregate, Expr, Join, LogicalPlan, Projection, TableScan, TableScanBuilder, Union, lit,
};
use pramen_core::record::{is_record_column, record_column};
use pramen_udfs::is_call_step;

use super::operands::Operands;
use crate::Result;
use crate::source::FileTable;

/// `plan` with its records at hand wherever a row has any. With `returns_records`, they are also
/// its last columns.
pub(in crate::plan::physical::query) fn with_records(
    plan: &LogicalPlan,
    returns_records: bool,
) -> Result<LogicalPlan> {
    let within = |subquery| Ok(Transformed::yes(with_records(&subquery, false)?));
    let plan = &plan
        .clone()
        .transform_up(|step| step.map_subqueries(within))?
        .data;
    let mut carrier = Carrier::default();
    if !returns_records {
        return Ok(carrier.with_own_columns(plan)?);
    }
    let carrying = carrier.carry(plan)?;
    let records = records_of(&carrying);
    Ok(select(carrying, plan.schema(), records)?)
}

#[derive(Default)]
struct Carrier {
    /// How many columns of records it has named.
    columns: usize,
    names: AliasGenerator,
}

impl Carrier {
    fn next_name(&mut self) -> String {
        self.columns += 1;
        record_column(self.columns)
    }

    /// `plan` with records within it, and with just the columns that it had.
    fn with_own_columns(&mut self, plan: &LogicalPlan) -> DfResult<LogicalPlan> {
        select(self.carry(plan)?, plan.schema(), Vec::new())
    }

    /// `plan` with its records, and perhaps other new columns, anywhere among its own.
    fn carry(&mut self, plan: &LogicalPlan) -> DfResult<LogicalPlan> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Projection(projection) => {
                let input = self.carry(&projection.input)?;
                let columns = [projection.expr.clone(), records_of(&input)].concat();
                Projection::try_new(columns, Arc::new(input)).map(LogicalPlan::Projection)
            }
            LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => self.over_new_inputs(plan),
            LogicalPlan::Extension(_) if is_call_step(plan) => self.over_new_inputs(plan),
            LogicalPlan::SubqueryAlias(alias) => {
                // Columns that are not its own could take the names of some that are.
                let input = self.carry(&alias.input)?;
                let records = records_of(&input);
                let input = select(input, alias.input.schema(), records)?;
                with_input(plan.clone(), input)
            }
            LogicalPlan::Sort(sort) => self.with_operands(plan, &sort.input),
            LogicalPlan::Window(window) => self.with_operands(plan, &window.input),
            LogicalPlan::Aggregate(aggregate) => {
                match self.with_operands(plan, &aggregate.input)? {
                    LogicalPlan::Aggregate(own) if is_distinct(&own) => self.distinct(own),
                    other => Ok(other),
                }
            }
            LogicalPlan::Unnest(unnest) => {
                let input = self.carry(&unnest.input)?;
                unnest_with_options(input, unnest.exec_columns.clone(), unnest.options.clone())
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(union),
            _ => {
                let inner = |input| self.with_own_columns(&input).map(Transformed::yes);
                Ok(plan.clone().map_children(inner)?.data)
            }
        }
    }

    fn over_new_inputs(&mut self, plan: &LogicalPlan) -> DfResult<LogicalPlan> {
        let carry = |input| self.carry(&input).map(Transformed::yes);
        plan.clone().map_children(carry)?.data.recompute_schema()
    }

    fn scan(&mut self, scan: &TableScan) -> DfResult<LogicalPlan> {
        let provider = source_as_provider(&scan.source).ok();
        let files = provider
            .as_ref()
            .and_then(|own| own.downcast_ref::<FileTable>());
        let Some(files) = files else {
            return Ok(LogicalPlan::TableScan(scan.clone()));
        };
        let width = scan.source.schema().fields().len();
        let mut projection = scan
            .projection
            .clone()
            .unwrap_or_else(|| (0..width).collect());
        projection.push(width);
        let source = provider_as_source(Arc::new(files.with_records(self.next_name())));
        let wider = TableScanBuilder::new(scan.table_name.clone(), source)
            .with_projection(Some(projection))
            .with_filters(scan.filters.clone())
            .with_fetch(scan.fetch);
        wider.build().map(LogicalPlan::TableScan)
    }

    /// `step`, with its operands computed from its one `input`.
    fn with_operands(&mut self, step: &LogicalPlan, input: &LogicalPlan) -> DfResult<LogicalPlan> {
        let input = self.carry(input)?;
        let mut operands = Operands::new(&self.names);
        let step = operands.take_from_step(step.clone())?;
        with_input(step, operands.over(input)?)
    }

    /// Of identical rows, the first stands for all. A joined row has no one first record.
    fn distinct(&mut self, groups: Aggregate) -> DfResult<LogicalPlan> {
        let [record] = &records_of(&groups.input)[..] else {
            return Ok(LogicalPlan::Aggregate(groups));
        };
        let first = min(record.clone()).alias(self.next_name());
        Aggregate::try_new(groups.input, groups.group_expr, vec![first]).map(LogicalPlan::Aggregate)
    }

    fn join(&mut self, join: &Join) -> DfResult<LogicalPlan> {
        let left = self.carry(&join.left)?;
        let right = self.carry(&join.right)?;
        let mut left_keys = Operands::new(&self.names);
        let mut right_keys = Operands::new(&self.names);
        let mut on = Vec::new();
        for (left, right) in join.on.iter().cloned() {
            on.push((
                left_keys.take_from(left)?.data,
                right_keys.take_from(right)?.data,
            ));
        }
        let join = Join {
            left: Arc::new(left_keys.over(left)?),
            right: Arc::new(right_keys.over(right)?),
            on,
            ..join.clone()
        };
        LogicalPlan::Join(join).recompute_schema()
    }

    /// Each side gets as many columns of records as the one with the most.
    fn union(&mut self, union: &Union) -> DfResult<LogicalPlan> {
        let mut sides = Vec::new();
        for input in &union.inputs {
            sides.push(self.carry(input)?);
        }
        let most = sides.iter().map(|side| records_of(side).len()).max();
        let names: Vec<String> = (0..most.unwrap_or(0)).map(|_| self.next_name()).collect();
        let mut inputs = Vec::new();
        for (side, original) in sides.into_iter().zip(&union.inputs) {
            let padding = std::iter::repeat(lit(ScalarValue::Int64(None)));
            let records = records_of(&side).into_iter().chain(padding);
            let records = records.zip(&names).map(|(own, name)| own.alias(name));
            inputs.push(Arc::new(select(
                side,
                original.schema(),
                records.collect(),
            )?));
        }
        let fields = names.into_iter().map(FileTable::record_field).collect();
        let records = DFSchema::from_unqualified_fields(fields, Default::default())?;
        let schema = Arc::new(union.schema.join(&records)?);
        Ok(LogicalPlan::Union(Union { inputs, schema }))
    }
}

/// Whether `groups` only drops repeated rows.
fn is_distinct(groups: &Aggregate) -> bool {
    groups.aggr_expr.is_empty() && !matches!(groups.group_expr[..], [Expr::GroupingSet(_), ..])
}

fn with_input(step: LogicalPlan, input: LogicalPlan) -> DfResult<LogicalPlan> {
    let mut input = Some(input);
    let replace = |old| Ok(Transformed::yes(input.take().unwrap_or(old)));
    step.map_children(replace)?.data.recompute_schema()
}

/// The columns of `plan` that hold records.
fn records_of(plan: &LogicalPlan) -> Vec<Expr> {
    let mut columns = plan.schema().columns();
    columns.retain(|column| is_record_column(column.name()));
    columns.into_iter().map(Expr::Column).collect()
}

/// Of `plan`, the columns of `schema` and then `records`.
fn select(plan: LogicalPlan, schema: &DFSchema, records: Vec<Expr>) -> DfResult<LogicalPlan> {
    let own = schema.columns().into_iter().map(Expr::Column);
    let columns: Vec<Expr> = own.chain(records).collect();
    let present = plan.schema().columns();
    let is_present = |(wanted, own): (&Expr, &Column)| wanted.try_as_col() == Some(own);
    if columns.len() == present.len() && columns.iter().zip(&present).all(is_present) {
        return Ok(plan);
    }
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}
