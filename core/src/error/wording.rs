//! Putting users' names and values, and other libraries' errors, into a message.

/// A list of names is cut short after this many.
const MAX_LISTED_NAMES: usize = 40;
/// A value is cut short after this many characters.
const MAX_SHOWN_CHARS: usize = 120;
/// Only this much of a name is compared, because the cost grows with the square of its length.
const MAX_COMPARED_CHARS: usize = 200;

/// The one of `known` that `name` may be a misspelling of: it takes at most one edit for three
/// characters.
pub(super) fn nearest(
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<String> {
    let name: String = name
        .to_lowercase()
        .chars()
        .take(MAX_COMPARED_CHARS)
        .collect();
    let distance_to = |other: &str| strsim::osa_distance(&name, &other.to_lowercase());
    let measured = known
        .into_iter()
        .map(|other| (distance_to(other.as_ref()), other));
    let (distance, other) = measured.min_by_key(|(distance, _)| *distance)?;
    let max_distance = (name.chars().count() + 1) / 3;
    (distance <= max_distance).then(|| other.as_ref().to_owned())
}

/// Names for a message, each as [`shown`] gives it, with commas between them.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(MAX_LISTED_NAMES);
    let mut parts: Vec<String> = first.map(|name| shown(name.as_ref())).collect();
    if names.next().is_some() {
        parts.push("…".to_owned());
    }
    parts.join(", ")
}

/// An error with its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A value as an error shows it: in backticks, cut short, with control characters escaped.
pub fn shown(value: &str) -> String {
    let mut text = String::from("`");
    for (count, character) in value.chars().enumerate() {
        if count == MAX_SHOWN_CHARS {
            text.push('…');
            break;
        } else if character.is_control() {
            text.extend(character.escape_debug());
        } else {
            text.push(character);
        }
    }
    text + "`"
}
