//! The definition of a standing query.

use std::fmt;

use datafusion::sql::sqlparser::ast::Query;
use url::Url;

use crate::sql::References;
use crate::{Error, Options, Result};

const DEFAULT_QUEUE_ROWS: u32 = 10_000;

/// What `CREATE STANDING QUERY` says. Its query is planned anew after each run.
pub(crate) struct StandingQuery {
    pub(crate) name: String,
    pub(crate) query: Box<Query>,
    pub(crate) references: References,
    /// Where its rows are posted; `None` for standard output. The path may be a secret.
    pub(crate) url: Option<Url>,
    /// How many rows may wait to be posted.
    pub(crate) queue_rows: u32,
}

impl StandingQuery {
    pub(crate) fn try_new(
        name: &str,
        query: &Query,
        references: &References,
        mut options: Options,
    ) -> Result<Self> {
        let url = match options.text("output") {
            Some(output) if !output.eq_ignore_ascii_case("stdout") => Some(http_url(&output)?),
            _ => None,
        };
        let in_range = |text: &str| {
            text.parse()
                .ok()
                .filter(|rows| (1..=100_000_000).contains(rows))
        };
        let queue_rows = options.read("queue_rows", "from 1 to 100000000", in_range)?;
        options.finish()?;
        Ok(Self {
            name: name.to_owned(),
            query: Box::new(query.clone()),
            references: references.clone(),
            url,
            queue_rows: queue_rows.unwrap_or(DEFAULT_QUEUE_ROWS),
        })
    }
}

fn http_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        _ => Err(Error::invalid(
            "option `output` must be 'stdout', or an http or https URL",
        )),
    }
}

impl fmt::Display for StandingQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "standing query `{}`", self.name)
    }
}

/// Leaves out the URL, which may be a secret.
impl fmt::Debug for StandingQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
