//! The steps of a plan that combine several rows of its input: aggregates, windows and `DISTINCT`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::value::{Key, SortKey, Trend, Value, follows_from};
use crate::dialect::order_preserving_operand;

/// All of a plan's combining steps, taken together.
#[derive(Clone)]
pub(in crate::plan) struct Groups {
    pub(in crate::plan) kind: Kind,
    /// Rows of the input that differ in one of these never meet, in any of the steps.
    pub(in crate::plan) keys: Vec<Key>,
    /// The first of the steps, through which all rows of the input go, if there is such a one.
    pub(super) first_step: Option<LogicalPlan>,
    /// One of the steps is an aggregate.
    pub(in crate::plan) has_totals: bool,
    /// A row is known by its `row_number()`, and not by the row of the input that has that number.
    pub(super) has_slots: bool,
    /// Whether a row is in the result may depend on the other rows of its group.
    pub(super) has_changing_filter: bool,
    /// More input may take a row out of the result.
    pub(super) may_withdraw: bool,
    /// More input may make two rows of a `DISTINCT` one. Only a later step that counts them could
    /// tell, since their steady columns stay in the result.
    may_merge: bool,
}

/// What the steps do with a group.
#[derive(Clone)]
pub(in crate::plan) enum Kind {
    /// They only drop repeated rows.
    Distinct,
    /// One step numbers its rows in `order`. `number` is the lineage of the numbers.
    Numbered {
        number: Expr,
        order: Vec<SortKey>,
    },
    /// One step keeps its first row in this order.
    FirstRow(Vec<SortKey>),
    Other,
}

impl Groups {
    /// The groups of one `step`, which has each of `keys` as an expression and as a value.
    pub(super) fn of_step(step: &LogicalPlan, kind: Kind, keys: Vec<(Expr, Value)>) -> Self {
        // A row that moves to another group may leave an empty one behind.
        let may_move = keys.iter().any(|(_, value)| !value.is_steady());
        let key = |(expr, value): (Expr, Value)| Key {
            lineage: value.compared(),
            expr: expr.unalias(),
        };
        let is_distinct = matches!(kind, Kind::Distinct);
        Self {
            keys: keys.into_iter().map(key).collect(),
            first_step: Some(step.clone()),
            has_changing_filter: may_move,
            may_withdraw: may_move && !is_distinct,
            may_merge: may_move && is_distinct,
            ..Self::without_keys(kind)
        }
    }

    /// Groups in which any row of the input may meet any other.
    pub(super) fn without_keys(kind: Kind) -> Self {
        Self {
            kind,
            keys: Vec::new(),
            first_step: None,
            has_totals: false,
            has_slots: false,
            has_changing_filter: false,
            may_withdraw: false,
            may_merge: false,
        }
    }

    pub(in crate::plan) fn lineages(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| key.lineage.clone()).collect()
    }

    /// These steps, followed by those of `upper`.
    pub(super) fn under(mut self, upper: Self) -> Self {
        self.keep_keys_within(&upper.lineages());
        let mut both = self.clone().beside(upper);
        // Which rows are new to a second DISTINCT cannot be told at the first.
        if !matches!(both.kind, Kind::Distinct) {
            both.first_step = self.first_step;
        }
        both.may_withdraw |= self.may_merge;
        both.keys = self.keys;
        both
    }

    /// These steps and those of `other`, with no key in common.
    pub(super) fn beside(self, other: Self) -> Self {
        let kind = match (self.kind, other.kind) {
            (Kind::Distinct, Kind::Distinct) => Kind::Distinct,
            _ => Kind::Other,
        };
        Self {
            has_totals: self.has_totals || other.has_totals,
            has_slots: self.has_slots || other.has_slots,
            has_changing_filter: self.has_changing_filter || other.has_changing_filter,
            may_withdraw: self.may_withdraw || other.may_withdraw,
            may_merge: self.may_merge || other.may_merge,
            ..Self::without_keys(kind)
        }
    }

    /// Keeps the keys on which rows agree if they agree on each of `lineages`.
    pub(super) fn keep_keys_within(&mut self, lineages: &[Expr]) {
        self.keys.retain(|key| follows_from(&key.lineage, lineages));
    }

    /// Takes in a condition that the rows of the result must meet.
    pub(super) fn filter(&mut self, condition: &Value) {
        if let Kind::Numbered { number, order } = &self.kind
            && keeps_only_first(&condition.lineage, number)
        {
            self.kind = Kind::FirstRow(order.clone());
        }
        self.has_changing_filter |= !condition.is_steady();
        self.may_withdraw |= matches!(condition.trend, Trend::Falling | Trend::Any);
    }
}

/// Whether `condition` is `number = 1`, in one of its usual forms.
fn keeps_only_first(condition: &Expr, number: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return false;
    };
    let (op, limit) = match (uncast(left), uncast(right)) {
        (own, Expr::Literal(limit, _)) if own == number => (Some(*op), limit),
        (Expr::Literal(limit, _), own) if own == number => (op.swap(), limit),
        _ => return false,
    };
    let is = |count: i64| {
        let count = ScalarValue::from(count).cast_to(&limit.data_type());
        count.is_ok_and(|count| count == *limit)
    };
    match op {
        Some(Operator::Eq | Operator::LtEq) => is(1),
        Some(Operator::Lt) => is(2),
        _ => false,
    }
}

fn uncast(mut expr: &Expr) -> &Expr {
    while let Some(operand) = order_preserving_operand(expr) {
        expr = operand;
    }
    expr
}
