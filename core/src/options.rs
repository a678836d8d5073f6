//! The `OPTIONS (key value, ...)` of a statement, read key by key.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result, shown};

/// Options that have not been read yet. A key that nobody reads is an error.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    pairs: Vec<(String, String)>,
    /// The keys that were asked for, which the error for an unknown one lists.
    known: Vec<&'static str>,
}

impl Options {
    /// Keys are matched in any letter case; one given twice is an error.
    pub fn try_new<K: AsRef<str>, V: Into<String>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in pairs {
            let key = key.as_ref().to_lowercase();
            if options.pairs.iter().any(|(other, _)| *other == key) {
                return Err(Error::invalid(format!(
                    "option {} is given twice",
                    shown(&key)
                )));
            }
            options.pairs.push((key, value.into()));
        }
        Ok(options)
    }

    /// Takes `key`'s value as it was written.
    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        let index = self.pairs.iter().position(|(other, _)| other == key)?;
        Some(self.pairs.remove(index).1)
    }

    /// Takes `key`'s value through `read`, which gives `None` for a value that is not `expected`.
    pub fn read<T>(
        &mut self,
        key: &'static str,
        expected: impl Display,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value: &str| {
            Error::invalid(format!(
                "option `{key}` must be {expected}, not {}",
                shown(value)
            ))
        };
        self.text(key)
            .map(|value| read(&value).ok_or_else(|| wrong(&value)))
            .transpose()
    }

    /// Takes a number no smaller than `min`.
    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &'static str,
        min: T,
    ) -> Result<Option<T>> {
        let expected = format!("a number, {min} or more");
        self.read(key, expected, |value| {
            value.parse().ok().filter(|number| *number >= min)
        })
    }

    /// Takes a duration such as `90s` or `2m`.
    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.read(key, "a duration such as '30s' or '2m'", |value| {
            humantime::parse_duration(value).ok()
        })
    }

    /// Takes one of a few words.
    pub fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let names: Vec<String> = choices
            .iter()
            .map(|(name, _)| format!("'{name}'"))
            .collect();
        self.read(key, format!("one of {}", names.join(", ")), |value| {
            choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(value))
                .map(|(_, choice)| *choice)
        })
    }

    /// Fails if a key was given that nobody asked for.
    pub fn finish(self) -> Result<()> {
        match self.pairs.first() {
            Some((key, _)) => Err(Error::invalid(format!("unknown option {}", shown(key)))
                .with_help(format!("the options are {}", self.known.join(", ")))
                .about(key, &self.known)),
            None => Ok(()),
        }
    }
}
