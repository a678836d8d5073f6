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

#[derive(Default, Deserialize)]
struct Leftovers {
    prepared: Vec<String>,
    tables: Vec<TableName>,
}

const LEFTOVERS: &str = r"SELECT json_build_object(
    'prepared', ARRAY(SELECT gid FROM pg_catalog.pg_prepared_xacts WHERE database = current_database() AND gid LIKE 'pramen:%' AND pg_has_role(owner, 'USAGE')),
    'tables', ARRAY(SELECT json_build_object('schema', (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = relnamespace), 'name', relname) FROM pg_catalog.pg_class
        WHERE relname >= '_pramen_0' AND relname < '_pramen_g' AND relkind = 'r' AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')))::text";

/// A run that looks dead may not be, but the fence makes a wrong guess safe.
async fn looks_alive(connection: &Connection, run_id: Uuid) -> Result<bool> {
    Ok(connection
        .value(
            &format!(
                "SELECT NOT pg_try_advisory_xact_lock_shared({})",
                liveness_lock(run_id)
            ),
            &[],
        )
        .await?
        .unwrap_or(true))
}

/// Recovers `database`. The decisions of its prepared transactions are looked for in `attached`.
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
        let [_, run_id, _, lead] = name.split(':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let Ok(run_id) = run_id.parse() else { continue };
        match decision(attached, lead, run_id).await? {
            Decision::Pending => {}
            Decision::Elsewhere => {
                recovered.undecided += 1;
                database.events.notice(format!(
                    "{}: run {run_id} left a prepared transaction here, and the database that \
                     decides it is not attached; give both to `pramen recover`",
                    database.name
                ));
            }
            Decision::Made { committed } => {
                if database
                    .with_connection(|connection| async move {
                        finish_prepared(&connection, name, committed).await
                    })
                    .await?
                {
                    *if committed {
                        &mut recovered.committed
                    } else {
                        &mut recovered.rolled_back
                    } += 1;
                    database.events.notice(format!(
                        "{}: {} what run {run_id} left prepared",
                        database.name,
                        if committed {
                            "committed"
                        } else {
                            "rolled back"
                        }
                    ));
                }
            }
        }
    }
    for table in &leftovers.tables {
        let ["", "pramen", run_id, number] = table.name.as_str().split('_').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (Ok(run_id), Ok(_)) = (run_id.parse(), number.parse::<u32>()) else {
            continue;
        };
        let sweep = |connection: Arc<Connection>| async move {
            // One that is still locked by a dying backend can wait for the next run.
            Ok(!looks_alive(&connection, run_id).await?
                && connection
                    .try_run(&format!(
                        "SET LOCAL lock_timeout = '2s'; DROP TABLE {table}"
                    ))
                    .await
                    .is_ok())
        };
        recovered.swept += usize::from(database.with_connection(sweep).await?);
    }
    Ok(())
}

enum Decision {
    Pending,
    Elsewhere,
    Made { committed: bool },
}

async fn decision(attached: &[Arc<Database>], lead: &str, run_id: Uuid) -> Result<Decision> {
    let mut decision = Decision::Elsewhere;
    // Physical copies of a database share its identity, so every one of them is asked.
    for database in attached {
        let ask = |connection: Arc<Connection>| async move {
            Ok(match database_identity(&connection).await? == lead {
                false => Decision::Elsewhere,
                true if looks_alive(&connection, run_id).await? => Decision::Pending,
                true => Decision::Made {
                    committed: store::fence(&connection, run_id).await?,
                },
            })
        };
        match database.with_connection(ask).await? {
            Decision::Elsewhere => {}
            aborted @ Decision::Made { committed: false } => decision = aborted,
            certain => return Ok(certain),
        }
    }
    Ok(decision)
}
