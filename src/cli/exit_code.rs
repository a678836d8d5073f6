//! The command's exit codes.

use crate::Class;

pub(super) const SUCCESS: u8 = 0;
/// The command line is wrong.
pub(super) const USAGE: u8 = 2;
/// 128 plus the number of SIGINT, as shells report it.
pub(super) const INTERRUPTED: u8 = 130;
/// 128 plus the number of SIGTERM.
pub(super) const TERMINATED: u8 = 143;

/// The exit code for an error of this class.
pub(super) fn of(class: Class) -> u8 {
    match class {
        Class::Internal => 1,
        Class::InvalidData => 3,
        Class::ExternalSystem => 4,
        Class::Budget => 5,
        Class::Cancelled => INTERRUPTED,
    }
}

/// One row of the table of exit codes, in `--help` and in the manual.
pub(super) struct Description {
    pub(super) codes: &'static str,
    /// The class of error that leads to it, or empty.
    pub(super) class: &'static str,
    pub(super) meaning: &'static str,
}

pub(super) const DESCRIPTIONS: [Description; 7] = [
    Description {
        codes: "0",
        class: "",
        meaning: "committed, or nothing to do",
    },
    Description {
        codes: "1",
        class: "internal",
        meaning: "a bug in pramen; please report it",
    },
    Description {
        codes: "2",
        class: "",
        meaning: "a wrong command line",
    },
    Description {
        codes: "3",
        class: "invalid_data",
        meaning: "yours to fix: SQL, schema, value, ASSERT, conflict",
    },
    Description {
        codes: "4",
        class: "external_system",
        meaning: "a store, database, model or worker failed; retry",
    },
    Description {
        codes: "5",
        class: "budget",
        meaning: "a cap was reached; bought answers are kept",
    },
    Description {
        codes: "130, 143",
        class: "cancelled",
        meaning: "Ctrl-C, SIGTERM; a second signal exits at once",
    },
];
