//! Reading users' tables. `table` shows one to DataFusion and plans its scans, `pushdown` turns
//! filters into SQL, `late` hands over what is known only once the query runs, and `scan` reads the
//! rows.

mod late;
mod origin;
mod pushdown;
mod scan;
mod select;
mod table;

pub(crate) use self::late::{PushToServer, compute_vectors_first};
pub(crate) use self::scan::TableScan;
pub(crate) use self::table::PostgresTable;
