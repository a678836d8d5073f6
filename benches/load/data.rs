//! The inputs. Each is made once, by DuckDB or the TPC-H generator, and never by pramen.

use std::path::Path;

use pramen::datafusion::parquet::arrow::ArrowWriter;
use pramen::datafusion::parquet::basic::Compression;
use pramen::datafusion::parquet::file::properties::WriterProperties;
use tpchgen::generators::LineItemGenerator;
use tpchgen_arrow::LineItemArrow;

use crate::measure::Bench;

pub const LINEITEM: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (l_orderkey bigint, l_partkey \
                            bigint, l_suppkey bigint, l_linenumber integer,
    l_quantity numeric(15,2), l_extendedprice numeric(15,2), l_discount numeric(15,2), l_tax \
                            numeric(15,2), l_returnflag text, l_linestatus text,
    l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text, \
                            l_comment text)";

const EVENTS: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint, account integer, kind \
                      text, amount numeric(12,2), score float8, at timestamp, note text)";
const EVENT_INDEXES: &str =
    "ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (account); CREATE INDEX ON t (at)";

impl Bench {
    /// Has `make` write the file or folder `name`, unless it is there. Returns `name`.
    pub fn input(&self, name: &str, make: impl FnOnce(&Path)) -> String {
        let path = self.data.join(name);
        let draft = self.data.join(format!("draft-{name}"));
        if !path.exists() {
            make(&draft);
            std::fs::rename(draft, path).unwrap();
        }
        name.to_owned()
    }

    /// The rows of `query`, written by DuckDB in the format that `name` suggests.
    pub fn exported(&self, name: &str, query: &str) -> String {
        self.input(name, |path| {
            drop(self.run(&self.duckdb(&format!("COPY ({query}) TO '{}'", path.display()))))
        })
    }

    /// TPC-H's lineitem as Parquet, with about so many million rows.
    pub fn lineitem(&self, millions: u32) -> String {
        self.input(&format!("lineitem-{millions}.parquet"), |path| {
            let mut batches =
                LineItemArrow::new(LineItemGenerator::new(f64::from(millions) / 6.0, 1, 1))
                    .map(Result::unwrap)
                    .peekable();
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(122_880))
                .build();
            let mut writer = ArrowWriter::try_new(
                std::fs::File::create(path).unwrap(),
                batches.peek().unwrap().schema(),
                Some(properties),
            )
            .unwrap();
            for batch in batches {
                writer.write(&batch).unwrap();
            }
            writer.close().unwrap();
        })
    }

    /// Events with scattered keys: those numbered `numbers`, of which `changed` picks some to
    /// differ.
    fn events_file(&self, name: &str, numbers: &str, changed: &str) -> String {
        let columns = format!(
            "(n * 2654435761) % 4294967311 AS id, (hash(n, 1) % 100000)::int AS account, ['view', \
             'click', 'order', 'refund'][(hash(n, 2) % 4)::int + 1] AS kind,
             ((hash(n, 3) % 1000000 + ({changed})::int) / 100)::decimal(12,2) AS amount, (hash(n, \
             4) % 1000000) / 1000000 AS score,
             TIMESTAMP '2030-01-01' + to_seconds((hash(n, 5) % 30000000)::bigint) AS \"at\", \
             md5(n::text) AS note"
        );
        self.exported(
            &format!("{name}.parquet"),
            &format!("SELECT {columns} FROM ({numbers}) numbers (n) ORDER BY hash(n, 6)"),
        )
    }

    /// Files of `rows` events; of half as many, 30% new and 10% changed; and of half as many, all
    /// unchanged.
    pub fn events(&self, rows: usize) -> [String; 3] {
        let old = rows / 2 * 7 / 10;
        let new = rows / 2 * 3 / 10;
        [
            self.events_file(
                &format!("events-{rows}"),
                &format!("FROM range({rows})"),
                "false",
            ),
            self.events_file(
                &format!("changes-{rows}"),
                &format!(
                    "FROM range({old}) UNION ALL FROM range({rows}, {})",
                    rows + new
                ),
                "n % 7 = 0",
            ),
            self.events_file(
                &format!("replay-{rows}"),
                &format!("FROM range({})", rows / 2),
                "false",
            ),
        ]
    }

    /// Two snapshots of events. The later has `rows`, of which 30% are new and 10% changed; and as
    /// many as 5% of them are gone.
    pub fn snapshots(&self, rows: usize) -> [String; 2] {
        let kept = rows / 10 * 7;
        let gone = rows / 20;
        let earlier = format!("FROM range({})", kept + gone);
        let later = format!(
            "FROM range({kept}) UNION ALL FROM range({}, {})",
            kept + gone,
            rows + gone
        );
        [
            self.events_file(&format!("earlier-{rows}"), &earlier, "false"),
            self.events_file(&format!("later-{rows}"), &later, "n % 7 = 0"),
        ]
    }

    /// The SQL that makes `t` an indexed table of the events in `file`, or of none.
    pub fn events_table(&self, file: Option<&str>) -> String {
        let Some(file) = file else {
            return format!("{EVENTS}; {EVENT_INDEXES}");
        };
        self.client.run(&format!(
            "{EVENTS}; DROP TABLE IF EXISTS seed; ALTER TABLE t RENAME TO seed"
        ));
        self.run(&self.duckdb(&format!("INSERT INTO pg.seed FROM '{file}'")));
        format!(
            "SET maintenance_work_mem = '1GB'; {EVENTS}; INSERT INTO t TABLE seed; \
             {EVENT_INDEXES}; ANALYZE t"
        )
    }
}
