//! pramen inside another program's `SessionContext`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use pramen::datafusion::arrow::array::RecordBatch;
use pramen::datafusion::arrow::datatypes::DataType;
use pramen::datafusion::arrow::util::display::array_value_to_string;
use pramen::datafusion::catalog::Session;
use pramen::datafusion::error::Result;
use pramen::datafusion::execution::SessionStateBuilder;
use pramen::datafusion::execution::context::QueryPlanner;
use pramen::datafusion::logical_expr::{LogicalPlan, Volatility, create_udf};
use pramen::datafusion::physical_plan::ExecutionPlan;
use pramen::datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use pramen::datafusion::prelude::SessionContext;
use pramen::{AiPlanner, Config, Events, Job, Pramen};

use crate::Sandbox;
use crate::model::Mock;
use crate::server::RUNTIME;

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait::async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, SeqCst);
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(AiPlanner)])
            .create_physical_plan(plan, session)
            .await
    }
}

fn text(batches: &[RecordBatch]) -> String {
    let row = |batch: &RecordBatch, row| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row).unwrap())
            .collect::<Vec<_>>()
            .join("|")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn try_sql(context: &SessionContext, sql: &str) -> pramen::Result<String> {
    let context = context.clone();
    let sql = sql.to_owned();
    // On the runtime's threads, which have the stack that unoptimised planning needs.
    RUNTIME
        .block_on(
            RUNTIME.spawn(async move { Ok(text(&context.sql(&sql).await?.collect().await?)) }),
        )
        .unwrap()
}

#[track_caller]
fn sql(context: &SessionContext, sql: &str) -> String {
    try_sql(context, sql).unwrap()
}

#[track_caller]
fn job(pramen: &Pramen, sql: &str) -> String {
    let pramen = pramen.clone();
    let job = Job::new(sql);
    let mut rows = Vec::new();
    let run = RUNTIME.spawn(async move { (pramen.run(&job, &mut rows).await, text(&rows)) });
    let (reports, rows) = RUNTIME.block_on(run).unwrap();
    assert_eq!(reports.last().unwrap().error, None);
    rows
}

fn install(context: &SessionContext, sandbox: &Sandbox) -> Pramen {
    let config = Config::default()
        .with_database("pg", sandbox.url())
        .with_state_dir(sandbox.path("state"));
    pramen::install(context, config, Events::default()).unwrap()
}

#[test]
fn a_hosts_function_catalog_and_planner_survive() {
    let sandbox = Sandbox::with("CREATE TABLE t (name text)");
    let mock = Mock::answering();
    let planner = Arc::new(CountingPlanner::default());
    let context = SessionContext::from(
        SessionStateBuilder::new_with_default_features()
            .with_query_planner(Arc::clone(&planner) as _)
            .build(),
    );
    context.register_udf(create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|all| Ok(all[0].clone())),
    ));
    for statement in [
        "CREATE DATABASE mine",
        "CREATE SCHEMA mine.s",
        "CREATE TABLE mine.s.words AS VALUES ('ab'), ('abc')",
    ] {
        sql(&context, statement);
    }
    let id = context.session_id();
    let pramen = install(&context, &sandbox);
    job(&pramen, &mock.model("m", ""));

    let planned = planner.0.load(SeqCst);
    let query =
        "SELECT same(7), ai_classify(column1, ['even', 'odd']) FROM mine.s.words ORDER BY column1";
    assert_eq!(
        [sql(&context, query), job(&pramen, query)],
        ["7|even\n7|odd"; 2]
    );
    assert_eq!(mock.calls(), 2);
    assert_eq!(planner.0.load(SeqCst) - planned, 2);
    assert_eq!(context.state().session_id(), id.as_str());
    assert_eq!(
        sql(
            &context,
            "INSERT INTO pg.public.t SELECT * FROM mine.s.words"
        ),
        "2"
    );
    // The defaults are still the host's.
    assert_eq!(sql(&context, "SELECT 9223372036854775807 + 1 < 0"), "true");
    sql(&context, "SET pramen.max_calls = 2");
    assert_eq!(
        try_sql(&context, "SELECT ai_filter('new', 'x')")
            .unwrap_err()
            .class(),
        pramen::Class::Budget
    );
}

#[test]
fn a_plain_insert_is_checkpointed_exact_and_all_or_nothing() {
    let sandbox =
        Sandbox::with("CREATE TABLE t (n serial, id int PRIMARY KEY, topic text DEFAULT 'none')");
    let mock = Mock::answering();
    let context = SessionContext::new();
    job(&install(&context, &sandbox), &mock.model("m", ""));
    sandbox.write("in/a.csv", "id,body\n1,a\n2,bb\n");
    sql(
        &context,
        &format!(
            "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION '{}' OPTIONS (checkpoint true)",
            sandbox.path("in").display()
        ),
    );
    let load =
        "INSERT INTO pg.t (topic, id) SELECT ai_classify(body, ['even', 'odd']), id FROM inbox";
    sql(&context, &format!("EXPLAIN {load}"));
    assert_eq!([sql(&context, load), sql(&context, load)], ["2", "0"]);
    sandbox.write("in/b.csv", "body,id\nccc,3\n");
    assert_eq!(
        [
            sql(&context, load),
            sql(&context, "SELECT count(*) FROM inbox")
        ],
        ["1", "3"]
    );

    for lossy in ["VALUES (4), (5.5)", "SELECT 2.9 + 10"] {
        let error = try_sql(&context, &format!("INSERT INTO pg.t (id) {lossy}")).unwrap_err();
        assert!(error.to_string().contains("`id`"), "{error}");
    }
    sql(&context, "INSERT INTO pg.t (id) VALUES (4)");
    sql(&context, "REPLACE INTO pg.t (id, topic) VALUES (1, 'new')");
    assert!(try_sql(&context, "DELETE FROM pg.t WHERE id IN (SELECT 99)").is_err());
    assert_eq!(
        sql(
            &context,
            "SELECT id, topic FROM pg.t WHERE n > 0 ORDER BY id"
        ),
        "1|new\n2|even\n3|odd\n4|none"
    );
}

#[test]
fn a_hosts_checkpointed_table_is_spooled_once_and_its_order_decides_an_upsert() {
    let sandbox = Sandbox::with("CREATE TABLE t (id bigint PRIMARY KEY, version bigint)");
    let context = SessionContext::new();
    let pramen = install(&context, &sandbox);
    sandbox.write("in/a.csv", "id,version\n1,2\n1,3\n1,1\n");
    let location = sandbox.path("in/").display().to_string();
    sql(
        &context,
        &format!(
            "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{location}' OPTIONS (checkpoint true)"
        ),
    );
    for _ in 0..2 {
        assert_eq!(
            job(
                &pramen,
                "CREATE SPOOL o; INSERT INTO o SELECT * FROM s; SELECT count(*) FROM o"
            ),
            "3"
        );
    }
    sql(
        &context,
        "REPLACE INTO pg.public.t SELECT * FROM s ORDER BY version",
    );
    assert_eq!(sandbox.sql("TABLE t"), "1|3");
}

#[test]
fn a_panic_is_an_internal_error_and_its_run_writes_nothing() {
    let sandbox = Sandbox::with("CREATE TABLE t (n bigint)");
    let context = SessionContext::new();
    context.register_udf(create_udf(
        "broken",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(|_| panic!("a bug in a function")),
    ));
    let pramen = install(&context, &sandbox);

    let job = Job::new(
        "INSERT INTO pg.t VALUES (1); INSERT INTO pg.t SELECT broken(value) AS n FROM range(3)",
    );
    let run = RUNTIME.spawn(async move { pramen.run(&job, &mut Vec::new()).await });
    let error = RUNTIME.block_on(run).unwrap().remove(0).error.unwrap();

    assert_eq!(error.class(), pramen::Class::Internal);
    assert!(error.message().contains("a bug in a function"), "{error}");
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_query_keeps_the_model_settings_that_it_was_planned_with() {
    let sandbox = Sandbox::new();
    let mock = Mock::answering();
    let context = SessionContext::new();
    let pramen = install(&context, &sandbox);
    job(&pramen, &mock.model("m", ""));
    let plan_query = {
        let context = context.clone();
        async move {
            let query = context
                .sql("SELECT ai_classify('ab', ['even', 'odd'])")
                .await?;
            Ok::<_, pramen::Error>((query.create_physical_plan().await?, context.task_ctx()))
        }
    };
    let (plan, task) = RUNTIME
        .block_on(RUNTIME.spawn(plan_query))
        .unwrap()
        .unwrap();

    // Another query is planned under a cap that allows no call, before the first is executed.
    sql(&context, "SET pramen.max_calls = 0");
    let capped = try_sql(&context, "SELECT ai_classify('abc', ['even', 'odd'])");
    let rows = RUNTIME.spawn(pramen::datafusion::physical_plan::collect(plan, task));

    assert_eq!(capped.unwrap_err().class(), pramen::Class::Budget);
    assert_eq!(text(&RUNTIME.block_on(rows).unwrap().unwrap()), "even");
}

#[test]
fn with_defaults_gives_a_hosts_own_queries_the_answers_of_postgres() {
    let sandbox = Sandbox::with("CREATE TABLE cents (n int)");
    let builder = SessionStateBuilder::new_with_default_features();
    let context = SessionContext::from(pramen::with_defaults(builder).unwrap());
    let pramen = install(&context, &sandbox);
    let table = "CREATE TABLE t AS SELECT * FROM (VALUES (1, 'a'), (2, 'b'), (NULL, 'b')) v (n, s)";
    sandbox.sql(table);
    sql(&context, table);

    for query in [
        "SELECT (19.99::float8 * 100)::int, (0.1 + 0.2)::text, (2 ^ 3)::text, (1 / 3.0)::text",
        "SELECT (timestamp '2030-01-02 03:04:05' - timestamp '2030-01-01')::text",
        "SELECT (timezone('America/Denver', timestamptz '2030-07-02 02:00+00'))::text",
        "SELECT age(date '2030-03-01', date '2028-01-15')::text, to_char(date '2030-03-01', 'YYYY')",
        "SELECT jsonb_build_object('k', n) ->> 'k' FROM t WHERE n BETWEEN 0.5 AND 1.5",
        "SELECT count(*) FROM t WHERE 3 NOT IN (SELECT n FROM t)",
        "SELECT s || '!', sum(n) + 1, avg(n)::int, count(*) FROM t GROUP BY s || '!' ORDER BY 1",
        "SELECT sum(n) OVER (ORDER BY n), (SELECT count(*) FROM t u WHERE u.n > t.n) FROM t ORDER BY n",
        "SELECT s, max(n * 2) FROM t GROUP BY ROLLUP (s) HAVING s IN ('a', 'b') ORDER BY upper(s)",
    ] {
        assert_eq!(sql(&context, query), sandbox.sql(query), "{query}");
    }
    for (query, words) in [
        ("SELECT 9223372036854775807 + n FROM t", "out of range"),
        ("SELECT sum(9223372036854775807) FROM t", "out of range"),
        ("SELECT n FROM t FULL JOIN t u USING (n)", "USING"),
        ("SELECT now() AT TIME ZONE 'Asia/Tokyo'", "timezone("),
    ] {
        let error = try_sql(&context, query).unwrap_err().to_string();
        assert!(error.contains(words), "{query}: {error}");
    }

    sql(
        &context,
        "INSERT INTO pg.public.cents SELECT (19.99::float8 * 100)::int + 0 AS n",
    );
    assert_eq!(job(&pramen, "SELECT n + 1 FROM pg.cents"), "2000");
}

#[test]
fn without_with_defaults_only_jobs_have_the_dialect() {
    let sandbox = Sandbox::new();
    let context = SessionContext::new();
    let pramen = install(&context, &sandbox);
    let query = "SELECT 2.9::int";

    assert_eq!(sql(&context, query), "2");
    assert_eq!(job(&pramen, query), "3");
}

#[test]
fn a_hosts_write_equals_a_rebuild_or_is_refused() {
    let sandbox = Sandbox::with(
        "CREATE TABLE totals (k int PRIMARY KEY, n bigint); CREATE TABLE kinds (k int)",
    );
    let context = SessionContext::new();
    install(&context, &sandbox);
    sandbox.write("in/a.csv", "k,n\n1,5\n");
    let folder = sandbox.path("in");
    sql(
        &context,
        &format!(
            "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{}' OPTIONS (checkpoint true)",
            folder.display()
        ),
    );
    let load = || {
        sql(
            &context,
            "REPLACE INTO pg.totals SELECT k, sum(n) FROM s GROUP BY k",
        );
        sql(&context, "INSERT INTO pg.kinds SELECT DISTINCT k FROM s");
    };
    load();
    sandbox.write("in/b.csv", "k,n\n1,7\n");
    std::fs::rename(folder.join("a.csv"), folder.join("moved.csv")).unwrap();
    load();
    assert_eq!(sandbox.sql("TABLE totals; TABLE kinds"), "1|12\n1");

    sandbox.write("in/c.csv", "k,n\n1,9\n");
    let numbered = "INSERT INTO pg.kinds SELECT row_number() OVER (ORDER BY n) FROM s";
    let error = try_sql(&context, numbered).unwrap_err().to_string();
    assert!(error.contains("depends on all the files"), "{error}");
}
