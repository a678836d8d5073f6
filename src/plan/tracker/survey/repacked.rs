//! Loaded files that someone has put into an archive, within the source's folder. The archive is a
//! new unit, so their rows would be loaded twice.

use std::collections::HashSet;

use super::{Survey, Surveyor};
use crate::checkpoint::Search;
use crate::{Error, Result};

/// Fails if a due archive has a member with the name and the content of a loaded file that is gone.
pub(super) async fn check(surveyor: &Surveyor<'_>, survey: &Survey) -> Result<()> {
    let Surveyor {
        source, checkpoint, ..
    } = surveyor;
    // A mirror deletes the rows of the files that are gone.
    if checkpoint.removes_deleted {
        return Ok(());
    }
    let members = source.members_among(&survey.due).await;
    if members.is_empty() {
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
                Error::invalid("this file was loaded before it was put into its archive")
                    .at(member.shown())
                    .with_help(
                        "keep such archives outside the source's folder, or leave them out with a \
                     glob such as 'in/**/*.csv'",
                    ),
            );
        }
    }
    Ok(())
}
