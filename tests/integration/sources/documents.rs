//! Documents: a row for each file.

use serde_json::json;

use super::{from_libreoffice, survives_damage, write_zip};
use crate::Sandbox;
use crate::object_store::with_s3;
use crate::workers::{Worker, using};

/// Python for `pdf(name, content, more)`, which writes a page with that stream and more objects.
const RAW_PDF: &str = r"import zlib
def stream(data, keys=b''):
    return b'<<%s/Length %d>>stream\n%s\nendstream' % (keys, len(data), data)
def pdf(name, content, resources=b'', *more):
    objects = [b'<</Type/Catalog/Pages 2 0 R>>', b'<</Type/Pages/Kids[3 0 R]/Count 1>>',
        b'<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<<%s'
        b'/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>' % resources, content, *more]
    data, table = b'%PDF-1.4\n', b'0000000000 65535 f \n'
    for number, body in enumerate(objects, 1):
        table += b'%010d 00000 n \n' % len(data)
        data += b'%d 0 obj\n%s\nendobj\n' % (number, body)
    size = len(objects) + 1
    open(name, 'wb').write(data + b'xref\n0 %d\n%strailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF'
        % (size, table, size, len(data)))
";

fn text_of(sandbox: &Sandbox, name: &str) -> String {
    sandbox.ok(&format!(
        "CREATE OR REPLACE TABLE pg.d AS SELECT text FROM read_documents('{name}')"
    ));
    sandbox.sql("TABLE d")
}

#[test]
fn each_file_is_a_row() {
    let sandbox = Sandbox::with("");
    sandbox.write("in/a.md", "\u{feff}# Title\r\n\r\nText.\r\n");
    sandbox.write("in/b/LICENSE", "Free");
    sandbox.write("in/c.png", b"\x89PNG\r\n\x1a\n");
    sandbox.write("in/.hidden", "x");
    write_zip(&sandbox, "in/d.zip", &[("e.txt", "")]);

    sandbox.ok("CREATE TABLE pg.t AS FROM read_documents('in/')");

    let columns = "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum) \
                   FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0";
    assert_eq!(
        sandbox.sql(columns),
        "path text, size bigint, modified timestamp with time zone, media_type text, content \
         bytea, text text"
    );
    assert_eq!(
        sandbox.sql(
            "SELECT path, size, media_type, length(content), text FROM t WHERE modified > now() - \
             interval '1 hour' ORDER BY 1"
        ),
        "in/a.md|21|text/markdown|21|# Title\n\nText.\n\n\
         in/b/LICENSE|4|text/plain|4|Free\n\
         in/c.png|8|image/png|8|NULL\n\
         in/d.zip/e.txt|0|text/plain|0|"
    );
}

#[test]
fn a_page_gives_the_text_that_a_browser_shows() {
    let sandbox = Sandbox::with("");
    sandbox.write(
        "a.html",
        b"<meta charset=windows-1252><title>Caf\xe9</title><style>p {}</style><!-- no -->\
          <script>if (a < b) '<p>'</script><h1>A &amp;\n B</h1><p>bro<b>ken</b> up<br>line\
          <table><tr><td>1<td><td>3<tr><td>4</table><pre>a\n  b</pre>",
    );
    assert_eq!(
        text_of(&sandbox, "a.html"),
        "Café\n\nA & B\n\nbroken up\nline\n\n1\t\t3\n4\n\na\n  b"
    );
    sandbox.write(
        "b.html",
        "<svg><style/></svg><script src='a'/>10<sup>6</sup><button>Yes</button>",
    );
    assert_eq!(text_of(&sandbox, "b.html"), "10^6 Yes");
    sandbox.write("deep.html", "<div>".repeat(200_000) + "x");
    assert_eq!(text_of(&sandbox, "deep.html"), "x");
}

#[test]
fn text_in_another_encoding_names_the_option() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", b"caf\xe9");
    sandbox.refuses(
        "SELECT text FROM read_documents('a.txt')",
        &["a.txt", "encoding"],
    );
    let query = "SELECT text FROM read_documents('a.txt', encoding => 'windows-1252')";
    assert_eq!(sandbox.rows(query), "café");
}

#[test]
fn libreoffices_letter_gives_its_text() {
    let sandbox = Sandbox::with("");
    let sentence = "An efficient office refunds broken goods: Příliš žluťoučký kůň.";
    from_libreoffice(&sandbox, "letter.docx");
    assert_eq!(
        text_of(&sandbox, "letter.docx"),
        format!("Refunds\n\n{sentence}\n\nItem\tDays\nLamp\t30\n\nSecond page.")
    );
    from_libreoffice(&sandbox, "letter.pdf");
    let text = text_of(&sandbox, "letter.pdf");
    assert_eq!(
        text.lines()
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>(),
        ["Refunds", sentence, "Item Days", "Lamp 30", "Second page."]
    );
}

#[test]
fn a_pdf_in_hebrew_and_arabic_is_in_reading_order() {
    let sandbox = Sandbox::with("");
    from_libreoffice(&sandbox, "right-to-left.pdf");
    assert_eq!(
        text_of(&sandbox, "right-to-left.pdf"),
        "שלום עולם 2030\nالسلام عليكم"
    );
}

#[test]
fn a_word_document_keeps_the_meaning_of_its_marks() {
    let sandbox = Sandbox::with("");
    let body = "<p><r><t>5</t><sym font='Symbol' char='F06D'/><t>g</t><ptab/><t>10</t></r>\
                <r><rPr><vertAlign val='superscript'/></rPr><t>6</t></r>\
                <r><rPr><vanish/></rPr><t>hidden</t></r><del><r><t>old</t></r></del>\
                <ins><r><t> new</t></r></ins></p>";
    write_zip(&sandbox, "a.docx", &[("word/document.xml", body)]);
    assert_eq!(text_of(&sandbox, "a.docx"), "5μg\t10^6 new");
}

#[test]
fn a_pdf_gets_its_spaces_from_where_its_glyphs_stand() {
    let sandbox = Sandbox::with("");
    sandbox.python(&format!(
        "{RAW_PDF}
pdf('a.pdf', stream(b'BT /F 10 Tf 9 700 Td [(ker)30(ned)-280(words)] TJ 0 -12 Td 2 Tr (bold) Tj ET /X Do'),
    b'/XObject<</X 5 0 R>>',
    stream(b'BT /F 10 Tf 3 Tr 9 600 Td (scanned) Tj ET', b'/Subtype/Form/BBox[0 0 600 800]'))
pdf('styled.pdf', stream(b'BT /F 10 Tf 9 700 Td (Shadow) Tj .4 .4 Td (Shadow) Tj 0 -12 Td 3 Tc '
    b'(wide apart) Tj 0 Tc 0 -12 Td (10) Tj /F 6 Tf 4 Ts (6) Tj ET'))
pdf('scan.pdf', stream(b'0 0 9 9 re f'))
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfgen.canvas import Canvas
canvas = Canvas('restricted.pdf', encrypt=StandardEncryption('', 'owner'))
canvas.drawString(9, 9, 'Anyone may open it')
canvas.save()"
    ));
    assert_eq!(text_of(&sandbox, "a.pdf"), "kerned words\nbold\n\nscanned");
    assert_eq!(text_of(&sandbox, "styled.pdf"), "Shadow\nwide apart\n10^6");
    assert_eq!(text_of(&sandbox, "scan.pdf"), "NULL");
    assert_eq!(text_of(&sandbox, "restricted.pdf"), "Anyone may open it");
}

#[test]
fn a_bad_document_is_an_error_only_if_its_text_is_used() {
    let sandbox = Sandbox::new();
    sandbox.write("in/page.pdf", "<html>Not found</html>");
    sandbox.python(&format!(
        "{RAW_PDF}
import docx, zipfile
from msoffcrypto.format.ooxml import OOXMLFile
from reportlab.pdfgen.canvas import Canvas
canvas = Canvas('in/locked.pdf', encrypt='secret')
canvas.drawString(9, 9, 'x')
canvas.save()
words = bytearray(zlib.compress(b'BT /F 10 Tf (Pay 100) Tj ET', 0))
pdf('in/cut.pdf', stream(bytes(words), b'/Filter/FlateDecode'))
whole = open('in/cut.pdf', 'rb').read()
open('in/cut.pdf', 'wb').write(whole[:-60])
open('in/changed.pdf', 'wb').write(whole.replace(b'Pay 100', b'Pay 900'))
pdf('in/bomb.pdf', stream(zlib.compress(b' ' * 140_000_000), b'/Filter/FlateDecode'))
pdf('in/endless.pdf', stream(b'/X Do'), b'/XObject<</X 5 0 R>>',
    stream(b'/X Do /X Do', b'/Subtype/Form/BBox[0 0 9 9]'))
docx.Document().save('a.docx')
OOXMLFile(open('a.docx', 'rb')).encrypt('secret', open('in/locked.docx', 'wb'))
with zipfile.ZipFile('in/bomb.docx', 'w', zipfile.ZIP_DEFLATED) as archive:
    archive.writestr('word/document.xml', ' ' * 140_000_000)"
    ));
    for (name, cause) in [
        ("page.pdf", "not a PDF"),
        ("locked.pdf", "encrypted"),
        ("cut.pdf", "cut short"),
        ("changed.pdf", "damaged"),
        ("bomb.pdf", "expands"),
        ("endless.pdf", "forms"),
        ("locked.docx", "encrypted"),
        ("bomb.docx", "expands"),
    ] {
        let (outcome, mebibytes) = sandbox.run_measured(&format!("SELECT text FROM 'in/{name}'"));
        outcome.failed(3, &[name, cause]);
        assert!(mebibytes < 400, "{name} took {mebibytes} MiB");
    }
    let query = "SELECT count(*) FROM read_documents('in/') WHERE length(content) = size";
    assert_eq!(sandbox.rows(query), "8");
    for name in ["letter.pdf", "letter.docx"] {
        from_libreoffice(&sandbox, name);
        survives_damage(&sandbox, name, "SELECT count(text) FROM read_documents({})");
    }
}

#[test]
fn a_table_mirrors_a_bucket_of_documents_by_their_paths() {
    let (sandbox, _proxy, _server) = with_s3("CREATE TABLE t (path text, body text)");
    let workers = [(); 2].map(|()| Worker::with_variables_of(&sandbox));
    let job = format!(
        "{} CREATE EXTERNAL TABLE s STORED AS DOCUMENT LOCATION 's3://bucket/in/' OPTIONS \
         (checkpoint true, on_change 'replace', on_delete 'remove'); INSERT INTO pg.t SELECT path, \
         text FROM s",
        using(&workers)
    );
    for name in ["a", "b", "c"] {
        sandbox.write(&format!("s3/bucket/in/{name}.md"), format!("{name}\n"));
    }
    sandbox.ok(&job);

    // A document that grows is still one row.
    sandbox.write("s3/bucket/in/a.md", "a\nmore");
    std::fs::remove_file(sandbox.path("s3/bucket/in/b.md")).unwrap();
    sandbox.ok(&job).assert_report(json!({"files_read": 1}));

    assert_eq!(
        sandbox.sql("TABLE t ORDER BY 1"),
        "s3://bucket/in/a.md|a\nmore\ns3://bucket/in/c.md|c\n"
    );
}
