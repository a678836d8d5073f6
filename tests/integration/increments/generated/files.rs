//! A source's folder, in which files arrive, grow, move and go.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use pramen::datafusion::arrow::array::{ArrayRef, Int64Array};

use crate::{Sandbox, gzip, write_columns};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Csv,
    Json,
    Parquet,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Parquet => "parquet",
        }
    }
}

const COLUMNS: [&str; 4] = ["id", "k", "n", "at"];

/// The values of [`COLUMNS`]. `id` and `at` are unique, and `at` is in no order. Only `n` is ever
/// NULL.
type Row = [Option<i64>; 4];

struct File {
    day: u8,
    /// Its path within the folder of its day.
    name: String,
    rows: Vec<Row>,
    is_archived: bool,
    /// Nothing has happened to it since a run has ended.
    is_loaded: bool,
    /// It has been compressed since a run has ended. Under another name too, it would be a new file.
    is_frozen: bool,
    has_link: bool,
}

pub struct Folder<'a> {
    sandbox: &'a Sandbox,
    location: String,
    format: Format,
    /// Files are rewritten and deleted, and the table is to follow.
    is_mirrored: bool,
    files: Vec<File>,
    /// The last number that was given to a row, a name or a time.
    serial: i64,
}

impl<'a> Folder<'a> {
    pub fn new(sandbox: &'a Sandbox, location: &str, format: Format, is_mirrored: bool) -> Self {
        Self {
            sandbox,
            location: location.to_owned(),
            format,
            is_mirrored,
            files: Vec::new(),
            serial: 0,
        }
    }

    pub fn has_archived(&self) -> bool {
        self.files.iter().any(|file| file.is_archived)
    }

    /// Notes that a run has ended.
    pub fn note_loaded(&mut self) {
        for file in &mut self.files {
            file.is_loaded = true;
            file.is_frozen = false;
        }
    }

    /// All the rows, as `VALUES` of [`COLUMNS`], the day and the file's number.
    pub fn rows_as_sql(&self, with_archived: bool) -> String {
        let mut values = Vec::new();
        for (number, file) in self.files.iter().enumerate() {
            if with_archived || !file.is_archived {
                for row in &file.rows {
                    let row = texts(row, "NULL").join(", ");
                    values.push(format!("({row}, {}, '{number}')", file.day));
                }
            }
        }
        format!("VALUES {}", values.join(", "))
    }

    pub fn arrive(&mut self, random: &mut Rng, story: &mut Vec<String>) {
        let file = File {
            day: random.u8(1..=3),
            name: self.new_name(random),
            rows: self.new_rows(random),
            is_archived: false,
            is_loaded: false,
            is_frozen: false,
            has_link: false,
        };
        story.push(format!(
            "add {} {:?}",
            self.relative(&file),
            shown(&file.rows)
        ));
        self.files.push(file);
        self.save(self.files.len() - 1);
    }

    /// Lets one thing happen to one file.
    pub fn change(&mut self, random: &mut Rng, story: &mut Vec<String>) {
        let index = random.usize(..self.files.len());
        let file = &self.files[index];
        if file.is_archived || file.is_frozen || file.has_link {
            return self.arrive(random, story);
        }
        let is_plain_text = self.format != Format::Parquet && !file.name.ends_with(".gz");
        let is_last = self.files.iter().filter(|own| !own.is_archived).count() == 1;
        let before = self.relative(file);
        let event = match random.u8(..16) {
            0..=1 if is_plain_text => self.grow(index, random),
            2 => self.rename(index, format!("done/{}", file.name)),
            3 => {
                let ending = if file.name.ends_with(".gz") {
                    ".gz"
                } else {
                    ""
                };
                let name = self.new_name(random) + ending;
                self.rename(index, name)
            }
            4 => self.touch(index),
            5 if is_plain_text && file.is_loaded => self.compress(index),
            6 if file.is_loaded && !is_last => self.archive(index),
            7 if file.is_loaded && !file.name.ends_with(".gz") => self.link(index, random),
            8..=9 if self.is_mirrored => self.rewrite(index, random),
            _ => return self.arrive(random, story),
        };
        self.files[index].is_loaded = false;
        story.push(format!("{before}: {event}"));
    }

    fn grow(&mut self, index: usize, random: &mut Rng) -> String {
        let rows = self.new_rows(random);
        let mut file = std::fs::File::options();
        let mut file = file.append(true).open(self.path(index)).unwrap();
        file.write_all(self.lines(&rows).as_bytes()).unwrap();
        self.files[index].rows.extend(&rows);
        format!("grow by {:?}", shown(&rows))
    }

    fn rename(&mut self, index: usize, name: String) -> String {
        let old = self.path(index);
        self.files[index].name = name;
        std::fs::create_dir_all(self.path(index).parent().unwrap()).unwrap();
        std::fs::rename(old, self.path(index)).unwrap();
        format!("move to {}", self.files[index].name)
    }

    fn touch(&mut self, index: usize) -> String {
        let seconds = 1_700_000_000 + self.next_number().unsigned_abs();
        let file = std::fs::File::open(self.path(index)).unwrap();
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        file.set_modified(time).unwrap();
        "touch".to_owned()
    }

    fn compress(&mut self, index: usize) -> String {
        let old = self.path(index);
        self.files[index].name += ".gz";
        self.files[index].is_frozen = true;
        self.save(index);
        std::fs::remove_file(old).unwrap();
        "gzip".to_owned()
    }

    fn archive(&mut self, index: usize) -> String {
        std::fs::remove_file(self.path(index)).unwrap();
        self.files[index].is_archived = true;
        "remove".to_owned()
    }

    fn link(&mut self, index: usize, random: &mut Rng) -> String {
        let name = self.new_name(random);
        let path = self.path(index);
        std::os::unix::fs::symlink(&path, path.with_file_name(&name)).unwrap();
        self.files[index].has_link = true;
        format!("link as {name}")
    }

    fn rewrite(&mut self, index: usize, random: &mut Rng) -> String {
        let kept = random.usize(..self.files[index].rows.len());
        let rows = self.new_rows(random);
        self.files[index].rows.truncate(kept);
        self.files[index].rows.extend(rows);
        self.save(index);
        self.touch(index);
        format!("rewrite as {:?}", shown(&self.files[index].rows))
    }

    fn next_number(&mut self) -> i64 {
        self.serial += 1;
        self.serial
    }

    /// Names are in no order either.
    fn new_name(&mut self, random: &mut Rng) -> String {
        let number = self.next_number();
        format!("{}{number}.{}", random.lowercase(), self.format.name())
    }

    /// The first has no NULL, so that each file shows the types of its columns.
    fn new_rows(&mut self, random: &mut Rng) -> Vec<Row> {
        let mut rows = Vec::new();
        for index in 0..random.usize(1..=4) {
            let id = self.next_number();
            let n = Some(random.i64(-3..10)).filter(|_| index == 0 || random.u8(..6) > 0);
            let at = random.i64(..).rem_euclid(50) * 1000 + id;
            rows.push([Some(id), Some(random.i64(0..4)), n, Some(at)]);
        }
        rows
    }

    fn relative(&self, file: &File) -> String {
        format!("{}/day={}/{}", self.location, file.day, file.name)
    }

    fn path(&self, index: usize) -> PathBuf {
        self.sandbox.path(&self.relative(&self.files[index]))
    }

    fn lines(&self, rows: &[Row]) -> String {
        let line = |row: &Row| match self.format {
            Format::Json => {
                let pairs = COLUMNS.iter().zip(texts(row, "null"));
                let pairs: Vec<_> = pairs.map(|(key, own)| format!("\"{key}\":{own}")).collect();
                format!("{{{}}}\n", pairs.join(","))
            }
            _ => texts(row, "").join(",") + "\n",
        };
        rows.iter().map(line).collect()
    }

    fn save(&self, index: usize) {
        let file = &self.files[index];
        let name = self.relative(file);
        let text = match self.format {
            Format::Csv => format!("{}\n{}", COLUMNS.join(","), self.lines(&file.rows)),
            Format::Json => self.lines(&file.rows),
            Format::Parquet => {
                let column = |index: usize| -> (&str, ArrayRef) {
                    let values: Int64Array = file.rows.iter().map(|row| row[index]).collect();
                    (COLUMNS[index], Arc::new(values))
                };
                return write_columns(self.sandbox, &name, (0..4).map(column).collect());
            }
        };
        if name.ends_with(".gz") {
            self.sandbox.write(&name, gzip(text.as_bytes()));
        } else {
            self.sandbox.write(&name, text);
        }
    }
}

fn texts(row: &Row, null: &str) -> [String; 4] {
    row.map(|value| value.map_or(null.to_owned(), |value| value.to_string()))
}

fn shown(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| texts(row, "").join(",")).collect()
}
