//! Finding the [`Shape`] of a plan, from its tables up. The steps that work row by row are here.

mod grouping;
mod joins;

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan, Unnest};

use super::shape::{Flow, Order, Shape};
use super::value::{SortKey, Trend, Value};
use crate::Error;
use crate::dialect::{is_domain, is_limit, is_shared};

/// Picks the tables whose rows come a few at a time.
pub(in crate::plan) type IsInput<'a> = &'a (dyn Fn(&TableScan) -> bool + Sync);

/// What stays the same in a row that has a `row_number()`, when other rows push in before it.
/// Both views are right, and a write is safe if it is so in either.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// The row of the input, whose number changes.
    Row,
    /// The number, which goes to another row of the input.
    Slot,
}

/// The shape of `plan`.
pub(in crate::plan) fn shape_of(plan: &LogicalPlan, is_input: IsInput) -> Shape {
    Walk::new(is_input, Identity::Row).shape(plan)
}

pub(super) struct Walk<'a> {
    is_input: IsInput<'a>,
    identity: Identity,
}

impl<'a> Walk<'a> {
    pub(super) fn new(is_input: IsInput<'a>, identity: Identity) -> Self {
        Self { is_input, identity }
    }

    pub(super) fn shape(&self, plan: &LogicalPlan) -> Shape {
        // Each outer row is matched only with its own values, however many others there are.
        if is_domain(plan) {
            return Shape::untraced(Flow::Fixed, plan.schema());
        }
        let mut shape = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Projection(projection) => {
                let input = self.shape(&projection.input);
                let scope = input.scope(projection.input.schema());
                let values = projection.expr.iter().map(|expr| scope.value_of(expr));
                Shape {
                    columns: values.collect(),
                    ..input
                }
            }
            LogicalPlan::Filter(filter) => {
                let mut shape = self.shape(&filter.input);
                for condition in split_conjunction(&filter.predicate) {
                    shape.filter(shape.scope(plan.schema()).value_of(condition));
                }
                shape
            }
            LogicalPlan::Sort(sort) => {
                let mut shape = self.shape(&sort.input);
                let scope = shape.scope(plan.schema());
                let keys = sort.expr.iter().map(|key| SortKey::of(key, scope));
                shape.order = Some(Order {
                    step: plan.clone(),
                    columns: shape.columns.clone(),
                    keys: keys.collect(),
                });
                shape
            }
            LogicalPlan::SubqueryAlias(alias) => self.shape(&alias.input),
            LogicalPlan::Subquery(subquery) => self.shape(&subquery.subquery),
            LogicalPlan::Limit(limit) => self.shape(&limit.input),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(plan, aggregate),
            LogicalPlan::Window(window) => self.window(plan, window),
            LogicalPlan::Distinct(Distinct::All(input)) => self.distinct(plan, input),
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.distinct_on(plan, distinct),
            _ => match plan.inputs()[..] {
                [input] if is_shared(plan) => self.shape(input),
                _ => self.unknown(plan),
            },
        };
        let has_fetch = matches!(plan, LogicalPlan::Sort(sort) if sort.fetch.is_some());
        if shape.reads_input() && (is_limit(plan) || has_fetch) {
            shape.refuse(unsafe_step(
                "LIMIT would drop rows of files that then count as loaded",
                "bound a run with the source's option max_files",
            ));
        }
        self.add_subqueries(plan, &mut shape);
        shape
    }

    fn scan(&self, scan: &TableScan) -> Shape {
        if !(self.is_input)(scan) {
            return Shape::untraced(Flow::Fixed, &scan.projected_schema);
        }
        let column = |name: &String| Value {
            lineage: Expr::Column(Column::new(Some(scan.table_name.clone()), name)),
            trend: Trend::Steady,
        };
        let fields = scan.projected_schema.fields().iter();
        Shape::new(Flow::Rows, fields.map(|own| column(own.name())).collect())
    }

    fn unnest(&self, unnest: &Unnest) -> Shape {
        let mut shape = self.shape(&unnest.input);
        let is_list = |index: &usize| unnest.list_type_columns.iter().any(|own| own.0 == *index);
        let mut columns = Vec::new();
        for index in &unnest.dependency_indices {
            let Some(value) = shape.columns.get(*index).cloned() else {
                return self.unknown(&LogicalPlan::Unnest(unnest.clone()));
            };
            if !is_list(index) && !unnest.struct_type_columns.contains(index) {
                columns.push(value);
            } else if value.is_steady() {
                columns.push(Value::untraced(Trend::Steady));
            } else {
                // A list that changes may lose an element, and with it a row.
                shape.filter(Value::untraced(Trend::Any));
                columns.push(Value::untraced(Trend::Any));
            }
        }
        Shape { columns, ..shape }
    }

    /// A step of which nothing is known is safe only if it does not read the input.
    fn unknown(&self, plan: &LogicalPlan) -> Shape {
        let mut shape = Shape::untraced(Flow::Fixed, plan.schema());
        let mut inputs = plan.inputs().into_iter();
        if inputs.any(|input| self.shape(input).reads_input()) {
            let step = match plan {
                LogicalPlan::RecursiveQuery(_) => "WITH RECURSIVE".to_owned(),
                other => format!("the step `{}`", other.display()),
            };
            shape.refuse(unsafe_step(
                &format!("{step} could miss what earlier files add to its result"),
                READ_WHOLE,
            ));
        }
        shape
    }
}

const READ_WHOLE: &str = "read it through a source without `checkpoint`";

fn unsafe_step(consequence: &str, help: &str) -> Error {
    Error::invalid(format!("this write sees only new files, so {consequence}")).with_help(help)
}
