//! Refusing a job whose progress is in the state folder of another working folder.

use super::{Purpose, Resume};
use crate::checkpoint::StatePointer;
use crate::{Error, Result};

/// Fails if another state folder has progress for the source, and this one has none. Returns the
/// pointer to this one, if that is yet to be saved.
pub(super) async fn check(resume: &Resume<'_>) -> Result<Option<StatePointer>> {
    let Some(pointer) = resume.pointer.clone().filter(|own| !own.is_saved()) else {
        return Ok(None);
    };
    let Some(other) = pointer.other_state_dir() else {
        return Ok(Some(pointer).filter(|_| resume.purpose != Purpose::Reset));
    };
    if resume.has_progress().await? {
        return Ok(Some(pointer));
    }
    Err(Error::invalid(format!(
        "the files of `{}` that {} has loaded are recorded in {}, and this job was started from \
         another folder",
        resume.source.name,
        resume.target,
        other.display()
    ))
    .with_help(format!(
        "to go on from there, add --state-dir {}; to load every file again, add --state-dir {}",
        other.display(),
        pointer.state_dir().display()
    )))
}
