//! What a write does for its staged rows, in one form for every verb. The verbs' own statements
//! also journal, count and deal with other writers, none of which finding a bad row needs.

use crate::postgres::catalog::TargetName;
use crate::postgres::write::writer::Writer;
use crate::sql::quote::{Ident, list};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::postgres::write) enum ChangeKind {
    Insert,
    Update,
    Delete,
}

/// One insert, update or delete, for those of the staged rows that meet its condition.
pub(in crate::postgres::write) struct RowChange {
    pub(in crate::postgres::write) kind: ChangeKind,
    /// The `FROM` item with the staged rows, and their alias in it. `None` if only a subquery of
    /// the condition reads them.
    pub(in crate::postgres::write) from: Option<(String, String)>,
    /// In an update or a delete, it may also read the table's row.
    pub(in crate::postgres::write) condition: String,
    /// Each column that it writes, with the SQL for its value; `None` for its default.
    pub(in crate::postgres::write) values: Vec<(Ident, Option<String>)>,
}

/// All that a write does for its staged rows.
pub(in crate::postgres::write) struct RowChanges {
    pub(in crate::postgres::write) target: TargetName,
    /// In the order in which they are made.
    pub(in crate::postgres::write) all: Vec<RowChange>,
    /// Staged rows that agree on these columns are versions of one row, and the write takes one of
    /// them. Empty if each row stands for itself.
    pub(in crate::postgres::write) version_key: Vec<Ident>,
    /// The write evaluates its expressions in UTC.
    pub(in crate::postgres::write) is_in_utc: bool,
}

impl RowChange {
    /// The insert of those of `rows`, under `alias`, that meet `condition`. Each column of `writer`
    /// goes into the table's column of its name.
    pub(in crate::postgres::write) fn copying(
        writer: &Writer,
        rows: &str,
        alias: &str,
        condition: String,
    ) -> Self {
        let copy = |name: &Ident| (name.clone(), Some(format!("{alias}.{name}")));
        Self {
            kind: ChangeKind::Insert,
            from: Some((format!("{rows} {alias}"), alias.to_owned())),
            condition,
            values: writer.columns().map(copy).collect(),
        }
    }

    fn statement(&self, target: &TargetName) -> String {
        let condition = &self.condition;
        let from = |keyword: &str| match &self.from {
            Some((item, _)) => format!("{keyword} {item}"),
            None => String::new(),
        };
        match self.kind {
            ChangeKind::Insert => {
                let given = || self.values.iter().filter(|(_, value)| value.is_some());
                let columns = match given().next() {
                    Some(_) => format!("({})", list(given().map(|(name, _)| name))),
                    None => String::new(),
                };
                format!(
                    "INSERT INTO {target} {columns} OVERRIDING SYSTEM VALUE SELECT {} {} \
                     WHERE {condition}",
                    list(given().flat_map(|(_, value)| value)),
                    from("FROM")
                )
            }
            ChangeKind::Update => {
                let assignments = self.values.iter().map(|(name, value)| {
                    format!("{name} = {}", value.as_deref().unwrap_or("DEFAULT"))
                });
                format!(
                    "UPDATE {target} SET {} {} WHERE {condition}",
                    list(assignments),
                    from("FROM")
                )
            }
            ChangeKind::Delete => {
                format!("DELETE FROM {target} {} WHERE {condition}", from("USING"))
            }
        }
    }
}

impl RowChanges {
    /// The one statement that makes them all.
    pub(super) fn statement(&self) -> String {
        let mut parts = Vec::new();
        let mut counts = Vec::new();
        for (number, change) in self.all.iter().enumerate() {
            let statement = change.statement(&self.target);
            // A table with rules takes no write within `WITH`.
            if self.all.len() == 1 {
                return statement;
            }
            parts.push(format!(
                "_pramen_change_{number} AS ({statement} RETURNING 1)"
            ));
            counts.push(format!("(SELECT count(*) FROM _pramen_change_{number})"));
        }
        match parts.is_empty() {
            true => "SELECT".to_owned(),
            false => format!("WITH {} SELECT {}", list(parts), list(counts)),
        }
    }
}
