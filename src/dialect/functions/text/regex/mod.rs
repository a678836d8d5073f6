//! Regular expressions with PostgreSQL's syntax and its choice among matches.
//!
//! Of the matches that start first, PostgreSQL takes the longest, or the shortest if the pattern's
//! first quantifier is lazy. It then divides that match among the groups, from the left. The
//! `regex` crate instead takes the first match that backtracking would find. So the crate does what
//! it is known to do right, which is all of the work for most patterns, and an automaton of our own
//! does the rest.
//!
//! | Module | Owns |
//! |---|---|
//! | [`functions`], [`edit`], [`arguments`] | `~` and the `regexp_*` functions |
//! | [`similar`] | the patterns of `SIMILAR TO`, as regular expressions |
//! | [`pattern`] | a compiled pattern, the cache of them, and the search for matches |
//! | [`options`], [`parse`], [`atoms`] | from flags and text to a [`tree`] |
//! | [`quick`] | a tree for the `regex` crate, and whether the crate's match is PostgreSQL's |
//! | [`automaton`], [`scan`] | a tree as states, and where in a text they lead |
//! | [`plan`], [`divide`] | the parts of a pattern, and which text each of them matched |

mod arguments;
mod atoms;
mod automaton;
mod divide;
mod edit;
mod functions;
mod options;
mod parse;
mod pattern;
mod plan;
mod quick;
mod scan;
mod similar;
mod tree;

use crate::dialect::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    functions::register(registry);
    edit::register(registry);
    similar::register(registry);
}
