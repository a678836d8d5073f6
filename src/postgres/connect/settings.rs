//! Server settings that hold for one piece of work within a transaction. Each is set with `SET
//! LOCAL` and put back afterwards, at no cost in round trips. If the work fails they stay set,
//! until the transaction is rolled back.

use super::connection::Connection;
use crate::Result;

impl Connection {
    /// Does `work` with room for the server to sort and hash, and without JIT compilation. The
    /// limits are never lowered, and never raised past the server's `shared_buffers`.
    pub(crate) async fn with_memory<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let raise = |setting: &str, limit: &str| {
            format!(
                "set_config('{setting}', greatest(pg_size_bytes(current_setting('{setting}')), \
                 least(pg_size_bytes('{limit}'), \
                 pg_size_bytes(current_setting('shared_buffers')))) / 1024 || 'kB', true)"
            )
        };
        self.send(format!(
            "SELECT {}, {}; SET LOCAL jit = off",
            raise("work_mem", "256MB"),
            raise("maintenance_work_mem", "512MB")
        ));
        let result = work.await?;
        self.send(
            "SET LOCAL work_mem TO DEFAULT; SET LOCAL maintenance_work_mem TO DEFAULT; \
             SET LOCAL jit TO DEFAULT",
        );
        Ok(result)
    }
}

/// Does `work` with the server reading and printing times in UTC. Outside it, defaults and triggers
/// get the server's own zone, as they do with any other client.
pub(crate) async fn in_utc<T>(
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    connection.send("SET LOCAL TimeZone = 'UTC'");
    let result = work.await?;
    connection.send("SET LOCAL TimeZone TO DEFAULT");
    Ok(result)
}
