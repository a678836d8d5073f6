//! An upsert on a partial unique index. Two rows conflict only if the index has both.

use super::stage::Stage;
use super::writer::Writer;
use crate::Result;
use crate::postgres::catalog::TargetName;
use crate::sql::ServerExpr;
use crate::sql::quote::{Ident, list, qualified};

/// The condition of the index.
#[derive(Debug, Clone)]
pub(super) struct PartialIndex {
    pub(super) condition: ServerExpr,
    pub(super) keys: Vec<Ident>,
    /// The columns that the query omits, each with the SQL for its default.
    pub(super) defaults: Vec<(Ident, String)>,
}

impl PartialIndex {
    /// SQL that is true of the table's row `row` if the index has it.
    pub(super) fn has_row(&self, row: &Ident) -> String {
        self.condition.with_columns(|name| format!("{row}.{name}"))
    }

    /// SQL that is true of the staged row `row` if it can conflict with another, and else false.
    pub(super) fn can_conflict(&self, row: &str) -> String {
        let condition = self.condition.with_columns(|name| {
            match self.defaults.iter().find(|(own, _)| own == name) {
                Some((_, default)) => format!("({default})"),
                None => format!("{row}.{name}"),
            }
        });
        let keys = qualified(row, &self.keys);
        format!("({condition} IS TRUE AND num_nulls({keys}) = 0)")
    }

    /// Moves the rows that can conflict with none from `stage` into `target`, and returns their
    /// count.
    pub(super) async fn insert_others(
        &self,
        writer: &Writer,
        stage: &Stage,
        target: &TargetName,
    ) -> Result<u64> {
        let columns = list(writer.columns());
        let others = format!(
            "{stage} _pramen_other WHERE NOT {}",
            self.can_conflict("_pramen_other")
        );
        let insert = format!(
            "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} \
             FROM {others} ORDER BY {}",
            stage.order(writer, "ctid")
        );
        let journal = writer.recording.journal();
        let journaled = journal.map(|journal| journal.writing(&insert, target));
        let statements = format!("{}; DELETE FROM {others}", journaled.unwrap_or(insert));
        let counts = writer.transaction.connection.run(&statements).await?;
        Ok(counts.first().copied().unwrap_or(0))
    }
}
