//! Users' tables: what the server knows of one (`table`, read by `describe`), locking it and
//! checking that it is still as a statement was planned for (`locks`), rebuilding its indexes
//! around a bulk load (`indexes`), finding a partial one (`arbiter`), and changing its columns
//! (`alteration`).

mod alteration;
mod describe;
mod indexes;
mod locks;
mod table;

pub(crate) use self::alteration::{Alteration, NewType};
pub(super) use self::describe::columns_of_query;
pub(super) use self::indexes::drop_indexes;
pub(super) use self::locks::{Access, after_check, analysis_of};
pub(crate) use self::table::Column;
pub(super) use self::table::STAMP;
pub(crate) use self::table::{Kind, Table, TargetName};
