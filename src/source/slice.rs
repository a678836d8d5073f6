//! A share of a scan's files, as data from which a worker on another machine makes the same scan.
//!
//! A file is never cut between workers: a compressed one cannot be, and in CSV only reading from
//! the start tells where a record starts.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::column::{Column, Origin};
use super::file::{Entry, File, Member, Root};
use super::formats::Format;
use super::location::StorePath;
use super::scan::{FileScan, pruning_predicate, width};
use super::task::{Output, ScanSpec};
use super::{Source, cloud};
use crate::run::scan::{Pieces, Scan};
use crate::{Error, Result};

/// What opening a file costs, as a number of bytes to read.
const OPEN_COST_BYTES: u64 = 4 << 10;

/// A [`FileScan`] as data. It is in three parts because each has its own encoding.
#[derive(Debug)]
pub(crate) struct Slice {
    pub(crate) description: SliceDescription,
    /// What needs Arrow's encoding. The first four have no rows, and carry the schemas of the
    /// scan's output, the declared columns, the stored columns and the columns under `filter`. The
    /// last has the output's path columns, with a row for each file.
    pub(crate) batches: [RecordBatch; 5],
    /// The filter to prune by.
    pub(crate) filter: Option<Arc<dyn PhysicalExpr>>,
}

/// The part of a [`Slice`] that serde encodes. Most fields are those of [`ScanSpec`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SliceDescription {
    source: SourceDescription,
    /// `None` if there are no files.
    root: Option<RootDescription>,
    files: Vec<FileDescription>,
    /// One for each stored column.
    origins: Vec<Origin>,
    path_names: HashSet<String>,
    wanted: Vec<usize>,
    wants_all: bool,
    /// For each column of the output, its index in `wanted`, or `None` if it comes from paths.
    outputs: Vec<Option<usize>>,
}

/// The arguments of [`Source::try_new`], less the declared columns.
#[derive(Debug, Serialize, Deserialize)]
struct SourceDescription {
    name: String,
    stored_as: String,
    location: String,
    options: Vec<(String, String)>,
}

/// A [`Root`] without its client.
#[derive(Debug, Serialize, Deserialize)]
struct RootDescription {
    folder: Folder,
    shown: String,
    url: String,
}

#[derive(Debug, Serialize, Deserialize)]
enum Folder {
    /// An absolute path, at which the worker must see the same files.
    Local(PathBuf),
    /// A prefix in the bucket of the root's URL, which the worker reaches with its own credentials.
    Remote(String),
}

/// A [`File`] without its root.
#[derive(Debug, Serialize, Deserialize)]
struct FileDescription {
    relative: String,
    size: u64,
    modified: SystemTime,
    etag: Option<String>,
    is_reread: bool,
    wants_digest: bool,
    span: Range<u64>,
    /// If it is set, the other fields are of an archive, and the file is this member of that.
    member: Option<Entry>,
}

impl RootDescription {
    fn of(root: &Root) -> Self {
        let folder = match &root.path {
            StorePath::Local(path) => {
                Folder::Local(std::env::current_dir().unwrap_or_default().join(path))
            }
            StorePath::Remote { key, .. } => Folder::Remote(key.clone()),
        };
        Self {
            folder,
            shown: root.shown.clone(),
            url: root.url.clone(),
        }
    }

    async fn open(&self) -> Result<Root> {
        let path = match &self.folder {
            Folder::Local(path) if path.exists() => StorePath::Local(path.clone()),
            Folder::Local(path) => {
                return Err(
                    Error::invalid(format!("a worker cannot see {}", path.display()))
                        .with_help("every worker needs the files at this path, or in a bucket"),
                );
            }
            Folder::Remote(prefix) => {
                // `scheme://bucket` is all that stands before the third slash.
                let bucket: Vec<&str> = self.url.split('/').take(3).collect();
                StorePath::Remote {
                    store: cloud::store(&bucket.join("/")).await?,
                    key: prefix.clone(),
                }
            }
        };
        Ok(Root {
            path,
            shown: self.shown.clone(),
            url: self.url.clone(),
        })
    }
}

impl FileDescription {
    fn of(file: &File) -> Self {
        Self {
            relative: file.listed().relative.clone(),
            size: file.listed().size,
            member: file.member().map(|member| member.entry.clone()),
            modified: file.modified,
            etag: file.etag.clone(),
            is_reread: file.is_reread,
            wants_digest: file.wants_digest,
            span: file.span.clone(),
        }
    }

    /// The size of the member, if it is one.
    fn own_size(&self) -> u64 {
        self.member.as_ref().map_or(self.size, |own| own.size)
    }

    fn under(&self, root: &Arc<Root>) -> File {
        let file = File {
            etag: self.etag.clone(),
            is_reread: self.is_reread,
            wants_digest: self.wants_digest,
            span: self.span.clone(),
            ..File::new(root, &self.relative, self.size, self.modified)
        };
        match &self.member {
            Some(entry) => Member::file(&Arc::new(file), entry.clone()),
            None => file,
        }
    }
}

impl FileScan {
    /// Shares the files among `count` scans of about equal size, each in the order of its paths.
    pub(crate) fn split_evenly(&self, count: usize) -> Vec<Self> {
        #[derive(Clone, Default)]
        struct Share {
            bytes: u64,
            indices: Vec<usize>,
        }
        // Largest first, each file goes to the share that is smallest so far.
        let mut indices: Vec<usize> = (0..self.files.len()).collect();
        indices.sort_by_key(|index| Reverse(self.files[*index].size));
        let mut shares = vec![Share::default(); count];
        for index in indices {
            if let Some(share) = shares.iter_mut().min_by_key(|share| share.bytes) {
                share.bytes += self.files[index].size + OPEN_COST_BYTES;
                share.indices.push(index);
            }
        }
        for share in &mut shares {
            share.indices.sort_unstable();
        }
        shares
            .iter()
            .map(|share| self.of_files(&share.indices))
            .collect()
    }
}

impl Slice {
    /// The index in `batches` of the schema that `filter` is over.
    pub(crate) const FILTER_COLUMNS: usize = 3;

    /// Describes `scan`, on the coordinator.
    pub(crate) fn of(scan: &FileScan) -> Result<Self> {
        let FileScan {
            source,
            files,
            spec,
            ..
        } = scan;
        let mut outputs = Vec::new();
        let mut path_fields = Vec::new();
        let mut path_values = Vec::new();
        for (field, output) in spec.schema.fields().iter().zip(&spec.outputs) {
            match output {
                Output::Stored(index) => outputs.push(Some(*index)),
                Output::Path(values) => {
                    outputs.push(None);
                    path_fields.push(Arc::clone(field));
                    path_values.push(Arc::clone(values));
                }
            }
        }
        let description = SliceDescription {
            source: SourceDescription {
                name: source.name.clone(),
                stored_as: source.format.name().to_owned(),
                location: source.location.to_string(),
                options: source.options.clone(),
            },
            root: files.first().map(|file| RootDescription::of(&file.root)),
            files: files.iter().map(FileDescription::of).collect(),
            origins: spec.columns.iter().map(|column| column.origin).collect(),
            path_names: spec.path_names.clone(),
            wanted: spec.wanted.clone(),
            wants_all: spec.wants_all,
            outputs,
        };
        let empty = |fields: Fields| RecordBatch::new_empty(Arc::new(Schema::new(fields)));
        let pruning = spec.pruning.as_ref();
        let batches = [
            RecordBatch::new_empty(Arc::clone(&spec.schema)),
            empty(source.declaration.columns.clone()),
            empty(spec.fields().collect()),
            empty(
                pruning
                    .map(|pruning| pruning.schema().fields().clone())
                    .unwrap_or_default(),
            ),
            RecordBatch::try_new_with_options(
                Arc::new(Schema::new(path_fields)),
                path_values,
                &RecordBatchOptions::new().with_row_count(Some(files.len())),
            )?,
        ];
        Ok(Self {
            description,
            batches,
            filter: pruning.map(|pruning| Arc::clone(pruning.orig_expr())),
        })
    }

    /// Makes the scan again, on a worker. `None` if it has no files.
    async fn open(&self) -> Result<Option<FileScan>> {
        let SliceDescription {
            source,
            root,
            files,
            ..
        } = &self.description;
        let Some(root) = root else {
            return Ok(None);
        };
        let root = Arc::new(root.open().await?);
        let [_, declared, ..] = &self.batches;
        Ok(Some(FileScan {
            source: Source::try_new(
                &source.name,
                Format::named(&source.stored_as)?,
                &source.location,
                declared.schema().fields().clone(),
                source.options.clone(),
            )?,
            files: files.iter().map(|file| file.under(&root)).collect(),
            gone: None,
            listed: files.len(),
            spec: Arc::new(self.spec()),
        }))
    }

    fn spec(&self) -> ScanSpec {
        let description = &self.description;
        let [output, _, stored, filtered, paths] = &self.batches;
        let columns = stored
            .schema_ref()
            .fields()
            .iter()
            .zip(&description.origins);
        let mut path_outputs = paths.columns().iter().cloned().map(Output::Path);
        let outputs = description.outputs.iter().filter_map(|index| match index {
            Some(index) => Some(Output::Stored(*index)),
            None => path_outputs.next(),
        });
        ScanSpec {
            columns: columns
                .map(|(field, origin)| Column {
                    field: Arc::clone(field),
                    origin: *origin,
                })
                .collect(),
            path_names: description.path_names.clone(),
            wanted: description.wanted.clone(),
            wants_all: description.wants_all,
            outputs: outputs.collect(),
            schema: output.schema(),
            has_skipped_rows: Arc::default(),
            pruning: self
                .filter
                .clone()
                .and_then(|filter| pruning_predicate(filter, filtered.schema())),
        }
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SliceDescription { source, files, .. } = &self.description;
        write!(f, "{}, files={}", source.location, files.len())
    }
}

impl Scan for Slice {
    fn schema(&self) -> SchemaRef {
        let [output, ..] = &self.batches;
        output.schema()
    }

    fn bytes(&self) -> u64 {
        self.description
            .files
            .iter()
            .map(FileDescription::own_size)
            .sum()
    }

    fn width(&self, cores: usize) -> usize {
        let SliceDescription { root, files, .. } = &self.description;
        let are_remote = root
            .as_ref()
            .is_some_and(|root| matches!(root.folder, Folder::Remote(_)));
        width(cores, are_remote, files.len(), self.bytes())
    }

    fn held_bytes(&self) -> u64 {
        let SliceDescription { source, files, .. } = &self.description;
        let largest = files
            .iter()
            .map(FileDescription::own_size)
            .max()
            .unwrap_or(0);
        Format::named(&source.stored_as).map_or(0, |format| format.held_bytes(largest))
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
