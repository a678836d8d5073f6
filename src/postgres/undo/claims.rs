//! The claims of later runs on the rows that an undo would take away.
//!
//! A file whose row was there already writes nothing, but counts as loaded, and is never read
//! again. So a checkpointed write records the keys that it left alone, and undoing the run that
//! wrote them is a conflict.

use std::sync::Arc;

use serde::Deserialize;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::journal::claims_step;
use super::rollback::Rollback;
use super::rows::row_text;
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::Database;
use crate::postgres::store::{Act, Checkpoints, Record, Step};
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};
use crate::sql::quote::{Ident, list, literal};

/// The checkpoint whose one unit belongs to the latest run that built on earlier ones, with
/// rollback off.
const DEPENDENCE: &str = "pramen: builds on earlier runs";

/// Notes that the run's rows in `table` are right only together with those of earlier runs. Under
/// rollback its step says so, and otherwise it is noted only if one of those runs could be undone.
pub(crate) async fn note_dependence(
    run: &Arc<PostgresRun>,
    database: &Arc<Database>,
    table: &Table,
) -> Result<()> {
    if Undoable::is_on(run) || run.migrated_store(database).await?.is_none() {
        return Ok(());
    }
    let statement = format!(
        "DO $$ BEGIN INSERT INTO pramen.checkpoints (target, checkpoint, unit, size, tag, run_id) \
            SELECT {}::oid, '{DEPENDENCE}', '', 0, '', '{}' \
            WHERE EXISTS (SELECT FROM pramen.history WHERE is_kept) \
            ON CONFLICT (target, checkpoint, unit) \
            DO UPDATE SET run_id = excluded.run_id, loaded_at = now(); \
         EXCEPTION WHEN insufficient_privilege THEN END $$",
        table.oid, run.id
    );
    let transaction = Transaction::of(run, database).await?;
    transaction.connection.run(&statement).await.map(drop)
}

/// The runs that committed after the run $2 and still stand, and that wrote to the table $1, or to
/// another of its partition tree. $3 is [`DEPENDENCE`].
const LATER_RUNS: &str = "
WITH family AS (SELECT $1::regclass AS id UNION SELECT relid FROM pg_partition_tree($1)),
own AS (SELECT committed_at FROM pramen.history WHERE run_id = $2::uuid),
loaded AS (SELECT run_id, max(loaded_at) AS loaded_at, bool_or(checkpoint = $3) AS depends \
    FROM pramen.checkpoints WHERE target IN (TABLE family) GROUP BY run_id)
SELECT json_agg(json_build_object(
    'run_id', run_id, 'has_checkpoints', loaded_at IS NOT NULL, 'is_kept', is_kept IS TRUE, \
        'steps', steps, 'builds_on_earlier_runs', depends IS TRUE,
    'is_here', ARRAY(SELECT target IN (TABLE family) \
        FROM unnest(targets) WITH ORDINALITY t (target, place) ORDER BY place)))::text
FROM loaded FULL JOIN (SELECT * FROM pramen.history WHERE targets && ARRAY(TABLE family)) h \
    USING (run_id) LEFT JOIN pramen.runs USING (run_id)
WHERE run_id <> $2::uuid AND undone_at IS NULL \
    AND coalesce(committed_at, decided_at, loaded_at) > (TABLE own)";

/// A row of [`LATER_RUNS`].
#[derive(Deserialize)]
struct LaterRun {
    run_id: Uuid,
    /// Some of the files or batches that it loaded into the table are in `pramen.checkpoints`.
    has_checkpoints: bool,
    /// Its journal is still there.
    is_kept: bool,
    /// `None` if it ran with rollback off.
    steps: Option<Vec<Step>>,
    /// It ran with rollback off, and has noted that its rows depend on those of earlier runs.
    builds_on_earlier_runs: bool,
    /// For each step, whether it wrote to the table.
    is_here: Vec<bool>,
}

/// What a later run counts on in one table.
#[derive(Debug, PartialEq)]
enum Claim<'a> {
    /// The rows whose values of `key` are in the journal, under the claims of its step `number`.
    Keys { number: usize, key: &'a [Ident] },
    /// That some rows are not there: it had keys to update or delete that matched none.
    Absence,
    /// It may have left rows alone, and there is no record of which.
    Unknown,
}

impl LaterRun {
    /// What it counts on in `table`.
    fn claims(&self, table: &Table) -> Vec<Claim<'_>> {
        let Some(steps) = &self.steps else {
            // Only an upsert leaves a row alone that it would otherwise have added, and it needs a
            // key.
            return if table.keys.is_empty() && !self.builds_on_earlier_runs {
                Vec::new()
            } else {
                vec![Claim::Unknown]
            };
        };
        let mut claims = Vec::new();
        for (number, step) in steps.iter().enumerate() {
            if self.is_here.get(number) != Some(&true) {
                continue;
            }
            let is_logged = step
                .claims
                .is_some_and(|claims| claims.checkpoints == Checkpoints::Log);
            if !self.has_checkpoints && !is_logged {
                continue;
            }
            if step.claims.is_some_and(|claims| claims.has_unmatched_keys) {
                claims.push(Claim::Absence);
            }
            claims.push(match (step.act, step.claims, &step.record) {
                (Act::Append | Act::Upsert | Act::Update | Act::Merge, Some(claims), _)
                    if claims.reads_target =>
                {
                    Claim::Unknown
                }
                (
                    Act::Upsert | Act::Update | Act::Merge,
                    Some(_),
                    Record::Journaled { key, .. },
                ) if self.is_kept => Claim::Keys { number, key },
                (Act::Upsert | Act::Update | Act::Merge, ..) => Claim::Unknown,
                _ => continue,
            });
        }
        claims
    }
}

impl Rollback<'_> {
    /// Notes a conflict for each later run that counts on what `step`, the run's step `number`, has
    /// left in `table`.
    pub(super) async fn check_claims(
        &mut self,
        number: usize,
        step: &Step,
        table: &Table,
    ) -> Result<()> {
        if step.record == Record::Covered || (step.rows == 0 && !step.replaces()) {
            return Ok(());
        }
        let parameters = [
            (&table.root as _, Type::OID),
            (&self.run_id.to_string() as _, Type::TEXT),
            (&DEPENDENCE as _, Type::TEXT),
        ];
        let later: Vec<LaterRun> = self
            .connection
            .json(LATER_RUNS, &parameters)
            .await?
            .unwrap_or_default();
        for run in &later {
            for claim in run.claims(table) {
                if let Some(what) = self.clash(run.run_id, claim, number, step, table).await? {
                    self.conflict(
                        step,
                        format!(
                            "what run {} loaded since {what}, and would not be read again",
                            run.run_id
                        ),
                    );
                    break;
                }
            }
        }
        Ok(())
    }

    /// How undoing `step`, the run's step `number`, would break a `claim` of the run `later`, if it
    /// would. Undoing a delete brings rows back, undoing anything else takes rows away, and
    /// undoing a merge does both.
    async fn clash(
        &self,
        later: Uuid,
        claim: Claim<'_>,
        number: usize,
        step: &Step,
        table: &Table,
    ) -> Result<Option<String>> {
        let is_delete = step.act == Act::Delete;
        Ok(match claim {
            Claim::Absence if is_delete || step.act == Act::Merge => {
                Some("may hold keys of the deleted rows".to_owned())
            }
            Claim::Absence => None,
            _ if is_delete => None,
            Claim::Unknown => Some("may hold the same keys (it kept no record of them)".to_owned()),
            Claim::Keys {
                number: theirs,
                key,
            } => {
                let claimed = format!(
                    "SELECT key FROM pramen.run_journal WHERE run_id = {} AND step = {}",
                    literal(later),
                    claims_step(theirs)
                );
                let query = self.among_own_keys(&claimed, key, number, step, table);
                let value: Option<String> = self
                    .connection
                    .value(&format!("{query} LIMIT 1"), &[])
                    .await?;
                let columns = list(key.iter().map(Ident::as_str));
                value.map(|value| format!("also holds the key ({columns})={value}"))
            }
        })
    }

    /// The query for those of the `claimed` values of `key` whose rows the step wrote; all, where
    /// that cannot be told.
    fn among_own_keys(
        &self,
        claimed: &str,
        key: &[Ident],
        number: usize,
        step: &Step,
        table: &Table,
    ) -> String {
        let run_id = literal(self.run_id);
        let own = match &step.record {
            Record::Journaled { key: own, .. } if own == key => {
                format!(
                    "SELECT key FROM pramen.run_journal WHERE run_id = {run_id} AND step = {number}"
                )
            }
            Record::Stamped if key.iter().all(|name| table.column(name).is_ok()) => {
                format!(
                    "SELECT {} COLLATE \"default\" FROM {} t \
                     WHERE {STAMP} = {run_id} AND EXISTS ({claimed})",
                    row_text("t", key),
                    table.name
                )
            }
            _ => return claimed.to_owned(),
        };
        format!("{claimed} INTERSECT {own}")
    }
}
