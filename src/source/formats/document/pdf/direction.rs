//! Scripts such as Hebrew and Arabic, which are read from the right.

use unicode_bidi::{BidiClass, Level, ParagraphBidiInfo, bidi_class};

/// Whether `text` starts with a letter of such a script.
pub(super) fn is_right_to_left(text: &str) -> bool {
    text.starts_with(is_right_to_left_letter)
}

fn is_right_to_left_letter(letter: char) -> bool {
    !letter.is_ascii() && matches!(bidi_class(letter), BidiClass::R | BidiClass::AL)
}

/// `text`, whose lines are as they are seen from left to right, in the order in which it is read.
/// The reordering that shows a line also undoes itself, but for rare mixtures of directions.
pub(super) fn in_reading_order(text: &str) -> String {
    let reordered = |line: &str| {
        let letters = line.chars().filter(|own| own.is_alphabetic());
        let votes = letters.map(|own| if is_right_to_left_letter(own) { 1 } else { -1 });
        let level = if votes.sum::<isize>() > 0 {
            Level::rtl()
        } else {
            Level::ltr()
        };
        match line.is_ascii() {
            true => line.to_owned(),
            false => ParagraphBidiInfo::new(line, Some(level))
                .reorder_line(0..line.len())
                .into_owned(),
        }
    };
    text.split('\n')
        .map(reordered)
        .collect::<Vec<_>>()
        .join("\n")
}
