//! The rows of a table whose keys are in a stage. A keyed write has two duties toward them besides
//! writing: a drain keeps a late batch from undoing a later one, and a checkpointed write tells a
//! later rollback which rows it counts on.

use super::key_pair::KeyPair;
use super::stage::Stage;
use super::writer::Writer;
use crate::checkpoint::Sequence;
use crate::postgres::catalog::Table;
use crate::postgres::undo::{row_text, with_fixed_settings};
use crate::sql::quote::{Ident, joined, literal};
use crate::{Error, Result};

/// The rows of `table` that agree on `keys` with a row of `stage`.
pub(super) struct Matched<'a> {
    pub(super) writer: &'a Writer,
    pub(super) table: &'a Table,
    pub(super) stage: &'a Stage,
    pub(super) keys: &'a [KeyPair],
}

/// SQL for the unit in `pramen.checkpoints` that stands for the `key` of `row`. It needs the fixed
/// settings.
fn unit_of<'a>(row: &str, key: impl Iterator<Item = &'a Ident>) -> String {
    format!(
        "encode(sha256(convert_to({}, 'UTF8')), 'hex')",
        row_text(row, key)
    )
}

impl Matched<'_> {
    /// True of the table's row `t` and the stage's row `s` that have one key.
    fn condition(&self) -> String {
        joined(
            self.keys
                .iter()
                .map(|key| format!("t.{} = s.{}", key.own, key.staged)),
            " AND ",
        )
    }

    /// The unit for the key of `t`. It is made from the table's own row, as equal keys may be spelt
    /// differently.
    fn unit(&self) -> String {
        unit_of("t", self.keys.iter().map(|key| &key.own))
    }

    /// True of the rows `c` of `pramen.checkpoints` that track the table's keys for `sequence`.
    /// Each has, in `size`, the position of the row that last wrote its key.
    fn is_record(&self, sequence: &Sequence) -> String {
        format!(
            "c.target = {}::oid AND c.checkpoint = {}",
            self.table.oid,
            literal(&sequence.checkpoint)
        )
    }

    /// SQL for the position of the row `s` in its spool: its own if rows carry theirs, and
    /// otherwise `bound`, which is the first or the last of the delivery.
    fn position(&self, bound: i64) -> String {
        if self.writer.has_positions() {
            format!("s.{}", Sequence::POSITION_COLUMN)
        } else {
            bound.to_string()
        }
    }

    /// Before the write: takes the rows out of the stage whose keys a later batch has written.
    pub(super) async fn drop_superseded(&self) -> Result<()> {
        let Some(sequence) = self
            .writer
            .sequence
            .as_ref()
            .filter(|sequence| sequence.may_be_late)
        else {
            return Ok(());
        };
        let connection = &self.writer.transaction.connection;
        let first = self.position(sequence.first);
        let last = self.position(sequence.last);
        let delete = |tables: &str, is_its_record: &str| {
            format!(
                "WITH dropped AS (DELETE FROM {} s USING {tables} WHERE {} AND {is_its_record} \
                 AND c.size > {first} RETURNING c.size < {last} AS is_between) SELECT true \
                 FROM dropped WHERE is_between LIMIT 1",
                self.stage,
                self.is_record(sequence),
            )
        };
        // The second finds the keys whose rows someone has deleted since.
        let by_row = delete(
            &format!("{} t, pramen.checkpoints c", self.table.name),
            &format!("{} AND c.unit = {}", self.condition(), self.unit()),
        );
        let by_key = delete(
            "pramen.checkpoints c",
            &format!(
                "c.unit = {}",
                unit_of("s", self.keys.iter().map(|key| &key.staged))
            ),
        );
        let both = async {
            futures::try_join!(
                connection.value::<bool>(&by_row, &[]),
                connection.value::<bool>(&by_key, &[])
            )
        };
        if with_fixed_settings(connection, both).await? != (None, None) {
            // The drain then tries fewer batches at a time.
            return Err(Error::invalid(
                "a batch that was stored between these has written one of their keys",
            ));
        }
        Ok(())
    }

    /// After the write: claims the matched rows if some of them, `unchanged`, needed no writing,
    /// and brings the records of which position last wrote each key up to date.
    pub(super) async fn record(&self, unchanged: u64) -> Result<()> {
        let matched = format!(
            "{} t JOIN {} s ON {}",
            self.table.name,
            self.stage,
            self.condition()
        );
        if unchanged > 0 {
            self.writer.recording.claim(&matched).await?;
        }
        let Some(sequence) = &self.writer.sequence else {
            return Ok(());
        };
        let connection = &self.writer.transaction.connection;
        if sequence.may_be_late {
            let oldest_held = sequence.oldest_held;
            connection.send(format!(
                "DELETE FROM pramen.checkpoints c WHERE {} AND size < {oldest_held}",
                self.is_record(sequence)
            ));
        }
        if sequence.may_overtake {
            let record = format!(
                "INSERT INTO pramen.checkpoints (target, checkpoint, unit, size, tag, run_id) \
                 SELECT {}::oid, {}, {}, max({}), '', {}::uuid FROM {matched} GROUP BY 3 \
                 ON CONFLICT (target, checkpoint, unit) DO UPDATE \
                 SET size = excluded.size, run_id = excluded.run_id, loaded_at = now()",
                self.table.oid,
                literal(&sequence.checkpoint),
                self.unit(),
                self.position(sequence.last),
                literal(self.writer.run.id)
            );
            with_fixed_settings(connection, connection.run(&record)).await?;
        }
        Ok(())
    }
}
