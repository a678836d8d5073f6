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

use crate::Error;
use crate::source::formats::document::text_builder::{Gap, TextBuilder};

/// A glyph is drawn on a grid with so many units to the size of its font.
const UNITS_PER_EM: f64 = 1000.0;
/// As fractions of the font's size: the least gap between words, and the least steps from one line
/// to the next and from one paragraph to the next.
const WORD_GAP: f64 = 0.14;
const LINE_STEP: f64 = 0.6;
const PARAGRAPH_STEP: f64 = 1.7;

/// Forms may draw each other over and over, so that a few bytes take years. Each draws a clip.
const MAX_CLIPS_PER_PAGE: usize = 500_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(120);

/// Where the latest glyph ended.
struct Pen {
    end: Point,
    /// One unit along its line.
    direction: Vec2,
    size: f64,
}

/// Takes what a PDF draws, and keeps the text. Past a limit, it unwinds with an [`Error`].
pub(super) struct TextDevice {
    text: TextBuilder,
    pen: Option<Pen>,
    /// The start and the length of the latest run. Text with an outline is drawn twice.
    latest_run: Option<(Point, usize)>,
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
            has_characters: false,
            clips: 0,
            started: Instant::now(),
        }
    }

    pub(super) fn start_page(&mut self) {
        self.check_limits();
        self.text.gap(Gap::Paragraph);
        self.pen = None;
        self.latest_run = None;
        self.clips = 0;
    }

    /// The text, which is empty if the fonts do not tell what their glyphs are.
    pub(super) fn finish(self) -> String {
        match self.has_characters {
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

    /// Adds `glyph`, which `transform` puts on the page.
    fn draw(&mut self, glyph: &PositionedGlyph, transform: Affine, is_vertical: bool) {
        let start = transform * Point::ZERO;
        let on_page = |x, y| transform * Point::new(x, y) - start;
        let width = match &**glyph {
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
        let pen = Pen {
            end: start + along * advance,
            direction: along.normalize(),
            size: on_page(0.0, UNITS_PER_EM).length(),
        };
        if let Some(previous) = &self.pen {
            self.text.gap(previous.gap_to(start, pen.size));
        }
        self.pen = Some(pen);

        let characters = glyph.as_unicode();
        self.has_characters |= characters.is_some();
        match characters.unwrap_or(BfString::Char(char::REPLACEMENT_CHARACTER)) {
            // A ligature such as `ﬁ` would hide its word from any search.
            BfString::Char(ligature @ '\u{fb00}'..='\u{fb06}') => {
                self.text.push(&ligature.nfkc().collect::<String>());
            }
            BfString::Char(character) => self.text.push_words(character.encode_utf8(&mut [0; 4])),
            BfString::String(text) => self.text.push_words(&text),
        }
    }
}

impl Pen {
    /// What lies between here and a glyph of this `size` at `start`.
    fn gap_to(&self, start: Point, size: f64) -> Gap {
        let step = (start - self.end) / self.size.max(size);
        let forward = step.dot(self.direction);
        let sideways = step.cross(self.direction).abs();
        if sideways > PARAGRAPH_STEP {
            Gap::Paragraph
        } else if sideways > LINE_STEP {
            Gap::Line
        // An accent is drawn by going back over its letter.
        } else if !(-1.5..WORD_GAP).contains(&forward) {
            Gap::Word
        } else {
            Gap::None
        }
    }
}

impl Device<'_> for TextDevice {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, mode: &DrawMode) {
        self.check_limits();
        let Some(first) = run.glyphs().first() else {
            return;
        };
        let place = Some((
            props.transform * first.transform() * Point::ZERO,
            run.glyphs().len(),
        ));
        let is_repeated = std::mem::replace(&mut self.latest_run, place) == place;
        if is_repeated && matches!(mode, DrawMode::Stroke(_)) {
            return;
        }
        let is_vertical = run.writing_mode() == WritingMode::Vertical;
        for glyph in run.glyphs() {
            self.draw(glyph, props.transform * glyph.transform(), is_vertical);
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
