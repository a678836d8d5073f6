//! The functions, operators and casts of the family `number`.

use crate::dialect::registry::Registry;

pub(super) fn register(_registry: &mut Registry) {}
