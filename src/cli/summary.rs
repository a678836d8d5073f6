//! The line that sums up a run, such as `done in 0.12s: 2 files read`.

use crate::run::counted;
use crate::{Counts, Report, Status};

/// The run's outcome, its time, and each of its counts that is not zero.
pub(super) fn line(report: &Report) -> String {
    let mut line = format!("{} in {:.2}s", outcome(report), report.seconds);
    let counts = &report.counts;
    let parts = [
        rows_and_files(counts),
        spool_rows(counts),
        model_use(report),
    ]
    .concat();
    if !parts.is_empty() {
        line += &format!(": {}", parts.join("; "));
    }
    line
}

/// Whether the line tells a person more than the statements and the error have told already.
pub(super) fn is_worth_showing(report: &Report, is_prompt: bool) -> bool {
    if !matches!(report.status, Status::Committed | Status::Failed) {
        return true;
    }
    if !spool_rows(&report.counts).is_empty() || !model_use(report).is_empty() {
        return true;
    }
    // At the prompt, a statement's own line has told of its rows.
    !is_prompt && !rows_and_files(&report.counts).is_empty()
}

/// Whether a run has changed nothing and bought nothing, so that a watch passes over it in silence.
pub(super) fn is_idle(report: &Report) -> bool {
    let counts = &report.counts;
    let changes = counts.rows_written
        + counts.rows_rejected
        + counts.files_rejected
        + counts.rows_spooled
        + counts.rows_unmatched;
    match report.status {
        Status::NothingToDo => true,
        Status::Committed => changes + report.ai.calls == 0 && spool_rows(counts).is_empty(),
        _ => false,
    }
}

fn outcome(Report { status, counts, .. }: &Report) -> &'static str {
    let has_rows = counts.rows_written + counts.rows_unchanged + counts.rows_delivered > 0;
    match status {
        Status::Committed if has_rows => "committed",
        Status::Committed => "done",
        Status::NothingToDo => "nothing to do",
        Status::Failed => "failed",
        Status::Cancelled => "rolled back",
        Status::DryRun => "dry run",
    }
}

fn rows_and_files(counts: &Counts) -> Vec<String> {
    let mut parts = Vec::new();
    if counts.rows_written > 0 || counts.rows_unchanged > 0 || counts.rows_rejected > 0 {
        parts.push(counts.rows_since(&Counts::default()));
    }
    if counts.rows_unmatched > 0 {
        let rows = counted(counts.rows_unmatched, "row");
        parts.push(format!("{rows} dropped by a join"));
    }
    for (files, what) in [
        (counts.files_read, "read"),
        (counts.files_skipped, "skipped"),
        (counts.files_rejected, "set aside"),
        (counts.files_ignored, "ignored"),
    ] {
        if files > 0 {
            parts.push(format!("{} {what}", counted(files, "file")));
        }
    }
    parts
}

/// What became of the rows of spools and of standing queries.
fn spool_rows(counts: &Counts) -> Vec<String> {
    let fates = [
        (counts.rows_delivered, "left the spool"),
        (counts.rows_parked, "parked"),
        (counts.rows_shed, "shed"),
        (counts.rows_expired, "expired"),
        (counts.rows_dropped, "of standing queries dropped"),
    ];
    fates
        .iter()
        .filter(|(rows, _)| *rows > 0)
        .map(|(rows, fate)| format!("{} {fate}", counted(*rows, "row")))
        .collect()
}

/// The model calls and their cost; for a dry run, the estimate.
fn model_use(Report { status, ai, .. }: &Report) -> Vec<String> {
    if ai.calls + ai.reused + ai.failed == 0 && !ai.incomplete {
        return Vec::new();
    }
    let is_estimate = *status == Status::DryRun;
    let verb = match (is_estimate, ai.upper_bound) {
        (true, _) if ai.incomplete => "cannot count all model calls; of the others, would make ",
        (true, true) => "would make at most ",
        (true, false) => "would make ",
        (false, _) => "",
    };
    let mut calls = format!("{verb}{}", counted(ai.calls, "model call"));
    if ai.reused > 0 {
        calls += &format!(", {} reused", counted(ai.reused, "answer"));
    }
    if ai.failed > 0 {
        calls += &format!(", {} unusable", counted(ai.failed, "answer"));
    }
    let mut parts = vec![calls];
    if ai.cost_usd > 0.0 {
        let about = if is_estimate { "about " } else { "" };
        parts.push(format!("{about}${:.4}", ai.cost_usd));
    }
    for (name, usage) in &ai.models {
        if is_estimate && usage.calls > 0 && usage.cost_usd.is_none() {
            parts.push(format!(
                "no cost is counted for `{name}`, which has no prices"
            ));
        }
    }
    parts
}
