//! The functions, operators and casts of the family `time`.

use crate::dialect::registry::Registry;

pub(super) fn register(_registry: &mut Registry) {}
