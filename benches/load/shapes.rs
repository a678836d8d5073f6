//! Data of other shapes than lineitem's. Each is loaded small, large, and once at ten times that.

use std::process::{Command, Stdio};

use crate::data::LINEITEM;
use crate::delivery::versus;
use crate::measure::{Bench, Line};
use crate::server::free_port;

struct Shape {
    name: &'static str,
    format: &'static str,
    rows: usize,
    /// Of the table, and of DuckDB's query over `n`.
    columns: String,
    values: String,
}

fn shapes() -> Vec<Shape> {
    let shape = |name, format, rows, columns: &str, values: &str| Shape {
        name,
        format,
        rows,
        columns: columns.to_owned(),
        values: values.to_owned(),
    };
    let wide = |one: fn(usize) -> String| (0..200).map(one).collect::<Vec<_>>().join(", ");
    let wide_columns = wide(|c| format!("c{c} {}", ["integer", "float8", "text", "date"][c % 4]));
    let wide_values = wide(|c| {
        let value = [
            "(# % 100000)::int",
            "(# % 100000) / 64",
            "'w' || # % 999",
            "DATE '2030-01-01' + (# % 999)::int",
        ][c % 4];
        format!("CASE WHEN # % 11 > 0 THEN {value} END AS c{c}")
            .replace('#', &format!("hash(n, {c})"))
    });
    let document = "n AS id, {'user': {'name': md5(n::text), 'tags': ['a', 'b' || n % 9]}, \
                    'items': [{'sku': n % 977, 'qty': 2}, {'sku': n, 'qty': 1}]}::json AS doc";
    vec![
        shape(
            "200 columns",
            "parquet",
            100_000,
            &wide_columns,
            &wide_values,
        ),
        shape("200 columns", "csv", 100_000, &wide_columns, &wide_values),
        shape(
            "long text",
            "csv",
            200_000,
            "id bigint, body text",
            "n AS id, repeat(md5(n::text) || ', \"é\"' || chr(10), 10 + n % 60) AS body",
        ),
        shape(
            "nested JSON",
            "json",
            500_000,
            "id bigint, doc jsonb",
            document,
        ),
        shape(
            "arrays",
            "parquet",
            1_000_000,
            "id bigint, numbers bigint[], words text[]",
            "n AS id, range(n, n + n % 12) AS numbers, ['w' || n % 99, NULL, md5(n::text)[:8]] AS \
             words",
        ),
        shape(
            "numerics",
            "parquet",
            2_000_000,
            "a numeric(38,10), b numeric(18,6), c numeric(9,2)",
            "(hash(n)::decimal(38,0) * 0.0000000007)::decimal(38,10) AS a, (hash(n, 1) % \
             1000000000 / 997)::decimal(18,6) AS b, (n % 99991 / 100)::decimal(9,2) AS c",
        ),
        shape(
            "random UUID keys",
            "parquet",
            500_000,
            "id uuid PRIMARY KEY, n bigint",
            "md5(n::text)::uuid AS id, n",
        ),
    ]
}

impl Shape {
    /// The SQL that makes the table, and the jobs with which DuckDB and pramen load it.
    fn case(&self, bench: &Bench, rows: usize) -> [String; 3] {
        let name = format!("{}-{rows}.{}", self.name.replace(' ', "-"), self.format);
        let file = bench.exported(
            &name,
            &format!("SELECT {} FROM range({rows}) numbers (n)", self.values),
        );
        let job = format!("INSERT INTO pg.t SELECT * FROM '{file}'");
        // DuckDB would make a struct of the document, and then write that as no JSON.
        let typed =
            job.replace("FROM '", "FROM read_json('") + ", columns = {id: 'bigint', doc: 'json'})";
        let duckdb = if self.format == "json" {
            typed
        } else {
            job.clone()
        };
        [
            format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({})", self.columns),
            duckdb,
            job,
        ]
    }
}

pub fn large(bench: &Bench) {
    for shape in shapes() {
        let [reset, duckdb, job] = shape.case(bench, shape.rows);
        versus(
            bench,
            &format!(
                "Append: {}, {} rows of {}",
                shape.name, shape.rows, shape.format
            ),
            &reset,
            &duckdb,
            &job,
        );
    }
}

pub fn growth(bench: &Bench) {
    println!(
        "\nAppends at 1,000 rows and at ten times the usual size, one round: DuckDB's seconds, \
         and pramen's seconds and MB"
    );
    let line = |name: &str, cases: [[String; 3]; 2]| {
        let costs = cases.map(|[reset, duckdb, job]| {
            let [duckdb, own] = [bench.duckdb(&duckdb), bench.pramen(&job)]
                .map(|line| bench.run_after(&reset, &line).0);
            format!(
                "{:>11.2}{:>8.2}{:>6.0}",
                duckdb.seconds, own.seconds, own.megabytes
            )
        });
        println!("  {name:<32}{}", costs.concat());
    };
    let few = bench.exported(
        "lineitem-1000.parquet",
        &format!("FROM '{}' LIMIT 1000", bench.lineitem(3)),
    );
    let jobs = [few, bench.lineitem(30)].map(|file| format!("INSERT INTO pg.t FROM '{file}'"));
    line(
        "lineitem, parquet",
        jobs.map(|job| [LINEITEM.to_owned(), job.clone(), job]),
    );
    for shape in shapes() {
        line(
            &format!("{}, {}", shape.name, shape.format),
            [1000, shape.rows * 10].map(|rows| shape.case(bench, rows)),
        );
    }
}

pub fn bucket(bench: &Bench) {
    let port = free_port().to_string();
    let root = bench.work.join("s3");
    std::fs::create_dir_all(root.join("bucket")).unwrap();
    let script = "source scripts/tools.sh; need_s3; exec s3s-fs --host 127.0.0.1 --port $0 \
                  --access-key bench --secret-key bench-key \"$1\"";
    let mut server = Command::new("bash")
        .args(["-c", script, &port])
        .arg(&root)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let variables = format!(
        "env AWS_ENDPOINT_URL=http://127.0.0.1:{port} AWS_ACCESS_KEY_ID=bench \
         AWS_SECRET_ACCESS_KEY=bench-key AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true"
    );
    let file = bench.lineitem(3);
    // Unless it was uploaded, the server hashes the whole file for each request.
    let upload = format!(
        "curl -sSf --aws-sigv4 aws:amz:us-east-1:s3 -u bench:bench-key -H x-amz-content-sha256:UNSIGNED-PAYLOAD -T {file} http://127.0.0.1:{port}/bucket/{file}"
    );
    bench.run(&upload.split(' ').map(str::to_owned).collect());
    let load = |place: &str| bench.pramen(&format!("INSERT INTO pg.t FROM '{place}{file}'"));
    let duckdb = bench.duckdb(&format!(
        "LOAD '{}'; SET s3_endpoint = '127.0.0.1:{port}'; SET s3_use_ssl = false; SET \
         s3_url_style = 'path'; SET s3_region = 'us-east-1';
         SET s3_access_key_id = 'bench'; SET s3_secret_access_key = 'bench-key'; INSERT INTO pg.t \
         FROM 's3://bucket/{file}'",
        bench.extension("httpfs")
    ));
    let (variables, remote): (Line, _) = (
        variables.split(' ').map(str::to_owned).collect(),
        load("s3://bucket/"),
    );
    bench.compare(
        "Append: lineitem from S3 on loopback",
        LINEITEM,
        &[
            ("DuckDB", [variables.clone(), duckdb].concat()),
            ("pramen", [variables, remote].concat()),
            ("pramen, from the disk", load("")),
        ],
    );
    server.kill().and_then(|()| server.wait()).unwrap();
}
