//! Archives, as folders of their members.

use serde_json::json;

use super::{survives_damage, write_zip};
use crate::Sandbox;
use crate::object_store::with_s3;
use crate::workers::{Worker, using};

const TABLE: &str = "CREATE TABLE t (id int, file text)";

fn load(location: &str, options: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{location}' OPTIONS (checkpoint true, \
         file_column 'file' {options}); INSERT INTO pg.t SELECT id, file FROM s"
    )
}

fn loaded(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT string_agg(id || ' ' || file, ', ' ORDER BY id) FROM t")
}

#[test]
fn an_archive_is_read_as_a_folder() {
    let sandbox = Sandbox::new();
    let members = [
        ("day=2/b.csv", "name;id\nBo;2\n"),
        ("day=1\\A.CSV", "id,name\n1,Ann\n"),
        ("__MACOSX/._b.csv", "\0"),
        ("notes/", ""),
        ("README.md", "Read me."),
    ];
    write_zip(&sandbox, "a.zip", &members);

    let outcome = sandbox.ok("SELECT id, name, day, f FROM read_csv('a.zip', file_column => 'f')");

    assert_eq!(
        outcome.rows(),
        "1,Ann,1,a.zip/day=1/A.CSV\n2,Bo,2,a.zip/day=2/b.csv"
    );
    outcome.assert_report(json!({"files_read": 2, "files_ignored": 1}));
    assert_eq!(sandbox.rows("SELECT sum(id) FROM 'a.zip'"), "3");
    assert_eq!(sandbox.rows("SELECT name FROM 'a.zip/day=2/b.csv'"), "Bo");
    assert_eq!(sandbox.rows("SELECT name FROM '*.zip/*/b.csv'"), "Bo");
    sandbox.refuses("FROM 'a.zip/c.csv'", &["no such member", "README.md"]);
    sandbox.refuses("FROM read_json('a.zip')", &["no .json file"]);
}

#[test]
fn members_of_every_format_are_read() {
    let sandbox = Sandbox::new();
    let rows = "(SELECT value AS id, md5(value::text) AS body FROM range(20000))";
    for extension in ["parquet", "arrow", "json", "csv.gz"] {
        sandbox.ok(&format!("COPY {rows} TO 'a.{extension}'"));
        sandbox.python(&format!(
            "import zipfile
with zipfile.ZipFile('a.zip', 'w', zipfile.ZIP_DEFLATED) as archive:
    archive.write('a.{extension}')"
        ));
        let query = "SELECT sum(id), count(DISTINCT body) FROM 'a.zip'";
        assert_eq!(sandbox.rows(query), "199990000,20000", "{extension}");
    }
}

#[test]
fn an_archive_is_one_unit_of_a_checkpoint() {
    let sandbox = Sandbox::with(TABLE);
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    sandbox.write("in/a.zip.csv", "id\n3\n");
    let job = load("in/", ", max_files 1");

    sandbox.ok(&job).assert_report(json!({"rows_written": 2}));
    sandbox.ok(&job).assert_report(json!({"rows_written": 1}));
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    sandbox
        .ok(&job)
        .assert_report(json!({"status": "nothing_to_do", "files_skipped": 2}));

    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n4\n")],
    );
    sandbox.refuses(&job, &["in/a.zip", "has changed"]);
    assert_eq!(
        loaded(&sandbox),
        "1 in/a.zip/1.csv, 2 in/a.zip/2.csv, 3 in/a.zip.csv"
    );
}

#[test]
fn a_table_mirrors_archives_that_change_move_and_go() {
    let sandbox = Sandbox::with(TABLE);
    let job = load("in/", ", on_change 'replace', on_delete 'remove'");
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    write_zip(&sandbox, "in/b.ZIP", &[("1.csv", "id\n3\n")]);
    sandbox.ok(&job);

    write_zip(&sandbox, "in/a.zip", &[("4.csv", "id\n4\n")]);
    std::fs::rename(sandbox.path("in/b.ZIP"), sandbox.path("in/c.zip")).unwrap();
    sandbox.ok(&job);
    assert_eq!(loaded(&sandbox), "3 in/c.zip/1.csv, 4 in/a.zip/4.csv");

    std::fs::remove_file(sandbox.path("in/c.zip")).unwrap();
    sandbox.ok(&job);
    assert_eq!(loaded(&sandbox), "4 in/a.zip/4.csv");
}

#[test]
fn members_that_a_location_names_are_units_of_their_own() {
    let sandbox = Sandbox::with(TABLE);
    write_zip(
        &sandbox,
        "a.zip",
        &[("1.txt", "id\n1\n"), ("2.txt", "id\n2\n")],
    );
    for location in ["a.zip/1.txt", "a.zip/2.txt", "a.zip/*.txt"] {
        sandbox.ok(&load(location, ""));
    }
    assert_eq!(loaded(&sandbox), "1 a.zip/1.txt, 2 a.zip/2.txt");
}

#[test]
fn a_member_that_is_also_unpacked_beside_its_archive_is_read_once() {
    let sandbox = Sandbox::with(TABLE);
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    sandbox.write("in/2.csv", "id\n3\n");
    sandbox.ok(&load("in/", ""));
    sandbox.write("in/a/1.csv", "id\n1\n");

    let outcome = sandbox.ok("SELECT sum(id) FROM read_csv('in/')");

    assert_eq!(outcome.said(&["also there as in/a/1.csv"]).rows(), "6");
    sandbox.refuses(&load("in/", ""), &["also there as in/a/1.csv"]);
    assert_eq!(
        loaded(&sandbox),
        "1 in/a.zip/1.csv, 2 in/a.zip/2.csv, 3 in/2.csv"
    );
}

#[test]
fn an_archive_is_loaded_whole_or_by_its_members_and_never_both() {
    let sandbox = Sandbox::with(TABLE);
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("day=1/x.csv", "id\n1\n"), ("day=2/x.csv", "id\n2\n")],
    );
    let of_day = |location, day| format!("{} WHERE day = {day}", load(location, ""));
    sandbox.refuses(&of_day("in/", 1), &["day=2/x.csv", "*.zip/**"]);
    for day in [1, 2] {
        sandbox.ok(&of_day("in/*.zip/**/*.csv", day));
    }
    sandbox.refuses(&load("in/", ""), &["loaded already"]);

    write_zip(
        &sandbox,
        "b.zip",
        &[("x.csv", "id\n3\n"), ("x.json", r#"{"id": 4}"#)],
    );
    sandbox.ok(&load("b.zip", ""));
    sandbox.refuses(&load("b.zip/", ""), &["loaded already"]);
    sandbox.refuses(&load("b.zip", "").replace("CSV", "JSON"), &["b.zip"]);
    assert_eq!(sandbox.sql("SELECT sum(id) FROM t"), "6");
}

#[test]
fn a_mirror_follows_an_archive_that_is_emptied_and_waits_for_a_damaged_one() {
    let sandbox = Sandbox::with(TABLE);
    let job = load("in/", ", on_change 'replace', on_bad_file 'skip'");
    write_zip(&sandbox, "in/a.zip", &[("1.csv", "id\n1\n")]);
    write_zip(&sandbox, "in/b.zip", &[("2.csv", "id\n2\n")]);
    sandbox.ok(&job);

    write_zip(&sandbox, "in/a.zip", &[("README.md", "")]);
    sandbox.write("in/b.zip", "PK");
    sandbox.ok(&job).assert_report(json!({"files_rejected": 1}));

    assert_eq!(loaded(&sandbox), "2 in/b.zip/2.csv");
}

#[test]
fn a_loaded_file_that_is_packed_away_is_not_loaded_again() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.write("in/1.csv", "id\n1\n");
    sandbox.ok(&load("in/", ""));
    std::fs::remove_file(sandbox.path("in/1.csv")).unwrap();
    write_zip(&sandbox, "in/new.zip", &[("1.csv", "id\n2\n")]);
    sandbox.ok(&load("in/", ""));
    write_zip(&sandbox, "in/old.zip", &[("1.csv", "id\n1\n")]);

    sandbox.refuses(&load("in/", ""), &["in/old.zip/1.csv", "glob"]);

    sandbox.ok(&load("in/**/*.csv", ""));
    assert_eq!(loaded(&sandbox), "1 in/1.csv, 2 in/new.zip/1.csv");
}

#[test]
fn a_folder_named_like_an_archive_is_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("a.zip/1.csv", "id\n1\n");
    for location in ["a.zip/", "a.zip/1.csv", "a.zip/*.csv", "*.zip/*.csv"] {
        assert_eq!(sandbox.rows(&format!("FROM read_csv('{location}')")), "1");
    }
}

#[test]
fn a_bad_row_names_its_member_and_a_bad_member_sets_its_archive_aside() {
    let sandbox = Sandbox::with(TABLE);
    write_zip(
        &sandbox,
        "in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\nx\n")],
    );
    write_zip(&sandbox, "in/b.zip", &[("3.csv", "id\n3\n")]);
    sandbox.write("in/c.zip", "PK");
    sandbox.refuses(&load("in/a.zip", ""), &["in/a.zip/2.csv, line 3"]);

    let outcome = sandbox.ok(&load("in/", ", on_bad_file 'skip'"));

    outcome.assert_report(json!({"files_rejected": 2}));
    assert_eq!(loaded(&sandbox), "3 in/b.zip/3.csv");
}

#[test]
fn a_new_file_of_another_format_is_in_the_report() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.write("in/a.csv", "id\n1\n");
    sandbox.ok(&load("in/", ""));
    sandbox.write("in/b.xlsx", "");

    sandbox.ok(&load("in/", "")).assert_report(json!({
        "status": "nothing_to_do",
        "files_ignored": 1,
        "files": [{"path": "in/b.xlsx", "error": "not read: it is not a .csv file"}],
    }));
}

#[test]
fn what_cannot_be_trusted_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.python(
        r"import struct, zipfile
def write(name, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(name, 'w', method) as archive:
        for member, text in members:
            archive.writestr(member, text)
    return bytearray(open(name, 'rb').read())
def patched(name, offset, value):
    data = write(name, [('a.csv', 'id\n' + '1\n' * 1000)], zipfile.ZIP_DEFLATED)
    struct.pack_into('<H', data, data.rindex(b'PK\1\2') + offset, value)
    open(name, 'wb').write(data)
changed = write('changed.zip', [('a.csv', 'id\n17\n')]).replace(b'\n17\n', b'\n18\n')
open('changed.zip', 'wb').write(changed)
patched('encrypted.zip', 8, 1)
patched('lying.zip', 24, 100)
write('twice.zip', [('a.csv', 'id\n1\n'), ('a.csv', 'id\n2\n')])
write('nested.zip', [('a.csv', 'id\n1\n'), ('b.zip', changed)])
write('bzip2.zip', [('a.csv', 'id\n1\n')], zipfile.ZIP_BZIP2)
write('bomb.zip', [('a.csv', '1\n' * 70_000_000)], zipfile.ZIP_DEFLATED)",
    );
    for (name, cause) in [
        ("changed", "checksum"),
        ("encrypted", "encrypted"),
        ("lying", "damaged"),
        ("twice", "two members"),
        ("nested", "within an archive"),
        ("bzip2", "compressed with"),
        ("bomb", "expands"),
    ] {
        sandbox.refuses(&format!("FROM read_csv('{name}.zip')"), &[name, cause]);
    }
    write_zip(
        &sandbox,
        "a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    survives_damage(&sandbox, "a.zip", "SELECT sum(id) FROM read_csv({})");
}

#[test]
fn archives_in_a_bucket_are_shared_among_workers() {
    let (sandbox, _proxy, _server) = with_s3(TABLE);
    write_zip(
        &sandbox,
        "s3/bucket/in/a.zip",
        &[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")],
    );
    let workers = [(); 2].map(|()| Worker::with_variables_of(&sandbox));
    let job = format!("{} {}", using(&workers), load("s3://bucket/in/", ""));

    let dry_run = sandbox.start_with(&job, &["--dry-run"]).finish();
    dry_run.succeeded().said(&["a.zip/2.csv"]);
    sandbox.ok(&job);
    sandbox
        .ok(&job)
        .assert_report(json!({"status": "nothing_to_do"}));

    assert_eq!(
        loaded(&sandbox),
        "1 s3://bucket/in/a.zip/1.csv, 2 s3://bucket/in/a.zip/2.csv"
    );
    assert_eq!(sandbox.rows("FROM 's3://bucket/in/a.zip/2.csv'"), "2");
}
