//! Reading users' tables. `table` shows one to DataFusion and plans its scans, `pushdown` turns
//! filters into SQL, and `scan` reads the rows.

mod pushdown;
mod scan;
mod table;

pub(crate) use self::scan::TableScan;
pub(crate) use self::table::PostgresTable;
