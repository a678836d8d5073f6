//! What [`super::resume`] has found, which a run keeps for its later statements.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::checkpoint::{CheckpointStore, Claim, SourceNote, StatePointer};

/// What is left to record of the search for a source's progress, once a statement has succeeded.
#[derive(Debug, Default)]
pub(super) struct Resumed {
    pub(super) notes: Mutex<Vec<SourceNote>>,
    pub(super) pointer: Option<StatePointer>,
    /// The progress is of format 1, which does not say by which filter its files were loaded.
    pub(super) is_migrated: bool,
    /// In a dry run: the units that a real run would have taken over.
    pub(super) previewed: Arc<[Claim]>,
}

impl Resumed {
    /// Records it in the target's `store`, unless an earlier statement has.
    pub(super) async fn record(&self, store: &dyn CheckpointStore) -> Result<()> {
        let notes = std::mem::take(&mut *self.notes.lock());
        if !notes.is_empty() {
            store.add_notes(&notes).await?;
        }
        if let Some(pointer) = self.pointer.as_ref().filter(|own| !own.is_saved()) {
            pointer.save();
        }
        Ok(())
    }
}
