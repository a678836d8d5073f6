//! PostgreSQL's patterns for dates and times, cut into their fields and the text between them.

/// What a keyword of a pattern stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Hour12,
    Hour24,
    Minute,
    Second,
    /// This many decimals of the second.
    Fraction(u8),
    /// The same, but reading it also rounds the result to that many.
    RoundedFraction(u8),
    SecondOfDay,
    /// `AM`, or `A.M.` if it has dots.
    HalfOfDay {
        has_dots: bool,
    },
    /// `BC`, or `B.C.` if it has dots.
    Era {
        has_dots: bool,
    },
    /// This many of the year's last digits. Four is all of them.
    Year(u8),
    IsoYear(u8),
    YearWithComma,
    Century,
    Quarter,
    Month,
    MonthName {
        is_short: bool,
    },
    RomanMonth,
    WeekOfYear,
    WeekOfMonth,
    IsoWeek,
    Day,
    DayName {
        is_short: bool,
    },
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoDayOfYear,
    Julian,
    ZoneName,
    Offset,
    OffsetHours,
    OffsetMinutes,
    /// `FX`: from here on, text must match the pattern's spaces and separators exactly.
    Exact,
}

/// The keywords. Each comes before any other that is its start.
const KEYWORDS: &[(&str, Field)] = &[
    ("A.D.", Field::Era { has_dots: true }),
    ("A.M.", Field::HalfOfDay { has_dots: true }),
    ("AD", Field::Era { has_dots: false }),
    ("AM", Field::HalfOfDay { has_dots: false }),
    ("B.C.", Field::Era { has_dots: true }),
    ("BC", Field::Era { has_dots: false }),
    ("CC", Field::Century),
    ("DAY", Field::DayName { is_short: false }),
    ("DDD", Field::DayOfYear),
    ("DD", Field::Day),
    ("DY", Field::DayName { is_short: true }),
    ("D", Field::DayOfWeek),
    ("FF1", Field::RoundedFraction(1)),
    ("FF2", Field::RoundedFraction(2)),
    ("FF3", Field::RoundedFraction(3)),
    ("FF4", Field::RoundedFraction(4)),
    ("FF5", Field::RoundedFraction(5)),
    ("FF6", Field::RoundedFraction(6)),
    ("FX", Field::Exact),
    ("HH24", Field::Hour24),
    ("HH12", Field::Hour12),
    ("HH", Field::Hour12),
    ("IDDD", Field::IsoDayOfYear),
    ("ID", Field::IsoDayOfWeek),
    ("IW", Field::IsoWeek),
    ("IYYY", Field::IsoYear(4)),
    ("IYY", Field::IsoYear(3)),
    ("IY", Field::IsoYear(2)),
    ("I", Field::IsoYear(1)),
    ("J", Field::Julian),
    ("MI", Field::Minute),
    ("MM", Field::Month),
    ("MONTH", Field::MonthName { is_short: false }),
    ("MON", Field::MonthName { is_short: true }),
    ("MS", Field::Fraction(3)),
    ("OF", Field::Offset),
    ("P.M.", Field::HalfOfDay { has_dots: true }),
    ("PM", Field::HalfOfDay { has_dots: false }),
    ("Q", Field::Quarter),
    ("RM", Field::RomanMonth),
    ("SSSSS", Field::SecondOfDay),
    ("SSSS", Field::SecondOfDay),
    ("SS", Field::Second),
    ("TZH", Field::OffsetHours),
    ("TZM", Field::OffsetMinutes),
    ("TZ", Field::ZoneName),
    ("US", Field::Fraction(6)),
    ("WW", Field::WeekOfYear),
    ("W", Field::WeekOfMonth),
    ("Y,YYY", Field::YearWithComma),
    ("YYYY", Field::Year(4)),
    ("YYY", Field::Year(3)),
    ("YY", Field::Year(2)),
    ("Y", Field::Year(1)),
];

pub(super) const ROMAN_MONTHS: [&str; 12] = [
    "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII",
];

/// The letter case of a keyword, which its value is written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

/// A keyword with its modifiers.
#[derive(Debug, Clone, Copy)]
pub(super) struct Keyword {
    pub(super) name: &'static str,
    pub(super) field: Field,
    pub(super) case: Case,
    /// `FM`: no zeros or spaces fill its width.
    pub(super) is_unpadded: bool,
    /// `TM`: a name is in the locale's language, which is English, and has no spaces after it.
    pub(super) is_translated: bool,
    /// `TH` or `th`: a number is followed by `st`, `nd`, `rd` or `th` in this case.
    pub(super) ordinal: Option<Case>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Item {
    Keyword(Keyword),
    /// A space or a punctuation mark outside quotes.
    Separator(char),
    /// Any other character.
    Literal(char),
}

#[derive(Debug)]
pub(super) struct Template {
    pub(super) text: String,
    pub(super) items: Vec<Item>,
}

impl Template {
    pub(super) fn parse(text: &str) -> Self {
        let mut items = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let is_unpadded = take_any(&mut rest, &["FM", "fm"]);
            let is_translated = !is_unpadded && take_any(&mut rest, &["TM", "tm"]);
            let Some((name, field, case)) = keyword_at(rest) else {
                rest = take_text(rest, &mut items);
                continue;
            };
            rest = &rest[name.len()..];
            let ordinal = if take_any(&mut rest, &["TH"]) {
                Some(Case::Upper)
            } else if take_any(&mut rest, &["th"]) {
                Some(Case::Lower)
            } else {
                // `SP` asks for the number in words, which PostgreSQL ignores.
                take_any(&mut rest, &["SP"]);
                None
            };
            items.push(Item::Keyword(Keyword {
                name,
                field,
                case,
                is_unpadded,
                is_translated,
                ordinal,
            }));
        }
        Self {
            text: text.to_owned(),
            items,
        }
    }
}

/// Takes one of `words` off the front of `text`. Returns whether one was there.
fn take_any(text: &mut &str, words: &[&str]) -> bool {
    let rest = words.iter().find_map(|word| text.strip_prefix(word));
    *text = rest.unwrap_or(text);
    rest.is_some()
}

/// The keyword that `text` starts with. Only those of names may mix upper and lower case.
fn keyword_at(text: &str) -> Option<(&'static str, Field, Case)> {
    KEYWORDS.iter().find_map(|(name, field)| {
        let written = text
            .get(..name.len())
            .filter(|own| own.eq_ignore_ascii_case(name))?;
        let is_lower = |own: &str| !own.contains(|c: char| c.is_ascii_uppercase());
        let case = match field {
            _ if written == *name => Case::Upper,
            _ if is_lower(written) => Case::Lower,
            Field::DayName { .. } | Field::MonthName { .. } if is_lower(&written[1..]) => {
                Case::Capitalized
            }
            _ => return None,
        };
        Some((*name, *field, case))
    })
}

/// Adds the character or the quoted text that `text` starts with to `items`, and gives the rest.
fn take_text<'a>(text: &'a str, items: &mut Vec<Item>) -> &'a str {
    let mut chars = text.chars();
    match chars.next() {
        None => {}
        Some('"') => {
            while let Some(own) = chars.next().filter(|own| *own != '"') {
                let escaped = if own == '\\' { chars.next() } else { None };
                items.push(Item::Literal(escaped.unwrap_or(own)));
            }
        }
        Some('\\') if chars.as_str().starts_with('"') => {
            items.extend(chars.next().map(Item::Separator))
        }
        Some(own) if is_separator(own) => items.push(Item::Separator(own)),
        Some(own) => items.push(Item::Literal(own)),
    }
    chars.as_str()
}

pub(super) fn is_space(character: char) -> bool {
    character.is_ascii() && character.is_whitespace()
}

pub(super) fn is_separator(character: char) -> bool {
    is_space(character) || character.is_ascii_punctuation()
}
