//! Creating the schema `pramen`, checking the version of its layout, and migrating it.

use crate::postgres::connect::{COMMIT, Connection, READ_COMMITTED};
use crate::{Error, Result};

/// The latest version. A schema of a later one is refused.
pub(crate) const FORMAT_VERSION: i64 = 2;

/// The tables of version 1. A target is a `regclass`, which follows its table through a rename, and
/// through a dump and restore.
const DEFINITION: &str = "CREATE TABLE pramen.format (version integer PRIMARY KEY);
CREATE TABLE pramen.runs (run_id uuid PRIMARY KEY, status text NOT NULL, \
    decided_at timestamptz NOT NULL DEFAULT clock_timestamp());
CREATE TABLE pramen.checkpoints (target regclass, checkpoint text COLLATE \"C\", \
    unit text COLLATE \"C\", size bigint NOT NULL, tag text NOT NULL, run_id uuid NOT NULL, \
    loaded_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (target, checkpoint, unit));
CREATE TABLE pramen.rejects (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, \
    run_id uuid NOT NULL, target text NOT NULL, reason text NOT NULL, location text, \
    record text NOT NULL, rejected_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE pramen.answers (key bytea PRIMARY KEY CHECK (length(key) = 32), \
    value bytea, error text, input_tokens bigint NOT NULL, output_tokens bigint NOT NULL, \
    cost_usd float8 NOT NULL, function text NOT NULL, model text NOT NULL, \
    recorded_at timestamptz NOT NULL);
CREATE TABLE pramen.batches (id text PRIMARY KEY, record text NOT NULL);
CREATE TABLE pramen.batch_keys (key bytea PRIMARY KEY, \
    batch text NOT NULL REFERENCES pramen.batches ON DELETE CASCADE);
CREATE TABLE pramen.history (run_id uuid PRIMARY KEY, \
    committed_at timestamptz NOT NULL DEFAULT clock_timestamp(), job text, \
    author name NOT NULL DEFAULT current_user, databases integer NOT NULL, steps json NOT NULL, \
    targets regclass[] NOT NULL, is_kept boolean NOT NULL DEFAULT true, undone_at timestamptz);
CREATE INDEX ON pramen.history (committed_at) WHERE is_kept;
CREATE TABLE pramen.run_journal (hash bigint, run_id uuid NOT NULL, step integer NOT NULL, \
    target regclass NOT NULL, key text NOT NULL, prior text);
CREATE INDEX ON pramen.run_journal (run_id);
CREATE TABLE pramen.run_checkpoints (run_id uuid NOT NULL, prior pramen.checkpoints NOT NULL);
ALTER TABLE pramen.run_journal REPLICA IDENTITY FULL;
ALTER TABLE pramen.run_checkpoints REPLICA IDENTITY FULL;";

/// From version 1 to 2. It rewrites no row, and may be run twice. The undo records in
/// `run_checkpoints` are rows of `checkpoints`, and so gain its new column too. Whoever may
/// use `checkpoints` may use the new table `sources`, which starts with the name of each target.
const MIGRATION: &str = "ALTER TABLE pramen.checkpoints ADD COLUMN IF NOT EXISTS content text;
ALTER TABLE pramen.runs ADD COLUMN IF NOT EXISTS is_awaited boolean NOT NULL DEFAULT true;
ALTER TABLE pramen.runs ADD COLUMN IF NOT EXISTS summary json;
CREATE INDEX IF NOT EXISTS runs_by_age ON pramen.runs (is_awaited, decided_at);
CREATE INDEX IF NOT EXISTS history_undone ON pramen.history (run_id) WHERE undone_at IS NOT NULL;
CREATE TABLE IF NOT EXISTS pramen.sources (target regclass, source text COLLATE \"C\", \
    table_name text NOT NULL, statement bigint NOT NULL, \
    noted_at timestamptz NOT NULL DEFAULT clock_timestamp(), PRIMARY KEY (target, source));
INSERT INTO pramen.sources SELECT c.oid, 'pramen: format 1', concat('\"', \
    replace(nspname, '\"', '\"\"'), '\".\"', replace(relname, '\"', '\"\"'), '\"'), 0
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (SELECT target FROM pramen.checkpoints) ON CONFLICT DO NOTHING;
DO $$ DECLARE g record; BEGIN
    FOR g IN SELECT grantee, privilege_type FROM pg_catalog.pg_class, aclexplode(relacl) \
        WHERE oid = 'pramen.checkpoints'::regclass LOOP
        EXECUTE format('GRANT %s ON pramen.sources TO %s', g.privilege_type, \
            CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END);
    END LOOP;
END $$;";

/// Whether the schema is there. It fails if a later release of pramen has made it.
pub(crate) async fn exists(connection: &Connection) -> Result<bool> {
    Ok(version(connection).await?.is_some())
}

/// The version of the schema, if it is there. It fails if a later release of pramen has made it.
pub(crate) async fn version(connection: &Connection) -> Result<Option<i64>> {
    // A plain query sees a schema that was committed a moment ago, which the server's caches may
    // not.
    let query = "SELECT true FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n \
        ON n.oid = relnamespace WHERE nspname = 'pramen' AND relname = 'format'";
    if connection.value::<bool>(query, &[]).await?.is_none() {
        return Ok(None);
    }
    match connection
        .value::<i64>("SELECT max(version)::int8 FROM pramen.format", &[])
        .await?
    {
        Some(version) if version > FORMAT_VERSION => Err(pramen_core::newer_format(
            "the schema `pramen`",
            version,
            FORMAT_VERSION,
        )),
        version => Ok(Some(version.unwrap_or(1))),
    }
}

/// Makes the schema if it is missing. `connection` must be in a transaction.
pub(crate) async fn ensure(connection: &Connection) -> Result<()> {
    if exists(connection).await? {
        return Ok(());
    }
    // `IF NOT EXISTS` alone lets two first runs collide.
    connection
        .run("SELECT pg_advisory_xact_lock(hashtextextended('pramen schema', 0))")
        .await?;
    if exists(connection).await? {
        return Ok(());
    }
    let definition =
        format!("{DEFINITION}\n{MIGRATION}\nINSERT INTO pramen.format VALUES ({FORMAT_VERSION});");
    let by_hand = format!("CREATE SCHEMA pramen;\n{definition}");
    if publishes_all(connection).await? {
        let error = Error::invalid(
            "the schema `pramen` is needed, but a publication FOR ALL TABLES would send its \
             tables to subscribers that lack them, and stop them",
        );
        return Err(error.with_help(format!(
            "run this on each subscriber (without the INSERT), then here, then refresh the \
             subscriptions:\n{by_hand}"
        )));
    }
    let query = "SELECT true FROM pg_catalog.pg_namespace WHERE nspname = 'pramen'";
    let has_schema = connection.value(query, &[]).await?.unwrap_or(false);
    let made = connection
        .run(if has_schema { &definition } else { &by_hand })
        .await;
    made.map(drop).map_err(|error| {
        error.with_help(
            "pramen keeps its records in a schema of its own; an administrator can make it with \
             CREATE SCHEMA pramen AUTHORIZATION this_role",
        )
    })
}

/// Makes the schema, if it is missing, in a transaction of its own, so that nobody has to wait for
/// a run's end to see it. `connection` must be in no transaction.
pub(crate) async fn ensure_committed(connection: &Connection) -> Result<()> {
    if !exists(connection).await? {
        connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '10s'");
        ensure(connection).await?;
        connection.run(COMMIT).await?;
    }
    Ok(())
}

/// Brings the schema up from version 1. `connection` must be in a transaction.
pub(crate) async fn migrate(connection: &Connection) -> Result<()> {
    let statements = format!("{MIGRATION}\nUPDATE pramen.format SET version = {FORMAT_VERSION};");
    if publishes_all(connection).await? {
        let error = Error::invalid(
            "the schema `pramen` needs new columns, but a publication FOR ALL TABLES would send \
             them to subscribers that lack them, and stop those",
        );
        return Err(error.with_help(format!(
            "run this on each subscriber, and then here:\n{statements}"
        )));
    }
    let query = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_catalog.pg_class \
        WHERE oid = 'pramen.checkpoints'::regclass";
    if connection.value(query, &[]).await? == Some(false) {
        let error =
            Error::invalid("the schema `pramen` needs new columns, which only its owner can add");
        return Err(error.with_help(format!("have the owner run this:\n{statements}")));
    }
    connection
        .run_in_short_tries(&statements, "the locks to migrate the schema `pramen`")
        .await
}

/// Like [`migrate`], in a transaction of its own. `connection` must be in no transaction.
pub(crate) async fn migrate_committed(connection: &Connection) -> Result<()> {
    connection.begin(READ_COMMITTED, "");
    migrate(connection).await?;
    connection.run(COMMIT).await.map(drop)
}

/// Whether a publication takes every table, those of this schema too.
async fn publishes_all(connection: &Connection) -> Result<bool> {
    let query = "SELECT true FROM pg_catalog.pg_publication WHERE puballtables LIMIT 1";
    Ok(connection.value(query, &[]).await?.unwrap_or(false))
}
