//! PostgreSQL's functions, operators and casts, in a folder for each family of types.

mod aggregate;
mod array;
mod general;
mod json;
mod number;
mod ordinals;
mod sample;
mod server_type;
mod text;
mod time;

use std::sync::LazyLock;

pub(crate) use self::time::parse_interval;
use super::registry::Registry;

/// All of them.
pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::new();
    general::register(&mut registry);
    ordinals::register(&mut registry);
    sample::register(&mut registry);
    server_type::register(&mut registry);
    text::register(&mut registry);
    number::register(&mut registry);
    time::register(&mut registry);
    json::register(&mut registry);
    array::register(&mut registry);
    aggregate::register(&mut registry);
    registry
});

/// The aggregates of our own that the overloads are built on.
#[cfg(feature = "cluster")]
pub(super) fn aggregate_udfs() -> Vec<std::sync::Arc<datafusion::logical_expr::AggregateUDF>> {
    [aggregate::aggregate_udfs(), number::aggregate_udfs()].concat()
}

/// The window functions of our own that the overloads are built on.
#[cfg(feature = "cluster")]
pub(super) fn window_udfs() -> Vec<std::sync::Arc<datafusion::logical_expr::WindowUDF>> {
    aggregate::window_udfs()
}
