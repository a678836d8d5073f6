//! Whether a statement's foreign keys or triggers changed further rows, by the server's counts for
//! this transaction.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio_postgres::types::Type;

use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Connection;

/// The query for the [`Cascades`] of the table `$1`. With `$2`, it has triggers, so its own rows
/// are counted too.
const COUNTS: &str = "
WITH family AS (SELECT $1::regclass AS id UNION SELECT relid FROM pg_partition_tree($1)), \
    counts AS (
    SELECT id::text AS name, id IN (TABLE family) AS is_own, \
        pg_stat_get_xact_tuples_updated(id) + pg_stat_get_xact_tuples_deleted(id) AS rows
    FROM (SELECT DISTINCT conrelid::regclass AS id FROM pg_catalog.pg_constraint
          WHERE confrelid IN (TABLE family) \
              AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
          UNION SELECT id FROM family WHERE $2) reachable)
SELECT json_build_object('are_kept', current_setting('track_counts')::bool, \
    'own', (SELECT sum(rows) FROM counts WHERE is_own),
    'others', (SELECT coalesce(json_object_agg(name, rows), '{}') FROM counts \
        WHERE NOT is_own))::text";

/// The rows updated or deleted so far in the tables that a change to one table can cascade into.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Cascades {
    /// The server keeps such counts. If not, any change is assumed to have cascaded.
    are_kept: bool,
    /// The count for the table itself and its partitions, if it can cascade into those.
    own: Option<u64>,
    /// The counts for the other tables, by name.
    others: BTreeMap<String, u64>,
}

impl Cascades {
    /// The counts as they are now. The server is not asked if nothing can cascade from `table`.
    pub(super) async fn count(connection: &Connection, table: &Table) -> Result<Self> {
        if table.referenced_by.is_empty() && !table.references_itself && !table.has_triggers {
            return Ok(Self::default());
        }
        Ok(connection
            .json(
                COUNTS,
                &[(&table.oid, Type::OID), (&table.has_triggers, Type::BOOL)],
            )
            .await?
            .unwrap_or_default())
    }

    /// The tables that have changed since this count, beyond the statement's own `rows`.
    pub(super) async fn since(
        &self,
        connection: &Connection,
        table: &Table,
        rows: u64,
    ) -> Result<Vec<String>> {
        let now = Self::count(connection, table).await?;
        let has_grown = |after: u64, before: u64| {
            if now.are_kept {
                after > before
            } else {
                rows > 0
            }
        };
        let mut changed = Vec::new();
        for (name, after) in &now.others {
            if has_grown(*after, self.others.get(name).copied().unwrap_or(0)) {
                changed.push(name.clone());
            }
        }
        if now
            .own
            .is_some_and(|after| has_grown(after, self.own.unwrap_or(0) + rows))
        {
            changed.push(table.name.name.as_str().to_owned());
        }
        Ok(changed)
    }
}
