//! A cheap proof that no key of a staged write repeats, which spares the server a sort of the
//! stage. Each key is hashed as it passes, and keys whose hashes all differ must differ too.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::key_pair::KeyPair;
use crate::postgres::catalog::Table;
use crate::postgres::types::Encoding;

/// 16 MiB of hashes. Past that, the server checks.
const MAX_ROWS: usize = 2 << 20;

/// The hashes of the keys that a write has sent so far. The default proves nothing.
#[derive(Default)]
pub(super) struct DistinctKeys {
    columns: Vec<KeyColumn>,
    state: RandomState,
    /// `None` once there can be no proof.
    hashes: Mutex<Option<Vec<u64>>>,
}

/// A column of the key whose values the server compares just as we do.
struct KeyColumn {
    /// Among the query's columns.
    index: usize,
    /// It is text, rather than an integer.
    is_text: bool,
}

impl KeyColumn {
    /// `None` for a type in which different bytes may be one value.
    fn find(key: &KeyPair, table: &Table, encodings: &[Encoding]) -> Option<Self> {
        let index = encodings
            .iter()
            .position(|encoding| encoding.name == key.staged)?;
        let column = table.column(&key.own).ok()?;
        let is_integer = column.has_type(&[Type::INT2, Type::INT4, Type::INT8]);
        let is_text = column.has_type(&[Type::TEXT]) && column.has_default_collation();
        (is_integer || is_text).then_some(Self { index, is_text })
    }

    /// Its values in `batch`, unless they need a conversion, which could make two of them equal.
    fn values(&self, batch: &RecordBatch) -> Option<ArrayRef> {
        let values = batch.columns().get(self.index)?;
        let is_unconverted = if self.is_text {
            values.data_type().is_string()
        } else {
            values.data_type().is_integer()
        };
        is_unconverted.then(|| values.clone())
    }
}

impl DistinctKeys {
    /// Starts a proof for the `keys` of a write into `table`.
    pub(super) fn new(table: &Table, keys: &[KeyPair], encodings: &[Encoding]) -> Self {
        let columns = keys
            .iter()
            .map(|key| KeyColumn::find(key, table, encodings));
        match columns.collect() {
            Some(columns) => Self {
                columns,
                hashes: Mutex::new(Some(Vec::new())),
                ..Self::default()
            },
            None => Self::default(),
        }
    }

    /// Adds the keys of `batch`, or gives the proof up.
    pub(super) fn see(&self, batch: &RecordBatch) {
        let keys: Option<Vec<_>> = self
            .columns
            .iter()
            .map(|column| column.values(batch))
            .collect();
        let mut proof = self.hashes.lock();
        let (Some(mut hashes), Some(keys)) = (proof.take(), keys) else {
            return;
        };
        let before = hashes.len();
        if before + batch.num_rows() > MAX_ROWS {
            return;
        }
        hashes.resize(before + batch.num_rows(), 0);
        if create_hashes(&keys, &self.state, &mut hashes[before..]).is_ok() {
            *proof = Some(hashes);
        }
    }

    /// Whether all the keys are known to differ. This uses up the hashes, so it holds only once.
    pub(super) fn is_proven(&self) -> bool {
        self.hashes.lock().take().is_some_and(|mut hashes| {
            hashes.sort_unstable();
            hashes.is_sorted_by(|one, next| one < next)
        })
    }
}
