//! libpq's `require_auth`: the kinds of authentication that a server may ask for. The driver has no
//! such option, so the server's request is checked before the driver can answer it.

use crate::{Error, Fault, Result};

// The codes by which an `Authentication` message asks for something made from the password.
pub(super) const CLEARTEXT_PASSWORD: u32 = 3;
pub(super) const MD5_PASSWORD: u32 = 5;
pub(super) const SASL: u32 = 10;

/// Each method, with the code by which an `Authentication` message asks for it.
const METHODS: [(&str, Option<u32>); 7] = [
    ("none", Some(0)),
    ("password", Some(CLEARTEXT_PASSWORD)),
    ("md5", Some(MD5_PASSWORD)),
    ("gss", Some(7)),
    ("sspi", Some(9)),
    ("scram-sha-256", Some(SASL)),
    // It shares its code with SCRAM, and the driver cannot do it.
    ("oauth", None),
];

/// The names of the methods that are allowed.
#[derive(Debug, Clone)]
pub(super) struct RequireAuth(Vec<&'static str>);

impl RequireAuth {
    /// `list` names either the allowed methods, or the forbidden ones with `!` before each.
    pub(super) fn parse(list: &str) -> Result<Self> {
        let is_negated = list.starts_with('!');
        let mut listed = Vec::new();
        for item in list.split(',') {
            if item.starts_with('!') != is_negated {
                return Err(Error::invalid(
                    "require_auth cannot mix methods with and without `!`",
                ));
            }
            listed.push(item.strip_prefix('!').unwrap_or(item));
        }
        let known = METHODS.map(|(name, _)| name);
        if !listed.iter().all(|name| known.contains(name)) {
            return Err(Error::invalid(format!(
                "require_auth takes a list of: {}",
                known.join(", ")
            )));
        }
        Ok(Self(
            known
                .into_iter()
                .filter(|name| listed.contains(name) != is_negated)
                .collect(),
        ))
    }

    /// Fails unless the method that `code` asks for is allowed.
    fn check(&self, code: u32) -> Result<()> {
        let asked = METHODS
            .iter()
            .find(|(_, own)| *own == Some(code))
            .map_or("unknown", |(name, _)| name);
        if self.0.contains(&asked) {
            return Ok(());
        }
        let message = format!(
            "the server's method of authentication is `{asked}`, which require_auth does not allow"
        );
        Err(Error::external(Fault::Auth, message))
    }
}

/// Reads the start of what a server sends. Its first message settles the method: the driver fails
/// on any other message before the request, and on any change of method after it.
pub(super) struct AuthCheck {
    /// `None` allows every method.
    allowed: Option<RequireAuth>,
    /// The one byte that answers a request for TLS is still to come.
    awaits_tls_answer: bool,
    /// The first message's type, length and code, as far as they have come.
    header: Vec<u8>,
    is_done: bool,
}

impl AuthCheck {
    /// For a stream that starts with the server's first message: a plain socket, or a TLS session.
    pub(super) fn of_first_message(allowed: Option<RequireAuth>) -> Self {
        Self {
            allowed,
            awaits_tls_answer: false,
            header: Vec::new(),
            is_done: false,
        }
    }

    /// For a socket on which TLS is requested. If the server agrees, the session needs a check of
    /// its own.
    pub(super) fn unless_tls_starts(allowed: Option<RequireAuth>) -> Self {
        Self {
            awaits_tls_answer: true,
            ..Self::of_first_message(allowed)
        }
    }

    /// Takes the next bytes from the server. Returns the code of its request for authentication, if
    /// these bytes complete it, and fails if that method is not allowed.
    pub(super) fn see(&mut self, bytes: &[u8]) -> Result<Option<u32>> {
        for &byte in bytes {
            if self.is_done {
                break;
            }
            if std::mem::take(&mut self.awaits_tls_answer) {
                self.is_done = byte == b'S';
                continue;
            }
            self.header.push(byte);
            if let [kind, _, _, _, _, a, b, c, d] = self.header[..] {
                self.is_done = true;
                if kind == b'R' {
                    let code = u32::from_be_bytes([a, b, c, d]);
                    if let Some(allowed) = &self.allowed {
                        allowed.check(code)?;
                    }
                    return Ok(Some(code));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_checked_however_it_is_split() {
        let asks_for_cleartext = b"NR\0\0\0\x08\0\0\0\x03";
        for (list, is_allowed) in [
            ("password", true),
            ("md5,none", false),
            ("!md5", true),
            ("!password", false),
        ] {
            for size in 1..=asks_for_cleartext.len() {
                let mut check =
                    AuthCheck::unless_tls_starts(Some(RequireAuth::parse(list).unwrap()));
                let outcome = asks_for_cleartext
                    .chunks(size)
                    .try_for_each(|bytes| check.see(bytes).map(drop));
                assert_eq!(
                    outcome.is_ok(),
                    is_allowed,
                    "{list}, {size} bytes at a time"
                );
            }
        }
    }

    #[test]
    fn a_mixed_or_unknown_list_is_refused() {
        for list in ["md5,!password", "!md5,password", "scram", "md5,"] {
            assert!(RequireAuth::parse(list).is_err(), "{list}");
        }
    }
}
