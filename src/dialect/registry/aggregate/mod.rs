//! The clauses of a call of an aggregate or a window function.
//!
//! An overload is written once for both uses. It builds its result from one or more of DataFusion's
//! aggregates through [`AggregateCall::apply`], and may compute with them: `avg` is a sum divided
//! by a count. The binder then moves those aggregates into a step of their own.
//!
//! An aggregate needs to know nothing of `DISTINCT`, `ORDER BY` or moving frames: [`sorted`] and
//! [`windowed`] wrap it in another that does.

mod grouped_rows;
mod sorted;
mod windowed;
mod wrapped;

use std::sync::Arc;

use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, SortExpr, WindowFrame, WindowFunctionDefinition,
};

pub(crate) use self::grouped_rows::{GroupedRows, list_field};
use self::sorted::SortedFunc;
use self::windowed::WindowedFunc;
use super::Resolver;
use crate::dialect::typed::Typed;
use crate::{Error, Result};

/// One item of an `ORDER BY`.
#[derive(Debug, Clone)]
pub(crate) struct SortItem {
    pub(crate) value: Typed,
    /// Sorts by the value's sort key.
    pub(crate) sort: SortExpr,
}

/// An `OVER` clause. Its expressions are sort keys.
#[derive(Debug, Clone)]
pub(crate) struct Window {
    pub(crate) partition_by: Vec<Expr>,
    pub(crate) order_by: Vec<SortExpr>,
    pub(crate) frame: WindowFrame,
}

/// What a call has beside its arguments.
#[derive(Debug, Clone, Default)]
pub(crate) struct AggregateCall {
    pub(crate) is_distinct: bool,
    pub(crate) filter: Option<Expr>,
    /// The `ORDER BY` among the arguments, or that of `WITHIN GROUP`.
    pub(crate) order_by: Vec<SortItem>,
    pub(crate) null_treatment: Option<NullTreatment>,
    pub(crate) window: Option<Window>,
    /// With `DISTINCT`, the sort keys of the arguments as they were written. The resolver fills it
    /// in, so an overload may pass other arguments on.
    pub(crate) distinct_keys: Vec<Expr>,
}

impl AggregateCall {
    /// A call of `function` with all these clauses. Its accumulator is given the rows in order and
    /// without duplicates, and never has to retract one.
    pub(crate) fn apply(&self, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Expr {
        let sorts_itself = function.supports_within_group_clause();
        let is_sorted = !self.order_by.is_empty() && !function.order_sensitivity().is_insensitive();
        let is_distinct = !self.distinct_keys.is_empty();
        let mut function = function;
        let mut args = args;
        let mut rest = self.clone();
        if !sorts_itself {
            rest.order_by.clear();
        }
        if !sorts_itself && (is_distinct || (is_sorted && !self.is_distinct)) {
            args.extend(sorted::arguments(&self.sorts(), &self.distinct_keys));
            function = SortedFunc::wrap(function);
            rest.is_distinct = false;
        }
        if self.window.is_some() {
            function = WindowedFunc::wrap(function);
        }
        rest.apply_directly(function, args)
    }

    /// A call of `function`, which is known to carry out these clauses rightly by itself.
    pub(crate) fn apply_directly(&self, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Expr {
        if let Some(window) = &self.window {
            return self.apply_over(window, function.into(), args);
        }
        Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            args,
            self.is_distinct,
            self.filter.clone().map(Box::new),
            self.sorts(),
            self.null_treatment,
        ))
    }

    fn sorts(&self) -> Vec<SortExpr> {
        self.order_by.iter().map(|item| item.sort.clone()).collect()
    }

    /// Has `call`, which was made without an `ORDER BY`, take its rows in `order`.
    pub(crate) fn impose_order(call: &mut AggregateFunction, order: &[SortExpr]) {
        call.params.args.extend(sorted::arguments(order, &[]));
        call.func = SortedFunc::wrap(Arc::clone(&call.func));
    }

    /// The clauses for a function whose result neither order nor duplicates can change.
    pub(crate) fn as_set(&self) -> Self {
        Self {
            is_distinct: false,
            order_by: Vec::new(),
            distinct_keys: Vec::new(),
            ..self.clone()
        }
    }

    /// The aggregates that [`Self::apply`] may wrap `function` in, for finding them by name.
    #[cfg(feature = "cluster")]
    pub(crate) fn wrappers(function: &Arc<AggregateUDF>) -> [Arc<AggregateUDF>; 3] {
        let sorted = SortedFunc::wrap(Arc::clone(function));
        [
            WindowedFunc::wrap(Arc::clone(function)),
            WindowedFunc::wrap(Arc::clone(&sorted)),
            sorted,
        ]
    }

    /// A call of `function` over `window`, with the other clauses.
    pub(crate) fn apply_over(
        &self,
        window: &Window,
        function: WindowFunctionDefinition,
        args: Vec<Expr>,
    ) -> Expr {
        Expr::from(WindowFunction {
            fun: function,
            params: WindowFunctionParams {
                args,
                partition_by: window.partition_by.clone(),
                order_by: window.order_by.clone(),
                window_frame: window.frame.clone(),
                filter: self.filter.clone().map(Box::new),
                null_treatment: self.null_treatment,
                distinct: self.is_distinct,
            },
        })
    }
}

impl Resolver {
    /// `clauses` with the keys by which `DISTINCT` tells the rows of `args` apart.
    pub(super) fn with_distinct_keys(
        &self,
        clauses: &AggregateCall,
        args: &[Typed],
    ) -> Result<AggregateCall> {
        let mut clauses = clauses.clone();
        if !clauses.is_distinct || !clauses.distinct_keys.is_empty() {
            return Ok(clauses);
        }
        for arg in args {
            clauses.distinct_keys.push(self.sort_key(arg.clone())?.expr);
        }
        // Rows are duplicates if all their keys are equal, so the order may use nothing else.
        for item in &clauses.order_by {
            let value = self.normalize(item.value.clone())?;
            let is_value = |arg: &Typed| {
                self.cast(value.clone(), &arg.ty)
                    .is_ok_and(|own| own == *arg)
            };
            if !args.iter().any(is_value) {
                let message = "with DISTINCT, an aggregate can be ordered only by its arguments";
                return Err(Error::invalid(message).with_help(
                    "remove the duplicates in a subquery, and leave DISTINCT out here",
                ));
            }
        }
        Ok(clauses)
    }
}
