//! What a run did, and what undoing it takes. This is data alone.

use serde::{Deserialize, Serialize};

use crate::sql::quote::Ident;

/// What a write did to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Act {
    Append,
    Upsert,
    Update,
    Delete,
    Overwrite,
    Create,
    Other,
}

/// The columns that a table had, with their types.
pub(super) type Columns = Vec<(Ident, String)>;

/// Rows, as their run left them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) columns: Columns,
    pub(super) fingerprint: String,
}

/// How a write can be undone. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Record {
    /// Its rows carry the run's id.
    Stamped,
    Journaled {
        columns: Columns,
        key: Vec<Ident>,
    },
    /// The old rows are in a table of their own.
    Saved {
        state: State,
    },
    Created {
        state: State,
    },
    /// An earlier step of the run saved or created the table, and undoing that undoes this.
    Covered,
    Irreversible {
        why: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::postgres) struct Step {
    /// It is stored apart, as a `regclass`, which follows the table through a dump and restore.
    #[serde(skip)]
    pub(super) oid: u32,
    /// Of the table's partition tree. Only the run itself needs it.
    #[serde(skip)]
    pub(super) root: u32,
    pub(super) table: String,
    pub(super) act: Act,
    pub(super) rows: u64,
    pub(super) record: Record,
    /// The rows of a [stamped](Record::Stamped) append, as it left them. Earlier releases did not
    /// record this, and a role that may not read the table cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) appended: Option<State>,
    /// Only for a write from a checkpointed source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) claims: Option<Claims>,
}

/// Where a write's files are recorded as loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Checkpoints {
    Table,
    Log,
}

/// What a write counts on besides the rows that it wrote. If it is journaled, so are the keys that
/// it left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claims {
    pub(super) checkpoints: Checkpoints,
    /// It is a delete or an update, and some of its keys may have matched no row.
    pub(super) has_unmatched_keys: bool,
    /// Its query may have left rows out for being in the table, and there is no record of those.
    pub(super) reads_target: bool,
}

/// What the run's `earlier` steps mean for another write to the table `oid`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Precedent {
    None,
    Covered,
    /// Other rows carry the run's id, so the id does not single out appended ones.
    Restamped,
}

pub(super) fn precedent(earlier: &[Step], oid: u32, root: u32) -> Precedent {
    let restamps = |step: &Step| match step.record {
        Record::Journaled { .. } => step.act != Act::Delete,
        Record::Saved { .. } | Record::Covered => true,
        _ => false,
    };
    if earlier
        .iter()
        .any(|step| [oid, root].contains(&step.oid) && step.replaces())
    {
        Precedent::Covered
    } else if earlier
        .iter()
        .any(|step| step.root == root && restamps(step))
    {
        Precedent::Restamped
    } else {
        Precedent::None
    }
}

impl Step {
    /// One that has written no rows.
    pub(super) fn new(oid: u32, table: String, act: Act, record: Record) -> Self {
        Self {
            oid,
            root: 0,
            table,
            act,
            rows: 0,
            record,
            appended: None,
            claims: None,
        }
    }

    pub(super) fn replaces(&self) -> bool {
        matches!(self.record, Record::Saved { .. } | Record::Created { .. })
    }

    /// Why it cannot be undone.
    pub(super) fn obstacle(&self) -> Option<String> {
        let Record::Irreversible { why } = &self.record else {
            return None;
        };
        Some(if self.table.is_empty() {
            why.clone()
        } else {
            format!("{}: {why}", self.table)
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Check that the whole table is as the run left it.
    Verify,
    /// Delete the rows that carry the run's id. The last of these on a table says how many there
    /// must have been in all.
    Unstamp {
        total: Option<u64>,
    },
    /// Bring back the journal's rows, and delete the keys that the step created.
    Restore,
    Clear,
    /// Put the saved rows back.
    Refill,
    Drop,
}

/// Each action with the number of its step, in order; or else why the run cannot be undone.
///
/// Steps are undone last first, so that foreign keys hold throughout as they did during the run.
/// For the same reason a replaced table is cleared where it was last written, and refilled where it
/// was first.
pub(super) fn plan(steps: &[Step]) -> Result<Vec<(usize, Action)>, Vec<String>> {
    let obstacles: Vec<String> = steps.iter().filter_map(Step::obstacle).collect();
    if !obstacles.is_empty() {
        return Err(obstacles);
    }
    let replaced = steps.iter().enumerate().filter(|(_, step)| step.replaces());
    let mut actions: Vec<(usize, Action)> = replaced
        .map(|(number, _)| (number, Action::Verify))
        .collect();
    for (number, step) in steps.iter().enumerate().rev() {
        let is_appended = |other: &&Step| other.oid == step.oid && other.record == Record::Stamped;
        if (step.replaces() || step.record == Record::Covered)
            && !steps[number + 1..]
                .iter()
                .any(|later| later.oid == step.oid)
        {
            actions.push((number, Action::Clear));
        }
        actions.extend(
            match step.record {
                Record::Stamped => {
                    let is_first = !steps[..number].iter().any(|earlier| is_appended(&earlier));
                    Some(Action::Unstamp {
                        total: is_first
                            .then(|| steps.iter().filter(is_appended).map(|step| step.rows).sum()),
                    })
                }
                Record::Journaled { .. } => Some(Action::Restore),
                Record::Saved { .. } => Some(Action::Refill),
                Record::Created { .. } => Some(Action::Drop),
                Record::Covered | Record::Irreversible { .. } => None,
            }
            .map(|action| (number, action)),
        );
    }
    Ok(actions)
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    fn step(oid: u32, act: Act, record: Record) -> Step {
        Step {
            root: oid,
            rows: 5,
            ..Step::new(oid, format!("t{oid}"), act, record)
        }
    }

    fn journaled(oid: u32, act: Act) -> Step {
        step(
            oid,
            act,
            Record::Journaled {
                columns: Vec::new(),
                key: Vec::new(),
            },
        )
    }

    #[test]
    fn steps_are_undone_last_first_and_appends_add_up() {
        let append = |oid| step(oid, Act::Append, Record::Stamped);
        let steps = [append(1), journaled(1, Act::Delete), append(2), append(1)];
        let expected = [
            (3, Unstamp { total: None }),
            (2, Unstamp { total: Some(5) }),
            (1, Restore),
            (0, Unstamp { total: Some(10) }),
        ];
        assert_eq!(plan(&steps), Ok(expected.to_vec()));
        assert_eq!(precedent(&steps, 1, 1), Precedent::None);
        assert_eq!(
            precedent(&[journaled(1, Act::Update)], 7, 1),
            Precedent::Restamped
        );
    }

    #[test]
    fn a_replaced_table_is_empty_while_the_steps_between_its_writes_are_undone() {
        let steps = [
            step(
                1,
                Act::Overwrite,
                Record::Saved {
                    state: State::default(),
                },
            ),
            journaled(2, Act::Upsert),
            step(1, Act::Append, Record::Covered),
            step(
                3,
                Act::Create,
                Record::Created {
                    state: State::default(),
                },
            ),
        ];
        let expected = [
            (0, Verify),
            (3, Verify),
            (3, Clear),
            (3, Drop),
            (2, Clear),
            (1, Restore),
            (0, Refill),
        ];
        assert_eq!(plan(&steps), Ok(expected.to_vec()));
        assert_eq!(precedent(&steps, 1, 1), Precedent::Covered);
    }

    #[test]
    fn every_obstacle_is_named() {
        let obstacle = |oid, why: &str| {
            step(
                oid,
                Act::Other,
                Record::Irreversible {
                    why: why.to_owned(),
                },
            )
        };
        assert_eq!(
            plan(&[
                obstacle(1, "a"),
                journaled(2, Act::Update),
                obstacle(3, "b")
            ]),
            Err(vec!["t1: a".into(), "t3: b".into()])
        );
    }

    /// Users' databases hold this.
    #[test]
    fn the_stored_form_is_pinned() {
        let columns = vec![(Ident::new("id"), "integer".to_owned())];
        let steps = [step(
            0,
            Act::Upsert,
            Record::Journaled {
                columns,
                key: vec![Ident::new("id")],
            },
        )];
        let stored = r#"[{"table":"t0","act":"upsert","rows":5,"record":{"kind":"journaled","columns":[["id","integer"]],"key":["id"]}}]"#;
        assert_eq!(serde_json::from_str::<Vec<Step>>(stored).unwrap(), steps);
    }
}
