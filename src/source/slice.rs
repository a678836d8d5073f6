//! A share of a scan's files, for another machine to read. A file is never cut: a compressed one
//! cannot be, and in CSV only its start says where its records start.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::columns::{Column, Origin};
use super::file::Root;
use super::scan::Output;
use super::{File, FileScan, Format, Place, Source, cloud, columnar};
use crate::run::scan::{Pieces, Scan};
use crate::{Error, Result};

/// What opening a file costs, as bytes to read.
const OPENING_BYTES: u64 = 4 << 10;

#[derive(Debug, Serialize, Deserialize)]
enum Folder {
    Local(PathBuf),
    /// Within the bucket of the root's URL, which the reader reaches with its own credentials.
    Remote(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    source: (String, Format, String, Vec<(String, String)>),
    /// Its folder, and how that is shown, and its URL.
    root: Option<(Folder, String, String)>,
    files: Vec<(String, u64, SystemTime, Option<String>)>,
    origins: Vec<Origin>,
    path_names: HashSet<String>,
    wanted: Vec<usize>,
    wants_all: bool,
    /// Nothing for a column that comes from paths.
    outputs: Vec<Option<usize>>,
}

/// A [`FileScan`] as data.
#[derive(Debug)]
pub(crate) struct Slice {
    pub(crate) description: Description,
    /// Empty but for the last: the scan's columns, the declared ones, the stored ones, those that
    /// the filter reads, and the values from paths.
    pub(crate) batches: [RecordBatch; 5],
    pub(crate) filter: Option<Arc<dyn PhysicalExpr>>,
}

impl FileScan {
    /// `count` scans of about equal weight, each in the order of its paths.
    pub(crate) fn divided(&self, count: usize) -> Vec<Self> {
        let mut places: Vec<usize> = (0..self.files.len()).collect();
        places.sort_by_key(|place| Reverse(self.files[*place].size));
        let mut shares = vec![(0, Vec::new()); count];
        for place in places {
            if let Some((bytes, share)) = shares.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += self.files[place].size + OPENING_BYTES;
                share.push(place);
            }
        }
        shares
            .iter_mut()
            .for_each(|(_, share)| share.sort_unstable());
        shares
            .iter()
            .map(|(_, share)| self.of_files(share))
            .collect()
    }
}

impl Slice {
    pub(crate) const FILTER_COLUMNS: usize = 3;

    pub(crate) fn of(scan: &FileScan) -> Result<Self> {
        let root = |file: &File| {
            let folder = match &file.root.place {
                Place::Local(path) => {
                    Folder::Local(std::env::current_dir().unwrap_or_default().join(path))
                }
                Place::Remote(_, prefix) => Folder::Remote(prefix.clone()),
            };
            (folder, file.root.shown.clone(), file.root.url.clone())
        };
        let source = &scan.source;
        let description = Description {
            source: (
                source.name.clone(),
                source.format,
                source.location.to_string(),
                source.options.clone(),
            ),
            root: scan.files.first().map(root),
            files: scan
                .files
                .iter()
                .map(|file| {
                    (
                        file.relative.clone(),
                        file.size,
                        file.modified,
                        file.etag.clone(),
                    )
                })
                .collect(),
            origins: scan.columns.iter().map(|column| column.origin).collect(),
            path_names: scan.path_names.clone(),
            wanted: scan.wanted.clone(),
            wants_all: scan.wants_all,
            outputs: scan
                .outputs
                .iter()
                .map(|output| {
                    if let Output::Stored(place) = output {
                        Some(*place)
                    } else {
                        None
                    }
                })
                .collect(),
        };
        let empty = |fields: Fields| RecordBatch::new_empty(Arc::new(Schema::new(fields)));
        let from_paths = scan.schema.fields().iter().zip(&scan.outputs).filter_map(
            |(field, output)| match output {
                Output::Path(values) => Some((Arc::clone(field), Arc::clone(values))),
                Output::Stored(_) => None,
            },
        );
        let (fields, values): (Vec<_>, Vec<_>) = from_paths.unzip();
        let count = RecordBatchOptions::new().with_row_count(Some(scan.files.len()));
        let batches = [
            RecordBatch::new_empty(Arc::clone(&scan.schema)),
            empty(source.declared.clone()),
            empty(
                scan.columns
                    .iter()
                    .map(|column| Arc::clone(&column.field))
                    .collect(),
            ),
            empty(
                scan.pruning
                    .as_ref()
                    .map(|pruning| pruning.schema().fields().clone())
                    .unwrap_or_default(),
            ),
            RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), values, &count)?,
        ];
        Ok(Self {
            description,
            batches,
            filter: scan
                .pruning
                .as_ref()
                .map(|pruning| Arc::clone(pruning.orig_expr())),
        })
    }

    async fn open(&self) -> Result<Option<FileScan>> {
        let Description {
            source: (name, format, location, options),
            root,
            files,
            origins,
            outputs,
            ..
        } = &self.description;
        let [schema, declared, stored, filtered, from_paths] = &self.batches;
        let Some((folder, shown, url)) = root else {
            return Ok(None);
        };
        let place = match folder {
            Folder::Local(path) if path.exists() => Place::Local(path.clone()),
            Folder::Local(path) => {
                return Err(
                    Error::invalid(format!("a worker cannot see {}", path.display()))
                        .with_help("every worker needs the files at this path, or in a bucket"),
                );
            }
            Folder::Remote(prefix) => Place::Remote(
                cloud::store(&url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/")).await?,
                prefix.clone(),
            ),
        };
        let root = Arc::new(Root {
            place,
            shown: shown.clone(),
            url: url.clone(),
        });
        let file = |(relative, size, modified, etag)| File {
            root: Arc::clone(&root),
            relative,
            size,
            modified,
            etag,
        };
        let column = |(field, origin): (_, &Origin)| Column {
            field: Arc::clone(field),
            origin: *origin,
        };
        let mut from_paths = from_paths.columns().iter().cloned().map(Output::Path);
        Ok(Some(FileScan {
            source: Source::try_new(
                name,
                *format,
                location,
                declared.schema().fields().clone(),
                options.clone(),
            )?,
            files: files.iter().cloned().map(file).collect(),
            listed: files.len(),
            columns: stored
                .schema_ref()
                .fields()
                .iter()
                .zip(origins)
                .map(column)
                .collect(),
            path_names: self.description.path_names.clone(),
            wanted: self.description.wanted.clone(),
            wants_all: self.description.wants_all,
            outputs: outputs
                .iter()
                .filter_map(|place| place.map(Output::Stored).or_else(|| from_paths.next()))
                .collect(),
            schema: schema.schema(),
            pruning: self
                .filter
                .clone()
                .and_then(|filter| columnar::pruning(filter, filtered.schema())),
        }))
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, files={}",
            self.description.source.2,
            self.description.files.len()
        )
    }
}

impl Scan for Slice {
    fn schema(&self) -> SchemaRef {
        self.batches[0].schema()
    }

    fn bytes(&self) -> u64 {
        self.description
            .files
            .iter()
            .map(|(_, size, ..)| size)
            .sum()
    }

    fn width(&self, cores: usize) -> usize {
        let is_remote = matches!(self.description.root, Some((Folder::Remote(_), ..)));
        super::scan::width(cores, is_remote, self.description.files.len(), self.bytes())
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let open = async move {
            let pieces = self
                .open()
                .await?
                .map(|scan| Arc::new(scan).pieces(context));
            Ok::<_, Error>(futures::stream::iter(pieces).flatten())
        };
        futures::stream::once(open).try_flatten().boxed()
    }
}
