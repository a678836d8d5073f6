//! The physical planner over real files, with folders and spools as targets.

use std::sync::Arc;

use datafusion::physical_plan::displayable;
use insta::assert_snapshot;

use super::Fixture;
use crate::Result;
use crate::catalog::Access;
use crate::plan::physical::{PhysicalWrite, Work};
use crate::plan::{Action, PhysicalPlanner, RunContext};
use crate::run::{Run, StatementContext};

const COPY_ORDERS: &str = "COPY orders TO 'DIR/out/' STORED AS CSV";

impl Fixture {
    fn new_run(&self) -> RunContext {
        RunContext::new(&self.catalog.resources, Run::detached(), Access::ReadWrite)
    }

    fn planner<'a>(&'a self, context: &'a RunContext) -> PhysicalPlanner<'a> {
        let mut state = self.catalog.state.clone();
        StatementContext::new(Arc::clone(&context.run), None).install(state.config_mut());
        PhysicalPlanner::new(&self.catalog, context, state)
    }

    async fn write(&self, context: &RunContext, sql: &str) -> Result<PhysicalWrite> {
        let Action::Write(write) = self.bind(sql).await?.action else {
            unreachable!()
        };
        self.planner(context).write(&write).await
    }

    /// The operators of the write `sql` in a new run, or its error.
    async fn operators(&self, sql: &str) -> String {
        let text = match self
            .write(&self.new_run(), sql)
            .await
            .map(|write| write.work)
        {
            Ok(Work::Files(write)) => displayable(&*write.query.plan).indent(false).to_string(),
            Ok(Work::Spool(write)) => displayable(&*write.query.plan).indent(false).to_string(),
            Ok(Work::Nothing) => "nothing to do".to_owned(),
            Ok(_) => unreachable!(),
            Err(error) => error.to_string(),
        };
        text.replace(&self.dir(), "DIR")
    }

    /// Records the files of the write `sql` as loaded, in a run that commits.
    async fn load(&self, sql: &str) {
        let context = self.new_run();
        let write = self.write(&context, sql).await.unwrap();
        let progress = write.progress.unwrap().claim(&context).unwrap();
        for claim in &progress.claims {
            progress.store.claim(claim).await.unwrap();
        }
        context.run.commit().await.unwrap();
    }
}

/// How many files `write` claims in the run of `context`.
fn claim(write: &PhysicalWrite, context: &RunContext) -> usize {
    let progress = write.progress.as_ref().unwrap().claim(context).unwrap();
    progress.claims.iter().map(|claim| claim.units.len()).sum()
}

#[tokio::test]
async fn a_write_reads_only_the_files_that_its_target_lacks() {
    let fixture = Fixture::new().await;
    assert_snapshot!(fixture.operators(COPY_ORDERS).await, @r"
    CooperativeExec
      ScanExec: DIR/in/, files=2 of 2, columns=[id, item, price, day]
    ");

    fixture
        .load("COPY (SELECT * FROM orders WHERE day = 1) TO 'DIR/out/' STORED AS CSV")
        .await;
    assert_snapshot!(fixture.operators(COPY_ORDERS).await, @r"
    CooperativeExec
      ScanExec: DIR/in/, files=1 of 2, columns=[id, item, price, day]
    ");

    fixture.load(COPY_ORDERS).await;
    assert_snapshot!(fixture.operators(COPY_ORDERS).await, @"nothing to do");
    // One file is replaced whole, so it needs all the rows.
    assert_snapshot!(fixture.operators("COPY orders TO 'DIR/out.csv'").await, @r"
    CooperativeExec
      ScanExec: DIR/in/, files=2 of 2, columns=[id, item, price, day]
    ");
}

#[tokio::test]
async fn a_filter_that_leaves_no_new_file_leaves_nothing_to_do() {
    let fixture = Fixture::new().await;

    let copy = "COPY (SELECT * FROM orders WHERE day = 3) TO 'DIR/out/' STORED AS CSV";

    assert_snapshot!(fixture.operators(copy).await, @"nothing to do");
}

#[tokio::test]
async fn planning_claims_no_file_and_a_run_claims_each_once() {
    let fixture = Fixture::new().await;
    let context = fixture.new_run();

    let _explained = fixture.write(&context, COPY_ORDERS).await.unwrap();
    let first = fixture.write(&context, COPY_ORDERS).await.unwrap();
    assert_eq!(claim(&first, &context), 2);

    // A later statement of the run sees the same files, and they are recorded already.
    let second = fixture.write(&context, COPY_ORDERS).await.unwrap();
    assert!(matches!(second.work, Work::Files(_)));
    assert_eq!(claim(&second, &context), 0);
}

#[tokio::test]
async fn each_store_of_one_source_in_a_run_has_a_turn_of_its_own() {
    let mut fixture = Fixture::new().await;
    fixture.define("CREATE SPOOL outbox").await;
    let context = fixture.new_run();
    let store = "INSERT INTO outbox SELECT * FROM orders";
    let turn = |write: &PhysicalWrite| match &write.work {
        Work::Spool(write) => write.progress.turn,
        _ => unreachable!(),
    };

    let explained = fixture.write(&context, store).await.unwrap();
    let first = fixture.write(&context, store).await.unwrap();
    assert_eq!(claim(&first, &context), 2);
    let second = fixture.write(&context, store).await.unwrap();

    assert_eq!([turn(&explained), turn(&first), turn(&second)], [0, 0, 1]);
    assert_eq!(claim(&second, &context), 2);
}

#[tokio::test]
async fn an_aggregate_keeps_its_operators_above_the_scan() {
    let fixture = Fixture::new().await;

    let copy = "COPY (SELECT item, count(*) AS n FROM all_orders WHERE day = 2 GROUP BY item) \
                TO 'DIR/out.csv'";

    assert_snapshot!(fixture.operators(copy).await, @r"
    ProjectionExec: expr=[item@0 as item, count#1@1 as n]
      AggregateExec: mode=Single, gby=[item@0 as item], aggr=[count(1) as count#1]
        FilterExec: day@1 = 2, projection=[item@0]
          CooperativeExec
            ScanExec: DIR/in/, files=1 of 2, columns=[item, day]
    ");
}

#[tokio::test]
async fn a_query_that_needs_old_files_too_is_refused() {
    let fixture = Fixture::new().await;
    let copy = |query: &str| format!("COPY ({query}) TO 'DIR/out/' STORED AS CSV");

    assert_snapshot!(fixture.operators(&copy("SELECT * FROM orders LIMIT 1")).await, @r"
    error[invalid_data]: this write sees only new files, so LIMIT would drop rows of files that then count as loaded
      help: bound a run with the source's option max_files
    ");
    let absent = "SELECT * FROM all_orders WHERE id NOT IN (SELECT id FROM orders)";
    assert_snapshot!(fixture.operators(&copy(absent)).await, @r"
    error[invalid_data]: this write sees only new files, so a checkpointed source cannot say which rows are absent
      help: read it through a source without `checkpoint`
    ");
}

#[tokio::test]
async fn an_unknown_table_or_function_gets_a_suggestion() {
    let fixture = Fixture::new().await;
    let copy = |query: &str| format!("COPY ({query}) TO 'DIR/out.csv'");

    assert_snapshot!(fixture.operators(&copy("SELECT * FROM range(3), ordres")).await, @r"
    error[invalid_data]: there is no table `ordres`
      help: did you mean `orders`? (SHOW TABLES lists them; a database's are named as in pg.table)
    ");
    assert_snapshot!(fixture.operators(&copy("SELECT uper(item) FROM orders")).await, @r"
    error[invalid_data]: there is no function `uper`
      help: did you mean `upper`? (SHOW FUNCTIONS lists them)
    ");
    assert_snapshot!(fixture.operators(&copy("SELECT ai.clasify(item, ['a']) FROM orders")).await, @r"
    error[invalid_data]: there is no function `ai.clasify`
      help: did you mean `ai.classify`? (SHOW FUNCTIONS lists them)
    ");
}
