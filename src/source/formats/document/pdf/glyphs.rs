//! From the glyphs that a page draws to text. A PDF need not have spaces or line ends, so those are
//! told from where each glyph stands.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use hayro_interpret::font::{Glyph, GlyphRun, PositionedGlyph};
use hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro_interpret::kurbo::{Affine, BezPath, Point, Vec2};
use hayro_interpret::{
    BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask,
};
use unicode_normalization::UnicodeNormalization;

use super::direction::{in_reading_order, is_right_to_left};
use crate::Error;
use crate::source::formats::document::text_builder::{Gap, TextBuilder};

/// A glyph is drawn on a grid with so many units to the size of its font.
const UNITS_PER_EM: f64 = 1000.0;
/// As fractions of the font's size: the least gap between words, and the least steps from one line
/// to the next and from one paragraph to the next.
const WORD_GAP: f64 = 0.14;
const LINE_STEP: f64 = 0.6;
const PARAGRAPH_STEP: f64 = 1.7;
/// How far above its line a superscript stands, at least.
const SUPERSCRIPT_RISE: f64 = 0.2;

/// Forms may draw each other over and over, so that a few bytes take years. Each draws a clip.
const MAX_CLIPS_PER_PAGE: usize = 500_000;
const MAX_LINE_GLYPHS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(120);

/// Where a glyph stands on its page.
#[derive(Clone, Copy)]
struct Place {
    start: Point,
    end: Point,
    /// One unit along its line.
    direction: Vec2,
    size: f64,
}

/// A glyph that has been drawn.
struct Drawn {
    /// `None` if its font does not say which they are.
    characters: Option<String>,
    place: Place,
    /// The gap that is before it even within a word.
    letter_spacing: f64,
}

impl Drawn {
    fn is_right_to_left(&self) -> bool {
        self.characters.as_deref().is_some_and(is_right_to_left)
    }
}

/// Takes what a PDF draws, and keeps the text. Past a limit, it unwinds with an [`Error`].
pub(super) struct TextDevice {
    text: TextBuilder,
    /// The place of the last glyph in `text`.
    pen: Option<Place>,
    /// The start and the codes of the latest run. Text with a shadow or an outline is drawn twice.
    latest_run: Option<(Point, Vec<u32>)>,
    /// The glyphs of the current line that are not in `text` yet.
    line: Vec<Drawn>,
    has_right_to_left: bool,
    /// Some glyph has said which character it is.
    has_characters: bool,
    clips: usize,
    started: Instant,
}

impl TextDevice {
    pub(super) fn new() -> Self {
        Self {
            text: TextBuilder::default(),
            pen: None,
            latest_run: None,
            line: Vec::new(),
            has_right_to_left: false,
            has_characters: false,
            clips: 0,
            started: Instant::now(),
        }
    }

    pub(super) fn start_page(&mut self) {
        self.check_limits();
        self.end_line();
        self.text.gap(Gap::Paragraph);
        self.pen = None;
        self.latest_run = None;
        self.clips = 0;
    }

    /// The text, which is empty if the fonts do not tell what their glyphs are.
    pub(super) fn finish(mut self) -> String {
        self.end_line();
        match self.has_characters {
            true if self.has_right_to_left => in_reading_order(&self.text.finish()),
            true => self.text.finish(),
            false => String::new(),
        }
    }

    fn check_limits(&self) {
        let excess = if self.clips > MAX_CLIPS_PER_PAGE {
            format!("a page of the PDF draws more than {MAX_CLIPS_PER_PAGE} forms")
        } else if self.text.len() > MAX_TEXT_BYTES {
            format!("the PDF has more than {} MiB of text", MAX_TEXT_BYTES >> 20)
        } else if self.started.elapsed() > MAX_TIME {
            format!(
                "the PDF takes more than {} seconds to read",
                MAX_TIME.as_secs()
            )
        } else {
            return;
        };
        resume_unwind(Box::new(Error::invalid(format!(
            "{excess}, which is the limit"
        ))));
    }

    fn draw(&mut self, glyph: Drawn) {
        let leaves_line = |last: &Drawn| last.place.step_to(&glyph.place).1.abs() > LINE_STEP;
        if self.line.last().is_some_and(leaves_line) || self.line.len() == MAX_LINE_GLYPHS {
            self.end_line();
        }
        self.line.push(glyph);
    }

    /// Adds the current line to the text. One with right-to-left letters may have been drawn in any
    /// order, so it is added as it is seen, from left to right.
    fn end_line(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        if let Some(direction) = line
            .iter()
            .find(|own| own.is_right_to_left())
            .map(|own| own.place.direction)
        {
            self.has_right_to_left = true;
            let along = |glyph: &Drawn| glyph.place.start.to_vec2().dot(direction);
            line.sort_by(|one, other| along(one).total_cmp(&along(other)));
        }
        for glyph in line {
            self.add(glyph);
        }
    }

    fn add(&mut self, glyph: Drawn) {
        let is_right_to_left = glyph.is_right_to_left();
        let Drawn {
            characters,
            place,
            letter_spacing,
        } = glyph;
        if let Some(previous) = self.pen.replace(place) {
            let (forward, rise) = previous.step_to(&place);
            self.text.gap(gap_for(forward - letter_spacing, rise.abs()));
            if rise > SUPERSCRIPT_RISE && place.size < previous.size {
                self.text.raise();
            }
        }
        self.has_characters |= characters.is_some();
        match characters {
            // Its line will be turned round, and the letters of one glyph are in order already.
            Some(text) if is_right_to_left => {
                self.text.push(&text.chars().rev().collect::<String>())
            }
            Some(text) => self.text.push_words(&text),
            None => self.text.push("\u{fffd}"),
        }
    }
}

/// The characters that `glyph` stands for, if its font says.
fn characters(glyph: &Glyph) -> Option<String> {
    Some(match glyph.as_unicode()? {
        // A ligature such as `ﬁ`, or a shaped Arabic letter, would hide its word from any search.
        BfString::Char(form @ ('\u{fb00}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')) => {
            form.nfkc().collect()
        }
        BfString::Char(character) => character.into(),
        BfString::String(text) => text,
    })
}

/// The gap for a step of so many font sizes `forward` along a line, and `sideways` from it.
fn gap_for(forward: f64, sideways: f64) -> Gap {
    if sideways > PARAGRAPH_STEP {
        Gap::Paragraph
    } else if sideways > LINE_STEP {
        Gap::Line
    // An accent is drawn by going back over its letter.
    } else if !(-2.0..WORD_GAP).contains(&forward) {
        Gap::Word
    } else {
        Gap::None
    }
}

impl Place {
    /// The place of `glyph`, which `transform` puts on the page.
    fn of(glyph: &Glyph, transform: Affine, is_vertical: bool) -> Self {
        let start = transform * Point::ZERO;
        let on_page = |x, y| transform * Point::new(x, y) - start;
        let width = match glyph {
            Glyph::Outline(glyph) => glyph.advance_width(),
            Glyph::Type3(glyph) => glyph.advance_width(),
        };
        let (along, advance) = match is_vertical {
            true => (on_page(0.0, -1.0), UNITS_PER_EM),
            false => (
                on_page(1.0, 0.0),
                width.map_or(UNITS_PER_EM / 2.0, f64::from),
            ),
        };
        Self {
            start,
            end: start + along * advance,
            direction: along.normalize(),
            size: on_page(0.0, UNITS_PER_EM).length(),
        }
    }

    /// How many font sizes `next` starts after its end, and how many above its line.
    fn step_to(&self, next: &Self) -> (f64, f64) {
        let step = (next.start - self.end) / self.size.max(next.size);
        (step.dot(self.direction), self.direction.cross(step))
    }
}

impl Device<'_> for TextDevice {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, _: &DrawMode) {
        self.check_limits();
        let glyphs = run.glyphs();
        let is_vertical = run.writing_mode() == WritingMode::Vertical;
        let place =
            |own: &PositionedGlyph| Place::of(own, props.transform * own.transform(), is_vertical);
        let places: Vec<Place> = glyphs.iter().map(place).collect();
        let Some(first) = places.first() else {
            return;
        };
        let codes: Vec<u32> = glyphs.iter().map(|glyph| glyph.char_code()).collect();
        let is_repeated = self.latest_run.as_ref().is_some_and(|(start, latest)| {
            *latest == codes && start.distance(first.start) < WORD_GAP * first.size
        });
        self.latest_run = Some((first.start, codes));
        if is_repeated {
            return;
        }
        let texts: Vec<Option<String>> = glyphs.iter().map(|glyph| characters(glyph)).collect();
        // Where the words have spaces between them, a gap between all letters is not one.
        let has_spaces = texts.iter().any(|text| text.as_deref() == Some(" "));
        let gaps = places.windows(2).map(|pair| pair[0].step_to(&pair[1]).0);
        let spacing = gaps
            .reduce(f64::min)
            .filter(|_| has_spaces)
            .unwrap_or(0.0)
            .max(0.0);
        for (index, (characters, place)) in texts.into_iter().zip(places).enumerate() {
            self.draw(Drawn {
                characters,
                place,
                letter_spacing: if index > 0 { spacing } else { 0.0 },
            });
        }
    }

    fn push_clip_path(&mut self, _: &ClipPath) {
        self.clips += 1;
        self.check_limits();
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'_>, _: &DrawMode) {}

    fn draw_image(&mut self, _: Image<'_, '_>, _: ImageDrawProps<'_>) {}

    fn push_transparency_group(
        &mut self,
        _: f32,
        _: Option<SoftMask<'_>>,
        _: BlendMode,
        _: bool,
        _: bool,
    ) {
    }

    fn pop_clip(&mut self) {}

    fn pop_transparency_group(&mut self) {}
}
