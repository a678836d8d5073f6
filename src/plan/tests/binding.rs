//! What the binder makes of each kind of statement.

use insta::assert_snapshot;

use super::Fixture;
use crate::checkpoint::DeliveryOrder;
use crate::plan::{Action, DrainPlan, may_use_database};

#[tokio::test]
async fn a_write_names_what_it_reads_through_its_views() {
    let mut fixture = Fixture::new().await;
    fixture
        .define(
            "CREATE VIEW cheap AS SELECT * FROM orders WHERE price < 3;
         CREATE VIEW named AS SELECT * FROM cheap JOIN pg.items USING (item)",
        )
        .await;

    let plan = fixture
        .plan("INSERT OR REPLACE INTO pg.shop.sales SELECT * FROM named ORDER BY id")
        .await;

    assert_snapshot!(plan, @r"
    upsert into pg.shop.sales, ordered, driven by checkpoints
      reads orders: checkpointed source
      reads pg.items: table
      through the view cheap
      through the view named
      writes to the database pg
    ");
}

#[tokio::test]
async fn an_overwrite_and_a_single_file_replace_their_target() {
    let fixture = Fixture::new().await;

    assert_snapshot!(fixture.plan("INSERT OVERWRITE pg.t SELECT * FROM all_orders").await, @r"
    overwrite pg.t, replaces its target
      reads all_orders: source
      writes to the database pg
      may remove rows
    ");
    assert_snapshot!(fixture.plan("COPY all_orders TO 'DIR/out.csv'").await, @r"
    copy to DIR/out.csv, replaces its target
      reads all_orders: source
    ");
    assert_snapshot!(fixture.plan("COPY all_orders TO 'DIR/out/' STORED AS CSV").await, @r"
    copy to DIR/out/
      reads all_orders: source
    ");
}

#[tokio::test]
async fn a_union_with_another_input_has_rows_of_its_own_and_a_column_of_that_name_has_none() {
    let mut fixture = Fixture::new().await;
    fixture
        .define("CREATE VIEW both_kinds AS SELECT id FROM orders UNION ALL SELECT id FROM pg.old")
        .await;

    assert_snapshot!(fixture.plan("INSERT INTO pg.t SELECT * FROM both_kinds").await, @r"
    append to pg.t
      reads orders: checkpointed source
      reads pg.old: table
      through the view both_kinds
      writes to the database pg
    ");
    let join = r#"INSERT INTO pg.t SELECT id, m."union" FROM orders JOIN pg.members m USING (id)"#;
    assert_snapshot!(fixture.plan(join).await, @r"
    append to pg.t, driven by checkpoints
      reads orders: checkpointed source
      reads pg.members: table
      writes to the database pg
    ");
}

#[tokio::test]
async fn explain_has_the_plan_of_its_write_and_only_with_analyze_its_effects() {
    let fixture = Fixture::new().await;

    assert_snapshot!(fixture.plan("EXPLAIN INSERT INTO pg.t SELECT * FROM all_orders").await, @r"
    explain (analyze: false) append to pg.t
      reads all_orders: source
    ");
    assert_snapshot!(fixture.plan("EXPLAIN ANALYZE INSERT INTO pg.t SELECT * FROM all_orders").await, @r"
    explain (analyze: true) append to pg.t
      reads all_orders: source
      writes to the database pg
    ");
}

#[tokio::test]
async fn binding_a_definition_changes_nothing() {
    let fixture = Fixture::new().await;

    assert_snapshot!(fixture.plan("CREATE SPOOL outbox").await, @r"
    create spool `outbox`
      defines outbox
    ");
    assert!(!fixture.catalog.definitions.is_spool("outbox"));
    assert!(!fixture.folder.path().join("state").exists());
}

#[tokio::test]
async fn names_that_stand_for_nothing_are_refused() {
    let mut fixture = Fixture::new().await;
    fixture
        .define("CREATE VIEW a AS SELECT * FROM b; CREATE VIEW b AS SELECT * FROM a")
        .await;

    assert_snapshot!(fixture.plan("SELECT * FROM a").await, @"error[invalid_data]: the view `a` reads itself");
    assert_snapshot!(fixture.plan("SELECT * FROM pq.items").await, @r"
    error[invalid_data]: there is no table `pq.items`: no database is attached as `pq`
      help: did you mean `pg`? (ATTACH 'address' AS pq)
    ");
    assert_snapshot!(fixture.plan("RESET CHECKPOINT order_files FOR pg.t").await, @"error[invalid_data]: there is no source `order_files`");
}

#[tokio::test]
async fn a_drain_may_let_a_batch_overtake_only_where_the_result_is_the_same() {
    let mut fixture = Fixture::new().await;
    fixture.define("CREATE SPOOL outbox").await;
    let order_of = async |sql: &str| {
        let Action::Drain { write, .. } = fixture.bind(sql).await.unwrap().action else {
            unreachable!()
        };
        DrainPlan::try_new(&write).unwrap().order
    };

    let append = "DRAIN outbox AS INSERT INTO pg.t SELECT * FROM outbox";
    assert_eq!(order_of(append).await, DeliveryOrder::Any);
    let replace = "DRAIN outbox AS INSERT OR REPLACE INTO pg.t SELECT * FROM outbox";
    assert_eq!(order_of(replace).await, DeliveryOrder::LatestWins);
    let combine = "DRAIN outbox AS INSERT OR REPLACE INTO pg.t SELECT id, o.n + t.n \
                   FROM outbox o JOIN pg.t USING (id)";
    assert_eq!(order_of(combine).await, DeliveryOrder::AsStored);
}

#[tokio::test]
async fn a_statement_uses_a_database_by_its_tables_and_not_by_its_words() {
    let mut fixture = Fixture::new().await;
    fixture.define("CREATE VIEW v AS SELECT 1").await;
    let uses = |sql: &str| {
        may_use_database(&fixture.parse(sql)[0].statement, &fixture.catalog, |name| {
            name == "pg"
        })
    };

    assert!(uses("ASSERT (SELECT count(*) FROM pg.public.t) > 0"));
    assert!(uses("DELETE FROM pg.t WHERE id = 1"));
    assert!(uses("SELECT * FROM v"));
    assert!(!uses("SELECT id AS pg FROM orders"));
}
