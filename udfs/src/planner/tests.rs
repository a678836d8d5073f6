//! Where the planner puts calls, shown by logical plans. No model is defined, and none is called.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use insta::assert_snapshot;

/// The optimised plan of `query`, over the empty tables `tickets` and `users`.
async fn plan(query: &str) -> String {
    let builder = crate::register_all(SessionStateBuilder::new_with_default_features());
    let context = SessionContext::from(builder.build());
    for table in [
        "CREATE TABLE tickets (id BIGINT, author BIGINT, body TEXT)",
        "CREATE TABLE users (id BIGINT, name TEXT)",
    ] {
        context.sql(table).await.unwrap();
    }
    let query = context.sql(query).await.unwrap();
    query.into_optimized_plan().unwrap().to_string()
}

#[tokio::test]
async fn a_call_waits_for_a_cheap_filter() {
    let query = "SELECT * FROM (SELECT id, ai_generate(body, 'sum up') AS gist FROM tickets) \
                 WHERE gist <> '' AND id > 7";
    assert_snapshot!(plan(query).await, @r#"
    Projection: id#1 AS id, answer#3 AS gist
      Keep: answer#3 != Utf8View("")
        Ask: ai.generate(body#2, Utf8("sum up")) AS answer#3
          Projection: tickets.id AS id#1, tickets.body AS body#2
            Filter: tickets.id > Int64(7)
              TableScan: tickets projection=[id, body]
    "#);
}

#[tokio::test]
async fn a_call_waits_for_a_join() {
    let query = "SELECT gist, name \
                 FROM (SELECT author, ai_generate(body, 'sum up') AS gist FROM tickets) \
                 JOIN users ON author = users.id";
    assert_snapshot!(plan(query).await, @r#"
    Projection: answer#5 AS gist, name#4 AS name
      Ask: ai.generate(body#2, Utf8("sum up")) AS answer#5
        Inner Join: author#1 = id#3
          Projection: tickets.author AS author#1, tickets.body AS body#2
            TableScan: tickets projection=[author, body]
          Projection: users.id AS id#3, users.name AS name#4
            TableScan: users projection=[id, name]
    "#);
}

#[tokio::test]
async fn a_call_waits_for_a_sort_and_its_limit() {
    let query = "SELECT ai_generate(body, 'sum up') AS gist FROM tickets ORDER BY id LIMIT 3";
    assert_snapshot!(plan(query).await, @r#"
    Projection: answer#3 AS gist
      Ask: ai.generate(body#2, Utf8("sum up")) AS answer#3
        Sort: id#1 ASC NULLS LAST, fetch=3
          Projection: tickets.id AS id#1, tickets.body AS body#2
            TableScan: tickets projection=[id, body]
    "#);
}

#[tokio::test]
async fn a_call_that_filters_is_told_how_many_rows_the_limit_wants() {
    let query = "SELECT id FROM tickets WHERE ai_filter(body, 'is angry') LIMIT 3 OFFSET 2";
    assert_snapshot!(plan(query).await, @r#"
    Projection: id#1 AS id
      Limit: skip=2, fetch=3
        Keep: answer#3
          Ask: ai.filter(body#2, Utf8("is angry")) AS answer#3, demand=5
            Projection: tickets.id AS id#1, tickets.body AS body#2
              TableScan: tickets projection=[id, body]
    "#);
}

#[tokio::test]
async fn a_call_under_case_is_guarded_by_the_branches_before_it() {
    let query = "SELECT CASE WHEN id < 0 THEN 0 WHEN author = 1 THEN ai_score(body, 'anger') END \
                 AS anger FROM tickets";
    assert_snapshot!(plan(query).await, @r#"
    Projection: CASE WHEN id#1 < Int64(0) THEN Float64(0) WHEN author#2 = Int64(1) THEN answer#4 END AS anger
      Ask: ai.score(body#3, Utf8("anger")) AS answer#4, only_if=[id#1 < Int64(0) IS NOT TRUE, author#2 = Int64(1)]
        Projection: tickets.id AS id#1, tickets.author AS author#2, tickets.body AS body#3
          TableScan: tickets projection=[id, author, body]
    "#);
}

#[tokio::test]
async fn nested_calls_are_made_innermost_first() {
    let query = "SELECT ai_embed(ai_generate(body, 'sum up')) AS vector FROM tickets";
    assert_snapshot!(plan(query).await, @r#"
    Projection: answer#3 AS vector
      Ask: ai.embed(answer#2) AS answer#3
        Ask: ai.generate(body#1, Utf8("sum up")) AS answer#2
          Projection: tickets.body AS body#1
            TableScan: tickets projection=[body]
    "#);
}

#[tokio::test]
async fn a_call_that_is_written_twice_is_made_once() {
    let query = "SELECT ai_score(body, 'anger') AS anger FROM tickets \
                 WHERE ai_score(body, 'anger') > 0.5";
    assert_snapshot!(plan(query).await, @r#"
    Projection: answer#2 AS anger
      Keep: answer#2 > Float64(0.5)
        Ask: ai.score(body#1, Utf8("anger")) AS answer#2
          Projection: tickets.body AS body#1
            TableScan: tickets projection=[body]
    "#);
}
