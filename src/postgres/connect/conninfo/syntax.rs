//! The two forms of a connection string, read into keys and values.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// The error for a connection string that cannot be read. `why` must not quote the string.
pub(super) fn malformed(why: impl fmt::Display) -> Error {
    Error::invalid(format!("cannot read the connection string: {why}")).with_help(
        "write postgresql://user:password@host:5432/database, with special characters in the \
         password percent-encoded, or key=value pairs",
    )
}

/// Reads `user:password@host:port,host:port/dbname?key=value`: a URL without its scheme.
pub(super) fn parse_url(url: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| {
        percent_decode_str(text)
            .decode_utf8()
            .map(String::from)
            .map_err(|_| malformed("it is not UTF-8 once decoded"))
    };
    // As in libpq, the user's part ends at an `@` before the first `/`.
    let (user, rest) = url
        .split_once('/')
        .map_or(url, |(start, _)| start)
        .rfind('@')
        .map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    if dbname.contains('@') {
        // Most likely a password with a `/` in it, part of which would be shown as the database's
        // name.
        return Err(malformed("there is an `@` after a `/`"));
    }
    let (user, password) = user.split_once(':').unwrap_or((user, ""));
    let servers = servers.split(',').map(|server| {
        match server
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
        {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => server.split_once(':').unwrap_or((server, "")),
        }
    });
    let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.unzip();
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let mut pairs: Vec<(&str, &str)> = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ]
    .into_iter()
    .filter(|(_, value)| !value.is_empty())
    .collect();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("ssl", "true")) => pairs.push(("sslmode", "require")),
            Some(pair) => pairs.push(pair),
            None => return Err(malformed("a parameter has no `=`")),
        }
    }
    pairs
        .into_iter()
        .map(|(key, value)| Ok((decode(key)?, decode(value)?)))
        .collect()
}

/// Reads `key=value key='a value'`, in which a backslash escapes the next character.
pub(super) fn parse_pairs(mut text: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text
            .split_once('=')
            .ok_or_else(|| malformed("it is neither a URL nor key=value pairs"))?;
        let is_quoted = rest.trim_start().starts_with('\'');
        let mut characters = rest.trim_start()[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                None if is_quoted => return Err(malformed("a quote is not closed")),
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                _ => break,
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = characters.as_str();
    }
    Ok(pairs)
}
