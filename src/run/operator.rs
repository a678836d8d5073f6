//! What DataFusion asks of every operator, for those of ours with one `input` and no expressions.

/// Within `impl ExecutionPlan`, writes the methods for the name, the children, the expressions and
/// the metrics. The operator must have the fields `input` and `metrics`.
///
/// `$with_input` makes the same operator over another input, with no metrics yet. By default that
/// is a clone, which suits an operator whose properties stay the same.
macro_rules! over_one_input {
    ($name:literal) => {
        over_one_input!($name, |this: &Self, input| Self {
            input,
            metrics: Default::default(),
            ..this.clone()
        });
    };
    ($name:literal, $with_input:expr) => {
        fn name(&self) -> &str {
            $name
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            vec![&self.input]
        }

        fn metrics(&self) -> Option<datafusion::physical_plan::metrics::MetricsSet> {
            Some(self.metrics.clone_inner())
        }

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> DfResult<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> DfResult<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }

        fn with_new_children(
            self: Arc<Self>,
            mut children: Vec<Arc<dyn ExecutionPlan>>,
        ) -> DfResult<Arc<dyn ExecutionPlan>> {
            Ok(Arc::new($with_input(
                &*self,
                children.pop().unwrap_or_else(|| Arc::clone(&self.input)),
            )))
        }
    };
}

pub(crate) use over_one_input;
