//! The local embedding model, beside onnxruntime with the same model.

use crate::measure::{Bench, Line, python_with};

const WORDS: [&str; 24] = [
    "the",
    "parcel",
    "invoice",
    "was",
    "late",
    "and",
    "my",
    "account",
    "shows",
    "another",
    "charge",
    "please",
    "refund",
    "it",
    "because",
    "nobody",
    "answered",
    "our",
    "dashboard",
    "unreachable",
    "since",
    "Monday",
    "thanks",
    "again",
];

/// A CSV file of so many different texts, each of a number of words within `words`.
fn texts(bench: &Bench, rows: usize, words: std::ops::Range<usize>) -> String {
    bench.input(&format!("texts-{rows}-{}.csv", words.start), |path| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut file = "id,body\n".to_owned();
        for id in 0..rows {
            let count = random.usize(words.clone());
            let body: Vec<&str> = (0..count).map(|_| random.choice(WORDS).unwrap()).collect();
            file += &format!("{id},{id} {}.\n", body.join(" "));
        }
        std::fs::write(path, file).unwrap();
    })
}

/// `job`, with an empty ledger each time.
fn with_no_ledger(bench: &Bench, job: &str) -> Line {
    let state = bench.work.join("state");
    let script = r#"rm -rf "$0"; exec "$@""#;
    let mut line: Line = ["sh", "-c", script, state.to_str().unwrap()]
        .map(str::to_owned)
        .into();
    line.extend(bench.pramen(job));
    // The peer does not announce a new ledger.
    line[2] += " 2>/dev/null";
    line
}

pub fn local(bench: &Bench) {
    // The long ones fit in one window, since the peer would cut them otherwise.
    for (rows, words, kind) in [
        (1, 5..30, "short"),
        (10_000, 5..30, "short"),
        (1000, 180..215, "long"),
    ] {
        let file = texts(bench, rows, words);
        let job = format!(
            "CREATE MODEL m OPTIONS (provider 'local'); \
             SELECT count(ai.embed(body)) AS vectors FROM read_csv('{file}')"
        );
        let contenders = [
            (
                "onnxruntime",
                python_with("need_onnx", "onnx_peer.py", &[&file]),
            ),
            ("pramen", with_no_ledger(bench, &job)),
        ];
        // The first run of each downloads its model.
        for (_, line) in contenders.iter().filter(|_| rows == 1) {
            bench.run(line);
        }
        bench.compare(&format!("Embed {rows} {kind} texts"), "", &contenders);
    }
}
