//! The text that a browser shows of a web page. It is taken from the tokens, with no tree, so that
//! no nesting can make it slow.

use encoding_rs::Encoding;
use html5gum::{DefaultEmitter, StartTag, State, Token, Tokenizer};

use super::plain;
use super::text_builder::{Gap, TextBuilder};
use crate::Result;

/// A page states its encoding within so many bytes of its start.
const PRESCAN_BYTES: usize = 1024;

/// The elements whose content is not shown.
const UNSHOWN: &str = "script style template noscript iframe noembed noframes svg rt rp";
const PARAGRAPHS: &str = "address article aside blockquote details dl fieldset figure footer form \
    h1 h2 h3 h4 h5 h6 header hr main nav ol p pre section table title ul";
const LINES: &str = "br caption center dd div dt figcaption legend li option summary tr";
const WORDS: &str = "button img input label select textarea";

fn is_among(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|own| own.as_bytes() == name)
}

/// The text of the page in `bytes`. `encoding` is for one that states none.
pub(super) fn text(bytes: &[u8], encoding: Option<&'static Encoding>) -> Result<String> {
    let page = plain::text(bytes, stated_encoding(bytes).or(encoding))?;
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut reader = PageReader::default();
    let mut tokens = Tokenizer::new_with_emitter(&*page, emitter);
    while let Some(Ok(token)) = tokens.next() {
        match token {
            Token::StartTag(tag) => {
                // In SVG and XHTML, the likes of `<style/>` are not followed by their own text.
                if tag.self_closing {
                    tokens.set_state(State::Data);
                }
                reader.start(&tag);
            }
            Token::EndTag(tag) => reader.end(&tag.name),
            Token::String(text) => reader.push(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    Ok(reader.text.finish())
}

/// The encoding that a `<meta>` near the start of the page names.
fn stated_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = &bytes[..bytes.len().min(PRESCAN_BYTES)];
    Tokenizer::new(head).flatten().find_map(|token| {
        let Token::StartTag(tag) = token else {
            return None;
        };
        let attribute = |name: &str| {
            let value = tag.attributes.get(name.as_bytes())?;
            Some(String::from_utf8_lossy(value).to_lowercase())
        };
        let in_content = || Some(attribute("content")?.split_once("charset=")?.1.to_owned());
        let label = attribute("charset")
            .or_else(in_content)
            .filter(|_| *tag.name == b"meta")?;
        // A page that could be read this far is not in UTF-16, whatever it says.
        Some(Encoding::for_label_no_replacement(label.as_bytes())?.output_encoding())
    })
}

#[derive(Default)]
struct PageReader {
    text: TextBuilder,
    /// The name of the element that is being skipped, and how many of that name are open.
    skipped: Option<(Vec<u8>, usize)>,
    /// How many `<pre>` are open, in which white space is kept.
    preformatted: usize,
    /// A cell of the current row has started.
    is_in_row: bool,
}

impl PageReader {
    fn start(&mut self, tag: &StartTag<()>) {
        let name = &tag.name[..];
        match &mut self.skipped {
            Some((skipped, depth)) => *depth += usize::from(skipped == name && !tag.self_closing),
            None if is_among(UNSHOWN, name) => {
                self.skipped = (!tag.self_closing).then(|| (name.to_vec(), 1));
            }
            None => {
                match name {
                    b"pre" => self.preformatted += 1,
                    b"sup" => self.text.raise(),
                    b"tr" => self.is_in_row = false,
                    b"td" | b"th" if self.is_in_row => self.text.gap(Gap::Cell),
                    b"td" | b"th" => self.is_in_row = true,
                    _ => {}
                }
                self.text.gap(gap_around(name));
            }
        }
    }

    fn end(&mut self, name: &[u8]) {
        match &mut self.skipped {
            Some((skipped, 1)) if skipped == name => self.skipped = None,
            // The end tags of a pronunciation may be left out.
            Some((skipped, _)) if name == b"ruby" && is_among("rt rp", skipped) => {
                self.skipped = None
            }
            Some((skipped, depth)) => *depth -= usize::from(skipped == name),
            None => {
                self.preformatted = self
                    .preformatted
                    .saturating_sub(usize::from(name == b"pre"));
                self.text.gap(gap_around(name));
            }
        }
    }

    fn push(&mut self, text: &str) {
        match self.skipped {
            Some(_) => {}
            None if self.preformatted > 0 => self.text.push(text),
            None => self.text.push_words(text),
        }
    }
}

fn gap_around(name: &[u8]) -> Gap {
    if is_among(PARAGRAPHS, name) {
        Gap::Paragraph
    } else if is_among(LINES, name) {
        Gap::Line
    } else if is_among(WORDS, name) {
        Gap::Word
    } else {
        Gap::None
    }
}
