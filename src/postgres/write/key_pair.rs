//! A column on which a write matches rows.

use crate::sql::quote::Ident;

/// A column of the table, and the stage's column that must equal it.
#[derive(Debug, Clone)]
pub(super) struct KeyPair {
    pub(super) own: Ident,
    pub(super) staged: Ident,
}
