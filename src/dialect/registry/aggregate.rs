//! The clauses of a call of an aggregate or a window function.
//!
//! An overload is written once for both uses. It builds its result from one or more of DataFusion's
//! aggregates through [`AggregateCall::apply`], and may compute with them: `avg` is a sum divided
//! by a count. The binder then moves those aggregates into a step of their own.

use std::sync::Arc;

use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, SortExpr, WindowFrame, WindowFunctionDefinition,
};

use crate::dialect::typed::Typed;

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
}

impl AggregateCall {
    /// A call of `function` with all these clauses.
    pub(crate) fn apply(&self, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Expr {
        if let Some(window) = &self.window {
            return self.apply_over(window, function.into(), args);
        }
        Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            args,
            self.is_distinct,
            self.filter.clone().map(Box::new),
            self.order_by.iter().map(|item| item.sort.clone()).collect(),
            self.null_treatment,
        ))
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
