//! Divides a match among the parts of its pattern, to find the text of each group.
//!
//! From the left, each part takes the longest or the shortest text that lets the rest match. The
//! automaton tells which ends those are, so a choice is undone only if a back reference then fails,
//! or a repetition needs too many rounds.

use std::ops::Range;

use super::automaton::Fragment;
use super::plan::{Kind, Part, Repeat};
use super::scan::Scanner;
use super::tree::Quantifier;
use crate::Result;
use crate::dialect::functions::text::case::to_lower;
use crate::dialect::functions::text::units::Units;

/// Where each group matched, by its number, from 1.
pub(super) type Groups = Vec<Option<Range<usize>>>;

pub(super) struct Divider<'s, 'a> {
    pub(super) scanner: &'s mut Scanner<'a>,
    pub(super) groups: &'s mut Groups,
    pub(super) ignores_case: bool,
}

/// One time round a repetition.
struct Round {
    start: usize,
    /// The ends that are still to be tried, the best last.
    ends: Vec<usize>,
}

impl Divider<'_, '_> {
    /// Sets the groups in `part`, whose automaton matches `span`. Gives `false`, and leaves them
    /// unset, if its back references cannot be made to match.
    pub(super) fn divide(&mut self, part: &Part, span: Range<usize>) -> Result<bool> {
        self.forget(part);
        let matches = match &part.kind {
            Kind::Whole => true,
            Kind::Capture(number, inner) => {
                self.groups[*number] = Some(span.clone());
                self.divide(inner, span)?
            }
            Kind::BackReference(number, count) => self.repeats_group(*number, *count, span)?,
            Kind::Sequence(parts) => self.sequence(parts, part.fragment.exit, span)?,
            Kind::Alternatives(branches) => self.alternatives(branches, span)?,
            Kind::Repeat(repeat) if span.is_empty() => self.empty_repeat(repeat, span)?,
            Kind::Repeat(repeat) => self.repeat(repeat, span)?,
        };
        if !matches {
            self.forget(part);
        }
        Ok(matches)
    }

    fn forget(&mut self, part: &Part) {
        self.groups[part.groups.clone()].fill(None);
    }

    /// Where `part` can end, from the start of `span`, among the `allowed` positions. The one that
    /// it prefers is last.
    fn ends(&mut self, part: &Part, span: Range<usize>, allowed: &[usize]) -> Result<Vec<usize>> {
        let mut ends = self.scanner.ends(part.fragment, span)?;
        ends.retain(|end| allowed.binary_search(end).is_ok());
        if part.prefers_shortest() {
            ends.reverse();
        }
        Ok(ends)
    }

    fn covers(&mut self, part: &Part, span: Range<usize>) -> Result<bool> {
        let ends = self.scanner.ends(part.fragment, span.clone())?;
        Ok(ends.last() == Some(&span.end) && self.divide(part, span)?)
    }

    fn sequence(&mut self, parts: &[Part], exit: usize, span: Range<usize>) -> Result<bool> {
        let (first, others) = match parts {
            [] => return Ok(true),
            [only] => return self.divide(only, span),
            [first, others @ ..] => (first, others),
        };
        let rest = Fragment {
            entry: first.fragment.exit,
            exit,
        };
        let rest_starts = self.scanner.starts(rest, span.clone())?;
        for middle in self
            .ends(first, span.clone(), &rest_starts)?
            .into_iter()
            .rev()
        {
            if self.divide(first, span.start..middle)?
                && self.sequence(others, exit, middle..span.end)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn alternatives(&mut self, branches: &[Part], span: Range<usize>) -> Result<bool> {
        for branch in branches {
            if self.covers(branch, span.clone())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A greedy body would rather match the empty text once than not at all, which sets its groups.
    fn empty_repeat(&mut self, repeat: &Repeat, span: Range<usize>) -> Result<bool> {
        let is_optional = repeat.quantifier.min == 0;
        if is_optional && repeat.body.prefers_shortest() {
            return Ok(true);
        }
        // The round that reaches the end is the last, so there is never a second one here.
        Ok((repeat.quantifier.min <= 1 && self.covers(&repeat.body, span)?) || is_optional)
    }

    /// Each round takes what the body prefers, whatever the quantifier does.
    fn repeat(&mut self, repeat: &Repeat, span: Range<usize>) -> Result<bool> {
        let Repeat {
            body,
            quantifier,
            any_number,
        } = repeat;
        let allowed = self.scanner.starts(*any_number, span.clone())?;
        let ends = self.ends(body, span.clone(), &allowed)?;
        let mut rounds = vec![Round {
            start: span.start,
            ends,
        }];
        while let Some(round) = rounds.last_mut() {
            let start = round.start;
            let Some(end) = round.ends.pop() else {
                rounds.pop();
                continue;
            };
            let missing = quantifier.min.saturating_sub(rounds.len());
            let is_possible = if end == span.end {
                missing == 0
            } else {
                // A round may be empty only if too few characters are left for those still missing.
                let may_be_empty = self.scanner.text[end..span.end]
                    .skip_units(missing)
                    .is_empty();
                quantifier.max != Some(rounds.len()) && (start < end || may_be_empty)
            };
            if !is_possible || !self.divide(body, start..end)? {
                continue;
            }
            if end == span.end {
                return Ok(true);
            }
            let ends = self.ends(body, end..span.end, &allowed)?;
            rounds.push(Round { start: end, ends });
        }
        Ok(false)
    }

    /// Whether `span` is the text of group `number`, as many times as `count` allows.
    fn repeats_group(
        &mut self,
        number: usize,
        count: Quantifier,
        span: Range<usize>,
    ) -> Result<bool> {
        let Some(group) = self.groups[number].clone() else {
            return Ok(false);
        };
        self.scanner.charge(1 + (group.len() + span.len()) / 16)?;
        let group = &self.scanner.text[group];
        let text = &self.scanner.text[span];
        let Some(times) = text.unit_count().checked_div(group.unit_count()) else {
            return Ok(text.is_empty());
        };
        let is_same =
            |(a, b): (char, char)| a == b || (self.ignores_case && to_lower(a) == to_lower(b));
        Ok(text.unit_count() == times * group.unit_count()
            && (count.min..=count.max.unwrap_or(usize::MAX)).contains(&times)
            && text.chars().zip(group.chars().cycle()).all(is_same))
    }
}
