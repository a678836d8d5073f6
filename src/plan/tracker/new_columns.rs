//! Noticing a column that a source has gained and a write leaves out, or that its files have lost.

use std::collections::BTreeSet;

use pramen_core::error::shown;

use super::{ProgressPlan, Tracked};
use crate::Result;
use crate::plan::run_context::RunContext;
use crate::value::name::folded;

/// The folded names in the `text` of a target's memo of columns.
fn parse_names(text: Option<String>) -> Option<BTreeSet<String>> {
    serde_json::from_str(&text?).ok()
}

impl ProgressPlan {
    /// Fails if `*` would stand for fewer columns than it did in an earlier run, just as it does
    /// where the files come in one run.
    pub(crate) async fn check_columns(&self, context: &RunContext) -> Result<()> {
        if self.tracker.replaces_target {
            return Ok(());
        }
        for tracked in &self.tracker.sources {
            for scan in self.scans_of(tracked).filter(|own| own.needs_all_columns()) {
                let memo = &self.tracker.memos(context, &tracked.source).await?.columns;
                scan.check_has_columns(&parse_names(memo.text()).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Gives a notice for each new column of `tracked` that is left out, and has the target
    /// remember it, so that there is no second one. The columns of a first load are not new.
    pub(super) async fn note_new_columns(
        &self,
        context: &RunContext,
        tracked: &Tracked,
    ) -> Result<()> {
        let mut present = Vec::new();
        let mut read = BTreeSet::new();
        for scan in self.scans_of(tracked) {
            present.extend(scan.stored_names().await);
            read.extend(scan.wanted_names().map(folded));
        }
        let memo = &self.tracker.memos(context, &tracked.source).await?.columns;
        let remembered = parse_names(memo.text());
        let is_first_load = remembered.is_none();
        let mut known = remembered.unwrap_or_default();
        for name in present {
            let is_new = known.insert(folded(&name)) && !is_first_load;
            if is_new && !read.contains(&folded(&name)) {
                context.run.events.notice(format!(
                    "the files of `{}` have a new column, {}, which the write to {} leaves out",
                    tracked.source.name,
                    shown(&name),
                    self.tracker.name
                ));
            }
        }
        if known.is_empty() {
            return Ok(());
        }
        let text = known.into_iter().collect::<serde_json::Value>().to_string();
        memo.write(&*self.tracker.store, text).await
    }
}
