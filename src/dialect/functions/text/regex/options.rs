//! The letters that change how a pattern is read: in the flags of a call, or in `(?...)`.

use super::tree::Problem;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) ignores_case: bool,
    /// Neither `.` nor `[^...]` matches a line feed.
    pub(super) stops_at_newline: bool,
    /// `^` and `$` also match at a line feed.
    pub(super) anchors_at_newline: bool,
    /// White space and `#` comments in the pattern do not count.
    pub(super) is_expanded: bool,
    /// Each character of the pattern stands for itself.
    pub(super) is_literal: bool,
}

impl Options {
    /// Applies one letter. A later one overrides those before it.
    pub(super) fn set(&mut self, letter: char) -> Result<(), Problem> {
        match letter {
            'i' | 'c' => self.ignores_case = letter == 'i',
            'x' | 't' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'm' | 'n' | 'p' | 'w' | 's' => {
                self.stops_at_newline = matches!(letter, 'm' | 'n' | 'p');
                self.anchors_at_newline = matches!(letter, 'm' | 'n' | 'w');
            }
            'b' | 'e' => {
                return Err(Problem::Unsupported {
                    why: "has the flag b or e, for an older syntax, which is not supported",
                    help: "leave the flag out, and write the pattern in the usual syntax",
                });
            }
            _ => {
                return Err(Problem::Invalid(
                    "has a flag that is not one of cgimnpqstwx",
                ));
            }
        }
        Ok(())
    }
}
