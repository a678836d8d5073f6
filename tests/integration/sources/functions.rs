//! `read_csv` and its siblings.

use serde_json::json;

use crate::Sandbox;

#[test]
fn a_call_takes_the_options_of_a_source() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.txt", "x\n1:NA\n");
    sandbox.write("a.json", r#"{"data": [{"id": 1}]}"#);
    let job = "SELECT a, b, id FROM read_csv('in/' || $name, header => false, skip => 1, delimiter \
               => ':', null => 'NA') AS t (a, b) JOIN READ_JSON('a.json', records => 'data') ON \
               read_json.id = t.a";

    let outcome = sandbox.start_with(job, &["--set", "name=a.txt"]).finish();

    assert_eq!(outcome.succeeded().rows(), "1,,1");
    sandbox.refuses(
        "FROM read_csv('in/', hedaer => true)",
        &["hedaer", "header"],
    );
    sandbox.refuses("FROM read_csv(upper('a'))", &["one location"]);
    sandbox.refuses("FROM read_csv('in/', true)", &["name => value"]);
}

#[test]
fn two_calls_on_one_file_keep_their_own_options() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "name\nAnn\n");
    let query = "SELECT (SELECT count(*) FROM read_csv('a.csv')), count(*) FROM read_csv('a.csv', \
                 header => false)";
    assert_eq!(sandbox.rows(query), "1,2");
}

#[test]
fn a_call_can_feed_every_kind_of_write() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY, code text)");
    sandbox.write("in/a.csv", "id,code\n1,1.50\n2,2\n3,3\n");
    sandbox.write("b.csv", "id,code\n2,x\n");
    let load = "INSERT INTO pg.t FROM read_csv('in/', checkpoint => true)";
    sandbox.ok(load);
    sandbox
        .ok(load)
        .assert_report(json!({"status": "nothing_to_do"}));

    sandbox.ok(
        "UPDATE pg.t SET code = s.code FROM read_csv('b.csv') s WHERE t.id = s.id;
         MERGE INTO pg.t USING read_csv('b.csv') s ON t.id = s.id WHEN MATCHED THEN UPDATE SET code \
         = t.code || s.code;
         DELETE FROM pg.t WHERE id IN (SELECT id + 1 FROM read_csv('b.csv'))",
    );

    assert_eq!(sandbox.sql("TABLE t ORDER BY 1"), "1|1.50\n2|xx");
}

#[test]
fn an_export_can_keep_text_from_running_as_a_formula() {
    let sandbox = Sandbox::new();
    let rows = r#"(SELECT -1.5 AS "=n", unnest(['=1+1', ' @x', '-2', 'a;=b', 'a=b']) AS v)"#;
    sandbox.ok(&format!(
        "COPY {rows} TO 'a.csv' OPTIONS (escape_formulas true); COPY {rows} TO 'b.csv'"
    ));
    let text = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
    assert_eq!(
        text("a.csv"),
        "'=n,v\n-1.5,'=1+1\n-1.5,' @x\n-1.5,'-2\n-1.5,\"a;=b\"\n-1.5,a=b\n"
    );
    assert!(!text("b.csv").contains('\''));
}
