//! The statements, in brief: for the prompt's help, for suggestions and for the manual.

/// For each kind of statement: the forms in which it is written, and what it does.
pub(crate) const STATEMENTS: &[(&[&str], &str)] = &[
    (
        &["SELECT ...", "WITH ...", "VALUES ...", "FROM ..."],
        "a query; `FROM 'in/*.csv'` reads files, and `FROM read_csv('in/', header => false)` \
         does so \
         with options",
    ),
    (
        &["EXPLAIN [ANALYZE] statement"],
        "the plan of a query or a write",
    ),
    (
        &["SHOW TABLES | FUNCTIONS | MODELS | SETTINGS | ALL | setting"],
        "what there is, in attached databases too",
    ),
    (&["DESCRIBE table"], "its columns"),
    (
        &["ATTACH 'address' AS pg"],
        "names a database; it connects on first use",
    ),
    (
        &["CREATE EXTERNAL TABLE t [(columns)] STORED AS format LOCATION '...' [OPTIONS (...)]"],
        "names a source of files",
    ),
    (
        &["CREATE MODEL m OPTIONS (provider '...', model '...')"],
        "names a model",
    ),
    (
        &["CREATE VIEW v AS query"],
        "names a query, which is planned anew wherever it is used",
    ),
    (
        &["CREATE MACRO name(a, b) AS expression"],
        "names an expression",
    ),
    (
        &["CREATE TABLE t (columns) | AS query"],
        "with a plain name or `TEMP`, a table in memory, which takes INSERT only",
    ),
    (
        &["DROP TABLE t", "DROP VIEW v"],
        "forgets a source, a view or a table in memory",
    ),
    (&["INSERT INTO pg.t [(columns)] [BY NAME] query"], "appends"),
    (
        &[
            "INSERT OR REPLACE INTO pg.t ...",
            "INSERT INTO pg.t ... ON CONFLICT (keys) DO UPDATE SET ... | DO NOTHING",
        ],
        "upserts",
    ),
    (
        &["INSERT OVERWRITE pg.t ..."],
        "replaces the rows, and keeps the table",
    ),
    (
        &["CREATE [OR REPLACE] TABLE pg.t AS query"],
        "loads a new table",
    ),
    (
        &["UPDATE pg.t SET ... [FROM (query) s] WHERE ..."],
        "updates on the server; with no `FROM`, it may call a model",
    ),
    (
        &["DELETE FROM pg.t [USING (query) s] WHERE ..."],
        "deletes on the server",
    ),
    (
        &[
            "MERGE INTO pg.t USING (query) s ON condition WHEN [NOT] MATCHED [BY SOURCE] [AND \
             condition] THEN ...",
        ],
        "inserts, updates and deletes in one statement",
    ),
    (&["TRUNCATE pg.t"], "deletes every row"),
    (
        &[
            "CREATE | DROP TABLE | SCHEMA | INDEX pg....",
            "ALTER TABLE pg.t ...",
        ],
        "runs on the server, inside the run",
    ),
    (
        &["CALL postgres_execute('pg', $$...$$)"],
        "likewise, for any other SQL",
    ),
    (
        &["COPY (query) TO 'path' [STORED AS format] [PARTITIONED BY (columns)]"],
        "writes files",
    ),
    (
        &["RESET CHECKPOINT source FOR pg.t [WHERE condition]"],
        "forgets the files that the target has loaded, or some of them, by `path` or folder columns; of a spool, which drain it has had",
    ),
    (
        &["CREATE SPOOL s [OPTIONS (...)]", "DROP SPOOL s [CASCADE]"],
        "opens or removes a buffer on disk",
    ),
    (
        &["DRAIN s AS write"],
        "commits the run so far, and delivers the spool's rows",
    ),
    (
        &[
            "CREATE STANDING QUERY q OPTIONS (output '...') AS query",
            "DROP STANDING QUERY q",
        ],
        "sends rows on after each commit",
    ),
    (
        &["ASSERT condition [AS 'message']"],
        "fails the run unless the condition is true",
    ),
    (
        &["BEGIN"],
        "at the prompt, starts a run of several statements; a job is one already",
    ),
    (&["COMMIT", "ROLLBACK"], "ends the run, and starts the next"),
    (&["SET name = value"], "changes a setting"),
];

/// Every form in [`STATEMENTS`].
pub(crate) fn statement_forms() -> impl Iterator<Item = &'static str> {
    STATEMENTS
        .iter()
        .flat_map(|(forms, _)| forms.iter().copied())
}
