//! The files in `tests/dialect`.
//!
//! A statement ends with `;` at the end of a line. `CREATE TABLE` makes a table in both systems,
//! for the rest of its file. Any other statement is a query, whose rows must be PostgreSQL's,
//! unless one of these lines comes before it:
//!
//! | Line | Meaning |
//! |---|---|
//! | `-- fails` | both systems must fail |
//! | `-- refused: some words` | pramen must fail, with these words in its message or help |
//! | `-- gives: a \| b` | a row that pramen must give, for SQL that only it takes; NULL is `∅` |

use std::path::Path;

use super::Rows;

pub struct File {
    pub name: String,
    pub cases: Vec<Case>,
}

#[derive(Default)]
pub struct Case {
    /// The line on which the statement starts.
    pub line: usize,
    pub sql: String,
    pub expectation: Expectation,
}

#[derive(Default, PartialEq)]
pub enum Expectation {
    #[default]
    Same,
    Setup,
    Fails,
    Refused(String),
    Gives(Rows),
}

/// Every file, in the order of their names.
pub fn files() -> Vec<File> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dialect");
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "sql") {
            files.push(File {
                name: path.file_name().unwrap().to_string_lossy().into_owned(),
                cases: parse(&std::fs::read_to_string(&path).unwrap()),
            });
        }
    }
    files.sort_by(|left, right| left.name.cmp(&right.name));
    files
}

fn parse(text: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut case = Case::default();
    for (index, line) in text.lines().enumerate() {
        if case.sql.is_empty() {
            if let Some(comment) = line.strip_prefix("--") {
                read_comment(comment.trim_start(), &mut case.expectation);
                continue;
            }
            if line.trim().is_empty() {
                continue;
            }
            case.line = index + 1;
        }
        let Some(last) = line.trim_end().strip_suffix(';') else {
            case.sql += &format!("{line}\n");
            continue;
        };
        case.sql += last;
        let is_setup = case.sql.to_uppercase().starts_with("CREATE TABLE");
        if is_setup && case.expectation == Expectation::Same {
            case.expectation = Expectation::Setup;
        }
        cases.push(std::mem::take(&mut case));
    }
    assert!(case.sql.is_empty(), "no `;` after: {}", case.sql);
    cases
}

fn read_comment(comment: &str, expectation: &mut Expectation) {
    if comment.trim_end() == "fails" {
        *expectation = Expectation::Fails;
    } else if let Some(words) = comment.strip_prefix("refused:") {
        *expectation = Expectation::Refused(words.trim().to_owned());
    } else if let Some(values) = comment.strip_prefix("gives:") {
        let values = values.strip_prefix(' ').unwrap_or(values).split(" | ");
        let row = values.map(|value| (value != "∅").then(|| value.to_owned()));
        match expectation {
            Expectation::Gives(rows) => rows.push(row.collect()),
            _ => *expectation = Expectation::Gives(vec![row.collect()]),
        }
    }
}

impl Case {
    /// The statement in lower case, with one space for each string, quoted name and run of spaces.
    pub fn code(&self) -> String {
        let mut code = String::new();
        let mut quote = None;
        let mut has_escapes = false;
        let mut characters = self.sql.chars();
        while let Some(character) = characters.next() {
            match quote {
                Some(_) if has_escapes && character == '\\' => drop(characters.next()),
                Some(open) if character == open => quote = None,
                Some(_) => {}
                None if matches!(character, '\'' | '"') => {
                    let before = code.strip_suffix('e');
                    has_escapes = before.is_some_and(|rest| !rest.ends_with(char::is_alphabetic));
                    quote = Some(character);
                    code.push(' ');
                }
                None => code.push(character.to_ascii_lowercase()),
            }
        }
        code.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Whether the query has an `ORDER BY` outside all parentheses.
    pub fn is_ordered(&self) -> bool {
        let code = self.code();
        code.match_indices("order by").any(|(index, _)| {
            let before = &code[..index];
            before.matches('(').count() == before.matches(')').count()
        })
    }
}
