//! Finishing the files that an earlier run left between its commit and their publishing.

use std::sync::Arc;

use crate::catalog::Resources;
use crate::export::UnfinishedManifest;
use crate::postgres::Database;
use crate::run::stream::off_thread;
use crate::{Result, postgres};

/// Publishes the files of runs that committed, and removes those of runs that did not. The commits
/// are looked for in `databases`. Returns the URLs of the files that it has published.
pub(crate) async fn recover_exports(
    resources: &Resources,
    databases: &[Arc<Database>],
) -> Result<Vec<String>> {
    let mut published = Vec::new();
    let folder = resources.export_folder();
    for unfinished in off_thread(move || Ok(UnfinishedManifest::all(&folder))).await? {
        let has_committed = match unfinished.witness() {
            Some(witness) => postgres::has_committed(databases, witness).await,
            None => Some(false),
        };
        match has_committed {
            Some(has_committed) => {
                published.extend(unfinished.finish(has_committed, &resources.events).await?)
            }
            None => resources.events.notice(
                "an earlier run left files unpublished, and no attached database says yet whether \
                 it committed; give its database to `pramen recover`",
            ),
        }
    }
    Ok(published)
}
