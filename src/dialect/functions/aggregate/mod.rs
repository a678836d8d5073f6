//! The functions, operators and casts of the family `aggregate`.

use crate::dialect::registry::Registry;

pub(super) fn register(_registry: &mut Registry) {}
