//! A batch in the making, in a temporary file; and the names of its requests.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pramen_core::Result;
use pramen_core::spill::temporary_file_failure;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::Record;
use crate::budget::Reservation;
use crate::functions::Shape;
use crate::invoke::row_error;
use crate::ledger::Key;
use crate::provider::batch::{BatchClient, Payload};
use crate::task::{Input, Task};

/// The characters of a batch's id.
const ID_LENGTH: usize = 14;
/// The characters of a key in unpadded Base64.
const KEY_LENGTH: usize = 43;

/// A request's name is the batch's, its key, and the number of its shape: at most 63 characters.
/// Vendors hold these names for up to 29 days, so they are a stored format.
fn request_name(id: &str, key: &Key, shape: usize) -> String {
    format!("{id}{}{shape}", BASE64_URL_SAFE_NO_PAD.encode(key))
}

/// The key and the number of the shape in `name`, if that names a request of the batch `id`.
pub(super) fn read_request_name(id: &str, name: &str) -> Option<(Key, usize)> {
    let (key, shape) = name.strip_prefix(id)?.split_at_checked(KEY_LENGTH)?;
    let key = BASE64_URL_SAFE_NO_PAD.decode(key).ok()?.try_into().ok()?;
    Some((key, shape.parse().ok()?))
}

/// A batch that is being filled. Neither the vendor nor the ledger knows of it yet.
pub(super) struct Draft {
    /// Our name for the batch: random hexadecimal digits.
    id: String,
    keys: HashSet<Key>,
    /// The number of each distinct shape, counting from 0 in the order of arrival.
    shapes: HashMap<Shape, usize>,
    /// The requests, with the vendor's separator between them.
    file: BufWriter<tokio::fs::File>,
    /// The length of `file`.
    bytes: usize,
    /// The worst case of all its requests together.
    reservation: Option<Reservation>,
}

/// A draft that takes no more requests, in the forms that the vendor and the ledger need.
pub(super) struct Sealed {
    pub(super) payload: Payload,
    pub(super) record: Record,
    /// In sorted order.
    pub(super) keys: Vec<Key>,
    pub(super) reservation: Option<Reservation>,
}

impl Draft {
    pub(super) fn try_new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(temporary_file_failure)?;
        Ok(Self {
            id: uuid::Uuid::new_v4()
                .simple()
                .to_string()
                .chars()
                .rev()
                .take(ID_LENGTH)
                .collect(),
            keys: HashSet::new(),
            shapes: HashMap::new(),
            file: BufWriter::with_capacity(256 << 10, file.into()),
            bytes: 0,
            reservation: None,
        })
    }

    pub(super) fn requests(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn contains(&self, input: &Input) -> bool {
        self.keys.contains(&input.key())
    }

    /// Adds a request. Returns false, and adds nothing, if that would take the batch past the
    /// vendor's limits.
    pub(super) async fn push(
        &mut self,
        client: &BatchClient,
        task: &Task,
        input: &Input,
        max_output_tokens: Option<u32>,
    ) -> Result<bool> {
        let known = self.shapes.get(&task.shape).copied();
        let shape = known.unwrap_or(self.shapes.len());
        let request = client.request(
            &request_name(&self.id, &input.key(), shape),
            task,
            input,
            max_output_tokens,
        );
        let limits = client.limits();
        let separator = if self.keys.is_empty() {
            &[]
        } else {
            client.separator()
        };
        if request.len() > limits.bytes {
            return Err(row_error(
                "the input is larger than a whole batch may be",
                input,
            ));
        }
        let bytes = self.bytes + separator.len() + request.len();
        if self.keys.len() == limits.inputs || bytes > limits.bytes {
            return Ok(false);
        }
        for part in [separator, request.as_bytes()] {
            self.file
                .write_all(part)
                .await
                .map_err(temporary_file_failure)?;
        }
        if known.is_none() {
            self.shapes.insert(task.shape.clone(), shape);
        }
        self.keys.insert(input.key());
        self.bytes = bytes;
        Ok(true)
    }

    /// Takes over the reservation for a request that was added.
    pub(super) fn reserve(&mut self, more: Reservation) {
        match &mut self.reservation {
            Some(reservation) => reservation.absorb(more),
            None => self.reservation = Some(more),
        }
    }

    /// Finishes the file, ready to be submitted.
    pub(super) async fn seal(mut self) -> Result<Sealed> {
        self.file.flush().await.map_err(temporary_file_failure)?;
        let mut shapes: Vec<(Shape, usize)> = self.shapes.into_iter().collect();
        shapes.sort_by_key(|(_, number)| *number);
        let record = Record {
            name: None,
            requests: self.keys.len(),
            created_at: chrono::Utc::now().timestamp(),
            beats: 0,
            shapes: shapes.into_iter().map(|(shape, _)| shape).collect(),
        };
        let file = self.file.into_inner().into_std().await;
        let payload = Payload {
            id: self.id,
            kind: record.request_kind(),
            file,
            bytes: self.bytes as u64,
        };
        let mut keys = Vec::from_iter(self.keys);
        keys.sort_unstable();
        Ok(Sealed {
            payload,
            record,
            keys,
            reservation: self.reservation,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_name_is_pinned_and_within_the_vendors_limit() {
        let id = Draft::try_new().unwrap().id;
        let name = request_name(&id, &[0xfb; 32], 99_999);
        assert_eq!(
            name,
            format!("{id}-_v7-_v7-_v7-_v7-_v7-_v7-_v7-_v7-_v7-_v7-_s99999")
        );
        assert!(name.len() <= 64);
        assert_eq!(read_request_name(&id, &name), Some(([0xfb; 32], 99_999)));
        assert_eq!(read_request_name("another", &name), None);
    }
}
