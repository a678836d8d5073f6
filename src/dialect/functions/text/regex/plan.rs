//! The parts of a pattern among which a match is divided.
//!
//! Only groups, back references and changes of preference make parts. A run of anything else is
//! one part, which takes as much or as little as it can as a whole.

use std::ops::Range;

use super::automaton::{Automaton, Fragment};
use super::tree::{Node, Preference, Problem, Quantifier, Traits, Tree};

/// The most parts of a pattern. Dividing a match takes a level of recursion for each.
const MAX_PARTS: usize = 600;

type Result<T> = std::result::Result<T, Problem>;

/// A pattern, ready to be matched as PostgreSQL does it.
pub(super) struct Plan {
    pub(super) automaton: Automaton,
    pub(super) root: Part,
    /// The states of each of the tree's lookarounds.
    pub(super) lookarounds: Vec<Fragment>,
}

pub(super) struct Part {
    pub(super) fragment: Fragment,
    pub(super) traits: Traits,
    /// The numbers of the groups in it.
    pub(super) groups: Range<usize>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// Nothing inside it needs to know its text.
    Whole,
    Capture(usize, Box<Part>),
    /// The text of the group with this number, some times over.
    BackReference(usize, Quantifier),
    Sequence(Vec<Part>),
    Alternatives(Vec<Part>),
    Repeat(Box<Repeat>),
}

pub(super) struct Repeat {
    pub(super) body: Part,
    pub(super) quantifier: Quantifier,
    /// Matches the body any number of times.
    pub(super) any_number: Fragment,
}

impl Part {
    pub(super) fn prefers_shortest(&self) -> bool {
        self.traits.preference == Some(Preference::Shortest)
    }
}

impl Plan {
    pub(super) fn try_new(tree: &Tree) -> Result<Self> {
        let mut planner = Planner::default();
        let mut lookarounds = Vec::new();
        for lookaround in &tree.lookarounds {
            let fragment = planner.automaton.add_fragment()?;
            planner.automaton.fill(fragment, &lookaround.node)?;
            lookarounds.push(fragment);
        }
        let fragment = planner.automaton.add_fragment()?;
        let root = planner.part(fragment, &tree.root)?;
        Ok(Self {
            automaton: planner.automaton,
            root,
            lookarounds,
        })
    }
}

#[derive(Default)]
struct Planner {
    automaton: Automaton,
    parts: usize,
    /// The number of the group that was planned last.
    last_group: usize,
}

impl Planner {
    /// Fills `fragment` with the states of `node`.
    fn part(&mut self, fragment: Fragment, node: &Node) -> Result<Part> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(Problem::TOO_COMPLEX);
        }
        let first_group = self.last_group + 1;
        let traits = node.traits();
        let kind = match node {
            _ if !traits.needs_dividing() => self.plain(fragment, node, Kind::Whole)?,
            Node::Set(_) | Node::Assertion(_) => self.plain(fragment, node, Kind::Whole)?,
            Node::Group(None, inner) => return self.part(fragment, inner),
            Node::Group(Some(number), inner) => {
                self.last_group = *number;
                Kind::Capture(*number, Box::new(self.part(fragment, inner)?))
            }
            Node::BackReference(number, _) => {
                let once = Quantifier {
                    min: 1,
                    max: Some(1),
                    preference: None,
                };
                self.plain(fragment, node, Kind::BackReference(*number, once))?
            }
            Node::Repeat(inner, quantifier) => self.repeat(fragment, inner, *quantifier)?,
            Node::Sequence(nodes) => Kind::Sequence(self.sequence(fragment, nodes)?),
            Node::Alternatives(nodes) => {
                let mut branches = Vec::new();
                for node in nodes {
                    let inner = self.automaton.add_inside(fragment)?;
                    branches.push(self.part(inner, node)?);
                }
                Kind::Alternatives(branches)
            }
        };
        Ok(Part {
            fragment,
            traits,
            groups: first_group..self.last_group + 1,
            kind,
        })
    }

    fn plain(&mut self, fragment: Fragment, node: &Node, kind: Kind) -> Result<Kind> {
        self.automaton.fill(fragment, node)?;
        Ok(kind)
    }

    fn sequence(&mut self, fragment: Fragment, nodes: &[Node]) -> Result<Vec<Part>> {
        let mut pieces = Vec::new();
        let mut run = Vec::new();
        let mut run_traits = Traits::default();
        for node in nodes {
            run_traits = run_traits.then(node.traits());
            if !run_traits.is_mixed && !run_traits.needs_dividing() {
                run.push(node.clone());
                continue;
            }
            if !run.is_empty() {
                pieces.push(Node::Sequence(std::mem::take(&mut run)));
            }
            pieces.push(node.clone());
            run_traits = Traits::default();
        }
        if !run.is_empty() {
            pieces.push(Node::Sequence(run));
        }
        self.chain(fragment, &pieces)
    }

    /// A part for each of `nodes`, one after the other.
    fn chain(&mut self, fragment: Fragment, nodes: &[Node]) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        let mut entry = fragment.entry;
        for (index, node) in nodes.iter().enumerate() {
            let is_last = index + 1 == nodes.len();
            let exit = if is_last {
                fragment.exit
            } else {
                self.automaton.add_state()?
            };
            parts.push(self.part(Fragment { entry, exit }, node)?);
            entry = exit;
        }
        Ok(parts)
    }

    fn repeat(&mut self, fragment: Fragment, node: &Node, quantifier: Quantifier) -> Result<Kind> {
        if let Node::BackReference(number, _) = node {
            self.automaton.fill_repeat(fragment, node, quantifier)?;
            return Ok(Kind::BackReference(*number, quantifier));
        }
        let traits = node.traits();
        if quantifier.min > 0 && !traits.has_back_references {
            // Groups tell only of the last time round, so all those before it are one part.
            let fewer = Quantifier {
                min: quantifier.min - 1,
                max: quantifier.max.map(|max| max - 1),
                ..quantifier
            };
            let middle = self.automaton.add_state()?;
            let before = Part {
                fragment: Fragment {
                    exit: middle,
                    ..fragment
                },
                traits: Traits {
                    preference: quantifier.preference.or(traits.preference),
                    ..Traits::default()
                },
                groups: 0..0,
                kind: Kind::Whole,
            };
            self.automaton.fill_repeat(before.fragment, node, fewer)?;
            let last = self.part(
                Fragment {
                    entry: middle,
                    ..fragment
                },
                node,
            )?;
            return Ok(Kind::Sequence(vec![before, last]));
        }

        self.automaton.fill_repeat(fragment, node, quantifier)?;
        let any_number = self.automaton.add_fragment()?;
        let once = self.automaton.add_inside(any_number)?;
        self.automaton.link(any_number.entry, any_number.exit);
        self.automaton.link(once.exit, once.entry);
        let body = self.part(once, node)?;
        Ok(Kind::Repeat(Box::new(Repeat {
            body,
            quantifier,
            any_number,
        })))
    }
}
