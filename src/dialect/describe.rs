//! What the dialect tells the rest of pramen about its functions.

use super::functions::REGISTRY;
use super::registry::{Function, FunctionKind};

/// A function or an operator of the dialect, for `SHOW FUNCTIONS` and the reference.
pub(crate) struct FunctionSummary {
    pub(crate) name: &'static str,
    /// How it is called, with the types of each form.
    pub(crate) usage: String,
    pub(crate) summary: &'static str,
}

/// Every function and operator that SQL can call, by name.
pub(crate) fn function_summaries() -> impl Iterator<Item = FunctionSummary> {
    let is_offered = |function: &&Function| !function.forms().is_empty();
    REGISTRY
        .all_public()
        .filter(is_offered)
        .map(|function| FunctionSummary {
            name: function.name,
            usage: function.forms().join(", "),
            summary: match function.summary {
                "" if function.is_operator() => "An operator.",
                summary => summary,
            },
        })
}

/// Whether the dialect decides what a call of `name` does, if only by refusing it.
pub(crate) fn has_function(name: &str) -> bool {
    REGISTRY.public(name).is_some()
}

/// Whether the function `name` may give several rows for one.
pub(crate) fn returns_set(name: &str) -> bool {
    let function = REGISTRY.public(name);
    function.is_some_and(|own| matches!(own.kind, FunctionKind::SetReturning { .. }))
}
