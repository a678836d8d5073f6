//! The XML within workbooks and Word documents, as a stream of tags and text.

use std::io::BufReader;
use std::ops::ControlFlow;

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};

use super::file::File;
use crate::{Error, Result};

/// One step through a document. Names have no prefixes.
pub(super) enum Node<'a> {
    Start(Tag<'a>),
    End(&'a str),
    Text(&'a str),
}

/// The tag that starts an element.
pub(super) struct Tag<'a>(&'a BytesStart<'a>);

impl Tag<'_> {
    pub(super) fn name(&self) -> &str {
        self.0.local_name().into_inner()
    }

    /// The value of the last attribute called `name`, under any prefix.
    pub(super) fn attribute(&self, name: &str) -> Option<String> {
        let mut all = self.0.attributes();
        let all = all.with_checks(false).flatten();
        let found = all.filter(|own| own.key.local_name().into_inner() == name);
        let value = found.last()?.normalized_value(XmlVersion::Implicit1_0);
        Some(value.ok()?.into_owned())
    }
}

/// Shows `visit` the nodes of the XML in `part`, until it breaks. It blocks.
pub(super) fn walk(
    part: &File,
    mut visit: impl FnMut(Node) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(part.open()?));
    reader.config_mut().expand_empty_elements = true;
    let damaged = |error: quick_xml::Error| part.decode_error(&error);
    let mut buffer = Vec::new();
    let mut depth = 0_usize;
    loop {
        buffer.clear();
        let flow = match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) => {
                depth += 1;
                visit(Node::Start(Tag(&tag)))?
            }
            Event::End(tag) => {
                depth = depth.saturating_sub(1);
                visit(Node::End(tag.local_name().into_inner()))?
            }
            Event::Text(text) => visit(Node::Text(&text.xml10_content()))?,
            Event::CData(text) => visit(Node::Text(&text.xml10_content()))?,
            Event::GeneralRef(reference) => match reference.resolve_char_ref().map_err(damaged)? {
                Some(character) => visit(Node::Text(character.encode_utf8(&mut [0; 4])))?,
                None => match resolve_predefined_entity(&reference.xml10_content()) {
                    Some(text) => visit(Node::Text(text))?,
                    None => return Err(malformed(part, "has an entity of its own")),
                },
            },
            Event::Eof if depth > 0 => return Err(malformed(part, "ends within an element")),
            Event::Eof => return Ok(()),
            _ => continue,
        };
        if flow.is_break() {
            return Ok(());
        }
    }
}

fn malformed(part: &File, how: &str) -> Error {
    Error::invalid(format!("the file is damaged: its XML {how}")).at(part.shown())
}
