//! The URL of a file on the web. It may hold a password or a signature, so it is only ever sent:
//! what is shown and stored is its origin and its path.

use std::fmt;

use datafusion::common::TableReference;
use url::Url;

use crate::{Error, Result};

/// In place of its query, a URL is shown with this and a hash, which tells it from its siblings.
const QUERY_MARK: &str = "?~";
const HASH_DIGITS: usize = 12;

/// Parameters that say who may fetch a file and until when, and not which file it is: those of
/// Azure's signatures by their names, and others by a part of theirs.
///
/// To take too many for such is safe. Two files are then one that has changed, which is an error.
const CREDENTIALS: &str = "se st sp spr sip si sr ss srt sv sdd ses skoid sktid skt ske sks skv \
    saoid suoid scid exp";
const CREDENTIAL_PARTS: &str = "x-amz- x-goog- x-oss- sig token auth key jwt hmac hash md5 expir \
    secret password credential access policy nonce session hdnt";

/// An `http://` or `https://` URL, which cannot be printed.
#[derive(Clone)]
pub(crate) struct Address(Url);

/// Whether `written` starts as a URL of the web does.
pub(crate) fn is_web_address(written: &str) -> bool {
    let scheme = written.split_once("://").map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// `path`, less what stands for the query if it is that of an [`Address`].
pub(crate) fn without_query_mark(path: &str) -> &str {
    path.rsplit_once(QUERY_MARK).map_or(path, |(rest, _)| rest)
}

/// `location` as it may be shown. It differs only for a URL, which loses its secrets.
pub(crate) fn shown_location(location: &str) -> String {
    match is_web_address(location).then(|| Address::parse(location)) {
        Some(Ok(address)) => format!("{address:?}"),
        Some(Err(_)) => "a URL that is not valid".to_owned(),
        None => location.to_owned(),
    }
}

/// The name that plans have for `table`, which may be a URL.
pub(crate) fn without_secrets(table: TableReference) -> TableReference {
    match is_web_address(table.table()) {
        true => TableReference::bare(shown_location(table.table())),
        false => table,
    }
}

impl Address {
    pub(crate) fn parse(written: &str) -> Result<Self> {
        match Url::parse(written) {
            Ok(url) => Ok(Self(url)),
            Err(error) => Err(Error::invalid(format!("the URL is not valid: {error}"))
                .with_help("a password's `/`, `#` and `?` are written %2F, %23 and %3F")),
        }
    }

    /// The URL with its secrets, for a request.
    pub(crate) fn exposed(&self) -> &Url {
        &self.0
    }

    /// Its scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// What is shown after the origin and a `/`. It stays the same when the URL is signed anew.
    pub(crate) fn path(&self) -> String {
        let path = match self.0.path().trim_matches('/') {
            "" => "index",
            path => path,
        };
        let pairs = self.0.query_pairs();
        let telling: Vec<_> = pairs.filter(|(name, _)| !is_credential(name)).collect();
        if telling.is_empty() {
            return path.to_owned();
        }
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let hash = blake3::hash(query.extend_pairs(telling).finish().as_bytes()).to_hex();
        format!("{path}{QUERY_MARK}{}", &hash[..HASH_DIGITS])
    }
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIALS.split_whitespace().any(|known| known == name)
        || CREDENTIAL_PARTS
            .split_whitespace()
            .any(|part| name.contains(part))
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin(), self.path())
    }
}
