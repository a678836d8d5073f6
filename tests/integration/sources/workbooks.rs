//! Workbooks, as programs and people save them.

use serde_json::json;

use super::{from_libreoffice, survives_damage};
use crate::Sandbox;
use crate::object_store::with_s3;
use crate::workers::{Worker, using};

const SAVED_BY_LIBREOFFICE: [&str; 5] = [
    "orders.xlsx",
    "orders.xls",
    "orders.ods",
    "orders-1904.xlsx",
    "orders-1904.xls",
];

/// Has openpyxl save `rows`, which are Python's lists, as `a.xlsx`. `more` may change the `sheet`
/// or the `book` before that.
fn save(sandbox: &Sandbox, rows: &str, more: &str) {
    sandbox.python(&format!(
        "import openpyxl
from datetime import *
book = openpyxl.Workbook()
sheet = book.active
for row in [{rows}]:
    sheet.append(row)
{more}
book.save('a.xlsx')"
    ));
}

fn with_options(options: &str) -> String {
    format!("FROM read_xlsx('a.xlsx', {options})")
}

#[test]
fn libreoffices_files_give_the_clean_rows() {
    let sandbox = Sandbox::new();
    for name in SAVED_BY_LIBREOFFICE {
        from_libreoffice(&sandbox, name);
        // Each has a title, two rows of merged headings, an empty row, formulas and a comment.
        let outcome = sandbox
            .ok(&format!("FROM '{name}'"))
            .said(&["taken for a title"]);
        assert_eq!(
            outcome.stdout,
            "id,code,day,at,net,gross,paid,note\n\
             1,00417,2030-01-02,2030-01-02T03:04:05,19.99,39.98,true,\"a  <b> & é\nc\"\n\
             2,12E3,1999-12-31,1999-12-31T23:59:59,-0.5,-1.0,false,\n\
             3,7,,,0.0,0.0,,7!\n",
            "{name}"
        );
    }
}

#[test]
fn an_error_cell_and_a_total_are_bad_rows() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, share numeric, took interval)");
    for name in SAVED_BY_LIBREOFFICE {
        from_libreoffice(&sandbox, name);
        let faults = |options| format!("read_xlsx('{name}', sheet => 'faults' {options})");
        sandbox.refuses(
            &format!("FROM {}", faults("")),
            &["#DIV/0!", "row 2, cell B2"],
        );
        let total = format!("FROM {}", faults(", null => '#DIV/0!'"));
        sandbox.refuses(&total, &["B4 adds up", "skip_footer"]);

        let load = format!(
            "SET pramen.max_rejects = 2; INSERT OVERWRITE pg.t FROM {}",
            faults("")
        );
        sandbox.ok(&load).assert_report(json!({"rows_rejected": 2}));
        assert_eq!(sandbox.sql("TABLE t"), "2|0.5|36:00:00");
        let query = format!("SELECT id + 1, took FROM {}", faults(", skip_footer => 1"));
        assert_eq!(sandbox.rows(&query), "2,12:30:00\n3,36:00:00");
    }
}

#[test]
fn cells_keep_their_types_in_both_epochs() {
    let sandbox = Sandbox::with("");
    for epoch in ["1899, 12, 30", "1904, 1, 1"] {
        let rows = "['n', 'x', 'code', 'day', 'at', 'ok', 'mixed'],
            [1, 0.1, '00417', date(1904, 1, 2), datetime(2030, 1, 2), True, 1],
            [2**53, 1e-7, '12', date(9999, 12, 31), datetime(2030, 1, 2, 3, 4, 5, 6000), False, 'a']";
        save(&sandbox, rows, &format!("book.epoch = datetime({epoch})"));

        sandbox.ok("CREATE OR REPLACE TABLE pg.t AS FROM 'a.xlsx'");

        assert_eq!(
            sandbox.sql("TABLE t"),
            "1|0.1|00417|1904-01-02|2030-01-02 00:00:00|t|1\n\
             9007199254740992|1e-07|12|9999-12-31|2030-01-02 03:04:05.006|f|a"
        );
    }
}

#[test]
fn a_formula_that_was_never_computed_is_no_null_and_no_zero() {
    let sandbox = Sandbox::new();
    save(&sandbox, "['a', 'b'], [2, '=A2*2']", "");
    sandbox.refuses("FROM 'a.xlsx'", &["cell B2", "never been computed"]);
    assert_eq!(sandbox.rows("SELECT a FROM 'a.xlsx'"), "2");

    sandbox.python(
        "import xlsxwriter
with xlsxwriter.Workbook('a.xlsx') as book:
    sheet = book.add_worksheet()
    sheet.write_row(0, 0, ['a', 'b', 'c'])
    sheet.write_row(1, 0, [2, '=A2*2'])
    sheet.write_formula(1, 2, '=A2*3', value=6)",
    );
    sandbox.refuses("FROM 'a.xlsx'", &["cell B2", "never been computed"]);
    assert_eq!(sandbox.rows("SELECT c FROM 'a.xlsx'"), "6");

    sandbox.python(
        "import xlwt
book = xlwt.Workbook()
sheet = book.add_sheet('a')
for index, value in enumerate(['a', 'b', 2, xlwt.Formula('A2*2')]):
    sheet.write(index // 2, index % 2, value)
book.save('a.xls')",
    );
    sandbox.refuses("FROM 'a.xls'", &["cell B2", "never been computed"]);
}

#[test]
fn several_sheets_with_data_are_listed() {
    let sandbox = Sandbox::new();
    save(
        &sandbox,
        "['a'], [1]",
        "other = book.create_sheet(\"Bo's\"); other['A1'] = 'b'; other['A2'] = 2",
    );
    sandbox.refuses("FROM 'a.xlsx'", &["several sheets", "Sheet", "Bo's"]);
    sandbox.refuses(&with_options("sheet => 'x'"), &["no sheet", "Bo's"]);
    assert_eq!(sandbox.rows(&with_options("sheet => 'Bo''s'")), "2");
}

#[test]
fn what_stands_above_the_table_is_left_out() {
    let sandbox = Sandbox::new();
    for above in [
        "",
        "[], [],",
        "['Report'],",
        "['Report'], [], ['January'], [],",
        "['Customer', 'Acme'], ['Date', date(2030, 1, 2)], [],",
    ] {
        save(
            &sandbox,
            &format!("{above} ['id', 'name', 'name'], [1, 'a', 'b'], [], [2, None, 'c']"),
            "",
        );
        assert_eq!(
            sandbox.ok("FROM 'a.xlsx'").stdout,
            "id,name,name_2\n1,a,b\n2,,c\n",
            "{above}"
        );
    }
}

#[test]
fn what_may_be_read_two_ways_names_the_option() {
    let sandbox = Sandbox::new();
    let table = "['id', 'name'], [1, 'a'], [2, 'b']";
    for (rows, more, cause, option, expected) in [
        (
            "[1, 'a'], [2, 'b']",
            "",
            "header false",
            "header => false",
            "1,a\n2,b",
        ),
        (
            &format!("{table}, [], ['Source: us']"),
            "",
            "may be a note",
            "skip_footer => 1",
            "1,a\n2,b",
        ),
        (
            &format!("{table}, [], {table}"),
            "",
            "another table",
            "range => 'A1:B3'",
            "1,a\n2,b",
        ),
        (
            table,
            "sheet.merge_cells('B2:B3')",
            "merged over",
            "merged_cells => 'fill'",
            "1,a\n2,a",
        ),
        (
            table,
            "sheet.merge_cells('B2:B3')",
            "merged over",
            "merged_cells => 'first'",
            "1,a\n2,",
        ),
        (
            "['Printed', 'today'], ['id', 'name', 'n'], [1, 'a', 5]",
            "",
            "skip 1",
            "skip => 1",
            "1,a,5",
        ),
        (
            "['name', None, 'city'], ['Ann', 'Lee', 'Oslo'], ['Bo', 'Ek', 'Rome']",
            "sheet.merge_cells('A1:B1')",
            "skip 0",
            "skip => 0",
            "Ann,Lee,Oslo\nBo,Ek,Rome",
        ),
    ] {
        save(&sandbox, rows, more);
        sandbox.refuses("FROM 'a.xlsx'", &[cause]);
        assert_eq!(sandbox.rows(&with_options(option)), expected, "{rows}");
    }
}

#[test]
fn no_row_is_taken_for_a_title_and_no_title_for_a_row() {
    let sandbox = Sandbox::new();
    let table = "['id', 'n'], *([f'x{n}', n] for n in range(5))";
    for (rows, cause) in [
        (
            format!("{table}, [], ['Made by', 'Ann', 'Seen by', 'Bo']"),
            "another table",
        ),
        (
            format!("{table}, [], ['city', 'people'], ['Oslo', 7]"),
            "another table",
        ),
        (format!("{table}, ['Total', 10]"), "may be a total"),
        (format!("{table}, ['Source: us']"), "may be a note"),
        (
            format!("['Period', 'January'], [], {table}"),
            "row 1 or row 3",
        ),
        (
            "['Bank:', 'A'], ['Money:', 'B'], ['day', 'text', 'n'], ['a', 'b', 1]".into(),
            "row 1 or row 3",
        ),
    ] {
        save(&sandbox, &rows, "");
        sandbox.refuses("SELECT count(*) FROM 'a.xlsx'", &[cause]);
    }
    save(
        &sandbox,
        "['name'], ['a'], ['b'], ['c', 'bounced', 'call'], ['d']",
        "",
    );
    assert_eq!(sandbox.rows("SELECT count(name) FROM 'a.xlsx'"), "4");
    let note = "sheet['D1'] = 'Fill it in'; sheet.merge_cells('D1:G3')";
    save(
        &sandbox,
        "['name', 'city'], ['Ann', 'Rome'], ['Bo', 'Oslo'], ['Cy', 'Bern']",
        note,
    );
    assert_eq!(sandbox.rows("SELECT count(name) FROM 'a.xlsx'"), "3");
}

#[test]
fn repeated_headings_are_named_by_their_groups() {
    let sandbox = Sandbox::new();
    // This is also how pandas writes a pivot, with a row for the name of its index.
    let rows = "[None, 'plan', None, 'real', None], ['kind', 'n', 'sum', 'n', 'sum'], ['shop'], \
                ['a', 1, 2, 3, 4], ['b', 5, 6, 7, 8]";
    save(
        &sandbox,
        rows,
        "sheet.merge_cells('B1:C1'); sheet.merge_cells('D1:E1')",
    );
    assert_eq!(
        sandbox.ok("FROM 'a.xlsx'").stdout,
        "shop,plan_n,plan_sum,real_n,real_sum\na,1,2,3,4\nb,5,6,7,8\n"
    );
    let rows = "[None, 'n'], [None, 'sum', 'max'], ['shop'], ['a', 1, 2], ['b', 3, 4]";
    save(&sandbox, rows, "sheet.merge_cells('B1:C1')");
    assert_eq!(
        sandbox.ok("FROM 'a.xlsx'").stdout,
        "shop,sum,max\na,1,2\nb,3,4\n"
    );
}

#[test]
fn a_late_value_is_neither_changed_nor_lost() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, n int)");
    let rows = "['id', 'n'], *([id, 1] for id in range(300))";
    save(
        &sandbox,
        rows,
        "sheet['D200'] = 'remark'; sheet['B250'] = 1.5",
    );

    sandbox.refuses("FROM 'a.xlsx'", &["D200", "range"]);
    sandbox.refuses(
        "INSERT INTO pg.t SELECT id, n FROM 'a.xlsx'",
        &["`1.5`", "B250"],
    );
    assert_eq!(sandbox.rows("SELECT sum(n) FROM 'a.xlsx'"), "300.5");
}

#[test]
fn what_is_no_workbook_or_is_too_large_is_refused() {
    let sandbox = Sandbox::new();
    save(&sandbox, "['a'], *([n] for n in range(500))", "");
    sandbox.write("page.xls", "<html><table></table></html>");
    from_libreoffice(&sandbox, "orders.ods");
    sandbox.python(
        r#"import xlwt, zipfile
from msoffcrypto.format.ooxml import OOXMLFile
OOXMLFile(open('a.xlsx', 'rb')).encrypt('secret', open('locked.xlsx', 'wb'))
def rewrite(source, target, part, old, new):
    with zipfile.ZipFile(source) as read, zipfile.ZipFile(target, 'w', zipfile.ZIP_DEFLATED) as out:
        for name in read.namelist():
            out.writestr(name, read.read(name).replace(old, new, part in name))
rewrite('a.xlsx', 'bomb.xlsx', 'sheet1', b'<sheetData>', b'<sheetData>' + b' ' * 140_000_000)
row = b'''<table:table-row table:number-rows-repeated="1000000"><table:table-cell
    table:number-columns-repeated="16000" office:value-type="float" office:value="1"/></table:table-row>'''
rewrite('orders.ods', 'bomb.ods', 'content', b'<table:table-row', row + b'<table:table-row')
book = xlwt.Workbook()
for name in 'abcdefgh':
    sheet = book.add_sheet(name)
    sheet.write(0, 0, 1)
    sheet.write(65535, 255, 1)
book.save('sparse.xls')"#,
    );
    for (name, cause) in [
        ("page.xls", "not a workbook"),
        ("locked.xlsx", "encrypted"),
        ("bomb.xlsx", "expands"),
        ("bomb.ods", "expands"),
        ("sparse.xls", "memory"),
    ] {
        let (outcome, mebibytes) = sandbox.run_measured(&format!("FROM '{name}'"));
        outcome.failed(3, &[name, cause]);
        assert!(mebibytes < 300, "{name} took {mebibytes} MiB");
    }
    for name in ["orders.xlsx", "orders.xls", "orders.ods"] {
        from_libreoffice(&sandbox, name);
        survives_damage(&sandbox, name, "SELECT count(*) FROM read_xlsx({})");
    }
}

#[test]
fn workbooks_in_a_bucket_load_once_on_workers() {
    let (sandbox, _proxy, _server) = with_s3("CREATE TABLE t (id int, code text)");
    for name in SAVED_BY_LIBREOFFICE {
        from_libreoffice(&sandbox, name);
        sandbox.write(
            &format!("s3/bucket/in/{name}"),
            std::fs::read(sandbox.path(name)).unwrap(),
        );
    }
    let workers = [(); 2].map(|()| Worker::with_variables_of(&sandbox));
    let job = format!(
        "{} CREATE EXTERNAL TABLE s STORED AS XLSX LOCATION 's3://bucket/in/' OPTIONS (checkpoint \
         true, sheet 'Orders'); INSERT INTO pg.t SELECT id, code FROM s",
        using(&workers)
    );

    sandbox.ok(&job).assert_report(json!({"rows_written": 15}));
    sandbox
        .ok(&job)
        .assert_report(json!({"status": "nothing_to_do"}));
    assert_eq!(
        sandbox.sql("SELECT count(*) FROM t WHERE code = '00417'"),
        "5"
    );
}
