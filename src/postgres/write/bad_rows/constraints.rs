//! Those of a table's constraints that a query can test just as the server does.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::Search;
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Connection;
use crate::sql::quote::Ident;

#[derive(Debug, Default, Deserialize)]
pub(super) struct Constraints {
    pub(super) checks: Vec<Check>,
    pub(super) foreign_keys: Vec<ForeignKey>,
    pub(super) unique_indexes: Vec<UniqueIndex>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Check {
    pub(super) name: String,
    /// Those that it reads.
    pub(super) columns: Vec<Ident>,
    /// SQL over the unqualified names of those.
    pub(super) condition: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct ForeignKey {
    pub(super) name: String,
    pub(super) columns: Vec<Ident>,
    /// The name of the table that it refers to, as SQL.
    pub(super) parent: String,
    /// What stands before that name in a query, so that it has only the rows that count.
    pub(super) only: String,
    pub(super) parent_columns: Vec<Ident>,
    /// For each column, the operator that compares the parent's value with it.
    pub(super) operators: Vec<String>,
    /// The parent is the table itself.
    pub(super) is_own: bool,
    /// The rows that are in the table already are known to meet it.
    pub(super) is_validated: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct UniqueIndex {
    pub(super) name: String,
    /// Those that it reads.
    pub(super) columns: Vec<Ident>,
    /// SQL for each part of its key, over the unqualified names of those.
    pub(super) keys: Vec<String>,
    /// SQL that is true of the rows that it has.
    pub(super) predicate: String,
}

/// The query for the [`Constraints`] of the table `$1`. Deferrable ones count only if `$2`.
///
/// Some columns of `pg_constraint` came with version 18, and so are read from its JSON. Foreign
/// keys ignore row security, which a query does not.
const QUERY: &str = "
WITH a AS (SELECT * FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum > 0),
k AS (
    SELECT *, ARRAY(SELECT attname FROM unnest(conkey) WITH ORDINALITY u (attnum, place) \
        JOIN a USING (attnum) ORDER BY place) AS columns
    FROM pg_catalog.pg_constraint c
    WHERE conrelid = $1 AND 0 < ALL (conkey) AND ($2 OR NOT condeferrable) AND conparentid = 0
    AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
    AND to_jsonb(c) ->> 'conperiod' IS DISTINCT FROM 'true'
)
SELECT json_build_object(
    'checks', ARRAY(SELECT json_build_object('name', conname, 'columns', columns, \
        'condition', pg_get_expr(conbin, conrelid))
        FROM k WHERE contype = 'c' AND NOT connoinherit ORDER BY conname),
    'foreign_keys', ARRAY(SELECT json_build_object('name', conname, 'columns', columns,
        'parent', confrelid::regclass::text, 'is_own', confrelid = conrelid, \
            'is_validated', convalidated,
        'only', (SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY' END FROM pg_catalog.pg_class \
            WHERE oid = confrelid),
        'parent_columns', ARRAY(SELECT attname FROM unnest(confkey) WITH ORDINALITY u (n, place) \
            JOIN pg_catalog.pg_attribute ON attrelid = confrelid AND attnum = n ORDER BY place),
        'operators', ARRAY(SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) \
            FROM unnest(conpfeqop) WITH ORDINALITY u (n, place) \
            JOIN pg_catalog.pg_operator o ON o.oid = n ORDER BY place))
        FROM k WHERE contype = 'f' AND NOT row_security_active(confrelid) ORDER BY conname),
    'unique_indexes', ARRAY(SELECT json_build_object(
        'name', (SELECT relname FROM pg_catalog.pg_class WHERE oid = indexrelid),
        'columns', ARRAY(SELECT attname FROM a WHERE attnum = ANY (indkey) OR attnum IN \
            (SELECT refobjsubid FROM pg_catalog.pg_depend WHERE objid = indexrelid \
                AND classid = 'pg_class'::regclass AND refobjid = indrelid)),
        'keys', ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) \
            FROM generate_series(1, indnkeyatts) n ORDER BY n),
        'predicate', coalesce(pg_get_expr(indpred, indrelid), 'true'))
        FROM pg_catalog.pg_index WHERE indrelid = $1 AND indisunique AND indisvalid \
            AND ($2 OR indimmediate)
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_opclass \
            WHERE oid = ANY (indclass) AND NOT opcdefault)
        AND NOT EXISTS (SELECT FROM a JOIN pg_catalog.pg_collation c ON c.oid = attcollation \
            WHERE NOT collisdeterministic)
        ORDER BY indexrelid)
)::text";

impl Constraints {
    pub(super) async fn read(
        connection: &Connection,
        table: &Table,
        search: Search,
    ) -> Result<Self> {
        let constraints = connection
            .json(
                QUERY,
                &[
                    (&table.oid, Type::OID),
                    (&search.checks_deferred, Type::BOOL),
                ],
            )
            .await?;
        Ok(constraints.unwrap_or_default())
    }
}
