//! CSV that is not a plain table opens if one reading fits it. Otherwise its error names the
//! option.

use crate::{Sandbox, csv};

fn select(options: &str) -> String {
    let options = match options {
        "" => String::new(),
        _ => format!("OPTIONS ({options})"),
    };
    format!("CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'a.csv' {options}; SELECT * FROM s")
}

/// The header and the rows of `file`, as pramen prints them, with `/` between lines.
#[track_caller]
fn read(sandbox: &Sandbox, file: &str, options: &str) -> String {
    sandbox.write("a.csv", file);
    let printed = sandbox.ok(&select(options)).stdout;
    printed.lines().collect::<Vec<_>>().join("/")
}

#[test]
fn a_file_with_one_reading_needs_no_option() {
    let sandbox = Sandbox::new();
    for (file, expected) in [
        ("key,label,label\n1,a,b\n", "key,label,label_2/1,a,b"),
        ("a,a,a_2,a\n1,2,3,4\n", "a,a_3,a_2,a_4/1,2,3,4"),
        (
            "\"a\",\"b\"\n\"1\",1,2\n\"2\",3,4\n",
            "column_1,a,b/1,1,2/2,3,4",
        ),
        ("n,s\n1,\"say \\\"hi\\\"\"\n", r#"n,s/1,"say ""hi""""#),
        ("n,s\n1,\"C:\\\"\n2,\"D:\\\\x\"\n", r"n,s/1,C:\/2,D:\\x"),
        ("a,b\n1,2, \n3,4\n5,6,\n", "a,b/1,2/3,4/5,6"),
        ("country,2029,2030\nDE,5,6\n", "country,2029,2030/DE,5,6"),
        ("item,2030-01-01\nbolt,5\n", "item,2030-01-01/bolt,5"),
        (",0,1\n0,5,6\n", "column_1,0,1/0,5,6"),
        ("#id,name\n1,Ann\n", "#id,name/1,Ann"),
        ("Stock\nitem|kg\nbolt|5\n", "item,kg/bolt,5"),
        ("code\n32E0134\n12E3\n45012\n", "code/32E0134/12E3/45012"),
        ("x\n1.5\n12E3\n", "x/1.5/12000.0"),
    ] {
        assert_eq!(read(&sandbox, file, ""), expected);
    }
}

#[test]
fn the_error_has_the_option_that_opens_the_file() {
    let sandbox = Sandbox::new();
    let genres = "genres\nDrama|War\nComedy|Crime\n";
    for (file, option, expected) in [
        (
            "1,2030-01-02,Ann\n2,2030-01-03,Bo\n",
            "header false",
            "column_1,column_2,column_3/1,2030-01-02,Ann/2,2030-01-03,Bo",
        ),
        (
            "Ann,Oslo\nBo,Oslo\n",
            "header false",
            "column_1,column_2/Ann,Oslo/Bo,Oslo",
        ),
        ("a@b.cz\nc@d.cz\n", "header false", "column_1/a@b.cz/c@d.cz"),
        ("Ann,1985\n", "header false", "column_1,column_2/Ann,1985"),
        (
            "1,Ann,\\N\n2,Bo,5\n",
            "header false",
            r"column_1,column_2,column_3/1,Ann,\N/2,Bo,5",
        ),
        (
            "1,10001\n2,SW1A\n",
            "header false",
            "column_1,column_2/1,10001/2,SW1A",
        ),
        (
            "n,s\n1,\"\\\"a\\\" b\"\n2,\"c\\\\d\"\n",
            r"escape '\'",
            r#"n,s/1,"""a"" b"/2,c\d"#,
        ),
        ("a,b\n1,2\nTotal\n,\n", "skip_footer 1", "a,b/1,2"),
        ("name,5\nAnn,6\n", "header true", "name,5/Ann,6"),
        (genres, "delimiter ','", "genres/Drama|War/Comedy|Crime"),
        (genres, "skip 1", "Drama,War/Comedy,Crime"),
        (
            "a,b\n1,2\n3,4\n\n(2 rows affected)\nDone\n",
            "skip_footer 2",
            "a,b/1,2/3,4",
        ),
        ("# a, b\nid,name\n1,Ann\n", "comment '#'", "id,name/1,Ann"),
        (
            "id,name\n1,Ann\n# later\n2,Bo\n",
            "comment '#'",
            "id,name/1,Ann/2,Bo",
        ),
        (
            "Account,Main\nPeriod,March\n\nday,sum,text\n2030-03-01,5,a\n2030-03-02,6,b\n",
            "skip 3",
            "day,sum,text/2030-03-01,5,a/2030-03-02,6,b",
        ),
    ] {
        sandbox.write("a.csv", file);
        sandbox.refuses(&select(""), &["a.csv", option]);
        assert_eq!(read(&sandbox, file, option), expected);
    }
}

#[test]
fn empty_rows_between_others_are_told_of_and_can_be_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "a,b\n1,2\n,\n\n3,4\n\n");
    sandbox
        .ok(&select(""))
        .said(&["2 empty rows", "empty_rows 'keep'"]);
    let quiet = sandbox.ok(&select("empty_rows 'skip'"));
    assert!(!quiet.stderr.contains("empty row"), "{}", quiet.stderr);

    sandbox.ok("COPY (VALUES (1), (NULL), (3), (NULL)) TO 'a.csv'");
    let count = select("empty_rows 'keep'").replace('*', "count(*), count(column1)");
    assert_eq!(sandbox.rows(&count), "4,2");
}

#[test]
fn footers_comments_and_escapes_hold_across_chunks() {
    let sandbox = Sandbox::new();
    let line = |n| format!("{n},\"a\\\"\n#b\"\n# it,\"is\n");
    let rows = csv("n,s", 0..100_000, line);
    sandbox.write("a.csv", format!("{rows}Total,\"100000\n\nend\n"));
    let query = select("comment '#', escape '\\', skip_footer 2, empty_rows 'skip'").replace(
        '*',
        "count(*), sum(n), bool_and(s = 'a\"' || chr(10) || '#b')",
    );
    assert_eq!(sandbox.rows(&query), "100000,4999950000,true");
}

#[test]
fn a_local_time_is_the_instant_that_the_server_makes_of_it() {
    let sandbox = Sandbox::with("CREATE TABLE t (written text, at timestamptz)");
    // Two of them are when the clocks change.
    let times = [
        "2030-07-01 12:00:00",
        "2030-03-10 02:30:00",
        "2030-11-03 01:30:00",
    ];
    for (suffix, options) in [
        (" America/New_York", "header true"),
        (" America/New_York", "timestamp_format '%F %T %Z'"),
        ("", "time_zone 'America/New_York'"),
    ] {
        let lines = times.map(|time| format!("{time} America/New_York,{time}{suffix}\n"));
        sandbox.write("a.csv", format!("written,at\n{}", lines.concat()));
        sandbox.ok(&select(options).replace("SELECT", "INSERT OVERWRITE pg.t SELECT"));
        assert_eq!(
            sandbox.sql("SELECT count(*) FROM t WHERE at = written::timestamptz"),
            "3"
        );
    }
    sandbox.write("a.json", r#"{"at": "2030-07-01 00:30:00"}"#);
    sandbox.ok("CREATE EXTERNAL TABLE s STORED AS JSON LOCATION 'a.json' \
         OPTIONS (time_zone 'Europe/Prague'); INSERT OVERWRITE pg.t SELECT at AS written, at \
         FROM s");
    assert_eq!(
        sandbox.sql("SELECT at AT TIME ZONE 'UTC' FROM t"),
        "2030-06-30 22:30:00"
    );

    sandbox.write("a.csv", "written,at\nx,2030-07-01 12:00:00 IST\n");
    let load = select("timestamp_format '%F %T %Z'").replace("SELECT", "INSERT INTO pg.t SELECT");
    sandbox.refuses(&load, &["IST", "time_zone"]);
}

#[test]
fn a_failed_download_is_not_taken_for_data() {
    let sandbox = Sandbox::new();
    let page = "\n<!DOCTYPE html>\n<html>\n<body>Not found</body>\n</html>\n";
    for (name, said) in [("a.csv", "HTML"), ("a.json", "HTML"), ("a.arrow", "Arrow")] {
        sandbox.write(name, page);
        sandbox.refuses(&format!("SELECT * FROM '{name}'"), &[name, said]);
    }
    sandbox.write("in/a.csv", "n\n1\n");
    sandbox.write("in/b.csv.gz", "");
    sandbox.refuses(
        &select("").replace("a.csv", "in/"),
        &["b.csv.gz", "damaged"],
    );
}

#[test]
fn one_word_above_the_targets_columns_is_a_title() {
    let sandbox = Sandbox::with("CREATE TABLE t (name text, city text)");
    sandbox.write("a.csv", "Customers\nName,City\nAnn,Oslo\nBo,Rome\n");
    sandbox.refuses("FROM 'a.csv'", &["may be a title"]);

    sandbox.ok("INSERT INTO pg.t FROM 'a.csv'");

    assert_eq!(sandbox.sql("TABLE t"), "Ann|Oslo\nBo|Rome");
}
