//! Runs a part of a pattern over a text, in all its states at once, and so in linear time.

use std::ops::Range;

use super::automaton::{Fragment, Label, State, Step};
use super::plan::Plan;
use super::tree::{Assertion, Tree};
use crate::dialect::functions::text::classes::is_alphanumeric;
use crate::{Error, Result};

/// How many states may be visited for one text, and how many more for each of its bytes. Only back
/// references, and searches that cross the same text over and over, come near that.
const MAX_VISITS: usize = 50_000_000;
const MAX_VISITS_PER_BYTE: usize = 2_000;

/// What a scan is to find. Positions are offsets of bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// The ends of the matches from the start of the span.
    Ends,
    /// The first of those.
    FirstEnd,
    /// The starts of the matches up to the end of the span.
    Starts,
    /// The ends of all the matches in the span.
    AllEnds,
    /// The starts of all the matches in the span.
    AllStarts,
}

/// Scans one text.
pub(super) struct Scanner<'a> {
    pub(super) text: &'a str,
    states: &'a [State],
    /// For each lookaround, whether it holds at each position.
    lookarounds: Vec<Vec<bool>>,
    /// For each state, the round in which it was last visited. A round is one position of a scan.
    visited: Vec<usize>,
    round: usize,
    /// The states that are still to be visited in this round.
    pending: Vec<usize>,
    visits_left: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn try_new(tree: &Tree, plan: &'a Plan, text: &'a str) -> Result<Self> {
        let states = &plan.automaton.states;
        let mut scanner = Self {
            text,
            states,
            lookarounds: Vec::new(),
            visited: vec![0; states.len()],
            round: 0,
            pending: Vec::new(),
            visits_left: MAX_VISITS.saturating_add(text.len().saturating_mul(MAX_VISITS_PER_BYTE)),
        };
        for (lookaround, fragment) in tree.lookarounds.iter().zip(&plan.lookarounds) {
            let goal = if lookaround.is_ahead {
                Goal::AllStarts
            } else {
                Goal::AllEnds
            };
            let mut holds = vec![lookaround.is_negated; text.len() + 1];
            for position in scanner.scan(*fragment, 0..text.len(), goal)? {
                holds[position] = !lookaround.is_negated;
            }
            scanner.lookarounds.push(holds);
        }
        Ok(scanner)
    }

    /// Where in `span` a match of `fragment` from its start can end, in ascending order.
    pub(super) fn ends(&mut self, fragment: Fragment, span: Range<usize>) -> Result<Vec<usize>> {
        self.scan(fragment, span, Goal::Ends)
    }

    /// The first of [`Self::ends`], if there are any.
    pub(super) fn first_end(
        &mut self,
        fragment: Fragment,
        span: Range<usize>,
    ) -> Result<Vec<usize>> {
        self.scan(fragment, span, Goal::FirstEnd)
    }

    /// Where in `span` a match of `fragment` up to its end can start, in ascending order.
    pub(super) fn starts(&mut self, fragment: Fragment, span: Range<usize>) -> Result<Vec<usize>> {
        self.scan(fragment, span, Goal::Starts)
    }

    /// Where in the text any match of `fragment` starts, in ascending order.
    pub(super) fn all_starts(&mut self, fragment: Fragment) -> Result<Vec<usize>> {
        self.scan(fragment, 0..self.text.len(), Goal::AllStarts)
    }

    /// Counts work against the limit for this text.
    pub(super) fn charge(&mut self, visits: usize) -> Result<()> {
        self.visits_left = self.visits_left.checked_sub(visits).ok_or_else(|| {
            Error::invalid("a regular expression takes too many steps to match")
                .with_help("write it without back references, or with fewer ways to match one text")
        })?;
        Ok(())
    }

    fn scan(&mut self, fragment: Fragment, span: Range<usize>, goal: Goal) -> Result<Vec<usize>> {
        let is_forward = !matches!(goal, Goal::Starts | Goal::AllStarts);
        let starts_anywhere = matches!(goal, Goal::AllEnds | Goal::AllStarts);
        let (first, last, mut position) = if is_forward {
            (fragment.entry, fragment.exit, span.start)
        } else {
            (fragment.exit, fragment.entry, span.end)
        };
        let mut letters = self.text[span].chars();
        let mut found = Vec::new();
        let mut next_states = vec![first];
        loop {
            let letter = if is_forward {
                letters.next()
            } else {
                letters.next_back()
            };
            std::mem::swap(&mut self.pending, &mut next_states);
            self.round += 1;
            let mut visits = 0;
            while let Some(state) = self.pending.pop() {
                visits += 1;
                if std::mem::replace(&mut self.visited[state], self.round) == self.round {
                    continue;
                }
                if state == last {
                    found.push(position);
                    continue;
                }
                let State { forward, backward } = &self.states[state];
                for Step { label, target } in if is_forward { forward } else { backward } {
                    match label {
                        Label::Nothing => self.pending.push(*target),
                        Label::Assertion(assertion) if self.holds(*assertion, position) => {
                            self.pending.push(*target);
                        }
                        Label::Character(set) if letter.is_some_and(|own| set.contains(own)) => {
                            next_states.push(*target);
                        }
                        _ => {}
                    }
                }
            }
            self.charge(visits)?;

            if starts_anywhere {
                next_states.push(first);
            }
            let is_done = next_states.is_empty() || (goal == Goal::FirstEnd && !found.is_empty());
            match letter {
                Some(letter) if !is_done && is_forward => position += letter.len_utf8(),
                Some(letter) if !is_done => position -= letter.len_utf8(),
                _ => break,
            }
        }
        if !is_forward {
            found.reverse();
        }
        Ok(found)
    }

    fn holds(&self, assertion: Assertion, position: usize) -> bool {
        let (before, after) = self.text.split_at(position);
        let is_in_word = |letter: char| letter == '_' || is_alphanumeric(letter);
        let is_after_word = || before.ends_with(is_in_word);
        let is_before_word = || after.starts_with(is_in_word);
        match assertion {
            Assertion::TextStart => before.is_empty(),
            Assertion::TextEnd => after.is_empty(),
            Assertion::LineStart => before.is_empty() || before.ends_with('\n'),
            Assertion::LineEnd => after.is_empty() || after.starts_with('\n'),
            Assertion::WordStart => !is_after_word() && is_before_word(),
            Assertion::WordEnd => is_after_word() && !is_before_word(),
            Assertion::WordBoundary => is_after_word() != is_before_word(),
            Assertion::NoWordBoundary => is_after_word() == is_before_word(),
            Assertion::Lookaround(index) => self.lookarounds[index][position],
        }
    }
}
