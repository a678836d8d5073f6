//! The same rows within an archive and outside it. An archive is a unit of its own, so a checkpoint
//! would load them twice.

use std::collections::HashSet;

use super::{Survey, Surveyor};
use crate::checkpoint::{OnChange, Search};
use crate::source::File;
use crate::{Error, Result};

const LEAVE_OUT_HELP: &str = "keep the archive outside the source's folder, or leave it out with a \
    glob such as 'in/**/*.csv'";

/// Fails if a due file would be loaded a second time for being in an archive, or out of one. An
/// archive that has lost all its members counts as gone.
pub(super) async fn settle(surveyor: &Surveyor<'_>, survey: &mut Survey) -> Result<()> {
    check_archives_not_loaded(surveyor, survey).await?;
    if !survey.all.iter().any(File::is_archive) {
        return Ok(());
    }
    let members = surveyor.source.members_among(&survey.due).await;
    check_no_copies(surveyor, survey, &members).await?;
    if surveyor.checkpoint.on_change == Some(OnChange::Replace) {
        remove_emptied(surveyor, survey).await;
    }
    check_not_packed_away(surveyor, survey, members).await
}

/// Fails if a location names members of an archive that has been loaded whole.
async fn check_archives_not_loaded(surveyor: &Surveyor<'_>, survey: &Survey) -> Result<()> {
    let archives = survey.due.iter().filter_map(File::archive);
    let keys: HashSet<String> = archives.map(|own| own.key(surveyor.checkpoint)).collect();
    if keys.is_empty() {
        return Ok(());
    }
    let search = Search::Keys(keys.into_iter().collect());
    match surveyor.find(&search).await?.first() {
        Some(record) => Err(
            Error::invalid("this archive has been loaded already, as a whole")
                .at(&record.key)
                .with_help(
                    "keep the location as it was, or load the table anew with INSERT OVERWRITE",
                ),
        ),
        None => Ok(()),
    }
}

/// Fails if a file is listed both in an archive and unpacked, and either is due. Which of them a
/// run reads would depend on which came first. `due_members` are those of the due archives.
async fn check_no_copies(
    surveyor: &Surveyor<'_>,
    survey: &Survey,
    due_members: &[File],
) -> Result<()> {
    let source = surveyor.source;
    let mut copies = source.copies(due_members, &survey.all).await?;
    if copies.is_empty() && !survey.due.iter().all(File::is_archive) {
        let loaded_members = source.members_among(&survey.loaded).await;
        copies = source.copies(&loaded_members, &survey.due).await?;
    }
    match copies.first() {
        Some(copy) => Err(Error::invalid(format!(
            "this file is also there as {}",
            copy.file.shown()
        ))
        .at(copy.member.shown())
        .with_help(format!("remove the unpacked copy; or {LEAVE_OUT_HELP}"))),
        None => Ok(()),
    }
}

/// Has the rows removed of each changed archive that has no member to read. No scan would replace
/// them.
async fn remove_emptied(surveyor: &Surveyor<'_>, survey: &mut Survey) {
    for file in survey.due.iter().filter(|file| file.is_archive()) {
        let key = file.key(surveyor.checkpoint);
        if survey.replaced.contains_key(&key) && surveyor.source.has_no_members(file).await {
            survey.removed.extend(survey.replaced.remove(&key));
        }
    }
}

/// Fails if one of the due archives' `members` has the name and the content of a loaded file that
/// is gone.
async fn check_not_packed_away(
    surveyor: &Surveyor<'_>,
    survey: &Survey,
    members: Vec<File>,
) -> Result<()> {
    let Surveyor {
        source, checkpoint, ..
    } = surveyor;
    // A mirror deletes the rows of the files that are gone.
    if checkpoint.removes_deleted || members.is_empty() {
        return Ok(());
    }
    let names = members.iter().map(|member| member.traits().name);
    let records = surveyor.find(&Search::Similar(names.collect())).await?;
    let listed: HashSet<String> = survey.all.iter().map(|file| file.key(checkpoint)).collect();
    let recorded_file = source.recorded_file();
    let is_gone = |key: &String| !listed.contains(key) && recorded_file(key).is_some();
    let gone = records.iter().filter(|record| is_gone(&record.key));
    let contents = gone.filter_map(|record| record.content.as_ref());
    let known: HashSet<_> = contents.map(|own| (own.traits.name, own.digest)).collect();
    if known.is_empty() {
        return Ok(());
    }
    let digests = known.iter().map(|(_, digest)| *digest).collect();
    let likenesses = source.compare(members.clone(), digests).await?;
    for (member, likenesses) in members.iter().zip(likenesses) {
        let mut digests = likenesses.into_iter().flatten().map(|own| own.digest);
        if digests
            .any(|digest| digest.length > 0 && known.contains(&(member.traits().name, digest)))
        {
            return Err(
                Error::invalid("this file has been loaded already, by itself")
                    .at(member.shown())
                    .with_help(LEAVE_OUT_HELP),
            );
        }
    }
    Ok(())
}
