//! A regular expression as a tree.

use std::rc::Rc;

use crate::dialect::functions::text::classes::CharSet;

/// Why a pattern cannot be compiled.
#[derive(Debug, Clone, Copy)]
pub(super) enum Problem {
    /// PostgreSQL refuses it too. This is the rest of a sentence that starts with the pattern.
    Invalid(&'static str),
    /// PostgreSQL may take it.
    Unsupported {
        why: &'static str,
        help: &'static str,
    },
}

impl Problem {
    pub(super) const TOO_COMPLEX: Self = Self::Unsupported {
        why: "is too complex",
        help: "write fewer groups or smaller counts, or several patterns",
    };
}

#[derive(Debug, Clone)]
pub(super) enum Node {
    /// One character out of a set.
    Set(Rc<CharSet>),
    Assertion(Assertion),
    /// Parentheses. Those that capture have a number, from 1.
    Group(Option<usize>, Rc<Node>),
    /// The text that the group with this number matched. The node is that group's content.
    BackReference(usize, Rc<Node>),
    Repeat(Box<Node>, Quantifier),
    Sequence(Vec<Node>),
    Alternatives(Vec<Node>),
}

/// A condition on a position, which matches no characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Assertion {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordStart,
    WordEnd,
    WordBoundary,
    NoWordBoundary,
    /// The lookaround at this index of [`Tree::lookarounds`].
    Lookaround(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Quantifier {
    pub(super) min: usize,
    pub(super) max: Option<usize>,
    /// A plain count such as `{3}` has none.
    pub(super) preference: Option<Preference>,
}

/// Which of its possible matches a part of a pattern would rather have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

#[derive(Debug)]
pub(super) struct Lookaround {
    pub(super) is_ahead: bool,
    pub(super) is_negated: bool,
    pub(super) node: Node,
}

/// A whole pattern.
#[derive(Debug)]
pub(super) struct Tree {
    pub(super) root: Node,
    /// How many groups capture.
    pub(super) groups: usize,
    /// One that is inside another comes before it.
    pub(super) lookarounds: Vec<Lookaround>,
    pub(super) ignores_case: bool,
}

/// What occurs anywhere in a part of a pattern.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traits {
    /// That of the first thing in it that has one.
    pub(super) preference: Option<Preference>,
    /// Both preferences occur.
    pub(super) is_mixed: bool,
    pub(super) has_captures: bool,
    pub(super) has_back_references: bool,
}

impl Traits {
    /// Those of a part that is made of this one and `next`.
    pub(super) fn then(self, next: Self) -> Self {
        let disagree = self
            .preference
            .zip(next.preference)
            .is_some_and(|(own, next)| own != next);
        Self {
            preference: self.preference.or(next.preference),
            is_mixed: self.is_mixed || next.is_mixed || disagree,
            has_captures: self.has_captures || next.has_captures,
            has_back_references: self.has_back_references || next.has_back_references,
        }
    }

    /// Whether it matters which text each thing in it matched.
    pub(super) fn needs_dividing(self) -> bool {
        self.has_captures || self.has_back_references
    }
}

impl Node {
    pub(super) fn traits(&self) -> Traits {
        let plain = Traits::default();
        let preferring = |preference| Traits {
            preference,
            ..plain
        };
        let of_all = |first: Traits, nodes: &[Node]| {
            nodes
                .iter()
                .fold(first, |traits, node| traits.then(node.traits()))
        };
        match self {
            Self::Set(_) | Self::Assertion(_) => plain,
            Self::Group(number, inner) => Traits {
                has_captures: number.is_some(),
                ..plain
            }
            .then(inner.traits()),
            Self::BackReference(..) => Traits {
                has_back_references: true,
                ..plain
            },
            Self::Repeat(_, Quantifier { max: Some(0), .. }) => plain,
            Self::Repeat(inner, quantifier) => {
                preferring(quantifier.preference).then(inner.traits())
            }
            Self::Sequence(nodes) => of_all(plain, nodes),
            Self::Alternatives(nodes) => of_all(preferring(Some(Preference::Longest)), nodes),
        }
    }
}
