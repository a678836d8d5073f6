//! `SHOW` and `DESCRIBE`: what a session can see, as rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Field;
use datafusion::common::utils::quote_identifier;
use datafusion::logical_expr::Documentation;
use datafusion::sql::sqlparser::ast::Query;

use super::Session;
use super::definitions::Relation;
use super::planner::Planner;
use super::runs::Attempt;
use super::statements::query_statement;
use crate::postgres::{Kind, type_for_field};
use crate::sql::quote::Ident;
use crate::sql::{Listing, References};
use crate::{Error, Result};

fn batch<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<RecordBatch> {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let column = |place| {
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|row: &[String; N]| &row[place]),
        )) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter(
        names.into_iter().zip((0..N).map(column)),
    )?)
}

impl Session {
    pub(super) async fn show(
        &self,
        listing: &Listing,
        attempt: &Attempt<'_>,
    ) -> Result<RecordBatch> {
        match listing {
            Listing::Tables => batch(["name", "type"], self.tables(attempt).await),
            Listing::Functions => batch(["name", "usage", "description"], self.functions()),
            Listing::Models => batch(
                ["name", "provider", "model", "endpoint"],
                self.definitions.models.values().map(|model| {
                    let [provider, name, endpoint] = model.summary();
                    [model.name(), provider, name, endpoint].map(str::to_owned)
                }),
            ),
            Listing::Settings(start) => {
                let all = super::settings::entries(self.state.config_options());
                if !all.iter().any(|[name, ..]| name.starts_with(start)) {
                    let error = Error::invalid(format!("there is no setting `{start}`")).with_help(
                        "SHOW takes TABLES, FUNCTIONS, MODELS, SETTINGS, ALL or a setting's name",
                    );
                    let names = all.iter().map(|[name, ..]| name.as_str());
                    return Err(error.about(
                        start,
                        names.chain(["tables", "functions", "models", "settings"]),
                    ));
                }
                batch(
                    ["name", "value", "description"],
                    all.into_iter().filter(|[name, ..]| name.starts_with(start)),
                )
            }
        }
    }

    /// Each name is written as a query would write it.
    async fn tables(&self, attempt: &Attempt<'_>) -> Vec<[String; 2]> {
        let own = self.definitions.relations.iter().map(|(name, relation)| {
            let kind = match relation {
                Relation::Source(_) => "source",
                Relation::View(_) => "view",
                Relation::Spool(_) => "spool",
                Relation::Memory(..) => "table in memory",
            };
            [quote_identifier(name).into_owned(), kind.to_owned()]
        });
        let mut rows: Vec<[String; 2]> = own.collect();
        for name in self.database_names() {
            let tables = async { self.attached(&name)?.tables(&attempt.run).await }.await;
            let tables = tables
                .inspect_err(|error| {
                    self.events
                        .notice(format!("`{name}` is left out: {}", error.message()))
                })
                .unwrap_or_default();
            rows.extend(tables.iter().map(|(table, kind)| {
                let parts = [
                    name.as_str(),
                    table.schema.as_ref().map_or("", Ident::as_str),
                    table.name.as_str(),
                ];
                let kind = match kind {
                    Kind::Table | Kind::Partitioned => "table",
                    Kind::View => "view",
                    Kind::MaterializedView => "materialized view",
                    Kind::Foreign => "foreign table",
                };
                [parts.map(quote_identifier).join("."), kind.to_owned()]
            }));
        }
        rows
    }

    /// Ours come first.
    fn functions(&self) -> impl Iterator<Item = [String; 3]> {
        let state = &self.state;
        let all = (state
            .scalar_functions()
            .values()
            .map(|function| (function.name(), function.documentation())))
        .chain(
            state
                .aggregate_functions()
                .values()
                .map(|function| (function.name(), function.documentation())),
        )
        .chain(
            state
                .window_functions()
                .values()
                .map(|function| (function.name(), function.documentation())),
        );
        let is_ours = |text: Option<&Documentation>| {
            text.is_some_and(|text| text.doc_section.label == "pramen")
        };
        let all: BTreeMap<_, _> = all
            .filter(|(name, text)| text.is_some() || !name.starts_with("ai."))
            .map(|(name, text)| ((!is_ours(text), name), text))
            .collect();
        all.into_iter().map(|((_, name), text)| {
            let (usage, what) =
                text.map_or(("", ""), |text| (&text.syntax_example, &text.description));
            [name, usage, what].map(str::to_owned)
        })
    }

    /// The types are PostgreSQL's: a table's own, or else those that `CREATE TABLE AS` would give.
    pub(super) async fn describe(
        &self,
        query: &Query,
        references: &References,
        attempt: &Attempt<'_>,
    ) -> Result<RecordBatch> {
        let planner = Planner::new(self, attempt, query_statement(query), references)?;
        let row = |name: &str, sql_type: &str, is_nullable: bool, is_key: bool| {
            [
                name,
                sql_type,
                if is_nullable { "YES" } else { "NO" },
                if is_key { "primary" } else { "" },
            ]
            .map(str::to_owned)
        };
        let rows: Vec<[String; 4]> = match planner.only_table().await? {
            Some(table) => (table.columns.iter())
                .map(|column| {
                    row(
                        column.name.as_str(),
                        &column.sql_type,
                        !column.not_null,
                        table.is_in_primary_key(column),
                    )
                })
                .collect(),
            None => {
                let one = |field: &Arc<Field>| {
                    row(
                        field.name(),
                        &type_for_field(field),
                        field.is_nullable(),
                        false,
                    )
                };
                planner
                    .logical(None)
                    .await?
                    .schema()
                    .fields()
                    .iter()
                    .map(one)
                    .collect()
            }
        };
        batch(["column_name", "data_type", "is_nullable", "key"], rows)
    }
}
