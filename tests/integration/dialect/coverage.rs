//! A function or operator with a name of PostgreSQL's must be shown to mean what it does there.

use std::collections::BTreeSet;

use pramen::{Config, Events, Session};

use super::cases::{self, Expectation};
use crate::Sandbox;
use crate::sql::query;

const OPERATOR_CHARACTERS: &str = "+-*/<>=~!@#%^&|?";

#[test]
fn every_name_that_postgres_also_has_is_in_a_compared_query() {
    let mut session = Session::try_new(Config::default(), Events::default()).unwrap();
    let listed = query(&mut session, "SHOW FUNCTIONS").unwrap();
    let offered: BTreeSet<&str> = listed.iter().map(|row| row[0].as_str()).collect();
    for name in ["lower", "sum", "row_number", "||"] {
        assert!(offered.contains(name), "SHOW FUNCTIONS lacks {name}");
    }

    let mut compared = BTreeSet::new();
    for file in cases::files() {
        for case in &file.cases {
            if case.expectation == Expectation::Same {
                compared.extend(names_in(&case.code()));
            }
        }
    }

    // PostgreSQL's own `<->` is for geometry. Ours is pgvector's, which `server` compares it with.
    compared.insert("<->".to_owned());

    let names = "SELECT proname FROM pg_proc UNION SELECT oprname FROM pg_operator ORDER BY 1";
    let in_postgres = Sandbox::new().sql(names);
    let missing: Vec<&str> = in_postgres
        .lines()
        .filter(|name| offered.contains(name) && !compared.contains(*name))
        .collect();
    assert!(
        missing.is_empty(),
        "no query in tests/dialect compares these with PostgreSQL's: {}",
        missing.join(" ")
    );
}

/// The operators in `code`, and the names of the functions that it calls.
fn names_in(code: &str) -> Vec<String> {
    let mut names = Vec::new();
    for operator in code.split(|c| !OPERATOR_CHARACTERS.contains(c)) {
        names.push(operator.to_owned());
    }
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    for (index, _) in code.match_indices('(') {
        let before = code[..index].trim_end();
        let name = before.rsplit(|c| !is_in_name(c)).next();
        names.extend(name.map(str::to_owned));
    }
    names
}
