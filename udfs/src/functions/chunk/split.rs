//! Where a text is cut into chunks.
//!
//! Filling each chunk in turn would move every later cut when one paragraph grows, and every later
//! chunk would be embedded again. Here each place where a cut may go has a rank, which depends only
//! on the words that follow it, and a part that is too long is cut at its best rank. So a cut is
//! decided by the text within one chunk's length of it.
//!
//! Users store answers by their chunks: a change of these rules makes them buy those again.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// A paragraph that is at least one part in so many of a chunk always starts one. That keeps the
/// effect of an edit from passing it.
const LONG_PARAGRAPH_SHARE: usize = 4;
/// How many words after a place decide its rank, and within how many bytes they are looked for.
const RANKED_WORDS: usize = 8;
const RANKED_BYTES: usize = 256;

/// The kinds of places to cut at, from the best to the last resort.
#[derive(Debug, Clone, Copy)]
enum Level {
    Paragraph,
    Sentence,
    Line,
    Word,
    Grapheme,
    Character,
}

/// A place where a chunk may start.
#[derive(Debug, Clone, Copy)]
struct Place {
    offset: usize,
    /// Whether one starts here whatever the lengths.
    is_fixed: bool,
}

/// The chunks of `text`, in order, with no white space at their ends. Each has at most `size`
/// characters, of which up to `overlap` repeat the end of the one before.
pub(crate) fn split(text: &str, size: usize, overlap: usize) -> impl Iterator<Item = &str> {
    let mut splitter = Splitter {
        text,
        size,
        chunks: Vec::new(),
    };
    if !splitter.fits(0..text.len()) {
        splitter.size = size.saturating_sub(overlap).max(1);
    }
    splitter.split(0..text.len(), Level::Paragraph);
    let mut earliest = 0;
    splitter.chunks.into_iter().map(move |chunk| {
        let before = &text[earliest..chunk.start];
        earliest = chunk.start;
        text[chunk.start - last_words(before, overlap).len()..chunk.end].trim_start()
    })
}

/// The end of `text`, of at most so many `characters`. It starts at a word if there is one.
fn last_words(text: &str, characters: usize) -> &str {
    let starts = text.char_indices().rev().take(characters);
    let start = starts.last().map_or(text.len(), |(start, _)| start);
    let (before, end) = text.split_at(start);
    if before.is_empty() || before.ends_with(char::is_whitespace) {
        return end;
    }
    end.trim_end()
        .find(char::is_whitespace)
        .map_or(end, |space| &end[space..])
}

struct Splitter<'a> {
    text: &'a str,
    size: usize,
    /// The result so far, as ranges of bytes.
    chunks: Vec<Range<usize>>,
}

impl Splitter<'_> {
    /// `range` without the white space at its ends.
    fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        let rest = self.text[range.clone()].trim_start();
        let start = range.end - rest.len();
        start..start + rest.trim_end().len()
    }

    fn fits(&self, range: Range<usize>) -> bool {
        let text = self.text[range].trim();
        text.len() <= self.size || text.chars().nth(self.size).is_none()
    }

    /// Adds the chunks of `range`, which is cut at `level` where that is enough.
    fn split(&mut self, range: Range<usize>, level: Level) {
        let range = self.trimmed(range);
        if self.fits(range.clone()) {
            self.chunks.extend((!range.is_empty()).then_some(range));
            return;
        }
        let text = &self.text[range.clone()];
        let (places, finer) = match level {
            Level::Paragraph => (paragraphs(text, self.size), Level::Sentence),
            Level::Sentence => (sentences(text), Level::Line),
            Level::Line => (
                after_each(text, |end| matches!(end, '\n' | '\r')),
                Level::Word,
            ),
            Level::Word => (after_each(text, char::is_whitespace), Level::Grapheme),
            Level::Grapheme => (runs(text.graphemes(true), self.size), Level::Character),
            Level::Character => {
                let characters = text.split_inclusive(|_| true);
                (runs(characters, self.size), Level::Character)
            }
        };
        let mut start = range.start;
        let mut ranked = Vec::new();
        for place in places.into_iter().filter(|place| place.offset > 0) {
            let offset = range.start + place.offset;
            if place.is_fixed {
                self.cut_by_rank(start..offset, &ranked, finer);
                start = offset;
                ranked.clear();
            } else {
                ranked.push((rank(&self.text[offset..]), offset));
            }
        }
        self.cut_by_rank(start..range.end, &ranked, finer);
    }

    /// Cuts `range` at the best of its places, which are `ranked`, until each part fits. A part
    /// with no place left is cut at the `finer` level.
    fn cut_by_rank(&mut self, range: Range<usize>, ranked: &[(u128, usize)], finer: Level) {
        // The parts still to do, the first of them last.
        let mut parts = vec![(range, ranked)];
        while let Some((range, ranked)) = parts.pop() {
            let best = ranked.iter().map(|(rank, _)| *rank).min();
            let Some(best) = best.filter(|_| !self.fits(range.clone())) else {
                self.split(range, finer);
                continue;
            };
            // A text that repeats itself is halved.
            let equals: Vec<usize> = (0..ranked.len())
                .filter(|index| ranked[*index].0 == best)
                .collect();
            let index = equals[equals.len() / 2];
            let (_, cut) = ranked[index];
            parts.push((cut..range.end, &ranked[index + 1..]));
            parts.push((range.start..cut, &ranked[..index]));
        }
    }
}

/// The rank of the place where `rest` starts. The first word counts most, so an edit further on
/// rarely changes which of two places is the better.
fn rank(rest: &str) -> u128 {
    let start = &rest[..rest.floor_char_boundary(RANKED_BYTES)];
    let mut words = start.split_whitespace();
    let mut rank = 0;
    for _ in 0..RANKED_WORDS {
        let hash = blake3::hash(words.next().unwrap_or_default().as_bytes());
        let [first, second, ..] = *hash.as_bytes();
        rank = rank << u16::BITS | u128::from(u16::from_le_bytes([first, second]));
    }
    rank
}

/// The starts of the paragraphs and of Markdown's headings. A heading stays with what follows it.
fn paragraphs(text: &str, size: usize) -> Vec<Place> {
    // Every kind of line end becomes a line feed, and no offset changes.
    let text = text.replace("\r\n", " \n").replace('\r', "\n");
    let mut places: Vec<Place> = Vec::new();
    let mut offset = 0;
    let mut follows_blank = true;
    let mut follows_heading = false;
    let mut is_in_code = false;
    // The characters of the current paragraph so far.
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        let words = line.trim();
        if !words.is_empty() {
            let is_heading = !is_in_code && is_heading(line);
            if (follows_blank || is_heading) && !follows_heading && !is_in_code {
                places.push(Place {
                    offset,
                    is_fixed: is_heading,
                });
                length = 0;
            }
            length += words.chars().count();
            if let Some(place) = places.last_mut() {
                place.is_fixed |= length * LONG_PARAGRAPH_SHARE >= size;
            }
            follows_heading = is_heading;
            is_in_code ^= words.starts_with("```") && words.matches("```").count() == 1;
        }
        follows_blank = words.is_empty();
        offset += line.len();
    }
    places
}

fn is_heading(line: &str) -> bool {
    let title = line.trim_start_matches('#');
    (1..=6).contains(&(line.len() - title.len())) && title.starts_with([' ', '\t'])
}

/// The starts of the sentences. The end of a line ends none, since text is often wrapped.
fn sentences(text: &str) -> Vec<Place> {
    let unwrapped = text.replace(['\r', '\n'], " ");
    let starts = unwrapped.split_sentence_bound_indices();
    starts.map(|(offset, _)| loose(offset)).collect()
}

/// The places that follow a character for which `is_end` holds, and that are not white space.
fn after_each(text: &str, is_end: fn(char) -> bool) -> Vec<Place> {
    let mut places = Vec::new();
    let mut has_ended = false;
    for (offset, character) in text.char_indices() {
        if has_ended && !character.is_whitespace() {
            places.push(loose(offset));
            has_ended = false;
        }
        has_ended |= is_end(character);
    }
    places
}

fn loose(offset: usize) -> Place {
    Place {
        offset,
        is_fixed: false,
    }
}

/// For a text with no spaces, which consists of `pieces`: the start of each run of them that has at
/// most `size` characters.
fn runs<'a>(pieces: impl Iterator<Item = &'a str>, size: usize) -> Vec<Place> {
    let mut places = Vec::new();
    let mut offset = 0;
    let mut length = 0;
    for piece in pieces {
        let characters = piece.chars().count();
        if length + characters > size {
            places.push(Place {
                offset,
                is_fixed: true,
            });
            length = 0;
        }
        length += characters;
        offset += piece.len();
    }
    places
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use fastrand::Rng;

    use super::*;

    fn chunks(text: &str, size: usize, overlap: usize) -> Vec<&str> {
        split(text, size, overlap).collect()
    }

    /// Sentences of random words, of about so many `characters` in all.
    fn paragraph(random: &mut Rng, characters: usize) -> String {
        let mut text = String::new();
        while text.len() < characters {
            text += &format!("W{}", random.u8(..40));
            for _ in 0..random.usize(3..12) {
                text += &format!(" w{}", random.u16(..500));
            }
            text += ". ";
        }
        text.trim_end().to_owned()
    }

    #[test]
    fn a_text_is_cut_at_the_coarsest_places_that_suffice() {
        let text = "# One\n\nShort.\n\n## Two\n```\n# code\n\nx\n```\n\n\
                    A first sentence is\nwrapped here. Then comes a second one.";
        assert_eq!(chunks(text, 1000, 0), [text]);
        assert_eq!(
            chunks(text, 40, 0),
            [
                "# One\n\nShort.",
                "## Two\n```\n# code\n\nx\n```",
                "A first sentence is\nwrapped here.",
                "Then comes a second one.",
            ]
        );
        let with_returns = text.replace('\n', "\r");
        assert_eq!(chunks(&with_returns, 40, 0)[0], "# One\r\rShort.");
        assert_eq!(chunks("ééééé", 2, 0), ["éé", "éé", "é"]);
        assert_eq!(chunks(" \n ", 2, 0), [""; 0]);
    }

    #[test]
    fn an_overlap_repeats_whole_words_of_the_chunk_before() {
        assert_eq!(
            chunks("One two three. Four five six.", 24, 8),
            ["One two three.", "three. Four five six."]
        );
    }

    #[test]
    fn chunks_fit_and_lose_nothing_but_white_space() {
        let pieces = [
            "a",
            "Bc",
            " ",
            " ",
            "\n",
            "\n\n",
            "\r\n",
            ". ",
            "# ",
            "```",
            "語。",
            "e\u{301}",
            "👩‍👩‍👧",
        ];
        let mut random = Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..random.usize(..120))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let size = random.usize(1..40);
            for chunk in chunks(&text, size, random.usize(..=size / 2)) {
                assert!((1..=size).contains(&chunk.chars().count()), "{text:?}");
                assert_eq!(chunk, chunk.trim());
            }
            let dense = |text: &str| text.replace(char::is_whitespace, "");
            assert_eq!(dense(&chunks(&text, size, 0).concat()), dense(&text));
        }
    }

    #[test]
    fn an_edit_of_one_paragraph_makes_at_most_three_new_chunks() {
        let mut random = Rng::with_seed(2);
        for lengths in [20..80, 80..250, 250..900, 20..1500] {
            let paragraphs: Vec<String> = (0..60)
                .map(|_| {
                    let length = random.usize(lengths.clone());
                    paragraph(&mut random, length)
                })
                .collect();
            let document = paragraphs.join("\n\n");
            let before: HashSet<&str> = split(&document, 1000, 0).collect();
            assert!(document.len() / before.len() >= 350, "{lengths:?}");
            for index in 0..paragraphs.len() {
                let mut edited = paragraphs.clone();
                edited[index] += " And this sentence is new, as of today.";
                let edited = edited.join("\n\n");
                let new = split(&edited, 1000, 0).filter(|chunk| !before.contains(chunk));
                assert!(new.count() <= 3, "{lengths:?}, {index}");
            }
        }
    }

    #[test]
    fn a_text_that_repeats_itself_still_gets_long_chunks() {
        for piece in ["word ", "A sentence. ", "line\n", "paragraph\n\n"] {
            let text = piece.repeat(5000);
            assert!(text.len() / chunks(&text, 1000, 0).len() >= 450, "{piece}");
        }
    }
}
