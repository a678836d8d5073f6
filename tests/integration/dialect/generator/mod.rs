//! A seeded generator of typed queries, each of which has one right answer.
//!
//! Wherever order matters, it is total. Floats are not added up. Where a query keeps one of several
//! equal values, they are of a type whose equal values print alike.
//!
//! To try another function or operator, add a line to `templates.txt`.

mod expressions;
mod queries;
mod sources;
pub mod tables;
mod types;

use std::collections::HashMap;

use fastrand::Rng;

use self::tables::Table;
use self::types::{TYPES, Type};

/// The name of every query's first column. No generated value has this text.
pub const FIRST_COLUMN: &str = "column_0";

pub struct Generator {
    pub tables: Vec<Table>,
    random: Rng,
    /// The lines of each section of `templates.txt`.
    templates: HashMap<&'static str, Vec<&'static str>>,
    /// How many aliases the current query has.
    aliases: usize,
    /// How many more subqueries and derived tables the current query may have.
    subqueries_left: usize,
}

pub struct Query {
    pub sql: String,
    /// Its rows have one right order.
    pub is_ordered: bool,
}

/// A value that an expression can refer to.
#[derive(Clone)]
struct Column {
    sql: String,
    own: &'static Type,
}

/// What the expressions of one `SELECT` can refer to.
#[derive(Clone, Default)]
struct Scope {
    columns: Vec<Column>,
    /// The columns of the queries around it.
    outer: Vec<Column>,
    /// Sort keys that are all equal only for rows that cannot be told apart.
    keys: Vec<String>,
}

impl Scope {
    /// The columns that a subquery can refer to.
    fn visible(&self) -> Vec<Column> {
        [&self.columns[..], &self.outer].concat()
    }

    /// The scope without its outer columns. An aggregate of those alone would belong to the outer
    /// query.
    fn local(&self) -> Self {
        Self {
            outer: Vec::new(),
            ..self.clone()
        }
    }
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            tables: tables::tables(&mut random),
            random,
            templates: sections(include_str!("templates.txt")),
            aliases: 0,
            subqueries_left: 0,
        }
    }

    /// The next query. About half try expressions on one table, and the rest combine rows.
    pub fn query(&mut self) -> Query {
        self.aliases = 0;
        self.subqueries_left = 0;
        if self.chance(50) {
            return self.expression_query();
        }
        self.subqueries_left = self.random.usize(..3);
        self.relational_query()
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// A type that passes `test`.
    fn pick_type(&mut self, test: fn(&Type) -> bool) -> &'static Type {
        loop {
            let own = &TYPES[self.random.usize(..TYPES.len())];
            if test(own) {
                return own;
            }
        }
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    /// Whether to write a subquery here, which has a chance of `percent` while any are left.
    fn take_subquery(&mut self, percent: u8) -> bool {
        let is_taken = self.subqueries_left > 0 && self.chance(percent);
        self.subqueries_left -= usize::from(is_taken);
        is_taken
    }
}

/// The choices under each `[name]` of `text`. They are parted by line breaks and by ` ; `.
fn sections(text: &'static str) -> HashMap<&'static str, Vec<&'static str>> {
    let mut sections: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut name = "";
    for line in text.lines() {
        if let Some(heading) = line.strip_prefix('[') {
            name = heading.trim_end_matches(']');
        } else if !line.is_empty() && !line.starts_with("--") {
            sections.entry(name).or_default().extend(line.split(" ; "));
        }
    }
    sections
}
