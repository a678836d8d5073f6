//! Decisions about a run's steps that need no server: how earlier steps bear on a new write, and
//! which actions undo them all.

use crate::postgres::store::{Act, Record, Step};

/// What a run's earlier steps mean for another write to a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Precedent {
    None,
    /// One of them replaced or created the table, and undoing that undoes the new write too.
    Covered,
    /// Other rows carry the run's id, so the id does not single out appended ones.
    Restamped,
}

/// What the `earlier` steps mean for the table `oid`, whose partition tree has the root `root`.
pub(super) fn precedent(earlier: &[Step], oid: u32, root: u32) -> Precedent {
    let restamps = |step: &Step| match step.record {
        Record::Journaled { .. } => step.act != Act::Delete,
        Record::Saved { .. } | Record::Covered => true,
        // Rows that were appended before and after it could not be checked by one fingerprint.
        Record::Altered { .. } => {
            let is_appended = |own: &Step| own.root == root && own.record == Record::Stamped;
            earlier.iter().any(is_appended)
        }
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

/// One part of undoing a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Check that the whole table is as the run left it.
    Verify,
    /// Delete the rows that carry the run's id. The last of these on a table says how many there
    /// must have been in all.
    Unstamp { total: Option<u64> },
    /// Bring back the journal's rows, and delete the keys that the step created.
    Restore,
    /// Remove all the rows of a table that the run replaced or created.
    Clear,
    /// Put the saved rows back.
    Refill,
    /// Give the table the columns that it had.
    Revert,
    /// Drop the table that the run created.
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
        let action = match step.record {
            Record::Stamped => {
                let is_first = !steps[..number].iter().any(|earlier| is_appended(&earlier));
                let total = || steps.iter().filter(is_appended).map(|step| step.rows).sum();
                Action::Unstamp {
                    total: is_first.then(total),
                }
            }
            Record::Journaled { .. } => Action::Restore,
            Record::Saved { .. } => Action::Refill,
            Record::Created { .. } => Action::Drop,
            Record::Altered { .. } => Action::Revert,
            Record::Covered | Record::Irreversible { .. } => continue,
        };
        actions.push((number, action));
    }
    Ok(actions)
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::postgres::store::State;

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
}
