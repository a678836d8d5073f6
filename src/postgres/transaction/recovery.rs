//! Finishing what crashed runs left behind: prepared transactions, and private tables.

use std::sync::Arc;

use serde::Deserialize;
use uuid::Uuid;

use super::commit::finish_prepared;
use super::liveness_lock;
use crate::Result;
use crate::postgres::connect::{Connection, Database, database_identity};
use crate::postgres::store;
use crate::sql::TableName;

/// What recovery did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// Prepared transactions whose run had committed.
    pub committed: usize,
    /// Prepared transactions whose run had not.
    pub rolled_back: usize,
    /// Private tables dropped.
    pub swept: usize,
    /// Prepared transactions left alone, because the database that decides them was not given.
    pub undecided: usize,
}

/// What looks like the work of runs, dead or alive, and that the role may finish.
#[derive(Default, Deserialize)]
struct Leftovers {
    /// The names of prepared transactions.
    prepared: Vec<String>,
    /// The tables whose names start as those of private ones do.
    tables: Vec<TableName>,
}

const LEFTOVERS: &str = "SELECT json_build_object(
    'prepared', ARRAY(SELECT gid FROM pg_catalog.pg_prepared_xacts \
        WHERE database = current_database() AND gid LIKE 'pramen:%' \
        AND pg_has_role(owner, 'USAGE')),
    'tables', ARRAY(SELECT json_build_object('schema', (SELECT nspname \
        FROM pg_catalog.pg_namespace WHERE oid = relnamespace), 'name', relname) \
        FROM pg_catalog.pg_class
        WHERE relname >= '_pramen_0' AND relname < '_pramen_g' AND relkind = 'r' \
            AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')))::text";

/// Whether some transaction holds the run's liveness lock. A run that looks dead may not be, but
/// the fence makes a wrong guess safe.
async fn looks_alive(connection: &Connection, run_id: Uuid) -> Result<bool> {
    let query = format!(
        "SELECT NOT pg_try_advisory_xact_lock_shared({})",
        liveness_lock(run_id)
    );
    Ok(connection.value(&query, &[]).await?.unwrap_or(true))
}

/// Finishes what dead runs have left in `database`, and adds to the counts in `recovered`. The
/// outcomes of its prepared transactions are looked for in `attached`.
pub(crate) async fn recover(
    database: &Database,
    attached: &[Arc<Database>],
    recovered: &mut Recovered,
) -> Result<()> {
    let leftovers: Leftovers = database
        .with_connection(|connection| async move { connection.json(LEFTOVERS, &[]).await })
        .await?
        .unwrap_or_default();
    for name in &leftovers.prepared {
        recover_prepared(database, attached, name, recovered).await?;
    }
    for table in &leftovers.tables {
        if sweep_table(database, table).await? {
            recovered.swept += 1;
        }
    }
    Ok(())
}

/// Ends the prepared transaction `name` as its run ended, if that is known.
async fn recover_prepared(
    database: &Database,
    attached: &[Arc<Database>],
    name: &str,
    recovered: &mut Recovered,
) -> Result<()> {
    // A run names it `pramen:<run id>:<number>:<identity of the lead's database>`.
    let [_, run_id, _, lead] = name.split(':').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let Ok(run_id) = run_id.parse() else {
        return Ok(());
    };
    let committed = match decision(attached, lead, run_id).await? {
        Decision::Pending => return Ok(()),
        Decision::Elsewhere => {
            recovered.undecided += 1;
            database.events.notice(format!(
                "{}: run {run_id} left a prepared transaction here, and the database that decides \
                 it is not attached; give both to `pramen recover`",
                database.name
            ));
            return Ok(());
        }
        Decision::Made { committed } => committed,
    };
    let finish = |connection: Arc<Connection>| async move {
        finish_prepared(&connection, name, committed).await
    };
    if database.with_connection(finish).await? {
        let verb = if committed {
            recovered.committed += 1;
            "committed"
        } else {
            recovered.rolled_back += 1;
            "rolled back"
        };
        database.events.notice(format!(
            "{}: {verb} what run {run_id} left prepared",
            database.name
        ));
    }
    Ok(())
}

/// Drops `table` if it is the private table of a dead run. Returns whether it did.
async fn sweep_table(database: &Database, table: &TableName) -> Result<bool> {
    let Some(run_id) = owner_of(table) else {
        return Ok(false);
    };
    let sweep = |connection: Arc<Connection>| async move {
        if looks_alive(&connection, run_id).await? {
            return Ok(false);
        }
        // One that is still locked by a dying backend can wait for the next run.
        let statements = format!("SET LOCAL lock_timeout = '2s'; DROP TABLE {table}");
        Ok(connection.try_run(&statements).await.is_ok())
    };
    database.with_connection(sweep).await
}

/// The run that owns `table`, if that is named as private tables are: `_pramen_<run id>_<number>`.
fn owner_of(table: &TableName) -> Option<Uuid> {
    let ["", "pramen", run_id, number] = table.name.as_str().split('_').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    number.parse::<u32>().ok()?;
    run_id.parse().ok()
}

/// What is known of a run's outcome.
enum Decision {
    /// The run is alive, and will finish its own transactions.
    Pending,
    /// The database of its lead is not among those at hand.
    Elsewhere,
    Made {
        committed: bool,
    },
}

/// The outcome of the run whose lead was in the database with the identity `lead`.
async fn decision(attached: &[Arc<Database>], lead: &str, run_id: Uuid) -> Result<Decision> {
    let mut decision = Decision::Elsewhere;
    // Physical copies of a database share its identity, so every one of them is asked.
    for database in attached {
        let look_up = |connection: Arc<Connection>| async move {
            if database_identity(&connection).await? != lead {
                return Ok(Decision::Elsewhere);
            }
            if looks_alive(&connection, run_id).await? {
                return Ok(Decision::Pending);
            }
            let committed = store::fence(&connection, run_id).await?;
            Ok(Decision::Made { committed })
        };
        match database.with_connection(look_up).await? {
            Decision::Elsewhere => {}
            aborted @ Decision::Made { committed: false } => decision = aborted,
            certain => return Ok(certain),
        }
    }
    Ok(decision)
}
