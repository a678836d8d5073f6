//! An example format: each line of a file is `key=value`.

use std::io::{BufReader, read_to_string};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};

use crate::source::columnar::{BatchAdapter, stated_columns};
use crate::source::compression::decompress;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};
use crate::{Error, Options, Result};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["PAIRS"],
    extensions: &["pairs"],
    // `columns` states the types, and does not guess them from values as CSV must.
    rows: Rows::Columns,
    reader: new_reader,
    // Without a writer, `COPY ... TO` refuses the format.
    writer: None,
};

/// Takes the format's own options. Any that are left over are refused by the caller.
fn new_reader(options: &mut Options) -> Result<Arc<dyn FileFormat>> {
    let separator = options.text("separator").unwrap_or("=".to_owned());
    Ok(Arc::new(PairsFormat { separator }))
}

#[derive(Debug)]
struct PairsFormat {
    separator: String,
}

fn schema() -> Schema {
    let text = |name| Field::new(name, DataType::Utf8, true);
    Schema::new(vec![text("key"), text("value")])
}

impl FileFormat for PairsFormat {
    fn columns(&self, _: &File, _: &Declaration, _: usize) -> Result<Vec<(String, ColumnType)>> {
        Ok(stated_columns(&schema()))
    }

    // This holds the whole file. A real format calls `send` for every few thousand rows.
    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        let file = &task.file;
        let text = decompress(BufReader::new(file.open()?))
            .and_then(read_to_string)
            .map_err(|error| file.read_error(&error))?;
        let mut keys = Vec::new();
        let mut values = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            let Some((key, value)) = line.split_once(&self.separator) else {
                let location = format!("{}, line {number}", file.shown());
                let error = Error::invalid("the line has no separator").at(location);
                // This fails unless `pramen.max_rejects` allows another bad row.
                task.rejects.bad_row(error, || line.to_owned())?;
                continue;
            };
            keys.push(key);
            values.push(value);
        }
        let columns = [keys, values].map(|texts| Arc::new(StringArray::from(texts)) as _);
        let batch = RecordBatch::try_new(Arc::new(schema()), columns.to_vec())?;
        // The adapter keeps the columns that the query wants, and adds those from the path.
        send(BatchAdapter::try_new(task, &schema())?.adapt(&batch)?)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::util::pretty::pretty_format_batches;

    use crate::{Config, Events, Job, Result, Session};

    /// The rows of a folder with one file, which holds `bytes`.
    async fn read(name: &str, bytes: &[u8]) -> Result<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("day=1")).unwrap();
        std::fs::write(folder.path().join("day=1").join(name), bytes).unwrap();
        let job = Job::new(format!(
            "CREATE EXTERNAL TABLE t STORED AS PAIRS LOCATION '{}' OPTIONS (separator ':');
             SELECT * FROM t",
            folder.path().display()
        ));
        let mut session = Session::try_new(Config::default(), Events::default())?;
        let mut rows = Vec::new();
        match session.run(&job, &mut rows).await.remove(0).error {
            Some(error) => Err(error),
            None => Ok(pretty_format_batches(&rows)?.to_string()),
        }
    }

    #[tokio::test]
    async fn it_is_read_with_its_options_compression_and_folder_columns() {
        let compressed = zstd::encode_all(&b"a:1\nb:2\n"[..], 0).unwrap();

        insta::assert_snapshot!(read("f.pairs.zst", &compressed).await.unwrap(), @r"
        +-----+-------+-----+
        | key | value | day |
        +-----+-------+-----+
        | a   | 1     | 1   |
        | b   | 2     | 1   |
        +-----+-------+-----+
        ");
    }

    #[tokio::test]
    async fn a_bad_line_is_named() {
        let error = read("f.pairs", b"a:1\nb\n").await.unwrap_err();

        assert!(error.location().unwrap().ends_with("f.pairs, line 2"));
    }

    #[test]
    fn the_architecture_page_shows_this_code() {
        let (code, _) = include_str!("mod.rs").split_once("\n#[cfg(test)]").unwrap();

        assert!(include_str!("../../../../docs/architecture.md").contains(code));
    }
}
