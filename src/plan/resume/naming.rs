//! A source whose `checkpoint true` has become `checkpoint 'name'` keeps what it has loaded.
//!
//! A name is also how a second load of the same files into one target gets progress of its own.
//! The two are told apart by the statement: naming a checkpoint leaves that as it was.

use super::{Purpose, Resume};
use crate::Result;
use crate::checkpoint::{Claim, Copied, Search, Unit};
use crate::plan::memo::Memo;
use crate::run::counted;

/// Copies the source's progress from the checkpoint without a name, if it has none of its own.
/// Returns the units that it has gained.
pub(super) async fn carry_over(resume: &Resume<'_>) -> Result<Vec<Claim>> {
    let Resume { source, store, .. } = resume;
    if !source.is_checkpoint_named() || resume.has_unnamed_twin || resume.has_progress().await? {
        return Ok(Vec::new());
    }
    let file_at = source.file_at_url();
    let mut files = Vec::new();
    for unit in store.find("", &Search::All).await? {
        if let Some(file) = file_at(&unit.key) {
            files.push((unit, file.relative));
        }
    }
    if files.is_empty() {
        return Ok(Vec::new());
    }

    let events = &resume.context.run.events;
    let name = resume.checkpoint();
    let count = counted(files.len() as u64, "file");
    let unnamed = store.notes(vec![source.location.url()]).await?;
    let earlier = unnamed.first().map_or(0, |note| note.statement);
    if let Purpose::Load { statement } = resume.purpose
        && ![0, statement].contains(&earlier)
    {
        events.notice(format!(
            "another statement has loaded {count} of `{}` into {} under `checkpoint true`; the \
             checkpoint '{name}' loads them for itself",
            source.name, resume.target
        ));
        return Ok(Vec::new());
    }
    events.notice(format!(
        "the checkpoint '{name}' goes on from the {count} that {} has loaded under `checkpoint \
         true`",
        resume.target
    ));

    let old_keys = Memo::keys(&source.location.url());
    let stored = store
        .find(Memo::CHECKPOINT, &Search::Keys(old_keys.clone()))
        .await?;
    let renamed = old_keys.iter().zip(Memo::keys(name));
    let memos = renamed.filter_map(|(old, new)| {
        let memo = stored.iter().find(|own| own.key == *old)?;
        Some((memo.clone(), new))
    });
    Ok(vec![
        copy(resume, "", name, files).await?,
        copy(resume, Memo::CHECKPOINT, Memo::CHECKPOINT, memos.collect()).await?,
    ])
}

/// Copies each of `units` of the checkpoint `from` to the key beside it, in the checkpoint `to`.
async fn copy(
    resume: &Resume<'_>,
    from: &str,
    to: &str,
    units: Vec<(Unit, String)>,
) -> Result<Claim> {
    let mut copied = Copied {
        from: from.to_owned(),
        to: to.to_owned(),
        keys: Vec::new(),
    };
    let mut copies = Vec::new();
    for (mut unit, key) in units {
        let old_key = std::mem::replace(&mut unit.key, key.clone());
        copied.keys.push((old_key, key));
        copies.push(unit);
    }
    if resume.may_write() && !copies.is_empty() {
        resume.store.copy(&copied).await?;
    }
    Ok(Claim::new(to, copies))
}
