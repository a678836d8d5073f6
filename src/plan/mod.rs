//! From a statement to its plan.

pub(crate) mod branches;
pub(crate) mod lineage;
