//! Saying in our own words why DataFusion could not plan a query. The cause is found in the query's
//! syntax tree, and never in DataFusion's message.

use std::ops::ControlFlow;

use datafusion::common::{SchemaError, Span};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::Spanned;
use pramen_core::error::shown;

use crate::Error;
use crate::plan::query::Query;
use crate::sql::parts;

pub(super) fn is_unknown_column(error: &DataFusionError) -> bool {
    error.iter().any(|error| match error.find_root() {
        DataFusionError::SchemaError(error, _) => {
            matches!(**error, SchemaError::FieldNotFound { .. })
        }
        _ => false,
    })
}

/// `error` as ours, with a suggestion if the query names a table or a function that does not exist.
pub(super) fn explain(error: DataFusionError, query: &Query, state: &SessionState) -> Error {
    if !matches!(error.find_root(), DataFusionError::Plan(_)) {
        return error.into();
    }
    let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
    span.and_then(|span| unknown_function(span, query, state))
        .or_else(|| query.missing_table.clone())
        .unwrap_or_else(|| error.into())
}

/// The error for the call at `span`, if there is one and its function does not exist.
fn unknown_function(span: Span, query: &Query, state: &SessionState) -> Option<Error> {
    let mut finder = CallFinder { span, name: None };
    query.visit(&mut finder);
    let name = finder.name?;
    let mut known: Vec<&String> = state.scalar_functions().keys().collect();
    known.extend(state.higher_order_functions().keys());
    known.extend(state.aggregate_functions().keys());
    known.extend(state.window_functions().keys());
    if known.contains(&&name) {
        return None;
    }
    // Of names that are equally near, always suggest the same one.
    known.sort();
    let error = Error::invalid(format!("there is no function {}", shown(&name)));
    Some(
        error
            .with_help("SHOW FUNCTIONS lists them")
            .about(&name, known)
            .near(span.start.line, span.start.column),
    )
}

/// Finds the name of the function whose call starts at `span`.
struct CallFinder {
    span: Span,
    name: Option<String>,
}

impl ast::Visitor for CallFinder {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(call) = expr
            && Span::try_from_sqlparser_span(call.name.span())
                .is_some_and(|span| span.start == self.span.start)
        {
            self.name = Some(parts(&call.name).join("."));
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
