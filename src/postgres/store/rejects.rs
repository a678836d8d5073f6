//! `pramen.rejects`: the rows that a write set aside, committed together with those that it wrote.

use pramen_core::Reject;
use tokio_postgres::types::Type;
use uuid::Uuid;

use crate::Result;
use crate::postgres::connect::Connection;

/// Stores the `rejects` of a write to `target`. A NUL, which text cannot hold, becomes `\u0000`.
pub(crate) async fn add_rejects(
    connection: &Connection,
    run_id: Uuid,
    target: &str,
    mut rejects: impl Iterator<Item = Result<Reject>> + Send,
) -> Result<()> {
    let statement = "INSERT INTO pramen.rejects (run_id, target, reason, location, record) \
        SELECT $1::uuid, $2, * FROM unnest($3, $4, $5)";
    loop {
        let chunk: Vec<Reject> = rejects.by_ref().take(1000).collect::<Result<_>>()?;
        if chunk.is_empty() {
            return Ok(());
        }
        let texts = |read: fn(&Reject) -> Option<&str>| {
            chunk
                .iter()
                .map(|reject| read(reject).map(|text| text.replace('\0', "\\u0000")))
                .collect::<Vec<_>>()
        };
        let reasons = texts(|reject| Some(reject.reason.message()));
        let locations = texts(|reject| reject.reason.location());
        let records = texts(|reject| Some(&reject.row));
        connection
            .rows(
                statement,
                &[
                    (&run_id.to_string(), Type::TEXT),
                    (&target, Type::TEXT),
                    (&reasons, Type::TEXT_ARRAY),
                    (&locations, Type::TEXT_ARRAY),
                    (&records, Type::TEXT_ARRAY),
                ],
            )
            .await?;
    }
}
