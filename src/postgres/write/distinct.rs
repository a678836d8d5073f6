//! A cheap proof that no key of a staged write repeats, which spares the server a sort of the
//! stage.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parking_lot::Mutex;

use crate::postgres::types::Encoding;
use crate::sql::quote::Ident;

/// 16 MiB of hashes. Past that, the server checks.
const MOST_ROWS: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Distinct {
    /// Each key column's place, and whether it is text rather than an integer.
    columns: Vec<(usize, bool)>,
    state: RandomState,
    /// Nothing once there can be no proof.
    hashes: Mutex<Option<Vec<u64>>>,
}

impl Distinct {
    /// `texts` are the columns in which different bytes are different values.
    pub(super) fn of(keys: &[Ident], encodings: &[Encoding], texts: &[&Ident]) -> Self {
        let column = |key: &Ident| {
            let place = encodings
                .iter()
                .position(|encoding| encoding.name == *key)?;
            match encodings[place].sql_type.as_str() {
                "smallint" | "integer" | "bigint" => Some((place, false)),
                "text" if texts.contains(&key) => Some((place, true)),
                _ => None,
            }
        };
        match keys.iter().map(column).collect() {
            Some(columns) => Self {
                columns,
                hashes: Mutex::new(Some(Vec::new())),
                ..Self::default()
            },
            None => Self::default(),
        }
    }

    pub(super) fn see(&self, batch: &RecordBatch) {
        // Only without a conversion do values that differ here differ there too.
        let keys = self.columns.iter().map(|(place, is_text)| {
            let key = batch.columns().get(*place)?;
            if *is_text {
                key.data_type().is_string()
            } else {
                key.data_type().is_integer()
            }
            .then(|| key.clone())
        });
        let keys: Option<Vec<_>> = keys.collect();
        let mut all = self.hashes.lock();
        *all = all.take().zip(keys).and_then(|(mut hashes, keys)| {
            let before = hashes.len();
            hashes.resize(
                Some(before + batch.num_rows()).filter(|rows| *rows <= MOST_ROWS)?,
                0,
            );
            create_hashes(&keys, &self.state, &mut hashes[before..]).ok()?;
            Some(hashes)
        });
    }

    pub(super) fn is_proven(&self) -> bool {
        self.hashes.lock().take().is_some_and(|mut hashes| {
            hashes.sort_unstable();
            hashes.is_sorted_by(|one, next| one < next)
        })
    }
}
