//! What each name in a statement stands for.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::sql::parser::Statement as DfStatement;

use super::{Input, Planner};
use crate::job::definitions::Relation;
use crate::job::runs::Attempt;
use crate::job::statements::query_statement;
use crate::job::{Session, hosted};
use crate::postgres::{Database, Table};
use crate::source::{Format, Source};
use crate::sql::{TableName, attached};
use crate::{Error, Result};

impl Planner<'_> {
    /// `within` are the views that are being resolved.
    pub(super) fn resolve(
        &mut self,
        session: &Session,
        statement: &DfStatement,
        within: &mut Vec<TableReference>,
    ) -> Result<()> {
        for reference in self.state.resolve_table_references(statement)? {
            let (parts, defaults) = (reference.to_vec(), &session.state.config_options().catalog);
            let database = if parts.len() > 1 {
                session.database(&parts[0])?
            } else {
                None
            };
            let input = match (
                &parts[..],
                session.definitions.relations.get(reference.table()),
                database.zip(attached(&parts, |_| true)),
            ) {
                (_, _, Some((database, table))) => Input::Attached(database, table.name),
                ([schema, name], ..) if schema == "pramen" && name == "ledger" => {
                    Input::Other(pramen_udfs::ledger::ledger_table(session.ledger_in(
                        session.settings().ledger.as_deref(),
                        self.attempt.imagined.is_some(),
                    ))?)
                }
                ([schema, name], ..) if schema == "pramen" && name == "spools" => Input::Spools(
                    Arc::clone(&session.spools),
                    session.definitions.spools().cloned().collect(),
                ),
                ([_], Some(Relation::Spool(spool)), _) => Input::Spool(Arc::clone(spool)),
                ([_], Some(Relation::Source(source)), _) => Input::Source(Arc::clone(source)),
                ([_], Some(Relation::Memory(schema, rows)), _) => Input::Other(Arc::new(
                    MemTable::try_new(Arc::clone(schema), vec![rows.clone()])?,
                )),
                ([name], Some(Relation::View(_)), _) if within.contains(&reference) => {
                    return Err(Error::invalid(format!("the view `{name}` reads itself")));
                }
                ([_], Some(Relation::View(view)), _) => {
                    if !self.views.iter().any(|(known, _)| *known == reference) {
                        within.push(reference);
                        self.resolve(session, &query_statement(&view.query), within)?;
                        self.references
                            .words
                            .extend(view.references.words.iter().cloned());
                        self.references.has_wildcard |= view.references.has_wildcard;
                        self.views
                            .extend(within.pop().map(|reference| (reference, Arc::clone(view))));
                    }
                    continue;
                }
                (_, None, _) if let Some(schema) = hosted::schema_with(&self.state, &reference) => {
                    Input::Hosted(schema)
                }
                ([path], None, _) if path.contains(['.', '/']) => {
                    Input::Source(Source::of_path(path)?)
                }
                ([name, _, ..], None, _)
                    if ![&defaults.default_catalog, &defaults.default_schema].contains(&name) =>
                {
                    return Err(Error::invalid(format!(
                        "there is no table `{reference}`: no database is attached as `{name}`"
                    ))
                    .with_help(match Format::of_path(&parts.join(".")) {
                        Some(_) => {
                            format!("a file's name goes in single quotes: '{}'", parts.join("."))
                        }
                        None if name == "pramen" => {
                            format!("that schema is in a database, as in pg.{reference}")
                        }
                        None => format!("ATTACH 'address' AS {name}"),
                    })
                    .about(name, session.database_names()));
                }
                // A table function, a table about to be made, or a mistake.
                _ => {
                    let (name, error) = (
                        reference.table(),
                        Error::invalid(format!("there is no table `{reference}`")),
                    );
                    let error = error
                        .with_help("SHOW TABLES lists them; a database's are named as in pg.table");
                    self.unknown.push((
                        format!(".{name}' not found"),
                        error.about(name, session.definitions.relations.keys()),
                    ));
                    continue;
                }
            };
            self.inputs.insert(reference, input);
        }
        Ok(())
    }

    /// Finds the checkpointed tables among a host's.
    pub(in crate::job) async fn with_hosts_sources(mut self) -> Self {
        for (reference, input) in &mut self.inputs {
            if let Input::Hosted(_) = input
                && let Some(source) = hosted::source_named(&self.state, reference).await
            {
                *input = Input::Source(source);
            }
        }
        self
    }

    /// The table of a database, if the statement reads that and nothing else.
    pub(in crate::job) async fn only_table(&self) -> Result<Option<Arc<Table>>> {
        match (
            &self.inputs.values().collect::<Vec<_>>()[..],
            &self.views[..],
        ) {
            ([Input::Attached(database, name)], []) => {
                Self::existing_table(self.attempt, database, name)
                    .await
                    .map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A table of `database`; in a dry run, as it would be after the job's DDL so far.
    pub(in crate::job) async fn table(
        attempt: &Attempt<'_>,
        database: &Database,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        let imagined = attempt.imagined.iter().flat_map(|imagined| imagined.iter());
        let definitions: Vec<String> = imagined
            .filter(|(own, _)| **own == *database.name)
            .filter_map(|(_, sql)| sql.clone())
            .collect();
        if definitions.is_empty() {
            database.table(&attempt.run, name).await
        } else {
            database.table_after(&definitions, name).await
        }
    }

    pub(in crate::job) async fn existing_table(
        attempt: &Attempt<'_>,
        database: &Database,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        if let Some(table) = Self::table(attempt, database, name).await? {
            return Ok(table);
        }
        let others = database.tables(&attempt.run).await.unwrap_or_default();
        Err(
            Error::invalid(format!("there is no table {}", name.plain(&database.name)))
                .with_help("names are read in lower case unless they are in double quotes")
                .about(
                    name.name.as_str(),
                    others
                        .iter()
                        .map(|(other, _)| other.name.as_str())
                        .filter(|other| *other != name.name.as_str()),
                ),
        )
    }
}
