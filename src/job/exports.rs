//! Finishing the files that an earlier run left between its commit and their publishing.

use std::path::PathBuf;
use std::sync::Arc;

use super::Session;
use crate::export::Unfinished;
use crate::postgres::Database;
use crate::run::stream::off_thread;
use crate::{Result, postgres};

impl Session {
    pub(super) fn manifest_folder(&self) -> PathBuf {
        self.config.state_dir().join("exports")
    }

    /// The commits that those files depend on are looked for in `databases`. Returns the URLs of
    /// those that it has published.
    pub(super) async fn recover_exports(&self, databases: &[Arc<Database>]) -> Result<Vec<String>> {
        let mut published = Vec::new();
        let folder = self.manifest_folder();
        for unfinished in off_thread(move || Ok(Unfinished::all(&folder))).await? {
            let has_committed = match unfinished.witness() {
                Some(witness) => postgres::has_committed(databases, witness).await,
                None => Some(false),
            };
            match has_committed {
                Some(has_committed) => {
                    published.extend(unfinished.finish(has_committed, &self.events).await?)
                }
                None => self.events.notice(
                    "an earlier run left files unpublished, and no attached database says yet \
                     whether it committed; give its database to `pramen recover`",
                ),
            }
        }
        Ok(published)
    }
}
