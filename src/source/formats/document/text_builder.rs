//! Putting a document's text together from its pieces, with one gap between each two.

/// What parts one piece of text from the next. Of several gaps in a row, the widest stays.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    #[default]
    None,
    Word,
    /// Between the cells of a table.
    Cell,
    Line,
    Paragraph,
}

/// Text that neither starts nor ends with a gap.
#[derive(Debug, Default)]
pub(super) struct TextBuilder {
    text: String,
    gap: Gap,
    /// How many cells have ended since the last text. Each keeps its tab, so that columns line up.
    cells: usize,
    /// The next text is a superscript.
    is_raised: bool,
}

impl TextBuilder {
    pub(super) fn gap(&mut self, gap: Gap) {
        self.gap = self.gap.max(gap);
        match gap {
            Gap::Cell => self.cells += 1,
            Gap::Line | Gap::Paragraph => self.cells = 0,
            Gap::None | Gap::Word => {}
        }
    }

    /// Notes that a superscript starts. Between digits it gets a `^`, as 10⁶ is not 106.
    pub(super) fn raise(&mut self) {
        self.is_raised = true;
    }

    /// Adds `text` as it is.
    pub(super) fn push(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        let is_exponent = std::mem::take(&mut self.is_raised)
            && self.text.ends_with(|own: char| own.is_ascii_digit())
            && text.starts_with(|own: char| own.is_ascii_digit() || ['-', '−'].contains(&own));
        self.text += match std::mem::take(&mut self.gap) {
            _ if self.text.is_empty() => "",
            Gap::None if is_exponent => "^",
            Gap::None | Gap::Cell => "",
            Gap::Word => " ",
            Gap::Line => "\n",
            Gap::Paragraph => "\n\n",
        };
        let tabs = std::iter::repeat_n('\t', std::mem::take(&mut self.cells));
        self.text.extend(tabs);
        // PostgreSQL's text cannot hold a zero.
        self.text.extend(text.split('\0'));
    }

    /// Adds `text`, with a gap in place of each run of white space.
    pub(super) fn push_words(&mut self, text: &str) {
        for (index, word) in text
            .split(|own: char| own.is_ascii_whitespace())
            .enumerate()
        {
            if index > 0 {
                self.gap(Gap::Word);
            }
            self.push(word);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    /// The text, which is empty if it shows nothing.
    pub(super) fn finish(self) -> String {
        match self.text.trim().is_empty() {
            true => String::new(),
            false => self.text,
        }
    }
}
