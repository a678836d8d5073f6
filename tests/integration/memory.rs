//! Queries that are larger than `memoryLimit`.

use crate::Sandbox;

/// About 60 MB.
const ROWS: &str =
    "(SELECT value * 7919 % 300007 AS key, repeat('x', 200) || value AS text FROM range(300000))";

/// Batches are as small a part of this limit as they are of a usual one.
const SCALED: &str =
    "SET datafusion.execution.batch_size = 512; SET datafusion.execution.target_partitions = 2;";

fn limited() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("pramen.yaml", "runtime: { memoryLimit: 32MiB }");
    sandbox
}

#[test]
fn a_sort_and_an_aggregate_spill() {
    let sandbox = limited();
    sandbox.ok(&format!(
        "{SCALED} COPY (SELECT * FROM {ROWS} ORDER BY key) TO 'sorted.arrow'"
    ));
    assert_eq!(
        sandbox.rows("SELECT key FROM 'sorted.arrow' LIMIT 3"),
        "0\n1\n2"
    );
    assert_eq!(
        sandbox.rows(&format!(
            "{SCALED} SELECT count(*), max(n) FROM (SELECT text, count(*) AS n FROM {ROWS} GROUP \
             BY text)"
        )),
        "300000,1"
    );
}

#[test]
fn a_join_says_how_to_make_it_spill() {
    let sandbox = limited();
    let join = format!(
        "{SCALED} SELECT count(*) FROM {ROWS} a JOIN {ROWS} b USING (key) WHERE a.text = \
             b.text"
    );
    sandbox.refuses(
        &join,
        &["more memory", "memoryLimit", "prefer_hash_join = false"],
    );
    assert_eq!(
        sandbox.rows(&format!(
            "SET datafusion.optimizer.prefer_hash_join = false; {join}"
        )),
        "300000"
    );
}
