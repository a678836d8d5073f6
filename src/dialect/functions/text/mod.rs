//! The functions, operators and casts of `text`, `varchar`, `char(n)`, `bytea` and `uuid`.
//!
//! A `varchar` or a `char(n)` is cast to `text` for most functions, and the latter loses its
//! padding there. Characters are classed as the C library does in the locale `C.UTF-8`.

mod binary;
mod case;
mod casts;
mod classes;
mod concat;
mod encoding;
mod format;
mod like;
mod regex;
mod search;
mod slice;
mod transform;
mod unicode;
mod units;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    casts::register(registry);
    concat::register(registry);
    like::register(registry);
    case::register(registry);
    // Of the forms of `substring`, a `bigint` must find those with positions first.
    slice::register(registry);
    regex::register(registry);
    search::register(registry);
    transform::register(registry);
    format::register(registry);
    unicode::register(registry);
    encoding::register(registry);
    binary::register(registry);
}
