//! `json` and `jsonb`, which are both held as text.
//!
//! A `json` value keeps the text that it was given. A `jsonb` argument may be any JSON text, in
//! which the last of two equal keys counts; a `jsonb` result is in PostgreSQL's printed form.
//!
//! | Module | Owns |
//! |---|---|
//! | [`scan`] | reading one level of JSON text, without building anything |
//! | [`lookup`] | finding a key, an index or a path in that way |
//! | [`tree`], [`print`], [`order`] | a parsed value, its text, and its place in `jsonb`'s order |
//! | [`printed`] | the quick check that text needs no printing |
//! | [`encode`] | values of any type as JSON |
//! | [`casts`] | casts and sort keys |
//! | [`extract`], [`expand`], [`record`] | taking JSON apart into a value, rows or columns |
//! | [`contain`], [`modify`] | searching `jsonb`, and changing it |
//! | [`build`], [`aggregate`] | making JSON of arguments, and of rows |
//! | [`path`] | the SQL/JSON path language |

mod aggregate;
mod build;
mod casts;
mod contain;
mod encode;
mod expand;
mod extract;
mod lookup;
mod modify;
mod order;
mod path;
mod print;
mod printed;
mod record;
mod scan;
mod tree;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    casts::register(registry);
    extract::register(registry);
    expand::register(registry);
    record::register(registry);
    contain::register(registry);
    modify::register(registry);
    build::register(registry);
    aggregate::register(registry);
    path::register(registry);
}
