//! The functions, operators and casts of the family `json`.

use crate::dialect::registry::Registry;

pub(super) fn register(_registry: &mut Registry) {}
