//! A batch in the making, in a temporary file; and the names of its requests.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pramen_core::Result;
use pramen_core::spill::temporary_file_failure;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::Record;
use crate::budget::Reservation;
use crate::functions::{RequestKind, Shape};
use crate::invoke::row_error;
use crate::ledger::Key;
use crate::provider::batch::{BatchClient, Payload};
use crate::task::{Input, Task};

const ID_LENGTH: usize = 14;
const KEY_LENGTH: usize = 43;

/// A request's name is the batch's, its key, and the number of its shape: at most 63 characters.
/// Vendors hold these names for up to 29 days, so they are a stored format.
fn request_name(id: &str, key: &Key, shape: usize) -> String {
    format!("{id}{}{shape}", BASE64_URL_SAFE_NO_PAD.encode(key))
}

pub(super) fn read_request_name(id: &str, name: &str) -> Option<(Key, usize)> {
    let (key, shape) = name.strip_prefix(id)?.split_at_checked(KEY_LENGTH)?;
    Some((
        BASE64_URL_SAFE_NO_PAD.decode(key).ok()?.try_into().ok()?,
        shape.parse().ok()?,
    ))
}

pub(super) struct Draft {
    id: String,
    pub(super) keys: HashSet<Key>,
    shapes: HashMap<Shape, usize>,
    file: BufWriter<tokio::fs::File>,
    bytes: usize,
    reservation: Option<Reservation>,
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

    /// False if the request would take the batch past the vendor's limits.
    pub(super) async fn push(
        &mut self,
        client: &BatchClient,
        task: &Task,
        question: &Input,
        max_output_tokens: Option<u32>,
    ) -> Result<bool> {
        let known = self.shapes.get(&task.shape).copied();
        let shape = known.unwrap_or(self.shapes.len());
        let request = client.request(
            &request_name(&self.id, &question.key(), shape),
            task,
            question,
            max_output_tokens,
        );
        let (limits, separator) = (
            client.limits(),
            if self.keys.is_empty() {
                &[]
            } else {
                client.separator()
            },
        );
        if request.len() > limits.bytes {
            return Err(row_error(
                "the input is larger than a whole batch may be",
                question,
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
        self.keys.insert(question.key());
        self.bytes = bytes;
        Ok(true)
    }

    pub(super) fn reserve(&mut self, more: Reservation) {
        match &mut self.reservation {
            Some(reservation) => reservation.absorb(more),
            None => self.reservation = Some(more),
        }
    }

    pub(super) async fn seal(mut self) -> Result<(Payload, Record, Vec<Key>, Option<Reservation>)> {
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
        Ok((payload, record, keys, self.reservation))
    }
}

impl Record {
    /// The kind that all its requests are of.
    pub(super) fn request_kind(&self) -> RequestKind {
        self.shapes
            .first()
            .map_or(RequestKind::Chat, |shape| shape.function.request_kind())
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
