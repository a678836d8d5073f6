//! Pictures and PDFs as inputs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{PROVIDERS, sandbox};
use crate::Sandbox;
use crate::model::{Mock, Reply};
use crate::vendor::{Turn, Vendor, parts};

const FILES: &str = "CREATE EXTERNAL TABLE files STORED AS DOCUMENT LOCATION 'in/';";

/// A sandbox with a PNG of 600 by 500 pixels of noise, and a PDF of three pages.
fn with_files() -> Sandbox {
    let sandbox = sandbox();
    sandbox.write("in/notes.txt", "no picture");
    sandbox.python(
        "import random
from PIL import Image
from reportlab.pdfgen import canvas
Image.frombytes('RGB', (600, 500), random.randbytes(900_000)).save('in/a.png')
pdf = canvas.Canvas('in/b.pdf')
for page in range(3):
    pdf.showPage()
pdf.save()",
    );
    sandbox
}

#[test]
fn each_vendor_gets_pictures_and_pdfs_in_its_own_form() {
    let sandbox = with_files();
    let base64 = |name| BASE64_STANDARD.encode(std::fs::read(sandbox.path(name)).unwrap());
    let png = base64("in/a.png");
    let pdf = base64("in/b.pdf");
    for provider in PROVIDERS {
        let vendor = Vendor::new(provider, |_, _| Turn::Answer);
        let job = format!(
            "{} {FILES} SELECT ai.details(ai.filter(content, 'x', on_error => 'null')).error \
             FROM files ORDER BY path",
            vendor.model(", max_concurrency 1")
        );

        let errors = sandbox.rows(&job);

        assert!(errors.contains("not a PDF, or a picture"), "{errors}");
        let requests = vendor.mock.requests();
        let message = |index: usize| requests[index].body["messages"].as_array().unwrap().last();
        let content = |index: usize| &message(index).unwrap()["content"];
        match provider {
            "ollama" => {
                assert_eq!(message(0).unwrap()["images"], json!([png]));
                assert!(errors.contains("takes no PDF"));
            }
            "anthropic" => {
                let source = json!({"type": "base64", "media_type": "image/png", "data": png});
                assert_eq!(*content(0), json!([{"type": "image", "source": source}]));
                assert_eq!(content(1)[0]["type"], "document");
                assert_eq!(content(1)[0]["source"]["data"], pdf);
            }
            "bedrock" => {
                let image = json!({"format": "png", "source": {"bytes": png}});
                assert_eq!(*content(0), json!([{ "image": image }]));
                assert_eq!(content(1)[0]["document"]["source"]["bytes"], pdf);
                assert!(content(1)[1]["text"].is_string());
            }
            _ => {
                let url = format!("data:image/png;base64,{png}");
                assert_eq!(content(0)[0]["image_url"]["url"], url);
                let data = format!("data:application/pdf;base64,{pdf}");
                assert_eq!(content(1)[0]["file"]["file_data"], data);
            }
        }
        assert_eq!(requests.len(), if provider == "ollama" { 1 } else { 2 });
        vendor.traffic.check();
        sandbox.ok(&job).assert_report(json!({"ai/calls": 0}));
    }
}

#[test]
fn bytes_in_a_struct_are_attached_and_the_rest_is_text() {
    let vendor = Vendor::new("anthropic", |_, _| Turn::Answer);
    let input = "{name: 'a', scans: [content, NULL, content]}";
    let query = format!("SELECT ai.filter({input}, 'x') FROM files WHERE path LIKE '%png'");

    with_files().ok(&format!("{} {FILES} {query}", vendor.model("")));

    let (_, content, _) = parts("anthropic", &vendor.mock.requests()[0].body);
    assert_eq!([&content[0]["type"], &content[1]["type"]], ["image"; 2]);
    let text = r#"{"name":"a","scans":["<attachment 1>",null,"<attachment 2>"]}"#;
    assert_eq!(content[2]["text"], text);
    vendor.traffic.check();
}

#[test]
fn bytes_are_refused_where_no_picture_can_go() {
    let mock = Mock::answering();
    let sandbox = with_files();
    let local = "CREATE MODEL m OPTIONS (provider 'local');".to_owned();
    for (model, call, words) in [
        (mock.model("m", ""), "ai.embed(content)", "only text"),
        (mock.model("m", ""), "ai.agg(content, 'x')", "only text"),
        (
            mock.model("m", ""),
            r"ai.filter('\x01'::bytea, 'x')",
            "1 bytes",
        ),
        (
            mock.model("m", ""),
            "ai.filter(coalesce(text, content), 'x')",
            "turned into text",
        ),
        (local, "ai.classify({a: content}, ['a'])", "no pictures"),
    ] {
        sandbox.refuses(
            &format!("{model} {FILES} SELECT {call} FROM files WHERE path LIKE '%png'"),
            &[words],
        );
    }
    assert_eq!(mock.calls(), 0);
}

#[test]
fn a_picture_counts_by_its_area_and_a_pdf_by_its_pages() {
    let mock = Mock::new(|_| Reply::says("seen"));
    let sandbox = with_files();
    let job = |ending: &str| {
        format!(
            "{} {FILES} SET pramen.max_tokens = 30000; \
             SELECT ai.generate(content, '') FROM files WHERE path LIKE '%{ending}'",
            mock.model("m", "")
        )
    };
    for (ending, tokens) in [("png", 400), ("pdf", 6000)] {
        let dry = sandbox.start_with(&job(ending), &["--dry-run"]).finish();
        dry.assert_report(json!({"ai/calls": 1, "ai/input_tokens": tokens}));
    }
    // As a text, its 900,000 bytes would pass the cap.
    assert_eq!(sandbox.rows(&job("png")), "seen");
}

#[test]
fn memory_is_bounded_by_bytes_and_not_by_rows() {
    let mock = Mock::forgetful(|_| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        Reply::says("seen")
    });
    let sandbox = sandbox();
    sandbox.write("pramen.yaml", "runtime: {memoryLimit: 256MiB}");
    for number in 0..150_u8 {
        let mut picture = b"\x89PNG\r\n\x1a\n".to_vec();
        picture.resize(2 << 20, number);
        sandbox.write(&format!("in/{number}.png"), picture);
    }
    let job = |call| {
        format!(
            "{} {FILES} SELECT count({call}) FROM files",
            mock.model("m", "")
        )
    };

    let (_, without_calls) = sandbox.run_measured(&job("content"));
    let (outcome, with_calls) = sandbox.run_measured(&job("ai.generate(content, '')"));

    assert_eq!(outcome.rows(), "150");
    assert!(with_calls < without_calls + 200, "{with_calls} MiB");
}
