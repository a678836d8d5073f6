//! The planner without a server: a session's catalog in a temporary folder, and plans as text.

mod binding;
mod operators;
mod overlaps;

use std::fmt::Write;

use tempfile::TempDir;

use super::query::Input;
use super::{Action, Binder, Query, SessionAction, StatementPlan, WritePlan};
use crate::catalog::{Catalog, Change};
use crate::sql::{Destination, Names, Parsed, Verb, parse_job};
use crate::{Config, Events, Result};

/// Two days of orders, as a source with a checkpoint and as one without.
const SOURCES: &str = "
    CREATE EXTERNAL TABLE orders STORED AS CSV LOCATION 'DIR/in/' OPTIONS (checkpoint true);
    CREATE EXTERNAL TABLE all_orders STORED AS CSV LOCATION 'DIR/in/';";

/// In SQL and in what is rendered, `DIR` stands for the folder.
struct Fixture {
    folder: TempDir,
    catalog: Catalog,
}

impl Fixture {
    /// Has [`SOURCES`], and a database `pg` that nothing connects to.
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (day, rows) in [(1, "1,bolt,2.50\n2,nut,0.10\n"), (2, "3,bolt,4.00\n")] {
            let day = folder.path().join(format!("in/day={day}"));
            std::fs::create_dir_all(&day).unwrap();
            std::fs::write(day.join("orders.csv"), format!("id,item,price\n{rows}")).unwrap();
        }
        let config = Config::default()
            .with_state_dir(folder.path().join("state"))
            .with_database("pg", "host=127.0.0.1 port=1");
        let mut catalog = Catalog::try_new(config, Events::default()).unwrap();
        // Plans are then the same on every machine.
        catalog
            .state
            .config_mut()
            .options_mut()
            .execution
            .target_partitions = 1;
        let mut fixture = Self { folder, catalog };
        fixture.define(SOURCES).await;
        fixture
    }

    fn dir(&self) -> String {
        self.folder
            .path()
            .canonicalize()
            .unwrap()
            .display()
            .to_string()
    }

    fn parse(&self, sql: &str) -> Vec<Parsed> {
        let names = Names {
            macros: self.catalog.definitions.macros.clone(),
            databases: self
                .catalog
                .resources
                .database_names()
                .into_iter()
                .collect(),
            spools: self
                .catalog
                .definitions
                .spools()
                .map(|spool| spool.name.clone())
                .collect(),
        };
        parse_job(&sql.replace("DIR", &self.dir()), &|_| None, names).unwrap()
    }

    /// Makes the changes to the definitions that the statements of `sql` plan.
    async fn define(&mut self, sql: &str) {
        for parsed in self.parse(sql) {
            let plan = Binder::new(&self.catalog).bind(&parsed).await.unwrap();
            self.catalog.definitions.apply(plan.change.unwrap());
        }
    }

    async fn bind(&self, sql: &str) -> Result<StatementPlan> {
        Binder::new(&self.catalog).bind(&self.parse(sql)[0]).await
    }

    /// The plan of `sql` as text, or its error.
    async fn plan(&self, sql: &str) -> String {
        let text = match self.bind(sql).await {
            Ok(plan) => render(&plan),
            Err(error) => error.to_string(),
        };
        text.replace(&self.dir(), "DIR")
    }
}

fn render(plan: &StatementPlan) -> String {
    let mut lines = vec![match &plan.action {
        Action::Session(SessionAction::None) => "nothing to run".to_owned(),
        Action::Session(_) => "session".to_owned(),
        Action::DataFusion(_) => "query".to_owned(),
        Action::Assert { message, .. } => format!("assert: {message}"),
        Action::Write(write) => render_write(write),
        Action::Explain { write, analyze } => {
            format!("explain (analyze: {analyze}) {}", render_write(write))
        }
        Action::Drain { spool, write } => format!("drain {spool}: {}", render_write(write)),
        Action::Server(statement) => format!("on {}: {}", statement.database, statement.sql),
        Action::CreateSpool(spool) => format!("create {spool}"),
        Action::DropSpool { spool, .. } => format!("drop {spool}"),
        Action::ResetCheckpoint(reset) => {
            format!(
                "reset {} for {}",
                reset.source.name,
                render_target(&reset.target)
            )
        }
        Action::ResetDrainFilter(spool) => format!("reset the filter of {spool}"),
    }];
    if let Some(query) = plan.query() {
        lines.extend(render_reads(query));
    }
    match &plan.change {
        Some(Change::CreateRelation { name, .. } | Change::CreateModel { name, .. }) => {
            lines.push(format!("defines {name}"))
        }
        Some(other) => lines.push(format!("{other:?}")),
        None => {}
    }
    let effects = &plan.effects;
    if let Some(database) = &effects.written_database {
        lines.push(format!("writes to the database {database}"));
    }
    if effects.may_remove_rows {
        lines.push("may remove rows".to_owned());
    }
    lines.join("\n  ")
}

fn render_write(write: &WritePlan) -> String {
    let verb = match write.verb {
        Verb::Append(_) => "append to",
        Verb::Upsert(..) => "upsert into",
        Verb::Overwrite(_) => "overwrite",
        Verb::Create(_) => "create",
        Verb::Update { .. } => "update",
        Verb::Delete { .. } => "delete from",
        Verb::Merge(_) => "merge into",
        Verb::Copy { .. } => "copy to",
    };
    let mut line = format!("{verb} {}", render_target(&write.target));
    for (applies, remark) in [
        (write.is_ordered, "ordered"),
        (write.replaces_target(), "replaces its target"),
        (
            write.query.is_driven_by_checkpoints(),
            "driven by checkpoints",
        ),
    ] {
        if applies {
            write!(line, ", {remark}").unwrap();
        }
    }
    line
}

fn render_target(target: &Destination) -> String {
    match target {
        Destination::Table(table) => table.name.plain(&table.database),
        Destination::Files(path) => path.clone(),
        Destination::Spool(name) => format!("spool {name}"),
    }
}

fn render_reads(query: &Query) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, input) in &query.inputs {
        let kind = match input {
            Input::Source(source) if source.checkpoint.is_some() => "checkpointed source",
            Input::Source(_) => "source",
            Input::Attached(_) => "table",
            Input::ServerQuery(_) => "query",
            Input::Spool(_) => "spool",
            Input::SpoolList(_) => "list of spools",
            Input::Ledger => "ledger",
            Input::Hosted(_)
            | Input::Settled(_)
            | Input::Ready(_)
            | Input::Memory(..)
            | Input::Derived(..) => "other",
        };
        lines.push(format!("reads {name}: {kind}"));
    }
    lines.extend(
        query
            .views
            .iter()
            .map(|(name, _)| format!("through the view {name}")),
    );
    lines
}
