//! The functions, operators and casts of `text`, `varchar`, `char(n)`, `bytea` and `uuid`.

mod case;
mod casts;
mod concat;
mod encoding;
mod like;
mod units;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    casts::register(registry);
    concat::register(registry);
    like::register(registry);
    case::register(registry);
    encoding::register(registry);
}
