//! What DataFusion asks of every operator, for those of ours with one `input` and no expressions.

/// Within `impl ExecutionPlan`: the name, the children and the expressions. `$over` gives the same
/// operator over another input.
macro_rules! over_one_input {
    ($name:literal) => {
        over_one_input!($name, |this: &Self, input| Self {
            input,
            ..this.clone()
        });
    };
    ($name:literal, $over:expr) => {
        fn name(&self) -> &str {
            $name
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            vec![&self.input]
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
            Ok(Arc::new($over(
                &*self,
                children.pop().unwrap_or_else(|| Arc::clone(&self.input)),
            )))
        }
    };
}

pub(crate) use over_one_input;
