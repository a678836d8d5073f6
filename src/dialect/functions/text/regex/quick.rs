//! A pattern as the `regex` crate takes it, and whether the crate's match is then PostgreSQL's.

use regex::Regex;
use regex_syntax::hir::{Class, Hir};

use super::tree::{Assertion, Node, Preference, Tree};

/// A pattern for the `regex` crate. It matches the texts that PostgreSQL's does, and its first
/// match starts at the same place.
pub(super) struct Quick {
    pub(super) regex: Regex,
    /// It also ends at the same place, and has the same groups.
    pub(super) is_exact: bool,
    /// It is right only for ASCII text, because the crate has another idea of what a word is.
    pub(super) needs_ascii: bool,
}

impl Quick {
    /// There is none for lookarounds and back references, or if it would be too large.
    pub(super) fn new(tree: &Tree) -> Option<Self> {
        let mut writer = Writer::default();
        writer.write(&tree.root)?;
        Some(Self {
            regex: Regex::new(&writer.pattern).ok()?,
            is_exact: !tree.root.traits().is_mixed && is_chain(&tree.root),
            needs_ascii: writer.has_word_assertion,
        })
    }
}

/// Whether `node` is a chain of parts that each have a fixed width or repeat a single character.
///
/// Take two ways to match such a chain from one start. Ending each part at the later of its two
/// ends is a match too, and so is ending it at the earlier. One match therefore has every part end
/// as late as it can, and if all are greedy, both backtracking and PostgreSQL choose that. The same
/// goes for the earliest ends if all are lazy.
fn is_chain(node: &Node) -> bool {
    match node {
        Node::Group(_, inner) => is_chain(inner),
        Node::Sequence(nodes) => nodes.iter().all(is_chain),
        Node::Repeat(inner, _) if matches!(**inner, Node::Set(_)) => true,
        _ => fixed_width(node).is_some(),
    }
}

/// How many characters `node` matches, if that is always the same and it captures nothing.
fn fixed_width(node: &Node) -> Option<usize> {
    match node {
        Node::Set(_) => Some(1),
        Node::Assertion(_) => Some(0),
        Node::Group(None, inner) => fixed_width(inner),
        Node::Repeat(inner, count) if count.max == Some(count.min) => {
            fixed_width(inner)?.checked_mul(count.min)
        }
        Node::Sequence(nodes) => nodes
            .iter()
            .try_fold(0, |sum: usize, node| sum.checked_add(fixed_width(node)?)),
        Node::Alternatives(nodes) => {
            let mut widths = nodes.iter().map(fixed_width);
            let first = widths.next()?;
            first.filter(|_| widths.all(|width| width == first))
        }
        _ => None,
    }
}

#[derive(Default)]
struct Writer {
    pattern: String,
    has_word_assertion: bool,
}

impl Writer {
    fn write(&mut self, node: &Node) -> Option<()> {
        match node {
            Node::Set(set) => {
                let class = Hir::class(Class::Unicode(set.class.clone()));
                self.pattern.push_str(&class.to_string());
            }
            Node::Assertion(assertion) => {
                let written = written_assertion(*assertion)?;
                self.has_word_assertion |= written.starts_with("(?-u:");
                self.pattern.push_str(written);
            }
            Node::Group(number, inner) => {
                self.pattern
                    .push_str(if number.is_some() { "(" } else { "(?:" });
                self.write(inner)?;
                self.pattern.push(')');
            }
            Node::BackReference(..) => return None,
            Node::Repeat(inner, quantifier) => {
                self.write(inner)?;
                let max = quantifier
                    .max
                    .map(|max| max.to_string())
                    .unwrap_or_default();
                self.pattern
                    .push_str(&format!("{{{},{max}}}", quantifier.min));
                if quantifier.preference == Some(Preference::Shortest) {
                    self.pattern.push('?');
                }
            }
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.write(node))?,
            Node::Alternatives(nodes) => {
                for (index, node) in nodes.iter().enumerate() {
                    if index > 0 {
                        self.pattern.push('|');
                    }
                    self.write(node)?;
                }
            }
        }
        Some(())
    }
}

fn written_assertion(assertion: Assertion) -> Option<&'static str> {
    Some(match assertion {
        Assertion::TextStart => "^",
        Assertion::TextEnd => "$",
        Assertion::LineStart => "(?m:^)",
        Assertion::LineEnd => "(?m:$)",
        Assertion::WordStart => r"(?-u:\<)",
        Assertion::WordEnd => r"(?-u:\>)",
        Assertion::WordBoundary => r"(?-u:\b)",
        Assertion::NoWordBoundary => r"(?-u:\B)",
        Assertion::Lookaround(_) => return None,
    })
}
