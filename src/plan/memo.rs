//! A text that a target keeps about one of its sources, in a unit that is no file.
//!
//! A memo belongs to no run, so it outlasts a rollback. An overwrite and a reset forget it.

use parking_lot::Mutex;

use crate::Result;
use crate::checkpoint::{Amendment, CheckpointStore, Claim, Unit, Version};

/// What a memo is about.
#[derive(Debug, Clone, Copy)]
pub(super) enum Topic {
    Filters,
    Types,
    Columns,
}

impl Topic {
    /// The key of its memo on the source whose progress is called `source`. It is a stored format.
    fn key(self, source: &str) -> String {
        match self {
            Self::Filters => source.to_owned(),
            Self::Types => format!("pramen: types of {source}"),
            Self::Columns => format!("pramen: columns of {source}"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Memo {
    key: String,
    /// The text that the store has, which is the tag of the unit.
    stored: Mutex<Option<String>>,
}

impl Memo {
    /// The checkpoint that has the memos.
    pub(super) const CHECKPOINT: &str = "pramen: filters";

    /// The keys of all the memos on the source whose progress is called `source`.
    pub(super) fn keys(source: &str) -> Vec<String> {
        let topics = [Topic::Filters, Topic::Types, Topic::Columns];
        topics.map(|topic| topic.key(source)).into()
    }

    /// The memo on `topic`, which is among the `stored` ones unless it is yet to be written.
    pub(super) fn new(topic: Topic, source: &str, stored: &[Unit]) -> Self {
        let key = topic.key(source);
        let own = stored.iter().find(|unit| unit.key == key);
        Self {
            stored: Mutex::new(own.map(|unit| unit.version.tag.clone())),
            key,
        }
    }

    pub(super) fn text(&self) -> Option<String> {
        self.stored.lock().clone()
    }

    /// Has the store keep `text`, unless it does already.
    pub(super) async fn write(&self, store: &dyn CheckpointStore, text: String) -> Result<()> {
        let before = self.stored.lock().replace(text.clone());
        if before.as_ref() == Some(&text) {
            return Ok(());
        }
        let version = |tag| Version { size: 0, tag };
        let unit = Unit::new(self.key.clone(), version(text));
        let Some(before) = before else {
            return store.adopt(&Claim::new(Self::CHECKPOINT, vec![unit])).await;
        };
        let amendment = Amendment {
            key: self.key.clone(),
            version: version(before),
            unit,
        };
        store.amend(Self::CHECKPOINT, vec![amendment]).await
    }
}
