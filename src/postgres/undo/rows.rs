//! SQL for the rows that undo records keep: as text, as hashes, and compared by key.

use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Connection;
use crate::postgres::store::Columns;
use crate::sql::quote::{Ident, joined, literal, qualified};

/// Rows are kept as text, which is exact, and the same in every session, only under these settings.
const FIXED_SETTINGS: [(&str, &str); 8] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
];

/// Does `work` under the [`FIXED_SETTINGS`], within the open transaction.
pub(crate) async fn with_fixed_settings<T>(
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    connection.send(
        FIXED_SETTINGS
            .map(|(name, value)| format!("SET LOCAL {name} = '{value}';"))
            .concat(),
    );
    let result = work.await?;
    connection.send(
        FIXED_SETTINGS
            .map(|(name, _)| format!("SET LOCAL {name} TO DEFAULT;"))
            .concat(),
    );
    Ok(result)
}

/// SQL for `columns` of the row `relation` as one text. It needs the fixed settings.
pub(crate) fn row_text<'a>(relation: &str, columns: impl IntoIterator<Item = &'a Ident>) -> String {
    format!("ROW({})::text", qualified(relation, columns))
}

/// SQL for a hash of [`row_text`]. The server keeps this function stable across its versions,
/// because hash partitions rest on it.
pub(super) fn row_hash<'a>(relation: &str, columns: impl IntoIterator<Item = &'a Ident>) -> String {
    format!(
        "hashtextextended({} COLLATE \"C\", 0)",
        row_text(relation, columns)
    )
}

/// SQL that is true of a row `t` with a value in a column which `table` has gained since it had
/// `columns`. No stored hash covers such a column. The default that came with the column does not
/// count, as it is nobody's work.
pub(super) fn has_later_value(table: &Table, columns: &Columns) -> String {
    let names = table
        .columns
        .iter()
        .filter(|column| !column.is_generated)
        .map(|column| &column.name);
    let added = names.filter(|name| !columns.iter().any(|(known, _)| known == *name));
    let has_value = |name: &Ident| {
        format!(
            "num_nonnulls(t.{name}) > 0 AND ARRAY[t.{name}]::text IS DISTINCT FROM \
             (SELECT attmissingval::text FROM pg_catalog.pg_attribute \
             WHERE attrelid = {} AND attname = {})",
            table.oid,
            literal(name.as_str())
        )
    };
    format!(
        "({})",
        joined(added.map(has_value).chain(["false".to_owned()]), " OR ")
    )
}

/// SQL that is true if the rows `one` and `other` agree on `key`. With no key it is never true.
pub(super) fn same_key(one: &str, other: &str, key: &[Ident]) -> String {
    let parts: Vec<String> = key
        .iter()
        .map(|name| format!("{one}.{name} = {other}.{name}"))
        .collect();
    if parts.is_empty() {
        "false".to_owned()
    } else {
        parts.join(" AND ")
    }
}
