//! Matching columns by name. An exact match always wins; failing that, letter case and surrounding
//! spaces are ignored.

use std::collections::{HashMap, HashSet};

pub(crate) use pramen_core::error::listed;
use pramen_core::error::shown;

use crate::{Error, Result};

/// `name` in lower case and without surrounding spaces: the form in which names are compared when
/// none matches exactly.
pub(crate) fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// For each of `wanted`, its index in `offered`, or `None` if it is not there. It is an error if a
/// name has two equally good matches.
pub(crate) fn bind(
    wanted: &[impl AsRef<str>],
    offered: &[impl AsRef<str>],
) -> Result<Vec<Option<usize>>> {
    let mut by_folded = HashMap::<String, Vec<usize>>::with_capacity(offered.len());
    for (index, name) in offered.iter().enumerate() {
        by_folded
            .entry(folded(name.as_ref()))
            .or_default()
            .push(index);
    }
    let wanted_names: HashSet<&str> = wanted.iter().map(AsRef::as_ref).collect();
    let find = |name: &str| {
        let candidates = by_folded
            .get(&folded(name))
            .map_or(&[][..], Vec::as_slice)
            .iter()
            .copied();
        let mut found: Vec<usize> = candidates
            .clone()
            .filter(|index| offered[*index].as_ref() == name)
            .collect();
        if found.is_empty() {
            // A candidate that another wanted name matches exactly is taken.
            found.extend(
                candidates.filter(|index| !wanted_names.contains(offered[*index].as_ref())),
            );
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
    wanted.iter().map(|name| find(name.as_ref())).collect()
}

/// Adds the `new` columns to the `known` ones. A column that is known already keeps its position
/// and its spelling, and `merge` folds the new value into it; any other is appended.
pub(crate) fn merge_by_name<T, E>(
    known: &mut Vec<(String, T)>,
    new: Vec<(String, T)>,
    mut merge: impl FnMut(&str, &mut T, T) -> Result<(), E>,
) -> Result<(), E> {
    for (index, (name, value)) in match_names(known, &new).into_iter().zip(new) {
        match index {
            Some(index) => merge(&name, &mut known[index].1, value)?,
            None => known.push((name, value)),
        }
    }
    Ok(())
}

/// For each of `new`, the index of the same column in `known`.
fn match_names<T>(known: &[(String, T)], new: &[(String, T)]) -> Vec<Option<usize>> {
    let known_names = || known.iter().map(|(name, _)| name.as_str());
    let new_names = || new.iter().map(|(name, _)| name.as_str());
    if known_names().eq(new_names()) {
        return (0..known.len()).map(Some).collect();
    }
    let exact: HashMap<&str, usize> = known_names().zip(0..).collect();
    let taken: HashSet<&str> = new_names().collect();
    let mut by_folded: HashMap<String, usize> = exact
        .iter()
        .filter(|(name, _)| !taken.contains(*name))
        .map(|(name, index)| (folded(name), *index))
        .collect();
    new_names()
        .map(|name| {
            exact
                .get(name)
                .copied()
                .or_else(|| by_folded.remove(&folded(name)))
        })
        .collect()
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
