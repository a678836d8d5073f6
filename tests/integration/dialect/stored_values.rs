//! Ids and model answers that the first version stored do not change unnoticed.

use crate::Sandbox;
use crate::model::Mock;

const ROWS: &str = "(SELECT timestamp '2030-01-02 03:04:05' AS ts, date '2030-01-02' AS day, \
                    2.9::float8 AS x, 7 AS n, 'Straße' AS street, 'Road' AS road, \
                    '2030-01-02T03:04:05+02:00' AS zoned FROM generate_series(1, 1))";

#[test]
fn an_id_of_a_changed_conversion_is_refused_with_both_spellings() {
    let sandbox = Sandbox::new();
    // Each has the spelling of its old value, and that value.
    let cases = [
        (
            "'h' || ts",
            "'h' || arrow_cast(ts, 'Utf8')",
            "'h2030-01-02T03:04:05'",
        ),
        ("concat(n, true)", "concat(n, true::text)", "'7true'"),
        ("try_cast(x AS int)", "trunc(x)::bigint", "2"),
        (
            "'{\"b\":1,\"a\":2}'::jsonb",
            "'{\"b\":1,\"a\":2}'::json",
            "'{\"b\":1,\"a\":2}'",
        ),
        (
            "encode('a', 'base64')",
            "translate(encode('a', 'base64'), E'=\\n', '')",
            "'YQ'",
        ),
        (
            "regexp_replace(road, '(o)', '$1$1')",
            "regexp_replace(road, '(o)', '\\1\\1')",
            "'Rooad'",
        ),
        ("(ARRAY[n, 2])[-1]", "array_element(ARRAY[n, 2], -1)", "2"),
        ("x::int", "trunc(x)::bigint", "2"),
        ("2.9::int", "trunc(2.9)::bigint", "2"),
        ("road::varchar(2)", "road::text", "'Road'"),
        ("n / 3.0", "n::float8 / 3.0", "2.3333333333333335"),
        (
            "day + interval '1 day'",
            "(day + interval '1 day')::date",
            "'2030-01-03'",
        ),
        (
            "extract(second FROM ts)",
            "trunc(extract(second FROM ts))",
            "5",
        ),
        (
            "upper(street)",
            "upper(replace(street, 'ß', 'ss'))",
            "'STRASSE'",
        ),
        (
            "zoned::timestamp",
            "zoned::timestamptz",
            "timestamp '2030-01-02 01:04:05'",
        ),
    ];

    for (changed, old, value) in cases {
        let words = ["id_from", "to keep the old ids", "accept_change("];
        sandbox.refuses(&format!("SELECT id_from({changed}) FROM {ROWS}"), &words);
        let both = format!(
            "SELECT id_from({old}) = id_from({value}), id_from(accept_change({changed})) IS NULL \
             FROM {ROWS}"
        );
        assert_eq!(sandbox.rows(&both), "true,false", "{changed}");
    }
}

#[test]
fn a_changed_conversion_is_found_through_other_steps() {
    let sandbox = Sandbox::new();
    let keys = format!("SELECT 'h' || ts AS k, n FROM {ROWS}");

    for query in [
        "WITH w AS ({keys}) SELECT id_from(a.k) FROM w a JOIN w b USING (n)",
        "SELECT id_from(k) FROM (SELECT 'a' AS k, 1 UNION {keys})",
        "SELECT id_from(max(k)) FROM ({keys}) GROUP BY n",
        "SELECT id_from(k) FROM ({keys}) GROUP BY k",
        "SELECT id_from(lag(k) OVER ()) FROM ({keys})",
        "SELECT id_from(part) FROM ({keys}), unnest(string_to_array(k, ' ')) part",
        "CREATE VIEW v AS {keys}; SELECT id_from((SELECT k FROM v))",
    ] {
        sandbox.refuses(&query.replace("{keys}", &keys), &["id_from", "arrow_cast"]);
    }
    sandbox.ok(&format!("SELECT id_from(n), k FROM ({keys})"));
}

#[test]
fn an_id_whose_value_has_changed_is_refused_also_through_a_table_in_memory() {
    let sandbox = Sandbox::new();
    for changed in [
        "n::numeric::text",
        "(x / 3)::numeric",
        "x::real * 2",
        "sum(x::real) OVER ()",
        "regexp_replace(road, 'R|Ro', '')",
        "road ~ '\\bR'",
        "('{\"a\":1,\"a\":' || n || '}') ->> 'a'",
        "extract(epoch FROM ts + interval '0.6 s')::bigint",
        "try_cast(x AS int)",
        "timestamp '2030-01-01 00:00:00.123456789'",
    ] {
        let rows = format!("SELECT {changed} AS v FROM {ROWS}");
        for job in [
            format!("SELECT id_from(v) FROM ({rows})"),
            format!("CREATE TABLE m AS {rows}; SELECT id_from(v) FROM m"),
        ] {
            sandbox.refuses(&job, &["id_from", "accept_change"]);
        }
    }
}

#[test]
fn a_changed_value_is_found_through_spools_joins_and_declared_columns() {
    let sandbox = Sandbox::new();
    for job in [
        "CREATE SPOOL s; INSERT INTO s SELECT 2.7::int AS x; SELECT id_from(x) FROM s",
        "SELECT id_from(k) FROM (VALUES (1)) a (k) RIGHT JOIN (VALUES (2)) b (k) USING (k)",
        "CREATE TABLE m (x timestamp(0)); INSERT INTO m VALUES (now()); SELECT id_from(x) FROM m",
        "SELECT id_from(lag(n, 1, 0.5) OVER ()) FROM (VALUES (1)) v (n)",
    ] {
        sandbox.refuses(job, &["id_from", "accept_change"]);
    }
}

#[test]
fn a_computation_that_changes_only_rare_values_is_allowed_for_the_others() {
    let sandbox = Sandbox::new();
    for (same, value) in [
        ("regexp_replace(road, '[a-z]+', '-')", "'R-'"),
        ("extract(epoch FROM ts)::bigint", "1893553445"),
        ("sqrt(n + 2)", "3"),
        ("(n || '.50')::numeric(5, 2)", "7.5"),
    ] {
        let job = format!(
            "CREATE TABLE m AS SELECT {same} AS v FROM {ROWS}; SELECT id_from(v) = id_from({value}) \
             FROM m"
        );
        assert_eq!(sandbox.rows(&job), "true", "{same}");
    }
}

#[test]
fn an_id_of_unchanged_values_is_made_as_before() {
    let id = "id_from(ts, x, upper(road), lower(street), n || '-' || day, n * 2, n / 2, \
              date_part('year', ts) || '', extract(month FROM ts)::int, floor(x)::int, \
              '{\"k\": 5}'::jsonb ->> 'k')";
    let same = "id_from(ts, 2.9, 'ROAD', 'straße', '7-2030-01-02', 14, 3, 2030, 1, 2, 5)";

    let rows = Sandbox::new().rows(&format!("SELECT {id} = {same}, upper(street) FROM {ROWS}"));

    assert_eq!(rows, "true,STRAßE");
}

#[test]
fn a_models_input_with_a_changed_conversion_gets_a_notice() {
    let sandbox = Sandbox::new();
    let model = Mock::answering();
    let notices = |input: &str| {
        let job = format!(
            "{} SELECT ai.generate({input}, 'p') FROM {ROWS}",
            model.model("m", "")
        );
        sandbox.ok(&job).stderr.matches("bought again").count()
    };

    assert_eq!(notices("'at ' || ts"), 1);
    assert_eq!(notices("format('at %s', ts)"), 0);
    assert_eq!(notices("accept_change('at ' || ts)"), 0);
    assert_eq!(notices("road || n"), 0);
}

#[test]
fn an_id_of_a_files_column_is_made_from_its_targets_type() {
    let sandbox = Sandbox::with("CREATE TABLE t (id uuid, version text, amount numeric(9,2))");
    sandbox.write("in.csv", "version,amount\n1.10,1.004\n");

    sandbox.ok("INSERT INTO pg.t SELECT id_from(v, amount), v, amount \
                FROM (SELECT version AS v, amount FROM 'in.csv' ORDER BY version)");

    assert_eq!(
        sandbox.sql("SELECT id FROM t"),
        sandbox.rows("SELECT id_from('1.10', 1)")
    );
}

#[test]
fn an_id_is_reviewed_in_the_types_that_its_columns_are_read_in() {
    let sandbox = Sandbox::with("CREATE TABLE t (id uuid, at timestamptz, version text)");
    sandbox.write(
        "in.json",
        r#"{"at": "2030-01-02T03:04:05Z", "version": 1.50}"#,
    );
    let job = |id| format!("INSERT INTO pg.t SELECT id_from({id}), at, version FROM 'in.json'");

    sandbox.refuses(&job("'k' || at"), &["id_from", "arrow_cast"]);
    sandbox.ok(&job("'k' || version"));

    assert_eq!(
        sandbox.sql("SELECT id FROM t"),
        sandbox.rows("SELECT id_from('k1.50')")
    );
}

#[test]
fn a_spools_number_has_the_id_of_its_value() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "p\n1e3\n1.50\n");
    let spool = "CREATE SPOOL s;";
    sandbox.ok(&format!("{spool} INSERT INTO s FROM 'in.csv'"));

    assert_eq!(
        sandbox.rows(&format!("{spool} SELECT id_from(p) FROM s")),
        sandbox.rows("SELECT id_from(p) FROM 'in.csv'")
    );
    sandbox.refuses(
        &format!("{spool} SELECT id_from('k' || p) FROM s"),
        &["a spool's column"],
    );
}
