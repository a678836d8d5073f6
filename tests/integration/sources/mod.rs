//! What people send: archives, workbooks, documents, URLs and pipes.

mod buckets;
mod documents;
mod functions;
mod memory;
mod standard_input;
mod web;
mod workbooks;
mod zip;

use crate::Sandbox;

/// Copies a file that LibreOffice 7.4 has saved into the sandbox.
fn from_libreoffice(sandbox: &Sandbox, name: &str) {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/sources/libreoffice"
    );
    sandbox.write(name, std::fs::read(format!("{folder}/{name}")).unwrap());
}

/// Has Python write the archive `path`, with these names and texts of members.
fn write_zip(sandbox: &Sandbox, path: &str, members: &[(&str, &str)]) {
    sandbox.write(path, "");
    sandbox.python(&format!(
        "import json, zipfile
with zipfile.ZipFile({path:?}, 'w', zipfile.ZIP_DEFLATED) as archive:
    for name, text in json.loads({:?}):
        archive.writestr(name, text)",
        serde_json::to_string(members).unwrap()
    ));
}

/// Reads copies of the file `name` that are cut short or have bytes changed, by `query` with `{}`
/// for their folder. None may end the run, as each is at worst a bad file.
fn survives_damage(sandbox: &Sandbox, name: &str, query: &str) {
    let whole = std::fs::read(sandbox.path(name)).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for copy in 0..60 {
        let mut bytes = whole.clone();
        if copy % 6 == 0 {
            bytes.truncate(random.usize(1..whole.len()));
        } else {
            for _ in 0..copy % 6 {
                bytes[random.usize(..whole.len())] = random.u8(..);
            }
        }
        sandbox.write(&format!("damaged {name}/{copy}-{name}"), bytes);
    }
    let outcome =
        sandbox.ok(&query.replace("{}", &format!("'damaged {name}/', on_bad_file => 'skip'")));
    assert_ne!(outcome.report("files_rejected"), "0");
}
