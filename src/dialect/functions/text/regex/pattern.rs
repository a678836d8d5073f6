//! A compiled pattern, the cache of them, and the search for a pattern's matches in a text.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use pramen_core::error::shown;
use regex::{CaptureLocations, Regex};

use super::divide::{Divider, Groups};
use super::options::Options;
use super::parse::parse;
use super::plan::Plan;
use super::quick::Quick;
use super::scan::Scanner;
use super::tree::{Problem, Tree};
use crate::{Error, Result};

/// How many compiled patterns a thread keeps.
const MAX_CACHED_PATTERNS: usize = 64;

const MAX_PATTERN_BYTES: usize = 100_000;

/// Once a back reference has failed, PostgreSQL may or may not try the very end of the text.
const UNCERTAIN_MATCH: Problem = Problem::Unsupported {
    why: "has a back reference and matches only the empty text at the end, which is not supported",
    help: "have it match at least one character",
};

thread_local! {
    /// Compiled patterns, by their text and flags. Compiling one can cost as much as a batch.
    static CACHE: RefCell<HashMap<(String, String), Rc<Pattern>>> = RefCell::default();
}

pub(super) struct Pattern {
    source: String,
    flags: String,
    /// How many groups capture.
    pub(super) groups: usize,
    quick: Option<Quick>,
    /// There is none for a pattern that only the `regex` crate takes.
    tree: Option<Tree>,
    plan: OnceCell<std::result::Result<Plan, Problem>>,
    /// The space in which `quick` gives its groups.
    locations: RefCell<Option<CaptureLocations>>,
}

impl Pattern {
    fn try_new(source: &str, flags: &str) -> Result<Self> {
        let flag_letters = flags.replace('g', "");
        let mut options = Options::default();
        let parsed = match flag_letters
            .chars()
            .try_for_each(|letter| options.set(letter))
        {
            Ok(()) if source.len() > MAX_PATTERN_BYTES => Err(Problem::TOO_COMPLEX),
            Ok(()) => parse(source, options),
            Err(problem) => Err(problem),
        };
        let (groups, quick, tree) = match parsed {
            Ok(tree) => (tree.groups, Quick::new(&tree), Some(tree)),
            // What PostgreSQL refuses may be in the crate's own syntax, as `\p{Greek}` is.
            Err(Problem::Invalid(_))
                if let Some(regex) = in_crate_syntax(source, &flag_letters) =>
            {
                let groups = regex.captures_len() - 1;
                (
                    groups,
                    Some(Quick {
                        regex,
                        is_exact: true,
                        needs_ascii: false,
                    }),
                    None,
                )
            }
            Err(problem) => return Err(error(source, problem)),
        };
        Ok(Self {
            source: source.to_owned(),
            flags: flags.to_owned(),
            groups,
            quick,
            tree,
            plan: OnceCell::new(),
            locations: RefCell::new(None),
        })
    }

    /// Whether it has the flag `g`, which asks for all matches and not just the first.
    pub(super) fn is_global(&self) -> bool {
        self.flags.contains('g')
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool> {
        match self.quick_for(text) {
            Some(quick) => Ok(quick.regex.is_match(text)),
            None => Ok(self.search(text, 0, false).next()?.is_some()),
        }
    }

    /// Starts to look for matches from the byte offset `start` on. Assertions see all of `text`.
    pub(super) fn search<'a>(
        &'a self,
        text: &'a str,
        start: usize,
        wants_groups: bool,
    ) -> Search<'a> {
        Search {
            pattern: self,
            quick: self.quick_for(text),
            text,
            position: start,
            wants_groups: wants_groups && self.groups > 0,
            groups: Vec::new(),
            scanner: None,
            starts: None,
        }
    }

    fn quick_for(&self, text: &str) -> Option<&Quick> {
        self.quick
            .as_ref()
            .filter(|quick| !quick.needs_ascii || text.is_ascii())
    }

    fn plan(&self) -> Result<(&Tree, &Plan)> {
        let tree = self
            .tree
            .as_ref()
            .ok_or_else(|| Error::internal("a pattern has no tree"))?;
        match self.plan.get_or_init(|| Plan::try_new(tree)) {
            Ok(plan) => Ok((tree, plan)),
            Err(problem) => Err(error(&self.source, *problem)),
        }
    }
}

fn in_crate_syntax(source: &str, flags: &str) -> Option<Regex> {
    match flags {
        "" => Regex::new(source).ok(),
        _ if flags.chars().all(char::is_alphabetic) => {
            Regex::new(&format!("(?{flags}){source}")).ok()
        }
        _ => None,
    }
}

fn error(source: &str, problem: Problem) -> Error {
    let (why, help) = match problem {
        Problem::Invalid(why) => (
            why,
            r"mend it; a \ before any of \^$.[|()?*+{ matches that sign",
        ),
        Problem::Unsupported { why, help } => (why, help),
    };
    Error::invalid(format!("the regular expression {} {why}", shown(source))).with_help(help)
}

/// Gives a kernel the pattern of each row, which is mostly that of the row before.
#[derive(Default)]
pub(super) struct Patterns {
    last: Option<Rc<Pattern>>,
}

impl Patterns {
    pub(super) fn get(&mut self, source: &str, flags: &str) -> Result<&Pattern> {
        let pattern = match self.last.take() {
            Some(last) if last.source == source && last.flags == flags => last,
            _ => CACHE.with_borrow_mut(|cache| {
                let key = (source.to_owned(), flags.to_owned());
                if let Some(known) = cache.get(&key) {
                    return Ok::<_, Error>(Rc::clone(known));
                }
                if cache.len() >= MAX_CACHED_PATTERNS {
                    cache.clear();
                }
                let compiled = Rc::new(Pattern::try_new(source, flags)?);
                cache.insert(key, Rc::clone(&compiled));
                Ok(compiled)
            })?,
        };
        Ok(self.last.insert(pattern))
    }
}

/// The matches of a pattern in one text, from left to right. Positions are offsets of bytes.
pub(super) struct Search<'a> {
    pattern: &'a Pattern,
    quick: Option<&'a Quick>,
    text: &'a str,
    /// The next match starts here or later. Past the end of the text, there is none.
    position: usize,
    wants_groups: bool,
    /// Those of the last match.
    groups: Groups,
    scanner: Option<Scanner<'a>>,
    /// Without `quick`, all the positions where a match may start.
    starts: Option<Vec<usize>>,
}

impl<'a> Search<'a> {
    /// The next match. It may be empty just after another, but two never start at one position.
    pub(super) fn next(&mut self) -> Result<Option<Range<usize>>> {
        if self.position > self.text.len() {
            return Ok(None);
        }
        let found = match self.quick {
            Some(quick) if quick.is_exact => self.find_quickly(&quick.regex),
            _ => self.find_by_plan()?,
        };
        if let Some(span) = &found {
            let next_letter = self.text[span.end..].chars().next();
            let step = if span.is_empty() {
                next_letter.map_or(1, char::len_utf8)
            } else {
                0
            };
            self.position = span.end + step;
        }
        Ok(found)
    }

    /// The match that comes after `skipped` others.
    pub(super) fn nth(&mut self, skipped: usize) -> Result<Option<Range<usize>>> {
        for _ in 0..skipped {
            if self.next()?.is_none() {
                return Ok(None);
            }
        }
        self.next()
    }

    /// Where group `number`, from 1, is in the last match, if it took part in that.
    pub(super) fn group(&self, number: usize) -> Option<Range<usize>> {
        self.groups.get(number)?.clone()
    }

    pub(super) fn group_text(&self, number: usize) -> Option<&'a str> {
        self.group(number).map(|span| &self.text[span])
    }

    fn find_quickly(&mut self, regex: &Regex) -> Option<Range<usize>> {
        if !self.wants_groups {
            return Some(regex.find_at(self.text, self.position)?.range());
        }
        let mut locations = self.pattern.locations.borrow_mut();
        let locations = locations.get_or_insert_with(|| regex.capture_locations());
        let whole = regex.captures_read_at(locations, self.text, self.position)?;
        let group = |number| locations.get(number).map(|(start, end)| start..end);
        self.groups.clear();
        self.groups.extend((0..locations.len()).map(group));
        Some(whole.range())
    }

    fn find_by_plan(&mut self) -> Result<Option<Range<usize>>> {
        let mut has_failed = false;
        while let Some(start) = self.next_start()? {
            if let Some(end) = self.end_from(start)? {
                if has_failed && start == self.text.len() {
                    return Err(error(&self.pattern.source, UNCERTAIN_MATCH));
                }
                return Ok(Some(start..end));
            }
            has_failed = true;
            self.position = start + 1;
        }
        Ok(None)
    }

    /// Where the next match starts, unless a back reference fails there.
    fn next_start(&mut self) -> Result<Option<usize>> {
        if let Some(quick) = self.quick {
            let found = quick
                .regex
                .find_at(self.text, self.position.min(self.text.len()));
            return Ok(found
                .map(|found| found.start())
                .filter(|start| *start >= self.position));
        }
        if self.starts.is_none() {
            let (tree, plan) = self.pattern.plan()?;
            let scanner = self
                .scanner
                .insert(Scanner::try_new(tree, plan, self.text)?);
            self.starts = Some(scanner.all_starts(plan.root.fragment)?);
        }
        let starts = self.starts.as_deref().unwrap_or_default();
        Ok(starts
            .get(starts.partition_point(|start| *start < self.position))
            .copied())
    }

    /// The end of the best match from `start`.
    fn end_from(&mut self, start: usize) -> Result<Option<usize>> {
        let (tree, plan) = self.pattern.plan()?;
        let root = &plan.root;
        let scanner = match &mut self.scanner {
            Some(scanner) => scanner,
            none => none.insert(Scanner::try_new(tree, plan, self.text)?),
        };
        let may_fail = root.traits.has_back_references;
        let rest = start..self.text.len();
        let mut ends = if root.prefers_shortest() && !may_fail {
            scanner.first_end(root.fragment, rest)?
        } else {
            scanner.ends(root.fragment, rest)?
        };
        if !root.prefers_shortest() {
            ends.reverse();
        }
        if !self.wants_groups && !may_fail {
            return Ok(ends.first().copied());
        }
        self.groups.resize(tree.groups + 1, None);
        let groups = &mut self.groups;
        let mut divider = Divider {
            scanner,
            groups,
            ignores_case: tree.ignores_case,
        };
        for end in ends {
            if divider.divide(root, start..end)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }
}
