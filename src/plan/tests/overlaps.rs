//! The check over a whole job, before any of it runs.

use insta::assert_snapshot;

use super::Fixture;
use crate::plan::{Commits, refuse_overlaps};

const DELETE: &str = "DELETE FROM pg.t WHERE id IN (SELECT id FROM orders)";
const INSERT: &str = "INSERT INTO pg.t SELECT * FROM orders";

/// The first line of the refusal of the job `sql`, or `ok`.
async fn check(sql: &str, commits: Commits) -> String {
    let fixture = Fixture::new().await;
    match refuse_overlaps(&fixture.catalog, sql, &fixture.parse(sql), commits).await {
        Ok(()) => "ok".to_owned(),
        Err(error) => error.message().to_owned(),
    }
}

async fn is_refused(sql: &str) -> bool {
    check(sql, Commits::Explicitly).await != "ok"
}

#[tokio::test]
async fn a_run_may_not_use_up_the_files_that_a_later_one_needs() {
    let in_two_runs = format!("{DELETE}; COMMIT; {INSERT}");
    assert_snapshot!(check(&in_two_runs, Commits::Explicitly).await, @"statement 1 records the source's files as loaded into this target, and commits, so this one would not see them");

    let in_one_run = format!("{DELETE}; {INSERT}; COMMIT");
    assert!(!is_refused(&in_one_run).await);
    assert_ne!(check(&in_one_run, Commits::AfterEachStatement).await, "ok");
    assert_eq!(
        check(&format!("BEGIN; {in_one_run}"), Commits::AfterEachStatement).await,
        "ok"
    );
}

#[tokio::test]
async fn the_check_sees_what_the_job_itself_attaches_and_defines() {
    let job = "ATTACH 'host=127.0.0.1 port=2' AS other;
        CREATE VIEW joined AS SELECT * FROM orders JOIN other.items USING (item);
        DELETE FROM other.t WHERE id IN (SELECT id FROM joined);
        COMMIT;
        INSERT INTO other.public.t SELECT * FROM joined";

    assert!(is_refused(job).await);
}

#[tokio::test]
async fn whatever_gives_the_files_back_lets_the_later_run_through() {
    for between in [
        "RESET CHECKPOINT orders FOR pg.t",
        "DROP TABLE pg.t",
        "INSERT OVERWRITE pg.t VALUES (1)",
        "DROP TABLE orders; CREATE EXTERNAL TABLE orders STORED AS CSV LOCATION 'DIR/in/'",
    ] {
        assert!(
            !is_refused(&format!("{DELETE}; COMMIT; {between}; {INSERT}")).await,
            "{between}"
        );
    }
    assert!(!is_refused(&format!("{DELETE}; ROLLBACK; {INSERT}; COMMIT")).await);
}

#[tokio::test]
async fn a_repeat_of_the_same_statement_has_nothing_left_to_do() {
    assert!(!is_refused(&format!("{INSERT}; COMMIT; {INSERT}")).await);
    assert!(
        is_refused(&format!(
            "{INSERT} WHERE id < 2; COMMIT; {INSERT} WHERE id >= 2"
        ))
        .await
    );
}

#[tokio::test]
async fn two_different_drains_of_one_spool_are_refused() {
    let job = "CREATE SPOOL outbox;
        DRAIN outbox AS INSERT INTO pg.a SELECT * FROM outbox;
        DRAIN outbox AS INSERT INTO pg.b SELECT * FROM outbox";

    assert_snapshot!(check(job, Commits::Explicitly).await, @"statement 2 drains all the rows of the spool `outbox`, so this one would not see them");
}

#[tokio::test]
async fn a_mistake_in_the_later_statement_does_not_let_the_earlier_one_use_up_its_files() {
    let job = format!("{DELETE}; COMMIT; {INSERT} JOIN typo.x USING (id)");

    assert!(is_refused(&job).await);
}

#[tokio::test]
async fn explain_analyze_uses_up_files_as_its_write_does() {
    assert!(is_refused(&format!("EXPLAIN ANALYZE {DELETE}; COMMIT; {INSERT}")).await);
    assert!(!is_refused(&format!("EXPLAIN {DELETE}; COMMIT; {INSERT}")).await);
}

#[tokio::test]
async fn a_repeated_join_is_refused_if_its_other_side_may_have_changed() {
    let join = format!("{INSERT} JOIN pg.items USING (item)");
    let add_item = "INSERT INTO pg.items VALUES ('nut')";

    assert!(is_refused(&format!("{join}; COMMIT; {add_item}; {join}")).await);
    assert!(!is_refused(&format!("{join}; COMMIT; {join}; COMMIT; {join}")).await);
    assert!(!is_refused(&format!("{INSERT}; COMMIT; {add_item}; {INSERT}")).await);
}
