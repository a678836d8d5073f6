//! The reasoning that some servers leave at the start of an answer, between `<think>` tags.

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";
/// Where a chat template writes the opening tag itself, the answer has only this.
const CLOSING_LINE: &str = "\n</think>\n\n";

/// `text` without the reasoning at its start, or `None` if it holds nothing else.
pub(super) fn after_reasoning(mut text: &str) -> Option<&str> {
    loop {
        let (_, answer) = if text.trim_start().starts_with(OPENING) {
            text.split_once(CLOSING)?
        } else {
            match text.split_once(CLOSING_LINE) {
                Some(parts) if !parts.0.contains(OPENING) => parts,
                _ => return Some(text),
            }
        };
        text = Some(answer.trim_start()).filter(|answer| !answer.is_empty())?;
    }
}

/// Whether `why` is a failure that the first release recorded for an answer that it took with its
/// reasoning.
pub(crate) fn is_failure_over_reasoning(why: &str) -> bool {
    let answer = why.strip_prefix("the answer `").unwrap_or_default();
    answer.trim_start_matches("\\n").starts_with(OPENING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reasoning_at_the_start_is_taken_off() {
        for (text, answer) in [
            ("<think>hmm</think>Hello", Some("Hello")),
            ("\n<think>\n\n</think>\n\nHello\n", Some("Hello\n")),
            ("hmm\n</think>\n\nHello", Some("Hello")),
            ("<think>hmm", None),
            ("<think>hmm</think>\n", None),
        ] {
            assert_eq!(after_reasoning(text), answer, "{text}");
        }
        for whole in [
            " Hello",
            "This:\n</think>\nends it",
            "Write </think> to end it",
            "Like so:\n<think>\nhmm\n</think>\n\nHello",
        ] {
            assert_eq!(after_reasoning(whole), Some(whole));
        }
    }
}
