//! Sets of characters, and the named ones such as `alpha`, as the C library has them in `C.UTF-8`.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// Letters and digits. The digits of other scripts count as letters.
const ALNUM: &str = r"[\p{Alphabetic}\p{Nd}]";

/// White space, apart from the spaces that forbid a line break.
const SPACE: &str = r"[\p{White_Space}--[\x{85}\x{a0}\x{2007}\x{202f}]]";

const PRINT: &str = r"[\p{Assigned}--[\p{Cc}\x{2028}\x{2029}]]";

static ALPHANUMERIC: LazyLock<CharSet> = LazyLock::new(|| CharSet::new(parse(ALNUM)));

/// A set of characters that is quick to look in.
#[derive(Debug, Clone)]
pub(super) struct CharSet {
    pub(super) class: ClassUnicode,
    /// A bit for each ASCII character.
    ascii: u128,
}

impl CharSet {
    pub(super) fn new(class: ClassUnicode) -> Self {
        let mut ascii = 0;
        for range in class.iter() {
            for letter in (range.start()..=range.end()).take_while(char::is_ascii) {
                ascii |= 1 << u32::from(letter);
            }
        }
        Self { class, ascii }
    }

    #[inline]
    pub(super) fn contains(&self, letter: char) -> bool {
        if letter.is_ascii() {
            return (self.ascii >> u32::from(letter)) & 1 == 1;
        }
        let ranges = self.class.ranges();
        let next = ranges.partition_point(|range| range.end() < letter);
        ranges
            .get(next)
            .is_some_and(|range| range.start() <= letter)
    }
}

pub(super) fn class_of(letters: impl IntoIterator<Item = char>) -> ClassUnicode {
    ClassUnicode::new(
        letters
            .into_iter()
            .map(|letter| ClassUnicodeRange::new(letter, letter)),
    )
}

/// The class that a regular expression writes as `[[:name:]]`.
pub(super) fn named_class(name: &str) -> Option<ClassUnicode> {
    Some(match name {
        "alnum" => parse(ALNUM),
        "alpha" => parse(&format!("[{ALNUM}--0-9]")),
        "ascii" => parse(r"[\x00-\x7f]"),
        "blank" => parse(r"[ \t]"),
        "cntrl" => parse(r"\p{Cc}"),
        "digit" => parse("[0-9]"),
        "graph" => parse(&format!("[{PRINT}--{SPACE}]")),
        "lower" => parse(r"[\p{Lowercase}ǅǈǋǲ]"),
        "print" => parse(PRINT),
        "punct" => parse(&format!("[{PRINT}--{SPACE}--{ALNUM}]")),
        "space" => parse(SPACE),
        "upper" => parse(r"[\p{Uppercase}\p{Lt}]"),
        "word" => parse(&format!("[{ALNUM}_]")),
        "xdigit" => parse("[0-9a-fA-F]"),
        _ => return None,
    })
}

pub(super) fn is_alphanumeric(letter: char) -> bool {
    if letter.is_ascii() {
        letter.is_ascii_alphanumeric()
    } else {
        ALPHANUMERIC.contains(letter)
    }
}

pub(super) fn is_space(letter: char) -> bool {
    letter.is_whitespace() && !matches!(letter, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}

/// One of the classes above, which are written for the `regex` crate.
fn parse(class: &str) -> ClassUnicode {
    match regex_syntax::parse(class).map(|parsed| parsed.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class,
        _ => ClassUnicode::empty(),
    }
}
