//! Computing the operands of a join, an aggregate, a window or a sort in a projection beneath it.
//! Only a projection can reject the row that an operand fails for.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Projection};

/// The operands that are to be computed from one input.
pub(super) struct Operands<'a> {
    names: &'a AliasGenerator,
    /// Each with the alias that it is read by.
    computed: Vec<Expr>,
}

impl<'a> Operands<'a> {
    pub(super) fn new(names: &'a AliasGenerator) -> Self {
        Self {
            names,
            computed: Vec::new(),
        }
    }

    /// `step`, which has one input, reading each operand that can fail from a column.
    pub(super) fn take_from_step(&mut self, step: LogicalPlan) -> DfResult<LogicalPlan> {
        let names = NamePreserver::new(&step);
        let is_named = !matches!(step, LogicalPlan::Sort(_));
        let step = step.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = self.take_from(expr)?;
            Ok(match is_named && expr.transformed {
                true => expr.update_data(|expr| name.restore(expr)),
                false => expr,
            })
        })?;
        Ok(step.data)
    }

    /// `expr`, reading each operand that can fail from a column.
    pub(super) fn take_from(&mut self, expr: Expr) -> DfResult<Transformed<Expr>> {
        expr.transform_down(|part| {
            let descends = match &part {
                Expr::Alias(_) => true,
                // Under a `FILTER`, an argument need not be computable for every row.
                Expr::AggregateFunction(call) => call.params.filter.is_none(),
                Expr::WindowFunction(call) => call.params.filter.is_none(),
                Expr::GroupingSet(_) => false,
                _ if can_fail_for_a_row(&part)? => {
                    let name = self.names.next("_pramen_operand");
                    self.computed.push(part.alias(&name));
                    let column = Expr::Column(Column::new_unqualified(name));
                    return Ok(Transformed::new(column, true, TreeNodeRecursion::Jump));
                }
                _ => false,
            };
            let next = match descends {
                true => TreeNodeRecursion::Continue,
                false => TreeNodeRecursion::Jump,
            };
            Ok(Transformed::new(part, false, next))
        })
    }

    /// `input` with a column for each operand.
    pub(super) fn over(self, input: LogicalPlan) -> DfResult<LogicalPlan> {
        if self.computed.is_empty() {
            return Ok(input);
        }
        let own = input.schema().iter().map(Expr::from);
        let columns = own.chain(self.computed).collect();
        Projection::try_new(columns, Arc::new(input)).map(LogicalPlan::Projection)
    }
}

fn can_fail_for_a_row(expr: &Expr) -> DfResult<bool> {
    let is_fallible = |part: &Expr| {
        Ok(match part {
            Expr::ScalarFunction(_) => true,
            Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
            _ => false,
        })
    };
    Ok(expr.any_column_refs() && expr.exists(is_fallible)?)
}
