//! The functions, operators and casts of the family `text`.

use crate::dialect::registry::Registry;

pub(super) fn register(_registry: &mut Registry) {}
