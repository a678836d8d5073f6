//! `SHOW` and `DESCRIBE`: what a session can see, as rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::config::ConfigOptions;
use datafusion::common::utils::quote_identifier;
use datafusion::execution::SessionState;

use super::attempt::Attempt;
use crate::catalog::Relation;
use crate::config::settings;
use crate::plan::Query;
use crate::postgres::{Kind, type_for_field};
use crate::sql::Listing;
use crate::sql::quote::Ident;
use crate::{Error, Model, Result};

pub(super) async fn show(attempt: &Attempt<'_>, listing: &Listing) -> Result<RecordBatch> {
    let catalog = &attempt.catalog;
    match listing {
        Listing::Tables => batch(["name", "type"], tables(attempt).await),
        Listing::Functions => batch(["name", "usage", "description"], functions(&catalog.state)),
        Listing::Models => batch(
            ["name", "provider", "model", "endpoint"],
            catalog.definitions.models.values().map(model).collect(),
        ),
        Listing::Settings(prefix) => batch(
            ["name", "value", "description"],
            settings(catalog.state.config_options(), prefix)?,
        ),
    }
}

/// The columns of `query`. The types are PostgreSQL's: a table's own, or else those that `CREATE
/// TABLE AS` would give.
pub(super) async fn describe(attempt: &Attempt<'_>, query: &Query) -> Result<RecordBatch> {
    let row = |name: &str, sql_type: &str, is_nullable: bool, is_key: bool| {
        let is_nullable = if is_nullable { "YES" } else { "NO" };
        let key = if is_key { "primary" } else { "" };
        [name, sql_type, is_nullable, key].map(str::to_owned)
    };
    let mut rows = Vec::new();
    if let Some(named) = query.only_table() {
        let database = attempt.catalog.resources.database(&named.database)?;
        let table = attempt
            .state
            .context
            .existing_table(&database, &named.name)
            .await?;
        for column in &table.columns {
            rows.push(row(
                column.name.as_str(),
                &column.sql_type,
                !column.not_null,
                table.is_in_primary_key(column),
            ));
        }
    } else {
        for field in attempt.planner().columns(query).await?.fields() {
            rows.push(row(
                field.name(),
                &type_for_field(field),
                field.is_nullable(),
                false,
            ));
        }
    }
    batch(["column_name", "data_type", "is_nullable", "key"], rows)
}

/// Rows of text, under the column `names`.
fn batch<const N: usize>(names: [&str; N], rows: Vec<[String; N]>) -> Result<RecordBatch> {
    let columns = names.into_iter().enumerate().map(|(index, name)| {
        let values = StringArray::from_iter_values(rows.iter().map(|row| &row[index]));
        (name, Arc::new(values) as ArrayRef)
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// The session's own relations, and then each database's. A name is written as a query would write
/// it.
async fn tables(attempt: &Attempt<'_>) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    for (name, relation) in &attempt.catalog.definitions.relations {
        let kind = match relation {
            Relation::Source(_) => "source",
            Relation::View(_) => "view",
            Relation::Spool(_) => "spool",
            Relation::Memory(_) => "table in memory",
        };
        rows.push([quote_identifier(name).into_owned(), kind.to_owned()]);
    }
    for database in attempt.catalog.resources.database_names() {
        match tables_of(attempt, &database).await {
            Ok(tables) => rows.extend(tables),
            Err(error) => attempt
                .run()
                .events
                .notice(format!("`{database}` is left out: {}", error.message())),
        }
    }
    rows
}

async fn tables_of(attempt: &Attempt<'_>, name: &str) -> Result<Vec<[String; 2]>> {
    let database = attempt.catalog.resources.database(name)?;
    let mut rows = Vec::new();
    for (table, kind) in database.tables(&attempt.state.context.postgres).await? {
        let schema = table.schema.as_ref().map_or("", Ident::as_str);
        let parts = [name, schema, table.name.as_str()];
        let kind = match kind {
            Kind::Table | Kind::Partitioned => "table",
            Kind::View => "view",
            Kind::MaterializedView => "materialized view",
            Kind::Foreign => "foreign table",
        };
        rows.push([parts.map(quote_identifier).join("."), kind.to_owned()]);
    }
    Ok(rows)
}

/// Every function once, by name, with ours first.
fn functions(state: &SessionState) -> Vec<[String; 3]> {
    let scalars = state
        .scalar_functions()
        .values()
        .map(|function| (function.name(), function.documentation()));
    let aggregates = state
        .aggregate_functions()
        .values()
        .map(|function| (function.name(), function.documentation()));
    let windows = state
        .window_functions()
        .values()
        .map(|function| (function.name(), function.documentation()));
    let mut sorted = BTreeMap::<(bool, &str), [String; 2]>::new();
    for (name, documentation) in scalars.chain(aggregates).chain(windows) {
        // A function that only the planner calls has no documentation.
        if documentation.is_none() && (name.starts_with("ai.") || name.starts_with("__")) {
            continue;
        }
        let is_ours = documentation.is_some_and(|text| text.doc_section.label == "pramen");
        let texts =
            documentation.map(|text| [&text.syntax_example, &text.description].map(String::clone));
        sorted.insert((!is_ours, name), texts.unwrap_or_default());
    }
    // The dialect's functions hide DataFusion's of the same name.
    sorted.retain(|(_, name), _| !crate::dialect::has_function(name));
    for function in crate::dialect::function_summaries() {
        sorted.insert(
            (true, function.name),
            [function.usage, function.summary.to_owned()],
        );
    }
    let rows = sorted.into_iter();
    rows.map(|((_, name), [usage, meaning])| [name.to_owned(), usage, meaning])
        .collect()
}

fn model(model: &Model) -> [String; 4] {
    let [provider, name, endpoint] = model.summary();
    [model.name(), provider, name, endpoint].map(str::to_owned)
}

/// The settings whose names start with `prefix`.
fn settings(options: &ConfigOptions, prefix: &str) -> Result<Vec<[String; 3]>> {
    let (matching, others): (Vec<_>, Vec<_>) = settings::entries(options)
        .into_iter()
        .partition(|[name, ..]| name.starts_with(prefix));
    if !matching.is_empty() {
        return Ok(matching);
    }
    let names = others.iter().map(|[name, ..]| name.as_str());
    Err(Error::invalid(format!("there is no setting `{prefix}`"))
        .with_help("SHOW takes TABLES, FUNCTIONS, MODELS, SETTINGS, ALL or a setting's name")
        .about(
            prefix,
            names.chain(["tables", "functions", "models", "settings"]),
        ))
}
