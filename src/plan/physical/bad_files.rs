//! Planning a statement without the files that cannot be read, where its sources allow that.

use super::{PhysicalPlanner, PhysicalQuery};
use crate::run::scan::scans_of;
use crate::run::{FileReport, counted};
use crate::source::{BadFile, FileScan};
use crate::{Error, Result};

impl PhysicalPlanner<'_> {
    /// Has `plan` make its plan again and again, until the query in that has no bad file left. Each
    /// file may have up to `max_bad_rows`.
    pub(super) async fn without_bad_files<T, F: Future<Output = Result<T>>>(
        &self,
        plan: impl Fn() -> F,
        query_of: fn(&T) -> Option<&PhysicalQuery>,
        max_bad_rows: u64,
    ) -> Result<T> {
        loop {
            let known = self.bad_files.count();
            let planned = plan().await;
            let query = planned.as_ref().ok().and_then(query_of);
            let scans = query.map(|own| scans_of::<FileScan>(&own.plan));
            for scan in scans.unwrap_or_default() {
                self.bad_files.test(&scan, max_bad_rows).await?;
            }
            if self.bad_files.count() == known {
                return planned.inspect(|_| self.report_bad_files());
            }
        }
    }

    fn report_bad_files(&self) {
        for BadFile { file, reason, .. } in self.bad_files.all() {
            let path = file.shown();
            self.context.left_out_files.lock().insert(path.clone());
            if let Some(reason) = reason {
                self.context
                    .run
                    .set_file_aside(FileReport::bad(path, &reason));
            }
        }
    }

    /// Fails if the statement leaves out a bad file, because it then `would` lose rows.
    pub(super) fn refuse_bad_files(&self, would: &str) -> Result<()> {
        let all = self.bad_files.all();
        let Some(BadFile { file, reason, .. }) = all.first() else {
            return Ok(());
        };
        let why = reason.as_ref().map(|own| format!(": {}", own.message()));
        let location = reason.as_ref().and_then(Error::location);
        Err(Error::invalid(format!(
            "{} cannot be read, and without that this statement would {would}{}",
            counted(all.len() as u64, "file"),
            why.unwrap_or_default()
        ))
        .at(location.map_or(file.shown(), str::to_owned))
        .with_help("mend the file, or take it away: on_bad_file 'skip' cannot pass over it here"))
    }
}
