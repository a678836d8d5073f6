//! The text of a Word document: its body, and then its footnotes and endnotes. Tracked changes
//! count as accepted.

use std::ops::ControlFlow;

use super::text_builder::{Gap, TextBuilder};
use crate::source::archive::{COMPOUND_FILE_MAGIC, parts};
use crate::source::expansion::check_fits_in_memory;
use crate::source::file::File;
use crate::source::xml::{Node, Tag, walk};
use crate::{Error, Result};

/// The elements whose content is not text of the document: the properties of paragraphs, which have
/// `tab`s of another kind; what was deleted or moved away; a pronunciation; and a text box's
/// copy for old programs.
const SKIPPED: [&str; 5] = ["pPr", "del", "moveFrom", "rt", "Fallback"];
/// What the font Symbol shows for the letters from `A` to `Z`, and from `a` to `z`.
const GREEK_CAPITALS: &str = "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ";
const GREEK_LETTERS: &str = "αβχδεφγηιϕκλμνοπθρστυϖωξψζ";

pub(super) fn text(file: &File) -> Result<String> {
    let file = &file.local()?;
    if file.read_range(0..8)?.starts_with(COMPOUND_FILE_MAGIC) {
        return Err(
            Error::invalid("the document is encrypted, or is in Word's old format")
                .with_help("save it as .docx, without a password"),
        );
    }
    let parts = parts(file)?;
    let part = |name: &str| parts.iter().find(|part| part.is_part(name));
    // Word for the web uses the second name.
    let body = part("word/document.xml").or_else(|| part("word/document2.xml"));
    let body = body.ok_or_else(|| Error::invalid("this file is not a Word document"))?;
    let notes = ["word/footnotes.xml", "word/endnotes.xml"]
        .into_iter()
        .filter_map(part);
    let mut reader = PartReader::default();
    for part in std::iter::once(body).chain(notes) {
        check_fits_in_memory(part.size)?;
        walk(part, |node| {
            reader.take(node);
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(reader.text.finish())
}

#[derive(Default)]
struct PartReader {
    text: TextBuilder,
    /// How deep it is within an element that is skipped.
    skipped_depth: usize,
    /// How many cells of tables are open.
    cells: usize,
    is_in_text: bool,
    /// The current run of text is formatted as hidden.
    is_hidden: bool,
}

/// The character that `tag` inserts from a font of symbols, if it is a Greek letter.
fn symbol(tag: &Tag) -> char {
    let code = tag
        .attribute("char")
        .filter(|_| tag.attribute("font").as_deref() == Some("Symbol"));
    let code = code.and_then(|code| u16::from_str_radix(&code, 16).ok());
    let letter = match code.map(|code| code as u8) {
        Some(letter @ b'A'..=b'Z') => GREEK_CAPITALS.chars().nth(usize::from(letter - b'A')),
        Some(letter @ b'a'..=b'z') => GREEK_LETTERS.chars().nth(usize::from(letter - b'a')),
        _ => None,
    };
    letter.unwrap_or(char::REPLACEMENT_CHARACTER)
}

impl PartReader {
    fn take(&mut self, node: Node) {
        match node {
            Node::Start(_) if self.skipped_depth > 0 => self.skipped_depth += 1,
            Node::End(_) if self.skipped_depth > 0 => self.skipped_depth -= 1,
            Node::Start(tag) => match tag.name() {
                name if SKIPPED.contains(&name) => self.skipped_depth = 1,
                "t" => self.is_in_text = true,
                "r" => self.is_hidden = false,
                "vanish" => {
                    self.is_hidden = !matches!(tag.attribute("val").as_deref(), Some("0" | "false"))
                }
                "vertAlign" if tag.attribute("val").as_deref() == Some("superscript") => {
                    self.text.raise()
                }
                // These two are parts of an equation.
                "sup" => self.text.raise(),
                "den" => self.text.push("/"),
                "sym" => self.text.push(symbol(&tag).encode_utf8(&mut [0; 4])),
                "tab" | "ptab" => self.text.gap(Gap::Cell),
                "br" | "cr" => self.text.gap(Gap::Line),
                "noBreakHyphen" => self.text.push("-"),
                "txbxContent" => self.text.gap(Gap::Paragraph),
                "tc" => self.cells += 1,
                _ => {}
            },
            Node::Text(text) if self.is_in_text && !self.is_hidden => self.text.push(text),
            Node::End("t") => self.is_in_text = false,
            Node::End("p") if self.cells > 0 => self.text.gap(Gap::Word),
            Node::End("p" | "tbl") => self.text.gap(Gap::Paragraph),
            Node::End("tr") => self.text.gap(Gap::Line),
            Node::End("tc") => {
                self.cells = self.cells.saturating_sub(1);
                self.text.gap(Gap::Cell);
            }
            Node::End(_) | Node::Text(_) => {}
        }
    }
}
