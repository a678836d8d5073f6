//! Data of other shapes than lineitem's. Each is loaded small, large, and once at ten times that.

use std::process::{Command, Stdio};

use crate::delivery::versus;
use crate::measure::Bench;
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
        let value =
            ["(# % 100000)::int", "(# % 100000) / 64", "'w' || # % 999", "DATE '2030-01-01' + (# % 999)::int"][c % 4];
        format!("CASE WHEN # % 11 > 0 THEN {value} END AS c{c}").replace('#', &format!("hash(n, {c})"))
    });
    let document = "n AS id, {'user': {'name': md5(n::text), 'tags': ['a', 'b' || n % 9]}, 'items': [{'sku': n % 977, 'qty': 2}, {'sku': n, 'qty': 1}]}::json AS doc";
    vec![
        shape("200 columns", "parquet", 100_000, &wide_columns, &wide_values),
        shape("200 columns", "csv", 100_000, &wide_columns, &wide_values),
        shape(
            "long text",
            "csv",
            200_000,
            "id bigint, body text",
            "n AS id, repeat(md5(n::text) || ', \"é\"' || chr(10), 10 + n % 60) AS body",
        ),
        shape("nested JSON", "json", 500_000, "id bigint, doc jsonb", document),
        shape(
            "arrays",
            "parquet",
            1_000_000,
            "id bigint, numbers bigint[], words text[]",
            "n AS id, range(n, n + n % 12) AS numbers, ['w' || n % 99, NULL, md5(n::text)[:8]] AS words",
        ),
        shape(
            "numerics",
            "parquet",
            2_000_000,
            "a numeric(38,10), b numeric(18,6), c numeric(9,2)",
            "(hash(n)::decimal(38,0) * 0.0000000007)::decimal(38,10) AS a, (hash(n, 1) % 1000000000 / 997)::decimal(18,6) AS b, (n % 99991 / 100)::decimal(9,2) AS c",
        ),
        shape("random UUID keys", "parquet", 500_000, "id uuid PRIMARY KEY, n bigint", "md5(n::text)::uuid AS id, n"),
    ]
}

impl Shape {
    /// The SQL that makes the table, and the job that loads it.
    fn case(&self, bench: &Bench, rows: usize) -> (String, String) {
        let name = format!("{}-{rows}.{}", self.name.replace(' ', "-"), self.format);
        let file = bench.exported(&name, &format!("SELECT {} FROM range({rows}) numbers (n)", self.values));
        (
            format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({})", self.columns),
            format!("INSERT INTO pg.t SELECT * FROM '{file}'"),
        )
    }
}

pub fn large(bench: &Bench) {
    for shape in shapes() {
        let (reset, job) = shape.case(bench, shape.rows);
        // DuckDB would make a struct of the document, and then write that as no JSON.
        let typed = job.replace("FROM '", "FROM read_json('") + ", columns = {id: 'bigint', doc: 'json'})";
        let duckdb = if shape.format == "json" { &typed } else { &job };
        versus(
            bench,
            &format!("Append: {}, {} rows of {}", shape.name, shape.rows, shape.format),
            &reset,
            duckdb,
            &job,
        );
    }
}

pub fn growth(bench: &Bench) {
    println!(
        "\nOther shapes, one round: pramen's seconds and MB at 1,000 rows, at the usual size, and at ten times that"
    );
    for shape in shapes() {
        let costs = [1000, shape.rows, shape.rows * 10].map(|rows| {
            let (reset, job) = shape.case(bench, rows);
            bench.client.run(&reset);
            bench.client.run("CHECKPOINT");
            let cost = bench.run(&bench.pramen(&job)).0;
            format!("{:>9.2}{:>6.0}", cost.seconds, cost.megabytes)
        });
        println!("  {:<32}{}", format!("{}, {}", shape.name, shape.format), costs.concat());
    }
}

/// DuckDB would need its httpfs extension, so the baseline is the same files on the disk.
pub fn bucket(bench: &Bench) {
    let (port, root) = (free_port().to_string(), bench.work.join("s3"));
    std::fs::create_dir_all(root.join("bucket")).unwrap();
    let script = "source scripts/tools.sh; need_s3; exec s3s-fs --host 127.0.0.1 --port $0 --access-key bench --secret-key bench-key \"$1\"";
    let mut server = Command::new("bash").args(["-c", script, &port]).arg(&root).stdout(Stdio::null()).spawn().unwrap();
    while std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_err() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let variables = format!(
        "env AWS_ENDPOINT_URL=http://127.0.0.1:{port} AWS_ACCESS_KEY_ID=bench AWS_SECRET_ACCESS_KEY=bench-key AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true"
    );
    let file = bench.lineitem(3);
    // Unless it was uploaded, the server hashes the whole file for each request.
    let upload = format!(
        "curl -sSf --aws-sigv4 aws:amz:us-east-1:s3 -u bench:bench-key -H x-amz-content-sha256:UNSIGNED-PAYLOAD -T {file} http://127.0.0.1:{port}/bucket/{file}"
    );
    bench.run(&upload.split(' ').map(str::to_owned).collect());
    let load = |place: &str| bench.pramen(&format!("INSERT INTO pg.t FROM '{place}{file}'"));
    let remote = [variables.split(' ').map(str::to_owned).collect(), load("s3://bucket/")].concat();
    bench.compare(
        "Append: lineitem from S3 on loopback",
        crate::data::LINEITEM,
        &[("from the disk", load("")), ("from S3", remote)],
    );
    server.kill().and_then(|()| server.wait()).unwrap();
}
