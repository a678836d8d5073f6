//! Jobs: a query, the way by which its rows come, and how they are written.

use fastrand::Rng;

use super::files::Format;
use super::queries::{Kind, Query, pick};
use crate::Sandbox;

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Append,
    Replace,
    Upsert,
    KeepFirst,
    /// An upsert that adds each run's part to the row that is there.
    Combine,
    Update,
    /// A `MERGE` that updates and inserts.
    Merge,
    /// A `DELETE` of the keys that the files name, and then an insert.
    Reload,
    /// A `DELETE` of one value of `a`, and then an insert of that.
    Slice,
    Overwrite,
}

/// What stands between the files and the write.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Direct,
    View,
    /// A table in memory with the source's rows.
    Memory,
    /// A table in memory with the query's result.
    ResultInMemory,
    /// A table of the database, which the job empties again.
    Staged,
    /// A spool with the query's result.
    Spool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Table,
    Folder,
}

pub struct Job {
    seed: u64,
    query: Query,
    write: Write,
    way: Way,
    has_rollback: bool,
    is_named: bool,
    pub target: Target,
    pub format: Format,
    /// The progress is in a log, and not in the database.
    pub has_log: bool,
    /// The table follows files that change or go.
    pub mirrors: bool,
}

impl Job {
    pub fn generate(random: &mut Rng, seed: u64) -> Self {
        use self::Way::*;
        use self::Write::*;
        let query = Query::generate(random);
        let writes = [
            Append, Append, Replace, Replace, Upsert, KeepFirst, Combine, Update, Reload, Slice,
            Overwrite, Merge,
        ];
        let write = match pick(random, &writes) {
            // An append of totals takes each run's part, as does an upsert that adds them up.
            Append if query.sql.contains("GROUP BY") || query.kind == Kind::Aggregate => Replace,
            Combine if !query.adds_up => Upsert,
            Reload if query.a.is_none() => Update,
            write => write,
        };
        // The rows of one key may be in several files, and this `DELETE` acts on the table as it is.
        let write = match (write, query.kind) {
            (Reload, Kind::Rows) => Append,
            _ => write,
        };
        let ways = [
            Direct,
            Direct,
            Direct,
            View,
            Memory,
            ResultInMemory,
            Staged,
            Spool,
        ];
        let way = match (pick(random, &ways), write) {
            (Spool, Reload | Slice | Overwrite) => Direct,
            (way, _) => way,
        };
        let is_plain_append = write == Append && !matches!(way, Spool | Staged);
        let to_folder = is_plain_append && random.u8(..4) == 0;
        let mirrors = query.kind == Kind::Rows && !to_folder && random.u8(..3) == 0;
        let mut job = Self {
            seed,
            query,
            write,
            way,
            has_rollback: way != Spool && !to_folder && random.u8(..6) == 0,
            is_named: random.u8(..4) == 0,
            target: if to_folder {
                Target::Folder
            } else {
                Target::Table
            },
            format: pick(
                random,
                &[Format::Csv, Format::Csv, Format::Json, Format::Parquet],
            ),
            has_log: random.u8(..4) == 0,
            mirrors,
        };
        job.has_rollback &= !job.has_log;
        if mirrors {
            job.write = pick(random, &[Append, Replace]);
            job.way = pick(random, &[Direct, View]);
            let key = pick(random, &["id", "k"]);
            let query = &mut job.query;
            query.sql = format!(
                "SELECT day AS a, {key} AS b, n AS v, path FROM s WHERE {}",
                query.filter
            );
            if job.write == Replace {
                query.sql += " ORDER BY at";
                job.way = Direct;
            }
        }
        job
    }

    pub fn location(&self) -> String {
        format!("in{}", self.seed)
    }

    pub fn table(&self) -> String {
        format!("t{}", self.seed)
    }

    /// Whether the manual allows for a refusal even if every file is still there.
    pub fn may_be_refused(&self) -> bool {
        let replaces_values = !matches!(self.write, Write::Append | Write::KeepFirst);
        let is_covered = match self.query.kind {
            Kind::Rows => true,
            Kind::Aggregate | Kind::Window | Kind::Latest => replaces_values,
            Kind::Other => self.write == Write::Overwrite,
        };
        // A staging table has only one run's rows.
        let lacks_earlier_rows = self.way == Way::Staged && self.write == Write::Overwrite;
        let deletes_too_little = self.write == Write::Reload && self.query.spans_a;
        !is_covered || lacks_earlier_rows || deletes_too_little
    }

    /// A log is written after the commit, so a kill between the two repeats a run.
    pub fn survives_kills(&self) -> bool {
        let is_repeatable = !matches!(self.write, Write::Append | Write::Combine);
        let has_log = self.has_log || self.target == Target::Folder;
        !has_log || (is_repeatable && !self.mirrors)
    }

    pub fn remembers_archived_files(&self) -> bool {
        self.write != Write::Overwrite && !self.mirrors
    }

    /// Makes the job's tables.
    pub fn setup(&self) -> String {
        let table = self.table();
        let key = match self.write {
            Write::Replace | Write::Upsert | Write::KeepFirst | Write::Combine | Write::Merge => {
                ", PRIMARY KEY (a, b)"
            }
            _ => "",
        };
        format!(
            "CREATE TABLE {table} (a bigint, b bigint, v bigint, path text {key});
             CREATE TABLE staged_{table} (LIKE s); {}",
            self.first_rows(&table)
        )
    }

    /// Gives `table` the rows that it has before the first run.
    fn first_rows(&self, table: &str) -> String {
        match self.write {
            Write::Update => format!(
                "INSERT INTO {table} SELECT a, b, -1 FROM generate_series(0, 4) a, \
                 generate_series(0, 9) b;"
            ),
            Write::Slice => format!("INSERT INTO {table} VALUES (0, 0, -1), (1, -100, -1);"),
            _ => String::new(),
        }
    }

    pub fn sql(&self) -> String {
        let table = self.table();
        let name = if self.is_named { "'feed'" } else { "true" };
        let mirror = if self.mirrors {
            ", on_change 'replace', on_delete 'remove'"
        } else {
            ""
        };
        let source = |name_of_source: &str| {
            format!(
                "SET pramen.rollback = {}; SET pramen.allow_empty_overwrite = true; CREATE EXTERNAL TABLE {name_of_source} STORED AS {} \
                 LOCATION '{}/' OPTIONS (checkpoint {name}, file_column 'path'{mirror});",
                self.has_rollback,
                self.format.name(),
                self.location()
            )
        };
        let query = &self.query.sql;
        let write = self.statements(query);
        match self.way {
            Way::Direct => format!("{}\n{write}", source("s")),
            Way::View => format!(
                "{} CREATE VIEW s AS SELECT * FROM raw;\n{write}",
                source("raw")
            ),
            Way::Memory => format!(
                "{} CREATE TABLE s AS SELECT * FROM raw;\n{write}",
                source("raw")
            ),
            Way::ResultInMemory => format!(
                "{} CREATE TABLE result AS {query};\n{}",
                source("s"),
                self.statements("SELECT * FROM result")
            ),
            Way::Staged => format!(
                "{} INSERT INTO pg.staged_{table} BY NAME SELECT * FROM raw; CREATE VIEW s AS \
                 SELECT * FROM pg.staged_{table};\n{write};\nDELETE FROM pg.staged_{table}",
                source("raw")
            ),
            Way::Spool => format!(
                "{} CREATE SPOOL box_{table}; INSERT INTO box_{table} {query};\nDRAIN box_{table} \
                 AS {}",
                source("s"),
                self.statements(&format!("SELECT * FROM box_{table}"))
            ),
        }
    }

    /// The statements that write the rows of `query`.
    fn statements(&self, query: &str) -> String {
        let table = format!("pg.{}", self.table());
        let columns = if self.mirrors {
            "a, b, v, path"
        } else {
            "a, b, v"
        };
        let into = format!("{table} ({columns})");
        let upsert = format!("INSERT INTO {into} {query} ON CONFLICT (a, b) DO");
        match self.write {
            Write::Append if self.target == Target::Folder => {
                format!("COPY ({query}) TO 'out{}/' STORED AS CSV", self.seed)
            }
            Write::Append => format!("INSERT INTO {into} {query}"),
            Write::Replace => format!("INSERT OR REPLACE INTO {into} {query}"),
            Write::Upsert => format!("{upsert} UPDATE SET v = excluded.v"),
            Write::KeepFirst => format!("{upsert} NOTHING"),
            Write::Combine => format!("{upsert} UPDATE SET v = {}.v + excluded.v", self.table()),
            Write::Update => update(&table, query),
            Write::Merge => format!(
                "MERGE INTO {table} t USING ({query}) q ON t.a = q.a AND t.b = q.b \
                 WHEN MATCHED THEN UPDATE SET v = q.v \
                 WHEN NOT MATCHED THEN INSERT VALUES (q.a, q.b, q.v)"
            ),
            Write::Reload => format!(
                "DELETE FROM {table} WHERE a IN (SELECT {} FROM s WHERE {}); INSERT INTO {into} \
                 {query}",
                self.query.a.unwrap(),
                self.query.filter
            ),
            Write::Slice => replace_slice(&table, query),
            Write::Overwrite => format!("INSERT OVERWRITE {into} {query}"),
        }
    }

    /// The SQL by which PostgreSQL fills `rebuilt` from its table `s`.
    pub fn rebuild(&self) -> String {
        let query = self.query.sql.replace("pg.", "");
        let write = match self.write {
            Write::Update => update("rebuilt", &query),
            Write::Slice => replace_slice("rebuilt", &query),
            Write::Replace if self.mirrors => format!(
                "INSERT INTO rebuilt SELECT DISTINCT ON (a, b) a, b, v FROM ({}) q ORDER BY a, b, \
                 at DESC",
                query.replace("path", "at")
            ),
            _ => format!("INSERT INTO rebuilt SELECT a, b, v FROM ({query}) q"),
        };
        format!("TRUNCATE rebuilt; {} {write}", self.first_rows("rebuilt"))
    }

    /// The SQL that fills the job's table with the rows that it has written to its folder.
    pub fn import_of_folder(&self, sandbox: &Sandbox) -> String {
        let mut sql = format!("TRUNCATE {};", self.table());
        let entries = sandbox.path(&format!("out{}", self.seed)).read_dir();
        for path in entries
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
        {
            if path.extension().is_some_and(|own| own == "csv") {
                for line in std::fs::read_to_string(path).unwrap().lines().skip(1) {
                    let null = if line.ends_with(',') { "NULL" } else { "" };
                    sql += &format!("INSERT INTO {} VALUES ({line}{null});", self.table());
                }
            }
        }
        sql
    }
}

fn update(table: &str, query: &str) -> String {
    format!("UPDATE {table} AS t SET v = q.v FROM ({query}) q WHERE t.a = q.a AND t.b = q.b")
}

fn replace_slice(table: &str, query: &str) -> String {
    format!(
        "DELETE FROM {table} WHERE a = 1; INSERT INTO {table} (a, b, v) SELECT * FROM ({query}) q \
         WHERE a = 1"
    )
}
