//! PostgreSQL's functions, operators and casts, in a folder for each family of types.

mod aggregate;
mod array;
mod general;
mod json;
mod number;
mod ordinals;
mod sample;
mod text;
mod time;

use std::sync::LazyLock;

use super::registry::Registry;

/// All of them.
pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::new();
    general::register(&mut registry);
    ordinals::register(&mut registry);
    sample::register(&mut registry);
    text::register(&mut registry);
    number::register(&mut registry);
    time::register(&mut registry);
    json::register(&mut registry);
    array::register(&mut registry);
    aggregate::register(&mut registry);
    registry
});
