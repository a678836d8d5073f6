//! Files whose rows are far larger than the files are.

use crate::{Sandbox, csv};

/// How much more memory `query` takes than an empty job, in MiB, and its rows.
fn measured(sandbox: &Sandbox, query: &str) -> (u64, String) {
    sandbox.write("pramen.yaml", "runtime: { memoryLimit: 256MiB }");
    let (_, least) = sandbox.run_measured("SELECT 1");
    let (outcome, peak) = sandbox.run_measured(query);
    (peak.saturating_sub(least), outcome.succeeded().rows())
}

#[test]
fn compressed_files_of_large_records_stay_within_the_limit() {
    let sandbox = Sandbox::new();
    let record = format!("{{\"body\": \"{}\"}}\n", "word ".repeat(20_000));
    let frame = zstd::encode_all(record.repeat(100).as_bytes(), 1).unwrap();
    for name in ["in/a.jsonl.zst", "in/b.jsonl.zst"] {
        sandbox.write(name, frame.repeat(20));
    }

    let (mebibytes, rows) = measured(&sandbox, "SELECT count(body) FROM read_json('in/')");

    assert_eq!(rows, "4000");
    assert!(mebibytes < 128, "{mebibytes} MiB");
}

#[test]
fn sparse_keys_take_memory_in_proportion() {
    let sandbox = Sandbox::new();
    let record = |row: usize| format!("{{\"k{}\":\"a\"}}", row % 400);
    let records: Vec<String> = (0..60_000).map(record).collect();
    sandbox.write("a.json", records.join("\n"));
    sandbox.write("b.json", format!("[{}]", records.join(",")));
    let counts: Vec<String> = (0..400).map(|key| format!("count(k{key})")).collect();

    for name in ["a.json", "b.json"] {
        let query = format!("SELECT array_sum([{}]) FROM '{name}'", counts.join(", "));
        let (mebibytes, rows) = measured(&sandbox, &query);

        assert_eq!(rows, "60000.0");
        assert!(mebibytes < 160, "{mebibytes} MiB");
    }
}

#[test]
fn many_documents_are_not_held_together() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "word ".repeat(5_000_000));
    std::fs::create_dir(sandbox.path("in")).unwrap();
    for copy in 0..20 {
        std::fs::hard_link(
            sandbox.path("a.txt"),
            sandbox.path(&format!("in/{copy}.txt")),
        )
        .unwrap();
    }

    let (mebibytes, rows) = measured(&sandbox, "SELECT count(text) FROM read_documents('in/')");

    assert_eq!(rows, "20");
    assert!(mebibytes < 128, "{mebibytes} MiB");
}

#[test]
fn a_csv_file_of_16000_columns_is_read_whole() {
    let sandbox = Sandbox::new();
    let line = |prefix: &str| {
        (0..16_000)
            .map(|n| format!("{prefix}{n}"))
            .collect::<Vec<_>>()
            .join(",")
    };
    let text = csv(&line("c"), 0..3, |_| line(""));
    sandbox.write("a.csv", &text);

    let (mebibytes, rows) = measured(&sandbox, "SELECT * FROM 'a.csv'");

    assert_eq!(rows, text.split_once('\n').unwrap().1.trim_end());
    assert!(mebibytes < 256, "{mebibytes} MiB");
}
