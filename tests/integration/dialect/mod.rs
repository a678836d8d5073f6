//! pramen's SQL against a real PostgreSQL's: a query gives the same answer, or is refused.
//!
//! | Module | Tests |
//! |---|---|
//! | [`written`] | the queries in `tests/dialect`, whose format [`cases`] describes |
//! | [`generated`] | random queries over files, from [`generator`] |
//! | [`coverage`] | that every function and operator with a name of PostgreSQL's is compared |
//! | [`loads`] | answers that depend on files, tables and models |
//! | [`server`] | the work that is left to the server |
//! | [`stored_values`] | ids and model answers of the first version |

mod arrow_text;
mod cases;
mod command;
mod coverage;
mod generated;
mod generator;
mod loads;
mod oracle;
mod server;
mod stored_values;
mod written;

/// A query's rows, with each value as text and `None` for NULL.
type Rows = Vec<Vec<Option<String>>>;
