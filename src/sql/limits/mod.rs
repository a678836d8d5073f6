//! How large a statement may be.
//!
//! DataFusion's time for planning grows with the square or the cube of some sizes, and doubles with
//! each step of others. A statement past these limits would never be planned, so it is refused at
//! once.

mod selects;

pub(crate) use self::selects::SelectCounter;

/// How deeply operators may be nested. A chain of `AND` or of `OR` counts as its logarithm, because
/// it is balanced first.
pub(super) const MAX_EXPRESSION_DEPTH: usize = 500;

/// The help of an error that says that a statement is too large.
pub(crate) const SPLIT_STATEMENT_HELP: &str =
    "split it, and keep the steps in tables: CREATE TABLE step AS ...";
