//! Matching columns by name.

pub(crate) use pramen_core::error::listed;
use pramen_core::error::shown;

use crate::{Error, Result};

/// A name without its letter case and surrounding spaces.
pub(crate) fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// For each of `wanted`, its position in `offered`. An exact match wins; otherwise letter case and
/// surrounding spaces are ignored, where that leaves one candidate.
pub(crate) fn bind(
    wanted: &[impl AsRef<str>],
    offered: &[impl AsRef<str>],
) -> Result<Vec<Option<usize>>> {
    let mut alike = std::collections::HashMap::<String, Vec<usize>>::with_capacity(offered.len());
    for (index, name) in offered.iter().enumerate() {
        alike.entry(folded(name.as_ref())).or_default().push(index);
    }
    let is_wanted: std::collections::HashSet<&str> = wanted.iter().map(AsRef::as_ref).collect();
    let one = |name: &str| {
        let candidates = alike
            .get(&folded(name))
            .map_or(&[][..], Vec::as_slice)
            .iter()
            .copied();
        let mut found: Vec<usize> = candidates
            .clone()
            .filter(|index| offered[*index].as_ref() == name)
            .collect();
        if found.is_empty() {
            found.extend(candidates.filter(|index| !is_wanted.contains(offered[*index].as_ref())));
        }
        match found[..] {
            [first, second, ..] => Err(Error::invalid(format!(
                "column {} could be either {} or {}",
                shown(name),
                shown(offered[first].as_ref()),
                shown(offered[second].as_ref())
            ))),
            _ => Ok(found.first().copied()),
        }
    };
    wanted.iter().map(|name| one(name.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_names_win_and_doubt_is_an_error() {
        assert_eq!(
            bind(&["id", "ID", "qty", "gone"], &["ID", " Qty ", "id"]).unwrap(),
            [Some(2), Some(0), Some(1), None]
        );
        assert_eq!(bind(&["id", "ID"], &["id"]).unwrap(), [Some(0), None]);
        assert!(bind(&["id"], &["Id", "ID"]).is_err());
        assert!(bind(&["id"], &["id", "id"]).is_err());
    }
}
