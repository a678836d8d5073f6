//! The parser's tests. They need no server.

mod outline;
mod refusals;
mod statements;

use self::outline::outline;
use super::{Names, parse_job};
use crate::Result;
use crate::sql::quote::joined;
use crate::sql::statement::Parsed;

/// Parses `job` where the databases `pg` and `other` and the spool `queue` are known, and the
/// parameters `$day` and `$evil` are set.
fn try_parse(job: &str) -> Result<Vec<Parsed>> {
    let names = Names {
        databases: ["pg".to_owned(), "other".to_owned()].into(),
        spools: ["queue".to_owned()].into(),
        ..Names::default()
    };
    let parameter = |name: &str| match name {
        "day" => Some("2030-03-04".to_owned()),
        "evil" => Some("'; DROP TABLE t; --".to_owned()),
        _ => None,
    };
    parse_job(job, &parameter, names)
}

/// The outline of each statement of `job`.
fn parse(job: &str) -> String {
    let statements = try_parse(job).unwrap();
    joined(
        statements.iter().map(|parsed| outline(&parsed.statement)),
        "\n",
    )
}

/// The only statement of `job`.
fn parse_one(job: &str) -> Parsed {
    let [parsed] = try_parse(job).unwrap().try_into().unwrap();
    parsed
}
