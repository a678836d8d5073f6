//! How a query uses its columns, read from its plan before optimisation.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Operator};

use super::lineage::as_column;
use crate::Result;
use crate::dialect::{
    is_exact_arithmetic, is_id, is_read_from_text, is_stored_by_arguments, keyed_value,
    prints_arguments, widened_number,
};
use crate::sql::{ColumnUse, Verb};

/// The names of the columns that a query does more with than pass them on. A column counts under
/// each name that it is given on the way.
#[derive(Default)]
pub(super) struct UsedNames {
    pub(super) all: HashSet<String>,
    /// Those that are made text, or compared with text.
    pub(super) as_text: HashSet<String>,
    /// Those that are sorted or computed with. Telling values apart is neither.
    pub(super) as_value: HashSet<String>,
    /// Those that an id or a model's input is made from.
    pub(super) stored: HashSet<String>,
    /// Those that an id is made from.
    pub(super) in_ids: HashSet<String>,
    /// Those that an id is made from, a quotient of integers, or an exact decimal. Another type of
    /// number would give other results.
    pub(super) by_exact_type: HashSet<String>,
    /// Whether the query makes an id or calls a model at all.
    pub(super) has_stored_calls: bool,
}

impl UsedNames {
    pub(super) fn of(plan: &LogicalPlan) -> Result<Self> {
        Self::default().with(plan)
    }

    /// The uses that `verb` has the server make of a query's columns.
    pub(super) fn on_server(verb: &Verb) -> Self {
        let mut used = Self::default();
        let columns = verb.staged_names().into_iter().flat_map(|(_, own)| own);
        let computed = columns.filter(|(_, usage)| *usage == ColumnUse::Other);
        used.as_value.extend(computed.map(|(name, _)| name.clone()));
        if verb
            .server_expressions()
            .iter()
            .any(|own| own.multiplies_or_divides())
        {
            used.by_exact_type.clone_from(&used.as_value);
        }
        used
    }

    /// These uses of the result of `plan`, together with its own.
    pub(super) fn with(self, plan: &LogicalPlan) -> Result<Self> {
        let mut used = self;
        // The name of a column before a step, and after it.
        let mut renames = Vec::new();
        // The name of a column, and that of one which is computed from it.
        let mut origins = Vec::new();
        plan.apply_with_subqueries(|step| {
            used.add_step(step, &mut renames)?;
            for expr in step.expressions() {
                if let Expr::Alias(alias) = &expr {
                    for column in alias.expr.column_refs() {
                        origins.push((column.name.clone(), alias.name.clone()));
                    }
                }
                expr.apply(|part| {
                    if is_stored_by_arguments(part) {
                        used.has_stored_calls = true;
                        let columns = part.column_refs().into_iter();
                        used.stored
                            .extend(columns.map(|column| column.name.clone()));
                    }
                    if is_id(part) {
                        let columns = part.column_refs().into_iter();
                        used.in_ids
                            .extend(columns.map(|column| column.name.clone()));
                    }
                    if is_id(part) || is_exact_arithmetic(part) {
                        let columns = part.column_refs().into_iter();
                        used.by_exact_type
                            .extend(columns.map(|column| column.name.clone()));
                    }
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        for names in [&mut used.all, &mut used.as_text, &mut used.as_value] {
            add_earlier_names(names, &renames);
        }
        origins.extend(renames);
        add_earlier_names(&mut used.stored, &origins);
        add_earlier_names(&mut used.in_ids, &origins);
        add_earlier_names(&mut used.by_exact_type, &origins);
        Ok(used)
    }

    fn add_step(&mut self, step: &LogicalPlan, renames: &mut Vec<(String, String)>) -> Result<()> {
        let names_of = |plan: &LogicalPlan| -> Vec<String> {
            let fields = plan.schema().fields().iter();
            fields.map(|field| field.name().clone()).collect()
        };
        match step {
            LogicalPlan::Projection(own) => {
                for expr in &own.expr {
                    // What is done with a sort key is done with its value.
                    let value = match expr {
                        Expr::Alias(alias) => keyed_value(&alias.expr).unwrap_or(expr),
                        other => other,
                    };
                    match as_column(value) {
                        Some(own) => renames.push((own.name.clone(), expr.qualified_name().1)),
                        None => self.add(expr, false)?,
                    }
                }
            }
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
                for input in step.inputs() {
                    renames.extend(names_of(input).into_iter().zip(names_of(step)));
                }
            }
            LogicalPlan::Distinct(Distinct::All(input)) => self.all.extend(names_of(input)),
            LogicalPlan::Subquery(own) => {
                self.all.extend(names_of(&own.subquery));
                self.as_value.extend(names_of(&own.subquery));
            }
            LogicalPlan::Aggregate(own) => {
                for key in &own.group_expr {
                    self.add(key, true)?;
                }
                for call in &own.aggr_expr {
                    self.add(call, false)?;
                }
            }
            _ => {
                for expr in step.expressions() {
                    self.add(&expr, false)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the columns in `expr`. With `is_key`, its value is only told apart from others.
    fn add(&mut self, expr: &Expr, is_key: bool) -> Result<()> {
        use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
        let keyed = keyed_value(expr);
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                self.all.insert(column.name.clone());
                if !is_key {
                    self.as_value.insert(column.name.clone());
                }
            }
            Expr::Alias(own) => self.add(&own.expr, is_key)?,
            _ if let Some(value) = keyed => self.add(value, is_key)?,
            Expr::BinaryExpr(own)
                if matches!(own.op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                for (side, other) in [(&own.left, &own.right), (&own.right, &own.left)] {
                    match is_read_from_text(other) {
                        true => self.add_text(side)?,
                        false => self.add(side, true)?,
                    }
                }
            }
            Expr::WindowFunction(call) => {
                let call = &call.params;
                for key in &call.partition_by {
                    self.add(key, true)?;
                }
                let sorted = call.order_by.iter().map(|key| &key.expr);
                for value in sorted.chain(&call.args).chain(call.filter.as_deref()) {
                    self.add(value, false)?;
                }
            }
            _ => {
                let only_tells_apart = match expr {
                    Expr::AggregateFunction(call) => {
                        matches!(call.func.name(), "count" | "first_value")
                            && call.params.order_by.is_empty()
                    }
                    other => matches!(
                        other,
                        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_)
                    ),
                };
                expr.apply_children(|part| {
                    match prints_arguments(expr) {
                        true => self.add_text(part)?,
                        false => self.add(part, only_tells_apart)?,
                    }
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
        }
        Ok(())
    }

    /// Adds the columns in `expr`, whose text is what counts.
    fn add_text(&mut self, expr: &Expr) -> Result<()> {
        let value = keyed_value(expr).unwrap_or(expr);
        let value = widened_number(value).unwrap_or(value);
        if let Expr::Column(column) = value {
            self.as_text.insert(column.name.clone());
        }
        self.add(value, true)
    }
}

/// Adds to `names` the first of each pair in `steps` whose second is among them, again and again.
fn add_earlier_names(names: &mut HashSet<String>, steps: &[(String, String)]) {
    let mut earlier: HashMap<&String, Vec<&String>> = HashMap::new();
    for (before, after) in steps {
        earlier.entry(after).or_default().push(before);
    }
    let mut pending: Vec<String> = names.iter().cloned().collect();
    while let Some(name) = pending.pop() {
        for before in earlier.remove(&name).unwrap_or_default() {
            names.insert(before.clone());
            pending.push(before.clone());
        }
    }
}
