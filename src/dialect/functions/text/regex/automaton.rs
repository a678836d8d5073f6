//! A pattern as states and the steps between them, which can be followed in either direction.

use std::rc::Rc;

use super::tree::{Assertion, Node, Problem, Quantifier};
use crate::dialect::functions::text::classes::CharSet;

const MAX_STATES: usize = 200_000;

/// How deep nodes may nest, counting those that back references stand for.
const MAX_DEPTH: usize = 400;

type Result<T> = std::result::Result<T, Problem>;

/// What it takes to make a step.
#[derive(Clone)]
pub(super) enum Label {
    Nothing,
    Assertion(Assertion),
    Character(Rc<CharSet>),
}

pub(super) struct Step {
    pub(super) label: Label,
    pub(super) target: usize,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) forward: Vec<Step>,
    pub(super) backward: Vec<Step>,
}

/// The states of one part of a pattern. All steps out of `entry` and into `exit` are its own, and
/// none of its own lead into `entry` or out of `exit`. So it can be run by itself.
#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub(super) entry: usize,
    pub(super) exit: usize,
}

#[derive(Default)]
pub(super) struct Automaton {
    pub(super) states: Vec<State>,
    depth: usize,
    /// The nodes that are being added stand for a back reference.
    is_in_reference: bool,
}

impl Automaton {
    pub(super) fn add_state(&mut self) -> Result<usize> {
        if self.states.len() >= MAX_STATES {
            return Err(Problem::TOO_COMPLEX);
        }
        self.states.push(State::default());
        Ok(self.states.len() - 1)
    }

    /// Two new states, with no steps yet.
    pub(super) fn add_fragment(&mut self) -> Result<Fragment> {
        Ok(Fragment {
            entry: self.add_state()?,
            exit: self.add_state()?,
        })
    }

    /// Two new states, which are reached from the entry of `outer` and lead to its exit.
    pub(super) fn add_inside(&mut self, outer: Fragment) -> Result<Fragment> {
        let inner = self.add_fragment()?;
        self.link(outer.entry, inner.entry);
        self.link(inner.exit, outer.exit);
        Ok(inner)
    }

    /// Adds a step that takes nothing.
    pub(super) fn link(&mut self, from: usize, to: usize) {
        self.add_step(from, to, Label::Nothing);
    }

    fn add_step(&mut self, from: usize, to: usize, label: Label) {
        self.states[from].forward.push(Step {
            label: label.clone(),
            target: to,
        });
        self.states[to].backward.push(Step {
            label,
            target: from,
        });
    }

    /// Has `fragment` match what `node` does. For a back reference, that is any text which its
    /// group could match anywhere; the text itself is compared when a match is divided.
    pub(super) fn fill(&mut self, fragment: Fragment, node: &Node) -> Result<()> {
        let Fragment { entry, exit } = fragment;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Problem::TOO_COMPLEX);
        }
        match node {
            Node::Set(set) => self.add_step(entry, exit, Label::Character(Rc::clone(set))),
            Node::Assertion(_) if self.is_in_reference => self.link(entry, exit),
            Node::Assertion(assertion) => self.add_step(entry, exit, Label::Assertion(*assertion)),
            Node::Group(_, inner) => self.fill(fragment, inner)?,
            Node::BackReference(_, group) => {
                let inner = self.add_inside(fragment)?;
                let was_in_reference = std::mem::replace(&mut self.is_in_reference, true);
                self.fill(inner, group)?;
                self.is_in_reference = was_in_reference;
            }
            Node::Repeat(inner, quantifier) => self.fill_repeat(fragment, inner, *quantifier)?,
            Node::Sequence(nodes) => self.fill_sequence(fragment, nodes)?,
            Node::Alternatives(nodes) => {
                for node in nodes {
                    self.fill(fragment, node)?;
                }
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn fill_sequence(&mut self, fragment: Fragment, nodes: &[Node]) -> Result<()> {
        let Some((last, others)) = nodes.split_last() else {
            self.link(fragment.entry, fragment.exit);
            return Ok(());
        };
        let mut entry = fragment.entry;
        for node in others {
            entry = self.append(entry, node)?;
        }
        self.fill(Fragment { entry, ..fragment }, last)
    }

    pub(super) fn fill_repeat(
        &mut self,
        fragment: Fragment,
        node: &Node,
        quantifier: Quantifier,
    ) -> Result<()> {
        let mut state = fragment.entry;
        for _ in 0..quantifier.min {
            state = self.append(state, node)?;
        }
        if let Some(max) = quantifier.max {
            for _ in quantifier.min..max {
                self.link(state, fragment.exit);
                state = self.append(state, node)?;
            }
        } else {
            let cycle = self.add_state()?;
            self.link(state, cycle);
            self.fill(
                Fragment {
                    entry: cycle,
                    exit: cycle,
                },
                node,
            )?;
            state = cycle;
        }
        self.link(state, fragment.exit);
        Ok(())
    }

    /// Has `node` lead from `entry` to a new state, which it gives.
    fn append(&mut self, entry: usize, node: &Node) -> Result<usize> {
        let exit = self.add_state()?;
        self.fill(Fragment { entry, exit }, node)?;
        Ok(exit)
    }
}
